"""Submatrices as blocks, one PSD cone to each: k × q ones, and principal k × k ones."""

import itertools
import math

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape, selection
from cvxnorms.budget import Budget
from cvxnorms.cones import Cones, positions, triangle, unpack
from cvxnorms.conic.form import Form
from cvxnorms.norms import submatrix_search as search
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Blocks, Chosen, Found, most_blocks
from cvxnorms.solving.pieces import MatrixPieces, SemidefinitePieces
from cvxnorms.tolerances import NOISE


class _Submatrices(Blocks):
    ways_forward = f"{Blocks.ways_forward}, or a lower bound such as relaxation='sdp'"

    def __init__(self, shape: Shape, side: int, count: int) -> None:
        super().__init__(shape, count, width=side)
        self.side = side
        self.stored = side * (side + 1) // 2
        self.limit = most_blocks(side)

    def _form(self, link: sp.csr_array, targets: Indices, where: Indices, price: float) -> Form:
        """Entry where[j] of block i adds to equation targets[i, j]; a trace costs `price`."""
        count, (rows, columns, multipliers) = len(targets), triangle(self.side)
        sources = np.arange(count)[:, None] * self.stored + where
        data = np.tile(1 / multipliers[where], count)
        size = count * self.stored
        total = sp.csr_array((data, (targets.ravel(), sources.ravel())), (link.shape[0], size))
        cost = np.tile(price * (rows == columns), count)
        return Form.of_pieces(link, total, sp.eye_array(size), cost, Cones.psd(self.side, count))

    def _matrices(self, latent: Array) -> Array:
        return unpack(latent.reshape(-1, self.stored))


class Rectangles(_Submatrices):
    """A block lists k rows, then q columns. Its piece Z costs min tr [[A, Z], [Zᵀ, B]] / 2."""

    def __init__(self, shape: Shape, k: int, q: int) -> None:
        super().__init__(shape, k + q, math.comb(shape[0], k) * math.comb(shape[1], q))
        self.k, self.q = k, q

    def every(self) -> Chosen:
        return _pairs(_subsets(self.shape[0], self.k), _subsets(self.shape[1], self.q))

    def form(self, chosen: Chosen) -> Form:
        (m, n), k = self.shape, self.k
        targets = (chosen[:, :k, None] * n + chosen[:, None, k:]).reshape(-1, k * self.q)
        return self._form(sp.eye_array(m * n), targets, positions(self.side)[:k, k:].ravel(), 0.5)

    def pieces(self, chosen: Chosen) -> MatrixPieces:
        return MatrixPieces(chosen[:, : self.k], chosen[:, self.k :], self.shape[1])

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        return search.best_submatrices(u, self.k, self.q, threshold, count, chosen, budget, prove)

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        found = search.largest_submatrix(u, self.k, self.q, budget)
        where = np.ix_(found.blocks[0, : self.k], found.blocks[0, self.k :])
        left, _, right = np.linalg.svd(u[where], full_matrices=False)
        atom = np.zeros_like(u)
        atom[where] = np.outer(left[:, 0], right[0])
        return Bounds(float(found.values[0]), float(found.upper), atom)

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        return self._terms(chosen, self._matrices(latent)[:, : self.k, self.k :])

    def crude_bounds(self, x: Array) -> Bounds:
        """From below, the ℓ1 and trace norms; from above, x cut into tiles."""
        (m, n), k, q = self.shape, self.k, self.q
        left, _, right = np.linalg.svd(x, full_matrices=False)
        u = max(left @ right, np.sign(x) / math.sqrt(k * q), key=lambda u: np.vdot(u, x))
        padded = np.pad(x, [(0, -m % k), (0, -n % q)])
        rows, columns = (
            np.arange(len(padded)).reshape(-1, k),
            np.arange(padded.shape[1]).reshape(-1, q),
        )
        tiles = _pairs(rows, columns)
        found = self._terms(tiles, padded[tiles[:, :k, None], tiles[:, None, k:]])
        return Bounds(float(np.vdot(u, x)), float(found.weights.sum()), u, found)

    def _terms(self, chosen: Chosen, pieces: Array) -> Decomposition:
        (m, n), k = self.shape, self.k
        left, values, right = np.linalg.svd(pieces, full_matrices=False)
        # A tile may overhang the matrix.
        left = _embedded(left, chosen[:, :k], m + k)[:m]
        right = _embedded(right.mT, chosen[:, k:], n + self.q)[:n]
        return Decomposition.of_factors(values.ravel(), left, right)


class Principals(_Submatrices):
    """A block lists k indices. Its piece is PSD, and costs its trace."""

    def __init__(self, shape: Shape, k: int) -> None:
        super().__init__(shape, k, math.comb(shape[0], k))

    def every(self) -> Chosen:
        return _subsets(self.shape[0], self.side)

    def form(self, chosen: Chosen) -> Form:
        p = self.shape[0]
        # The pieces make up the upper triangle, and the lower one mirrors it.
        mirror = np.where(np.tri(p, k=-1), np.arange(p * p).reshape(p, p).T, -1)
        link = sp.eye_array(p * p) - selection(mirror.ravel(), p * p)
        rows, columns, _ = triangle(self.side)
        return self._form(link, chosen[:, rows] * p + chosen[:, columns], np.arange(self.stored), 1)

    def pieces(self, chosen: Chosen) -> SemidefinitePieces:
        return SemidefinitePieces(chosen, chosen, self.shape[1])

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        return search.best_principal(
            (u + u.T) / 2, self.side, threshold, count, chosen, budget, prove
        )

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        symmetric = (u + u.T) / 2
        found = search.largest_principal(symmetric, self.side, budget)
        # An eigenvalue within rounding of 0 has no digits to certify.
        rounding = NOISE * np.abs(u).max()
        if found.upper <= rounding:
            return Bounds.exact(0.0, np.zeros_like(u))
        where = np.ix_(found.blocks[0], found.blocks[0])
        vector = np.linalg.eigh(symmetric[where])[1][:, -1]
        atom = np.zeros_like(u)
        atom[where] = np.outer(vector, vector) * (found.values[0] > 0)
        return Bounds(max(float(found.values[0]), 0.0), float(found.upper), atom)

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        values, vectors = np.linalg.eigh(self._matrices(latent))
        factors = _embedded(vectors, chosen, self.shape[0])
        return Decomposition.of_factors(values.ravel(), factors, factors)


def _subsets(n: int, k: int) -> Indices:
    return np.array(list(itertools.combinations(range(n), k)), dtype=np.intp)


def _pairs(rows: Indices, columns: Indices) -> Indices:
    return np.hstack([np.repeat(rows, len(columns), axis=0), np.tile(columns, (len(rows), 1))])


def _embedded(vectors: Array, places: Indices, length: int) -> Array:
    """The columns of each block's small matrix, at the block's places in long columns."""
    count, _, rank = vectors.shape
    long = np.zeros((length, count, rank))
    long[places, np.arange(count)[:, None]] = vectors
    return long.reshape(length, count * rank)
