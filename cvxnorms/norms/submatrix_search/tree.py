"""Branch and bound on the question "is level·I − M positive definite on every admissible block?".

A block has a quota of the indices before `split`, and a quota of those after. For principal blocks
M is the matrix itself, and the second quota is 0. For rectangles M is [[0, Y], [Yᵀ, 0]].

Each branch takes one index or leaves it out. The indices taken are eliminated, as in Cholesky's
method, which keeps their signs exactly. The rest are bounded by `dominance`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from cvxnorms.arrays import Array, Indices
from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search.dominance import Part, Scaling, dominant, screen

RESERVE = 0.25  # of the time, kept for weaker claims in case the proof does not finish
TRIAL_SHARE = 0.5  # of the time left, for each weaker claim
TRIAL_STEP = 0.25  # of the gap. The work grows exponentially as a claim falls, so bisect unevenly.
PROGRESS = 0.9  # screening is repeated while it cuts the indices, or the gap, below this share
FEW_SPARE = 2  # with at most this many free indices to a place, try to take them all
EXTRA_NODES = 50  # spent on further violators after the first, besides as many as that one took


class Node(NamedTuple):
    """The blocks that hold all of `taken`, and otherwise only indices in `free`, which ascend."""

    taken: tuple[int, ...]
    free: Indices
    scaling: Scaling

    def on(self, kept: NDArray[np.bool_]) -> Node:
        return Node(self.taken, self.free[kept], self.scaling.on(kept))


class Tree:
    """One search for blocks above `level`. A node closed at one level is closed at all higher."""

    def __init__(
        self,
        matrix: Array,
        split: int,
        quotas: tuple[int, int],
        level: float,
        upper: float,
        budget: Budget,
    ) -> None:
        self.matrix, self.split, self.quotas = matrix, split, quotas
        self.level, self.budget = level, budget
        self.upper = upper  # what has been proved so far
        self.visits = 0
        self._violators: list[Indices] = []
        self._root = self._screened(Node((), np.arange(len(matrix)), Scaling.uniform(len(matrix))))

    def violators(self, count: int) -> Indices:
        """Up to `count` blocks above the level. If none, `upper` falls as far as time allows."""
        budget, low = self.budget, self.level
        deadline = budget.elapsed + (1 - RESERVE) * budget.search_remaining
        frontier = self._explore([self._root], low, count, deadline)
        if not frontier and not self._violators:
            self.upper = min(self.upper, low)
        # Bisect between the level at which the closed nodes were closed, and the bound.
        while self.upper > self.level and not self._violators and not budget.exhausted():
            trial = self.upper - TRIAL_STEP * (self.upper - low)
            deadline = budget.elapsed + TRIAL_SHARE * budget.search_remaining
            left = self._explore(frontier, trial, count, deadline)
            if left or self._violators:
                frontier, low = left, trial
            else:
                self.upper = trial
        return np.array(self._violators, dtype=np.intp).reshape(-1, sum(self.quotas))

    def reaches(self, claim: float, seconds: float) -> bool:
        """Whether so many seconds suffice to prove this weaker claim, or to find a violator."""
        frontier = [self._root] if self.upper > claim else []
        left = self._explore(frontier, claim, 1, self.budget.elapsed + seconds)
        return not left or bool(self._violators)

    def _screened(self, root: Node) -> Node:
        """The root without the indices that no violator holds."""
        gap = math.inf
        while parts := self._parts(root):
            A = self._submatrix(root.free)
            slack = self.level - A.diagonal()
            if slack.min() <= 0:  # the first visit finds the violator
                break
            kept, shift, scaling = screen(_couplings(A), slack, parts, root.scaling)
            self.upper = min(self.upper, self.level + max(shift, 0))
            root = root._replace(scaling=scaling).on(kept)
            if (kept.mean() >= PROGRESS and shift >= PROGRESS * gap) or self.budget.exhausted():
                break
            gap = shift
        return root

    def _explore(
        self, frontier: list[Node], level: float, count: int, deadline: float
    ) -> list[Node]:
        """Go depth first until the budget's `deadline`. Returns the nodes still open."""
        stack, last_visit = list(frontier), math.inf
        while stack and self.visits < last_visit and len(self._violators) < count:
            if self.budget.exhausted() or self.budget.elapsed > deadline:
                break
            known = len(self._violators)
            stack += self._children(stack.pop(), level)
            self.visits += 1
            if len(self._violators) > known:
                last_visit = min(last_visit, 2 * self.visits + EXTRA_NODES)
                # The shallowest node has least in common with the block just found.
                stack.sort(key=lambda node: -len(node.taken))
        return stack

    def _children(self, node: Node, level: float) -> list[Node]:
        """No nodes if this one is closed or holds a violator, and otherwise its two halves."""
        if not (parts := self._parts(node)):
            return []
        if (factor := self._eliminated(node, level)) is None:
            self._violators.append(self._completed(node, node.taken[-1]))
            return []
        slack = level - self.matrix.diagonal()[node.free] - np.einsum("ij,ij->j", factor, factor)
        if slack.min() <= 0:
            self._violators.append(self._completed(node, int(node.free[slack.argmin()])))
            return []
        missing = sum(part.quota for part in parts)
        if missing == 1:
            return []
        complement = self._submatrix(node.free)
        complement += factor.T @ factor
        if len(slack) <= FEW_SPARE * missing and _is_below(complement, level):
            return []
        A = _couplings(complement)
        if missing == 2 and _pairs_are_definite(A, slack, parts):
            return []
        closed, scaling = dominant(A, slack, parts, node.scaling)
        if closed:
            return []
        best = int(np.argmax(scaling.weights * np.sqrt(slack)))
        without = node._replace(scaling=scaling).on(np.arange(len(slack)) != best)
        taken = (*node.taken, int(node.free[best]))
        room = np.where(without.free < self.split, *self._missing(taken))
        return [without, without._replace(taken=taken).on(room > 0)]

    def _missing(self, taken: tuple[int, ...]) -> tuple[int, int]:
        before = sum(index < self.split for index in taken)
        return self.quotas[0] - before, self.quotas[1] - (len(taken) - before)

    def _parts(self, node: Node) -> list[Part]:
        """The parts with a quota left to fill, or none if the free indices cannot fill them."""
        middle = int(node.free.searchsorted(self.split))
        places = slice(0, middle), slice(middle, len(node.free))
        parts = list(map(Part, range(2), places, self._missing(node.taken), strict=True))
        if any(where.stop - where.start < quota for _, where, quota in parts):
            return []
        return [part for part in parts if part.quota]

    def _submatrix(self, indices: Indices) -> Array:
        if len(indices) == len(self.matrix):
            return self.matrix.copy()
        return self.matrix.take(indices, axis=0).take(indices, axis=1)

    def _eliminated(self, node: Node, level: float) -> Array | None:
        """V, such that the Schur complement on the free indices is level·I − M − VᵀV.

        None if the indices taken reach the level, which rounding may have hidden from the parent.
        """
        if not node.taken:
            return np.zeros((0, len(node.free)))
        rows = self.matrix.take(node.taken, axis=0)
        inner = level * np.eye(len(rows)) - rows.take(node.taken, axis=1)
        cholesky, failed = lapack.dpotrf(inner, lower=True)
        return None if failed else lapack.dtrtrs(cholesky, rows.take(node.free, 1), lower=True)[0]

    def _completed(self, node: Node, last: int) -> Indices:
        """A whole block around the indices taken and `last`. By interlacing it is no lower."""
        merit = np.zeros(len(self.matrix))
        merit[node.free] = node.scaling.weights
        merit[[*node.taken, last]] = np.inf
        before = np.argsort(-merit[: self.split])[: self.quotas[0]]
        after = np.argsort(-merit[self.split :])[: self.quotas[1]]
        return np.concatenate([np.sort(before), np.sort(after)])


def _couplings(matrix: Array) -> Array:
    """The magnitudes off the diagonal, in place."""
    np.fill_diagonal(matrix, 0)
    return np.abs(matrix, out=matrix)


def _pairs_are_definite(A: Array, slack: Array, parts: list[Part]) -> bool:
    """The exact test, when two indices are missing: one of each part, or two of the only one."""
    rows, columns = parts[0].where, parts[-1].where
    return bool(np.all(A[rows, columns] ** 2 < slack[rows, None] * slack[columns]))


def _is_below(matrix: Array, level: float) -> bool:
    return bool(lapack.dpotrf(level * np.eye(len(matrix)) - matrix)[1] == 0)
