"""Solve again for the correction, magnified (Gleixner, Steffy & Wolter, INFORMS J. Comput. 2016).

A solver resolves only the cones whose s or z is large beside its error. In the program for the
correction those are replaced by Newton's quadratic model, and the others stay cones.
"""

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Mask, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.checks.residuals import constraint_rows, stationarity_rows
from cvxnorms.cones import ZERO, Cones
from cvxnorms.conic.backends import Request, run_clarabel
from cvxnorms.conic.candidate import OPTIMAL
from cvxnorms.conic.newton import balance_of, size_of
from cvxnorms.conic.projection import tangents
from cvxnorms.conic.units import Scaled
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING

# What may be small: a part's x and its z, as in a prox; its costs alone; or its x alone.
PARTS = "both", "dual", "primal"
# A cone is resolved if its s or z is this many times the residual.
RESOLVED = 1e4
# This much curvature keeps the model bounded along directions in which it is flat.
RIDGE = 1e-9
# The solver must be able to see that curvature.
TOLERANCE = RIDGE / 10


def zoom(scaled: Scaled, point: Point, part: str, budget: Budget) -> Point | None:
    """A complementary point of the scaled program, corrected; None if every cone is resolved."""
    whole, (x, s, z), there = scaled.program, point, scaled.leave(point)
    primal = scaled.enter_rows(constraint_rows(scaled.original, there).values - there.s)
    dual = scaled.enter_gradient(stationarity_rows(scaled.original, there).values)
    balance, size = balance_of(point), size_of(point)
    miss = max(inf_norm(primal), balance * inf_norm(dual), ROUNDING * size)
    primal_unit = size if part == "dual" else miss
    dual_unit = (size if part == "primal" else miss) / balance

    kept = (
        whole.cones.largest(np.maximum(np.abs(s) / primal_unit, np.abs(z) / dual_unit)) <= RESOLVED
    )
    kept &= whole.cones.row_kinds != ZERO
    if not kept.any():
        return None
    rows, columns, values, curvature = tangents(whole.cones, s * ~kept, balance * z * ~kept)
    T, added = sp.csr_array((values, (rows, columns)), (s.size, curvature.size)), curvature.size
    P = sp.block_diag([whole.P, sp.diags_array(curvature / balance)]) * (primal_unit / dual_unit)
    model = Program(
        sp.csr_array(P + RIDGE * sp.eye_array(x.size + added)),
        np.append(dual + whole.At @ (z * kept), np.zeros(added)) / dual_unit,
        0.0,
        sp.hstack([whole.A, -T], "csr"),
        (primal + s * kept) / primal_unit,
        _equations_unless(whole.cones, kept),
        whole.row_labels,
        np.append(whole.column_labels, np.zeros(added, np.intp)),
    )
    claim, correction = run_clarabel(model, Request(TOLERANCE), budget.remaining, None)
    if claim != OPTIMAL or correction is None:
        return None
    dx, a = np.split(correction.x * primal_unit, [x.size])
    s = np.where(kept, correction.s * primal_unit, s + T @ a)
    return Point(x + dx, s, z * ~kept + correction.z * dual_unit)


def _equations_unless(cones: Cones, kept_rows: Mask) -> Cones:
    kept = kept_rows[cones.starts]
    which = np.repeat(np.arange(kept.size), np.where(kept, 1, cones.sizes))
    kinds, sizes = np.where(kept, cones.kinds, ZERO), np.where(kept, cones.sizes, 1)
    return Cones(kinds, sizes, cones.exponents).take(which)
