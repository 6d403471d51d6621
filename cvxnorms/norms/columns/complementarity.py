"""Many small non-negative quadratic programs that share one matrix."""

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.errors import AccuracyError

# An entry this close to its threshold, relative to its target, is tied with it and stays zero.
TIE = 5e-13
ROUNDING = 1e-14
BATCH_ENTRIES = 2**21


def nonnegative_minimisers(H: Array, targets: Array, start: Array) -> Array:
    """For each row b of `targets`, the w ≥ 0 that minimises ½wᵀHw − bᵀw, from a guess `start` ≥ 0.

    H is positive definite and, like b, non-negative. The optimality conditions hold to rounding.
    """
    roots = np.sqrt(H.diagonal())
    unit, b, w = H / np.outer(roots, roots), targets / roots, start * roots
    height = max(BATCH_ENTRIES // max(H.size, 1), 1)
    for first in range(0, len(b), height):
        _descend(unit, b[first : first + height], w[first : first + height])
    return w / roots


def _descend(H: Array, b: Array, w: Array) -> None:
    """Lawson and Hanson's active sets, on all rows at once and in place."""
    rows, face, identity = np.arange(len(b)), w > 0, np.eye(len(H))
    patience = 4 * len(H) + 4
    for count in range(5 * patience):
        on, target, now = face[rows], b[rows], w[rows]
        matrices = np.where(on[:, :, None] & on[:, None, :], H, identity)
        best = np.linalg.solve(matrices, (target * on)[..., None])[..., 0]
        # Walk towards the best point of the face, until an entry reaches zero.
        best[(best > 0) & (best <= TIE * target)] = 0
        blocked = on & (best <= 0)
        reach = np.where(blocked, now / np.where(now > best, now - best, 1), np.inf)
        step = reach.min(axis=1, initial=1, keepdims=True)
        on &= reach > step
        w[rows] = now = np.maximum(np.where(step == 1, best, now + step * (best - now)), 0) * on

        stopped = blocked.any(axis=1, keepdims=True)
        # A row that cycles is chasing the rounding of its largest entry through a small one.
        noise = ROUNDING * target.max(axis=1, keepdims=True) if count > patience else 0
        entering = ~stopped & ~on & (target - now @ H > 2 * TIE * target + noise)
        face[rows] = on | entering
        rows = rows[(stopped | entering).any(axis=1)]
        if not rows.size:
            return
    raise AccuracyError("Could not settle the supports of the disjoint penalty's operator.")
