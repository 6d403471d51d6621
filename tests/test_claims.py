"""Statuses and bounds on ill-conditioned and badly scaled problems whose answers are known."""

import itertools
import math
import time
import warnings

import cvxpy as cp
import numpy as np
import pytest
from references import (
    PLANTED,
    ROUNDING,
    Known,
    check,
    lasso,
    poisson,
    precise,
    prox,
    singletons_norm,
    together,
)

import cvxnorms as cn

pytestmark = pytest.mark.slow

SERIES = np.ravel(
    [
        [99.3, 103.5, 105.9, 108.7, 108.7, 109.0, 112.3, 110.9, 109.4, 107.0],
        [106.0, 104.2, 101.5, 100.0, 95.8, 91.2, 90.9, 90.0, 89.2, 90.9],
    ]
)
each_l1 = pytest.mark.parametrize("l1", [cp.norm1, singletons_norm])


def powers(start, count, degree):
    """The columns 1, t, t², … for `count` years t."""
    return np.vander(start + np.arange(float(count)), degree + 1, increasing=True)


@each_l1
def test_a_cubic_trend_in_the_calendar_year(l1):
    known = lasso(powers(2000, 20, 3), SERIES, 2.0**-15, intercept=False, norm=l1)
    assert float(known.optimum) == pytest.approx(76.4087, abs=1e-4)
    assert check(known) == cp.OPTIMAL


@each_l1
def test_a_cubic_trend_with_a_free_intercept(l1):
    y = np.array([100.0, 105, 109, 110, 109, 106, 103, 97, 92, 89])
    known = lasso(powers(2000, 10, 3)[:, 1:], y, 1.0, intercept=True, norm=l1)
    assert known.optimum <= 11.30
    assert check(known) == cp.OPTIMAL


@pytest.mark.parametrize("lam", [2.0**-25, 2.0**-15, 1.0])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("start", [100, 1990])
@pytest.mark.parametrize("degree", [2, 3, 4])
def test_polynomial_trends(degree, start, intercept, lam):
    A = powers(start, 20, degree)[:, int(intercept) :]
    assert check(lasso(A, SERIES, lam, intercept, singletons_norm)) == cp.OPTIMAL


@pytest.mark.parametrize("lam", [0.0, 1.0])
@pytest.mark.parametrize("span", [3600, 86_400, 365 * 86_400])
@pytest.mark.parametrize("seed", range(3))
def test_least_squares_on_timestamps(seed, span, lam):
    rng = np.random.default_rng(seed)
    stamps, other = 1.7e9 + rng.integers(span, size=30), rng.normal(size=30)
    y = 20 + 5 * (stamps - 1.7e9) / span + other + rng.normal(size=30)
    assert check(lasso(np.column_stack([stamps, other]), y, lam, intercept=True)) == cp.OPTIMAL


@pytest.mark.parametrize("mean", [1e3, 1e5, 1e7])
@pytest.mark.parametrize("seed", range(3))
def test_poisson_regression_with_large_counts(seed, mean):
    assert check(poisson(np.random.default_rng(seed), 40, 10, mean)) == cp.OPTIMAL


@pytest.mark.parametrize("floor", [1e-9, 1e-11, 1e-16, 1e-30, -1e-11])
@pytest.mark.parametrize(("square", "best", "optimum"), [(1, (5, 4), -20.5), (0, (10, 10), -90)])
def test_a_box_with_a_tiny_floor_is_bounded(square, best, optimum, floor):
    x = cp.Variable(2)
    objective = cp.Minimize((cp.sum_squares(x) / 2 if square else 0) - np.array([5, 4]) @ x)
    known = Known(objective, [floor <= x, x <= 10], optimum, ROUNDING * 180, ((x, best),))
    assert check(known) == cp.OPTIMAL


@pytest.mark.parametrize("noise", [0.3 - 0.1 - 0.2, 0.1 + 0.2 - 0.3, -1e-16, -1e-30])
def test_rounding_noise_in_a_right_hand_side_is_feasible(noise):
    x = cp.Variable(2)
    constraints = [x == np.array([noise, 1]), x >= 0]
    known = Known(cp.Minimize(cp.sum_squares(x - 1)), constraints, 1, ROUNDING * 4, ((x, (0, 1)),))
    assert check(known) == cp.OPTIMAL


@pytest.mark.parametrize("level", [-20, 10, 20, 30])
def test_a_bound_on_a_logarithm_is_feasible(level):
    x, best = cp.Variable(), float(precise.exp(level))
    slack = ROUNDING * best * (2 + abs(level))
    known = Known(cp.Minimize(x), [cp.log(x) >= level], best, slack, ((x, best),))
    assert check(known) == cp.OPTIMAL


@each_l1
@pytest.mark.parametrize(("ratio", "size"), [(10, 10), (10, 13), (2, 40), (1000, 5)])
def test_a_huge_answer_is_not_infeasible(ratio, size, l1):
    x, best = cp.Variable(size), [ratio**i for i in range(size)]
    constraints = [x[0] >= 1, x[1:] >= ratio * x[:-1]]
    slack, parts = ROUNDING * 2 * size * sum(best), tuple(zip(x, best, strict=True))
    assert check(Known(cp.Minimize(l1(x)), constraints, sum(best), slack, parts)) == cp.OPTIMAL


@pytest.mark.parametrize(("ratio", "size"), [(2, 40), (2, 50), (10, 13), (1000, 5)])
def test_a_huge_answer_is_not_unbounded(ratio, size):
    x, best = cp.Variable(size), [ratio**i for i in range(size)]
    constraints = [x[0] <= 1, x[1:] <= ratio * x[:-1]]
    slack, parts = ROUNDING * 2 * size * best[-1], tuple(zip(x, best, strict=True))
    assert check(Known(cp.Maximize(x[-1]), constraints, best[-1], slack, parts)) == cp.OPTIMAL


def two_parts(shape, variables):
    if variables == 2:
        return cp.Variable(shape), cp.Variable(shape)
    both = cp.Variable((2 * shape[0], *shape[1:]))
    return both[: shape[0]], both[shape[0] :]


@pytest.mark.parametrize("ratio", [1e2, 1e4, 1e6, 1e8])
@pytest.mark.parametrize("variables", [1, 2])
@pytest.mark.parametrize("norm", [cp.norm2, cn.GroupNorm([[0, 1]])], ids=["cvxpy", "group"])
def test_two_euclidean_proxes_of_different_sizes(norm, variables, ratio):
    def shrink(x, unit):
        objective = cp.Minimize(cp.sum_squares(x - unit * np.array([3, 4])) / 2 + unit * norm(x))
        best = unit * np.array([2.4, 3.2])
        return Known(objective, [], 4.5 * unit**2, ROUNDING * 14 * unit**2, ((x, best),))

    small, large = two_parts((2,), variables)
    assert check(together(shrink(small, 1), shrink(large, ratio))) == cp.OPTIMAL


@pytest.mark.parametrize("ratio", [1e3, 1e6, 1e8])
@pytest.mark.parametrize("variables", [1, 2])
@pytest.mark.parametrize("name", PLANTED)
def test_a_small_prox_beside_a_large_one(name, variables, ratio):
    planted = PLANTED[name](np.random.default_rng(0))
    small, large = two_parts(planted.u.shape, variables)
    assert check(together(prox(planted, small), prox(planted, large, ratio))) == cp.OPTIMAL


@pytest.mark.parametrize("ratio", [2.0**10, 2.0**20, 2.0**26])
@pytest.mark.parametrize("link", ["constraint", "objective"])
@pytest.mark.parametrize("name", ["group", "latent", "kq"])
def test_a_small_prox_loosely_coupled_to_a_large_one(name, link, ratio):
    planted = PLANTED[name](np.random.default_rng(1))
    small, large = two_parts(planted.u.shape, 2)
    known = together(prox(planted, small), prox(planted, large, ratio))
    # Neither link moves the minimiser: the constraint is slack there, and the term is 0.
    if link == "constraint":
        budget = cp.sum(small) + cp.sum(large) <= 2 * ratio * np.abs(planted.x).sum()
        known = known._replace(constraints=[budget])
    else:
        spring = cp.Minimize(cp.sum_squares(small - large / ratio) / 1024)
        known = known._replace(objective=known.objective + spring)
    assert check(known) == cp.OPTIMAL


@pytest.mark.parametrize(("large", "small"), [(1e8, 1e-3), (1e4, 1e-6), (1e8, 1.0), (1.0, 1e-11)])
@pytest.mark.parametrize(
    "norm",
    [cp.norm1, cn.GroupNorm([[0, 1], [1, 2]]), cn.LatentGroupNorm([[0, 1], [1, 2]])],
    ids=["l1", "group", "latent"],
)
def test_a_small_contradiction_beside_a_large_bound_is_infeasible(norm, large, small):
    x = cp.Variable(3)
    constraints = [np.array([large, small, 0]) <= x, x <= np.array([2 * large, 0, 1])]
    assert check(Known(cp.Minimize(norm(x)), constraints, math.inf)) == cp.INFEASIBLE


def unconstrained(name):
    rng = np.random.default_rng(0)
    if name == "poisson":
        return poisson(rng, 40, 10, 1e3)
    if name == "trend":
        return lasso(powers(0, 20, 3), SERIES, 1.0, intercept=False, norm=singletons_norm)
    planted = PLANTED[name](rng)
    return prox(planted, cp.Variable(planted.u.shape))


@pytest.mark.parametrize("time_limit", [0, 0.5, 1.5, 3.5, 7.5])
@pytest.mark.parametrize("name", ["poisson", "trend", "group", "latent", "k_support", "kq"])
def test_a_time_limit_leaves_a_point_and_true_bounds(name, time_limit, monkeypatch):
    known = unconstrained(name)
    problem, optimum, slack = cp.Problem(known.objective), float(known.optimum), float(known.slack)
    with monkeypatch.context() as patch:
        # Each reading of the clock takes a second, so the limit falls at the same step every time.
        patch.setattr(time, "monotonic", itertools.count(time.monotonic()).__next__)
        with warnings.catch_warnings(action="ignore", category=cn.AccuracyWarning):
            result = cn.solve(problem, time_limit=time_limit)
    assert result.status in (cp.USER_LIMIT, cp.OPTIMAL)
    assert all(variable.value is not None for variable in problem.variables())
    assert result.lower - slack <= optimum <= result.upper + slack < math.inf
    assert problem.objective.value <= result.upper + 1e-6 * abs(result.upper)
