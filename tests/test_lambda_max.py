"""`lambda_max` from its definition: the penalty is 0 just above it, and not just below."""

import cvxpy as cp
import numpy as np
import pytest
from public_data import p53
from scipy.optimize import linprog

import cvxnorms as cn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(14, 6)) + 0.5
Y = X @ [2, -3, 0, 0, 1, 0] + RNG.normal(size=14) + 4
LABELS, COUNTS = np.sign(Y - np.sort(Y)[4] - 0.01), np.round(np.abs(Y) / 3)
PAIRS, CHAIN = [[0, 1], [2, 3], [4, 5]], [[0, 1, 2], [2, 3, 4], [4, 5]]
w, b, lam = cp.Variable(6), cp.Variable(), cp.Parameter(nonneg=True)
FIT = X @ w + b
SQUARES, ABSOLUTE = cp.sum_squares(FIT - Y) / 2, cp.norm1(FIT - COUNTS)
GROUP, LATENT = cn.group_norm(w, PAIRS), cn.latent_group_norm(w, CHAIN)

# The loss, the penalty and the constraints.
CASES = {
    "intercept": (SQUARES, 3 * LATENT, []),
    "logistic": (cp.sum(cp.logistic(cp.multiply(-LABELS, FIT))), GROUP / 14, []),
    "free group": (SQUARES, cn.group_norm(w, PAIRS, [0, 1, 2]), []),
    "shifted": (SQUARES, cn.group_norm(w - np.arange(6), PAIRS), []),
    "k-support": (SQUARES, cn.k_support_norm(w, 2), []),
    "overlapping": (SQUARES, cn.group_norm(w, CHAIN), []),
    "non-negative": (SQUARES, LATENT, [w >= 0]),
    "zero sum": (SQUARES, GROUP, [cp.sum(w) == 0, b <= 1]),
    "tied residuals": (ABSOLUTE, LATENT, []),
    "tied residuals, free group": (ABSOLUTE, cn.group_norm(w, CHAIN, [0, 1, 2]), []),
    "hinge": (cp.sum(cp.pos(1 - cp.multiply(LABELS, FIT))), GROUP, []),
    "square root": (cp.norm2(FIT - Y), GROUP, []),
    "poisson, bounded": (cp.sum(cp.exp(FIT)) - COUNTS @ FIT, GROUP, [w <= 0]),
    "two norms": (SQUARES, GROUP + 0.5 * cp.norm1(w), []),
    "another norm": (SQUARES + 5 * cp.norm1(w), GROUP, []),
    "another norm, not 0": (SQUARES + cn.group_norm(w, CHAIN), cn.group_norm(w[:2], [[0, 1]]), []),
    "elastic net": (SQUARES, GROUP + cp.sum_squares(w), []),
    "elastic net, bounded": (SQUARES, 1e-4 * GROUP + cp.sum_squares(w), [w >= 0]),
    "the same norm twice": (SQUARES + 4 * GROUP, GROUP, []),
    "fused": (SQUARES, cp.norm1(cp.diff(w)), []),
    "large constant": (SQUARES + 1e8, GROUP, [w >= 0]),
    "small units": (1e-8 * SQUARES, 1e5 * GROUP, [w >= 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_penalty_vanishes_just_above_and_not_just_below(name):
    loss, penalty, constraints = CASES[name]
    problem = cp.Problem(cp.Minimize(loss + lam * penalty), constraints)
    largest, sizes = cn.lambda_max(problem, lam), []
    for factor in 1 + 1e-4, 1 - 1e-4, 0.5:
        lam.value = factor * largest
        cn.solve(problem)
        sizes.append(penalty.value)
    assert sizes[0] <= 1e-9 * sizes[2]
    assert sizes[1] >= 1e-6 * sizes[2] > 0


def test_closed_forms():
    lam = cp.Parameter(nonneg=True)  # with no value
    gradient = X.T @ (Y - Y.mean())
    for constraints, part, tol in ([], gradient, 1e-12), ([w <= 0], np.minimum(gradient, 0), 1e-7):
        expected = max(np.linalg.norm(part[group]) for group in PAIRS)
        for objective in (
            cp.Minimize(SQUARES + lam * GROUP),
            cp.Maximize(-SQUARES - GROUP * (2 * lam) / 2),
            cp.Minimize(SQUARES + cn.group_norm(w, PAIRS, lam * np.ones(3))),
        ):
            found = cn.lambda_max(cp.Problem(objective, constraints), lam)
            assert found == pytest.approx(expected, rel=tol)


@pytest.mark.slow
def test_a_gain_below_the_rounding_of_the_loss():
    loss = cp.sum_squares(w - np.array([3e-9, 4e-9, 0, 0, 0, 0])) / 2 + cp.abs(b - 1e3)
    found = cn.lambda_max(cp.Problem(cp.Minimize(loss + lam * GROUP)), lam)
    assert found == pytest.approx(5e-9, rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_median_regression_against_the_linear_program_of_its_dual(seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(30, 6)) * 100.0**seed, rng.integers(0, 4, 30) / 1e3**seed
    signs = [(s, s) if s else (-1, 1) for s in np.sign(y - np.sort(y)[15])]
    rows, balance = np.c_[np.r_[design.T, -design.T], -np.ones(12)], [[1] * 30 + [0]]
    dual = linprog([0] * 30 + [1], rows, np.zeros(12), balance, [0], [*signs, (0, None)])
    objective = cp.Minimize(cp.norm1(design @ w + b - y) + lam * cp.norm1(w))
    assert cn.lambda_max(cp.Problem(objective), lam) == pytest.approx(dual.fun, rel=1e-7)


def test_the_least_of_many_dual_points():
    """At x = 0 the loss has the subgradients [-1, 1] - 3, and the least in size is 2."""
    x = cp.Variable(1)
    objective = cp.Minimize(cp.norm1(x) - 3 * cp.sum(x) + lam * cn.group_norm(x, [[0]]))
    assert cn.lambda_max(cp.Problem(objective), lam) == pytest.approx(2, rel=1e-7)


@pytest.mark.parametrize(
    ("objective", "constraints", "message"),
    [
        (SQUARES + lam * cp.square(GROUP), [], "squared norm"),
        (SQUARES + lam * cp.square(GROUP), [w >= 0], "squared norm"),
        (SQUARES + lam * cp.sum_squares(w), [], "squared norm"),
        (SQUARES + lam * (GROUP + cp.square(b)), [], "squared norm"),
        (SQUARES + lam * GROUP, [cp.sum(w) == 1], "feasible"),
        (b + lam * GROUP, [], "unbounded"),
        (SQUARES, [lam >= GROUP], "in the constraint"),
        (SQUARES + lam**2 * GROUP, [], "only as a factor"),
        (SQUARES + lam * (GROUP + b), [], "only norms"),
        (SQUARES + GROUP, [], "Parameter of the problem"),
    ],
)
def test_refusals_say_why(objective, constraints, message):
    with pytest.raises(ValueError, match=message):
        cn.lambda_max(cp.Problem(cp.Minimize(objective), constraints), lam)


@pytest.mark.parametrize(
    ("loss", "constraints"),
    [
        (cp.sum_squares(w + 1), [w >= 0]),
        (cp.sum_squares(w), []),
        (cp.sum(cp.pos(X @ w + b - 1)), []),
        (cp.norm1(FIT - 0.3), []),
        (cp.sum_squares(FIT - 0.3), [w >= 0]),
        (cp.norm1(w - 1) + cp.norm1(w + 0.5), []),
        (cp.sum_squares(FIT - 0.3), []),
        (SQUARES + 1e4 * cp.norm1(w), []),
    ],
)
def test_zero_where_no_penalty_is_needed(loss, constraints):
    problem = cp.Problem(cp.Minimize(loss + lam * GROUP), constraints)
    assert cn.lambda_max(problem, lam) == 0
    with pytest.raises(ValueError, match="lambda_max is 0"):
        cn.path(problem, lam)


def test_the_problem_is_left_as_it_was():
    problem = cp.Problem(cp.Minimize(SQUARES + lam * GROUP), [w >= 0])
    lam.value = 1.0
    cn.solve(problem)

    def state():
        return np.r_[lam.value, problem.value, w.value, problem.constraints[0].dual_value].tolist()

    before = state()
    cn.lambda_max(problem, lam)
    assert state() == before


def test_a_path_makes_its_own_grid():
    problem = cp.Problem(cp.Minimize(CASES["logistic"][0] + lam * LATENT))
    path = cn.path(problem, lam)
    assert path.values == pytest.approx(cn.lambda_max(problem, lam) * np.logspace(0, -2, 50))
    assert path.solutions(w).any(axis=1).tolist() == [False] + [True] * 49


def test_p53_compiles_nothing(monkeypatch):
    design, y, pathways = p53()
    monkeypatch.delattr(cp.Problem, "get_problem_data")
    x = cp.Variable(design.shape[1])
    penalty = cn.latent_group_norm(x, pathways, "sqrt")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(design @ x + b - y) / 2 + lam * penalty))
    expected = max(np.sqrt(np.mean((y @ design[:, group]) ** 2)) for group in pathways)
    assert cn.lambda_max(problem, lam) == pytest.approx(expected, rel=1e-12)
    elastic = cp.Problem(cp.Minimize(problem.objective.expr + lam * cp.sum_squares(x)))
    assert cn.lambda_max(elastic, lam) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("covered", [40, 35])
def test_overlapping_groups_need_no_solves_on_balls(covered, monkeypatch):
    monkeypatch.delattr("cvxnorms.solving.lambda_max._Balls")
    rng, norm = np.random.default_rng(0), cn.GroupNorm([*cn.Groups.windows(covered, 10, 5)])
    A, y = rng.normal(size=(20, 40)), rng.normal(size=20)
    free = np.column_stack([np.ones(20), A[:, covered:]])
    gradient = A[:, :covered].T @ (y - free @ np.linalg.lstsq(free, y)[0])
    u = cp.Variable(covered)
    ball = sum(cp.norm(u[g]) for g in norm.groups) <= 1
    expected = cp.Problem(cp.Maximize(gradient @ u), [ball]).solve(solver=cp.CLARABEL)

    w, lam = cp.Variable(40), cp.Parameter(nonneg=True)
    objective = cp.sum_squares(A @ w + cp.Variable() - y) / 2 + lam * norm(w)
    assert cn.lambda_max(cp.Problem(cp.Minimize(objective)), lam) == pytest.approx(expected, 1e-7)


def test_a_seminorm_that_vanishes_off_the_axes():
    class Sum(cn.Norm):
        def conic_form(self, x):
            return cp.abs(cp.sum(x)), []

    x, lam = cp.Variable(2), cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [5, 1]) / 2 + lam * Sum()(x)))
    assert cn.lambda_max(problem, lam) == pytest.approx(3, rel=1e-6)
