"""The blocks of one norm that a solve is using, and the pricing of those that it leaves out."""

import math
from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.budget import Budget
from cvxnorms.conic.form import Form
from cvxnorms.solving.blocks import Blocks, Chosen, ListedBlocks, Polar, block_keys

# With no more blocks than this, a working set saves nothing.
FEW_BLOCKS = 24
# A working set that holds this share of the blocks takes them all.
MOST_BLOCKS = 0.35
# A round's fixed cost, in latent variables. Once the rounds have cost as much as the whole form,
# the next one takes all of it.
ROUND_COST = 300
# The most blocks that enter in the first round. More may enter once most of those in use stay.
FIRST_BATCH, MOST_STAY = 10, 0.7
# A block that costs less than this share of the dearest one is not in use.
IDLE = 1e-6


class PrimalDual(NamedTuple):
    """A norm at a solution: f(x) ≤ t, with the dual point u and the multiplier of that bound.

    `latent` holds the variables of the norm's conic form on the `chosen` blocks.
    """

    x: Array
    t: float
    u: Array
    multiplier: float
    latent: Array
    chosen: Chosen | None
    costs: Array | None = None  # of each block's piece


class WorkingSet:
    """The `chosen` blocks of a norm, or None if it has no blocks.

    A block would help if its value exceeds the level: the epigraph's multiplier, or t for a dual
    norm. After pricing, `violation` bounds the largest excess. It is `within_margin` if that is
    proved below the margin asked for, and `within_accuracy` if below that of the blocks' values.
    """

    def __init__(
        self, norm: Gauge | Form, shape: Shape, start: Chosen | None = None, conic: bool = True
    ) -> None:
        structure = norm if isinstance(norm, Form) else norm.working_form(shape)
        self._conic = conic
        self._form: Form | None = None
        self.polar = isinstance(structure, Polar)
        self.blocks: Blocks | None = None
        self.chosen: Chosen | None = None
        self.violation, self.within_margin, self.within_accuracy = 0.0, False, False
        self._dropped: set[bytes] = set()
        self._batch, self._rounds = FIRST_BATCH, 0
        if isinstance(structure, Form):
            self._form = structure
        else:
            self.blocks = blocks = structure.blocks if isinstance(structure, Polar) else structure
            if start is not None and isinstance(blocks, ListedBlocks) and start.ndim == 1:
                start = start[start < blocks.count]  # new weights may have removed some
            self._choose(blocks, blocks.none if start is None else start)

    @property
    def form(self) -> Form:
        """The conic form on the chosen blocks."""
        if self._form is None:
            assert self.blocks is not None
            form = self.blocks.form(np.asarray(self.chosen))
            self._form = form.dual() if self.polar else form
        return self._form

    @property
    def empty(self) -> bool:
        """Whether the restricted norm is finite at 0 alone."""
        return self.chosen is not None and not self.polar and not len(self.chosen)

    @property
    def complete(self) -> bool:
        return self.blocks is None or len(np.asarray(self.chosen)) == self.blocks.count

    @property
    def open_ended(self) -> bool:
        """Whether the blocks are too many to list."""
        return self.blocks is not None and self.blocks.count > self.blocks.limit

    @property
    def crowded(self) -> bool:
        """Whether the working set alone is more than a conic solver should be given."""
        most = self.blocks.limit if self.blocks and self._conic else math.inf
        return self.chosen is not None and len(self.chosen) > most

    def price(self, at: PrimalDual, margin: float, budget: Budget, prove: bool) -> Chosen | None:
        """The blocks left out that would improve the solution, if any are found."""
        blocks, chosen = self.blocks, self.chosen
        point, level = (at.x, at.t) if self.polar else (at.u, at.multiplier)
        self.violation, self.within_margin, self.within_accuracy = 0.0, True, True
        if blocks is None or chosen is None or len(chosen) == blocks.count or not point.any():
            return None
        known, level, margin = set(block_keys(chosen)), max(level, 0), max(margin, blocks.accuracy)
        threshold = level * (1 + margin)
        while True:
            # At an inexact proximal point, the blocks in use may rank highest, so ask for more.
            count = self._batch if prove or self._conic else self._batch + len(chosen)
            found = blocks.search(point, threshold, count, chosen, budget, prove)
            self.violation, self.within_margin = (
                max(found.upper - level, 0),
                found.upper <= threshold,
            )
            self.within_accuracy = self.violation <= blocks.accuracy * level
            self.within_accuracy |= self.within_margin and margin == blocks.accuracy
            above = found.blocks[found.values > threshold]
            new = above[[key not in known for key in block_keys(above)]]
            new = new if self._conic else new[: self._batch]
            if len(new) or not len(above) or not prove:
                return new if len(new) else None
            # Only rounding lifts a block of the working set above its level.
            threshold = found.values[0] * (1 + margin)

    def tighten(self, at: PrimalDual, budget: Budget) -> None:
        """Lower `violation` as far as the time allows, when no more blocks will enter."""
        if self.blocks is not None and not self.polar and not self.within_margin:
            ceiling = self.blocks.dual_bounds(at.u, budget).upper
            self.violation = min(self.violation, max(ceiling - at.multiplier, 0))

    def widen(self, at: PrimalDual | None, budget: Budget) -> bool:
        """Add blocks whatever their price, and all if they can be listed. False if none is new."""
        blocks, chosen = self.blocks, self.chosen
        if blocks is None or chosen is None or len(chosen) == blocks.count:
            return False
        if not self.open_ended:
            self._choose(blocks, blocks.every())
            return True
        new = at and self.price(at._replace(t=0.0, multiplier=0.0), 0.0, budget, prove=False)
        if new is not None:
            self.grow(new, None)
        return new is not None

    def grow(self, new: Chosen, at: PrimalDual | None) -> None:
        """Add blocks. Those that are idle `at` the last solution leave, but each only once."""
        assert self.blocks is not None
        assert self.chosen is not None
        kept = self.chosen
        if at is not None and at.costs is not None and len(kept):
            keys = np.array(block_keys(kept), dtype=object)
            idle = (at.costs <= IDLE * at.costs.max()) & [key not in self._dropped for key in keys]
            self._dropped.update(keys[idle])
            kept = kept[~idle]
        if len(kept) >= MOST_STAY * len(self.chosen) > 0 and len(new) >= self._batch / 2:
            self._batch *= 2 if self.open_ended else 4
        self._rounds += 1
        affordable = 0.0
        if self._conic:
            affordable = self._rounds * ROUND_COST * len(self.chosen) / (self.form.cost.size or 1)
        self._choose(self.blocks, np.concatenate([kept, new]), affordable)

    def _choose(self, blocks: Blocks, chosen: Chosen, affordable: float = 0.0) -> None:
        most = max(FEW_BLOCKS, len(chosen) / MOST_BLOCKS, affordable)
        if not self.open_ended and blocks.count <= most:
            chosen = blocks.every()
        self.chosen, self._form = chosen, None
