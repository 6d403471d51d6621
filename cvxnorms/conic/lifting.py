"""Give a cone program the form that smoothing needs, by new variables.

In that form each row of a cone or an inequality holds one variable. The head t_g of a cone
‖s_g‖ ≤ t_g is a variable that is otherwise only in the costs and the equations, and each entry of
s_g is a multiple of one entry of x − origin. Any other row becomes a new variable, and an equation.
"""

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Mask, entry_rows, only_entries, selection
from cvxnorms.cones import CURVED, NONNEG, SOC, ZERO, Cones
from cvxnorms.conic.absolute import AbsoluteValues
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING


def overlapping_groups(program: Program) -> int:
    """The number of cones that have that form already, with an ℓ1 norm's; 0 if none overlap."""
    if program.cones.present - {ZERO, NONNEG, *CURVED} != {SOC}:
        return 0
    program = AbsoluteValues(program).program
    cones = program.cones
    groups = (cones.kinds == SOC) & ~np.logical_or.reduceat(_rows_to_lift(program), cones.starts)
    shared = np.bincount(only_entries(program.A, np.flatnonzero(groups[cones.owner]))[0]) > 1
    return int(np.count_nonzero(groups)) if shared.any() else 0


class Lifted:
    """`program` ends with a new variable, and an equation, for each row that needs one."""

    def __init__(self, full: Program) -> None:
        lifted = _rows_to_lift(full)
        self._rows = rows = np.flatnonzero(lifted)
        self._shape, m = full.A.shape, full.b.size
        if not rows.size:
            self.program = full
            return
        kept = selection(np.where(lifted, -1, np.arange(m)), m)
        new = sp.eye_array(rows.size)
        self.program = Program(
            sp.block_diag([full.P, sp.csr_array(new.shape)], "csr"),
            np.append(full.q, np.zeros(rows.size)),
            full.offset,
            sp.block_array([[kept @ full.A, selection(rows, m).T], [full.A[rows], -new]]).tocsr(),
            np.append(kept @ full.b, full.b[rows]),
            Cones.join([full.cones, Cones.linear(ZERO, rows.size)]),
            np.append(full.row_labels, full.row_labels[rows]),
            np.append(full.column_labels, full.column_labels.max() + 1 + full.row_labels[rows]),
        )

    def enter(self, point: Point) -> Point:
        (x, s, z), rows = point, self._rows
        return Point(np.append(x, s[rows]), np.append(s, 0 * s[rows]), np.append(z, z[rows]))

    def leave(self, point: Point) -> Point:
        (x, s, z), (m, n) = point, self._shape
        return Point(x[:n], s[:m], z[:m])


def _rows_to_lift(program: Program) -> Mask:
    A, cones, n = program.A, program.cones, program.q.size
    single = np.flatnonzero((np.diff(A.indptr) == 1) & (cones.row_kinds != ZERO))
    single = single[only_entries(A, single)[1] != 0]
    columns, slopes = only_entries(A, single)
    kinds, owners = cones.row_kinds[single], cones.owner[single]
    head = (kinds == SOC) & (cones.starts[owners] == single)
    uses = np.bincount(A.indices[cones.row_kinds[entry_rows(A)] == SOC], minlength=n)
    epigraph = np.zeros(n, dtype=bool)
    epigraph[columns[head]] = ((uses == 1) & (program.P.diagonal() == 0))[columns[head]]

    # A variable has the origin that its smallest cone gives it, since a loss is a large cone.
    tails = np.flatnonzero((kinds == SOC) & ~head)
    tails = tails[np.argsort(cones.sizes[owners[tails]], kind="stable")]
    zeros, origin = -program.b[single] / slopes, np.zeros(n)
    variables, first = np.unique(columns[tails], return_index=True)
    origin[variables] = zeros[tails[first]]
    centred = np.isclose(origin[columns], zeros, rtol=ROUNDING, atol=0)

    lifted = cones.row_kinds != ZERO
    lifted[single] = np.select(
        [head, kinds == NONNEG], [~epigraph[columns], epigraph[columns]], ~centred
    )
    return lifted
