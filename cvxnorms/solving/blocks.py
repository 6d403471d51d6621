"""Norms that are the cheapest way to write x as a sum of pieces, each on one block."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from cvxnorms.arrays import Array, Indices, Shape, inf_norm
from cvxnorms.bridge.compiling import compile_piece
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.form import Form
from cvxnorms.errors import TooLargeError
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.pieces import Pieces
from cvxnorms.tolerances import NEGLIGIBLE, NOISE, VALUE_TOLERANCE

# Past this many small cones, a conic solve takes minutes.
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
    """The blocks of one norm at one shape. A block's value at u is its best atom's ⟨a, u⟩.

    Write `piece`, `search` and `dual_bounds`. A block is a number below `count`; or, given `width`,
    a row of that many integers, and then `every` must list them if `count` is within `limit`.
    """

    #: The most blocks that one conic solve is given.
    limit: float = MAX_BLOCKS
    #: The relative accuracy of the blocks' values.
    accuracy = NOISE
    ways_forward = "Use cvxnorms.solve(problem), which needs only the useful blocks"

    def __init__(self, shape: Shape, count: float, width: int | None = None) -> None:
        self.shape, self.count = shape, count
        self.none: Chosen = np.empty((0,) if width is None else (0, width), dtype=np.intp)

    def piece(self, block: Any) -> tuple[cp.Expression, cp.Expression, list[cp.Constraint]]:
        """A piece on one block, in fresh variables and shaped like x; its cost; and constraints."""
        raise TypeError(f"{type(self).__name__} must define piece(block).")

    @abstractmethod
    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        """Up to `count` blocks. To `prove` is to find one above `threshold`, or show none is."""

    @abstractmethod
    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        """The dual norm of u, with the best atom as the lower witness."""

    def every(self) -> Chosen:
        """All the blocks."""
        if self.none.ndim > 1:
            raise TypeError(
                f"{type(self).__name__} has {self.count} blocks, so it must define every() to list "
                "them. If they cannot be listed, give the count as math.inf."
            )
        return np.arange(int(self.count))

    def cones(self) -> frozenset[int]:
        """The kinds of cone in a piece, which must be the same for every block."""
        found = self.search(np.ones(self.shape), -math.inf, 1, self.none, Budget(), prove=False)
        return self.form(found.blocks[:1]).cones.present

    def form(self, chosen: Chosen) -> Form:
        """The conic form on some blocks. Each has as many non-zero costs, block after block.

        Override this and `decompose` in place of `piece` to write the matrices directly.
        """
        size, pieces = math.prod(self.shape), [self._compiled(block) for block in chosen]
        forms = [form for _, form in pieces]
        total = sp.hstack([sp.csr_array((size, 0)), *(matrix for matrix, _ in pieces)])
        rows = sp.block_diag([sp.csr_array((0, 0)), *(form.W for form in forms)])
        cost = np.concatenate([np.zeros(0), *(form.cost for form in forms)])
        cones = Cones.join([Cones.linear(NONNEG, 0), *(form.cones for form in forms)])
        return Form.of_pieces(sp.eye_array(size), total, rows, cost, cones)

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        """The terms that the latent variables of `form(chosen)` describe: one for each piece."""
        costs, pieces, first = np.zeros(len(chosen)), np.zeros((len(chosen), x.size)), 0
        for i, (matrix, form) in enumerate(map(self._compiled, chosen)):
            own = latent[first : first + form.cost.size]
            costs[i], pieces[i], first = form.cost @ own, matrix @ own, first + own.size
        used = costs > NEGLIGIBLE * costs.sum()
        found = Decomposition.of(costs[used], pieces[used] / costs[used, None], x.shape)
        free = ~used & (np.abs(pieces).max(axis=1) > VALUE_TOLERANCE * inf_norm(x))
        return replace(found, remainder=pieces[free].sum(axis=0).reshape(x.shape))

    def pieces(self, chosen: Chosen) -> Pieces | None:
        """The pieces on some blocks, for the proximal route, if their prox is a closed form."""
        return None

    @property
    def ignored(self) -> Indices:
        """The flat indices of x that cost nothing, and need no piece."""
        return np.zeros(0, dtype=np.intp)

    def full_form(self) -> Form:
        """The conic form on all the blocks."""
        if self.count == math.inf:
            raise TooLargeError(
                "This norm has no list of its atoms or blocks for a plain solve() to write out. "
                f"{self.ways_forward}."
            )
        if self.count > self.limit:
            raise TooLargeError(
                f"Written out in full this norm has {_readable(int(self.count))} blocks, and a "
                f"plain solve() takes at most {self.limit:,.0f} of their size. {self.ways_forward}."
            )
        return self.form(self.every())

    def _compiled(self, block: Any) -> tuple[sp.csr_array, Form]:
        key = block.tobytes()
        if key not in self._pieces:
            piece, cost, constraints = self.piece(block)
            if piece.shape != self.shape or not piece.is_affine():
                raise ValueError(
                    f"A piece must be affine and have the shape of x, {self.shape}, got {piece} of "
                    f"shape {piece.shape}. Multiply the block's variable by a selection matrix."
                )
            self._pieces[key] = compile_piece(piece, (cost, constraints))
        return self._pieces[key]

    @cached_property
    def _pieces(self) -> dict[bytes, tuple[sp.csr_array, Form]]:
        return {}


class ListedBlocks(Blocks):
    """Blocks that are few enough to price all at once. Write `values` in place of `search`."""

    limit = math.inf

    @abstractmethod
    def values(self, u: Array) -> Array:
        """The value of each block: the largest ⟨a, u⟩ over its pieces a of cost 1."""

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
    return (
        f"{count:,}"
        if count < 10**18
        else f"over 1e{int((count.bit_length() - 1) * math.log10(2))}"
    )


def block_keys(blocks: Chosen) -> list[bytes]:
    """Each block in a form that sets and dicts take."""
    return [block.tobytes() for block in blocks]
