"""Branch and bound on the leading rows of rectangular blocks, for matrices that look like noise.

A node is a set of rows, standing for the blocks in which those rows are the most important ones
(see `leading_bounds`). Its children add one row. Nodes are handled in batches, depth by depth.
When there are too many for the time left, the level rises until the lowest are pruned, so that
the sweep still ends with a proof, only of a weaker claim.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Mask
from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search.index_sets import classes, largest, subsets
from cvxnorms.norms.submatrix_search.leading_bounds import column_bounds, leading_bounds
from cvxnorms.norms.submatrix_search.spaces import Rectangular

BATCH = 600_000  # numbers in one working array
SHALLOW = 10  # with so few columns missing, branching is cheaper than a tuned bound
POOL = 200_000  # with this many nodes waiting at one depth, the search goes depth first
OVERFILL = 1.2  # a pool is cut down only once it is this many times too large, since that sorts it
PLANNED_SHARE, LARGEST_SHARE = 0.6, 0.8  # of the time left, for any one depth


class Sweep:
    """One pass down the tree, with at most `width` nodes a depth."""

    def __init__(
        self, space: Rectangular, level: float, width: float, budget: Budget, pace: float = 0
    ) -> None:
        self.space, self.level, self.budget = space, level, budget
        self.upper = math.inf  # what has been proved so far
        self._width, self._earlier_pace = width, pace
        self._began, self._bounded = budget.elapsed, 0

    def violators(self, count: int) -> Indices:
        """Blocks above the level, until there are `count`. If none, `upper` falls to the level."""
        found = np.empty((0, self.space.k + self.space.q), dtype=np.intp)
        for sets in self._leaves(np.empty((1, 0), dtype=np.intp), np.array([np.inf]), True):
            for blocks in _completions(self.space, sets, self.level):
                found = np.vstack([found, blocks])
                if len(found) >= count or self.budget.exhausted():
                    return found
            if len(found):
                return found
        if not self.budget.exhausted():
            self.upper = min(self.upper, self.level)
        return found

    def _leaves(self, parents: Indices, ceilings: Array, whole: bool) -> Iterator[Indices]:
        """The sets of k rows below `parents` that no bound rules out.

        `ceilings` are the parents' bounds, highest first. `whole` says that no other node is open.
        """
        if not len(parents):
            return
        if whole:
            self.upper = min(self.upper, float(ceilings[0]))
        if parents.shape[1] == self.space.k:
            yield parents
            return
        pool: list[tuple[Indices, Array]] = []
        waiting = 0
        for sets in self._children(parents, ceilings):
            if self.budget.exhausted():
                return
            bounds = leading_bounds(self.space, sets, self.level)
            self._bounded += len(sets)
            pool.append((sets[bounds > self.level], bounds[bounds > self.level]))
            waiting += len(pool[-1][0])
            if waiting > min(OVERFILL * self._room(), POOL):
                pool = [self._highest(pool)]
                waiting = len(pool[0][0])
            if waiting > POOL:
                yield from self._leaves(*pool.pop(), False)
                waiting, whole = 0, False
        if waiting:
            yield from self._leaves(*self._highest(pool), whole)

    @property
    def seconds(self) -> float:
        return max(self.budget.elapsed - self._began, 1e-6)

    def pace(self) -> float:
        """About how many nodes were expanded each second."""
        return self._bounded / len(self.space.matrix) / self.seconds

    def _room(self) -> float:
        """How many nodes the next depth has time for. The slow nodes come first: be hopeful."""
        pace = max(self.pace(), self._earlier_pace)
        return min(self._width, PLANNED_SHARE * self.budget.search_remaining * pace + 1)

    def _highest(self, pool: list[tuple[Indices, Array]]) -> tuple[Indices, Array]:
        """The nodes there is room for, highest first. The level rises to cover the others."""
        sets, bounds = map(np.concatenate, zip(*pool, strict=True))
        order = np.argsort(-bounds, kind="stable")
        if len(order) > (room := self._room()):
            self.level = max(self.level, float(bounds[order[int(room)]]))
        order = order[bounds[order] > self.level]
        return sets[order], bounds[order]

    def _children(self, parents: Indices, ceilings: Array) -> Iterator[Indices]:
        """Each child once, in batches. If sets of k rows are fewer, all of those instead."""
        (m, n), (count, r), k = self.space.matrix.shape, parents.shape, self.space.k
        size = _batch_size(r + 1, n)
        if math.comb(m, k) <= count * (m - r) * (k - r):
            yield from subsets(m, k, _batch_size(k, n))
            return
        if r == 0:
            yield from subsets(m, 1, size)
            return
        # A set has several parents, and only the first may produce it. Any two of them differ
        # in one row, so file each parent under its stems: itself without one row.
        others = np.nonzero(~np.eye(r, dtype=bool))[1]
        stems = classes(parents[:, others].reshape(count * r, r - 1))
        owners = sp.csr_array((np.arange(count).repeat(r) + 1, (stems, parents.ravel())))
        reserve = (1 - LARGEST_SHARE) * self.budget.search_remaining
        step = max(4 * size // m, 1)
        for start in range(0, count, step):
            if self.budget.search_remaining < reserve:
                self.level = max(self.level, float(ceilings[start]))
            if ceilings[start] <= self.level:
                return
            kin = owners[stems[start * r : (start + step) * r]].tocoo()
            earlier = kin.data - 1 <= start + kin.row // r
            new = np.ones((kin.shape[0] // r, m), dtype=bool)
            new[kin.row[earlier] // r, kin.col[earlier]] = False
            parent, row = np.nonzero(new)
            sets = np.sort(np.column_stack([parents[start + parent], row]), axis=1)
            for first in range(0, len(sets), size):
                yield sets[first : first + size]


def _completions(space: Rectangular, sets: Indices, level: float) -> Iterator[Indices]:
    """Blocks above `level` on these full sets of rows, in short steps that may yield none."""
    step = _batch_size(space.k, space.matrix.shape[1])
    for start in range(0, len(sets), step):
        yield from _choose_columns(space, sets[start : start + step], level)


def _choose_columns(space: Rectangular, sets: Indices, level: float) -> Iterator[Indices]:
    # A node holds (level² I - G)^(-1/2) times the columns still on offer, the others being
    # zero, where G = Σ ccᵀ over the columns taken. More columns break the level exactly when
    # their images have a spectral norm above 1. Each node takes its longest column, or not.
    q, offered = space.q, space.matrix[sets] / level
    size = _batch_size(*offered.shape[1:])
    taken: Mask = np.zeros((len(sets), offered.shape[2]), dtype=bool)
    stack = [(sets, offered, taken)]
    while stack:
        sets, offered, taken = stack.pop()
        while stack and len(sets) + len(stack[-1][0]) <= size:
            merged: Iterator[Any] = zip((sets, offered, taken), stack.pop(), strict=True)
            sets, offered, taken = map(np.concatenate, merged)
        energy = np.einsum("nij,nij->nj", offered, offered)
        ranked = np.sort(energy, axis=1)[:, : -q - 1 : -1]
        above = ranked[:, 0] >= 1
        columns = largest(np.where(taken[above], np.inf, energy[above]), q)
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


def _batch_size(rows: int, columns: int) -> int:
    """How many small matrices to treat together: enough to be fast, few enough to stop soon."""
    return max(BATCH // (rows * (columns + 20 * rows)), 1)
