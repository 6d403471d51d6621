"""Norms given by an oracle, against the closed forms of the group lasso and the trace norm."""

import math
import pickle

import cvxpy as cp
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import cvxnorms as cn

from_oracle = cn.AtomicNorm.from_oracle


def longest_row(u):
    """The atoms of the group lasso on rows."""
    lengths = norm(u, axis=1)
    return u * (np.arange(len(u)) == lengths.argmax())[:, None] / lengths.max()


def top_pair(u):
    """The atoms of the trace norm."""
    left, _, right = np.linalg.svd(u)
    return np.outer(left[:, 0], right[0])


def by_rows(x):
    """Both norms are ℓ1 on some sizes: those sizes, and the way back from them to a matrix."""
    lengths = norm(x, axis=1)
    return lengths, lambda new: x * (new / np.where(lengths, lengths, 1))[:, None]


def by_singular_values(x):
    left, values, right = np.linalg.svd(x, full_matrices=False)
    return values, lambda new: left * new @ right


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


FAMILIES = pytest.mark.parametrize(
    ("oracle", "split"),
    [(longest_row, by_rows), (top_pair, by_singular_values)],
    ids=["group lasso", "trace norm"],
)
MATRICES = {
    "plain": random(4, 3),
    "tiny": 1e-12 * random(3, 3, seed=1),
    "huge": 1e12 * random(2, 4, seed=2),
    "ties": np.eye(3),
    "zero and repeated rows": np.array([[1, 2, 0], [0, 0, 0], [1, 2, 0], [0, 1, 1.0]]),
    "tiny row": random(3, 3, seed=3) * [[1], [1e-9], [1]],
    "one row": random(1, 4),
    "one column": random(4, 1),
}


@FAMILIES
@pytest.mark.parametrize("x", MATRICES.values(), ids=MATRICES)
def test_value_and_its_witnesses(oracle, split, x):
    f, sizes = from_oracle(oracle), split(x)[0]
    bounds = f.bounds(x)
    u, parts = bounds.lower_witness, bounds.upper_witness
    assert_allclose([bounds.lower, bounds.upper, np.vdot(u, x)], sizes.sum(), rtol=1e-9)
    assert split(u)[0].max() <= 1 + 1e-12
    assert norm(parts.rebuild() - x) <= 1e-9 * norm(x)
    assert_allclose([split(atom)[0].sum() for atom in parts.atoms], 1, rtol=1e-12)
    assert_allclose(f.dual.value(x), sizes.max(), rtol=1e-13)


@FAMILIES
@pytest.mark.parametrize("v", MATRICES.values(), ids=MATRICES)
def test_operators_soft_threshold(oracle, split, v):
    f, (sizes, rebuild) = from_oracle(oracle), split(v)
    t = 0.4 * sizes.max()
    left = np.maximum(sizes - t, 0)
    for got in f.prox(v, t), f.prox_squared(v, t / (2 * left.sum())), f.project(v, left.sum()):
        assert norm(got - rebuild(left)) <= 1e-8 * norm(v)


@FAMILIES
@pytest.mark.parametrize("share", [1e-12, 1e-6, 1 - 1e-6, 1 - 1e-10, 1, 2])
def test_steps_from_nothing_to_past_the_threshold(oracle, split, share):
    v = np.outer([1, 2, 0], [1, -1, 3]) + 1e-12 * random(3, 3)
    sizes, rebuild = split(v)
    got = from_oracle(oracle).prox(v, share * sizes.max())
    assert norm(got - rebuild(np.maximum(sizes - share * sizes.max(), 0))) <= 1e-8 * norm(v)
    assert got.any() == (share < 1)


def test_inactive_groups_are_exactly_zero_and_the_ball_is_left_alone():
    f, v = from_oracle(longest_row), np.array([[3, 4], [0.3, 0.4], [0, 1]])
    assert_allclose(f.prox(v), [[2.4, 3.2], [0, 0], [0, 0]], rtol=1e-10, atol=0)
    assert_array_equal(f.project(v, 7), v)
    assert not f.project(v, 0).any()


def planted_problem(oracle, split, constrained):
    """With Aᵀr = u for a subgradient u at x, that x minimises ½‖Ax − b‖² + f(x) for b = Ax + r."""
    v, A = random(3, 3), np.eye(12, 9) + 0.1 * random(12, 9)
    sizes, rebuild = split(v)
    t = np.sort(sizes)[:2].mean()
    planted = rebuild(np.maximum(sizes - t, 0))
    r, radius = np.linalg.pinv(A.T) @ (v - planted).ravel() / t, split(planted)[0].sum()
    x = cp.Variable((3, 3))
    loss = cp.sum_squares(A @ cp.vec(x - planted, order="C") - r) / 2
    size = from_oracle(oracle)(x)
    if constrained:
        return cp.Problem(cp.Minimize(loss), [size <= radius]), size, planted, r @ r / 2
    return cp.Problem(cp.Minimize(loss + size)), size, planted, r @ r / 2 + radius


@FAMILIES
@pytest.mark.parametrize("constrained", [False, True])
def test_solve_finds_a_planted_optimum(oracle, split, constrained):
    problem, size, planted, optimum = planted_problem(oracle, split, constrained)
    result = cn.solve(problem)
    assert result.status == "optimal"
    assert result.value == pytest.approx(optimum, rel=1e-8)
    assert result.lower - 1e-12 <= optimum <= result.upper + 1e-12
    assert size.value == pytest.approx(split(planted)[0].sum(), rel=1e-6)
    assert norm(size.args[0].value - planted) <= 1e-7 * norm(planted)
    assert_allclose(result.decomposition(size).rebuild(), size.args[0].value, atol=1e-8)


def test_a_set_that_spans_only_a_cone():
    def positive(u):
        values, vectors = np.linalg.eigh(u + u.T)
        return np.outer(vectors[:, -1], vectors[:, -1]) * (values[-1] > 0)

    f, turn = from_oracle(positive), np.linalg.qr(random(3, 3))[0]
    assert f.value(turn * [3, 2, 1] @ turn.T) == pytest.approx(6, rel=1e-9)
    assert_allclose(f.prox(turn * [3, 2, -1] @ turn.T), turn * [2, 1, 0] @ turn.T, atol=1e-8)
    assert f.value(-np.eye(3)) == math.inf
    assert f.dual.value(-np.eye(3)) == 0


def test_a_finite_set_agrees_with_its_list():
    atoms, v = random(12, 4), random(4, seed=1)
    f, listed = from_oracle(lambda u: atoms[np.argmax(atoms @ u)]), cn.AtomicNorm(atoms, False)
    assert f.value(v) == pytest.approx(listed.value(v), rel=1e-9)
    assert_allclose(f.prox(v, 0.5), listed.prox(v, 0.5), atol=1e-9)


def test_an_oracle_may_overwrite_its_argument_and_reuse_its_result():
    kept, v = np.empty(3), np.array([1.0, 2, 2])

    def careless(u):
        u /= norm(u)
        kept[:] = u
        return kept

    assert_allclose(from_oracle(careless).prox(v), v * 2 / 3, rtol=1e-9)


def test_pickle_and_the_refusal_of_a_plain_solve():
    f, x = pickle.loads(pickle.dumps(from_oracle(top_pair))), cp.Variable((2, 2))
    assert repr(f) == "AtomicNorm.from_oracle(top_pair)"
    with pytest.raises(cn.TooLargeError, match=r"cvxnorms\.solve"):
        cp.Problem(cp.Minimize(f(x))).solve()
    with pytest.raises(TypeError, match=r"AtomicNorm\(atoms\)"):
        from_oracle(np.eye(3))


BAD_ORACLES = {
    "minimises": (lambda u: -longest_row(u), ValueError, "maximises"),
    "does not normalise": (lambda u: u, ValueError, "maximises"),
    "picks the wrong row": (lambda u: longest_row(u)[::-1], ValueError, "maximises"),
    "flattens": (lambda u: longest_row(u).ravel(), ValueError, "shape"),
    "returns a pair": (lambda u: (longest_row(u), 1.0), TypeError, "oracle's atom"),
    "returns nothing": (lambda u: None, ValueError, "oracle's atom"),
    "returns NaN": (lambda u: u * np.nan, ValueError, "finite"),
    "raises": (lambda u: {}["mine"], KeyError, "mine"),
}


@pytest.mark.parametrize(("oracle", "error", "message"), BAD_ORACLES.values(), ids=BAD_ORACLES)
def test_bad_oracles_never_give_a_number(oracle, error, message):
    f, v, x = from_oracle(oracle), np.array([[1, 2], [-3, -1.0]]), cp.Variable((2, 2))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) + f(x)))
    for call in f.value, f.dual.value, f.prox, lambda _: cn.solve(problem):
        with pytest.raises(error, match=message):
            call(v)
