"""The two families of blocks that are searched: rectangular and principal."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.norms.submatrix_search.bounds import (
    column_bounds,
    principal_bounds,
    rectangular_bounds,
    top_eigenvalues,
    top_sum,
)

BATCH = 600_000  # numbers in one working array
SHALLOW = 10  # with so few columns missing, branching is cheaper than a tuned bound
SEEDS = 200
POWER_STEPS = 8


def batch_size(rows: int, columns: int) -> int:
    """How many small matrices to treat together: enough to be fast, few enough to stop soon."""
    return max(BATCH // (rows * (columns + 20 * rows)), 1)


def subsets(n: int, k: int, size: int) -> Iterator[Indices]:
    """All the k-subsets of range(n), `size` at a time."""
    stream = itertools.chain.from_iterable(itertools.combinations(range(n), k))
    while len(batch := np.fromiter(itertools.islice(stream, size * k), dtype=np.intp)):
        yield batch.reshape(-1, k)


def classes(sets: Indices) -> Indices:
    """A number for each row of `sets`, shared by equal rows only."""
    labels = np.zeros(len(sets), dtype=np.intp)
    base = int(sets.max(initial=0)) + 1
    for column in sets.T:
        if int(labels.max(initial=0)) * base > 2**62:
            labels = np.unique(labels, return_inverse=True)[1]
        labels = labels * base + column
    return np.unique(labels, return_inverse=True)[1]


def _largest(scores: Array, count: int) -> Indices:
    return np.sort(np.argpartition(-scores, count - 1, axis=-1)[..., :count], axis=-1)


def _truncated(vectors: Array, count: int) -> Array:
    """Each row cut down to its `count` largest entries (and their ties), the largest being 1."""
    sizes = np.abs(vectors)
    ranked = np.sort(sizes, axis=1)
    return vectors * (sizes >= ranked[:, -count, None]) / np.maximum(ranked[:, -1:], 1e-300)


def _swaps(sets: Indices, scores: Array) -> Indices:
    """Each set with one of its lowest scorers replaced by a highest outsider: (N, swaps, k)."""
    k, n = sets.shape[1], scores.shape[1]
    leaving = np.argsort(np.take_along_axis(scores, sets, axis=1), axis=1)[:, :2]
    outside = scores.copy()
    np.put_along_axis(outside, sets, -np.inf, axis=1)
    entering = np.argsort(-outside, axis=1)[:, : min(3, n - k)]
    replaced = leaving[:, :, None, None] == np.arange(k)
    swapped = np.where(replaced, entering[:, None, :, None], sets[:, None, None])
    return np.sort(swapped.reshape(len(sets), -1, k), axis=2)


class Rectangular:
    """The k × q blocks of a matrix, valued by their spectral norm."""

    def __init__(self, matrix: Array, k: int, q: int) -> None:
        self.matrix, self.k, self.q = np.ascontiguousarray(matrix), k, q
        self.size = math.comb(matrix.shape[0], k) * math.comb(matrix.shape[1], q)
        self.no_blocks = np.empty((0, k + q), dtype=np.intp)
        self._row_energy = top_sum(matrix**2, q)
        self._column_energy = top_sum(matrix.T**2, k)

    def everything(self) -> Indices:
        rows = next(subsets(self.matrix.shape[0], self.k, self.size))
        columns = next(subsets(self.matrix.shape[1], self.q, self.size))
        return np.hstack([rows.repeat(len(columns), axis=0), np.tile(columns, (len(rows), 1))])

    def _entries(self, blocks: Indices) -> Array:
        return self.matrix[blocks[:, : self.k, None], blocks[:, None, self.k :]]

    def values(self, blocks: Indices) -> Array:
        entries = self._entries(blocks)
        gram = entries @ entries.mT if self.k <= self.q else entries.mT @ entries
        return np.sqrt(top_eigenvalues(gram))

    def ceiling(self) -> float:
        """A quick bound on every block."""
        frobenius = min(top_sum(self._row_energy, self.k), top_sum(self._column_energy, self.q))
        return min(math.sqrt(frobenius), float(np.linalg.norm(self.matrix, 2)))

    def seeds(self) -> Indices:
        """The blocks that truncated power iteration reaches from the strongest rows and columns."""
        Y, k, q = self.matrix, self.k, self.q
        rows = Y[np.argsort(-self._row_energy)[:SEEDS]]
        columns = Y.T[np.argsort(-self._column_energy)[:SEEDS]]
        right = np.vstack([rows, _truncated(columns, k) @ Y])
        for _ in range(POWER_STEPS):
            left = _truncated(right, q) @ Y.T
            right = _truncated(left, k) @ Y
        return np.hstack([_largest(np.abs(left), k), _largest(np.abs(right), q)])

    def neighbours(self, blocks: Indices) -> Indices:
        """The most promising blocks one swap away from each block: (N, swaps, k + q)."""
        rows, columns = blocks[:, : self.k], blocks[:, self.k :]
        u, _, vt = np.linalg.svd(self._entries(blocks), full_matrices=False)
        new_rows = _swaps(rows, np.abs(vt[:, :1] @ self.matrix.T[columns])[:, 0])
        new_columns = _swaps(columns, np.abs(u.mT[:, :1] @ self.matrix[rows])[:, 0])
        swapped = blocks[:, None].repeat(new_rows.shape[1] + new_columns.shape[1], axis=1)
        swapped[:, : new_rows.shape[1], : self.k] = new_rows
        swapped[:, new_rows.shape[1] :, self.k :] = new_columns
        return swapped

    def bounds(self, sets: Indices, level: float) -> Array:
        """For each set of rows, a bound on the blocks that it leads."""
        return rectangular_bounds(self.matrix, self.k, self.q, self._row_energy, sets, level)

    def complete(self, sets: Indices, level: float) -> Iterator[Indices]:
        """Blocks above `level` on these full sets of rows, in short steps that may yield none."""
        step = batch_size(self.k, self.matrix.shape[1])
        for start in range(0, len(sets), step):
            yield from self._choose_columns(sets[start : start + step], level)

    def _choose_columns(self, sets: Indices, level: float) -> Iterator[Indices]:
        # A node holds (level² I - G)^(-1/2) times the columns still on offer, the others being
        # zero, where G = Σ ccᵀ over the columns taken. More columns break the level exactly when
        # their images have a spectral norm above 1. Each node takes its longest column, or not.
        q, offered = self.q, self.matrix[sets] / level
        size = batch_size(*offered.shape[1:])
        stack = [(sets, offered, np.zeros((len(sets), offered.shape[2]), dtype=bool))]
        while stack:
            sets, offered, taken = stack.pop()
            while stack and len(sets) + len(stack[-1][0]) <= size:
                merged = zip((sets, offered, taken), stack.pop(), strict=True)
                sets, offered, taken = map(np.concatenate, merged)
            energy = np.einsum("nij,nij->nj", offered, offered)
            ranked = np.sort(energy, axis=1)[:, : -q - 1 : -1]
            above = ranked[:, 0] >= 1
            columns = _largest(np.where(taken[above], np.inf, energy[above]), q)
            yield np.hstack([sets[above], columns])
            missing = q - taken.sum(axis=1)
            reach = (ranked * (np.arange(q) < missing[:, None])).sum(axis=1)
            alive = (reach > 1) & ~above
            deep = alive & (missing > SHALLOW)
            alive[deep] = column_bounds(offered[deep], missing[deep], 1) > 1
            if not alive.any():
                continue
            sets, offered, taken, energy = sets[alive], offered[alive], taken[alive], energy[alive]
            node, best = np.arange(len(sets)), energy.argmax(axis=1)
            column = offered[node, :, best]
            offered[node, :, best] = 0
            stack.append((sets, offered, taken))
            root = np.sqrt(1 - energy[node, best])[:, None, None]
            stretch = column[:, :, None] / (root * (1 + root))
            taken = taken.copy()
            taken[node, best] = True
            stack.append((sets, offered + stretch * (column[:, None] @ offered), taken))


class Principal:
    """The principal k × k blocks of a symmetric matrix, valued by their largest eigenvalue."""

    def __init__(self, matrix: Array, k: int) -> None:
        self.matrix, self.k = matrix, k
        self.size = math.comb(len(matrix), k)
        self.no_blocks = np.empty((0, k), dtype=np.intp)
        self._spectrum = np.linalg.eigvalsh(matrix)
        self._diagonal = np.diag(matrix)
        self._coupling = matrix - np.diag(self._diagonal)
        strongest = -np.sort(-np.abs(self._coupling), axis=1)[:, : k - 1]
        self._discs = self._diagonal + strongest.sum(axis=1)
        self._energy = (strongest**2).cumsum(axis=1)

    def everything(self) -> Indices:
        return next(subsets(len(self.matrix), self.k, self.size))

    def _entries(self, blocks: Indices) -> Array:
        return self.matrix[blocks[:, :, None], blocks[:, None]]

    def values(self, blocks: Indices) -> Array:
        return top_eigenvalues(self._entries(blocks))

    def ceiling(self) -> float:
        """A quick bound on every block."""
        return float(min(self._discs.max(), self._spectrum[-1]))

    def seeds(self) -> Indices:
        """The blocks that truncated power iteration reaches from the strongest rows."""
        # A shift that made the matrix semidefinite would stall the iteration. This one only
        # favours positive eigenvalues over negative ones.
        shift = np.abs(self._coupling).max() - np.median(self._diagonal)
        shifted = self.matrix + np.diag(np.maximum(shift, -self._diagonal))
        strongest = np.argsort(-self._discs)[:SEEDS]
        vectors = shifted[strongest]
        for _ in range(2 * POWER_STEPS):
            vectors = _truncated(vectors, self.k) @ shifted
        return np.vstack([_largest(np.abs(vectors), self.k), _largest(self._diagonal, self.k)])

    def neighbours(self, blocks: Indices) -> Indices:
        """The most promising blocks one swap away from each block: (N, swaps, k)."""
        values, vectors = np.linalg.eigh(self._entries(blocks))
        pull = (vectors.mT[:, -1:] @ self._coupling[blocks])[:, 0]
        gap = (values[:, -1:] - self._diagonal) / 2
        return _swaps(blocks, np.hypot(gap, pull) - gap)

    def bounds(self, sets: Indices, level: float) -> Array:
        return principal_bounds(self.matrix, self.k, self._energy, sets, level)

    def complete(self, sets: Indices, level: float) -> Iterator[Indices]:
        """A full set is a block, and its bound is its value."""
        yield sets


Space = Rectangular | Principal
