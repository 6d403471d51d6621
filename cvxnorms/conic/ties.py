"""Inequalities that presolve leaves with a free choice of duals.

Once x is fixed at 0, the row x ≥ 0 is empty and tight, and the rows t − x ≥ 0 and t + x ≥ 0 of |x|
are the same bound on t. Any choice of their duals is optimal, but the reduced cost of x depends on
it. The least reduced cost is the one that lets the fewest blocks enter a working set.
"""

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Mask, entry_rows


class Ties:
    """The tied `rows`, in classes. An empty row is a class of its own, with no limit on its dual.

    Presolve keeps one row of each other class, and may drop the `repeats`.
    """

    def __init__(self, A: sp.csr_array, b: Array, free: Mask, rows: Indices) -> None:
        """`rows` are the inequalities with one free variable, or with none and no slack."""
        block = A[rows]
        block.eliminate_zeros()
        owner, is_free = entry_rows(block), free[block.indices]

        def sums(values: Array | Indices, entries: Mask) -> Array:
            return np.bincount(owner[entries], values[entries], rows.size).astype(float)

        pivots = sums(block.data, is_free)
        sizes = np.where(pivots, np.abs(pivots), 1)
        bounded = np.where(pivots, sums(block.indices, is_free), -1 - rows)
        keys = np.array([b[rows] / sizes, np.sign(pivots), bounded])
        order = np.lexsort(keys)
        first = np.append(True, np.diff(keys[:, order]).any(axis=0))[: rows.size]
        self._starts, self._class = np.flatnonzero(first), np.cumsum(first) - 1
        self.rows, self._sizes, self._empty = rows[order], sizes[order], pivots[order] == 0
        self.repeats = self.rows[~first]

        # A class may steer the reduced cost of a fixed variable, if it holds no other.
        counts = np.bincount(owner[~is_free], minlength=rows.size)[order]
        fixed = sums(block.indices, ~is_free)[order].astype(np.intp)
        self._slopes = (sums(block.data, ~is_free) / sizes)[order]
        self._steered = self._largest(np.where(counts, fixed, -1))
        self._steered[self._largest((counts > 1) | (counts == 1) & (fixed != self._steered))] = -1

    def share(self, s: Array, z: Array) -> None:
        """Give each class the slack of its first row, and even shares of that row's dual."""
        first = self._starts[self._class]
        ratios = self._sizes / self._sizes[first]
        s[self.rows] = s[self.rows[first]] * ratios
        z[self.rows] = z[self.rows[first]] / ratios / np.bincount(self._class)[self._class]

    def shrink(self, costs: Array, z: Array) -> bool:
        """Move duals within their classes, to bring these reduced costs towards 0; if any moved."""
        pulls = np.append(costs, 0)[self._steered]
        gains, shares = self._slopes * np.sign(pulls), z[self.rows] * self._sizes
        if not np.any(gains > 0):
            return False
        # A class does most with all of its dual on its steepest rows.
        steepest = gains == self._largest(gains)
        wanted = np.where(steepest, self._total(shares) / self._total(steepest), 0)
        useful = self._empty & (gains > 0)
        wanted[useful] = np.abs(pulls[useful]) / gains[useful]
        most = np.bincount(self._steered + 1, gains * (wanted - shares))[self._steered + 1]
        part = np.minimum(np.abs(pulls) / np.where(most > 0, most, np.inf), 1)
        z[self.rows] = ((1 - part) * shares + part * wanted) / self._sizes
        return True

    def _largest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self._starts)[self._class]

    def _total(self, values: np.ndarray) -> Array:
        return np.bincount(self._class, values)[self._class].astype(float)
