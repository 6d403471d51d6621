"""The k-support norm's closed forms, against its definition and planted answers."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cvxnorms.errors import TooLargeError
from cvxnorms.norms.groups.k_support_operators import dual_values, prox, prox_squared, split, values

SIZES = [(1, 1), (2, 1), (5, 1), (5, 2), (5, 4), (5, 5), (30, 7), (300, 200)]
sizes = pytest.mark.parametrize(("n", "k"), SIZES)


def awkward(rng, n, m=8):
    """Read-only columns that are in turn dense, tied, sparse and spread over many scales."""
    X = np.hstack(
        [
            rng.normal(size=(n, m)),
            rng.integers(-3, 4, (n, m)) / 10,
            rng.normal(size=(n, m)) * (rng.random((n, m)) < 0.3),
            rng.normal(size=(n, m)) * 10 ** rng.uniform(-18, 0, (n, m)),
            np.full((n, 1), 0.1),
            np.zeros((n, 1)),
        ]
    )
    X.flags.writeable = False
    return X


def top_length(U, k):
    return np.linalg.norm(np.sort(abs(U), axis=0)[-k:], axis=0)


def plant(rng, n, k):
    """x, its norm and a subgradient u, built from atoms that u ranks first."""
    heads = rng.integers(k)
    ties = rng.integers(k - heads, n - heads + 1)
    u = np.r_[1 + rng.exponential(size=heads), np.ones(ties), rng.random(n - heads - ties)]
    u *= rng.choice([-1, 1], n) / top_length(u, k)
    x, weights = np.zeros(n), 10 ** rng.uniform(-3, 0, 5)
    for weight in weights:
        support = np.r_[np.arange(heads), heads + rng.choice(ties, k - heads, replace=False)]
        x[support] += weight * u[support]
    order = rng.permutation(n)
    return x[order], weights.sum(), u[order]


def test_known_values():
    x = np.array([[3.0], [2.0], [1.0]])
    assert_allclose(values(x, 2)[0], 18**0.5, rtol=1e-15)
    assert_allclose(dual_values(x, 2)[0], 13**0.5, rtol=1e-15)
    assert_allclose(prox_squared(x[:, 0], 0.25, 2), [2, 1.25, 0.25], rtol=1e-15)


@pytest.mark.parametrize("k", range(1, 6))
def test_against_the_definition(k):
    v = np.random.default_rng(k).normal(size=5)
    supports = list(combinations(range(5), k))
    pieces = cp.Variable((len(supports), k))
    x = sum(np.eye(5)[:, support] @ pieces[i] for i, support in enumerate(supports))
    norm, loss = cp.sum(cp.norm(pieces, axis=1)), cp.sum_squares(x - v) / 2
    value = cp.Problem(cp.Minimize(norm), [x == v]).solve(cp.CLARABEL)
    assert_allclose(values(v[:, None], k)[0], value, rtol=1e-6)
    cp.Problem(cp.Minimize(loss + 0.6 * norm)).solve(cp.CLARABEL)
    assert_allclose(prox(v[:, None], 0.6, k)[:, 0], x.value, atol=2e-4)
    cp.Problem(cp.Minimize(loss + 0.6 * norm**2)).solve(cp.CLARABEL)
    assert_allclose(prox_squared(v, 0.6, k), x.value, atol=2e-4)


@sizes
def test_planted_answers(n, k):
    rng = np.random.default_rng(0)
    for scale in [1e-200, 1e-12, 1, 1e12, 1e200]:
        for t in [1e-300, 1e-13, 1e-6, 0.1, 1, 30, 1e6]:
            x, norm, u = plant(rng, n, k)
            v = scale * (x + t * u)
            assert_allclose(values(scale * x[:, None], k)[0], scale * norm, rtol=1e-13)
            for got in prox(v[:, None], scale * t, k)[:, 0], prox_squared(v, t / norm / 2, k):
                assert abs(got - scale * x).max() <= 1e-13 * abs(v).max()
                if scale * t > 0:
                    assert_array_equal(got == 0, x == 0)


@sizes
def test_witnesses_prove_the_values(n, k):
    X = awkward(np.random.default_rng(1), n)
    norms, U = values(X, k)
    assert (top_length(U, k) <= 1 + 1e-14).all()
    assert_allclose((U * X).sum(axis=0), norms, rtol=1e-13)
    for x, norm in zip(X.T, norms, strict=True):
        weights, atoms = split(x, k)
        assert len(weights) <= n
        assert (weights > 0).all()
        assert (np.diff(weights) <= 0).all()
        assert (np.diff(atoms.indptr) <= k).all()
        assert_allclose(np.linalg.norm(atoms.toarray(), axis=1), 1, rtol=1e-13)
        assert_allclose(weights.sum(), norm, rtol=1e-13)
        assert_allclose(weights @ atoms, x, rtol=0, atol=1e-13 * norm)


@sizes
def test_dual_atoms_attain_the_dual(n, k):
    U = awkward(np.random.default_rng(2), n)
    lengths, atoms = dual_values(U, k)
    assert_allclose(lengths, top_length(U, k), rtol=1e-14)
    assert_allclose((atoms * U).sum(axis=0), lengths, rtol=1e-14)
    assert_allclose(np.linalg.norm(atoms, axis=0), 1, rtol=1e-14)
    assert (np.count_nonzero(atoms, axis=0) <= k).all()
    assert_allclose(dual_values(1e200 * U, k)[0], 1e200 * lengths, rtol=1e-14)


@sizes
@pytest.mark.parametrize("t", [0, 1e-9, 0.1, 0.7, 3])
def test_prox_of_many_columns_is_optimal(n, k, t):
    V = awkward(np.random.default_rng(3), n)
    X = prox(V, t, k)
    assert (top_length(V - X, k) <= t + 1e-13).all()
    assert_allclose(((V - X) * X).sum(axis=0), t * values(X, k)[0], rtol=1e-13, atol=1e-13)
    assert_allclose(X, np.hstack([prox(v[:, None], t, k) for v in V.T]), rtol=0, atol=1e-14)


@sizes
def test_prox_vanishes_exactly_at_the_dual_norm(n, k):
    for v in awkward(np.random.default_rng(4), n, m=3).T[:, :, None]:
        threshold = top_length(v, k).item()
        assert not prox(v, threshold, k).any()
        assert not prox(v, 1e308, k).any()
        assert prox(v, threshold * (1 - 1e-10), k).any() == v.any()


@pytest.mark.parametrize("k", [3, 200_000])
def test_a_long_tie_keeps_its_digits(k):
    x = np.r_[np.full(k - 1, 0.7), np.full(200_000, 0.1 / 200_000)]
    norm = np.sqrt((k - 1) * 0.49 + 0.01)
    v = x + np.maximum(x, 0.1) / norm
    assert_allclose(values(x[:, None], k)[0], norm, rtol=1e-14)
    assert abs(prox(v[:, None], 1, k)[:, 0] - x).max() < 1e-14
    assert abs(prox_squared(v, 0.5 / norm, k) - x).max() < 1e-14


@pytest.mark.parametrize(("n", "k", "count"), [(6, 2, 3), (9, 3, 3), (70, 30, 7), (1000, 300, 10)])
def test_ties_split_without_slivers(n, k, count):
    assert len(split(np.full(n, 0.1), k)[0]) == count


def test_split_keeps_many_tiny_entries():
    x = np.r_[1, 1, 1, np.full(50_000, 1e-15)]
    weights, atoms = split(x, 2)
    assert_allclose(weights @ atoms, x, rtol=0, atol=1e-13)


def test_split_refuses_past_its_limit():
    with pytest.raises(TooLargeError, match="smaller k"):
        split(np.random.default_rng(5).random(50_000), 10_000)
