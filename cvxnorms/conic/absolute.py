"""Read the two inequalities of an absolute value, t ± y ≥ 0, as the one cone |y| ≤ t."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import entry_rows, selection
from cvxnorms.cones import NONNEG, SOC, Cones
from cvxnorms.program import Point, Program


class AbsoluteValues:
    """`program` ends with a cone for each t that two such inequalities bound from below."""

    def __init__(self, full: Program) -> None:
        A, cones, rows = full.A, full.cones, entry_rows(full.A)
        above = (A.data > 0) & (cones.row_kinds[rows] == NONNEG)
        paired = (np.bincount(A.indices[above], minlength=full.q.size) == 2) & (full.q >= 0)
        paired[A.indices[cones.row_kinds[rows] != NONNEG]] = False
        found = np.flatnonzero(above & paired[A.indices])
        pairs = rows[found[np.argsort(A.indices[found], kind="stable")].reshape(-1, 2)]
        # All but t must cancel in their sum.
        pairs = pairs[np.diff((A[pairs[:, 0]] + A[pairs[:, 1]]).indptr) == 1]
        self._pairs = pairs = pairs[(np.bincount(pairs.ravel())[pairs] == 1).all(axis=1)]

        self._others = others = np.setdiff1d(np.arange(full.b.size), pairs)
        order = np.append(others, pairs)
        halves = sp.kron(sp.eye_array(len(pairs)), np.array([[0.5, 0.5], [0.5, -0.5]]))
        self._mix = sp.block_diag([sp.eye_array(others.size), halves], "csr") @ selection(
            order, order.size
        )
        mixed = sp.csr_array(self._mix @ A)
        mixed.eliminate_zeros()
        kept = cones.take(np.isin(cones.starts, others))
        joined = Cones.join([kept, Cones.of(SOC, np.full(len(pairs), 2))])
        self.program = replace(full, A=mixed, b=self._mix @ full.b, cones=joined)

    def enter(self, point: Point) -> Point:
        z = self._mix @ point.z
        z[self._others.size :] *= 2
        return Point(point.x, self._mix @ point.s, z)

    def leave(self, point: Point) -> Point:
        """For a complementary point."""
        s, z = point.s @ self._mix, point.z @ self._mix
        s[self._pairs] *= 2
        z[self._pairs] *= s[self._pairs] == 0  # rounding is all that a slack row's dual has
        return Point(point.x, s, z)
