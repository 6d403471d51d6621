"""First-order estimates of a point's error, in scaled units. They steer, and prove nothing."""

from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.checks.optimality import CANCELLATION, Verdict
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING

# A solver's errors are normwise, so each entry is measured as at least this share of the largest.
LEAST_SHARE = 1e-3
# And as at most this, where the data is near 1: a diverging entry must not excuse a residual.
MOST_SIZE = 1e3
# Where the optimum is 0 in every term, an objective is the square of a solver's noise: about this.
LEAST_MAGNITUDE = 1e-24


class Estimate(NamedTuple):
    """The optimum should be within `error_bound` of `value`.

    `infeasibility` and `residual` are relative: the first is primal, and the second primal or dual.
    `error` is the worse of `residual` and the error bound over `magnitude`.
    """

    value: float
    error_bound: float
    magnitude: float
    infeasibility: float
    residual: float
    error: float
    curvature: float = 0.0

    def over(self, weight: float) -> Estimate:
        """For the objective divided by `weight`."""
        value, error_bound, magnitude = (number / weight for number in self[:3])
        return Estimate(value, error_bound, magnitude, *self[3:6], self.curvature / weight)

    def as_verdict(self) -> Verdict:
        """What the judge would say if first order were the truth."""
        bounds = self.value - self.error_bound, self.value + self.error_bound
        return Verdict(self.value, *bounds, self.residual, self.magnitude, self.curvature)


def estimate(program: Program, point: Point) -> Estimate:
    """For s ∈ K and z ∈ K*."""
    x, s, z = point
    primal, dual = map(np.abs, program.residuals(point))
    P, A, At = program.magnitudes
    x_size, z_size = (
        np.minimum(size + LEAST_SHARE * (inf_norm(size) + LEAST_SHARE), MOST_SIZE)
        for size in (np.abs(x), program.cones.largest(np.abs(z)))
    )
    infeasibility = _worst(primal, program.cones.largest(A @ x_size + np.abs(program.b)))
    residual = max(infeasibility, _worst(dual, P @ x_size + np.abs(program.q) + At @ z_size))

    curvature = x @ (program.P @ x)
    value = curvature / 2 + program.q @ x + program.offset
    terms = np.abs(x) @ (P @ np.abs(x) + np.abs(program.q)) + np.abs(z) @ np.abs(program.b)
    error_bound = abs(s @ z) + primal @ np.abs(z) + dual @ np.abs(x) + ROUNDING * terms
    magnitude = max(abs(value), CANCELLATION * terms, LEAST_MAGNITUDE)
    error = np.max([residual, error_bound / magnitude])
    error = error if np.isfinite(error) else np.inf
    return Estimate(value, error_bound, magnitude, infeasibility, residual, error, curvature)


def _worst(residuals: Array, terms: Array) -> float:
    return inf_norm(residuals / np.where(terms, terms, 1))
