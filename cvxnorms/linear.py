"""Linear maps on flat vectors, as sums of chains of simple steps. They hold the data as given.

A cone program would copy a design matrix, once for each column of a matrix variable.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices

# Copying more than this share of a matrix's columns saves too little time for its memory.
MOST_COPIED = 0.7

Transform = Callable[[Any], Any]


class Take(NamedTuple):
    """v ↦ v[index], for v of length `size`."""

    picks: Indices
    size: int

    def apply(self, v: Array) -> Array:
        return v[self.picks]

    def adjoint(self, v: Array) -> Array:
        return Put(*self).apply(v)


class Put(NamedTuple):
    """The adjoint of `Take`: each entry is added at its place."""

    places: Indices
    size: int

    def apply(self, v: Array) -> Array:
        return np.bincount(self.places, v, self.size).astype(float, copy=False)

    def adjoint(self, v: Array) -> Array:
        return v[self.places]


class Scale(NamedTuple):
    """By one number, or by one for each entry."""

    factors: Array | float

    def apply(self, v: Array) -> Array:
        return self.factors * v

    def adjoint(self, v: Array) -> Array:
        return self.factors * v


class Product(NamedTuple):
    """V ↦ matrix @ V, where V has `width` columns and is stored row by row."""

    matrix: Array | sp.csc_array
    width: int = 1

    def apply(self, v: Array) -> Array:
        return (
            self.matrix @ v
            if self.width == 1
            else (self.matrix @ v.reshape(-1, self.width)).ravel()
        )

    def adjoint(self, v: Array) -> Array:
        return Product(self.matrix.T, self.width).apply(v)


Step = Take | Put | Scale | Product
Chain = tuple[Step, ...]


class LinearMap(NamedTuple):
    """The sum of its chains, each applied from the first step on. `shape` is (outputs, inputs)."""

    chains: tuple[Chain, ...]
    shape: tuple[int, int]

    @classmethod
    def stack(cls, maps: Sequence[LinearMap]) -> LinearMap:
        ends = np.cumsum([part.shape[0] for part in maps])
        placed = [
            part.then(Put(np.arange(end - part.shape[0], end), ends[-1]), size=ends[-1])
            for part, end in zip(maps, ends, strict=True)
        ]
        return cls(tuple(chain for part in placed for chain in part.chains), placed[0].shape)

    def apply(self, v: Array) -> Array:
        total = None
        for chain in self.chains:
            image = v
            for step in chain:
                image = step.apply(image)
            total = image if total is None else total + image
        return np.zeros(self.shape[0]) if total is None else total

    def adjoint(self, v: Array) -> Array:
        total = None
        for chain in self.chains:
            image = v
            for step in reversed(chain):
                image = step.adjoint(image)
            total = image if total is None else total + image
        return np.zeros(self.shape[1]) if total is None else total

    def then(self, *steps: Step, size: int) -> LinearMap:
        """This map, and then steps that give `size` outputs."""
        return LinearMap(tuple(_joined(*c, *steps) for c in self.chains), (size, self.shape[1]))

    def after(self, *steps: Step, size: int) -> LinearMap:
        """Steps that take `size` inputs, and then this map."""
        return LinearMap(tuple(_joined(*steps, *c) for c in self.chains), (self.shape[0], size))

    def columns(self, kept: Indices) -> LinearMap:
        """The map on these inputs alone, in rising order. Only the data that they meet is read."""
        chains = (_restricted(chain, kept, self.shape[1]) for chain in self.chains)
        return LinearMap(tuple(c for c in chains if c is not None), (self.shape[0], kept.size))

    def entrywise(self, transform: Transform) -> LinearMap:
        """With abs, say, applied to every coefficient of every step."""
        chains = (tuple(_transformed(step, transform) for step in c) for c in self.chains)
        return LinearMap(tuple(chains), self.shape)


def _joined(*steps: Step) -> Chain:
    """The same chain, with neighbours of one kind merged and with no step that does nothing."""
    chain: list[Step] = []
    for step in steps:
        if chain and isinstance(step, Take) and isinstance(last := chain[-1], Take):
            chain[-1:], step = [], Take(last.picks[step.picks], last.size)
        elif chain and isinstance(step, Put) and isinstance(last := chain[-1], Put):
            chain[-1:], step = [], Put(step.places[last.places], step.size)
        elif chain and isinstance(step, Scale) and isinstance(last := chain[-1], Scale):
            chain[-1:], step = [], Scale(last.factors * step.factors)
        if not _is_identity(step):
            chain.append(step)
    return tuple(chain)


def _is_identity(step: Step) -> bool:
    if isinstance(step, Take | Put):
        return len(step[0]) == step.size and bool((step[0] == np.arange(step.size)).all())
    return isinstance(step, Scale) and bool(np.all(step.factors == 1))


def _restricted(chain: Chain, live: Indices, size: int) -> Chain | None:
    """Follows the entries that can be non-zero, until they meet a sum. None if there are none."""
    head: list[Step] = []
    for number, step in enumerate(chain):
        if not live.size:
            return None
        if isinstance(step, Scale):
            head.append(
                Scale(step.factors[live] if isinstance(step.factors, np.ndarray) else step.factors)
            )
        elif isinstance(step, Take):
            position = np.full(step.size, -1)
            position[live] = np.arange(live.size)
            picks, inputs = position[step.picks], live.size
            live, size = np.flatnonzero(picks >= 0), picks.size
            head.append(Take(picks[live], inputs))
        elif isinstance(step, Put):
            outputs, places = np.unique(step.places[live], return_inverse=True)
            live, size = outputs, step.size
            head.append(Put(places, live.size))
        else:
            (rows, offsets), width = np.divmod(live, step.width), step.width
            used, places = np.unique(rows, return_inverse=True)
            if used.size > MOST_COPIED * step.matrix.shape[1]:
                return _joined(*head, Put(live, size), *chain[number:])
            narrow = Product(step.matrix[:, used], width)
            return _joined(
                *head,
                Put(places * width + offsets, used.size * width),
                narrow,
                *chain[number + 1 :],
            )
    return _joined(*head, Put(live, size)) if live.size else None


def _transformed(step: Step, transform: Transform) -> Step:
    if isinstance(step, Scale):
        return Scale(transform(step.factors))
    return Product(transform(step.matrix), step.width) if isinstance(step, Product) else step
