"""A Newton step on the pieces that are not 0, where the penalty is smooth."""

import math
from collections.abc import Callable

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.solving.pieces import MatrixPieces
from cvxnorms.solving.proximal.manifolds import FixedRank, FixedSupport, Manifold
from cvxnorms.solving.proximal.regularisers import OnPieces
from cvxnorms.solving.proximal.smooth import Smooth
from cvxnorms.tolerances import NOISE

MOST_CG_STEPS, MOST_HALVINGS = 200, 8
# The linear system is solved to the root of the error, but at least to this.
LOOSEST = 0.1
# On the boundary of a ball, this much relative curvature keeps the step along it.
STIFF = 1e6


def newton_step(
    smooth: Smooth, regulariser: OnPieces, w: Array, eta: Array, error: float, tol: float
) -> tuple[Array | None, int]:
    """A better point, if one is found; and the number of products with the data that it took."""
    size, level = smooth.size, regulariser.level
    _, quadratic, radius = penalty = regulariser.penalty
    gradient = smooth.adjoint(smooth.loss.gradient(eta)) + smooth.slope
    manifold: Manifold = (
        FixedRank(regulariser, w[:size], gradient[:size])
        if isinstance(regulariser.pieces, MatrixPieces)
        else FixedSupport(regulariser, w[:size])
    )
    # A step has the manifold's coordinates, and then β.
    slope, count = manifold.slope, manifold.slope.size

    hessian = smooth.loss.hessian(eta)
    typical = smooth.loss.curvature(eta).sum() / smooth.basis.metric.sum() + NOISE
    along_slope = 2 * quadratic + (
        STIFF * typical / (slope @ slope) if radius < math.inf and level and slope.any() else 0
    )
    # This bounds the step where more blocks are in use than the data decides.
    damping = typical * min(error, 1)

    def times(p: Array) -> Array:
        move = np.concatenate([manifold.apply(p[:count]), p[count:]])
        image = smooth.adjoint(hessian(smooth.apply(move))) + damping * move
        own = manifold.adjoint(image[:size]) + manifold.curvature(p[:count])
        if along_slope:
            own += along_slope * (slope @ p[:count]) * slope
        return np.concatenate([own, image[size:]])

    def precondition(r: Array) -> Array:
        return np.concatenate([manifold.precondition(r[:count], typical), r[count:] / typical])

    descent = -np.append(manifold.adjoint(gradient[:size]) + level * slope, gradient[size:])
    accuracy = max(min(LOOSEST, math.sqrt(error)), LOOSEST * tol / error)
    step, products = _conjugate_gradients(times, precondition, descent, accuracy)

    def objective(w: Array, eta: Array) -> float:
        norm = regulariser.norm(w[:size])
        return smooth.value(w, eta) + norm * (penalty.linear + quadratic * norm)

    start = objective(w, eta)
    for halvings in range(MOST_HALVINGS):
        p = step / 2**halvings
        trial = np.append(manifold.retract(p[:count]), w[size:] + p[count:])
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
