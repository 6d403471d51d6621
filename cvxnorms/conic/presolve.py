"""Remove the variables that one row settles, and recover their duals as reduced costs.

This is what makes a working set fast: an entry outside every block is fixed at zero by its
linking equation, and leaves the problem with all the data that multiplies it. The epigraph of its
absolute value goes too, since a variable that is paid for and has one bound sits at that bound.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, entry_rows, only_entries, with_data
from cvxnorms.checks.residuals import Sums, affine, constraint_rows, stationarity_rows
from cvxnorms.cones import NONNEG, ZERO
from cvxnorms.conic.ties import Ties
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING

# A chain of equations frees one variable a pass; the solver is better at those.
MOST_PASSES = 4


class Presolved:
    """`program` is what remains. If a row that was emptied cannot hold, `ray` says so."""

    def __init__(self, full: Program) -> None:
        self._full = full
        self._steps: list[tuple[Indices, Indices, Array]] = []
        self._x = np.zeros(full.q.size)
        self._free = np.ones(full.q.size, dtype=bool)
        self._fix_separable()
        self._b, counts = self._fix_variables()

        b, kinds = self._b, full.cones.row_kinds
        self._kept = (counts > 0) | (kinds > NONNEG)
        broken = np.where(self._kept, 0, np.where(kinds == ZERO, b, np.minimum(b, 0)))
        error = np.broadcast_to(full.b_error, b.shape)
        broken[np.abs(broken) <= error] = 0
        self._ties: Ties | None = None
        self.ray: Point | None = None
        if broken.any():
            self.ray = self._with_reduced_costs(
                Point(0 * self._x, 0 * b, -np.sign(broken)), True, True
            )
        bounds = np.flatnonzero((kinds == NONNEG) & ((counts == 1) | (counts == 0) & (b == 0)))
        if self._steps and bounds.size:
            self._ties = Ties(full.A, b, self._free, bounds)
            self._kept[self._ties.repeats] = False
        unfixed = np.flatnonzero(self._free)
        A = full.A[:, unfixed] if self._steps else full.A
        self._substitute_epigraphs(A, unfixed)

        rows, columns = np.flatnonzero(self._kept), np.flatnonzero(self._free)
        slope, paid = full.P @ self._x, self._prices @ self._tight_rows
        self.program = Program(
            full.P[columns][:, columns],
            _unless_rounding(Sums(full.q + slope - paid, np.abs(paid)))[columns],
            full.offset + self._x @ (slope / 2 + full.q) - self._prices @ b[self._tight],
            A[rows][:, np.flatnonzero(self._free[unfixed])],
            b[rows],
            full.cones.take(self._kept[full.cones.starts]),
            full.row_labels[rows],
            full.column_labels[columns],
            error[rows],
        )

    def restore(self, point: Point, ray: bool = False, exact: bool = False) -> Point:
        """The matching point, or ray, of the full program. `exact` duals take longer sums."""
        x, s, z = self.embed(point)
        constants = np.zeros(self._tight.size) if ray else self._full.b[self._tight]
        if not ray:
            slack = ~self._kept & (self._full.cones.row_kinds == NONNEG)
            x, s = x + self._x, np.where(slack, np.maximum(self._b, 0), s)
            s[self._tight], z[self._tight] = 0, self._prices
        rest = affine(constants, (self._tight_rows, x)).values
        x[self._epigraphs] = -rest / self._pivots + 0.0
        if self._ties:
            self._ties.share(s, z)
        return self._with_reduced_costs(Point(x, s, z), ray, exact)

    def embed(self, point: Point) -> Point:
        """With zeros for all that was removed."""
        x, s, z = np.zeros_like(self._x), np.zeros_like(self._b), np.zeros_like(self._b)
        x[self._free], s[self._kept], z[self._kept] = point
        return Point(x, s, z)

    def _fix_separable(self) -> None:
        """A variable that has bounds, and meets no other, is at its minimiser clipped to them."""
        P, q, A, b = self._full.P, self._full.q, self._full.A, self._full.b
        rows = np.flatnonzero((self._full.cones.row_kinds == NONNEG) & (np.diff(A.indptr) == 1))
        rows = rows[only_entries(A, rows)[1] != 0]
        if not rows.size:
            return
        (columns, pivots), curvature = only_entries(A, rows), P.diagonal()
        alone = np.bincount(A.indices, minlength=q.size) == np.bincount(columns, minlength=q.size)
        alone &= np.bincount(P.indices[P.data != 0], minlength=q.size) <= 1
        low, high = np.full(q.size, -np.inf), np.full(q.size, np.inf)
        with np.errstate(all="ignore"):
            bounds, best = -b[rows] / pivots, np.where(q, -q / curvature, 0)
        np.maximum.at(low, columns[pivots > 0], bounds[pivots > 0])
        np.minimum.at(high, columns[pivots < 0], bounds[pivots < 0])
        x = np.clip(best, low, high)
        alone &= (low <= high) & np.isfinite(x)
        if alone.any():
            self._x[alone], self._free[alone] = x[alone] + 0.0, False
            pressed = np.where(pivots > 0, bounds > best[columns], bounds < best[columns])
            tight = np.flatnonzero(alone[columns] & pressed & (bounds == x[columns]))
            tight = tight[np.unique(columns[tight], return_index=True)[1]]
            self._steps.append((rows[tight], columns[tight], pivots[tight]))

    def _fix_variables(self) -> tuple[Array, Array]:
        """Returns what is left of b, and the number of free variables in each row."""
        full = self._full
        A, b = full.A, full.b
        pattern = with_data(A, (A.data != 0).astype(float))
        equations = full.cones.row_kinds == ZERO
        numbers = np.arange(A.shape[1])
        while True:
            if self._x.any():
                b = _unless_rounding(constraint_rows(full, Point(self._x, b, b)))
            counts = pattern @ self._free.astype(float)
            rows = np.flatnonzero(equations & (counts == 1))
            if not rows.size or len(self._steps) == MOST_PASSES:
                return b, counts
            columns = (pattern @ (numbers * self._free))[rows].astype(np.intp)
            columns, first = np.unique(columns, return_index=True)
            rows = rows[first]
            pivots = (A @ self._free.astype(float))[rows]
            self._steps.append((rows, columns, pivots))
            self._x[columns], self._free[columns] = -b[rows] / pivots + 0.0, False

    def _substitute_epigraphs(self, A: sp.csr_array, columns: Indices) -> None:
        """A variable whose cost presses it against its only row makes that row an equation.

        A holds these columns, which are the free ones.
        """
        full, rows = self._full, entry_rows(A)
        live = self._kept[rows] & (A.data != 0)
        alone = np.bincount(A.indices[live], minlength=columns.size) == 1
        entries = np.flatnonzero(live & (alone & (full.P.diagonal()[columns] == 0))[A.indices])
        rows, columns, pivots = rows[entries], columns[A.indices[entries]], A.data[entries]
        pressed = (full.cones.row_kinds[rows] == NONNEG) & (full.q[columns] / pivots > 0)
        self._tight, first = np.unique(rows[pressed], return_index=True)
        self._epigraphs, self._pivots = columns[pressed][first], pivots[pressed][first]
        self._prices, self._tight_rows = full.q[self._epigraphs] / self._pivots, full.A[self._tight]
        self._kept[self._tight], self._free[self._epigraphs] = False, False

    def _with_reduced_costs(self, point: Point, ray: bool, exact: bool) -> Point:
        program = replace(self._full, q=0 * self._full.q) if ray else self._full
        for rows, columns, pivots in reversed(self._steps):
            costs = _reduced_costs(program, point, columns, exact)
            if self._ties and self._ties.shrink(costs, point.z):
                costs = _reduced_costs(program, point, columns, exact)
            point.z[rows] += costs[columns] / pivots
        return point


def _reduced_costs(program: Program, point: Point, columns: Indices, exact: bool) -> Array:
    """Of these columns; 0 for the others."""
    if exact:
        rows = stationarity_rows(program, point)
    else:
        (x, _, z), (P, _, At) = point, program.magnitudes
        terms = P @ np.abs(x) + np.abs(program.q) + At @ np.abs(z)
        rows = Sums(program.P @ x + program.q - program.At @ z, terms)
    costs = np.zeros(program.q.size)
    costs[columns] = _unless_rounding(rows)[columns]
    return costs


def _unless_rounding(rows: Sums) -> Array:
    return np.where(np.abs(rows.values) <= ROUNDING * rows.terms, 0, rows.values)
