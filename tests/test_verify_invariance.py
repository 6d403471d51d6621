"""Constants, offsets and scales change no verdict, and unfinished bounds decide none."""

import math

import cvxpy as cp
import numpy as np
import pytest
from public_data import p53
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Lasso, LogisticRegression

import cvxnorms as cn
from cvxnorms.verify import check_iterates, check_solution

pytestmark = pytest.mark.slow

X, Y = load_diabetes(return_X_y=True)
Y, N = Y - Y.mean(), len(Y)
GROUPS = [[0, 1], [2, 3], [4, 5, 6, 7, 8, 9]]
SQUARES = {
    "sum_squares": cp.sum_squares,
    "square": lambda r: cp.sum(cp.square(r)),
    "norm": lambda r: cp.norm(r) ** 2,
}


def lasso(y, alpha):
    return Lasso(alpha, tol=1e-14, max_iter=10**5).fit(X, y).coef_


def fails(report):
    return not report.ok and not report.undecided


def regression(kind, offset=0.0, constant=0.0, scale=1.0):
    w, b, t = cp.Variable(10), cp.Variable(), cp.Variable(N)
    fit, y = X @ w + b, scale * (Y + offset)
    loss, norm = cp.sum_squares(fit - y) / 2, cn.group_norm(w, GROUPS)
    objective, constraints = {
        "group lasso": (loss + 100 * scale * norm, []),
        "all groups dead": (loss + 1e4 * scale * norm, []),
        "least squares": (loss, []),
        "ridge": (loss + cp.sum_squares(w), []),
        "ball": (loss, [norm <= 300 * scale]),
        "absolute": (cp.norm1(fit - y) + cp.norm1(w), []),
        "linear program": (cp.sum(t), [fit - y <= t, y - fit <= t]),
    }[kind]
    return cp.Problem(cp.Minimize(objective + constant), constraints), w, b


@pytest.mark.parametrize(
    "kind",
    [
        "group lasso",
        "all groups dead",
        "least squares",
        "ridge",
        "ball",
        "absolute",
        "linear program",
    ],
)
def test_constants_offsets_and_scales_change_no_figure(kind):
    problem, w, b = regression(kind)
    cn.solve(problem)
    best, figures = {v.shape: v.value for v in problem.variables()}, []
    for offset, constant, scale in [
        (0, 0, 1),
        (2e4, 0, 1),
        (1e7, -1e8, 1),
        (0, 1e12, 1),
        (2e4, 1e30, 1e-6),
        (0, 0, 1e6),
    ]:
        problem, w, b = regression(kind, offset, constant, scale)
        right = {v: scale * (best[v.shape] + offset * (v is b)) for v in problem.variables()}
        check_solution(problem, right).raise_if_failed()
        wrong = check_solution(problem, right | {w: 0.9 * right[w] + scale})
        assert fails(wrong)
        figures.append(max(wrong.suboptimality, wrong.infeasibility))
        if kind == "group lasso":
            assert fails(check_solution(problem, {w: np.zeros(10), b: scale * offset}))
    assert figures == pytest.approx([figures[0]] * len(figures), rel=1e-4)


@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("mean", [0, 300, 3e6])
def test_an_offset_that_nothing_absorbs_hides_no_wrong_penalty(mean, square):
    w, best = cp.Variable(10), lasso(Y, 0.1)
    loss = SQUARES[square](X @ w - (Y + mean)) / (2 * N)
    problem = cp.Problem(cp.Minimize(loss + 0.1 * cp.norm1(w)))
    check_solution(problem, {w: best}).raise_if_failed()

    twice = lasso(Y, 0.2)
    values = [np.mean((X @ v - Y) ** 2) / 2 + 0.1 * np.abs(v).sum() for v in (twice, best)]
    report = check_solution(problem, {w: twice})
    assert fails(report)
    expected = (values[0] - values[1]) / (0.1 * np.abs(best).sum())
    assert report.suboptimality == pytest.approx(expected, rel=1e-4)
    assert report.penalty_scale == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize("share", [0.5, 1 - 1e-4, 1, 2])
def test_an_intercept_may_be_a_column_of_ones_at_any_penalty(share):
    alpha = share * np.abs(X.T @ Y).max() / N
    w, best = cp.Variable(11), np.append(lasso(Y, alpha), 2e6)
    loss = cp.sum_squares(np.c_[X, np.ones(N)] @ w - Y - 2e6) / (2 * N)
    problem = cp.Problem(cp.Minimize(loss + alpha * cp.norm1(w[:10])))
    check_solution(problem, {w: best}).raise_if_failed()
    assert fails(check_solution(problem, {w: best + np.eye(11)[0]}))


@pytest.mark.parametrize("lam", [1e-9, 0])
def test_a_tiny_penalty_still_counts_and_none_does_not(lam):
    rng, x = np.random.default_rng(0), cp.Variable(30)
    A = rng.standard_normal((10, 30))
    y, shortest = A[:, 0] + A[:, 1], np.linalg.pinv(A) @ (A[:, 0] + A[:, 1])
    cn.solve(cp.Problem(cp.Minimize(cp.norm1(x)), [A @ x == y]))
    sparsest = x.value
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ x - y) / 2 + lam * cp.norm1(x)))
    check_solution(problem, {x: sparsest}).raise_if_failed()
    assert fails(check_solution(problem, {x: 1.01 * sparsest}))
    expected = np.abs(shortest).sum() / np.abs(sparsest).sum() - 1 if lam else 0
    report = check_solution(problem, {x: shortest})
    assert report.suboptimality == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(("shift", "constant"), [(0, 0), (0, 1e12), (100, 1e8)])
def test_a_likelihood_that_is_maximised(shift, constant):
    A, y = load_breast_cancer(return_X_y=True)
    A, y = ((A - A.mean(axis=0)) / A.std(axis=0))[::4, :6], y[::4]
    w, b = cp.Variable(6), cp.Variable()
    z = (A + shift) @ w + b
    likelihood = cp.sum(cp.multiply(y, z) - cp.logistic(z) + constant)
    problem = cp.Problem(cp.Maximize((likelihood - cp.sum_squares(w) / 2) / len(y)))
    for C in 1, 1.1:
        fit = LogisticRegression(alpha=1 / C, solver="newton-cholesky", tol=1e-12).fit(A, y)
        point = {w: fit.coef_[0], b: fit.intercept_ - shift * fit.coef_.sum()}
        report = check_solution(problem, point)
        assert report.ok if C == 1 else fails(report)
    assert report.penalty_scale == pytest.approx(1 / 1.1, rel=1e-4)


def test_pathways_of_p53_with_an_offset():
    A, y, pathways = p53()
    w, b, norm = cp.Variable(A.shape[1]), cp.Variable(), cn.LatentGroupNorm(pathways, "sqrt")
    penalty = norm.dual.value(A.T @ y) / 2 * norm(w)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ w + b - y - 2e4) / 2 + penalty + 1e8))
    for factor in 1, 1.05:
        cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ w - y) / 2 + factor * penalty)))
        report = check_solution(problem, {w: w.value, b: 2e4})
        assert report.ok if factor == 1 else fails(report)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("constant", [0, 1e12])
def test_optima_that_have_no_size(scale, constant):
    x = cp.Variable(3)
    for objective, constraints, right, wrong in [
        (cp.sum(x), [x >= 0], [0, 1e-10, 0], [0, 0.01, 0]),
        (cp.sum_squares(x), [], [0, 1e-10, 0], [0, 0.01, 0]),
        (cp.norm(x), [], [0, 1e-10, 0], [0, 0.01, 0]),
        (cp.norm1(x[:2]), [cp.sum(x) == 1], [0, 1e-10, 1], [0, 0.01, 0.99]),
        (x[0] - x[1], [x[0] >= 1, x[1] <= 1, x[2] == 0], [1 + 1e-10, 1, 0], [1.01, 1, 0]),
        (0, [cp.sum(x) == 1, x >= 0], [1, 0, 1e-10], [1.01, -0.01, 0]),
    ]:
        problem = cp.Problem(cp.Minimize(scale * objective + constant), constraints)
        check_solution(problem, {x: right}).raise_if_failed()
        assert fails(check_solution(problem, {x: wrong}))


def test_iterates_show_the_same_rate_beside_a_constant():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 1) + 1e20))
    report = check_iterates(problem, x, [np.full(2, 1 - 0.5**k) for k in range(8)])
    assert not report.ok
    assert report.suboptimality == pytest.approx(0.25 ** np.arange(8))


@pytest.mark.parametrize("column", [False, True])
@pytest.mark.parametrize("offset", [0, 1e8])
def test_an_offset_hides_no_violation(offset, column):
    t, w, b = np.linspace(-1, 1, 9), cp.Variable(2), cp.Variable()
    fit = np.c_[t, np.ones(9)] @ w if column else t * w[0] + b
    loss = cp.square(w[0] - 1) + cp.square(b - w[1])
    problem = cp.Problem(cp.Minimize(loss), [fit == t + offset])
    assert check_solution(problem, {w: [1, offset], b: offset}).ok
    report = check_solution(problem, {w: [1, offset + 0.01], b: offset + 0.01})
    assert 0.004 < report.infeasibility < 0.05


@pytest.mark.parametrize("constant", [0, 1e8])
def test_a_constant_on_both_sides_hides_no_violation(constant):
    x = cp.Variable(2)
    ball = cn.group_norm(x, [[0, 1]]) + constant <= 5 + constant
    problem = cp.Problem(cp.Maximize([3, 4] @ x), [ball])
    assert check_solution(problem, {x: [3, 4]}).ok
    assert check_solution(problem, {x: [3.03, 4.04]}).infeasibility == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize("attribute", [False, True])
def test_a_large_entry_hides_no_violation_in_a_small_one(attribute):
    floor = np.array([1e6, 1e-3, 0])
    x = cp.Variable(3, bounds=[floor, None] if attribute else None)
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [] if attribute else [x >= floor])
    assert check_solution(problem, {x: floor}).ok
    for point in [1e6, 0.9e-3, 0], [1e6, 1e-3, -1e-4]:
        assert check_solution(problem, {x: point}).infeasibility == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("lower", "upper", "verdict"),
    [(3.96, 4.02, "undecided"), (3.96, math.inf, "undecided"), (4.01, 4.02, "violates")],
)
def test_a_norm_with_unfinished_bounds(lower, upper, verdict):
    class Unfinished(cn.Norm):
        groups = ("not", "ours")

        def conic_form(self, x):
            return cp.norm1(x), []

        def bounds(self, x, time_limit=None):
            theirs = np.array_equal(x, [1, 3])
            return cn.Bounds(lower, upper) if theirs else super().bounds(x, time_limit)

    x = cp.Variable(2)
    problem = cp.Problem(cp.Maximize(cp.sum(x)), [Unfinished()(x) <= 4])
    report = check_solution(problem, {x: [1, 3]})
    assert not report.ok
    assert report.undecided == (verdict == "undecided")
    assert ("violates" in report.diagnosis) == (verdict == "violates")


@pytest.mark.parametrize("known", ["upper", "a point", "nothing", "error"])
def test_a_reference_with_infinite_bounds_decides_only_what_they_show(known, monkeypatch):
    def unfinished(problem, *settings, **options):
        if known == "error":
            raise cn.AccuracyError("No point.")
        value = math.inf if known == "nothing" else cn.solve(problem).value
        upper = value if known == "upper" else math.inf
        return cn.Certificate(
            "user_limit", value, -math.inf, upper, math.inf, 1.0, (), "conic", None
        )

    monkeypatch.setattr("cvxnorms.verify.reference.solve", unfinished)
    x = cp.Variable(2)
    objective = cp.sum_squares(x - [3, 4]) / 2 + cn.group_norm(x, [[0, 1]])
    problem = cp.Problem(cp.Minimize(objective), [x >= 0])
    run = check_iterates(problem, x, [[0, 0], [1, 1], [2, 3], [2.4, 3.2]])
    assert (run.ok, run.last.undecided, run.regime) == (False, True, "unknown")
    assert np.isinf(run.suboptimality).all()
    assert "nan" not in repr(run)
    assert check_solution(problem, {x: [1, 1]}).undecided == (known != "upper")
    assert "violates" in check_solution(problem, {x: [-1, 1]}).diagnosis


def test_a_user_s_norm_may_have_a_list_called_groups():
    class Mine(cn.Norm):
        def __init__(self):
            self.groups, self.weights, self.p = [[0, 1], [2]], "mine", None

        def conic_form(self, x):
            return sum(cp.norm(x[g]) for g in self.groups), []

    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, 0.5]) / 2 + Mine()(x)))
    assert check_solution(problem, {x: [2.4, 3.2, 0]}).ok
    assert fails(check_solution(problem, {x: [2.4, 3, 1]}))


@pytest.mark.parametrize("constant", [0, 1e4, 1e8])
@pytest.mark.parametrize("linear", [False, True])
def test_a_constant_that_a_variable_carries_hides_nothing(linear, constant):
    x, t, v = cp.Variable(2), cp.Variable(), np.array([3.0, 4.0])
    if linear:
        f, best = cp.hstack([x[0] - 1, 3 - x[0], x[1], 2 - x[1]]), [2, 1]
    else:
        f, best = cp.sum_squares(x - v) / 2 + cn.group_norm(x, [[0, 1]]), 0.8 * v
    problem = cp.Problem(cp.Minimize(t), [t >= f + constant])

    def check(point, below=0.0):
        x.value = np.array(point, dtype=float)
        return check_solution(problem, {x: point, t: np.max(f.value) + constant - below})

    check(best).raise_if_failed()
    assert fails(check(np.add(best, 0.1)))
    assert "violates" in check(best, below=0.01).diagnosis


@pytest.mark.parametrize("mean", [0, 300, 3e3])
def test_an_offset_inside_a_constraint_hides_no_violation(mean):
    w, best = cp.Variable(10), lasso(Y, 0.1)
    radius = np.sum((X @ best - Y) ** 2) + N * mean**2
    problem = cp.Problem(cp.Minimize(cp.norm1(w)), [cp.sum_squares(X @ w - Y - mean) <= radius])
    check_solution(problem, {w: best}).raise_if_failed()
    assert fails(check_solution(problem, {w: lasso(Y, 0.09)}))

    tight = lasso(Y, 0.11)
    report = check_solution(problem, {w: tight})
    loss, more = (np.sum((X @ v - Y) ** 2) for v in (best, tight))
    assert report.infeasibility == pytest.approx((more - loss) / min(Y @ Y - loss, loss), rel=1e-3)


def test_an_idle_constraint_sets_no_unit():
    x = cp.Variable(2, bounds=[1, None])
    problem = cp.Problem(cp.Minimize(cp.sum(x)), [cp.sum_squares(x) <= 9])
    assert check_solution(problem, {x: [1.1, 1]}).suboptimality == pytest.approx(0.05)
