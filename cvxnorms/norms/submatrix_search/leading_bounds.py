"""Upper bounds on all the rectangular blocks that share their leading rows.

Rank the k rows of a block by the size of their entries xᵢ in its top left singular vector. If R is
the first r of them, each other row has xⱼ² ≤ Σ θᵢxᵢ² over R, whichever weights θ ≥ 0 summing to 1
we pick. So each row of R can stand for itself and for its share of the rows still missing:

    σ² ≤ λmax(D C Cᵀ D),   Dᵢ² = 1 + (k − r)θᵢ,   C some q columns of the rows R.

To remove the choice of columns, note that every column c of DC has ccᵀ ⪯ T + (1 − 1/cᵀT⁻¹c)₊ ccᵀ,
for any T ≻ 0. The sum of any q of the ccᵀ is therefore at most qT plus the second terms, the
"excess", of all the columns.

Every θ and T gives a true bound. The rules that tune them, exponents included, are empirical
and affect only how much is pruned.
"""

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.norms.submatrix_search.dominance import TINY
from cvxnorms.norms.submatrix_search.spaces import Rectangular, top_eigenvalues

TUNING_STEPS = 6
FOCUS = 3  # the power by which weak rows and short axes are favoured
AXIS_STEP = 0.95  # how far an axis of T grows towards the height of the top one
SHARE_STEP, LEAST_SHARE = 0.7, 0.002  # damp the update of θ


def leading_bounds(space: Rectangular, sets: Indices, level: float) -> Array:
    """A bound for the blocks led by each set of rows, tuned until it is below `level`."""
    theta = _shares((space.row_energy[sets] + TINY) ** -FOCUS)
    rows, missing = space.matrix.take(sets, axis=0), space.k - sets.shape[1]
    return np.sqrt(_tuned_bounds(rows, theta, missing, space.q, level**2))


def column_bounds(matrices: Array, q: Indices, level: float) -> Array:
    """For each matrix, a bound on the spectral norm of any q of its columns."""
    return np.sqrt(_tuned_bounds(matrices, np.ones(matrices.shape[:2]), 0, q, level**2))


def _tuned_bounds(
    rows: Array, theta: Array, missing: int, columns: int | Indices, level: float
) -> Array:
    """The least λmax(qT + D excess D) over a few choices of θ and T; `level` if below it."""
    count, r, _ = rows.shape
    bounds, active = np.full(count, np.inf), np.arange(count)
    q = np.broadcast_to(columns, count)[:, None]
    scale = np.sqrt(1 + missing * theta)
    # T has eigenvectors `axes` and eigenvalues `lengths`, at first all equal. `sizes` is cᵀT⁻¹c.
    sizes = (scale[:, None] ** 2 @ rows**2)[:, 0]
    lengths = _ranked(sizes, q * (r + 1) // 2)
    sizes, T = sizes / lengths, lengths[:, :, None] * np.eye(r)
    for step in range(TUNING_STEPS + 1):
        excess = (rows * (1 - 1 / np.maximum(sizes, 1))[:, None]) @ rows.mT
        value = _heights(_scaled(excess, scale) + q[:, None] * T, level)
        bounds[active] = np.minimum(bounds[active], value)
        keep = value > level
        if step == TUNING_STEPS or r == 1 or not keep.any():
            break
        rows, theta = rows[keep], theta[keep]
        active, q, excess, shortest = active[keep], q[keep], excess[keep], lengths[keep, -1:]
        scale = np.sqrt(1 + missing * theta)
        heights, axes = np.linalg.eigh(_scaled(excess, scale))
        squares = ((axes.mT * scale[:, None]) @ rows) ** 2
        # Along the top axis T should let q columns stick out. Along the others it may grow
        # until the bound is as high there.
        lengths = np.sqrt(shortest * _ranked(squares[:, -1], q))
        lengths = lengths + AXIS_STEP * (heights[:, -1:] - heights) / q
        sizes = ((1 / lengths)[:, None] @ squares)[:, 0]
        T = (axes * lengths[:, None]) @ axes.mT
        # The next θ moves to the rows that matter least along the short axes.
        focus = (axes**2 @ _shares(lengths**-FOCUS)[:, :, None])[:, :, 0]
        theta = _shares(theta * (_shares(focus / scale**2) + LEAST_SHARE) ** -SHARE_STEP)
    return bounds


def _heights(matrices: Array, level: float) -> Array:
    """max(λmax, level) for each matrix. Elimination shows most to be below `level`, and sooner."""
    room = (level * np.eye(matrices.shape[1]) - matrices).T.copy()
    below = np.ones(len(matrices), dtype=bool)
    while len(room):
        below &= room[0, 0] > TINY
        room = room[1:, 1:] - room[1:, :1] * (room[:1, 1:] / np.where(below, room[0, 0], np.inf))
    heights = np.full(len(matrices), level, dtype=np.float64)
    heights[~below] = top_eigenvalues(matrices[~below])
    return heights


def _ranked(values: Array, rank: Indices) -> Array:
    """The largest value of each row after `rank` others, or 0 if there is none, kept positive."""
    place = values.shape[1] - 1 - rank
    return np.sort(values)[np.arange(len(values))[:, None], place.clip(0)] * (place >= 0) + TINY


def _shares(weights: Array) -> Array:
    return weights / weights.sum(axis=1, keepdims=True)


def _scaled(matrices: Array, scale: Array) -> Array:
    return matrices * scale[:, :, None] * scale[:, None]
