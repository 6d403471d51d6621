"""One norm of a problem during a solve: its working set, and what a solution says of it."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, selection
from cvxnorms.bridge.compiling import Epigraph
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.form import Form
from cvxnorms.program import Point, Program
from cvxnorms.solving.blocks import Blocks, Chosen, Polar

FEW_BLOCKS = 24
FIRST_BATCH = 10
# A working set that holds this share of the blocks takes them all.
MOST_BLOCKS = 0.35
# A round's fixed cost, in latent variables. Once the rounds have cost as much as the whole form,
# the next one takes all of it.
ROUND_COST = 300


class PrimalDual(NamedTuple):
    """A norm at a solution: f(x) ≤ t, with the dual point u and the multiplier of that bound."""

    x: Array
    t: float
    u: Array
    multiplier: float
    latent: Array
    chosen: Chosen | None


class Term:
    """`excess` bounds how far the worst block left out exceeds its level, at the last pricing."""

    def __init__(self, epigraph: Epigraph, start: Chosen | None = None) -> None:
        self.epigraph = epigraph
        structure = (
            epigraph.norm
            if isinstance(epigraph.norm, Form)
            else epigraph.norm.working_form(epigraph.shape)
        )
        self.polar = isinstance(structure, Polar)
        self.blocks: Blocks | None = None
        self.chosen: Chosen | None = None
        self.excess, self.proved, self.settled = 0.0, False, False
        self._dropped: set[bytes] = set()
        self._batch, self._rounds = FIRST_BATCH, 0
        if isinstance(structure, Form):
            self.form = structure
        else:
            self.blocks = blocks = structure.blocks if self.polar else structure
            self._choose(blocks, blocks.none if start is None else start)

    @property
    def open_ended(self) -> bool:
        return self.blocks is not None and self.blocks.count > self.blocks.limit

    @property
    def crowded(self) -> bool:
        """Whether the working set alone is more than a solver should be given."""
        return bool(
            self.blocks and self.chosen is not None and len(self.chosen) > self.blocks.limit
        )

    def price(
        self, reading: PrimalDual, margin: float, budget: Budget, prove: bool
    ) -> Chosen | None:
        """The blocks left out that would improve the solution, if any are found."""
        blocks, chosen = self.blocks, self.chosen
        point, level = (reading.x, reading.t) if self.polar else (reading.u, reading.multiplier)
        self.excess, self.proved, self.settled = 0.0, True, True
        if blocks is None or chosen is None or len(chosen) == blocks.count or not point.any():
            return None
        known, level = set(_keys(chosen)), max(level, 0)
        margin = max(margin, blocks.accuracy)
        threshold = level * (1 + margin)
        while True:
            found = blocks.search(point, threshold, self._batch, chosen, budget, prove)
            self.excess, self.proved = max(found.upper - level, 0), found.upper <= threshold
            self.settled = self.excess <= 2 * blocks.accuracy * level or (
                self.proved and margin == blocks.accuracy
            )
            above = found.blocks[found.values > threshold]
            new = above[[key not in known for key in _keys(above)]]
            if len(new) or not len(above) or not prove:
                return new if len(new) else None
            # Rounding alone lifts a block of the working set above its level.
            threshold = found.values[0] * (1 + margin)

    def tighten(self, reading: PrimalDual, budget: Budget) -> None:
        """Lower `excess` as far as the time allows, when no more blocks will be added."""
        if self.blocks is not None and not self.polar and not self.proved:
            ceiling = self.blocks.dual_bounds(reading.u, budget).upper
            self.excess = min(self.excess, max(ceiling - reading.multiplier, 0))

    def widen(self, reading: PrimalDual | None, budget: Budget) -> bool:
        """Add blocks whatever their price, and all if they can be listed. False if none is new."""
        blocks, chosen = self.blocks, self.chosen
        if blocks is None or chosen is None or len(chosen) == blocks.count:
            return False
        if not self.open_ended:
            self._choose(blocks, blocks.every())
            return True
        if reading is None:
            return False
        new = self.price(reading._replace(t=0.0, multiplier=0.0), 0.0, budget, prove=False)
        if new is not None:
            self.grow(new, None)
        return new is not None

    def grow(self, new: Chosen, reading: PrimalDual | None) -> None:
        """Add blocks. Those that `reading` does not use leave, but each only once."""
        assert self.blocks is not None
        assert self.chosen is not None
        kept = self.chosen
        if reading is not None and len(kept) and not self.polar:
            paid = (self.form.cost * reading.latent)[self.form.cost > 0]
            paid = paid.reshape(len(kept), -1).sum(axis=1)
            keys = np.array(_keys(kept), dtype=object)
            idle = (paid <= 1e-6 * paid.max()) & [key not in self._dropped for key in keys]
            self._dropped.update(keys[idle])
            kept = kept[~idle]
        if len(kept) >= 0.7 * len(self.chosen) > 0 and len(new) >= self._batch / 2:
            self._batch *= 2 if self.open_ended else 4
        self._rounds += 1
        affordable = self._rounds * ROUND_COST * len(self.chosen) / (self.form.cost.size or 1)
        self._choose(self.blocks, np.concatenate([kept, new]), affordable)

    def _choose(self, blocks: Blocks, chosen: Chosen, affordable: float = 0.0) -> None:
        most = max(FEW_BLOCKS, len(chosen) / MOST_BLOCKS, affordable)
        if not self.open_ended and blocks.count <= most:
            chosen = blocks.every()
        form = blocks.form(chosen)
        self.chosen, self.form = chosen, form.dual() if self.polar else form


def splice(outer: Program, epigraphs: list[Epigraph], forms: list[Form]) -> Program:
    """The program with each epigraph filled by a form: its rows, and then the row t − cᵀw ≥ 0."""
    width = outer.q.size + sum(form.cost.size for form in forms)

    def placed(matrix: sp.csr_array, first: int = 0) -> sp.csr_array:
        parts = matrix.data.copy(), matrix.indices + first, matrix.indptr
        return sp.csr_array(parts, shape=(matrix.shape[0], width))

    A, b, cones = [placed(outer.A)], [outer.b], [outer.cones]
    rows, columns, first = [outer.row_labels], [outer.column_labels], outer.q.size
    for epigraph, form in zip(epigraphs, forms, strict=True):
        paid = np.flatnonzero(form.cost)
        bound = np.append(1, -form.cost[paid]), np.append(epigraph.column, first + paid)
        A.append(placed(form.X @ epigraph.matrix) + placed(form.W, first))
        A.append(sp.csr_array((*bound, [0, 1 + paid.size]), shape=(1, width)))
        b += [form.X @ epigraph.offset, np.zeros(1)]
        cones += [form.cones, Cones.linear(NONNEG, 1)]
        rows.append(np.append(form.row_labels + 1, 0))
        columns.append(form.column_labels)
        first += form.cost.size
    P = outer.P
    ends = np.append(P.indptr, np.full(width - outer.q.size, P.indptr[-1]))
    return Program(
        sp.csr_array((P.data, P.indices, ends), shape=(width, width)),
        np.append(outer.q, np.zeros(width - outer.q.size)),
        outer.offset,
        sp.vstack(A, "csr"),
        np.concatenate(b),
        Cones.join(cones),
        _kept_apart(rows),
        _kept_apart(columns),
    )


def read(outer: Program, terms: list[Term], point: Point, ray: bool) -> list[PrimalDual]:
    """What a point of the spliced program says of each norm."""
    x, row, column = point.x[: outer.q.size], outer.b.size, outer.q.size
    primal_duals = []
    for term in terms:
        epigraph, (m, n) = term.epigraph, term.form.W.shape
        offset = epigraph.offset * (not ray)
        argument = epigraph.matrix @ x + offset
        argument[
            np.abs(argument) <= 1e-14 * (abs(epigraph.matrix) @ np.abs(x) + np.abs(offset))
        ] = 0
        u = -(point.z[row : row + m] @ term.form.X).reshape(epigraph.shape)
        t, multiplier, latent = x[epigraph.column], point.z[row + m], point.x[column : column + n]
        primal_duals.append(
            PrimalDual(argument.reshape(epigraph.shape), t, u, multiplier, latent, term.chosen)
        )
        row, column = row + m + 1, column + n
    return primal_duals


def minorant(u: Array) -> Form:
    """max(0, ⟨u, x⟩), which is below every norm whose dual is at most 1 at u."""
    X = sp.csr_array(np.stack([-u.ravel(), 0 * u.ravel()]))
    return Form.of(X, selection(np.zeros(2, dtype=np.intp), 1), np.ones(1), Cones.linear(NONNEG, 2))


def _keys(blocks: Chosen) -> list[bytes]:
    return [block.tobytes() for block in blocks]


def _kept_apart(labels: list[Indices]) -> Indices:
    firsts = np.cumsum([0] + [part.max(initial=0) + 1 for part in labels])
    return np.concatenate([part + first for part, first in zip(labels, firsts, strict=False)])
