"""What the norms on the columns of a matrix share."""

import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.norms.base import Norm
from cvxnorms.results import Bounds
from cvxnorms.tolerances import SUM_ROUNDING


class ColumnNorm(Norm):
    """A norm on matrices."""

    def check_shape(self, shape: Shape) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"X must be a matrix, got shape {shape}. Reshape it to (rows, columns)."
            )


class GramNorm(ColumnNorm):
    """A norm that no rotation of the columns changes: with V = QR, prox(V) = Q·prox(R)."""

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        Q, R = triangle_of(u)
        found = super().compute_dual_bounds(R, budget, tol)
        return Bounds(found.lower, found.upper, Q @ found.lower_witness)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        Q, R = triangle_of(v)
        return _rotated_back(super().compute_prox(R, t, budget), v, Q, R)

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        Q, R = triangle_of(v)
        return _rotated_back(super().compute_composed_prox(R, penalty, budget), v, Q, R)


def _rotated_back(small: Array, v: Array, Q: Array, R: Array) -> Array:
    """Q·small, where a column that has not moved from R comes back exactly as in v."""
    still = np.abs(small - R).max(axis=0) <= SUM_ROUNDING * np.abs(R).max(axis=0)
    return np.where(still, v, Q @ small)


def triangle_of(v: Array) -> tuple[Array, Array]:
    """v = QR, where R has min(n, p) rows whatever its rank: ‖·‖_O depends on that number."""
    return np.linalg.qr(v) if len(v) > v.shape[1] else (np.eye(len(v)), v)
