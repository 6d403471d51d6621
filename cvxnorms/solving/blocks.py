"""Norms that are the cheapest way to write x as a sum of pieces, each on one block."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.conic.form import Form
from cvxnorms.errors import TooLargeError
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.tolerances import NOISE

MAX_BLOCKS = 20_000
# A solver keeps a dense matrix of this many entries, in all, for the cones.
MAX_ENTRIES = 40_000_000

# One block to a row: a number, a list of indices, or an atom itself.
Chosen = NDArray[Any]


class Found(NamedTuple):
    """The best blocks found for u, best first, and a true upper bound on the dual norm of u."""

    blocks: Chosen
    values: Array
    upper: float


class Blocks(ABC):
    """The blocks of one norm at one shape. A block's value at u is its best atom's ⟨a, u⟩."""

    count: float
    limit: float = np.inf
    accuracy = NOISE  # of the blocks' values, relative
    none: Chosen = np.empty(0, dtype=np.intp)
    ways_forward = "Use cvxnorms.solve(problem), which needs only the useful blocks"

    def every(self) -> Chosen:
        return np.arange(int(self.count))

    @abstractmethod
    def form(self, chosen: Chosen) -> Form:
        """The conic form on some blocks. Each has as many non-zero costs, block after block."""

    @abstractmethod
    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        """Up to `count` blocks. To `prove` is to find one above `threshold`, or show none is."""

    @abstractmethod
    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        """The dual norm of u, with the best atom as the lower witness."""

    @abstractmethod
    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        """The terms that the latent variables of `form(chosen)` describe."""

    def full_form(self) -> Form:
        if self.count > self.limit:
            count = "infinitely many" if self.count == np.inf else _readable(int(self.count))
            raise TooLargeError(
                f"Written out in full this norm has {count} blocks, and a plain solve() takes at "
                f"most {self.limit:,.0f} of their size. {self.ways_forward}."
            )
        return self.form(self.every())


class ListedBlocks(Blocks):
    """Blocks that are few enough to price all at once."""

    @abstractmethod
    def values(self, u: Array) -> Array:
        """The value of each block."""

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        values = self.values(u)
        best = np.argsort(-values, kind="stable")[:count]
        return Found(best, values[best], float(values.max(initial=0)))


class Polar(NamedTuple):
    """The dual of a block norm: one constraint to a block."""

    blocks: Blocks


def most_blocks(side: int) -> int:
    """The limit on blocks that each take a PSD cone of this side."""
    return min(MAX_BLOCKS, max(MAX_ENTRIES // (side * (side + 1) // 2) ** 2, 1))


def _readable(count: int) -> str:
    return f"{count:,}" if count < 10**18 else f"over 1e{int((count.bit_length() - 1) * 0.30102)}"
