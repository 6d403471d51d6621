"""The sparsity levels of a factor norm, and the shapes they allow."""

import math

import numpy as np

from cvxnorms.arrays import Array, Shape, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import OPTIMAL
from cvxnorms.inputs import as_count
from cvxnorms.norms.base import ESTIMATE_GAP, Norm
from cvxnorms.results import Bounds
from cvxnorms.solving.operators import EDGE, conic_bounds, nearest


class FactorNorm(Norm):
    """A norm whose atoms abᵀ have at most k non-zeros in a and q in b."""

    _between_l2_and_l1 = True

    def __init__(self, k: int, q: int) -> None:
        self.k, self.q = as_count(k, "k"), as_count(q, "q")

    def check_shape(self, shape: Shape) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"Z must be a matrix, got shape {shape}. For a vector, use k_support_norm."
            )
        for name, level, size, side in zip(
            "kq", (self.k, self.q), shape, ("rows", "columns"), strict=True
        ):
            if level > size:
                raise ValueError(
                    f"{name} must be at most the number of {side} of Z, {size}, got {level}."
                )

    def _is_finite(self, shape: Shape) -> bool:
        return True

    def _is_definite(self, shape: Shape) -> bool:
        return True


class SymmetricFactorNorm(Norm):
    """A gauge whose atoms aaᵀ have at most k non-zeros in a. Where finite, it is the trace."""

    def __init__(self, k: int) -> None:
        self.k = as_count(k, "k")

    def check_shape(self, shape: Shape) -> None:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"Z must be a square matrix, got shape {shape}.")
        if self.k > shape[0]:
            raise ValueError(f"k must be at most the side of Z, {shape[0]}, got {self.k}.")

    def _is_definite(self, shape: Shape) -> bool:
        return True

    def _bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        bounds, trace = super()._bounds(x, budget, tol), float(np.trace(x))
        if bounds.gap <= tol or trace <= 0:
            return bounds
        # On the edge of the domain the value is ill posed for a solver, but the distance is not.
        near, identity = nearest(self, x, budget), np.eye(len(x))
        if near.status != OPTIMAL or inf_norm(near.primal_duals[0].x - x) > EDGE * inf_norm(x):
            return bounds & Bounds(trace, math.inf, identity)
        *_, latent, chosen = near.primal_duals[0]
        blocks = self._blocks(x.shape)
        terms = blocks.decompose(x, np.asarray(chosen), latent) if blocks else latent
        return Bounds(trace, trace, identity, terms)

    def _forgiving_bounds(self, x: Array, budget: Budget, slack: float) -> Bounds:
        trace = max(float(np.trace(x)), 0.0)
        quick = (self._is_nearly_inside(x, budget, slack, noise) for noise in (0.1, 0.001))
        if slack == math.inf or any(quick):
            return Bounds(trace, trace)
        found = nearest(self, x, budget, rough=True)
        if self._forgiven(x, found, slack) is not None:
            return Bounds(trace, trace)
        return Bounds(math.inf if found.status == OPTIMAL else trace, math.inf)

    def _is_nearly_inside(self, x: Array, budget: Budget, allowed: float, noise: float) -> bool:
        """A quick test: clear the solver's noise, and step inwards along the identity."""
        clean = (x + x.T) / 2
        clean[np.abs(clean) < noise * allowed] = 0
        if inf_norm(clean - x) > allowed:
            return False
        # An empty row is in no piece, so only enough of them stay to fill a block.
        live = clean.any(axis=1)
        rows = np.sort(np.argsort(~live)[: max(live.sum(), self.k)])
        inner = clean[np.ix_(rows, rows)] + allowed * np.eye(rows.size)
        return conic_bounds(self, inner, budget, ESTIMATE_GAP).upper < math.inf
