"""What `sparse_pca` and `biclusters` return."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvxnorms.arrays import Array, Indices

PROVED_GAP = 1e-10  # relative, as for the dual norms that the same search finds
SHOWN = 10  # the most labels printed for one vector

Labels = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class SparseFactors:
    """Factors in the order in which they were found.

    Attributes
    ----------
    values : array
        The value of each factor, on what the earlier ones leave.
    upper : array
        For each factor, a bound on the value of every other choice of that size.
    proved : array of bool
        Whether each value is within 1e-10 of its bound, relatively.
    """

    values: Array
    upper: Array

    @property
    def proved(self) -> NDArray[np.bool_]:
        return self.upper - self.values <= PROVED_GAP * self.values

    def __len__(self) -> int:
        return self.values.size

    def _verdict(self, i: int) -> str:
        return "proved best" if self.proved[i] else f"best is at most {self.upper[i]:.6g}"


@dataclass(frozen=True, eq=False, repr=False)
class SparseComponents(SparseFactors):
    """The result of `sparse_pca`. Its `values` are adjusted variances.

    Attributes
    ----------
    values, upper, proved : array
        As in `SparseFactors`.
    components : array
        One unit row for each factor, with its largest entry positive.
    explained_variance_ratio : array
        Each value divided by the trace. They sum to at most 1.
    supports : tuple of index arrays
        Where each component is non-zero.
    features : tuple
        The label of each variable: a DataFrame's columns, or else the positions.
    names : tuple of tuples
        The labels of each support.
    """

    components: Array
    explained_variance_ratio: Array
    features: Labels

    @property
    def supports(self) -> tuple[Indices, ...]:
        return tuple(map(np.flatnonzero, self.components))

    @property
    def names(self) -> tuple[Labels, ...]:
        return tuple(_named(vector, self.features) for vector in self.components)

    def __repr__(self) -> str:
        shares = self.explained_variance_ratio
        lines = [f"SparseComponents: {len(self)} explaining {shares.sum():.1%} of the variance"]
        for i, vector in enumerate(self.components):
            lines.append(f"  {i}: {self.values[i]:.6g} ({shares[i]:.1%}), {self._verdict(i)}")
            lines.append(f"     {_listed(vector, self.features)}")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class Biclusters(SparseFactors):
    """The result of `biclusters`: Y is about ``left * values @ right.T``.

    Attributes
    ----------
    values, upper, proved : array
        As in `SparseFactors`.
    left, right : array
        One unit column for each factor. The largest entry of a column of `left` is positive.
    supports : tuple of (rows, columns)
        Where each factor is non-zero, as index arrays.
    row_labels, column_labels : tuple
        A DataFrame's index and columns, or else the positions.
    names : tuple of (rows, columns)
        The labels of each support.
    """

    left: Array
    right: Array
    row_labels: Labels
    column_labels: Labels

    @property
    def supports(self) -> tuple[tuple[Indices, Indices], ...]:
        pairs = zip(self.left.T, self.right.T, strict=True)
        return tuple((np.flatnonzero(a), np.flatnonzero(b)) for a, b in pairs)

    @property
    def names(self) -> tuple[tuple[Labels, Labels], ...]:
        pairs = zip(self.left.T, self.right.T, strict=True)
        return tuple((_named(a, self.row_labels), _named(b, self.column_labels)) for a, b in pairs)

    def __repr__(self) -> str:
        lines = [f"Biclusters: {len(self)} in a {len(self.left)} x {len(self.right)} matrix"]
        for i, value in enumerate(self.values):
            lines.append(f"  {i}: {value:.6g}, {self._verdict(i)}")
            lines.append(f"     rows {_listed(self.left[:, i], self.row_labels)}")
            lines.append(f"     columns {_listed(self.right[:, i], self.column_labels)}")
        return "\n".join(lines)


def _named(vector: Array, labels: Labels) -> Labels:
    return tuple(labels[i] for i in np.flatnonzero(vector))


def _listed(vector: Array, labels: Labels) -> str:
    names = _named(vector, labels)
    more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    return ", ".join(map(str, names[:SHOWN])) + more
