"""The (k,q)-trace norm: low rank, with sparse factors."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.bridge.models import Model
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import PSD
from cvxnorms.conic.form import Form
from cvxnorms.inputs import as_choice
from cvxnorms.norms.base import Norm
from cvxnorms.norms.factors.relaxations import RELAXATIONS
from cvxnorms.norms.factors.sparsity import FactorNorm
from cvxnorms.norms.factors.submatrices import Rectangles
from cvxnorms.norms.groups import k_support_operators
from cvxnorms.norms.groups.k_support import ColumnKSupport
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.shrinkage import shrinkage_step
from cvxnorms.tolerances import SUM_ROUNDING


def kq_trace_norm(Z: Any, k: int, q: int, relaxation: str | None = None) -> cp.Expression:
    """The atomic norm of the matrices abᵀ, for unit a and b with at most k and q non-zeros.

    Favours sums of few rank-one k × q blocks. It is ℓ1 for (1, 1), and the trace norm at full size.

    Parameters
    ----------
    Z : expression
        A matrix.
    k, q : int
    relaxation : None, "l1_trace", "socp" or "sdp"
        A different, smaller norm, of polynomial size. None is the exact norm.

    Notes
    -----
    The exact norm is NP-hard. A plain ``solve()`` writes one PSD cone for each k × q submatrix, and
    raises `TooLargeError` past 20,000 of them (fewer for k + q > 8); `cvxnorms.solve` needs only
    the useful ones. With k or q equal to 1, or both full, any size will do.

    Examples
    --------
    >>> round(float(kq_trace_norm(np.ones((3, 3)), 2, 2).value), 5)
    4.5

    References
    ----------
    Richard, Obozinski & Vert (2014), Tight convex relaxations for sparse matrix factorization.
    """
    return (KQTraceNorm(k, q) if relaxation is None else KQTraceNorm(k, q).relaxed(relaxation))(Z)


class KQTraceNorm(FactorNorm):
    """The norm of `kq_trace_norm`, as an object. `decompose` gives the sparse SVD."""

    atom_name = "kq_trace_norm"

    def __repr__(self) -> str:
        return f"KQTraceNorm({self.k}, {self.q})"

    def relaxed(self, kind: str) -> Norm:
        """A lower bound of polynomial size: "l1_trace", "socp" or "sdp"."""
        return RELAXATIONS[as_choice(kind, "relaxation", RELAXATIONS)](self.k, self.q)

    @property
    def monotone(self) -> bool:  # type: ignore[override]
        return self._lines is not None

    @cached_property
    def _lines(self) -> ColumnKSupport | None:
        """With k or q equal to 1, the norm is a sum of k-support norms over rows or columns."""
        return ColumnKSupport(self.k * self.q) if 1 in (self.k, self.q) else None

    def _turned(self, Z: Any) -> Any:
        return Z if self.q == 1 else Z.T

    def _is_trace_norm(self, shape: Shape) -> bool:
        return shape == (self.k, self.q)

    def conic_form(self, x: cp.Expression) -> Model | Form:
        if self._lines:
            return self._lines.conic_form(self._turned(x))
        return Rectangles(x.shape, self.k, self.q).full_form()

    def traits(self, shape: Shape) -> Traits:
        if self._lines:
            return self._lines.traits(shape)
        fast = self._is_trace_norm(shape)
        return Traits(finite=True, definite=True, fast_prox=fast, cones=frozenset({PSD}))

    def make_blocks(self, shape: Shape) -> Rectangles | None:
        return None if self._lines else Rectangles(shape, self.k, self.q)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        if self._lines:
            bounds = self._lines.compute_bounds(self._turned(x), budget, tol)
            return replace(bounds, lower_witness=self._turned(bounds.lower_witness))
        if self._is_trace_norm(x.shape):
            left, values, right = np.linalg.svd(x, full_matrices=False)
            return Bounds.exact(values.sum(), left @ right)
        bounds = super().compute_bounds(x, budget, tol)
        return (
            bounds
            if bounds.gap <= tol
            else bounds & Rectangles(x.shape, self.k, self.q).crude_bounds(x)
        )

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        if self._lines:
            bounds = self._lines.compute_dual_bounds(self._turned(u), budget, tol)
            return replace(bounds, lower_witness=self._turned(bounds.lower_witness))
        return super().compute_dual_bounds(u, budget, tol)

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if self._lines:
            return self._turned(self._lines.compute_composed_prox(self._turned(v), penalty, budget))
        if self._is_trace_norm(v.shape):
            step = shrinkage_step(np.linalg.svdvals(v), None, penalty)
            return self.compute_prox(v, step, budget) if step else v.copy()
        return super().compute_composed_prox(v, penalty, budget)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        if self._lines:
            return self._turned(self._lines.compute_prox(self._turned(v), t, budget))
        if self._is_trace_norm(v.shape):
            left, values, right = np.linalg.svd(v, full_matrices=False)
            rank = np.count_nonzero(values > t * (1 + SUM_ROUNDING))
            return left[:, :rank] * (values[:rank] - t) @ right[:rank]
        return super().compute_prox(v, t, budget)

    def compute_decomposition(self, x: Array) -> Decomposition:
        if self._lines:
            columns = self._turned(x).T
            parts = [k_support_operators.split(column, self._lines.k) for column in columns]
            weights = [part[0] for part in parts]
            dense = np.vstack([part[1].toarray() for part in parts]).T
            owner = np.repeat(np.arange(len(columns)), list(map(len, weights)))
            single = (np.arange(len(columns))[:, None] == owner).astype(float)
            left, right = (dense, single) if self.q == 1 else (single, dense)
            return Decomposition.of_factors(np.concatenate(weights), left, right)
        if self._is_trace_norm(x.shape):
            left, values, right = np.linalg.svd(x, full_matrices=False)
            return Decomposition.of_factors(values.astype(float), left, right.T)
        return super().compute_decomposition(x)
