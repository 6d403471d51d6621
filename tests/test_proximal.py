"""The proximal route: what it recognises, and that it agrees with the conic route."""

import itertools
import math
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cases import CASES_AND_DUALS
from public_data import p53

import cvxnorms as cn
from cvxnorms.checks import losses
from cvxnorms.checks.duality import Penalty
from cvxnorms.linear import LinearMap, Product, Put, Scale, Take
from cvxnorms.solving.proximal import descent, manifolds
from cvxnorms.solving.proximal import problem as proximal
from cvxnorms.solving.proximal.regularisers import OnPieces

RNG = np.random.default_rng(0)
N, P, K = 24, 60, 3
X = RNG.normal(size=(N, P))
SPARSE = sp.csr_array(X * (RNG.random(X.shape) < 0.4))
Y = X[:, 4:7] @ [2, -1, 1] + 0.3 * RNG.normal(size=N)
LABELS, WEIGHTS, COUNTS = 1.0 * (Y > 0), RNG.random(N), RNG.poisson(np.exp(Y / 3 + 1))
SIGNS, CLASSES = 2 * LABELS - 1, RNG.integers(K, size=N)
ONE_HOT, TARGETS = np.eye(K)[CLASSES], X[:, :4] @ RNG.normal(size=(4, K))
SEEN = RNG.random((N, K)) < 0.7
GRAM = X.T @ X + np.eye(P)
WINDOWS = cn.Groups.windows(P, 3, 2)
LATENT = cn.LatentGroupNorm(WINDOWS)

# Each takes a vector w, an intercept b, a matrix W and a row of intercepts B.
LOSSES = {
    "squares": lambda w, b, W, B: cp.sum_squares(X @ w + b - Y) / 2,
    "row vector": lambda w, b, W, B: cp.sum_squares(Y - w @ X.T),
    "sparse": lambda w, b, W, B: cp.sum_squares(SPARSE @ w + b - Y),
    "mean of squares": lambda w, b, W, B: N * cp.mean((X @ w - Y) ** 2),
    "squared length": lambda w, b, W, B: cp.norm2(X @ w - Y) ** 2,
    "weighted": lambda w, b, W, B: WEIGHTS @ cp.square(X @ w + b - Y),
    "zero weights": lambda w, b, W, B: cp.sum(cp.multiply(LABELS, cp.square(X @ w - Y))),
    "ridge": lambda w, b, W, B: cp.sum_squares(X @ w + b - Y) + 0.3 * cp.sum_squares(w) + 7,
    "covariates": lambda w, b, W, B: cp.sum_squares(X @ w + TARGETS @ B + b - Y**2),
    "quad_form": lambda w, b, W, B: cp.quad_form(w, GRAM) / 2 - (X.T @ Y) @ w,
    "singular quad_form": lambda w, b, W, B: (
        cp.quad_form(w, cp.psd_wrap(X.T @ X)) - 2 * (Y @ X) @ w
    ),
    "quad_form of a residual": lambda w, b, W, B: cp.quad_form(X @ w - Y, sp.diags_array(WEIGHTS)),
    "logistic": lambda w, b, W, B: cp.sum(cp.logistic(-cp.multiply(SIGNS, X @ w + b))),
    "likelihood": lambda w, b, W, B: (
        -cp.sum(cp.multiply(LABELS, X @ w + b) - cp.logistic(X @ w + b))
    ),
    "poisson": lambda w, b, W, B: cp.sum(cp.exp(X @ w + b)) - COUNTS @ (X @ w + b),
    "poisson, multiplied out": lambda w, b, W, B: (
        cp.sum(cp.exp(X @ w + b)) - (COUNTS @ X) @ w - COUNTS.sum() * b
    ),
    "huber": lambda w, b, W, B: cp.sum(cp.huber(X @ w + b - Y, 0.5)),
    "squared hinge": lambda w, b, W, B: cp.sum_squares(cp.pos(1 - cp.multiply(SIGNS, X @ w + b))),
    "squared negative part": lambda w, b, W, B: cp.sum(cp.square(cp.neg(X @ w - Y))),
    "two losses": lambda w, b, W, B: cp.sum(cp.huber(X @ w - Y)) + cp.sum(cp.logistic(X[:9] @ w)),
    "tasks": lambda w, b, W, B: cp.sum_squares(X @ W + B[None] - TARGETS),
    "transposed": lambda w, b, W, B: cp.norm(W.T @ X.T - TARGETS.T, "fro") ** 2,
    "masked": lambda w, b, W, B: cp.sum_squares(cp.multiply(SEEN, X @ W - TARGETS)),
    "indexed": lambda w, b, W, B: cp.sum_squares((X @ W)[SEEN] - TARGETS[SEEN]),
    "two-sided": lambda w, b, W, B: cp.sum_squares(X @ W @ GRAM[:K, :5] / 20 - X[:, :5]),
    "stacked": lambda w, b, W, B: cp.sum_squares(cp.hstack([X @ w - Y, w[1:] - w[:-1]])),
    "softmax": lambda w, b, W, B: (
        cp.sum(cp.log_sum_exp(X @ W + B[None], axis=1)) - cp.vdot(ONE_HOT, X @ W + B[None])
    ),
    "softmax by index": lambda w, b, W, B: cp.sum(
        cp.log_sum_exp(W.T @ X.T, axis=0) - (W.T @ X.T)[CLASSES, np.arange(N)]
    ),
}
ROLES = {
    "penalty": lambda loss, size: cp.Problem(cp.Minimize(loss + 3 * size)),
    "squared": lambda loss, size: cp.Problem(cp.Maximize(-loss - cp.square(size))),
    "ball": lambda loss, size: cp.Problem(cp.Minimize(loss), [2 * size <= 1.5]),
    "squared ball": lambda loss, size: cp.Problem(cp.Minimize(loss), [size**2 - 0.5 <= 0]),
}


def variables():
    return cp.Variable(P), cp.Variable(), cp.Variable((P, K)), cp.Variable(K)


def agree(problem, argument, route="proximal"):
    """Both routes certify one optimum, and find one point with the same zeros and duals."""
    results = []
    for solver in "CLARABEL", None:
        result = cn.solve(problem, solver=solver)
        assert result.status == cp.OPTIMAL
        assert result.lower <= result.value <= result.upper
        assert problem.objective.value == pytest.approx(result.value, rel=1e-7, abs=1e-12)
        results.append((result, argument.value, [c.dual_value for c in problem.constraints]))
    (conic, expected, duals), (ours, found, our_duals) = results
    assert (conic.route, ours.route) == ("conic", route)
    assert max(conic.lower, ours.lower) <= min(conic.upper, ours.upper)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7 * np.abs(expected).max())
    assert not found[expected == 0].any()
    for dual, ours_too in zip(duals, our_duals, strict=True):
        np.testing.assert_allclose(ours_too, dual, rtol=1e-6, atol=1e-9)
    return ours


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_in_each_role(name, role):
    w, _, W, _ = unknowns = variables()
    loss = LOSSES[name](*unknowns)
    x = w if any(variable is w for variable in loss.variables()) else W
    result = agree(ROLES[role](loss, LATENT(x)), x)
    np.testing.assert_allclose(result.decomposition().rebuild(), x.value, atol=1e-12)


def is_fast(norm, shape, _):
    blocks = norm.make_blocks(shape)
    return norm.has_fast_prox(shape) or (blocks and blocks.pieces(blocks.none))


FAST = [name for name, case in CASES_AND_DUALS.items() if is_fast(*case)]


@pytest.mark.parametrize("role", ["penalty", "squared", "ball"])
@pytest.mark.parametrize("name", FAST)
@pytest.mark.slow
def test_each_norm_with_pieces_or_a_fast_prox(name, role, monkeypatch):
    monkeypatch.setattr(proximal, "FEW_ENTRIES", 0)
    norm, shape, _ = CASES_AND_DUALS[name]
    rng, x = np.random.default_rng(1), cp.Variable(shape)
    A = rng.normal(size=(3 * x.size, x.size))
    loss = cp.sum_squares(A @ cp.vec(x, order="C") + cp.Variable() - A @ rng.normal(size=x.size))
    agree(ROLES[role](loss, norm(x)), x)


@pytest.mark.parametrize(
    "argument",
    [lambda w: w - 0.1, lambda w: cp.multiply(np.linspace(-2, 3, P), w), lambda w: w[::-1] / 2],
    ids=["shifted", "weighted", "reversed"],
)
def test_the_norm_of_an_entrywise_map(argument):
    w = cp.Variable(P)
    agree(ROLES["penalty"](cp.sum_squares(X @ w - Y), LATENT(argument(w))), w)


def test_the_norm_of_a_slice_leaves_the_rest_free():
    w = cp.Variable(P)
    agree(ROLES["penalty"](cp.sum_squares(X @ w - Y), cn.k_support_norm(w[5:], 3)), w)


@pytest.mark.parametrize("attribute", ["symmetric", "PSD"])
def test_a_symmetric_variable_needs_a_symmetric_norm(attribute):
    Z = cp.Variable((5, 5), **{attribute: True})
    loss = cp.sum_squares(Z - X[:5, :5] - 2 * np.eye(5))
    agree(ROLES["penalty"](loss, cn.sparse_psd_trace(Z, 2)), Z)
    agree(ROLES["penalty"](loss, cn.kq_trace_norm(Z, 2, 2)), Z, "conic")


LOOK_ALIKES = {
    "length": lambda w: cp.norm2(X @ w - Y) * 5,
    "cubes": lambda w: cp.sum(cp.power(cp.abs(X @ w - Y), 3)),
    "square of a 1-norm": lambda w: cp.norm1(X @ w - Y) ** 2,
    "square of a 3-norm": lambda w: cp.pnorm(X @ w - Y, 3) ** 2,
    "square of a sum of squares": lambda w: cp.square(cp.sum_squares(X @ w - Y)),
    "squares of row lengths": lambda w: (
        WEIGHTS[:6] @ cp.square(cp.norm(cp.reshape(X @ w - Y, (6, 4), "C"), axis=1))
    ),
    "hinge": lambda w: cp.sum(cp.pos(1 - cp.multiply(SIGNS, X @ w))) + cp.sum_squares(w),
    "maximum with 1": lambda w: cp.sum_squares(cp.maximum(X @ w - Y, 1)) + cp.sum_squares(w),
    "maximum of three": lambda w: cp.sum_squares(cp.maximum(X @ w - Y, 0, Y - X @ w)),
    "huber of a hinge": lambda w: cp.sum(cp.huber(cp.pos(X @ w - Y))) + cp.sum_squares(w),
    "logistic of a square": lambda w: cp.sum(cp.logistic(cp.square(X @ w - Y) / 9)),
    "over a variable": lambda w: cp.quad_over_lin(X @ w - Y, 5 - w[0]),
    "running sums": lambda w: cp.sum_squares(cp.cumsum(w) - np.arange(P) / 9),
    "a second norm": lambda w: cp.sum_squares(X @ w - Y) + cp.norm_inf(w),
    "the same norm twice": lambda w: cp.sum_squares(X @ w - Y) + LATENT(w - 1) / 9,
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
@pytest.mark.slow
def test_a_look_alike_is_not_taken_for_a_known_loss(name):
    w = cp.Variable(P)
    problem = ROLES["penalty"](LOOK_ALIKES[name](w), LATENT(w))
    result = cn.solve(problem)
    assert result.route == "conic"
    assert problem.objective.value == pytest.approx(result.value, rel=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda w, loss: cp.Problem(cp.Minimize(loss + LATENT(w)), [w >= 0]),
        lambda w, loss: cp.Problem(cp.Minimize(loss + LATENT(w + w[::-1]))),
        lambda w, loss: cp.Problem(
            cp.Minimize(loss + LATENT(w[np.arange(P) // 2]) + cp.sum_squares(w))
        ),
        lambda w, loss: cp.Problem(cp.Minimize(loss + LATENT(cp.pos(w)) + cp.sum_squares(w))),
        lambda w, loss: cp.Problem(cp.Minimize(loss + LATENT(w) ** 3)),
        lambda w, loss: cp.Problem(cp.Minimize(loss), [LATENT(w) <= 1 + w[0] / 2]),
        lambda w, loss: cp.Problem(cp.Minimize(loss), [LATENT(w) <= np.array([2, 1])]),
    ],
)
def test_other_uses_of_the_norm_take_the_conic_route(make):
    w = cp.Variable(P)
    problem = make(w, cp.sum_squares(X @ w - Y))
    result = cn.solve(problem)
    assert result.route == "conic"
    assert problem.objective.value == pytest.approx(result.value, rel=1e-6)


def test_a_linear_term_in_another_map_is_not_taken_for_the_labels():
    w, other = cp.Variable(P), X + np.eye(N, P) / 2
    loss = cp.sum(cp.logistic(X @ w)) - LABELS @ (other @ w)
    agree(ROLES["penalty"](loss, LATENT(w)), w)


def test_attributes_are_not_dropped():
    w = cp.Variable(P, nonneg=True)
    agree(ROLES["penalty"](cp.sum_squares(X @ w - Y), LATENT(w)), w, "conic")


class Ridge(cn.Norm):
    """A user's norm, with a prox whose step is multiplied by `error`."""

    def __init__(self, error):
        self.error = error

    def conic_form(self, x):
        return cp.norm2(x), []

    def prox(self, v, t=1.0):
        return v * max(0, 1 - self.error * t / (np.linalg.norm(v) or 1))


@pytest.mark.parametrize(("error", "route"), [(1, "proximal"), (0.5, "conic"), (2, "conic")])
def test_a_users_prox_is_used_and_judged(error, route):
    w = cp.Variable(P)
    agree(ROLES["penalty"](cp.sum_squares(X @ w - Y), Ridge(error)(w)), w, route)


def test_a_loop_that_crawls_hands_over_to_the_conic_route(monkeypatch):
    monkeypatch.setattr(proximal, "MOST_PRODUCTS", 1)
    w = cp.Variable(P)
    agree(ROLES["penalty"](cp.sum_squares(X @ w - Y), LATENT(w)), w, "conic")


@pytest.mark.parametrize("name", ["squares", "logistic", "poisson", "softmax"])
@pytest.mark.parametrize("norm", [LATENT, cn.GroupNorm(cn.Groups.from_sizes([3] * 20), p=np.inf)])
@pytest.mark.parametrize("time_limit", [0, 4, 12])
def test_a_time_limit_leaves_a_point_and_true_bounds(name, norm, time_limit, monkeypatch):
    w, _, W, _ = unknowns = variables()
    problem = ROLES["penalty"](LOSSES[name](*unknowns), norm(W if name == "softmax" else w))
    optimum = cn.solve(problem, solver="CLARABEL")
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", itertools.count(time.monotonic()).__next__)
        with warnings.catch_warnings(action="ignore", category=cn.AccuracyWarning):
            result = cn.solve(problem, time_limit=time_limit)
    assert result.route == "proximal"
    assert result.lower <= optimum.upper
    error = 1e-6 * abs(result.upper)  # of the value of a norm that CVXPY reads
    assert optimum.lower - error <= problem.objective.value <= result.upper + error < math.inf


def test_a_time_limit_stops_the_loop_after_one_slow_prox(monkeypatch):
    seconds = [0]

    class Slow(Ridge):
        def prox(self, v, t=1.0):
            seconds[0] += 1
            return super().prox(v, t)

    def proxes_within(time_limit):
        w, seconds[0] = cp.Variable(P), 0
        problem = ROLES["penalty"](cp.sum_squares(X @ w - Y), Slow(1)(w))
        with pytest.warns(cn.AccuracyWarning):
            assert cn.solve(problem, time_limit=time_limit, progress=False).route == "proximal"
        return seconds[0]

    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    # Each call also makes the proxes that judge its last point.
    assert proxes_within(3) < proxes_within(6) < proxes_within(9)


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor])
def test_a_path_may_change_route(executor):
    w, b, lam = cp.Variable(P), cp.Variable(), cp.Parameter(nonneg=True)
    loss = cp.sum_squares(X @ w + b - Y) + cp.sum_squares(w)
    problem, values = cp.Problem(cp.Minimize(loss + lam * LATENT(w))), [90, 9, 0, 3, 1]
    expected = cn.path(problem, lam, values, solver="CLARABEL").solutions(w)
    found = cn.path(problem, lam, values, executor and executor(2))
    assert [result.route == "conic" for result in found] == [value == 0 for value in values]
    np.testing.assert_allclose(found.solutions(w), expected, atol=1e-8)


@pytest.mark.parametrize("share", [1, 0.5, 0.1])
@pytest.mark.slow
def test_p53_logistic(share):
    X, y, pathways = p53()
    w, b, norm = cp.Variable(X.shape[1]), cp.Variable(), cn.LatentGroupNorm(pathways, "sqrt")
    loss = cp.sum(cp.logistic(X @ w + b)) - 1.0 * (y > 0) @ (X @ w + b)
    problem = cp.Problem(cp.Minimize(loss + share * norm.dual.value(X.T @ y) * norm(w)))
    assert cn.solve(problem).route == "proximal"
    # The optimality conditions, written out.
    residual = (y > 0) - 1 / (1 + np.exp(-X @ w.value - b.value))
    assert abs(residual.sum()) < 1e-9
    moved = norm.prox(w.value + X.T @ residual / 100, share * norm.dual.value(X.T @ y) / 100)
    np.testing.assert_allclose(moved, w.value, atol=1e-10)
    assert w.value.any() == (share < 1)


@pytest.mark.parametrize(
    "make",
    [
        losses.Squares,
        losses.Logistic,
        losses.Exponential,
        lambda *data: losses.ClippedSquares(*data, -0.5, 0.5),
        lambda *data: losses.ClippedSquares(*data, 0, math.inf),
        lambda *data: losses.Softmax(*data, 3),
    ],
)
def test_derivatives_and_conjugates(make):
    rng = np.random.default_rng(0)
    eta, slopes, direction, other = rng.normal(size=(4, 12))
    loss, h = make(np.repeat(rng.random(4) + 0.5, 3), slopes), 1e-6 * direction
    theta = loss.gradient(eta)
    assert loss.value(eta + h) - loss.value(eta - h) == pytest.approx(2 * theta @ h, rel=1e-7)
    change = loss.gradient(eta + h) - loss.gradient(eta - h)
    np.testing.assert_allclose(change, 2 * loss.hessian(eta)(h), rtol=0, atol=1e-13)
    assert loss.value(eta) + loss.conjugate(theta) == pytest.approx(theta @ eta, abs=1e-12)
    assert loss.value(other) + loss.conjugate(theta) > theta @ other
    assert (loss.conjugate(theta - 99) == math.inf) == (loss.domain[0] > -math.inf)


@pytest.mark.parametrize("seed", range(30))
def test_a_linear_map_and_its_columns_against_the_matrix(seed):
    rng = np.random.default_rng(seed)

    def chain():
        steps = [
            Take(rng.integers(12, size=12), 12),
            Put(rng.integers(12, size=12), 12),
            Scale(rng.normal(size=12)),
            Scale(2.0),
            Product(rng.normal(size=(4, 4)), 3),
            Product(sp.csc_array(rng.normal(size=(12, 12)))),
        ]
        return tuple(steps[i] for i in rng.integers(len(steps), size=rng.integers(4)))

    A = LinearMap((chain(), chain()), (12, 12)).then(*chain(), size=12)
    matrix = np.transpose([A.apply(unit) for unit in np.eye(12)])
    kept, v = np.flatnonzero(rng.random(12) < 0.3), rng.normal(size=12)
    np.testing.assert_allclose(A.adjoint(v), v @ matrix, atol=1e-10)
    np.testing.assert_allclose(
        A.columns(kept).apply(v[kept]), matrix[:, kept] @ v[kept], atol=1e-10
    )
    np.testing.assert_allclose(A.columns(kept).adjoint(v), v @ matrix[:, kept], atol=1e-10)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_the_default_budget_covers_the_whole_solve_of_an_np_hard_norm(solver, monkeypatch):
    monkeypatch.setattr("cvxnorms.budget.DEFAULT_SEARCH_SECONDS", 0.3)
    Y, Z = np.random.default_rng(0).standard_normal((50, 50)), cp.Variable((50, 50))
    loss = cp.sum_squares(Z - Y) / 2
    problem = cp.Problem(cp.Minimize(loss + 5 * cn.kq_trace_norm(Z, 20, 20)))
    with pytest.warns(cn.AccuracyWarning):
        result = cn.solve(problem, solver=solver)
    assert result.status == "user_limit"
    assert result.lower < result.upper <= np.sum(Y**2) / 2 * (1 + 1e-9)
    if solver is None:  # in so short a time, the conic route may show no lower bound
        gain = np.sum(Y**2) / 2 - result.lower
        assert result.gap_of_gain == pytest.approx((result.upper - result.lower) / gain)
        assert "of the gain over 0" in repr(result)


@pytest.mark.parametrize("norm", [cn.KQTraceNorm(2, 3), cn.SparsePSDTrace(3), LATENT], ids=repr)
def test_a_manifold_has_the_derivatives_of_its_retraction(norm):
    rng, matrices = np.random.default_rng(0), norm is not LATENT
    blocks = norm.make_blocks((4, 4) if matrices else (P,))
    pieces = blocks.pieces(blocks.every())
    regulariser = OnPieces(pieces, 1 + rng.random(blocks.count), Penalty(linear=0.7))
    y = rng.normal(size=pieces.owner.size)
    v = regulariser.prox(y, 1.0)
    manifold = (
        manifolds.FixedRank(regulariser, v, v - y)
        if matrices
        else manifolds.FixedSupport(regulariser, v)
    )
    p, h = manifold.adjoint(rng.normal(size=v.size)), 1e-4
    after, before = manifold.retract(h * p), manifold.retract(-h * p)
    assert (after - before) / (2 * h) == pytest.approx(manifold.apply(p), abs=1e-5)
    norms = np.array([regulariser.norm(point) for point in (before, v, after)])
    assert norms @ [-1, 0, 1] / (2 * h) == pytest.approx(manifold.slope @ p, rel=1e-5)
    bend = 0.7 * norms @ [1, -2, 1] + (v - y) @ (before - 2 * v + after)
    assert bend / h**2 == pytest.approx(p @ manifold.curvature(p), rel=1e-4)


@pytest.mark.parametrize("norm", [cn.KQTraceNorm(3, 2), cn.SparsePSDTrace(4)], ids=repr)
def test_newton_steps_on_factors_save_most_proxes(norm, monkeypatch):
    S, calls, prox = X[:9, :9] + X[:9, :9].T + 1, [], OnPieces.prox
    monkeypatch.setattr(OnPieces, "prox", lambda *given: calls.append(1) or prox(*given))

    def solve():
        calls.clear()
        Z = cp.Variable(S.shape)
        result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(Z - S) / 2 + 3 * norm(Z))))
        assert (result.status, result.route) == ("optimal", "proximal")
        return Z.value, len(calls)

    found, count = solve()
    monkeypatch.setattr(descent, "newton_step", lambda *given: (None, 0))
    expected, plain_count = solve()
    assert found == pytest.approx(expected, abs=1e-7)
    assert count < plain_count / 2
