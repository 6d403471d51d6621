"""The duality gap of a smooth loss with one norm. It takes no solve.

    minimise  loss(Az + offset) + linear·z + constant + penalty(f(x)),   where x = z[:size].

The other entries of z, and those of x that f ignores, are `free`. For any θ, let g = Aᵀθ + linear.
If g is 0 on the free entries, then by Fenchel's inequality the optimum is at least

    θ·offset − loss*(θ) + constant − penalty*(ρ),   for any ρ ≥ the dual norm of −g.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices, inf_norm
from cvxnorms.checks.losses import LossSum
from cvxnorms.checks.optimality import CANCELLATION
from cvxnorms.linear import LinearMap
from cvxnorms.tolerances import NOISE, ROUNDING, SUM_ROUNDING


class Penalty(NamedTuple):
    """linear·f + quadratic·f² where the norm f is at most `radius`, and +∞ elsewhere."""

    linear: float = 0.0
    quadratic: float = 0.0
    radius: float = math.inf


class Composite(NamedTuple):
    """The problem above. Exactly one of the penalty's three parts is in use."""

    loss: LossSum
    A: LinearMap
    offset: Array
    linear: Array
    constant: float
    penalty: Penalty
    size: int
    free: Indices


class Evaluated(NamedTuple):
    """A primal point z and a dual point θ, read against the problem's own data.

    `gradient` is g, and `balanced` says that its free entries are 0, to their rounding. `value` and
    `upper` are as in a `Verdict`. `error` bounds the rounding of either objective.
    """

    theta: Array
    gradient: Array
    balanced: bool
    value: float
    upper: float
    error: float
    magnitude: float


@np.errstate(all="ignore")
def evaluate(problem: Composite, z: Array, norm: float, theta: Array) -> Evaluated:
    """`norm` is f(x), or more."""
    loss, A, offset, linear, constant, penalty, _, free = problem
    eta, gradient = A.apply(z) + offset, A.adjoint(theta) + linear
    paid = norm * (penalty.linear + penalty.quadratic * norm)
    fit = loss.value(eta)
    value = fit + linear @ z + constant + paid
    feasible = norm <= penalty.radius * (1 + SUM_ROUNDING) and math.isfinite(value)

    free_terms = A.columns(free).entrywise(abs).adjoint(np.abs(theta)) + np.abs(linear[free])
    balanced = bool(np.all(np.abs(gradient[free]) <= SUM_ROUNDING * free_terms))
    terms = abs(fit) + np.abs(loss.slopes) @ np.abs(eta) + np.abs(linear) @ np.abs(z) + paid
    terms += np.abs(theta) @ np.abs(offset)
    error = SUM_ROUNDING * terms + ROUNDING * abs(constant)
    # Aᵀθ and Az are plain sums, so their rounding is charged too, where it can be seen.
    error += abs(theta @ (eta - offset) - (gradient - linear) @ z) + np.abs(
        gradient[free]
    ) @ np.abs(z[free])
    upper = value + error if feasible else math.inf
    magnitude = max(abs(value), CANCELLATION * terms)
    return Evaluated(theta, gradient, balanced, *map(float, (value, upper, error, magnitude)))


@np.errstate(all="ignore")
def lower_bound(problem: Composite, at: Evaluated, dual_norm: float) -> float:
    """`dual_norm` is ρ. Past a linear penalty's weight, θ is scaled back until ρ is not."""
    penalty, theta, charge = problem.penalty, at.theta, 0.0
    if penalty.quadratic:
        charge = dual_norm**2 / (4 * penalty.quadratic)
    elif not penalty.linear:
        charge = penalty.radius * dual_norm
    elif dual_norm > penalty.linear and not problem.linear.any():
        theta = theta * (penalty.linear / dual_norm)
    elif not dual_norm <= penalty.linear * (1 + NOISE):  # scaling θ would not scale g
        return -math.inf
    bound = theta @ problem.offset - problem.loss.conjugate(theta) + problem.constant - charge
    bound -= at.error + SUM_ROUNDING * charge
    return min(float(bound), at.value) if at.balanced and not math.isnan(bound) else -math.inf


def relative_residual(missed: Array, terms: Array, allowed: Array) -> float:
    """The worst miss of an optimality condition beyond its rounding, relative to its own terms."""
    beyond = ~(missed <= allowed)
    return inf_norm(np.nan_to_num(missed[beyond] / np.maximum(terms, missed)[beyond], nan=1.0))
