"""What the norms on the columns of a matrix share."""

from collections.abc import Callable

import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.budget import Budget
from cvxnorms.norms.base import Norm
from cvxnorms.results import Bounds


class ColumnNorm(Norm):
    """A norm on matrices."""

    def check_shape(self, shape: Shape) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"X must be a matrix, got shape {shape}. Reshape it to (rows, columns)."
            )

    def _is_finite(self, shape: Shape) -> bool:
        return True

    def _is_definite(self, shape: Shape) -> bool:
        return True


class GramNorm(ColumnNorm):
    """A norm that no rotation of the columns changes: with V = QR, prox(V) = Q·prox(R)."""

    def _dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        Q, R = triangle_of(u)
        found = super()._dual_bounds(R, budget, tol)
        return Bounds(found.lower, found.upper, Q @ found.lower_witness)

    def _prox(self, v: Array, t: float) -> Array:
        return self._on_triangle(super()._prox, v, t)

    def _prox_squared(self, v: Array, t: float) -> Array:
        return self._on_triangle(super()._prox_squared, v, t)

    def _project(self, v: Array, radius: float) -> Array:
        return self._on_triangle(super()._project, v, radius)

    @staticmethod
    def _on_triangle(operator: Callable[[Array, float], Array], v: Array, t: float) -> Array:
        Q, R = triangle_of(v)
        small = operator(R, t)
        # A column that does not move comes back exactly.
        still = np.abs(small - R).max(axis=0) <= 1e-14 * np.abs(R).max(axis=0)
        return np.where(still, v, Q @ small)


def triangle_of(v: Array) -> tuple[Array, Array]:
    """v = QR, where R has min(n, p) rows whatever its rank: ‖·‖_O depends on that number."""
    return np.linalg.qr(v) if len(v) > v.shape[1] else (np.eye(len(v)), v)
