"""Find blocks of large value quickly, with no proof."""

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.budget import Budget
from cvxnorms.norms.submatrix_search.index_sets import distinct
from cvxnorms.norms.submatrix_search.spaces import Space
from cvxnorms.solving.blocks import block_keys
from cvxnorms.tolerances import NOISE

WALKERS = 20  # the best seeds, from which a walk always sets out
SHORT_WALK, LONG_WALK = 2, 12  # steps without progress; a long walk is cheap beside a hard proof


def ranked(space: Space, blocks: Indices) -> tuple[Indices, Array]:
    """The distinct blocks and their values, best first."""
    blocks = blocks[distinct(blocks)]
    values = space.values(blocks)
    order = np.argsort(-values, kind="stable")
    return blocks[order], values[order]


def origins(space: Space, level: float, count: int) -> Indices:
    """The best seeds, and `count` that are diverse."""
    blocks, values = ranked(space, space.seeds)
    return np.vstack([blocks[:WALKERS], diverse(space, blocks, values, level, count)[0]])


def diverse(
    space: Space, blocks: Indices, values: Array, level: float, count: int
) -> tuple[Indices, Array]:
    """Up to `count` of these distinct blocks, best first. Those above `level` have priority.

    Near copies of one violator would all be cut off by the same step of a solver. So each next
    pick has the most violation times indices that it does not share with its nearest earlier pick.
    """
    order = np.argsort(-values, kind="stable")
    above = order[values[order] > level]
    if len(above) > count:
        members, violations = blocks[above] + space.offsets, values[above] - level
        distances = np.full(len(above), blocks.shape[1])
        for _ in range(count):
            outside = np.ones(members.max() + 1, dtype=bool)
            left = np.flatnonzero(distances)
            outside[members[left[np.argmax(violations[left] * distances[left])]]] = False
            distances = np.minimum(distances, outside[members].sum(axis=1))
        order = above[distances == 0]
    return blocks[order[:count]], values[order[:count]]


def walk(
    space: Space, blocks: Indices, level: float, count: int, patience: int, budget: Budget
) -> tuple[Indices, Array]:
    """Tabu search by swaps from each of `blocks`, and the `count` most useful blocks met.

    A walker goes to its best unvisited neighbour, even downhill, and retires after `patience`
    steps without a record of its own.
    """
    blocks, records = ranked(space, blocks)
    known = dict(zip(block_keys(blocks), records.tolist(), strict=True))
    visited, met, places = set(known), list(blocks), blocks.copy()
    walkers, idle = np.arange(len(blocks)), np.zeros(len(blocks), dtype=int)
    while len(walkers):
        around = space.neighbours(places[walkers])
        options, swaps = around.reshape(-1, around.shape[2]), around.shape[1]
        keys = block_keys(options)
        # Walkers stay near each other and near their own past, so many neighbours are known.
        if new := {key: place for place, key in enumerate(keys) if key not in known}:
            known.update(zip(new, space.values(options[[*new.values()]]).tolist(), strict=True))
        idle += 1
        for first, walker in zip(range(0, len(keys), swaps), walkers, strict=True):
            if unvisited := [i for i in range(first, first + swaps) if keys[i] not in visited]:
                best = max(unvisited, key=lambda i: known[keys[i]])
                visited.add(keys[best])
                met.append(options[best])
                places[walker], value = options[best], known[keys[best]]
                if value > records[walker] + NOISE * abs(records[walker]):
                    records[walker], idle[walker] = value, 0
        walkers = np.flatnonzero(idle < patience)
        if budget.exhausted() and not budget.remaining:  # only the user's limit stops a walk
            break
    blocks = np.array(met)
    return diverse(
        space, blocks, np.array([known[key] for key in block_keys(blocks)]), level, count
    )
