"""Matrices with orthogonal columns: the best one for a direction, and mixtures of them."""

from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.tolerances import NEGLIGIBLE, NOISE, ROUNDING

# The gap at which the bounds have met: each is right to the noise of an SVD.
GAP = 2 * NOISE
# Fixed-point steps find the orders of magnitude, and Newton's steps the digits.
PLAIN_STEPS, NEWTON_STEPS = 4, 60
# The fraction of the way to the boundary that a Newton step may go.
STEP_FRACTION = 0.95
# Keeps the weight of a zero column positive, and is below the square of any rounding error.
FLOOR = 1e-30


class Priced(NamedTuple):
    """For each matrix U, bounds on max ‖U·diag(d)‖_* over unit d, and a d that attains `lower`."""

    lower: Array
    upper: Array
    lengths: Array


def price(U: Array, threshold: float = 0.0, count: int = 1) -> Priced:
    """The dual of ‖·‖_O on a stack of non-zero matrices, which is a bound for wide ones.

    With δ = d², the nuclear norm is tr S for S = (U·diag(δ)·Uᵀ)^½, which is concave in δ; and any
    S ≻ 0 gives the upper bound √(tr S · max_j u_jᵀS⁻¹u_j). Work on a matrix stops once its bounds
    meet, or show that it is below `threshold` or not among the `count` best.
    """
    scale = np.abs(U).max(axis=(1, 2))
    U = U / scale[:, None, None]
    delta = np.sum(U**2, axis=1) + FLOOR
    lower, upper = np.zeros(len(U)), np.sqrt(delta.sum(axis=1)) * scale
    lengths, slack = np.zeros_like(delta), np.ones_like(delta)
    rows: Indices = np.arange(len(U))
    for step in range(PLAIN_STEPS + NEWTON_STEPS):
        basis, values, _ = np.linalg.svd(U * np.sqrt(delta)[:, None], full_matrices=False)
        total, trace = delta.sum(axis=1), values.sum(axis=1)
        values += ROUNDING * trace[:, None]
        turned = basis.mT @ U / np.sqrt(values)[..., None]
        gains = np.sum(turned**2, axis=1)

        value = trace / np.sqrt(total) * scale[rows]
        better = value > lower[rows]
        lower[rows[better]] = value[better]
        lengths[rows[better]] = np.sqrt(delta / total[:, None])[better]
        bound = np.sqrt(values.sum(axis=1) * gains.max(axis=1)) * scale[rows]
        upper[rows] = np.minimum(upper[rows], bound)
        level = max(threshold, np.sort(lower)[-count] if len(lower) >= count else 0)
        busy = upper[rows] > np.maximum(level, lower[rows] * (1 + GAP))
        if not busy.any():
            break
        rows = rows[busy]
        U, delta, slack, values, turned, gains = (
            part[busy] for part in (U, delta, slack, values, turned, gains)
        )
        if step < PLAIN_STEPS:
            delta = delta * gains**2 + FLOOR
        else:
            delta, slack = _newton_step(delta, slack, values, turned, gains)
    return Priced(lower, np.maximum(upper, lower), lengths)


def _newton_step(
    delta: Array, slack: Array, values: Array, turned: Array, gains: Array
) -> tuple[Array, Array]:
    """Towards the maximum of 2·tr S − Σδ over δ ≥ 0, where gains + slack = 1 and slack ⊥ δ."""
    scaled = turned * np.sqrt(delta)[:, None]
    # Both the Hessian and the step are relative to δ.
    roots = np.sqrt(values[:, :, None] + values[:, None])
    products = scaled[:, :, None] * scaled[:, None] / roots[..., None]
    products = products.reshape(len(delta), -1, delta.shape[1])
    hessian = products.mT @ products
    barrier = np.minimum(0.1 * np.mean(delta * slack, axis=1, keepdims=True), delta)
    diagonal = np.arange(delta.shape[1])
    hessian[:, diagonal, diagonal] *= 1 + NOISE
    hessian[:, diagonal, diagonal] += delta * slack
    move = np.linalg.solve(hessian, (delta * (gains - 1) + barrier)[..., None])[..., 0]
    other = barrier / (delta * slack) - 1 - move
    size = STEP_FRACTION / np.maximum(-move.min(axis=1, keepdims=True), STEP_FRACTION)
    return delta * (1 + size * move), slack * np.maximum(1 + size * other, 1 - STEP_FRACTION)


def best_frame(u: Array, lengths: Array) -> Array:
    """The matrix with orthogonal columns of these lengths that is best aligned with u."""
    left, _, right = np.linalg.svd(u * lengths, full_matrices=False)
    return left @ right * lengths


def gershgorin(x: Array) -> Array:
    """A d with xᵀx ⪯ diag(d). It has the least sum if flipping columns can make xᵀx ≥ 0."""
    return np.abs(x.T @ x).sum(axis=1)


def mixture(x: Array, squares: Array) -> tuple[Array, Array]:
    """Weights and atoms that sum to x, at the cost √Σ squares, given xᵀx ⪯ diag(squares).

    Dividing the columns by their roots leaves singular values in [0, 1], and such a vector is an
    average of vectors of signs.
    """
    used = x.any(axis=0)
    part, squares = x[:, used], np.maximum(squares[used], np.sum(x[:, used] ** 2, axis=0))
    left, values, right = np.linalg.svd(part / np.sqrt(squares), full_matrices=False)
    if values[0] > 1 + NEGLIGIBLE:
        # A short column's square may be off by rounding in the longest.
        missing = np.linalg.eigvalsh(part.T @ part - np.diag(squares))[-1]
        squares += max(missing, 0) + ROUNDING * squares.sum()
        left, values, right = np.linalg.svd(part / np.sqrt(squares), full_matrices=False)
    shares = -np.diff(np.concatenate([[1], values, [-1]])) / 2
    kept = np.flatnonzero(shares > NEGLIGIBLE)
    signs = np.where(np.arange(values.size) < kept[:, None], 1, -1)
    atoms = np.zeros((kept.size, *x.shape))
    atoms[..., used] = left * signs[:, None] @ (right * np.sqrt(squares / squares.sum()))
    return shares[kept] * np.sqrt(squares.sum()), atoms
