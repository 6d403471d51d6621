"""‖·‖_O on a wide matrix: an atom has at most n non-zero columns, so n-subsets are the blocks."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape, selection
from cvxnorms.budget import Budget
from cvxnorms.cones import Cones
from cvxnorms.conic.form import Form, psd_rows
from cvxnorms.norms.columns import frames, gram_forms
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Blocks, Chosen, Found, most_blocks
from cvxnorms.tolerances import NEGLIGIBLE

# Pricing holds n³ numbers for each subset of a batch.
BATCH_ENTRIES = 2**19
# A block whose price has a wider gap than this is priced again, by a conic solve.
PRICE_GAP = 1e-11
# Past this many columns, pricing them all as one block costs more than its bound saves.
MOST_COLUMNS = 200


class Subsets(Blocks):
    """A block lists n columns. Its latent variables are its piece, by rows, then its costs."""

    count: int
    accuracy = 10 * PRICE_GAP  # a block's value takes an iterative method

    def __init__(self, shape: Shape, square_dual: Callable[[Array, Budget], Bounds]) -> None:
        self.n, self.p = n, p = shape
        super().__init__(shape, math.comb(p, n), width=n)
        self.square_dual = square_dual
        self.limit = most_blocks(side=2 * n)

    def every(self) -> Chosen:
        return np.array(list(itertools.combinations(range(self.p), self.n)), dtype=np.intp)

    def form(self, chosen: Chosen) -> Form:
        n, p, count = self.n, self.p, len(chosen)
        rows, cost, cones = self._block()
        targets = np.full((count, cost.size), -1)
        targets[:, : n * n] = (np.arange(n)[:, None] * p + chosen[:, None]).reshape(count, n * n)
        total, pieces = selection(targets.ravel(), n * p).T, gram_forms.each_row(count, rows)
        cones = cones.take(np.tile(np.arange(cones.sizes.size), count))
        return Form.of_pieces(sp.eye_array(n * p), total, pieces, np.tile(cost, count), cones)

    def _block(self) -> tuple[sp.csr_array, Array, Cones]:
        """‖z_1 ± z_2‖ ≤ t at the cost t, or [[diag(w), Zᵀ], [Z, tI]] ⪰ 0 at the cost (t + Σw)/2."""
        n, own = self.n, np.arange(self.n)
        if n == 2:
            pair = gram_forms.sum_and_difference(2, 2)
            return sp.hstack([pair.X, pair.W], "csr"), np.eye(5)[4], pair.cones
        index = np.full((1, 2 * n, 2 * n), -1)
        index[0, :n, n:] = own * n + own[:, None]
        index[0, own, own], index[0, n + own, n + own] = n * n + own, n * n + n
        cost = np.append(np.zeros(n * n), np.full(n + 1, 0.5))
        return psd_rows(index, cost.size), cost, Cones.psd(2 * n, 1)

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        n, p = self.n, self.p
        latent = latent.reshape(len(chosen), self._block()[1].size)
        weights, atoms = [np.zeros(0)], [sp.csr_array((0, n * p))]
        for columns, row in zip(chosen, latent, strict=True):
            piece = row[: n * n].reshape(n, n)
            piece = piece * (np.abs(piece).max(axis=0) > NEGLIGIBLE / 10 * np.abs(x).max())
            if piece.any():
                costs = row[n * n :]
                squares = frames.gershgorin(piece) if n == 2 else costs[:-1] * costs[-1]
                shares, small = frames.mixture(piece, squares)
                place = selection((np.arange(n)[:, None] * p + columns).ravel(), n * p)
                weights.append(shares)
                atoms.append(sp.csr_array(small.reshape(len(small), -1)) @ place)
        return Decomposition.of(np.concatenate(weights), sp.vstack(atoms), (n, p), axis=1)

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        best = Found(self.none, np.zeros(0), 0.0)
        for blocks, last in self._batches(u, chosen):
            best = self._improved(best, u, blocks, threshold, count, budget)
            if last:
                return best
            if not prove or np.any(best.values > threshold) or budget.exhausted():
                break
        return best._replace(upper=self._ceiling(u))

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        best = Found(self.none, np.zeros(0), 0.0)
        for blocks, last in self._batches(u, self.none):
            best = self._improved(best, u, blocks, best.values.max(initial=0), 1, budget)
            if not last and budget.exhausted():
                best = best._replace(upper=self._ceiling(u))
                break
        atom, columns = np.zeros_like(u), best.blocks[0]
        atom[:, columns] = self.square_dual(u[:, columns], budget).lower_witness
        return Bounds(min(float(np.vdot(u, atom)), best.upper), best.upper, atom)

    def _batches(self, u: Array, chosen: Chosen) -> Iterator[tuple[Indices, bool]]:
        """Every subset, and whether the batch is the last. Among many, likely ones come first."""
        n, p = self.n, self.p
        size = max(BATCH_ENTRIES // n**3, 1)
        order = np.argsort(-np.sum(u**2, axis=0), kind="stable")
        if self.count > size:
            yield self._likely(order, chosen, size), False
        subsets = itertools.combinations(range(p), n)
        for first in range(0, self.count, size):
            batch = np.fromiter(itertools.islice(subsets, size), (np.intp, n))
            yield np.sort(order[batch], axis=1), first + size >= self.count

    def _likely(self, order: Indices, chosen: Chosen, size: int) -> Indices:
        """Runs of columns of similar length, and subsets one swap from those or `chosen`."""
        runs = np.resize(order, (-(-self.p // self.n), self.n))
        known = np.vstack([runs, chosen])
        swaps = len(known) * self.n * self.p
        picks = np.random.default_rng(0).choice(swaps, min(swaps, size), replace=False)
        block, place, column = np.unravel_index(picks, (len(known), self.n, self.p))
        near = known[block]
        near[np.arange(len(near)), place] = column
        near = np.unique(np.sort(np.vstack([runs, near]), axis=1), axis=0)
        return near[np.all(np.diff(near, axis=1) > 0, axis=1)]

    def _improved(
        self, best: Found, u: Array, blocks: Indices, threshold: float, count: int, budget: Budget
    ) -> Found:
        """`best` after pricing these blocks too."""
        # Orthogonal columns would be worth their Frobenius norm, and no others are worth more.
        lower, upper = np.zeros(len(blocks)), np.sqrt(np.sum(u**2, axis=0)[blocks].sum(axis=1))
        able = np.flatnonzero(upper > threshold)
        pieces = u[:, blocks[able]].transpose(1, 0, 2)
        lower[able], upper[able], _ = frames.price(pieces, threshold, count)
        level = max(threshold, np.sort(lower)[-min(count, len(lower))])
        for i in np.flatnonzero(upper > np.maximum(level, lower * (1 + PRICE_GAP))):
            if not budget.exhausted():
                found = self.square_dual(u[:, blocks[i]], budget)
                lower[i], upper[i] = max(lower[i], found.lower), min(upper[i], found.upper)
        blocks, lower = np.vstack([best.blocks, blocks]), np.append(best.values, lower)
        top = np.argsort(-lower, kind="stable")[:count]
        return Found(blocks[top], lower[top], max(best.upper, float(upper.max())))

    def _ceiling(self, u: Array) -> float:
        """A bound on every block: the n longest columns, or all columns as if they could be one."""
        longest = math.sqrt(np.sort(np.sum(u**2, axis=0))[-self.n :].sum())
        return (
            min(longest, float(frames.price(u[None]).upper[0]))
            if self.p <= MOST_COLUMNS
            else longest
        )
