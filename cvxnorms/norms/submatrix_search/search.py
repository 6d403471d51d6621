"""Find the submatrices of largest norm, or prove that none exceeds a threshold."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cvxnorms.arrays import Array, Indices, binary_scale
from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search.local_search import (
    LONG_WALK,
    SHORT_WALK,
    origins,
    ranked,
    walk,
)
from cvxnorms.norms.submatrix_search.proofs import SQUARE_LIMIT, prove_level
from cvxnorms.norms.submatrix_search.spaces import Principal, Rectangular, Space
from cvxnorms.solving.blocks import Found
from cvxnorms.tolerances import NOISE, ROUNDING

ENUMERATED = 500  # this many blocks are valued faster than they are searched
OPTIMALITY_GAP = 5e-11  # half of the 1e-10 that a largest block is promised to

# The search of one matrix, which takes the last five arguments of `best_submatrices`.
Search = Callable[[float, int, Indices, Budget, bool], Found]


def best_submatrices(
    Y: Array,
    k: int,
    q: int,
    threshold: float,
    count: int,
    starts: Indices,
    budget: Budget,
    prove: bool,
) -> Found:
    """Between one and `count` k × q blocks of large spectral norm.

    Those above `threshold` come first, and are picked to differ from each other.
    The local search sets out from `starts`, among other places. With `prove`, either a block
    exceeds `threshold`, or `upper` is at most `threshold`, or the budget is exhausted.
    `upper` holds up to rounding: 2e-13 of itself plus 1e-15 of the matrix's Frobenius norm.
    """
    starts = np.asarray(starts, dtype=np.intp).reshape(-1, k + q)
    return _rectangular(Y, k, q)(threshold, count, starts, budget, prove)


def best_principal(
    S: Array, k: int, threshold: float, count: int, starts: Indices, budget: Budget, prove: bool
) -> Found:
    """Like `best_submatrices`, for the largest eigenvalues of principal blocks of a symmetric S."""
    starts = np.asarray(starts, dtype=np.intp).reshape(-1, k)
    return _principal(S, k)(threshold, count, starts, budget, prove)


def largest_submatrix(Y: Array, k: int, q: int, budget: Budget) -> Found:
    """The k × q block of largest spectral norm, to 1e-10 unless the budget is exhausted."""
    return _maximise(_rectangular(Y, k, q), k + q, budget)


def largest_principal(S: Array, k: int, budget: Budget) -> Found:
    """The principal block of largest eigenvalue, to 1e-10 unless the budget is exhausted."""
    return _maximise(_principal(S, k), k, budget)


def _rectangular(Y: Array, k: int, q: int) -> Search:
    if math.comb(Y.shape[0], k) > math.comb(Y.shape[1], q):  # branch on the side with fewer sets
        return partial(_transposed, _rectangular(Y.T, q, k), k)
    unit = _unit(Y)
    if q < k == len(Y) and Y.shape[1] <= SQUARE_LIMIT:  # with all rows in, this is sparse PCA
        return partial(_by_gram, _principal((Y / unit).T @ (Y / unit), q), unit, k)
    return partial(_search, Rectangular(Y / unit, k, q), unit)


def _principal(S: Array, k: int) -> Search:
    unit = _unit(S)
    half = S / unit / 2
    return partial(_search, Principal(half + half.T, k), unit)


def _transposed(
    search: Search,
    k: int,
    threshold: float,
    count: int,
    starts: Indices,
    budget: Budget,
    prove: bool,
) -> Found:
    found = search(threshold, count, np.roll(starts, -k, 1), budget, prove)
    return found._replace(blocks=np.roll(found.blocks, k, 1))


def _by_gram(
    search: Search,
    unit: float,
    k: int,
    threshold: float,
    count: int,
    starts: Indices,
    budget: Budget,
    prove: bool,
) -> Found:
    level = float(threshold) / unit
    square = math.nextafter(level * level, math.inf)  # the last square with this root
    square = square if math.sqrt(square) <= level else level * level
    found = search(square, count, starts[:, k:], budget, prove)
    blocks = np.hstack([np.tile(np.arange(k), (len(found.blocks), 1)), found.blocks])
    return Found(blocks, np.sqrt(found.values) * unit, math.sqrt(found.upper) * unit)


def _maximise(search: Search, width: int, budget: Budget) -> Found:
    """Raise the threshold to just above the best value, until nothing exceeds it."""
    found = search(0.0, 1, np.empty((0, width), dtype=np.intp), budget, False)
    while found.upper > (level := found.values[0] + OPTIMALITY_GAP * abs(found.values[0])):
        better = search(level, 1, found.blocks, budget, True)
        found = better._replace(upper=min(better.upper, found.upper))
        if found.values[0] <= level:
            break
    return found


def _unit(matrix: Array) -> float:
    """In this unit, squares stay finite."""
    return float(binary_scale(max(matrix.max(), -matrix.min())))


def _search(
    space: Space,
    unit: float,
    threshold: float,
    count: int,
    starts: Indices,
    budget: Budget,
    prove: bool,
) -> Found:
    level = float(threshold) / unit
    if space.size <= ENUMERATED:
        blocks, values = ranked(space, space.everything())
        return Found(blocks[:count], values[:count] * unit, float(values[0] * unit))
    starts = np.vstack([origins(space, level, count), starts])
    blocks, values = walk(space, starts, level, count, SHORT_WALK, budget)
    # Ties at the threshold could never be pruned without a margin for rounding.
    upper, beyond = space.ceiling, level + _rounding(space, level)
    if prove and upper > beyond and values[0] <= level:
        violators, upper = prove_level(space, beyond, starts, count, budget)
        if len(violators):
            blocks, values = walk(space, violators[:count], level, count, LONG_WALK, budget)
    proved, upper = values[0] <= level and upper <= beyond, upper + _rounding(space, upper)
    upper = min(upper, level) if proved else upper
    return Found(blocks, values * unit, float(max(upper, values[0]) * unit))


def _rounding(space: Space, value: float) -> float:
    """What a factorisation or a bound near this value can lose."""
    return 2 * NOISE * abs(value) + ROUNDING * float(np.linalg.norm(space.matrix))
