"""Choose how to show that no block exceeds a level.

Principal blocks always go to `tree`. A rectangle can also be bounded through its leading rows,
which keeps the signs of all the columns. That is far stronger on noise and when few rows are to
be chosen, and far weaker for large blocks of a matrix with a few strong directions.
"""

import math

import numpy as np

from cvxnorms.arrays import Indices
from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search.leading_rows import BATCH, Sweep
from cvxnorms.norms.submatrix_search.local_search import LONG_WALK, walk
from cvxnorms.norms.submatrix_search.spaces import Principal, Rectangular, Space
from cvxnorms.norms.submatrix_search.tree import Tree

SQUARE_LIMIT = 2000  # the longest side of a square matrix that is formed from a rectangular one
EASY_GAP = 0.15  # a tree whose first bound is this near the level ends sooner than a long walk
FIRST_WIDTH = 100  # nodes a depth in the first sweep, which finds the violators that are easy
ABOVE_NOISE = 1.3  # a spectral norm this many times that of noise shows a strong direction


def prove_level(
    space: Space, level: float, starts: Indices, count: int, budget: Budget
) -> tuple[Indices, float]:
    """Some blocks above `level`, if any are met, and a bound on all blocks."""
    # After one large array has been freed, glibc keeps smaller ones mapped from node to node.
    # That saves page faults worth up to half of the time.
    np.empty(6 * BATCH)
    if isinstance(space, Principal):
        return _principal(space, level, starts, count, budget)
    return _rectangular(space, level, starts, count, budget)


def _principal(
    space: Principal, level: float, starts: Indices, count: int, budget: Budget
) -> tuple[Indices, float]:
    tree = Tree(space.matrix, len(space.matrix), (space.k, 0), level, space.ceiling, budget)
    hard = tree.upper - level > EASY_GAP * abs(level)
    if hard and len(blocks := _long_walk(space, level, starts, count, budget)):
        return blocks, tree.upper
    return tree.violators(count), tree.upper


def _rectangular(
    space: Rectangular, level: float, starts: Indices, count: int, budget: Budget
) -> tuple[Indices, float]:
    if len(blocks := _long_walk(space, level, starts, count, budget)):
        return blocks, space.ceiling
    sweep = Sweep(space, level, FIRST_WIDTH, budget)
    blocks, upper = sweep.violators(count), min(space.ceiling, sweep.upper)
    if len(blocks) or upper <= level:
        return blocks, upper
    pace, seconds, (m, n) = sweep.pace(), sweep.seconds, space.matrix.shape
    if m + n <= SQUARE_LIMIT and _has_strong_direction(space):
        symmetric = np.block([[np.zeros((m, m)), space.matrix], [space.matrix.T, np.zeros((n, n))]])
        tree = Tree(symmetric, m, (space.k, space.q), level, space.ceiling, budget)
        if tree.reaches(upper, seconds):  # the faster to that bound is the faster to the end
            return tree.violators(count), min(upper, tree.upper)
    while not len(blocks) and upper > level and not budget.exhausted():
        sweep = Sweep(space, level, math.inf, budget, pace)
        blocks, upper, pace = sweep.violators(count), min(upper, sweep.upper), sweep.pace()
    return blocks, upper


def _long_walk(space: Space, level: float, starts: Indices, count: int, budget: Budget) -> Indices:
    blocks, values = walk(space, starts, level, count, LONG_WALK, budget)
    return blocks[values > level]


def _has_strong_direction(space: Rectangular) -> bool:
    """Independent entries of mean 0 and this size would have a norm near (√m + √n) times it."""
    (m, n), size = space.matrix.shape, math.sqrt(np.mean(space.matrix**2))
    return space.spectral_norm > ABOVE_NOISE * (math.sqrt(m) + math.sqrt(n)) * size
