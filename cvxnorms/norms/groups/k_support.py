"""The k-support norm: the latent group norm over all groups of k features."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.bridge.models import Model
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import NONNEG, SOC
from cvxnorms.inputs import as_count
from cvxnorms.norms.base import Norm
from cvxnorms.norms.forms import below_product
from cvxnorms.norms.groups import k_support_operators as operators
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.shrinkage import shrinkage_step


def k_support_norm(x: Any, k: int) -> cp.Expression:
    """The atomic norm of the unit vectors with at most k non-zeros.

    Favours sparse vectors with entries of like size. It is ℓ1 for k = 1 and ℓ2 for k = n.

    Parameters
    ----------
    x : expression
        A vector.
    k : int

    Notes
    -----
    Exact: one small second-order cone for each entry.

    Examples
    --------
    >>> round(float(k_support_norm([3, 2, 1], 2).value) ** 2, 9)
    18.0

    References
    ----------
    Argyriou, Foygel & Srebro (2012), Sparse prediction with the k-support norm.
    """
    return KSupportNorm(k)(x)


class ColumnKSupport(Norm):
    """The sum of the k-support norms of the columns of a matrix."""

    monotone = True

    def __init__(self, k: int) -> None:
        self.k = as_count(k, "k")

    def conic_form(self, x: cp.Expression) -> Model:
        shape = self._table(x.shape)
        X = cp.reshape(x, shape, order="C")
        if self.k == 1:
            return cp.sum(cp.abs(X)), []
        if self.k == shape[0]:
            return cp.sum(cp.norm(X, 2, axis=0)), []
        t, u, s = cp.Variable((1, shape[1])), cp.Variable(shape), cp.Variable(shape)
        bounded = [u <= t, cp.sum(u, axis=0, keepdims=True) <= self.k * t]
        return (cp.sum(t) + cp.sum(s)) / 2, [below_product(X, u, s), *bounded]

    def _table(self, shape: Shape) -> Shape:
        return shape

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({NONNEG} if self.k == 1 else {NONNEG, SOC})
        return Traits(
            finite=True, definite=True, fast_prox=True, cones=cones, separable=self.k == 1
        )

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        values, u = operators.values(x.reshape(self._table(x.shape)), self.k)
        return Bounds.exact(values.sum(), u.reshape(x.shape))

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        values, atoms = operators.dual_values(u.reshape(self._table(u.shape)), self.k)
        atom = atoms * (np.arange(values.size) == values.argmax())
        return Bounds.exact(values.max(), atom.reshape(u.shape))

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if self.k > 1:
            return self.search_prox(v, penalty, budget)
        step = shrinkage_step(np.abs(v).ravel(), None, penalty)
        return self.compute_prox(v, step, budget) if step else v.copy()

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        if self.k == 1:
            taken = np.minimum(v.ravel(), t)
            np.maximum(taken, -t, out=taken)
            return np.subtract(v.ravel(), taken, out=taken).reshape(v.shape)
        return operators.prox(v.reshape(self._table(v.shape)), t, self.k).reshape(v.shape)


class L1Norm(ColumnKSupport):
    """The sum of all magnitudes, in an array of any shape."""

    def __init__(self) -> None:
        super().__init__(1)

    def _table(self, shape: Shape) -> Shape:
        return math.prod(shape), 1

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        return Bounds.exact(np.abs(x).sum(), np.sign(x))


class KSupportNorm(ColumnKSupport):
    """The norm of `k_support_norm`, as an object. All its operators are closed forms."""

    atom_name = "k_support_norm"

    def __repr__(self) -> str:
        return f"KSupportNorm({self.k})"

    def check_shape(self, shape: Shape) -> None:
        size = math.prod(shape)
        if size != max(shape, default=1):
            raise ValueError(
                f"x must be a vector, got shape {shape}. Flatten it, or sum over the columns with "
                "kq_trace_norm(x, k, 1)."
            )
        if self.k > size:
            raise ValueError(f"k must be at most the length of x, {size}, got {self.k}.")

    def _table(self, shape: Shape) -> Shape:
        return math.prod(shape), 1

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if penalty.quadratic:
            return operators.prox_squared(v.ravel(), penalty.quadratic, self.k).reshape(v.shape)
        return super().compute_composed_prox(v, penalty, budget)

    def compute_decomposition(self, x: Array) -> Decomposition:
        weights, atoms = operators.split(x.ravel(), self.k)
        return Decomposition.of(weights, atoms, x.shape, axis=int(np.argmax(x.shape or (1,))))
