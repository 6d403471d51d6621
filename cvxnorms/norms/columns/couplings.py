"""The prox of Ω_K, through one multiplier for each coupled pair of columns.

Ω_K(W) is the largest tr(W·M·Wᵀ) over the M with the diagonal of K and |M_ij| ≤ K_ij, all of which
are positive semidefinite. For a fixed M the prox is a linear solve, which leaves a smooth convex
function of M to minimise over a box.
"""

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.errors import AccuracyError

STEPS = 120
# The error in W is at most the root of the gap, so the path is followed far below rounding.
GOAL, ACCEPTABLE = 1e-24, 1e-19


def balanced_minimiser(H: Array, B: Array) -> tuple[Array, Array]:
    """The W that minimises Ω_H(W)/2 − ⟨B, W⟩, where H̄ is positive definite, and its M.

    W = B·M⁻¹ for the M that minimises tr(B·M⁻¹·Bᵀ), found by Newton steps along the central path.
    """
    i, j = np.nonzero(np.triu(H, 1))
    roots = np.sqrt(H.diagonal())
    limits, B = H[i, j] / roots[i] / roots[j], B / roots
    scale = np.linalg.norm(B)
    if not (i.size and scale):
        return B / roots, np.diag(H.diagonal())
    B, M = B / scale, np.eye(len(H))
    # The distances to the two ends of each interval are kept apart, so that both stay accurate.
    ends, room = np.array([[1.0], [-1.0]]), np.ones((2, i.size))
    prices, aim = room / i.size, 0.1 / i.size
    least, best = np.inf, (B, M)
    for _ in range(STEPS):
        M[i, j] = M[j, i] = limits * (room[0] - room[1]) / room.sum(axis=0)
        solved = np.linalg.solve(M, np.hstack([B.T, np.eye(len(M))]))
        W, S = solved[:, : len(B)].T, solved[:, len(B) :]
        G = W.T @ W
        hessian = _hessian(G, S, i, j) * np.outer(limits, limits)
        curvature = np.sum(prices / room, axis=0) + 1e-14 * hessian.diagonal()
        pull = limits * G[i, j] + np.sum(ends * aim / room, axis=0)
        move = np.linalg.solve(hessian + np.diag(curvature), pull)

        # The error is the duality gap plus Newton's decrement, which is how far W would still move.
        change = np.zeros_like(M)
        change[i, j] = change[j, i] = limits * move
        shift = W @ change
        gap, unrest = np.vdot(room, prices), abs(np.vdot(shift, shift @ S))
        if (error := float((gap + unrest) / np.vdot(B, W))) < least:
            least, best = error, (W, M.copy())
        if error <= GOAL:
            break
        growth = ends * move / room
        size = 0.99 / max(-growth.min(), 0.99)
        prices = np.maximum(prices + size * (aim / room - prices * (1 + growth)), 0.01 * prices)
        room *= 1 + size * growth
        # The gap must not close faster than W settles.
        shrunk = max(0.02, (1 - size) ** 2) * np.vdot(room, prices)
        aim = max(shrunk, min(0.1 * unrest, gap)) / room.size
    if least > ACCEPTABLE:
        raise AccuracyError("Could not certify the prox of the orthogonality penalty.")
    return best[0] * (scale / roots), best[1] * np.outer(roots, roots)


def _hessian(G: Array, S: Array, i: Indices, j: Indices) -> Array:
    """Of tr(B·M⁻¹·Bᵀ)/2 in the entries M_ij = M_ji, where S = M⁻¹ and G = S·BᵀB·S."""
    Gi, Gj, Si, Sj = G[i], G[j], S[i], S[j]
    return Gi[:, i] * Sj[:, j] + Gi[:, j] * Sj[:, i] + Gj[:, i] * Si[:, j] + Gj[:, j] * Si[:, i]
