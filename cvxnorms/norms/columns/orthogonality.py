"""The orthogonality penalty Ω_K, and its root.

Ω_K(W) is the largest tr(W·M·Wᵀ) over the M with the diagonal of K and |M_ij| ≤ K_ij, all of which
are positive semidefinite. For a fixed M the prox is a linear solve, which leaves a smooth convex
function of M to minimise over a box.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape, selection
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, PSD, SOC, triangle
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.columns import gram_forms
from cvxnorms.norms.columns.convexity import signed
from cvxnorms.norms.columns.gram import GramNorm
from cvxnorms.norms.columns.penalty import WeightedColumns
from cvxnorms.norms.forms import zero_form
from cvxnorms.tolerances import NEGLIGIBLE, SUM_ROUNDING

# The multipliers of the pairs take dense algebra. Past these sizes, the conic form does their work.
MAX_PAIRS, MAX_COLUMNS = 1000, 200
# The error in W is at most the root of the gap, so the central path is followed far below rounding.
GOAL, ACCEPTABLE = 1e-24, 1e-19
# That takes some tens of steps. A path that takes this many has stalled.
MOST_STEPS = 120
# The fraction of the way to the boundary that a step may go, and the most that the gap may shrink.
STEP_FRACTION, FASTEST_DECREASE = 0.99, 0.02


def orthogonality_penalty(X: Any, K: Any) -> cp.Expression:
    r""":math:`\Omega_K(X) = \sum_{i,j} K_{ij} |x_i^\top x_j|`, over the columns of X.

    Favours columns that are exactly orthogonal, as ℓ1 favours entries that are exactly zero.

    Parameters
    ----------
    X : expression
        An n × p matrix.
    K : array
        p × p and non-negative, such as ``orthogonality_weights(p)``. Only its symmetric part
        matters, and a zero row leaves its column unpenalised. Weights that fail `check_convexity`
        raise `NotConvexError`.

    Notes
    -----
    Exact: two second-order cones for each coupled pair, or small PSD cones on chunks of rows when
    so many pairs are coupled that those are cheaper.

    Examples
    --------
    >>> round(float(orthogonality_penalty([[1, 2], [0, 1]], np.ones((2, 2))).value), 9)
    10.0

    References
    ----------
    Xiao, Zhou & Wu (2011), Hierarchical classification via orthogonal transfer.
    """
    return cp.square(OrthogonalityNorm(K)(X))


class OrthogonalityNorm(GramNorm, WeightedColumns):
    """The root of `orthogonality_penalty`, as an object. `prox_squared` is the penalty's prox."""

    atom_name = "orthogonality_norm"

    def __init__(self, K: Any) -> None:
        super().__init__(K, disjoint=False)
        self._pairs = int(np.count_nonzero(np.triu(self._unit, 1)))

    def _is_direct(self) -> bool:
        return self._pairs <= MAX_PAIRS and self._live.size <= MAX_COLUMNS

    def conic_form(self, x: cp.Expression) -> Form:
        n = x.shape[0]
        if not self._live.size:
            return zero_form(x.size)
        form = self._gram_form(n) if self._uses_gram(n) else self._pair_form(n)
        return replace(form, X=form.X @ self._to_units(n))

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({PSD, NONNEG} if self._uses_gram(shape[0]) else {SOC})
        return super().traits(shape)._replace(cones=cones)

    def _uses_gram(self, n: int) -> bool:
        return _gram_is_cheaper(n, self._live.size, self._pairs)

    def _pair_form(self, n: int) -> Form:
        """Ω = Σ_i spare_i‖x_i‖² + Σ_{i<j} max ‖√share_ij·x_i ± √share_ji·x_j‖²."""
        shares, p = self._shares, self._live.size
        i, j = np.nonzero(np.triu(shares))
        first, second = selection(i, p, shares[i, j] ** 0.5), selection(j, p, shares[j, i] ** 0.5)
        spare = 1 - shares.sum(axis=1)
        alone = np.flatnonzero(spare > NEGLIGIBLE)
        mixes = sp.vstack(
            [first + second, first - second, selection(alone, p, spare[alone] ** 0.5)]
        )
        owners = np.append(np.arange(i.size), np.arange(i.size + alone.size))
        columns = np.arange(n * owners.size).reshape(n, -1).T
        form = gram_forms.square_cones(columns, columns.size, owners)
        return replace(form, X=form.X @ gram_forms.each_row(n, mixes))

    @cached_property
    def _shares(self) -> Array:
        """How much of its ‖x_i‖² column i gives to the pair (i, j): K_ij·d_j/d_i, for K̄d ≥ 0."""
        tested, identity = signed(self._unit), np.eye(self._live.size)
        # The inverse of an M-matrix is non-negative. A shift makes the singular ones invertible.
        shift = SUM_ROUNDING - np.linalg.eigvalsh(tested).min(initial=0)
        d = np.linalg.solve(tested + shift * identity, np.ones(len(tested)))
        return (self._unit - identity) * d / d[:, None]

    def _gram_form(self, n: int) -> Form:
        """(t + tr G + 2 Σ_{i<j} K_ij s_ij) / 2, where t·G ⪰ XᵀX and |G_ij| ≤ s_ij."""
        shape = n, self._live.size
        gram, G = gram_forms.gram_cones(shape)
        i, j, _ = triangle(shape[1])
        coupled = np.flatnonzero((i < j) & (self._unit[i, j] > 0))
        s = sp.eye_array(coupled.size)
        signs = sp.block_array([[G[coupled], s], [-G[coupled], s]], format="csr")
        return gram_forms.constrained(gram, signs, NONNEG, self._unit[i, j][coupled])

    def _subgradient(self, y: Array) -> Array:
        active = self._unit * np.sign(y.T @ y)
        np.fill_diagonal(active, 1)
        return y @ active

    def _minimiser(self, H: Array, B: Array, start: Array, budget: Budget) -> Array:
        return balanced_minimiser(H, B, budget)[0]

    def _dual_pair(self, H: Array, B: Array) -> tuple[Array, Array]:
        W, M = balanced_minimiser(H, B, Budget())
        np.fill_diagonal(M, 1)
        return W, W @ M


def _gram_is_cheaper(n: int, p: int, pairs: int) -> bool:
    """Whether the PSD form takes Clarabel clearly less time: a rule fitted to measurements."""
    return n * p >= 200 and 3 * n >= 2 * p and pairs >= max(36, p * p / 3)


def balanced_minimiser(H: Array, B: Array, budget: Budget) -> tuple[Array, Array]:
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
    sides, slack = np.array([[1.0], [-1.0]]), np.ones((2, i.size))
    duals, barrier = slack / i.size, 0.1 / i.size
    least, best = np.inf, (B, M)
    for _ in range(MOST_STEPS):
        budget.check()
        M[i, j] = M[j, i] = limits * (slack[0] - slack[1]) / slack.sum(axis=0)
        solved = np.linalg.solve(M, np.hstack([B.T, np.eye(len(M))]))
        W, S = solved[:, : len(B)].T, solved[:, len(B) :]
        G = W.T @ W
        hessian = _hessian(G, S, i, j) * np.outer(limits, limits)
        curvature = np.sum(duals / slack, axis=0) + SUM_ROUNDING * hessian.diagonal()
        descent = limits * G[i, j] + np.sum(sides * barrier / slack, axis=0)
        move = np.linalg.solve(hessian + np.diag(curvature), descent)

        # The error is the duality gap plus Newton's decrement, which is how far W would still move.
        change = np.zeros_like(M)
        change[i, j] = change[j, i] = limits * move
        shift = W @ change
        gap, decrement = np.vdot(slack, duals), abs(np.vdot(shift, shift @ S))
        if (error := float((gap + decrement) / np.vdot(B, W))) < least:
            least, best = error, (W, M.copy())
        if error <= GOAL:
            break
        growth = sides * move / slack
        size = STEP_FRACTION / max(-growth.min(), STEP_FRACTION)
        duals = np.maximum(
            duals + size * (barrier / slack - duals * (1 + growth)), (1 - STEP_FRACTION) * duals
        )
        slack *= 1 + size * growth
        # The gap must not close faster than W settles.
        shrunk = max(FASTEST_DECREASE, (1 - size) ** 2) * np.vdot(slack, duals)
        barrier = max(shrunk, min(0.1 * decrement, gap)) / slack.size
    if least > ACCEPTABLE:
        raise AccuracyError("Could not certify the prox of the orthogonality penalty.")
    return best[0] * (scale / roots), best[1] * np.outer(roots, roots)


def _hessian(G: Array, S: Array, i: Indices, j: Indices) -> Array:
    """Of tr(B·M⁻¹·Bᵀ)/2 in the entries M_ij = M_ji, where S = M⁻¹ and G = S·BᵀB·S."""
    Gi, Gj, Si, Sj = G[i], G[j], S[i], S[j]
    return Gi[:, i] * Sj[:, j] + Gi[:, j] * Sj[:, i] + Gj[:, i] * Si[:, j] + Gj[:, j] * Si[:, i]
