"""The pieces near v that have as many non-zero lengths as v. The norm is smooth on them."""

import math
from typing import Protocol

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.solving.pieces import MatrixPieces
from cvxnorms.solving.proximal.regularisers import OnPieces


class Manifold(Protocol):
    """A step p is flat, in the manifold's own coordinates. `slope` is the norm's gradient there."""

    slope: Array

    def apply(self, p: Array) -> Array:
        """The change in v, to first order."""

    def adjoint(self, gradient: Array) -> Array: ...

    def curvature(self, p: Array) -> Array:
        """The Hessian times p, without the loss's own Hessian."""

    def precondition(self, residual: Array, typical: float) -> Array:
        """Roughly the inverse Hessian, if that of the loss is `typical` times the identity."""

    def retract(self, p: Array) -> Array:
        """The pieces after the step. A length that passes through 0 stops there."""


class FixedSupport:
    """Vector pieces, of which those at 0 stay there."""

    def __init__(self, regulariser: OnPieces, v: Array) -> None:
        self._v, self._owner = v, regulariser.pieces.owner
        lengths = regulariser.pieces.spectrum(v).lengths[self._owner, 0]
        self._live = lengths > 0
        inverse = 1 / np.where(self._live, lengths, math.inf)
        self._direction, weights = v * inverse, regulariser.weights[self._owner]
        self.slope, self._across = weights * self._direction, regulariser.level * weights * inverse

    def apply(self, p: Array) -> Array:
        return p

    def adjoint(self, gradient: Array) -> Array:
        return gradient * self._live

    def curvature(self, p: Array) -> Array:
        return self._across * (p - self._direction * self._along(p))

    def precondition(self, residual: Array, typical: float) -> Array:
        radial = self._direction * self._along(residual)
        return (residual - radial) / (typical + self._across) + radial / typical

    def retract(self, p: Array) -> Array:
        return (self._v + p) * (self._along(self._v + p) >= 0)

    def _along(self, p: Array) -> Array:
        return np.bincount(self._owner, self._direction * p).astype(float, copy=False)[self._owner]


class FixedRank:
    """Matrix pieces A Bᵀ, by their factors (Burer & Monteiro 2003). They cost (‖A‖² + ‖B‖²)/2.

    A product with the Hessian then needs no singular values, which are most of a prox's time.
    """

    def __init__(self, regulariser: OnPieces, v: Array, gradient: Array) -> None:
        pieces = regulariser.pieces
        assert isinstance(pieces, MatrixPieces)
        self._pieces, self._factors = pieces, pieces.factors(v)
        self._A, self._B = A, B = pieces.split(self._factors)
        lengths = np.sum(A * A, axis=1, keepdims=True)
        self._lengths = np.where(lengths, lengths, math.inf)
        weights = regulariser.weights[:, None, None]
        self._level = regulariser.level * weights
        self.slope = (weights * pieces.join(A, B)).ravel()
        # Along the pieces' own directions the gradient is taken at its optimal value, -level.
        # Its error there would make the Hessian indefinite.
        U, V = A / np.sqrt(self._lengths), B / np.sqrt(self._lengths)
        G = gradient.reshape(pieces.shape)
        self._gradient = G - U @ (U.mT @ G @ V) @ V.mT - self._level * U @ V.mT

    def apply(self, p: Array) -> Array:
        dA, dB = self._pieces.split(p.reshape(self._factors.shape))
        return (dA @ self._B.mT + self._A @ dB.mT).ravel()

    def adjoint(self, gradient: Array) -> Array:
        G = gradient.reshape(self._pieces.shape)
        return self._pieces.join(G @ self._B, G.mT @ self._A).ravel()

    def curvature(self, p: Array) -> Array:
        (dA, dB), G = self._pieces.split(p.reshape(self._factors.shape)), self._gradient
        return self._pieces.join(G @ dB + self._level * dA, G.mT @ dA + self._level * dB).ravel()

    def precondition(self, residual: Array, typical: float) -> Array:
        steps = residual.reshape(self._factors.shape)
        radial, bend = self._growth(steps) * self._factors, typical * self._lengths
        return ((steps - radial) / (bend + self._level) + radial / (2 * bend)).ravel()

    def retract(self, p: Array) -> Array:
        steps = p.reshape(self._factors.shape)
        growth = self._growth(steps)
        A, B = self._pieces.split(steps + (1 - growth) * self._factors)
        return (A * np.maximum(1 + 2 * growth, 0) @ B.mT).ravel()

    def _growth(self, steps: Array) -> Array:
        """Each column's step along its factor, as a share of that factor."""
        squares = np.sum(self._factors**2, axis=1, keepdims=True)
        return np.sum(self._factors * steps, axis=1, keepdims=True) / np.where(squares, squares, 1)
