"""Parts that several conic forms share."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.cones import NONNEG, SOC, Cones
from cvxnorms.conic.form import Form


def rotated_cones(sizes: Any) -> tuple[sp.csr_array, Cones]:
    """A matrix that takes each run (a, b, y) into a second-order cone when ‖y‖² ≤ ab, a, b ≥ 0.

    The image is (a + b, a − b, 2y).
    """
    cones = Cones.of(SOC, sizes)
    a, b, size = cones.starts, cones.starts + 1, cones.sizes.sum()
    diagonal, mixing = np.full(size, 2.0), np.zeros(size)
    diagonal[a], diagonal[b], mixing[a] = 1, -1, 1
    bands = [mixing[:-1], diagonal, mixing[:-1]]
    return sp.diags_array(bands, offsets=[-1, 0, 1], format="csr"), cones


def below_product(y: cp.Expression, a: cp.Expression, b: cp.Expression) -> cp.Constraint:
    """y² ≤ ab with a, b ≥ 0, entry by entry."""
    rotation, _ = rotated_cones([3])
    runs = cp.vstack([cp.vec(part, order="F") for part in (a, b, y)])
    return cp.SOC(cp.vec(rotation[:1] @ runs, order="F"), rotation[1:] @ runs)


def zero_form(size: int) -> Form:
    """The form of the seminorm that is 0 everywhere."""
    return Form.of((1, size), [[1.0]], np.ones(1), Cones.linear(NONNEG, 1))
