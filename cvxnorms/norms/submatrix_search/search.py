"""Find the submatrices of largest norm, or prove that none exceeds a threshold."""

import math
from collections.abc import Callable

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search.spaces import Principal, Rectangular, Space, classes
from cvxnorms.norms.submatrix_search.tree import prove_level
from cvxnorms.solving.blocks import Found

ENUMERATED = 500  # this many blocks are valued faster than they are searched
GRAM_LIMIT = 2000  # the most columns whose Gram matrix is formed
WALKERS = 20
SHORT_WALK, LONG_WALK = 2, 12  # steps without progress; a long walk is cheap beside a proof
ROUNDING = 2e-13
OPTIMALITY_GAP = 5e-11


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

    The local search sets out from `starts`, among other places. With `prove`, either a block
    exceeds `threshold`, or `upper` is at most `threshold`, or the budget is exhausted.
    `upper` holds up to rounding: 2e-13 of itself plus 1e-15 of the matrix's Frobenius norm.
    """
    starts = np.asarray(starts, dtype=np.intp).reshape(-1, k + q)
    if math.comb(Y.shape[0], k) > math.comb(Y.shape[1], q):  # branch on the side with fewer sets
        found = best_submatrices(Y.T, q, k, threshold, count, np.roll(starts, q, 1), budget, prove)
        return found._replace(blocks=np.roll(found.blocks, k, 1))
    unit = _unit(Y)
    if q < k == len(Y) and Y.shape[1] <= GRAM_LIMIT:  # with all rows in, this is sparse PCA
        gram, level = (Y / unit).T @ (Y / unit), float(threshold) / unit
        square = math.nextafter(level * level, math.inf)  # the last square with this root
        square = square if math.sqrt(square) <= level else level * level
        found = best_principal(gram, q, square, count, starts[:, k:], budget, prove)
        blocks = np.hstack([np.tile(np.arange(k), (len(found.blocks), 1)), found.blocks])
        return Found(blocks, np.sqrt(found.values) * unit, math.sqrt(found.upper) * unit)
    return _search(Rectangular(Y / unit, k, q), unit, threshold, count, starts, budget, prove)


def best_principal(
    S: Array, k: int, threshold: float, count: int, starts: Indices, budget: Budget, prove: bool
) -> Found:
    """Like `best_submatrices`, for the largest eigenvalues of principal blocks of a symmetric S."""
    starts = np.asarray(starts, dtype=np.intp).reshape(-1, k)
    unit = _unit(S)
    space = Principal((S / unit + S.T / unit) / 2, k)
    return _search(space, unit, threshold, count, starts, budget, prove)


def largest_submatrix(Y: Array, k: int, q: int, budget: Budget) -> Found:
    """The k × q block of largest spectral norm, to 1e-10 unless the budget is exhausted."""
    return _maximise(
        lambda level, starts, prove: best_submatrices(Y, k, q, level, 1, starts, budget, prove)
    )


def largest_principal(S: Array, k: int, budget: Budget) -> Found:
    """The principal block of largest eigenvalue, to 1e-10 unless the budget is exhausted."""
    return _maximise(
        lambda level, starts, prove: best_principal(S, k, level, 1, starts, budget, prove)
    )


def _maximise(search: Callable[[float, Indices, bool], Found]) -> Found:
    """Raise the threshold to just above the best value, until nothing exceeds it."""
    found = search(0.0, np.empty(0, dtype=np.intp), False)
    while found.upper > (level := found.values[0] + OPTIMALITY_GAP * abs(found.values[0])):
        better = search(level, found.blocks, True)
        found = better._replace(upper=min(better.upper, found.upper))
        if found.values[0] <= level:
            break
    return found


def _unit(matrix: Array) -> float:
    """A power of two near the largest entry: dividing by it is exact, and squares stay finite."""
    return math.ldexp(0.5, math.frexp(np.abs(matrix).max())[1])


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
        blocks, values = _ranked(space, space.everything())
        return Found(blocks[:count], values[:count] * unit, float(values[0] * unit))
    origins = np.vstack([_ranked(space, space.seeds())[0][:WALKERS], starts])
    blocks, values = _walk(space, origins, level, count, SHORT_WALK, budget)
    upper = space.ceiling()
    # Ties at the threshold could never be pruned without a margin for rounding.
    margin = ROUNDING * abs(level) + 1e-15 * float(np.linalg.norm(space.matrix))
    must_search = prove and upper > level + margin
    if must_search and values[0] <= level:
        blocks, values = _walk(space, origins, level, count, LONG_WALK, budget)
    if must_search and values[0] <= level:
        violators, upper = prove_level(space, level + margin, upper, count, budget)
        if len(violators):
            blocks, values = _walk(space, violators[:count], level, count, LONG_WALK, budget)
    if values[0] <= level and upper <= level + margin:
        upper = min(upper, level)
    return Found(blocks, values * unit, float(max(upper, values[0]) * unit))


def _ranked(space: Space, blocks: Indices) -> tuple[Indices, Array]:
    blocks = blocks[np.unique(classes(blocks), return_index=True)[1]]
    values = space.values(blocks)
    order = np.argsort(-values, kind="stable")
    return blocks[order], values[order]


def _walk(
    space: Space, blocks: Indices, level: float, count: int, patience: int, budget: Budget
) -> tuple[Indices, Array]:
    """Tabu search by swaps from each of `blocks`, and the `count` blocks met that are most useful.

    A walker goes to its best unvisited neighbour, even downhill, and retires after `patience`
    steps without a record of its own.
    """
    blocks, records = _ranked(space, blocks)
    visited = {block.tobytes() for block in blocks}
    trails = [[(value, block)] for value, block in zip(records, blocks, strict=True)]
    walkers, idle = np.arange(len(blocks)), np.zeros(len(blocks), dtype=int)
    while len(walkers):
        around = space.neighbours(np.array([trails[walker][-1][1] for walker in walkers]))
        heights = space.values(around.reshape(-1, around.shape[2])).reshape(around.shape[:2])
        idle += 1
        for walker, options, values in zip(walkers, around, heights, strict=True):
            for best in np.argsort(-values):
                if (key := options[best].tobytes()) not in visited:
                    visited.add(key)
                    trails[walker].append((values[best], options[best]))
                    if values[best] > records[walker] + ROUNDING * abs(records[walker]):
                        records[walker], idle[walker] = values[best], 0
                    break
        walkers = np.flatnonzero(idle < patience)
        if budget.exhausted() and not budget.remaining:  # only the user's limit stops a walk
            break
    # Violators first, and among them each walker's best before anyone's second best, for variety.
    met = [
        ((value <= level, place * (value > level), -value), block)
        for trail in trails
        for place, (value, block) in enumerate(sorted(trail, key=lambda step: -step[0]))
    ]
    met.sort(key=lambda entry: entry[0])
    return _ranked(space, np.array([block for _, block in met[:count]]))
