"""The penalty as a function of the scaled variables v: on pieces, or on the whole norm."""

import math
from typing import Protocol

import numpy as np

from cvxnorms.arrays import Array, Indices, Shape
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.checks.duality import Penalty
from cvxnorms.solving.pieces import Pieces
from cvxnorms.solving.shrinkage import shrinkage_step
from cvxnorms.tolerances import NOISE, SUM_ROUNDING

# A dual norm is bracketed to this factor of its excess over a known lower bound.
RUNG, RUNGS = 4.0, 32
# At this multiple of its input, a step leaves only what a norm ignores.
ENDLESS_STEP = 1e100


class Regulariser(Protocol):
    def prox(self, v: Array, step: float) -> Array:
        """Of `step` times the penalty."""

    def norm(self, v: Array) -> float:
        """At least the norm of the x that v stands for."""

    def dual_norm(self, u: Array, guess: float) -> float:
        """At least the dual norm, for a u in the space of the unscaled v. `guess` is near it."""


class OnPieces:
    """`level` is the multiplier of the norm at the last prox."""

    def __init__(self, pieces: Pieces, units: Array, penalty: Penalty) -> None:
        self.pieces, self.penalty, self.level = pieces, penalty, penalty.linear
        self.weights = pieces.weights * units

    def prox(self, v: Array, step: float) -> Array:
        (lengths, rebuild), (linear, quadratic, radius) = self.pieces.spectrum(v), self.penalty
        if not linear:
            weights = np.repeat(self.weights, lengths.shape[1])
            scaled = Penalty(quadratic=quadratic * step, radius=radius)
            self.level = shrinkage_step(np.maximum(lengths, 0).ravel(), weights, scaled) / step
        shrunk = lengths - (step * self.level) * self.weights[:, None]
        return rebuild(np.where(shrunk > SUM_ROUNDING * np.abs(lengths), shrunk, 0))

    def costs(self, v: Array) -> Array:
        return self.weights * np.abs(self.pieces.spectrum(v).lengths).sum(axis=1)

    def norm(self, v: Array) -> float:
        return float(self.costs(v).sum())

    def dual_norm(self, u: Array, guess: float) -> float:
        values = self.pieces.spectrum(u).lengths / self.pieces.weights[:, None]
        return float(values.max(initial=0))


class OnNorm:
    """Through the norm's own operators, with x = unit·v at the `penalised` flat indices."""

    def __init__(
        self, norm: Gauge, shape: Shape, penalised: Indices, unit: float, penalty: Penalty
    ) -> None:
        self._norm, self._shape, self._penalised = norm, shape, penalised
        self._unit, self._penalty = unit, penalty

    def prox(self, v: Array, step: float) -> Array:
        x, (linear, quadratic, radius) = self._array(v), self._penalty
        if linear:
            x = self._norm.prox(x, step * linear * self._unit)
        elif quadratic:
            x = self._norm.prox_squared(x, step * quadratic * self._unit**2)
        else:
            x = self._norm.project(x, radius / self._unit)
        return np.ravel(x) if v.size == x.size else np.ravel(x)[self._penalised]

    def norm(self, v: Array) -> float:
        return self._unit * self._norm.value(self._array(v))

    def dual_norm(self, u: Array, guess: float) -> float:
        """Without a closed form, it is found as the least step whose prox is 0."""
        array = self._array(u)
        if self._norm.traits(self._shape).fast_dual:
            return self._norm.dual.bounds(array).upper
        if not u.any() or not guess > 0:
            return math.inf if u.any() else 0.0
        rungs = guess * (1 + NOISE / 2 * RUNG ** np.arange(RUNGS))
        low, high = 0, RUNGS
        while low < high:
            middle = min((low + high) // 2, 2 * low + 3)  # it is mostly near the guess
            low, high = (
                (middle + 1, high)
                if np.any(self._norm.prox(array, rungs[middle]))
                else (low, middle)
            )
        return float(rungs[low]) if low < RUNGS else math.inf

    def _array(self, v: Array) -> Array:
        if v.size == math.prod(self._shape):
            return v.reshape(self._shape)
        x = np.zeros(self._shape)
        x.flat[self._penalised] = v
        return x


class AtZero:
    """The limit of any norm as its weight grows: 0 at 0, and +∞ elsewhere. Its dual is 0."""

    def prox(self, v: Array, step: float) -> Array:
        return np.zeros_like(v)

    def norm(self, v: Array) -> float:
        return math.inf if v.any() else 0.0

    def dual_norm(self, u: Array, guess: float) -> float:
        return 0.0


def ignored_entries(norm: Gauge, shape: Shape) -> Indices:
    """The flat indices that no step of the prox shrinks."""
    if norm.traits(shape).definite:
        return np.zeros(0, dtype=np.intp)
    return np.flatnonzero(norm.prox(np.ones(shape), ENDLESS_STEP) == 1)
