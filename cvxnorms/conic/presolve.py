"""Remove the variables that an equation fixes, and recover their duals as reduced costs.

This is what makes a working set fast: an entry outside every block is fixed at zero by its
linking equation, and leaves the problem with all the data that multiplies it.
"""

from dataclasses import replace

import numpy as np

from cvxnorms.arrays import Array, Indices, with_data
from cvxnorms.checks.residuals import Sums, constraint_rows, stationarity_rows
from cvxnorms.cones import NONNEG, ZERO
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
        self._b, counts = self._fix_variables()

        b, kinds = self._b, full.cones.row_kinds
        self._kept = (counts > 0) | (kinds > NONNEG)
        broken = np.where(self._kept, 0, np.where(kinds == ZERO, b, np.minimum(b, 0)))
        error = np.broadcast_to(full.b_error, b.shape)
        broken[np.abs(broken) <= error] = 0
        self.ray: Point | None = None
        if broken.any():
            self.ray = self._with_reduced_costs(
                Point(0 * self._x, 0 * b, -np.sign(broken)), True, True
            )

        rows, columns = np.flatnonzero(self._kept), np.flatnonzero(self._free)
        slope = full.P @ self._x
        self.program = Program(
            full.P[columns][:, columns],
            (full.q + slope)[columns],
            full.offset + self._x @ (slope / 2 + full.q),
            full.A[:, columns][rows],
            b[rows],
            full.cones.take(self._kept[full.cones.starts]),
            full.row_labels[rows],
            full.column_labels[columns],
            error[rows],
        )

    def restore(self, point: Point, ray: bool = False, exact: bool = False) -> Point:
        """The matching point, or ray, of the full program. `exact` duals take longer sums."""
        x, s, z = self.embed(point)
        if not ray:
            slack = ~self._kept & (self._full.cones.row_kinds == NONNEG)
            x, s = x + self._x, np.where(slack, np.maximum(self._b, 0), s)
        return self._with_reduced_costs(Point(x, s, z), ray, exact)

    def embed(self, point: Point) -> Point:
        """With zeros for all that was removed."""
        x, s, z = np.zeros_like(self._x), np.zeros_like(self._b), np.zeros_like(self._b)
        x[self._free], s[self._kept], z[self._kept] = point
        return Point(x, s, z)

    def _fix_variables(self) -> tuple[Array, Array]:
        """Returns what is left of b, and the number of free variables in each row."""
        full = self._full
        A, b = full.A, full.b
        pattern = with_data(A, (A.data != 0).astype(float))
        equations = full.cones.row_kinds == ZERO
        numbers = np.arange(A.shape[1])
        while True:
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
            if self._x.any():
                b = _unless_rounding(constraint_rows(full, Point(self._x, b, b)))

    def _with_reduced_costs(self, point: Point, ray: bool, exact: bool) -> Point:
        full, (x, _, z) = self._full, point
        program = replace(full, q=0 * full.q) if ray else full
        for rows, columns, pivots in reversed(self._steps):
            if exact:
                costs = _unless_rounding(stationarity_rows(program, point))
            else:
                P, _, At = full.magnitudes
                terms = P @ np.abs(x) + np.abs(program.q) + At @ np.abs(z)
                costs = _unless_rounding(Sums(full.P @ x + program.q - full.At @ z, terms))
            z[rows] = costs[columns] / pivots
        return point


def _unless_rounding(rows: Sums) -> Array:
    return np.where(np.abs(rows.values) <= ROUNDING * rows.terms, 0, rows.values)
