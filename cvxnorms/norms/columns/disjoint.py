"""The disjoint-support penalty Ω_K(|X|), and its root."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norm, selection
from cvxnorms.bridge.atom import SquaredNormAtom
from cvxnorms.bridge.models import Model
from cvxnorms.cones import NONNEG, SOC, Cones
from cvxnorms.conic.form import Form
from cvxnorms.norms.columns import forms
from cvxnorms.norms.columns.complementarity import nonnegative_minimisers
from cvxnorms.norms.columns.weighted import RIDGE, WeightedColumns


def disjoint_penalty(X: Any, K: Any) -> cp.Expression:
    """Ω_K(|X|) = Σ |r|ᵀK|r|, over the rows r of X.

    Favours columns with disjoint supports: few non-zeros in each row. With K all ones it is the
    exclusive lasso.

    Parameters
    ----------
    X : expression
        An n × p matrix.
    K : array
        p × p and non-negative. Only its symmetric part matters, and a zero row leaves its column
        unpenalised. Unless that part is positive semidefinite, `NotConvexError` is raised.

    Notes
    -----
    Exact: two linear constraints for each entry. In an objective the rest is a quadratic, which QP
    solvers take; elsewhere it is a second-order cone for each row.

    Examples
    --------
    >>> round(float(disjoint_penalty([[1, 1], [1, -1]], np.ones((2, 2))).value), 9)
    8.0

    References
    ----------
    Vervier, Mahé, d'Aspremont, Veyrieras & Vert (2014), On learning matrices with orthogonal
    columns or disjoint supports.
    """
    norm = DisjointNorm(K)
    return SquaredNormAtom(norm._expression(X), norm)


class DisjointNorm(WeightedColumns):
    """The root of `disjoint_penalty`, as an object. Its operators have exact zeros."""

    _name = "disjoint_norm"
    monotone = True

    def __init__(self, K: Any) -> None:
        super().__init__(K, disjoint=True)

    def conic_form(self, x: cp.Expression) -> Form:
        """The least ‖WL‖_F over W ≥ |X|, where K = LLᵀ."""
        if not self._live.size:
            return self._nothing(x.size)
        n, rank = x.shape[0], self._factor.shape[1]
        y, parts = self._to_units(n), np.arange(n * rank).reshape(n, rank)
        squares, cost = forms.square_cones(parts, parts.size, np.arange(n))
        above, total = sp.eye_array(y.shape[0]), squares.X @ forms.each_row(n, self._factor.T)
        X = sp.vstack([y, -y, sp.csr_array((total.shape[0], x.size))])
        W = sp.block_array([[None, above], [None, above], [squares.W, total]])
        cones = Cones.join([Cones.linear(NONNEG, 2 * y.shape[0]), squares.cones])
        return Form.of(X, W, np.append(cost, np.zeros(y.shape[0])), cones)

    def _squared_model(self, x: cp.Expression) -> Model:
        """The least ‖WL‖_F² over W ≥ |X|, with W and WL in the units of X."""
        if not self._live.size:
            return 0 * cp.sum(x), []
        factor = sp.diags_array(self._roots) @ self._factor
        unit = inf_norm(factor.data)
        y, above = (
            x @ selection(self._live, len(self.K)).T,
            cp.Variable((x.shape[0], factor.shape[0])),
        )
        return unit**2 * cp.sum_squares(above @ (factor / unit)), [y <= above, -y <= above]

    def _cones(self, shape: Shape) -> frozenset[int]:
        return frozenset({NONNEG, SOC})

    @cached_property
    def _factor(self) -> sp.csr_array:
        """Cholesky's factor with pivoting: one column for each unit of rank, and sparse if K is."""
        from scipy.linalg.lapack import dpstrf

        factor, order, rank, _ = dpstrf(self._unit, tol=RIDGE, lower=True)
        return sp.csr_array(np.tril(factor)[np.argsort(order), :rank])

    def _pull(self, y: Array) -> Array:
        return np.abs(y) @ self._unit * np.sign(y)

    def _dual_pair(self, H: Array, B: Array) -> tuple[Array, Array]:
        W = self._minimiser(H, B, np.zeros_like(B))
        # The dual norm is monotone too, so the pull may be cut down to B.
        pull = np.abs(W) @ self._unit
        return W, np.clip(B, -pull, pull)

    def _minimiser(self, H: Array, B: Array, start: Array) -> Array:
        return np.sign(B) * nonnegative_minimisers(H, np.abs(B), np.abs(start))
