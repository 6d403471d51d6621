import itertools

import numpy as np
import pytest
from scipy.linalg import block_diag, hilbert

from cvxnorms.norms.factors import rank
from cvxnorms.norms.factors.rank import kq_rank_bounds


def checked(Z, k, q):
    """The two bounds, once the witness has been shown to be what it claims."""
    Z = np.array(Z, dtype=float)
    Z.flags.writeable = False
    bounds = kq_rank_bounds(Z, k, q)
    witness = bounds.upper_witness
    assert type(bounds.lower) is type(bounds.upper) is int
    assert bounds.lower <= bounds.upper == len(witness)
    assert np.all(witness.weights > 0)
    assert np.all(np.diff(witness.weights) <= 0)
    for factor, level in (witness.left, k), (witness.right, q):
        assert np.all(np.count_nonzero(factor, axis=0) <= level)
        np.testing.assert_allclose(np.linalg.norm(factor, axis=0), 1)
    scale = np.minimum.outer(np.abs(Z).max(axis=1), np.abs(Z).max(axis=0))
    for rebuilt in witness.rebuild(), witness.left * witness.weights @ witness.right.T:
        assert np.all(np.abs(rebuilt - Z) <= 1e-11 * scale)
    return bounds.lower, bounds.upper


def shuffled(rng, Z):
    return rng.permutation(rng.permutation(Z), axis=1)


def low_rank(rng, m, n, r):
    return rng.normal(size=(m, r)) @ rng.normal(size=(r, n))


@pytest.mark.parametrize(
    ("Z", "k", "q", "expected"),
    [
        (np.zeros((3, 4)), 2, 2, 0),
        (np.ones((3, 3)), 2, 2, 3),
        (np.ones((4, 4)), 2, 2, 4),
        (np.ones((5, 5)), 2, 2, 8),
        (np.ones((6, 9)), 4, 6, 3),
        ([[1, 1, 0], [1, 2, 1], [0, 1, 1]], 2, 2, 2),
        (np.eye(5), 3, 3, 5),
        (block_diag(np.ones((4, 4)), np.ones((2, 2))), 2, 2, 5),
        (np.kron([[1, 2, 3], [4, 5, 7], [1, 9, 2]], np.ones((2, 2))), 2, 2, 9),
    ],
)
def test_known_ranks(Z, k, q, expected):
    assert checked(Z, k, q) == (expected, expected)


def test_a_level_of_one_counts_line_by_line():
    rng = np.random.default_rng(0)
    for _ in range(20):
        Z = rng.integers(-2, 3, (6, 7)) * (rng.random((6, 7)) < 0.7)
        assert checked(Z, 1, 1) == (np.count_nonzero(Z),) * 2
        assert checked(Z, 1, 3) == (np.ceil(np.count_nonzero(Z, axis=1) / 3).sum(),) * 2
        assert checked(Z, 4, 1) == (np.ceil(np.count_nonzero(Z, axis=0) / 4).sum(),) * 2


def test_full_sizes_give_the_rank():
    rng = np.random.default_rng(1)
    for r in range(1, 13):
        assert checked(low_rank(rng, 12, 15, r), 12, 15) == (r, r)
    # Singular values that fade into rounding leave no clear rank, but the bounds still agree.
    lower, upper = checked(hilbert(30), 30, 30)
    assert 11 <= lower == upper <= 14


def test_blocks_on_disjoint_rows_and_columns_in_any_order():
    rng = np.random.default_rng(2)
    for _ in range(30):
        shapes = rng.integers(1, (5, 6), (4, 2))
        ranks = rng.integers(1, shapes.min(axis=1) + 1)
        blocks = [low_rank(rng, *shape, r) for shape, r in zip(shapes, ranks, strict=True)]
        blocks = [block * 10.0 ** rng.integers(-30, 30) for block in blocks]
        Z = shuffled(rng, block_diag(*blocks, np.zeros((3, 3))))
        assert checked(Z, 4, 5) == (ranks.sum(),) * 2


def test_a_chain_of_overlapping_blocks_is_peeled():
    rng = np.random.default_rng(3)
    Z = np.zeros((60, 60))
    for start in range(0, 50, 7):
        Z[start : start + 10, start : start + 10] += low_rank(rng, 10, 10, 1)
    assert checked(shuffled(rng, Z), 10, 10) == (8, 8)


def test_lower_bound_never_exceeds_a_planted_count():
    """Entries of ±1 cancel often, so that terms reach across the blocks of the sum."""
    rng = np.random.default_rng(4)
    for _ in range(300):
        k, q, count = rng.integers(1, (5, 5, 7))
        Z = np.zeros((5, 6))
        for _ in range(count):
            where = np.ix_(rng.choice(5, k, replace=False), rng.choice(6, q, replace=False))
            Z[where] += np.outer(rng.choice([-1, 1], k), rng.choice([-1, 1], q))
        assert checked(Z, k, q)[0] <= count


def test_tiny_entries_count():
    for tiny, (k, q, expected) in itertools.product([1e-14, 1e-200], [(1, 1, 4), (2, 2, 2)]):
        for Z in [[1, tiny], [tiny, 1]], [[1, 1], [1, tiny]], [[1, 1], [tiny, -tiny]]:
            assert checked(Z, k, q) == (expected, expected)
            np.testing.assert_allclose(kq_rank_bounds(Z, k, q).upper_witness.rebuild(), Z, 1e-14)


def test_rows_and_columns_of_very_different_sizes():
    rng = np.random.default_rng(5)
    for _ in range(20):
        scales = np.outer(10.0 ** rng.integers(-40, 40, 6), 10.0 ** rng.integers(-40, 40, 7))
        Z = low_rank(rng, 6, 7, 3) * scales
        bounds = kq_rank_bounds(Z, 6, 7)
        assert (bounds.lower, bounds.upper) == (3, 3)
        assert np.abs((bounds.upper_witness.rebuild() - Z) / scales).max() < 1e-10


def test_dense_factors_are_left_out_when_too_large(monkeypatch):
    monkeypatch.setattr(rank, "MAX_FACTOR_ENTRIES", 10)
    witness = kq_rank_bounds(np.eye(3), 1, 1).upper_witness
    assert witness.left is witness.right is None
    np.testing.assert_array_equal(witness.rebuild(), np.eye(3))


@pytest.mark.parametrize(
    ("Z", "k", "q", "error", "message"),
    [
        (np.ones(3), 1, 1, ValueError, "Z must be a matrix"),
        ([[np.nan]], 1, 1, ValueError, "Z must be finite"),
        (np.eye(2), 3, 1, ValueError, "k must be at most"),
        (np.eye(2), 1, 0, ValueError, "q must be at least 1"),
        (np.eye(2), 1.5, 1, TypeError, "k must be an integer"),
    ],
)
def test_bad_input(Z, k, q, error, message):
    with pytest.raises(error, match=message):
        kq_rank_bounds(Z, k, q)
