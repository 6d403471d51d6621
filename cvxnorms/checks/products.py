"""Undo the one step of CVXPY's that can round a user's term away.

It writes ‖y‖² ≤ 4ab as ‖(a − b, y)‖ ≤ a + b. In `sum_squares(r) <= t` the factors are 1 and t, and
a small t would be lost in 1 + t.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.cones import ROTATED, SOC
from cvxnorms.program import Program


def with_rotated_cones(program: Program) -> tuple[Program, sp.csr_array | None]:
    """The same program with a row for each factor, and the matrix that gives its rows, if any.

    The two rows have equal or opposite entries, so their sum and difference are exact.
    """
    cones, A, b = program.cones, program.A, program.b
    found = np.flatnonzero((cones.kinds == SOC) & (cones.sizes > 2))
    first = cones.starts[found]
    counts = np.diff(A.indptr) + (b != 0)
    found = found[(counts[first] > 1) & (np.abs(b[first]) == np.abs(b[first + 1]))]
    if found.size:
        first = cones.starts[found]
        found = found[abs(abs(A[first]) - abs(A[first + 1])).sum(axis=1) == 0]
    if not found.size:
        return program, None
    first, kinds = cones.starts[found], cones.kinds.copy()
    below, diagonal, above = np.zeros(b.size - 1), np.ones(b.size), np.zeros(b.size - 1)
    kinds[found], above[first], below[first], diagonal[first + 1] = ROTATED, 1, 0.5, -0.5
    mix = sp.diags_array([below, diagonal, above], offsets=[-1, 0, 1], format="csr")
    error = abs(mix) @ np.broadcast_to(program.b_error, b.shape)
    rotated = replace(cones, kinds=kinds)
    return replace(program, A=mix @ A, b=mix @ b, cones=rotated, b_error=error), mix
