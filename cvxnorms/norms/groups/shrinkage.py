"""Closed forms of the group norm Σ w_g‖x_g‖_p.

The groups index the entries of a vector or the rows of a matrix, whose blocks are then read as
long vectors. Nothing is rescaled here: the largest magnitude must be within 1e±130, and the
thresholds below 1e130.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxnorms.arrays import Array, Indices, running_sums
from cvxnorms.groups import Groups
from cvxnorms.tolerances import SUM_ROUNDING

_TINY = 1e-170  # below any length whose square is not zero
# Only a group this near its threshold is worth the exact test for a tie.
NEAR_TIE = 1e-3
# Measured: on many short rows a product with ones is faster than `vecdot`.
SHORT_ROW, MANY_ROWS = 32, 128


def group_lengths(x: Array, groups: Groups, p: float) -> Array:
    """‖x_g‖_p for each group, with p = 1, 2 or inf.

    >>> group_lengths(np.array([3.0, 4.0, 0.0]), Groups([[0, 1], [1, 2]]), 2)
    array([5., 4.])
    """
    if p == 2 and (table := _as_table(x, groups)) is not None:
        return _row_lengths(table)
    combine = np.maximum if p == np.inf else np.add
    if x.ndim == 1:
        rows = x * x if p == 2 else np.abs(x)
    else:
        rows = np.einsum("ij,ij->i", x, x) if p == 2 else combine.reduce(np.abs(x), axis=1)
    totals = combine.reduceat(rows[groups.indices], groups.indptr[:-1])
    return np.sqrt(totals) if p == 2 else totals


@dataclass(frozen=True)
class Level:
    """Disjoint groups, and their positions among all the groups of a tree."""

    groups: Groups
    numbers: Indices | slice

    @cached_property
    def labels(self) -> Indices | None:
        """The group of each feature, unless the groups leave gaps."""
        if self.groups.span > len(self.groups.indices):
            return None
        labels = np.empty(self.groups.span, np.intp)
        labels[self.groups.indices] = self.groups.owner
        return labels

    @cached_property
    def tables(self) -> list[tuple[Indices, Indices]]:
        """Groups of like size and their members, a row each, padded with -1 to under twice."""
        tables = []
        size_class = np.frexp(self.groups.sizes)[1]
        for value in np.unique(size_class):
            numbers = np.flatnonzero(size_class == value)
            alike = self.groups.take(numbers)
            filled = np.arange(alike.sizes.max()) < alike.sizes[:, None]
            members = np.full(filled.shape, -1)
            members[filled] = alike.indices
            tables.append((numbers, members))
        return tables


def tree_levels(groups: Groups) -> list[Level] | None:
    """The groups by depth, deepest first, or None unless any two are disjoint or nested.

    >>> [level.groups for level in tree_levels(Groups({"root": [0, 1], "leaf": [1]}))]
    [Groups({'leaf': [1]}), Groups({'root': [0, 1]})]
    """
    if groups.disjoint:
        return [Level(groups, slice(None))] if len(groups) else []
    by_size = np.argsort(-groups.sizes, kind="stable")
    # Row i lists the groups that hold feature i, largest first. In a tree that is a path from a
    # root, so each group comes after the same parent in every row.
    paths = groups.take(by_size).incidence(groups.n_features or groups.span).tocsr()
    nodes = paths.indices
    depths = np.arange(len(nodes)) - np.repeat(paths.indptr[:-1], np.diff(paths.indptr))
    parents = np.where(depths > 0, np.roll(nodes, 1), -1)
    parent, depth = np.empty((2, len(groups)), np.intp)
    parent[nodes] = parents
    if (parent[nodes] != parents).any():
        return None
    depth[by_size[nodes]] = depths
    levels = np.split(np.argsort(depth, kind="stable"), np.bincount(depth).cumsum()[:-1])
    return [Level(groups.take(numbers), numbers) for numbers in reversed(levels)]


def shrink(v: Array, levels: list[Level], thresholds: Array, p: float) -> Array:
    """argmin ½‖x − v‖² + Σ thresholds_g‖x_g‖_p on a tree of groups, with p = 2 or inf.

    It is the proxes of the single groups, applied from the leaves up (Jenatton, Mairal,
    Obozinski and Bach 2011, "Proximal methods for hierarchical sparse coding").

    >>> shrink(np.array([3.0, 4.0, 0.5]), tree_levels(Groups([[0, 1], [2]])), np.ones(2), 2)
    array([2.4, 3.2, 0. ])
    """
    x = v if levels else v.copy()
    apply = _scale if p == 2 else _clip
    for level in levels:
        groups, steps = level.groups, thresholds[level.numbers]
        if x is not v:
            steps = _break_ties(x, v, groups, steps, p)
        table = _as_table(x, groups)
        if p == 2:
            lengths = group_lengths(x, groups, 2) if table is None else _row_lengths(table)
            amounts = _factors(lengths, steps)
        else:
            amounts = _ceilings(x, level, steps)
        if table is not None:
            x = apply(table, amounts).reshape(x.shape, order=groups.tiling)
        elif level.labels is not None and len(x) == groups.span:
            x = apply(x, amounts[level.labels])
        else:
            x = v.copy() if x is v else x
            x[groups.indices] = apply(x[groups.indices], amounts[groups.owner])
    return x


def _break_ties(x: Array, v: Array, groups: Groups, steps: Array, p: float) -> Array:
    """Raise each step that misses zeroing its group only by the rounding of deeper levels."""
    dual = 2 if p == 2 else 1
    excess = group_lengths(x, groups, dual) - steps
    if not ((excess > 0) & (excess < NEAR_TIE * steps)).any():
        return steps
    return np.where(excess <= SUM_ROUNDING * group_lengths(v, groups, dual), 2 * steps, steps)


def _as_table(x: Array, groups: Groups) -> Array | None:
    """`x` with one group to a row, if a reshape does that."""
    if len(x) == groups.span and (groups.tiling == "C" or (groups.tiling and x.ndim == 1)):
        return x.reshape(len(groups), -1, order=groups.tiling)
    return None


def _row_lengths(table: Array) -> Array:
    """The length of each row, by the kernel that is fastest for the table's layout."""
    if not table.flags.c_contiguous:
        squares = np.einsum("ij,ij->i", table, table)
    elif table.shape[1] < SHORT_ROW and len(table) > MANY_ROWS:
        squares = (table * table).dot(np.ones(table.shape[1]))
    else:
        squares = np.vecdot(table, table)
    return np.sqrt(squares, out=squares)


def _factors(lengths: Array, steps: Array) -> Array:
    """max(0, 1 − steps/lengths), written over `lengths`."""
    lengths += _TINY
    ratios = np.divide(steps, lengths, out=lengths)
    kept = (ratios < 1 - SUM_ROUNDING).astype(float)
    ratios *= kept
    return np.subtract(kept, ratios, out=ratios)


def _scale(rows: Array, factors: Array) -> Array:
    return (rows.T * factors).T


def _clip(rows: Array, ceilings: Array) -> Array:
    return np.maximum(np.minimum(rows.T, ceilings), -ceilings).T


def _ceilings(x: Array, level: Level, steps: Array) -> Array:
    """For each group, the height above which its magnitudes sum to its step, or 0."""
    ceilings = np.empty(len(steps))
    for numbers, members in level.tables:
        block = np.abs(x[members])
        block[members < 0] = 0
        block = block.reshape(len(numbers), -1)
        block.sort()
        sums, step = running_sums(block[:, ::-1]), steps[numbers]
        vanishes = sums[:, -1] * (1 - SUM_ROUNDING) <= step
        heights = (sums - step[:, None]) / np.arange(1, block.shape[1] + 1)
        heights = heights[np.arange(len(numbers)), heights.argmax(axis=1)]
        ceilings[numbers] = np.where(vanishes, 0.0, heights)
    return ceilings
