"""Projections, oracles and subgradients; single precision; and what is said of realistic bugs."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LinearRegression
from test_verify_functions import (
    CHAIN,
    GROUP,
    GROUPS,
    L1,
    RIGHT,
    TREE,
    WEIGHTS,
    block,
    group_prox,
    group_value,
    length,
    linf_prox,
    pasted,
    soft,
    trace_prox,
    with_block,
)

import cvxnorms as cn
from cvxnorms.verify import (
    check_oracle,
    check_projection,
    check_prox,
    check_solution,
    check_subgradient,
    check_value,
)

TRACE, SUPPORT = cn.KQTraceNorm(3, 2), cn.KSupportNorm(2)


def l1_projection(v, radius):
    return v - linf_prox(v, radius)


def unit(v):
    return v / (length(v) or 1)


def group_oracle(u, scores=1 / WEIGHTS, sizes=1 / WEIGHTS):
    best = max(range(3), key=lambda g: (length(u[GROUPS[g]]) * scores[g], g))
    a = np.zeros_like(u)
    a[GROUPS[best]] = unit(u[GROUPS[best]]) * sizes[best]
    return a


def group_subgradient(x, direction=unit):
    u = np.zeros_like(x)
    for group, weight in zip(GROUPS, WEIGHTS, strict=True):
        u[group] = weight * direction(x[group])
    return u


def top(u, k=2, key=np.abs):
    return unit(u * np.isin(np.arange(u.size), np.argsort(-key(u))[:k]))


def trace_oracle(U):
    left, _, right = np.linalg.svd(U)
    return np.outer(left[:, 0], right[0])


def psd_oracle(U):
    values, vectors = np.linalg.eigh(U + U.T)
    return np.outer(vectors[:, -1], vectors[:, -1]) * (values[-1] > 0)


def on_singular_values(shrink):
    def prox(V, t):
        left, values, right = np.linalg.svd(V, full_matrices=False)
        return left * shrink(values, t) @ right

    return prox


OTHERS = {
    "l1 ball": (check_projection, L1, l1_projection, 4),
    "box": (check_projection, L1.dual, lambda v, r: v.clip(-r, r), 4),
    "trace ball": (check_projection, TRACE, on_singular_values(l1_projection), (3, 2)),
    "last best group": (check_oracle, GROUP, group_oracle, 6),
    "top k": (check_oracle, SUPPORT, top, 5),
    "singular pair": (check_oracle, TRACE, trace_oracle, (3, 2)),
    "eigenvector": (check_oracle, cn.SparsePSDTrace(2), psd_oracle, (2, 2)),
    "seminorm": (check_oracle, cn.GroupNorm([[0, 1]]), lambda u: np.append(unit(u[:2]), 7), 3),
    "0 at 0": (check_subgradient, GROUP, group_subgradient, 6),
    "1 at 0": (check_subgradient, L1, lambda x: np.where(x < 0, -1, 1), 4),
    "orthant": (check_subgradient, cn.AtomicNorm(np.eye(3), False), np.ones_like, 3),
    "value": (check_value, GROUP, group_value, 6),
}


@pytest.mark.parametrize("name", OTHERS)
def test_any_right_answer_passes(name):
    check, *arguments = OTHERS[name]
    check(*arguments).raise_if_failed()


@pytest.mark.parametrize("cast", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*RIGHT, "l1 ball", "trace ball", "top k", "singular pair"])
def test_single_precision_passes_by_default(name, cast):
    check, norm, function, shape = OTHERS.get(name) or (check_prox, *RIGHT[name])

    def single(*arguments):
        return cast(np.float32(function(*map(np.float32, arguments))))

    for seed in range(2):
        check(norm, single, shape, seed=seed).raise_if_failed()


def test_single_precision_hides_no_bug_and_is_not_assumed():
    report = check_prox(GROUP, lambda v, t: np.float32(group_prox(v, 1.01 * t)), 6)
    assert report.diagnosis == "It is the prox of this norm, with the step multiplied by 1.01."
    assert check_prox(GROUP, group_prox, 6).tol == check_subgradient(L1, np.sign, 4).tol == 1e-7
    strict = check_prox(GROUP, lambda v, t: group_prox(np.float32(v), t), 6, tol=1e-8)
    assert strict.diagnosis.startswith("Its errors are small.")
    assert not any(map(str.isdigit, strict.diagnosis))


def test_the_simpler_explanation_is_given():
    groups = [[0, 1, 2], [3, 4, 5]]
    report = check_prox(
        cn.GroupNorm(groups, "sqrt"), lambda v, t: group_prox(v, t, groups, [1, 1]), 6
    )
    assert report.diagnosis == "It is the prox of this norm with all weights 1."


def shrinking(rule):
    return check_prox, GROUP, with_block(rule), 6


def proxing(norm, groups, weights, shape):
    return check_prox, norm, lambda v, t: group_prox(v, t, groups, weights), shape


BUGS = {
    "no max(0, .)": (*shrinking(lambda g, s: g - s * unit(g)), "changed sign"),
    "hard threshold": (*shrinking(lambda g, s: g * (length(g) > s)), "without being shrunk"),
    "entry by entry": (*shrinking(soft), "not aligned with group"),
    "squared length": (
        *shrinking(lambda g, s: g * max(1 - s / (g @ g or 1), 0)),
        "times its threshold",
    ),
    "threshold added": (*shrinking(lambda g, s: g + s * unit(g)), "points against group"),
    "l1 length": (
        *shrinking(lambda g, s: g * max(1 - s / (length(g, 1) or 1), 0)),
        "times its threshold",
    ),
    "signs lost": (*shrinking(lambda g, s: block(abs(g), s)), "changed sign"),
    "last group skipped": (*proxing(GROUP, GROUPS[:2], WEIGHTS, 6), "is 0 on group 2"),
    "weights reversed": (*proxing(GROUP, GROUPS, WEIGHTS[::-1], 6), "only on groups 0, 2"),
    "groups as runs": (*proxing(GROUP, [[0, 1], [2, 3, 4], [5]], WEIGHTS, 6), "not aligned"),
    "last member missed": (*proxing(GROUP, [[0, 3], [1, 2], [4]], WEIGHTS, 6), "only on group 1"),
    "tree from the root": (*proxing(cn.GroupNorm(TREE), TREE[::-1], [1] * 3, 3), "Nested groups"),
    "overlaps in turn": (*proxing(cn.GroupNorm(CHAIN), CHAIN, [1] * 2, 3), "one at a time"),
    "free entry shrunk": (
        *proxing(cn.GroupNorm([[0, 1]]), [[0, 1], [2]], [1, 1], 3),
        "entry 2, which the norm leaves unpenalised",
    ),
    "negative singular values": (
        *(check_prox, TRACE, on_singular_values(lambda s, t: s - t), (3, 2)),
        "points against rank-one term",
    ),
    "truncated SVD": (
        *(check_prox, TRACE, on_singular_values(lambda s, t: s * (s > t)), (3, 2)),
        "without being shrunk",
    ),
    "rank one only": (
        *(check_prox, TRACE, on_singular_values(lambda s, t: soft(s, t) * [1, 0]), (3, 2)),
        "dual norm of the residual",
    ),
    "rescaled": (
        *(check_projection, L1, lambda v, r: v * r / max(length(v, 1), r), 4),
        "only rescaled",
    ),
    "no test for inside": (
        *(check_projection, cn.GroupNorm([[0, 1]]), lambda v, r: r * unit(v), 2),
        "inside the ball, but was moved",
    ),
    "signs not restored": (
        *(check_projection, L1, lambda v, r: l1_projection(abs(v), r), 4),
        "changed sign",
    ),
    "scores unweighted": (
        *(check_oracle, GROUP, lambda u: group_oracle(u, scores=np.ones(3)), 6),
        "times the best score",
    ),
    "atom unweighted": (
        *(check_oracle, GROUP, lambda u: group_oracle(u, sizes=np.ones(3)), 6),
        "instead of 1",
    ),
    "no abs in argmax": (
        *(check_oracle, L1, lambda u: top(u, 1, key=np.positive), 4),
        "negative entries",
    ),
    "signs for a direction": (
        *(check_subgradient, GROUP, lambda x: group_subgradient(x, np.sign), 6),
        "not aligned with group",
    ),
    "ones on a zero group": (
        check_subgradient,
        GROUP,
        lambda x: group_subgradient(x, lambda g: unit(g) if g.any() else g + 1),
        6,
        "too much for a zero",
    ),
}
NEIGHBOURS = {
    "k off by one": (check_prox, SUPPORT, cn.KSupportNorm(3).prox, 5, "k = 3 (not 2)"),
    "k off by one in an oracle": (check_oracle, SUPPORT, lambda u: top(u, 1), 5, "k = 1 (not 2)"),
    "minimiser": (check_oracle, SUPPORT, lambda u: -top(u), 5, "by -1: it minimises"),
    "box for a ball": (check_projection, L1, lambda v, r: v.clip(-r, r), 4, "the dual norm"),
    "unit ball": (check_projection, L1, lambda v, r: l1_projection(v, 1), 4, "ignores the radius"),
    "half": (check_prox, TRACE, lambda V, t: trace_prox(V, t / 2), (3, 2), "multiplied by 0.5."),
}


@pytest.mark.parametrize("name", BUGS | NEIGHBOURS)
@pytest.mark.slow
def test_a_bug_in_a_function_is_described(name):
    check, norm, function, shape, says = (BUGS | NEIGHBOURS)[name]
    report = check(norm, function, shape)
    assert says in report.diagnosis
    assert name in NEIGHBOURS or "It is the" not in report.diagnosis
    with pytest.raises(AssertionError):
        pasted(report, function)
    right = {
        check_prox: norm.prox,
        check_projection: norm.project,
        check_oracle: norm.dual.subgradient,
        check_subgradient: norm.subgradient,
    }
    pasted(report, right[check])


X, Y = load_diabetes(return_X_y=True, scaled=False)
X, N, ALPHA = X - X.mean(axis=0), len(Y), 5.0


def lasso(X=X, **options):
    fit = Lasso(ALPHA, tol=1e-13, max_iter=10**6, **options).fit(X, Y)
    return fit.coef_, fit.intercept_


def refitted():
    w, b = lasso()
    w[w != 0] = LinearRegression().fit(X[:, w != 0], Y).coef_
    return w, b


def penalised_intercept():
    w, _ = lasso(np.c_[X, np.ones(N)], fit_intercept=False)
    return w[:-1], w[-1]


def standardised():
    w, b = lasso(X / X.std(axis=0))
    return w / X.std(axis=0), b


FITS = {
    "penalised intercept": (penalised_intercept, "intercept b is -5 instead of 0, as if it were p"),
    "no intercept": (lambda: lasso(fit_intercept=False), "as if it were not fitted"),
    "standardised columns": (standardised, "as if those were standardised"),
    "refitted": (refitted, "kept without being shrunk"),
    "screened out": (lambda: lasso(X * (np.arange(10) != 2)), "too much for a zero"),
    "positive only": (lambda: lasso(positive=True), "too much for a zero"),
}


@pytest.mark.parametrize("name", FITS)
def test_a_bug_in_a_fit_is_described(name):
    fit, says = FITS[name]
    w, b = cp.Variable(10), cp.Variable(name="b")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - Y) / (2 * N) + ALPHA * cp.norm1(w)))
    diagnosis = check_solution(problem, dict(zip([w, b], fit(), strict=True))).diagnosis
    assert says in diagnosis
    assert diagnosis.count("as if") == ("as if" in says)


def test_an_intercept_that_is_a_column_and_a_wrong_radius():
    w = cp.Variable(11, name="w")
    loss = cp.sum_squares(np.c_[X, np.ones(N)] @ w - Y) / (2 * N)
    problem = cp.Problem(cp.Minimize(loss + ALPHA * cp.norm1(w[:10])))
    report = check_solution(problem, {w: np.append(*penalised_intercept())})
    assert "entry 10 of w is -5 instead of 0, as if it were penalised" in report.diagnosis

    x, v = cp.Variable(4), np.array([3, -2, 1, 0.3])
    ball = cp.Problem(cp.Minimize(cp.sum_squares(x - v)), [L1(x) <= 4])
    assert "with the radius 2." in check_solution(ball, {x: l1_projection(v, 2)}).diagnosis


def test_a_neighbour_that_fits_only_the_failures_is_not_named():
    groups = [[0, 1, 2, 3], [4, 5]]

    def longest(u):
        """Where it is wrong it picks the larger group, whose atoms have the length ½."""
        g = max(groups, key=lambda g: np.linalg.norm(u[g]))
        atom = np.zeros_like(u)
        atom[g] = u[g] / (np.linalg.norm(u[g]) or 1) / np.sqrt(len(g))
        return atom

    report = cn.verify.check_oracle(cn.GroupNorm(groups, "sqrt"), longest, 6)
    assert report.diagnosis.startswith("In the failing call")
