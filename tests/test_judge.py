"""The judge alone, against exact arithmetic and on points made to deceive it."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from cvxnorms.checks.membership import entry_sizes, in_cones, in_dual_cones
from cvxnorms.checks.optimality import judge
from cvxnorms.checks.rays import proves_descent, proves_infeasible
from cvxnorms.checks.residuals import affine
from cvxnorms.cones import EXP, NONNEG, POWER, ROTATED, SOC, ZERO, Cones, pack
from cvxnorms.conic import scaling
from cvxnorms.conic.projection import split
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING

MIXED = Cones.join(
    [
        Cones.linear(ZERO, 1),
        Cones.linear(NONNEG, 2),
        Cones.of(SOC, [3]),
        Cones.psd(3, 1),
        Cones.of(EXP, [3]),
        Cones.of(POWER, [3], 0.3),
    ]
)


def program(A, b, q, cones=None, P=None):
    A = sp.csr_array(np.array(A, float))
    (m, n), b, q = A.shape, np.array(b, float), np.array(q, float)
    P = sp.csr_array((n, n)) if P is None else sp.csr_array(np.array(P, float))
    labels = np.zeros(m, np.intp), np.zeros(n, np.intp)
    return Program(P, q, 0.0, A, b, cones or Cones.linear(NONNEG, m), *labels)


def point(*parts):
    return Point(*(np.array(part, float) for part in parts))


def holds(cones, v):
    v = np.array(v, float)
    return in_cones(cones, v, ROUNDING * entry_sizes(cones, v))


@pytest.mark.parametrize("layout", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("seed", range(5))
def test_sums_that_cancel_keep_twenty_digits(seed, layout):
    rng = np.random.default_rng(seed)
    A = (
        rng.normal(size=(6, 300))
        * 10 ** rng.uniform(-8, 8, (6, 300))
        * (rng.random((6, 300)) < 0.8)
    )
    x = rng.normal(size=300) * 10 ** rng.uniform(-8, 8, 300) * (rng.random(300) < 0.9)
    A, x = (np.abs(A), np.abs(x)) if seed % 2 else (A, x)
    b = -(A @ x)
    values, terms = affine(b, (layout(A), x))
    for row, constant, value, size in zip(A, b, values, terms, strict=True):
        exact = Fraction(constant) + sum(
            map(Fraction.__mul__, map(Fraction, row), map(Fraction, x), strict=True)
        )
        assert abs(Fraction(value) - exact) < 1e-21 * size
        assert size == pytest.approx(np.abs(row) @ np.abs(x) + abs(constant))


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_of_a_split_are_in_their_cones_and_not_beyond(seed):
    v = np.random.default_rng(seed).normal(size=MIXED.owner.size)
    s, z = split(MIXED, v)
    np.testing.assert_allclose(s - z, v, atol=1e-12)
    assert holds(MIXED, s)
    assert in_dual_cones(MIXED, z)
    for cone in np.unique(MIXED.owner[z != 0]):
        assert not holds(MIXED, s - 1e-9 * z * (MIXED.owner == cone))


def test_a_small_entry_does_not_hide_in_a_large_cone():
    assert holds(Cones.of(ROTATED, [3]), [0.5, 1e-18, 1e-9])
    assert not holds(Cones.of(ROTATED, [3]), [0.5, 0.9e-18, 1e-9])
    assert holds(Cones.psd(2, 1), pack(np.array([[1e16, 1e8], [1e8, 1]])))
    assert not holds(Cones.psd(2, 1), pack(np.array([[1e16, 1e8], [1e8, 1 - 1e-9]])))
    assert holds(Cones.of(EXP, [3]), [-50, 1, math.exp(-50)])
    assert not holds(Cones.of(EXP, [3]), [-50, 1, 0])


def test_a_residual_above_rounding_bounds_nothing():
    # min −1e-12·x₁ + x₀ on 0 ≤ x₀, x₁ ≤ 1e15: the optimum is −1000, far from the origin.
    data = program([[1, 0], [0, -1]], [0, 1e15], [1, -1e-12])
    near = judge(data, point([0, 0], [0, 1e15], [1, 0]))
    assert (near.lower, near.upper, near.residual) == (-math.inf, 0, 1)
    best = judge(data, point([0, 1e15], [0, 0], [1, 1e-12]))
    assert best.lower <= -1000 <= best.upper
    assert best.error < 1e-14


def test_a_small_part_that_is_wrong_is_not_optimal():
    # Two bounds, 1e12 apart in the objective. The gap cannot see the first.
    data = program(np.eye(2), [-1, -1e6], [1, 1e6])
    verdict = judge(data, point([2, 1e6], [1, 0], [1, 1e6]))
    assert verdict.gap < 1e-11
    assert verdict.residual > 0.1


def test_a_slack_outside_its_cone_is_no_witness():
    verdict = judge(program([[1]], [-1], [0]), point([0], [-1], [0]))
    assert verdict.residual == verdict.upper == math.inf


def test_a_ray_must_hold_in_every_row():
    n = 12
    chain = np.eye(n) - 10 * np.eye(n, k=-1)  # x₀ ≥ 1 and xᵢ₊₁ ≥ 10·xᵢ
    assert not proves_infeasible(program(chain, -np.eye(n)[0], np.ones(n)), 0.1 ** np.arange(n))
    assert not proves_descent(program(-chain, np.eye(n)[0], -np.eye(n)[-1]), 10.0 ** np.arange(n))
    assert proves_infeasible(program([[1], [-1]], [-1 - 1e-13, 1], [0]), np.ones(2))
    assert not proves_infeasible(program([[1], [-1]], [-(0.1 + 0.2), 0.3], [0]), np.ones(2))
    assert proves_descent(program([[1, 0]], [0], [0, -1], P=[[1, 0], [0, 0]]), np.array([0, 1.0]))
    assert not proves_descent(program([[1, 0]], [0], [0, -1], P=np.diag([1, 1e-30])), np.eye(2)[1])


@pytest.mark.parametrize(
    "refit",
    [scaling.whiten, scaling.fit_to_duals, scaling.fit_to_entries, scaling.fit_to_objective],
)
@pytest.mark.parametrize("seed", range(4))
def test_new_units_keep_every_cone(refit, seed):
    rng = np.random.default_rng(seed)
    cones = Cones.join([MIXED, Cones.of(ROTATED, [4])])
    m = cones.owner.size
    A = rng.normal(size=(m, 5)) * 10 ** rng.uniform(-3, 3, (m, 5))
    data = program(A, rng.normal(size=m), rng.normal(size=5), cones)
    guess = Point(*(rng.normal(size=size) * 10 ** rng.uniform(-3, 3, size) for size in (5, m, m)))
    scaled = refit(scaling.fit_to_entries(scaling.fit_to_data(data), guess), guess)
    s, z = split(scaled.program.cones, rng.normal(size=m))
    _, s_given, z_given = scaled.leave(Point(np.zeros(5), s, z))
    assert in_cones(cones, s_given, 1e-12 * entry_sizes(cones, s_given))
    assert abs(s_given @ z_given) <= 1e-12 * np.abs(s_given) @ np.abs(z_given)
    outside = scaled.leave(Point(np.zeros(5), s - 1e-3 * z, z)).s
    assert not holds(cones, outside)
