"""A Newton step on the vector pieces that are not 0, where the penalty is smooth."""

import math
from collections.abc import Callable

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.solving.proximal.regularisers import OnPieces
from cvxnorms.solving.proximal.smooth import Smooth
from cvxnorms.tolerances import NOISE

MOST_CG_STEPS, MOST_HALVINGS = 200, 8
# The linear system is solved to the root of the error, but at least to this.
LOOSEST = 0.1
# The damping over the error. It bounds the step where more blocks are in use than the data decides.
DAMPING = 1e-3
# On the boundary of a ball, this much relative curvature keeps the step along it.
STIFF = 1e6


def newton_step(
    smooth: Smooth, regulariser: OnPieces, w: Array, eta: Array, error: float, tol: float
) -> tuple[Array | None, int]:
    """A better point, if one is found; and the number of products with the data that it took."""
    size, owner, level = smooth.size, regulariser.pieces.owner, regulariser.level
    _, quadratic, radius = penalty = regulariser.penalty
    lengths = regulariser.pieces.spectrum(w[:size]).lengths[:, 0]
    # Each array below has zeros for β, which is last, so that one expression serves all of w.
    owner = np.append(owner, np.full(w.size - size, lengths.size))
    live = np.append(lengths > 0, True)[owner]
    inverse = np.append(1 / np.where(lengths > 0, lengths, math.inf), 0)[owner]
    direction, weights = w * inverse, np.append(regulariser.weights, 0)[owner]
    slope, across = weights * direction, level * weights * inverse

    hessian = smooth.loss.hessian(eta)
    typical = smooth.loss.curvature(eta).sum() / smooth.basis.metric.sum() + NOISE
    along_slope = 2 * quadratic + (
        STIFF * typical / (slope @ slope) if radius < math.inf and level and slope.any() else 0
    )
    damping = DAMPING * typical * min(error, 1)

    def radial(p: Array) -> Array:
        return direction * np.bincount(owner, direction * p)[owner]

    def times(p: Array) -> Array:
        image = (
            smooth.adjoint(hessian(smooth.apply(p))) * live + across * (p - radial(p)) + damping * p
        )
        return image + along_slope * (slope @ p) * slope if along_slope else image

    tangential = 1 / (typical + across)
    rest = 1 / typical - tangential
    gradient = (smooth.adjoint(smooth.loss.gradient(eta)) + smooth.slope) * live + level * slope
    accuracy = max(min(LOOSEST, math.sqrt(error)), LOOSEST * tol / error)
    step, products = _conjugate_gradients(
        times, lambda r: tangential * r + rest * radial(r), -gradient, accuracy
    )

    def objective(w: Array, eta: Array) -> float:
        norm = regulariser.norm(w[:size])
        return smooth.value(w, eta) + norm * (penalty.linear + quadratic * norm)

    start = objective(w, eta)
    for halvings in range(MOST_HALVINGS):
        trial = w + step / 2**halvings
        # A piece that passes through 0 stops there.
        trial *= np.bincount(owner, direction * trial)[owner] >= 0
        if radius < math.inf:
            trial[:size] *= min(radius / (regulariser.norm(trial[:size]) or radius), 1)
        if objective(trial, smooth.apply(trial) + smooth.offset) <= start + NOISE * abs(start):
            return trial, products + halvings + 2
    return None, products + MOST_HALVINGS


def _conjugate_gradients(
    times: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    b: Array,
    accuracy: float,
) -> tuple[Array, int]:
    x, residual, direction = np.zeros_like(b), b, precondition(b)
    first = size = b @ direction
    count = 0
    while count < MOST_CG_STEPS and size > accuracy**2 * first:
        image, count = times(direction), count + 1
        if not (curvature := direction @ image) > 0:
            break
        x, residual = x + size / curvature * direction, residual - size / curvature * image
        preconditioned = precondition(residual)
        size, last = residual @ preconditioned, size
        direction = preconditioned + size / last * direction
    return x, count
