"""Projections and squared proxes from the prox, by finding its step."""

from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.sums import running_sums


class Spectrum(NamedTuple):
    """The norm of prox(v, t) is Σ weights·(lengths − t·weights)₊. The weights default to 1."""

    lengths: Array
    weights: Array | None = None

    def step(self, radius: float, slope: float) -> float:
        """The t at which that sum is radius + slope·t, or 0 if it is less already."""
        if self.weights is None:
            totals = running_sums(np.sort(self.lengths)[::-1])
            rates = np.arange(1.0, totals.size + 1)
        else:
            order = np.argsort(-self.lengths / self.weights)
            totals = running_sums((self.lengths * self.weights)[order])
            rates = running_sums(self.weights[order] ** 2)
        # The sum is the largest of the lines that keep its first terms, and so is their root.
        return float(((totals - radius) / (rates + slope)).max(initial=0))


def prox_where(norm: Any, v: Array, radius: float, slope: float) -> Array:
    """x = prox(v, t) at the step t for which norm(x) = radius + slope·t.

    With slope 0 that is the projection on a ball; with radius 0 and slope 1/(2c), the prox of
    c·norm². The left side falls as t grows.
    """
    if spectrum := norm._spectrum(v):
        step = spectrum.step(radius, slope)
        return norm._prox(v, step) if step else v.copy()

    from scipy.optimize import brentq

    budget = Budget()

    def size(x: Array) -> float:
        bounds = norm._checked_bounds(x, budget, 1e-9)
        if bounds.gap > 1e-9:
            raise AccuracyError(f"Could not certify this operator of {norm!r}.", bounds)
        return bounds.upper

    inside, start = v.copy(), size(v)
    if start == np.inf:  # a vanishing step leads to the nearest point of the domain
        start = size(inside := norm._prox(v, 0.0))
    if start <= radius:
        return inside
    excesses = {0.0: start - radius}

    def excess(t: float) -> float:
        if t not in excesses:
            excesses[t] = size(norm._prox(v, t)) - radius - slope * t
        return excesses[t]

    # The root may be many decades from the first guess when the weights are.
    high = np.vdot(v, v) / start
    if slope:
        high = min(high, start / slope)
    low = 0.0
    while excess(high) > 0:
        low, high = high, 8 * high
    if radius or slope:
        high = brentq(excess, low, high, xtol=1e-300, rtol=1e-15, maxiter=500)
    return norm._prox(v, high)
