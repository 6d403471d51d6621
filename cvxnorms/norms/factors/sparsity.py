"""The sparsity levels of a factor norm, and the shapes they allow."""

import math

import numpy as np

from cvxnorms.arrays import Array, Indices, Shape, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.inputs import as_count
from cvxnorms.norms.base import Norm
from cvxnorms.norms.noise import without_noise
from cvxnorms.results import Bounds
from cvxnorms.solving.operators import EDGE, conic_bounds, nearest_in_domain
from cvxnorms.tolerances import ESTIMATE_GAP

# The shares of its allowance below which an entry is tried as a solver's noise.
NOISE_SHARES = 0.1, 0.001


class FactorNorm(Norm):
    """A norm whose atoms abᵀ have at most k non-zeros in a and q in b."""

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

    def compute_estimate(self, x: Array, allowance: float, budget: Budget) -> Bounds:
        return super().compute_estimate(without_noise(x), allowance, budget)


class SymmetricFactorNorm(Norm):
    """A gauge whose atoms aaᵀ have at most k non-zeros in a. Where finite, it is the trace."""

    def __init__(self, k: int) -> None:
        self.k = as_count(k, "k")

    def check_shape(self, shape: Shape) -> None:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"Z must be a square matrix, got shape {shape}.")
        if self.k > shape[0]:
            raise ValueError(f"k must be at most the side of Z, {shape[0]}, got {self.k}.")

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        bounds, trace = super().compute_bounds(x, budget, tol), float(np.trace(x))
        if bounds.gap <= tol or trace <= 0:
            return bounds
        # On the edge of the domain the value is ill posed for a solver, but the distance is not.
        near, identity = nearest_in_domain(self, x, budget), np.eye(len(x))
        if near and near.proved and inf_norm(near.normal) <= EDGE * inf_norm(x):
            return Bounds(trace, trace, identity, near.witness)
        return bounds & Bounds(trace, math.inf, identity)

    def compute_estimate(self, x: Array, allowance: float, budget: Budget) -> Bounds:
        trace = max(float(np.trace(x)), 0.0)
        quick = (self._is_nearly_inside(x, budget, allowance, noise) for noise in NOISE_SHARES)
        if allowance == math.inf or any(quick):
            return Bounds(trace, trace)
        near = nearest_in_domain(self, x, budget, polished=False)
        if near and near.distance <= allowance:
            return Bounds(trace, trace)
        return Bounds(math.inf if near and near.proved else trace, math.inf)

    def _is_nearly_inside(self, x: Array, budget: Budget, allowed: float, noise: float) -> bool:
        """A quick test: clear the solver's noise, and step inwards along the identity."""
        clean = (x + x.T) / 2
        clean[np.abs(clean) < noise * allowed] = 0
        if inf_norm(clean - x) > allowed:
            return False
        inner = clean[self._in_use(clean)]
        inner += allowed * np.eye(len(inner))
        return conic_bounds(self, inner, budget, ESTIMATE_GAP).upper < math.inf

    def _in_use(self, x: Array) -> tuple[Indices, ...]:
        """The block without x's empty rows, which are in no piece. It keeps at least k rows."""
        live = x.any(axis=0) | x.any(axis=1)
        rows = np.sort(np.argsort(~live)[: max(live.sum(), self.k)])
        return np.ix_(rows, rows)
