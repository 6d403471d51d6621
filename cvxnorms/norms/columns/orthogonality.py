"""The orthogonality penalty Ω_K, and its root."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, selection
from cvxnorms.cones import NONNEG, PSD, SOC, triangle
from cvxnorms.conic.form import Form
from cvxnorms.norms.columns import forms
from cvxnorms.norms.columns.base import GramNorm
from cvxnorms.norms.columns.convexity import TOLERANCE, signed
from cvxnorms.norms.columns.couplings import balanced_minimiser
from cvxnorms.norms.columns.weighted import WeightedColumns

# The multipliers of the pairs take dense algebra. Past these sizes, the conic form does their work.
MAX_PAIRS, MAX_COLUMNS = 1000, 200


def orthogonality_penalty(X: Any, K: Any) -> cp.Expression:
    """Ω_K(X) = Σ_i K_ii‖x_i‖² + Σ_{i≠j} K_ij |x_iᵀx_j|, over the columns x_i of X.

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

    _name = "orthogonality_norm"

    def __init__(self, K: Any) -> None:
        super().__init__(K, disjoint=False)
        self._pairs = int(np.count_nonzero(np.triu(self._unit, 1)))

    def _is_direct(self) -> bool:
        return self._pairs <= MAX_PAIRS and self._live.size <= MAX_COLUMNS

    def conic_form(self, x: cp.Expression) -> Form:
        n = x.shape[0]
        if not self._live.size:
            return self._nothing(x.size)
        build = self._gram_form if PSD in self._cones(x.shape) else self._pair_form
        (X, W, cones), cost = build(n)
        return Form.of(X @ self._to_units(n), W, cost, cones)

    def _cones(self, shape: Shape) -> frozenset[int]:
        gram = _gram_is_cheaper(shape[0], self._live.size, self._pairs)
        return frozenset({PSD, NONNEG} if gram else {SOC})

    def _pair_form(self, n: int) -> tuple[forms.Rows, Array]:
        """Ω = Σ_i spare_i‖x_i‖² + Σ_{i<j} max ‖√share_ij·x_i ± √share_ji·x_j‖²."""
        shares, p = self._shares, self._live.size
        i, j = np.nonzero(np.triu(shares))
        first, second = selection(i, p, shares[i, j] ** 0.5), selection(j, p, shares[j, i] ** 0.5)
        spare = 1 - shares.sum(axis=1)
        alone = np.flatnonzero(spare > TOLERANCE)
        mixes = sp.vstack(
            [first + second, first - second, selection(alone, p, spare[alone] ** 0.5)]
        )
        owners = np.append(np.arange(i.size), np.arange(i.size + alone.size))
        columns = np.arange(n * owners.size).reshape(n, -1).T
        rows, cost = forms.square_cones(columns, columns.size, owners)
        return rows._replace(X=rows.X @ forms.each_row(n, mixes)), cost

    @cached_property
    def _shares(self) -> Array:
        """How much of its ‖x_i‖² column i gives to the pair (i, j): K_ij·d_j/d_i, for K̄d ≥ 0."""
        tested, identity = signed(self._unit), np.eye(self._live.size)
        # The inverse of an M-matrix is non-negative. A shift makes the singular ones invertible.
        shift = 1e-14 - np.linalg.eigvalsh(tested).min(initial=0)
        d = np.linalg.solve(tested + shift * identity, np.ones(len(tested)))
        return (self._unit - identity) * d / d[:, None]

    def _gram_form(self, n: int) -> tuple[forms.Rows, Array]:
        """(t + tr G + 2 Σ_{i<j} K_ij s_ij) / 2, where t·G ⪰ XᵀX and |G_ij| ≤ s_ij."""
        shape = n, self._live.size
        (X, W, cones), G = forms.gram_cones(shape)
        i, j, _ = triangle(shape[1])
        coupled = np.flatnonzero((i < j) & (self._unit[i, j] > 0))
        s = sp.eye_array(coupled.size)
        gram = forms.Rows(X, sp.hstack([W, sp.csr_array((W.shape[0], coupled.size))], "csr"), cones)
        signs = sp.block_array([[G[coupled], s], [-G[coupled], s]], format="csr")
        cost = np.append((np.eye(1, G.shape[1])[0] + (i == j) @ G) / 2, self._unit[i, j][coupled])
        return forms.stacked(gram, forms.latent_rows(X.shape[1], signs, NONNEG)), cost

    def _pull(self, y: Array) -> Array:
        active = self._unit * np.sign(y.T @ y)
        np.fill_diagonal(active, 1)
        return y @ active

    def _minimiser(self, H: Array, B: Array, start: Array) -> Array:
        return balanced_minimiser(H, B)[0]

    def _dual_pair(self, H: Array, B: Array) -> tuple[Array, Array]:
        W, M = balanced_minimiser(H, B)
        np.fill_diagonal(M, 1)
        return W, W @ M


def _gram_is_cheaper(n: int, p: int, pairs: int) -> bool:
    """Whether the PSD form takes Clarabel clearly less time: a rule fitted to measurements."""
    return n * p >= 200 and 3 * n >= 2 * p and pairs >= max(36, p * p / 3)
