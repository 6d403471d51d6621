"""Sets of indices, one to a row of an array."""

import itertools
from collections.abc import Iterator

import numpy as np

from cvxnorms.arrays import Array, Indices


def subsets(n: int, k: int, size: int) -> Iterator[Indices]:
    """All the k-subsets of range(n), `size` at a time."""
    stream = itertools.chain.from_iterable(itertools.combinations(range(n), k))
    while len(batch := np.fromiter(itertools.islice(stream, size * k), dtype=np.intp)):
        yield batch.reshape(-1, k)


def classes(sets: Indices) -> Indices:
    """A number for each row of `sets`, shared by equal rows only."""
    labels = np.zeros(len(sets), dtype=np.intp)
    base = int(sets.max(initial=0)) + 1
    for column in sets.T:
        if int(labels.max(initial=0)) * base > 2**62:
            labels = np.unique(labels, return_inverse=True)[1]
        labels = labels * base + column
    return np.unique(labels, return_inverse=True)[1]


def largest(scores: Array, count: int) -> Indices:
    """The places of the `count` largest scores along the last axis, in ascending order."""
    return np.sort(np.argpartition(-scores, count - 1, axis=-1)[..., :count], axis=-1)


def distinct(sets: Indices) -> Indices:
    """The place of the first of each group of equal rows."""
    rows = np.ascontiguousarray(sets).view(f"V{sets.itemsize * sets.shape[1]}")
    return np.unique(rows, return_index=True)[1]
