"""The two families of blocks that are searched: rectangular and principal."""

import math
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices
from cvxnorms.norms.submatrix_search.index_sets import distinct, largest, subsets

SEEDS = 200  # the strongest rows, from which truncated power iteration sets out
POWER_STEPS = 16  # products with the matrix
LEAVING, ENTERING = 2, 3  # the weakest members and strongest outsiders that a swap considers


def top_sum(values: Array, count: int) -> Array:
    """The sum of the `count` largest values along the last axis."""
    return np.partition(values, -count, axis=-1)[..., -count:].sum(axis=-1)


def top_eigenvalues(matrices: Array) -> Array:
    """The largest eigenvalue of each symmetric matrix in a stack."""
    return np.asarray(np.linalg.eigvalsh(matrices)[:, -1], dtype=np.float64)


def _power_step(vectors: Array, count: int, matrix: Array) -> tuple[Indices, Array]:
    """The supports of the rows cut to their `count` largest entries, and their images.

    Rows with one support are merged. On correlated data few are left after a step or two.
    """
    supports = largest(np.abs(vectors), count)
    kept = distinct(supports)
    supports = supports[kept]
    entries = vectors[kept[:, None], supports]
    entries /= np.abs(entries).max(axis=1, keepdims=True) + np.finfo(float).tiny
    ends = count * np.arange(len(kept) + 1)
    cut = sp.csr_array((entries.ravel(), supports.ravel(), ends), (len(kept), len(matrix)))
    return supports, cut @ matrix


def _swaps(sets: Indices, scores: Array) -> Indices:
    """Each set with one of its lowest scorers replaced by a highest outsider: (N, swaps, k)."""
    k, n = sets.shape[1], scores.shape[1]
    leaving = np.argsort(np.take_along_axis(scores, sets, axis=1), axis=1)[:, :LEAVING]
    outside = scores.copy()
    np.put_along_axis(outside, sets, -np.inf, axis=1)
    entering = largest(outside, min(ENTERING, n - k))
    replaced = leaving[:, :, None, None] == np.arange(k)
    swapped = np.where(replaced, entering[:, None, :, None], sets[:, None, None])
    return np.sort(swapped.reshape(len(sets), -1, k), axis=2)


class Rectangular:
    """The k × q blocks of a matrix, valued by their spectral norm."""

    def __init__(self, matrix: Array, k: int, q: int) -> None:
        self.matrix, self.k, self.q = np.ascontiguousarray(matrix), k, q
        self.size = math.comb(matrix.shape[0], k) * math.comb(matrix.shape[1], q)
        self.offsets = np.repeat([0, len(matrix)], [k, q])  # numbers the columns after the rows
        self.row_energy = top_sum(matrix**2, q)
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

    @cached_property
    def ceiling(self) -> float:
        """A quick bound on every block."""
        frobenius = min(top_sum(self.row_energy, self.k), top_sum(self._column_energy, self.q))
        return min(math.sqrt(frobenius), self.spectral_norm)

    @cached_property
    def spectral_norm(self) -> float:
        return float(np.linalg.norm(self.matrix, 2))

    @cached_property
    def seeds(self) -> Indices:
        """The first and last blocks of truncated power iteration from strong rows and columns."""
        Y, transposed, k, q = self.matrix, self.matrix.T.copy(), self.k, self.q
        rows = Y[np.argsort(-self.row_energy)[:SEEDS]]
        columns = transposed[np.argsort(-self._column_energy)[:SEEDS]]
        right, met = np.vstack([rows, _power_step(columns, k, Y)[1]]), []
        for _ in range(POWER_STEPS // 2):
            supports, left = _power_step(right, q, transposed)
            met.append(np.hstack([largest(np.abs(left), k), supports]))
            right = _power_step(left, k, Y)[1]
        return np.vstack([met[0], met[-1]])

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


class Principal:
    """The principal k × k blocks of a symmetric matrix, valued by their largest eigenvalue."""

    def __init__(self, matrix: Array, k: int) -> None:
        self.matrix, self.k = matrix, k
        self.size = math.comb(len(matrix), k)
        self.offsets = np.zeros(k, dtype=np.intp)
        self._diagonal = np.diag(matrix)
        couplings = np.abs(matrix)
        np.fill_diagonal(couplings, 0)
        self._discs = self._diagonal + (top_sum(couplings, k - 1) if k > 1 else 0)
        self._strongest_coupling = couplings.max()

    def everything(self) -> Indices:
        return next(subsets(len(self.matrix), self.k, self.size))

    def _entries(self, blocks: Indices) -> Array:
        return self.matrix[blocks[:, :, None], blocks[:, None]]

    def values(self, blocks: Indices) -> Array:
        return top_eigenvalues(self._entries(blocks))

    @cached_property
    def ceiling(self) -> float:
        """A quick bound on every block: Gershgorin's, or the top eigenvalue if that is lower."""
        discs, vector = float(self._discs.max()), self.matrix[self._discs.argmax()]
        for _ in range(POWER_STEPS):
            vector = vector / (np.linalg.norm(vector) or 1)
            image = self.matrix @ vector
            if vector @ image >= discs > 0:  # so is the top eigenvalue, which is slow to find
                return discs
            vector = image
        return min(discs, float(np.linalg.eigvalsh(self.matrix)[-1]))

    @cached_property
    def seeds(self) -> Indices:
        """The first and last blocks of truncated power iteration from the strongest rows."""
        # A shift that made the matrix semidefinite would stall the iteration. This one only
        # favours positive eigenvalues over negative ones.
        shifted, shift = self.matrix.copy(), self._strongest_coupling - np.median(self._diagonal)
        np.fill_diagonal(shifted, np.maximum(self._diagonal + shift, 0))
        vectors, met = shifted[np.argsort(-self._discs)[:SEEDS]], []
        for _ in range(POWER_STEPS + 1):
            supports, vectors = _power_step(vectors, self.k, shifted)
            met.append(supports)
        return np.vstack([met[0], met[-1], largest(self._diagonal, self.k)])

    def neighbours(self, blocks: Indices) -> Indices:
        """The most promising blocks one swap away from each block: (N, swaps, k)."""
        values, vectors = np.linalg.eigh(self._entries(blocks))
        pull = (vectors.mT[:, -1:] @ self.matrix[blocks])[:, 0]
        gap = (values[:, -1:] - self._diagonal) / 2
        members = np.arange(len(blocks))[:, None], blocks
        pull[members] -= self._diagonal[blocks] * vectors[:, :, -1]
        return _swaps(blocks, np.hypot(gap, pull) - gap)


Space = Rectangular | Principal
