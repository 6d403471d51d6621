"""Small problems with closed forms, each at a place where a claim could be false."""

import math

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from references import Known, check

import cvxnorms as cn

SLACK = 1e-12  # relative to the optimum, and far more than rounding in these data can move it


def holds(objective, constraints, optimum, *parts):
    """Any status will do, if what it claims is true."""
    slack = SLACK * abs(optimum) if math.isfinite(optimum) else 0.0
    check(Known(objective, constraints, optimum, slack, parts))


def holds_unless_refused(objective, constraints, optimum, refusal=cn.AccuracyError):
    try:
        holds(objective, constraints, optimum)
    except refusal:
        assert all(variable.value is None for variable in objective.variables())


# A small constant in the same constraint as a large term.


def test_a_small_floor_holds_beside_a_large_one():
    x = cp.Variable(2)
    objective = cp.Minimize(cp.inv_pos(x[1]) + 1e16 * x[1])
    holds(objective, [x >= np.array([1e9, 1e-6])], 1e6 + 1e10, (x[1], 1e-6))


def test_a_small_entry_rests_on_its_floor_beside_a_large_one():
    x, y = cp.Variable(2), cp.Variable()
    holds(cp.Minimize(x[1] + y), [x >= np.array([1e12, 1e-3]), y >= 1e6], 1e6 + 1e-3, (x[1], 1e-3))


@pytest.mark.parametrize("descent", [False, True])
def test_an_empty_interval_beside_a_large_one_is_infeasible(descent):
    x, y = cp.Variable(2), cp.Variable()
    box = [np.array([1e13, 1]) <= x, x <= np.array([2e13, 0])]
    holds(cp.Minimize(y if descent else cp.sum(x)), box, math.inf)


@pytest.mark.parametrize("descent", [False, True])
def test_a_runaway_point_does_not_make_a_reciprocal_zero(descent):
    x, y = cp.Variable(), cp.Variable()
    holds_unless_refused(cp.Minimize(-y if descent else x), [cp.inv_pos(x) <= 0], math.inf)


def test_a_runaway_epigraph_does_not_widen_a_domain():
    x, y = cp.Variable(), cp.Variable()
    holds_unless_refused(cp.Minimize(cp.rel_entr(x, y)), [x == 1e-3, y <= 0], math.inf)


# Rounding that the entries of one cone share.


def test_a_far_centre_does_not_widen_a_disc():
    x, y = cp.Variable(), cp.Variable()
    holds(cp.Minimize(y), [cp.norm(cp.hstack([x - 1e12, y])) <= 1, y >= 1.0001], math.inf)


def test_a_heavy_row_in_a_norm_does_not_hide_the_others():
    x, y = cp.Variable(), cp.Variable()
    objective = cp.Minimize(cp.norm(cp.hstack([1e15 * (x - y), x - 1, y - 3])))
    holds(objective, [], math.sqrt(2), (x, 2))


def test_a_graded_matrix_keeps_its_small_corner():
    X = cp.Variable((2, 2), symmetric=True)
    holds(cp.Minimize(X[1, 1]), [X >> 0, X[0, 0] == 1e10, X[0, 1] == 1e-6], 1e-22)


def test_an_exponential_that_underflows_is_still_positive():
    x = cp.Variable()
    holds_unless_refused(cp.Minimize(x), [cp.exp(x) <= 0, x >= -800], math.inf)


# What CVXPY does to the data as it compiles them.


@pytest.mark.parametrize("p", [1.0004, math.pi])
def test_a_power_keeps_its_exponent(p):
    x = cp.Variable()
    holds(cp.Minimize(cp.power(x, p)), [x >= 100], 100**p)


def test_a_root_keeps_its_exponent():
    x = cp.Variable()
    holds(cp.Maximize(cp.power(x, 0.3333)), [x <= 1000], 1000**0.3333)


@pytest.mark.parametrize("unit", [1e-12, 1e-18])
def test_a_small_constant_under_a_root_is_kept(unit):
    x = cp.Variable()
    holds(cp.Minimize(x), [cp.sqrt(x - unit) >= math.sqrt(unit)], 2 * unit)


def test_the_root_of_a_small_constant_has_its_digits():
    x = cp.Variable()
    holds(cp.Maximize(cp.sqrt(1e-12 - x)), [x >= 0], 1e-6)


def test_a_small_constant_under_a_root_leaves_room():
    x = cp.Variable()
    holds(cp.Maximize(x), [cp.sqrt(4e-18 - x) >= 1e-9, x >= 0], 3e-18)


@pytest.mark.parametrize(
    ("Q", "radius", "optimum"),
    [(np.diag([1, -1e-11]), 1e6, -10), (1e-11 * np.array([[1, 2], [2, 1]]), 1, -2e-11)],
    ids=["graded", "small"],
)
def test_a_saddle_that_cvxpy_calls_convex_is_no_minimum(Q, radius, optimum):
    x = cp.Variable(2)
    objective = cp.Minimize(cp.quad_form(x, Q))
    holds_unless_refused(objective, [cp.abs(x) <= radius], optimum, (ValueError, cp.DCPError))


def test_a_complex_ellipsoid_keeps_its_long_axis():
    z = cp.Variable(2, complex=True)
    holds(cp.Maximize(cp.real(z[1])), [cp.quad_form(z, np.diag([1, 1e-12])) <= 1], 1e6)


def test_a_sparse_ellipsoid_keeps_its_long_axis():
    x, Q = cp.Variable(2), sp.csc_array([[1, 1], [1, 1 + 2.0**-38]])
    check(Known(cp.Maximize(x[1]), [cp.quad_form(x, Q) <= 1], 2.0**19, 2.0**19 * 1e-3))


def test_a_small_complex_constant_keeps_its_real_part():
    z = cp.Variable(complex=True)
    holds(cp.Minimize(cp.abs(z - (9e-6 + 1.2e-5j))), [z == 0], 1.5e-5)


# Values of norms.


@pytest.mark.parametrize("bits", [38, 43])
def test_nearly_parallel_atoms_still_span_the_plane(bits):
    bounds = cn.AtomicNorm([[1, 1], [1, 1 + 2.0**-bits]]).bounds([1, 0])
    value = 2.0 ** (bits + 1) + 1  # which rounding in the atoms moves by up to 4%
    assert bounds.lower <= 1.05 * value
    assert bounds.upper >= 0.95 * value
