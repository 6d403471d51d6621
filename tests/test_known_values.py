"""Closed forms and published numbers, each as a constant, a variable and a parameter."""

import math

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from public_data import p53, pitprops

import cvxnorms as cn

pytestmark = pytest.mark.slow

G2 = [[0, 1], [1, 2]]
CYCLE = [[0, 1], [1, 2], [2, 0]]
CHAIN = [[0, 1], [1, 2], [2, 3]]
TRIDIAGONAL = [[1, 1, 0], [1, 2, 1], [0, 1, 1]]

VALUES = [
    (cn.LatentGroupNorm(G2), [3, 4, 0], 5),
    (cn.GroupNorm(G2), [3, 4, 0], 9),
    (cn.GroupNorm([[0, 1]]), [3, 4, 100], 5),
    (cn.GroupNorm(G2, "sqrt", p=np.inf), [3, 4, 0], 8 * math.sqrt(2)),
    (cn.LatentGroupNorm(G2).dual, [3, 4, 3], 5),
    (cn.GroupNorm(G2).dual, [3, 4, 3], math.sqrt(13)),
    (cn.KSupportNorm(2), [3, 2, 1], math.sqrt(18)),
    (cn.KSupportNorm(2).dual, [3, 2, 1], math.sqrt(13)),
    (cn.AtomicNorm(np.eye(3)), [3, -2, 1], 6),
    (cn.AtomicNorm(np.eye(2), symmetric=False).dual, [-1, -2], 0),
    (cn.KQTraceNorm(2, 2), np.ones((3, 3)), 4.5),
    (cn.KQTraceNorm(2, 2), np.ones((4, 4)) / 2, 4),
    (cn.KQTraceNorm(2, 2), TRIDIAGONAL, 4),
    (cn.KQTraceNorm(1, 1), TRIDIAGONAL, 8),
    (cn.KQTraceNorm(2, 2), np.outer([3, 2, 1], [3, 2, 1]), 18),
    (cn.SparsePSDTrace(2), TRIDIAGONAL, 4),
]
PROXES = [
    (cn.GroupNorm(G2), [3, 4, 3], 1, [2.32326945, 2.52753844, 2.32326945], 1e-8),
    (cn.LatentGroupNorm(G2), [3, 4, 3], 1, [2.20698094, 3.39080318, 2.20698094], 1e-8),
    (cn.GroupNorm(G2, p=np.inf), [3, 4, 3], 1, [8 / 3] * 3, 1e-12),
    (cn.LatentGroupNorm(G2), [3, 4, 3], 5, [0, 0, 0], 0),
    (cn.GroupNorm(G2), [3, 4, 3], math.sqrt(13), [0, 0, 0], 0),
    (cn.GroupNorm([[0, 2], [1, 3]]), [3, 6, 4, 8], 1, [2.4, 5.4, 3.2, 7.2], 1e-14),
    (cn.GroupNorm([[0, 1], [2]]), [3, 4, 0.5], 1, [2.4, 3.2, 0], 1e-14),
    (cn.GroupNorm([[0, 1], [2]], [0, 1]), [3, 4, 3], 1, [3, 4, 2], 1e-14),
    (cn.GroupNorm([[0, 1]]), [3, 4], 4.9995, [3e-4, 4e-4], 1e-14),
    (cn.GroupNorm([[0, 1]]), [3, 4], 1, [2.4, 3.2], 1e-14),
]


@pytest.mark.parametrize(("norm", "x", "expected"), VALUES, ids=repr)
def test_value(norm, x, expected):
    x = np.array(x, dtype=float)
    for scale in 1e-12, 1, 1e12, 1e200:
        assert norm.value(scale * x) == pytest.approx(scale * expected, rel=1e-9, abs=0)
    variable, parameter = cp.Variable(x.shape), cp.Parameter(x.shape, value=x)
    assert norm(x).value == pytest.approx(expected, rel=1e-6)
    t = cp.Variable()
    for argument in variable, parameter:
        for solver in cp.CLARABEL, cp.SCS:
            problem = cp.Problem(cp.Minimize(t), [norm(argument) <= t, variable == x])
            assert problem.solve(solver) == pytest.approx(expected, rel=1e-3, abs=1e-4)
        assert cn.solve(problem).value == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("norm", "v", "t", "expected", "tol"), PROXES, ids=repr)
def test_prox(norm, v, t, expected, tol, scale):
    v, x = scale * np.array(v), cp.Variable(len(v))
    cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + scale * t * norm(x))))
    for found, allowed in (norm.prox(v, scale * t), tol), (x.value, max(tol, 1e-9)):
        np.testing.assert_allclose(found / scale, expected, rtol=0, atol=allowed)
        assert np.array_equal(found == 0, np.equal(expected, 0))


def test_k_support_prox_squared():
    found = cn.KSupportNorm(2).prox_squared([3, 2, 1], 0.25)
    np.testing.assert_allclose(found, [2, 1.25, 0.25], rtol=1e-14)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(-100, 100, allow_subnormal=False), min_size=3, max_size=3))
def test_latent_closed_forms(x):
    a, b, c = np.abs(x)
    assert cn.LatentGroupNorm(G2).value(x) == pytest.approx(math.hypot(b, a + c), rel=1e-9, abs=0)
    largest, others = max(a, b, c), sum(sorted([a, b, c])[:2])
    cycle = (a + b + c) / math.sqrt(2) if largest <= others else math.hypot(largest, others)
    assert cn.LatentGroupNorm(CYCLE).value(x) == pytest.approx(cycle, rel=1e-9, abs=0)


def test_weights_twelve_decades_apart():
    norm, x = cn.LatentGroupNorm(CHAIN, [1e-6, 1e-6, 1e6]), cp.Variable(4)
    assert norm.value([1, 3, 3, 0]) == pytest.approx(5e-6, rel=1e-9, abs=0)
    result = cn.solve(cp.Problem(cp.Minimize(norm(x)), [x == [1, 3, 3, 0]]))
    assert result.value == pytest.approx(5e-6, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    "norm", [cn.KQTraceNorm(2, 2), cn.SparsePSDTrace(2), cn.OrthogonalAtomicNorm()]
)
def test_an_atom_in_many_blocks_is_one_term(norm):
    Z = np.eye(1, 9).reshape(3, 3)[: 2 if isinstance(norm, cn.OrthogonalAtomicNorm) else 3]
    assert norm.decompose(3 * Z).weights == pytest.approx([3])


@pytest.mark.parametrize("seed", range(25))
def test_the_conic_prox_finds_faint_entries(seed):
    """An entry of 1e-5 changes the objective by 1e-10, which is below a solver's tolerance."""
    rng, exact = np.random.default_rng(seed), cn.KQTraceNorm(3, 1)
    x = rng.normal(size=(4, 3)) * 10.0 ** rng.choice([0, -3, -5], (4, 3))
    v = x + exact.subgradient(x)
    np.testing.assert_allclose(exact.relaxed("socp").prox(v), x, atol=1e-8 * np.linalg.norm(v))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("ratio", [1e7, 5e7])
def test_a_prox_that_is_a_tiny_share_of_its_input(seed, ratio):
    norm, x = cn.OrthogonalAtomicNorm(), np.random.default_rng(seed).normal(size=(3, 5))
    u = norm.subgradient(x)
    t = ratio * np.linalg.norm(x) / np.linalg.norm(u)
    assert np.linalg.norm(norm.prox(x + t * u, t) - x) <= 1e-9 * np.linalg.norm(t * u)


@pytest.mark.parametrize("short", [1e-4, 1e-6, 1e-8, 1e-10, 0, -1e-8])
def test_the_conic_prox_around_the_step_that_gives_zero(short):
    v, exact = np.random.default_rng(0).normal(size=(4, 3)), cn.KQTraceNorm(2, 1)
    t = exact.dual.value(v) * (1 - short)
    found = exact.relaxed("socp").prox(v, t)
    np.testing.assert_allclose(found, exact.prox(v, t), atol=1e-9)
    assert short > 0 or not found.any()


def test_rounding_to_zero_does_not_hide_the_best_step():
    x, exact = np.array([[0.297], [-5.52e-7], [1.34e-8]]), cn.KQTraceNorm(2, 1)
    found = exact.relaxed("socp").prox(x + exact.subgradient(x))
    np.testing.assert_allclose(found, x, atol=1e-8)


def test_exact_zeros_at_a_tie_between_overlapping_groups():
    norm = cn.GroupNorm([[0, 1, 2], [2, 3], [3, 4, 5], [0, 5], [2, 3]], [1, 2, 0.5, 1.5, 3])
    assert norm.prox(np.arange(6)).nonzero()[0].tolist() == [4, 5]


def test_sparse_svd_of_ones():
    found = cn.KQTraceNorm(2, 2).decompose(np.ones((3, 3)))
    np.testing.assert_allclose(found.weights, [0.5] * 9, rtol=1e-8)
    np.testing.assert_allclose(found.left * found.weights @ found.right.T, 1, rtol=1e-9)
    assert {tuple(map(len, support)) for support in found.supports} == {(2, 2)}


@pytest.mark.parametrize(
    ("norm", "x"),
    [
        (cn.SparsePSDTrace(2), np.ones((3, 3))),
        (cn.SparsePSDTrace(2), [[1, 1], [0, 1]]),
        (cn.SparsePSDTrace(2), [[1, 1 + 1e-8], [1 + 1e-8, 1]]),
        (cn.AtomicNorm(np.eye(2), symmetric=False), [1, -1e-8]),
        (cn.AtomicNorm([[1, 1]]), [1, 2]),
        (cn.GroupNorm([[0]]).dual, [1, 1e-8]),
    ],
    ids=repr,
)
def test_outside_the_domain(norm, x):
    bounds = norm.bounds(x)
    assert bounds.lower == norm.value(x) == math.inf
    assert np.vdot(bounds.lower_witness, x) > 0
    assert norm.dual.bounds(bounds.lower_witness).lower <= 1e-7 * np.abs(bounds.lower_witness).max()
    with pytest.raises(ValueError, match="infinite"):
        norm.subgradient(x)


@pytest.mark.parametrize(("k", "best"), [(5, 3.406155), (10, 4.172638)])
def test_pitprops(k, best):
    assert cn.SparsePSDTrace(k).dual.value(pitprops()) == pytest.approx(best, abs=1e-6)
    Z = cp.Variable((13, 13), symmetric=True)
    problem = cp.Problem(cp.Maximize(cp.trace(pitprops() @ Z)), [cn.sparse_psd_trace(Z, k) <= 1])
    result = cn.solve(problem)
    assert result.value == pytest.approx(best, abs=1e-6)
    assert [len(rows) for rows, _ in result.decomposition().supports] == [k]


def test_p53():
    X, y, pathways = p53()
    norm, w = cn.LatentGroupNorm(pathways, "sqrt"), cp.Variable(X.shape[1])
    largest = norm.dual.value(X.T @ y)
    assert largest == pytest.approx(6.802571, abs=1e-6)
    lam = cp.Parameter(nonneg=True, value=largest / 2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / 2 + lam * norm(w)))
    assert problem.solve() == pytest.approx(4.715841, abs=2e-6)
    half, tenth = cn.path(problem, lam, [largest / 2, largest / 10])
    assert [half.value, tenth.value] == pytest.approx([4.715841, 1.626997], abs=1e-6)
    assert len(half.decomposition(w)) == 3
    assert set(half.decomposition(w).names) <= set(pathways.names)
