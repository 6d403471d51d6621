"""The norms on columns, against their definitions, planted answers and the talk's theorems."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import cvxnorms as cn
from cvxnorms.budget import Budget
from cvxnorms.cones import PSD
from cvxnorms.norms.columns import frames, orthogonality, subsets

ATOMIC = cn.OrthogonalAtomicNorm()
ONES = np.ones((2, 2))
CHAIN = cn.orthogonality_weights(np.eye(4, k=1) + np.eye(4, k=-1))
SPREAD = np.logspace(-3, 3, 4)

WEIGHTS = {
    "singular": cn.orthogonality_weights(4),
    "definite": cn.orthogonality_weights(4) + np.eye(4),
    "disconnected": np.kron(np.diag([1, 3]), ONES),
    "not dominant": np.array([[1, 2, 0], [2, 5, 2], [0, 2, 4.0]]),
    "weak coupling": cn.orthogonality_weights(np.diag([2, 1e-11, 2], 1)) + np.diag([0, 0, 1, 1]),
    "zero row": np.array([[1, 0, 1], [0, 0, 0], [1, 0, 2.0]]),
    "not symmetric": np.array([[1, 2], [0, 1.0]]),
    "one column": np.array([[3.0]]),
    "diagonal": np.diag([1, 4.0]),
    "spread": CHAIN * np.outer(SPREAD, SPREAD),
}
ONLY_DISJOINT = {
    "ones": np.ones((5, 5)),
    "rank two": np.cos(np.subtract.outer(*[np.linspace(0, 1.5, 4)] * 2)),
}
WEIGHTED = [
    *(pytest.param(K, False, id=name) for name, K in WEIGHTS.items()),
    *(
        pytest.param(K, True, id=f"disjoint, {name}")
        for name, K in (WEIGHTS | ONLY_DISJOINT).items()
    ),
]


def penalty(X, K, disjoint=False):
    X = np.abs(X) if disjoint else np.asarray(X)
    return np.sum(K * np.abs(X.T @ X))


def root(K, disjoint):
    return (cn.DisjointNorm if disjoint else cn.OrthogonalityNorm)(K)


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def through_form(f, X):
    """The value that the conic form gives, with a plain solve."""
    Y = cp.Variable(X.shape)
    problem = cp.Problem(cp.Minimize(f(Y)), [Y == X])
    problem.solve(cp.CLARABEL)
    return problem.solution.opt_val


def assert_planted(f, X, U, steps):
    """If U is a subgradient at X, then X is what each operator returns at X + tU."""
    value = np.vdot(U, X)
    for t in np.multiply(steps, norm(X) / norm(U)):
        V = X + t * U
        for got in f.prox(V, t), f.prox_squared(V, t / (2 * value)), f.project(V, value):
            assert norm(got - X) <= 1e-8 * norm(V)


def test_known_values():
    X = [[1, 1], [1, -1]]
    assert cn.orthogonality_penalty([[1, 2], [0, 1]], ONES).value == pytest.approx(10)
    assert cn.orthogonality_penalty(X, ONES).value == pytest.approx(4)
    assert cn.disjoint_penalty(X, ONES).value == pytest.approx(8)
    angles = np.arange(3) * 2 * np.pi / 3
    star = np.array([np.cos(angles), np.sin(angles), 0 * angles])
    assert ATOMIC.value(star[:2]) == pytest.approx(2.196152, abs=1e-6)
    assert ATOMIC.value(star) == pytest.approx(3 / math.sqrt(2), rel=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e-11, 1, 1e200])
def test_convexity_does_not_depend_on_scale(scale):
    assert cn.check_convexity(scale * (0.1 + 0.1 * np.eye(3))).convex
    assert cn.check_convexity(scale * np.ones((3, 3)), disjoint=True).convex
    assert cn.check_convexity(scale * np.ones((3, 3))).margin == pytest.approx(-1)
    for K, disjoint in (np.ones((3, 3)), False), (2 - np.eye(2), False), (2 - np.eye(2), True):
        with pytest.raises(cn.NotConvexError, match="nearest_convex"):
            root(scale * K, disjoint)


NOT_CONVEX = [
    2 - np.eye(2),
    np.array([[0, 1], [1, 5.0]]),
    1 - np.eye(3),
    np.array([[1, 0, 2], [0, 0, 0], [2, 0, 1.0]]),
    CHAIN - 1e-9 * np.eye(4),
    (CHAIN - 0.3 * np.eye(4)) * np.outer(SPREAD, SPREAD),
    np.eye(6) * 0.1 + np.abs(random(6, 6)) * (random(6, 6, seed=1) > 0.3),
]


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("K", NOT_CONVEX)
def test_witness_breaks_convexity(K, disjoint):
    verdict = cn.check_convexity(K, disjoint)
    assert not verdict
    assert verdict.margin < 0
    A, B = verdict.witness
    mean = (penalty(A, K, disjoint) + penalty(B, K, disjoint)) / 2
    assert penalty((A + B) / 2, K, disjoint) > mean * (1 + 1e-11)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("K", NOT_CONVEX)
@pytest.mark.slow
def test_nearest_convex_is_admissible_and_nearest(K, disjoint):
    K = (K + K.T) / (2 * K.max())
    M = cp.Variable(K.shape, symmetric=True)
    tested = M if disjoint else 2 * cp.diag(cp.diag(M)) - M
    distance = cp.Problem(cp.Minimize(cp.norm(M - K, "fro")), [M >= 0, tested >> 0])
    distance.solve(cp.CLARABEL)
    for scale in 1e-12, 1e12:
        near = cn.nearest_convex(scale * K, disjoint)
        assert cn.check_convexity(near, disjoint).convex
        assert norm(near / scale - K) == pytest.approx(distance.value, abs=1e-6)


def test_admissible_weights_are_their_own_nearest():
    assert_array_equal(cn.nearest_convex(CHAIN), CHAIN)


def test_weights_from_a_graph():
    graph = np.array([[True, True, False], [True, False, False], [False] * 3])
    assert_array_equal(cn.orthogonality_weights(graph), [[1, 1, 0], [1, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cn.check_convexity(np.ones((2, 3))), ValueError, "square"),
        (lambda: cn.nearest_convex([[1, -1], [1, 1]]), ValueError, r"negative.*\[0, 1\]"),
        (lambda: cn.DisjointNorm([[np.nan]]), ValueError, "finite"),
        (lambda: cn.OrthogonalityNorm(cp.Parameter((2, 2))), TypeError, "value"),
        (lambda: cn.check_convexity(ONES, "yes"), ValueError, "disjoint"),
        (lambda: cn.orthogonality_weights(2.5), TypeError, "integer"),
        (lambda: cn.orthogonality_weights(0), ValueError, "at least 1"),
        (lambda: cn.orthogonality_penalty(cp.Variable((2, 5)), ONES), ValueError, "Transpose"),
        (lambda: cn.orthogonal_atomic_norm(cp.Variable(3)), ValueError, "matrix"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("K", "disjoint"), WEIGHTED)
def test_value_and_form_match_the_definition(K, disjoint):
    f, X = root(K, disjoint), random(3, len(K)) / np.sqrt(K.diagonal() + (K.diagonal() == 0))
    expected = math.sqrt(penalty(X, K, disjoint))
    assert f.value(X) == pytest.approx(expected, rel=1e-13)
    assert through_form(f, X) == pytest.approx(expected, rel=1e-6)
    assert f.dual.value(f.subgradient(X)) == pytest.approx(1, rel=1e-9)


@pytest.mark.parametrize("K", WEIGHTS.values(), ids=WEIGHTS)
def test_psd_form_matches_the_definition(K, monkeypatch):
    monkeypatch.setattr(orthogonality, "_gram_is_cheaper", lambda *sizes: True)
    X = random(7, len(K)) / np.sqrt(K.diagonal() + (K.diagonal() == 0))
    assert through_form(cn.OrthogonalityNorm(K), X) ** 2 == pytest.approx(penalty(X, K), rel=1e-6)


def test_psd_form_is_kept_for_many_couplings():
    def uses_psd(n, K):
        return PSD in cn.OrthogonalityNorm(K)(cp.Variable((n, len(K)))).cones

    assert uses_psd(100, cn.orthogonality_weights(20))
    assert not uses_psd(100, cn.orthogonality_weights(np.eye(20, k=1)))
    assert not uses_psd(4, cn.orthogonality_weights(20))
    assert not uses_psd(350, cn.orthogonality_weights(6))


@pytest.mark.parametrize(("K", "disjoint"), WEIGHTED)
def test_operators_recover_planted_points(K, disjoint):
    # At the kinks, which are zero entries or orthogonal columns, some multipliers are fractional.
    rng, p, symmetric = np.random.default_rng(1), len(K), (K + K.T) / 2
    X = rng.normal(size=(p + 1, p)) * (rng.random((p + 1, p)) < 0.4) + np.eye(p + 1, p)
    if disjoint:
        U = np.abs(X) @ symmetric * np.where(X, np.sign(X), rng.choice([-1, 0.3], X.shape))
    else:
        U = X @ (symmetric * np.where(X.T @ X, np.sign(X.T @ X), 0.3))
    scale = 10.0 ** rng.choice([-12, 12])
    assert_planted(root(K, disjoint), scale * X, U / penalty(X, K, disjoint) ** 0.5, [1, 1e7])


@pytest.mark.parametrize(
    "f", [cn.OrthogonalityNorm(CHAIN), cn.DisjointNorm(CHAIN), ATOMIC], ids=repr
)
def test_prox_vanishes_at_the_dual_norm(f):
    V = random(5, 4)
    threshold = f.dual.value(V)
    assert not f.prox(V, threshold * (1 + 1e-9)).any()
    assert 0 < norm(f.prox(V, threshold * (1 - 1e-9))) <= 1.01e-9 * norm(V)


def test_dual_on_a_tree_with_columns_of_very_different_lengths():
    # On a tree every choice of signs makes the weights singular.
    f = cn.OrthogonalityNorm(CHAIN)
    for seed in range(6):
        U = f.subgradient(random(3, 4, seed=seed) * [1, 1e-4, 0.1, 1e-4])
        assert f.dual.value(U) == pytest.approx(1, rel=1e-9)


def test_disjoint_supports_settle_when_rounding_decides_them():
    f = cn.DisjointNorm(cn.orthogonality_weights(np.diag([3, 1, 3], 1)))
    for seed in 4, 18:
        X = np.eye(4)[3] + 1e-7 * random(2, 4, seed=seed)
        assert_planted(f, X, f.subgradient(X), [1e9])


def test_disjoint_operators_have_exact_zeros():
    f = cn.DisjointNorm(np.ones((3, 3)))
    # The second row's middle entry is exactly at its threshold.
    V, X = np.array([[4, -1, 0.5], [-4, 2, 0]]), np.array([[2, 0, 0], [-2, 0, 0]])
    for got in f.prox_squared(V, 0.5), f.prox(V, math.sqrt(8)), f.project(V, math.sqrt(8)):
        assert_allclose(got, X, rtol=1e-11, atol=0)


@pytest.mark.parametrize("disjoint", [False, True])
def test_unpenalised_columns_are_left_alone(disjoint):
    f, V = root(WEIGHTS["zero row"], disjoint), random(6, 3)
    for got in f.prox(V, 0.5), f.prox_squared(V, 2), f.project(V, 0):
        assert_array_equal(got[:, 1], V[:, 1])
    assert f.dual.value(V) == math.inf
    assert f.dual.value(f.dual.project(V, 0.5)) == pytest.approx(0.5, rel=1e-9)
    nothing = root(np.zeros((3, 3)), disjoint)
    assert_array_equal(nothing.prox(V), V)
    assert through_form(nothing, V) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("disjoint", [False, True])
def test_penalty_in_a_problem_matches_a_handwritten_model(disjoint):
    V, X, K = random(5, 4), cp.Variable((5, 4)), CHAIN
    if disjoint:
        W = cp.Variable(X.shape)
        written, constraints = sum(cp.quad_form(row, K) for row in W), [cp.abs(X) <= W]
    else:
        G = cp.Variable(K.shape, symmetric=True)
        written = cp.sum(cp.multiply(K, cp.abs(G)))
        constraints = [cp.bmat([[G, X.T], [X, np.eye(5)]]) >> 0]
    loss = cp.sum_squares(X - V) / 2
    expected = cp.Problem(cp.Minimize(loss + written), constraints).solve(cp.CLARABEL)
    ours = (cn.disjoint_penalty if disjoint else cn.orthogonality_penalty)(X, K)
    problem = cp.Problem(cp.Minimize(loss + ours))
    assert problem.solve() == pytest.approx(expected, rel=1e-6)
    assert cn.solve(problem).status == "optimal"
    assert_allclose(X.value, root(K, disjoint).prox_squared(V), atol=1e-7)


def test_only_the_disjoint_penalty_takes_convex_arguments():
    X = cp.abs(cp.Variable((2, 2)))
    assert cn.disjoint_penalty(X, ONES).is_convex()
    assert not cn.orthogonality_penalty(X, ONES).is_convex()


@pytest.mark.parametrize(
    "f", [cn.OrthogonalityNorm(CHAIN), cn.DisjointNorm(CHAIN), ATOMIC], ids=repr
)
def test_tall_matrices(f):
    X = random(20_000, 2) @ random(2, 4)
    assert_planted(f, X, f.subgradient(X), [0.5])


def test_two_columns_theorem():
    """‖X‖_O² = Ω_K(X) for K all ones; a zero third column sends the left side through the SDP."""
    X = random(4, 2)
    assert ATOMIC.value(X) ** 2 == pytest.approx(penalty(X, ONES), rel=1e-12)
    assert through_form(ATOMIC, np.c_[X, np.zeros(4)]) ** 2 == pytest.approx(penalty(X, ONES))


def test_pairs_theorem():
    """With K_ii = Σ_j K_ij, Ω_K is a weighted sum of ‖·‖_O² over pairs of columns."""
    X, K = random(5, 4), cn.orthogonality_weights(np.abs(random(4, 4, seed=1)))
    pairs = itertools.combinations(range(4), 2)
    total = sum(K[i, j] * ATOMIC.value(X[:, [i, j]]) ** 2 for i, j in pairs)
    assert cn.orthogonality_penalty(X, K).value == pytest.approx(total, rel=1e-12)


def dual_from_definition(U):
    """max Σ d_j·⟨q_j, u_j⟩, over orthonormal q_j and unit d, by alternating between them."""
    best = 0
    for columns in itertools.combinations(U.T, min(U.shape)):
        part, d = np.transpose(columns), np.ones(len(columns))
        for _ in range(300):
            left, _, right = np.linalg.svd(part * d, full_matrices=False)
            gains = np.sum(left @ right * part, axis=0)
            d = gains / (norm(gains) or 1)
        best = max(best, norm(gains))
    return best


MATRICES = {
    **{str(s): random(*s) for s in [(1, 4), (4, 1), (5, 2), (3, 3), (9, 4), (2, 4), (3, 4)]},
    "rank one": np.outer([1, 2, 2], [1.0, -2, 3]),
    "rank two": random(4, 2) @ random(2, 4),
    "zero column": random(4, 4) * [1, 0, 1, 1],
    "short columns": random(4, 4, seed=2) * [1, 1e-3, 1e-6, 1],
    "wide with ties": np.array([[1, 1, 0, 1], [0, 0, 1, 1.0]]),
    "tiny": 1e-12 * random(4, 3),
    "huge and wide": 1e12 * random(3, 4, seed=3),
}


@pytest.mark.parametrize("X", MATRICES.values(), ids=MATRICES)
@pytest.mark.slow
def test_atomic_norm_is_bracketed_by_its_definition(X):
    value, parts, U = ATOMIC.value(X), ATOMIC.decompose(X), ATOMIC.subgradient(X)
    assert norm(parts.rebuild() - X) <= 1e-9 * norm(X)
    assert parts.weights.sum() == pytest.approx(value, rel=1e-9)
    for atom, support in zip(parts.atoms, parts.supports, strict=True):
        gram = atom.T @ atom
        assert_allclose(gram, np.diag(gram.diagonal()), atol=1e-14)
        assert gram.trace() == pytest.approx(1, rel=1e-13)
        assert_array_equal(support, np.flatnonzero(atom.any(axis=0)))
    assert np.vdot(U, X) == pytest.approx(value, rel=1e-9)
    assert dual_from_definition(U) <= 1 + 1e-9
    assert through_form(ATOMIC, X / value) == pytest.approx(1, rel=1e-6)
    assert ATOMIC.dual.value(X) == pytest.approx(dual_from_definition(X), rel=1e-8)
    assert_planted(ATOMIC, X, U, [1])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_wide_operators_just_short_of_the_threshold(seed):
    X = np.round(random(3, 5, seed=seed))
    assert_planted(ATOMIC, X, ATOMIC.subgradient(X), [1e7])


def test_an_atom_is_its_own_decomposition():
    atom = np.linalg.qr(random(5, 3))[0] * [1, 0.1, 1e-4]
    assert ATOMIC.decompose(atom).weights == pytest.approx([norm(atom)])
    assert len(ATOMIC.decompose(np.zeros((3, 2)))) == len(ATOMIC.decompose(np.zeros((2, 3)))) == 0


def test_pricing_closes_on_degenerate_matrices():
    rng = np.random.default_rng(0)
    U = rng.integers(-1, 2, (200, 4, 4)) + 10 ** rng.uniform(-16, 0, (200, 1, 1)) * random(
        200, 4, 4
    )
    lower, upper, lengths = frames.price(U, count=len(U))
    assert_allclose(upper, lower, rtol=1e-11)
    assert_allclose(norm(U * lengths[:, None], "nuc", axis=(1, 2)), lower, rtol=1e-13)


def test_conic_dual_takes_over_from_pricing(monkeypatch):
    U = random(3, 4)
    expected = ATOMIC.dual.value(U)
    monkeypatch.setattr(frames, "PLAIN_STEPS", 1)
    monkeypatch.setattr(frames, "NEWTON_STEPS", 0)
    assert ATOMIC.dual.value(U) == pytest.approx(expected, rel=1e-9)


def test_unfinished_search_gives_true_bounds(monkeypatch):
    U = random(3, 12)
    expected = ATOMIC.dual.value(U)
    monkeypatch.setattr(subsets, "BATCH_ENTRIES", 270)
    assert ATOMIC.dual.value(U) == pytest.approx(expected, rel=1e-11)
    hurried, blocks = ATOMIC.dual.bounds(U, time_limit=0), ATOMIC.make_blocks(U.shape)
    assert hurried.lower <= expected * (1 + 1e-12) < hurried.upper
    assert blocks.search(U, 0.0, 3, blocks.none, Budget(), prove=False).upper >= expected


def test_working_sets_reach_past_the_limit():
    planted = np.zeros((4, 30))
    planted[:, [3, 11, 12, 25]] = 5 * np.linalg.qr(random(4, 4))[0]
    X = cp.Variable(planted.shape)
    loss = cp.sum_squares(X - planted - 0.1 * random(4, 30)) / 2
    problem = cp.Problem(cp.Minimize(loss + 2 * cn.orthogonal_atomic_norm(X)))
    with pytest.raises(cn.TooLargeError, match="27,405 blocks"):
        problem.solve()
    assert cn.solve(problem).status == "optimal"
    assert_array_equal(X.value.any(axis=0), planted.any(axis=0))
