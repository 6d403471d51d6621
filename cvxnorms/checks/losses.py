"""Smooth convex losses of a vector η, each with its convex conjugate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, xlogy

from cvxnorms.arrays import Array
from cvxnorms.tolerances import ROUNDING

Hessian = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """Σ weights·φ(η) + slopes·η, for a function φ of each entry. The weights are positive.

    The slopes hold the labels, as in log(1 + e^η) − yη.
    """

    weights: Array
    slopes: Array

    @abstractmethod
    def phi(self, eta: Array) -> Array: ...

    @abstractmethod
    def first_derivative(self, eta: Array) -> Array: ...

    @abstractmethod
    def second_derivative(self, eta: Array) -> Array: ...

    @abstractmethod
    def phi_conjugate(self, p: Array) -> Array:
        """On `domain`."""

    @property
    def domain(self) -> tuple[float, float]:
        """The interval on which φ's conjugate is finite."""
        return -math.inf, math.inf

    def typical_curvature(self) -> Array:
        """A positive guess at the Hessian's diagonal, to choose units by."""
        return 2 * self.weights

    def value(self, eta: Array) -> float:
        return float(self.weights @ self.phi(eta) + self.slopes @ eta)

    def gradient(self, eta: Array) -> Array:
        return self.weights * self.first_derivative(eta) + self.slopes

    def hessian(self, eta: Array) -> Hessian:
        diagonal = self.weights * self.second_derivative(eta)
        return lambda v: diagonal * v

    def conjugate(self, theta: Array) -> float:
        """+∞ outside the domain, by more than the rounding of θ."""
        p = (theta - self.slopes) / self.weights
        inside = np.clip(p, *self.domain)
        allowed = ROUNDING * (np.abs(theta) + np.abs(self.slopes)) / self.weights
        if not (np.all(np.abs(p - inside) <= allowed) and self._sums_hold(p, allowed)):
            return math.inf
        return float(self.weights @ self.phi_conjugate(inside))

    def _sums_hold(self, p: Array, allowed: Array) -> bool:
        return True


class Squares(Loss):
    """φ = η²."""

    def phi(self, eta: Array) -> Array:
        return eta * eta

    def first_derivative(self, eta: Array) -> Array:
        return 2 * eta

    def second_derivative(self, eta: Array) -> Array:
        return np.full(eta.size, 2.0)

    def phi_conjugate(self, p: Array) -> Array:
        return p * p / 4


@dataclass(frozen=True, eq=False)
class ClippedSquares(Squares):
    """η² between `low` and `high`, and its tangents beyond: Huber's loss, or a squared hinge."""

    low: float
    high: float

    @property
    def domain(self) -> tuple[float, float]:
        return 2 * self.low, 2 * self.high

    def phi(self, eta: Array) -> Array:
        inside = np.clip(eta, self.low, self.high)
        return inside * (2 * eta - inside)

    def first_derivative(self, eta: Array) -> Array:
        return 2 * np.clip(eta, self.low, self.high)

    def second_derivative(self, eta: Array) -> Array:
        return np.where((self.low < eta) & (eta < self.high), 2.0, 0.0)


class Logistic(Loss):
    """φ = log(1 + e^η)."""

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, 1.0

    def typical_curvature(self) -> Array:
        return self.weights / 4

    def phi(self, eta: Array) -> Array:
        return np.logaddexp(0, eta)

    def first_derivative(self, eta: Array) -> Array:
        return expit(eta)

    def second_derivative(self, eta: Array) -> Array:
        return expit(eta) * expit(-eta)

    def phi_conjugate(self, p: Array) -> Array:
        return xlogy(p, p) + (1 - p) * np.log1p(-p * (p < 1))


class Exponential(Loss):
    """φ = e^η. With the counts as slopes, it is Poisson's loss."""

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, math.inf

    def typical_curvature(self) -> Array:
        return self.weights * (np.abs(self.slopes).sum() / self.weights.sum() or 1)

    def phi(self, eta: Array) -> Array:
        return np.exp(eta)

    first_derivative = second_derivative = phi

    def phi_conjugate(self, p: Array) -> Array:
        return xlogy(p, p) - p


@dataclass(frozen=True, eq=False)
class Softmax(Loss):
    """φ = log Σ e^η over each run of `classes` entries, which share it and have one weight."""

    classes: int

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, 1.0

    def typical_curvature(self) -> Array:
        return self.weights / self.classes

    def phi(self, eta: Array) -> Array:
        table = eta.reshape(-1, self.classes)
        largest = table.max(axis=1, keepdims=True)
        totals = largest[:, 0] + np.log(np.exp(table - largest).sum(axis=1))
        return np.repeat(totals / self.classes, self.classes)

    def first_derivative(self, eta: Array) -> Array:
        table = eta.reshape(-1, self.classes)
        powers = np.exp(table - table.max(axis=1, keepdims=True))
        return (powers / powers.sum(axis=1, keepdims=True)).ravel()

    def second_derivative(self, eta: Array) -> Array:
        p = self.first_derivative(eta)
        return p * (1 - p)

    def hessian(self, eta: Array) -> Hessian:
        p = self.first_derivative(eta)
        return lambda v: self.weights * p * (v - np.repeat(self._sums(p * v), self.classes))

    def phi_conjugate(self, p: Array) -> Array:
        return xlogy(p, p)

    def _sums_hold(self, p: Array, allowed: Array) -> bool:
        return bool(np.all(np.abs(self._sums(p) - 1) <= self._sums(allowed) + ROUNDING))

    def _sums(self, v: Array) -> Array:
        return v.reshape(-1, self.classes).sum(axis=1)


class LossSum:
    """Several losses, each on its own run of η."""

    def __init__(self, losses: Sequence[Loss]) -> None:
        ends = np.cumsum([loss.weights.size for loss in losses])
        self._parts = [
            (f, slice(end - f.weights.size, end)) for f, end in zip(losses, ends, strict=True)
        ]
        self.slopes = np.concatenate([loss.slopes for loss in losses])

    def value(self, eta: Array) -> float:
        return sum(loss.value(eta[run]) for loss, run in self._parts)

    def conjugate(self, theta: Array) -> float:
        return sum(loss.conjugate(theta[run]) for loss, run in self._parts)

    def gradient(self, eta: Array) -> Array:
        return _joined([loss.gradient(eta[run]) for loss, run in self._parts])

    def hessian(self, eta: Array) -> Hessian:
        parts = [(loss.hessian(eta[run]), run) for loss, run in self._parts]
        return lambda v: _joined([hessian(v[run]) for hessian, run in parts])

    def curvature(self, eta: Array) -> Array:
        """The diagonal of the Hessian."""
        return _joined([f.weights * f.second_derivative(eta[run]) for f, run in self._parts])

    def typical_curvature(self) -> Array:
        return _joined([loss.typical_curvature() for loss, _ in self._parts])


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
