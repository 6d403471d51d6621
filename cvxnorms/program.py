"""A cone program, a point of it, and how far that point is from optimal.

The signs, once and for all:

    minimise ½ xᵀPx + qᵀx + offset   subject to   s = Ax + b ∈ K.

A dual point has z ∈ K* and Px + q = Aᵀz, and the pair is optimal when also s ⊥ z.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Mask, with_data
from cvxnorms.cones import Cones


class Point(NamedTuple):
    x: Array
    s: Array
    z: Array


@dataclass(frozen=True, eq=False)
class Program:
    """Rows, or columns, with one label come from one constraint, or variable, and share a unit."""

    P: sp.csr_array
    q: Array
    offset: float
    A: sp.csr_array
    b: Array
    cones: Cones
    row_labels: Indices
    column_labels: Indices
    #: The rounding that b has from the computation that gave it, for each row or for all.
    b_error: Array | float = 0.0
    #: The entries of b that may be rounding in place of 0.
    doubtful: Mask | bool = False

    @cached_property
    def At(self) -> sp.csc_array:
        return self.A.T

    @cached_property
    def magnitudes(self) -> tuple[sp.csr_array, sp.csr_array, sp.csc_array]:
        """|P|, |A| and |A|ᵀ."""
        P, A = (with_data(matrix, np.abs(matrix.data)) for matrix in (self.P, self.A))
        return P, A, A.T

    def residuals(self, point: Point) -> tuple[Array, Array]:
        x, s, z = point
        return self.A @ x + self.b - s, self.P @ x + self.q - self.At @ z
