"""The submatrix searches, against enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from public_data import data_file, pitprops
from sklearn.datasets import load_breast_cancer, load_digits

from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search import (
    best_principal,
    best_submatrices,
    dominance,
    index_sets,
    largest_principal,
    largest_submatrix,
    leading_bounds,
    leading_rows,
    local_search,
    proofs,
    search,
    spaces,
    tree,
)

pytestmark = pytest.mark.slow

KINDS = {
    "gaussian": lambda rng, m, n: rng.normal(size=(m, n)),
    "signs": lambda rng, m, n: rng.choice([-1.0, 1.0], size=(m, n)),
    "sparse": lambda rng, m, n: rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < 0.2) * 1.0,
    "repeated rows": lambda rng, m, n: rng.normal(size=(3, n))[rng.integers(3, size=m)],
    "heavy tails": lambda rng, m, n: rng.standard_cauchy(size=(m, n)),
    "rank one": lambda rng, m, n: np.outer(rng.normal(size=m), rng.normal(size=n)),
    "correlated": lambda rng, m, n: rng.normal(size=(m, 1)) + 0.5 * rng.normal(size=(m, n)),
    "rank two": lambda rng, m, n: rng.normal(size=(m, 2)) @ rng.normal(size=(2, n)),
    "small integers": lambda rng, m, n: rng.integers(0, 3, (m, n)) * 1.0,
    "nearly flat": lambda rng, m, n: 1 + 1e-7 * rng.normal(size=(m, n)),
}
SYMMETRIC = {
    "indefinite": lambda A: A + A.T,
    "semidefinite": lambda A: A @ A.T,
    "negative definite": lambda A: -A @ A.T - np.abs(A).max() ** 2 * np.eye(len(A)),
}


def sets(n, k):
    return np.array(list(itertools.combinations(range(n), k)))


def all_norms(Y, k, q):
    rows, columns = sets(Y.shape[0], k), sets(Y.shape[1], q)
    return np.linalg.norm(Y[rows[:, None, :, None], columns[:, None]], 2, axis=(2, 3))


def eigenvalues(S, blocks):
    return np.linalg.eigvalsh(S[blocks[:, :, None], blocks[:, None]])[:, -1]


@pytest.fixture
def blind(monkeypatch):
    """No enumeration and no local search, so that the tree has to find the best block itself."""

    def first_block(space, level, count):
        return space.everything()[:1]

    def stay(space, blocks, level, count, patience, budget):
        blocks, values = local_search.ranked(space, blocks)
        return blocks[:count], values[:count]

    monkeypatch.setattr(search, "ENUMERATED", 0)
    monkeypatch.setattr(search, "origins", first_block)
    monkeypatch.setattr(search, "walk", stay)
    monkeypatch.setattr(proofs, "walk", stay)


@pytest.fixture(params=["leading rows", "dominance"])
def either_bound(request, monkeypatch):
    """Rectangles are left to one of their two bounds."""
    if request.param == "leading rows":
        monkeypatch.setattr(proofs, "SQUARE_LIMIT", 0)
    else:
        monkeypatch.setattr(leading_rows.Sweep, "violators", lambda self, count: np.empty(0, int))
        monkeypatch.setattr(proofs, "ABOVE_NOISE", 0)


def check_decisions(find, best):
    hair = 1e-9 * (abs(best) or 1)
    below, above = best - hair, best + hair
    assert find(below).values[0] > below
    assert best - 1e-12 * abs(best) <= find(above).upper <= above


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("m", "n", "k", "q"),
    [(8, 8, 3, 3), (9, 6, 4, 2), (7, 9, 1, 4), (9, 7, 3, 1), (4, 10, 4, 5), (7, 7, 6, 5)],
)
def test_rectangular_tree_decides_a_hair_from_the_maximum(blind, either_bound, kind, m, n, k, q):
    rng = np.random.default_rng([m, n, k])
    Y = KINDS[kind](rng, m, n) * 10.0 ** rng.integers(-12, 13)
    best = all_norms(Y, k, q).max()
    check_decisions(lambda level: best_submatrices(Y, k, q, level, 5, [], Budget(), True), best)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", SYMMETRIC)
@pytest.mark.parametrize(("p", "k"), [(12, 5), (13, 3), (6, 1), (7, 6)])
def test_principal_tree_decides_a_hair_from_the_maximum(blind, kind, form, p, k):
    rng = np.random.default_rng([p, k])
    S = SYMMETRIC[form](KINDS[kind](rng, p, p)) * 10.0 ** rng.integers(-12, 13)
    best = eigenvalues(S, sets(p, k)).max()
    check_decisions(lambda level: best_principal(S, k, level, 5, [], Budget(), True), best)


@pytest.mark.parametrize("kind", KINDS)
def test_maximisers_match_enumeration(kind):
    A = KINDS[kind](np.random.default_rng(1), 13, 13)
    Y, S = A[:9, :8], A + A.T
    for found, best in [
        (largest_submatrix(Y, 4, 3, Budget()), all_norms(Y, 4, 3).max()),
        (largest_principal(S, 5, Budget()), eigenvalues(S, sets(13, 5)).max()),
    ]:
        assert found.values[0] == pytest.approx(best, rel=1e-10)
        assert best * (1 - 1e-12) <= found.upper <= found.values[0] * (1 + 1e-10)


class Polls(Budget):
    """A budget that runs out after so many questions, whatever the clock says."""

    def __init__(self, allowed):
        super().__init__()
        self.allowed = allowed

    def exhausted(self):
        self.allowed -= 1
        return self.allowed < 0


@pytest.mark.parametrize("kind", KINDS)
def test_leading_rows_cover_every_block_below_a_node(kind):
    """The tree can hide a false bound behind a lucky path, so check every node of every block."""
    A = KINDS[kind](np.random.default_rng(2), 8, 6)
    space = spaces.Rectangular(A / np.abs(A).max(), 4, 3)
    rows, columns = np.hsplit(space.everything(), [4])
    vectors, values, _ = np.linalg.svd(space.matrix[rows[:, :, None], columns[:, None]])
    leaders = np.take_along_axis(rows, np.argsort(-np.abs(vectors[:, :, 0])), axis=1)
    for depth in range(1, 5):
        bounds = leading_bounds.leading_bounds(space, leaders[:, :depth], 0.0)
        assert (bounds >= values[:, 0] - 1e-13).all()


def magnitudes_and_blocks(rng, kind, quotas):
    """Couplings of 11 indices, their parts, and every admissible block."""
    A = np.abs(SYMMETRIC["indefinite"](KINDS[kind](rng, 11, 11)))
    np.fill_diagonal(A, 0)
    if len(quotas) == 1:
        return A / A.max(), [dominance.Part(0, slice(0, 11), *quotas)], sets(11, *quotas)
    parts = list(map(dominance.Part, (0, 1), (slice(0, 5), slice(5, 11)), quotas, strict=True))
    pairs = itertools.product(sets(5, quotas[0]), 5 + sets(6, quotas[1]))
    return A / A.max(), parts, np.array([np.concatenate(pair) for pair in pairs])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("quotas", [(2,), (5,), (1, 3), (3, 2)])
def test_no_scaling_shows_a_singular_block_to_be_dominant(kind, quotas):
    rng = np.random.default_rng(quotas)
    A, parts, blocks = magnitudes_and_blocks(rng, kind, quotas)
    slack = np.full(11, eigenvalues(A, blocks).max() * (1 - 1e-12))
    for _ in range(5):
        scaling = dominance.Scaling(rng.uniform(0.5, 1, 11), rng.uniform(0.01, 1, (2, 11)))
        for _ in range(4):
            closed, scaling = dominance.dominant(A, slack, parts, scaling)
            assert not closed
        assert dominance.dominant(A, np.full(11, 50.0), parts, scaling)[0]


@pytest.mark.parametrize("quotas", [(2,), (4,), (1, 3), (3, 2)])
def test_screening_keeps_every_index_of_every_violator(quotas):
    rng, dropped = np.random.default_rng(quotas), 0
    for kind, share in itertools.product(KINDS, [1 - 1e-12, 0.97, 0.9]):
        A, parts, blocks = magnitudes_and_blocks(rng, kind, quotas)
        values = eigenvalues(A, blocks)
        level, uniform = share * values.max(), dominance.Scaling.uniform(11)
        kept, shift, _ = dominance.screen(A, np.full(11, level), parts, uniform)
        assert kept[blocks[values > level]].all()
        assert level + shift >= values.max() * (1 - 1e-14)
        dropped += np.count_nonzero(~kept)
    assert dropped > 10


def test_children_are_each_produced_once():
    rng = np.random.default_rng(3)
    parents = rng.permutation(sets(30, 3))[:400]
    sweep = leading_rows.Sweep(spaces.Rectangular(np.eye(30), 15, 15), 0.0, 1, Budget())
    children = np.vstack(list(sweep._children(parents, np.ones(400))))
    expected = {tuple(sorted({*parent, row})) for parent in parents.tolist() for row in range(30)}
    assert sorted(map(tuple, children.tolist())) == sorted(s for s in expected if len(s) == 4)


def test_long_sets_are_told_apart_without_overflow():
    rows = np.full((4, 40), 255)
    rows[1, 0] = rows[3, 0] = rows[2, -1] = 0
    assert index_sets.classes(rows).tolist() == [2, 0, 1, 0]


@pytest.mark.parametrize(("width", "pool"), [(5, 200_000), (5, 3)])
def test_unfinished_proofs_give_true_and_falling_bounds(
    blind, either_bound, monkeypatch, width, pool
):
    monkeypatch.setattr(proofs, "FIRST_WIDTH", width)
    monkeypatch.setattr(leading_rows, "POOL", pool)
    A = np.random.default_rng(4).normal(size=(14, 14))
    Y, S = A[:11, :11], A + A.T
    for find, best in [
        (lambda *rest: best_submatrices(Y, 4, 4, *rest), all_norms(Y, 4, 4).max()),
        (lambda *rest: best_principal(S, 6, *rest), eigenvalues(S, sets(14, 6)).max()),
    ]:
        above, below = best * (1 + 1e-9), best * (1 - 1e-9)
        uppers = [find(above, 1, [], Polls(n), True).upper for n in (0, 4, 8, 16, 32, 10**6)]
        assert uppers == sorted(uppers, reverse=True)
        assert uppers[0] > uppers[-1]
        assert best <= uppers[-1] <= above
        for n in (2, 4, 8, 16):
            assert find(below, 1, [], Polls(n), True).upper >= best * (1 - 1e-12)
        assert find(below, 1, [], Budget(), True).values[0] > below


class Ticks(Budget):
    """A clock that moves by one second each time it is asked whether to stop."""

    elapsed = 0

    def exhausted(self):
        self.elapsed += 1
        return super().exhausted()


@pytest.mark.parametrize("seed", range(6))
def test_weaker_claims_are_true_when_the_proof_runs_out_of_time(seed):
    A = np.random.default_rng(seed).normal(size=(18, 18))
    S, best = A + A.T, eigenvalues(A + A.T, sets(18, 7)).max()
    for level, ticks in itertools.product([0.99 * best, best * (1 + 1e-9)], [15, 25, 40, 60]):
        search = tree.Tree(S, 18, (7, 0), level, np.inf, Ticks(ticks))
        assert (eigenvalues(S, search.violators(1)) > level).all()
        assert best <= search.upper < np.inf


def test_an_unfinished_search_ends_far_below_the_top_eigenvalue_and_its_first_bound():
    S = np.corrcoef(np.random.default_rng(9).normal(size=(150, 15)) + np.arange(15) / 5)
    first, last = (largest_principal(S, 30, Ticks(ticks)) for ticks in (10, 200))
    gaps = [upper - last.values[0] for upper in (np.linalg.norm(S, 2), first.upper, last.upper)]
    assert 1e-3 < gaps[2] < 0.8 * gaps[1] < 0.1 * gaps[0]


@pytest.mark.parametrize(("k", "q"), [(3, 4), (6, 2), (14, 3), (2, 12), (14, 12), (1, 1)])
@pytest.mark.parametrize("threshold", [-np.inf, 0.0, 1e3, np.inf])
def test_blocks_are_distinct_sorted_and_rightly_valued(k, q, threshold):
    Y = np.random.default_rng(5).normal(size=(14, 12))
    Y.flags.writeable = False
    start = np.r_[:k, :q][None]
    blocks, values, upper = best_submatrices(Y, k, q, threshold, 10, start, Budget(0), False)
    rows, columns = blocks[:, :k], blocks[:, k:]
    assert 1 <= len(np.unique(blocks, axis=0)) == len(blocks) <= 10
    assert (np.diff(rows) > 0).all()
    assert (np.diff(columns) > 0).all()
    assert (np.diff(values) <= 0).all()
    norms = np.linalg.norm(Y[rows[:, :, None], columns[:, None]], 2, axis=(1, 2))
    np.testing.assert_allclose(values, norms, rtol=1e-13)
    assert values[0] <= upper <= np.linalg.norm(Y, 2) * (1 + 3e-13)


def test_the_columns_of_a_wide_block_are_chosen_exactly(blind):
    Y = np.random.default_rng(6).normal(size=(3, 18))
    best = all_norms(Y, 2, 13).max()
    check_decisions(lambda level: best_submatrices(Y, 2, 13, level, 1, [], Budget(), True), best)


def test_violators_come_from_every_planted_block():
    Y = np.random.default_rng(7).normal(size=(40, 40))
    for corner, height in [(0, 9), (10, 6), (20, 4)]:
        Y[corner : corner + 4, corner : corner + 4] += height
    blocks = best_submatrices(Y, 4, 4, 10.0, 10, [], Budget(), False).blocks.tolist()
    for corner in (0, 10, 20):
        assert 2 * list(range(corner, corner + 4)) in blocks


def test_near_copies_of_one_violator_do_not_crowd_out_the_others():
    factors = np.kron(np.diag([1, 0.9, 0.8, 0.7]), np.ones(20))
    factors *= np.random.default_rng(10).uniform(0.95, 1, 80)
    found = best_principal(factors.T @ factors, 5, 1.0, 20, [], Budget(), False)
    assert len(found.blocks) == 20
    assert found.values.min() > 1
    assert set(found.blocks.ravel() // 20) == {0, 1, 2, 3}


@pytest.mark.parametrize("kind", KINDS)
def test_ties_just_below_the_threshold_are_pruned(blind, either_bound, kind):
    A = KINDS[kind](np.random.default_rng(11), 12, 12)
    Y, S = A[:8, :9], A @ A.T
    for find, best in [
        (lambda *rest: best_submatrices(Y, 3, 4, *rest), all_norms(Y, 3, 4).max()),
        (lambda *rest: best_principal(S, 5, *rest), eigenvalues(S, sets(12, 5)).max()),
    ]:
        threshold = best * (1 + 1e-13)
        assert best * (1 - 1e-14) <= find(threshold, 5, [], Budget(), True).upper <= threshold


def test_a_block_one_swap_from_a_start_is_found(monkeypatch):
    monkeypatch.setattr(search, "origins", lambda space, level, count: np.empty((0, 4), int))
    S = np.zeros((30, 30))
    S[:4, :4] = 1
    assert best_principal(S, 4, 3.5, 1, [[0, 1, 2, 9]], Budget(), False).blocks.tolist() == [
        [0, 1, 2, 3]
    ]


@pytest.mark.parametrize(
    ("matrix", "best"),
    [
        (np.ones((60, 60)), 8),
        (np.zeros((60, 60)), 0),
        (np.eye(60), 1),
        (np.kron(np.eye(20), np.ones((3, 3))), 3),
    ],
)
def test_massive_ties_are_settled_at_once(matrix, best):
    for found in [
        largest_submatrix(matrix, 8, 8, Polls(100)),
        largest_principal(matrix, 8, Polls(100)),
        best_submatrices(matrix, 8, 8, best, 3, [], Polls(100), True),
        best_principal(matrix, 8, best, 3, [], Polls(100), True),
    ]:
        assert found.values[0] == pytest.approx(best, rel=1e-12)
        assert found.upper == pytest.approx(best, rel=1e-10)


def test_a_singular_negative_matrix_is_proved_to_stay_at_zero():
    found = best_principal(-np.ones((60, 60)), 6, 1e-14, 1, [], Polls(100), True)
    assert abs(found.upper) <= 1e-14


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_neither_overflow_nor_vanish(scale):
    Y = np.random.default_rng(8).normal(size=(9, 9))
    found = largest_submatrix(Y * scale, 3, 3, Budget())
    assert found.upper / scale == pytest.approx(all_norms(Y, 3, 3).max(), rel=1e-10)


@pytest.mark.parametrize(("k", "published"), [(5, 3.406), (10, 4.173)])
def test_pitprops(k, published):
    found = largest_principal(pitprops(), k, Budget())
    assert found.values[0] == pytest.approx(published, abs=5e-4)
    assert found.upper <= found.values[0] * (1 + 1e-10)


def genes(count):
    """The p53 genes of largest variance, after log(1 + value)."""
    X = np.log1p(pd.read_csv(data_file("p53/expression.csv.gz")).drop(columns="mutant").to_numpy())
    return X[:, np.argsort(-X.var(axis=0))[:count]]


def spectra():
    return np.loadtxt(data_file("micromass/pure_spectra_matrix.csv"), delimiter=";")


@pytest.mark.parametrize(
    ("load", "optima"),
    [
        (lambda: load_breast_cancer().data, {20: 12.32977982}),
        (lambda: load_digits().data, {20: 6.33018455}),
        (lambda: genes(100), {10: 7.06880558, 20: 12.60278456}),
        (lambda: genes(500), {10: 8.20713098, 20: 14.28842478}),
        (spectra, {10: 9.04535590, 20: 14.72201273}),
    ],
    ids=["breast cancer", "digits", "100 genes", "500 genes", "MicroMass"],
)
def test_real_correlations_are_proved_in_few_steps(load, optima):
    X = load()
    S = np.corrcoef(X[:, X.std(axis=0) > 0].T)
    for k, best in optima.items():
        found = largest_principal(S, k, Polls(400))
        assert found.values[0] == pytest.approx(best, abs=1e-8)
        assert found.upper <= found.values[0] * (1 + 1e-10)
