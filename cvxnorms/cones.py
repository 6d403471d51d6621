"""Products of cones, held as arrays so that a million of them cost no Python loop.

A PSD cone stores the upper triangle of its matrix row by row, with the entries off the diagonal
multiplied by √2. That is SCS's layout, and it makes the cone self-dual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices

# A rotated second-order cone holds (a, b, y) with ‖y‖² ≤ 2ab and a, b ≥ 0.
ZERO, NONNEG, SOC, PSD, EXP, POWER, ROTATED = range(7)
CURVED = EXP, POWER


@dataclass(frozen=True, eq=False)
class Cones:
    """One kind, number of rows and exponent for each cone. Linear cones have one row each."""

    kinds: Indices
    sizes: Indices
    exponents: Array

    @classmethod
    def of(cls, kind: int, sizes: Any, exponents: Any = 0.0) -> Cones:
        sizes = np.asarray(sizes, dtype=np.intp)
        return cls(np.full(sizes.size, kind), sizes, np.zeros(sizes.size) + exponents)

    @classmethod
    def linear(cls, kind: int, count: int) -> Cones:
        return cls.of(kind, np.ones(count))

    @classmethod
    def psd(cls, side: int, count: int) -> Cones:
        return cls.of(PSD, np.full(count, side * (side + 1) // 2))

    @classmethod
    def join(cls, parts: Sequence[Cones]) -> Cones:
        return cls(
            np.concatenate([part.kinds for part in parts]),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.exponents for part in parts]),
        )

    def take(self, which: Any) -> Cones:
        return Cones(self.kinds[which], self.sizes[which], self.exponents[which])

    @cached_property
    def starts(self) -> Indices:
        """The first row of each cone."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def owner(self) -> Indices:
        """The cone of each row."""
        return np.repeat(np.arange(self.sizes.size), self.sizes)

    @cached_property
    def row_kinds(self) -> Indices:
        return self.kinds[self.owner]

    @cached_property
    def present(self) -> frozenset[int]:
        return frozenset(np.unique(self.kinds).tolist())

    @cached_property
    def largest_side(self) -> int:
        """The side of the largest PSD cone, or 0."""
        return side_of(int(self.sizes[self.kinds == PSD].max(initial=0)))

    @cached_property
    def interior(self) -> Array:
        """A point inside each cone and its dual; 0 for the zero cone."""
        e = (self.row_kinds == NONNEG).astype(float)
        e[self.starts[self.kinds == SOC]] = 1
        for rows in self.batches(PSD):
            i, j, _ = triangle(side_of(rows.shape[1]))
            e[rows] = i == j
        for rows in self.batches(EXP):
            e[rows] = -1, 0.5, 1
        for rows in self.batches(POWER):
            e[rows] = 1, 1, 0
        return e

    def batches(self, kind: int) -> list[Indices]:
        """The rows of the cones of one kind: a (cones, rows) array for each size."""
        if kind not in self._batches:
            mine = self.kinds == kind
            self._batches[kind] = [
                self.starts[mine & (self.sizes == size), None] + np.arange(size)
                for size in np.unique(self.sizes[mine])
            ]
        return self._batches[kind]

    @cached_property
    def _batches(self) -> dict[int, list[Indices]]:
        return {kind: [] for kind in range(ROTATED + 1) if kind not in self.present}

    def largest(self, magnitudes: Array) -> Array:
        """For each row, the largest of `magnitudes` over its cone."""
        return np.maximum.reduceat(magnitudes, self.starts)[self.owner]

    def onto_dual(self) -> sp.csr_array:
        """A matrix that maps every cone but the zero cone onto its dual."""
        columns, values = np.arange(self.owner.size), np.ones(self.owner.size)
        for rows in self.batches(EXP):
            columns[rows], values[rows] = rows[:, [1, 0, 2]], (-1, -1, 1 / math.e)
        for rows in self.batches(POWER):
            alpha = self.exponents[self.kinds == POWER]
            values[rows[:, 0]], values[rows[:, 1]] = alpha, 1 - alpha
        return sp.csr_array((values, columns, np.arange(values.size + 1)), shape=(values.size,) * 2)

    def from_dual(self, z: Array) -> Array:
        """The inverse of `onto_dual`, applied to a vector."""
        v = z.copy()
        for rows in self.batches(EXP):
            v[rows] = z[rows[:, [1, 0, 2]]] * (-1, -1, math.e)
        for rows in self.batches(POWER):
            alpha = self.exponents[self.kinds == POWER]
            v[rows[:, :2]] /= np.column_stack([alpha, 1 - alpha])
        return v


def side_of(size: int) -> int:
    """The side of the matrix that a PSD cone of `size` rows holds."""
    return math.isqrt(2 * size)


@cache
def triangle(side: int) -> tuple[Indices, Indices, Array]:
    """The row, column and multiplier of each stored entry of a PSD cone."""
    rows, columns = np.triu_indices(side)
    return rows, columns, np.where(rows == columns, 1.0, math.sqrt(2))


def positions(side: int) -> Indices:
    """Where each entry of a symmetric matrix is stored."""
    rows, columns, _ = triangle(side)
    where = np.empty((side, side), dtype=np.intp)
    where[rows, columns] = where[columns, rows] = np.arange(rows.size)
    return where


def by_columns(side: int) -> Indices:
    """The stored entries in Clarabel's order: the upper triangle, column by column."""
    return positions(side)[np.tril_indices(side)]


def pack(matrices: Array) -> Array:
    rows, columns, multipliers = triangle(matrices.shape[-1])
    return matrices[..., rows, columns] * multipliers


def unpack(vectors: Array) -> Array:
    side = side_of(vectors.shape[-1])
    return (vectors / triangle(side)[2])[..., positions(side)]
