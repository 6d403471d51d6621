"""A program whose exponential and power cones are replaced by their second-order models.

Near a point, s moves by T·a at the cost ½ aᵀκa, with T and κ from `tangents`. Solving such models
in turn is sequential quadratic programming.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.checks.residuals import affine
from cvxnorms.cones import CURVED, ZERO, Cones
from cvxnorms.conic.projection import split, tangents
from cvxnorms.program import Point, Program


class QuadraticModel:
    """`program` ends with the variables a, and the rows of those cones are its equations."""

    def __init__(self, full: Program, near: Point) -> None:
        cones, curved = full.cones, np.isin(full.cones.kinds, CURVED)
        self.rows = rows = np.flatnonzero(curved[cones.owner])
        self._full, self._cones = full, cones.take(curved)
        s, self._z = split(self._cones, (near.s - near.z)[rows])
        T = tangents(self._cones, s, self._z)
        count, b = T.curvature.size, full.b.copy()
        moves = sp.csr_array((T.values, (rows[T.rows], T.columns)), (b.size, count))
        b[rows] -= s
        copies = np.where(curved, cones.sizes, 1)
        kinds, sizes = np.where(curved, ZERO, cones.kinds), np.where(curved, 1, cones.sizes)
        label = full.column_labels.max() + 1
        self.program = replace(
            full,
            P=sp.block_diag([full.P, sp.diags_array(T.curvature)], "csr"),
            q=np.append(full.q, np.zeros(count)),
            A=sp.hstack([full.A, -moves], "csr"),
            b=b,
            cones=Cones(kinds.repeat(copies), sizes.repeat(copies), np.zeros(copies.sum())),
            column_labels=np.append(full.column_labels, np.full(count, label)),
        )

    def enter(self, point: Point) -> Point:
        s, z = point.s.copy(), point.z.copy()
        s[self.rows], z[self.rows] = 0, self._z
        return Point(np.append(point.x, np.zeros(self.program.q.size - point.x.size)), s, z)

    def leave(self, point: Point) -> Point:
        """s is read from x, since the rounding of a projection would swamp a small entry."""
        full, rows = self._full, self.rows
        x, s, z = point.x[: full.q.size], point.s.copy(), point.z.copy()
        s[rows] = affine(full.b[rows], (full.A[rows], x)).values
        z[rows] = split(self._cones, (s - z)[rows])[1]
        return Point(x, s, z)
