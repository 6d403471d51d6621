"""The disjoint-support penalty Ω_K(|X|), and its root."""

from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norm, selection
from cvxnorms.bridge.atom import SquaredNormAtom
from cvxnorms.bridge.gauge import Traits
from cvxnorms.bridge.models import Model
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, SOC, Cones
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.columns import gram_forms
from cvxnorms.norms.columns.penalty import RIDGE, WeightedColumns
from cvxnorms.norms.forms import zero_form
from cvxnorms.tolerances import SUM_ROUNDING

# An entry this close to its threshold, relative to its target, is tied with it and stays zero.
TIE = 5e-13
# Each row of a batch holds a copy of K: 16 MB in all.
BATCH_ENTRIES = 2**21
# Sorting loses as many digits as the diagonal is small beside the coupling.
SORTABLE = 1e-2


def disjoint_penalty(X: Any, K: Any) -> cp.Expression:
    r""":math:`\Omega_K(|X|) = \sum_r |r|^\top K |r|`, over the rows r of X.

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
    return SquaredNormAtom(norm(X).args[0], norm, norm.quadratic_form)


class DisjointNorm(WeightedColumns):
    """The root of `disjoint_penalty`, as an object. Its operators have exact zeros."""

    atom_name = "disjoint_norm"
    monotone = True

    def __init__(self, K: Any) -> None:
        super().__init__(K, disjoint=True)

    def conic_form(self, x: cp.Expression) -> Form:
        """The least ‖WL‖_F over W ≥ |X|, where K = LLᵀ."""
        if not self._live.size:
            return zero_form(x.size)
        n, rank = x.shape[0], self._factor.shape[1]
        y, parts = self._to_units(n), np.arange(n * rank).reshape(n, rank)
        squares = gram_forms.square_cones(parts, parts.size, np.arange(n))
        above, total = sp.eye_array(y.shape[0]), squares.X @ gram_forms.each_row(n, self._factor.T)
        X = sp.vstack([y, -y, sp.csr_array((total.shape[0], x.size))])
        W = sp.block_array([[None, above], [None, above], [squares.W, total]])
        cones = Cones.join([Cones.linear(NONNEG, 2 * y.shape[0]), squares.cones])
        return Form.of(X, W, np.append(squares.cost, np.zeros(y.shape[0])), cones)

    def quadratic_form(self, x: cp.Expression) -> Model:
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

    def traits(self, shape: Shape) -> Traits:
        return super().traits(shape)._replace(cones=frozenset({NONNEG, SOC}))

    @cached_property
    def _factor(self) -> sp.csr_array:
        """Cholesky's factor with pivoting: one column for each unit of rank, and sparse if K is."""
        from scipy.linalg.lapack import dpstrf

        factor, order, rank, _ = dpstrf(self._unit, tol=RIDGE, lower=True)
        return sp.csr_array(np.tril(factor)[np.argsort(order), :rank])

    def _subgradient(self, y: Array) -> Array:
        return np.abs(y) @ self._unit * np.sign(y)

    def _dual_pair(self, H: Array, B: Array) -> tuple[Array, Array]:
        W = self._minimiser(H, B, np.zeros_like(B), Budget())
        # The dual norm is monotone too, so the subgradient may be cut down to B.
        subgradient = np.abs(W) @ self._unit
        return W, np.clip(B, -subgradient, subgradient)

    def _minimiser(self, H: Array, B: Array, start: Array, budget: Budget) -> Array:
        return np.sign(B) * nonnegative_minimisers(H, np.abs(B), np.abs(start), budget)


def nonnegative_minimisers(H: Array, targets: Array, start: Array, budget: Budget) -> Array:
    """For each row b of `targets`, the w ≥ 0 that minimises ½wᵀHw − bᵀw, from a guess `start` ≥ 0.

    H is positive definite and, like b, non-negative. The optimality conditions hold to rounding.
    """
    coupling = H[0, -1] if len(H) > 1 else 0.0
    own = H.diagonal() - coupling
    if np.array_equal(H - np.diag(H.diagonal()), coupling * (1 - np.eye(len(H)))) and np.all(
        own > SORTABLE * coupling
    ):
        return _by_sorting(own, coupling, targets)
    roots = np.sqrt(H.diagonal())
    unit, b, w = H / np.outer(roots, roots), targets / roots, start * roots
    height = max(BATCH_ENTRIES // max(H.size, 1), 1)
    for first in range(0, len(b), height):
        _descend(unit, b[first : first + height], w[first : first + height], budget)
    return w / roots


def _by_sorting(own: Array, coupling: float, b: Array) -> Array:
    """For H = diag(own) + coupling, as in the exclusive lasso: w = (b − coupling·Σw)₊ / own."""
    order = np.argsort(-b, axis=1)
    totals = np.take_along_axis(b / own, order, axis=1).cumsum(axis=1)
    # Σw is the largest of the sums that keep only the first entries.
    level = coupling * (totals / (1 + coupling * (1 / own)[order].cumsum(axis=1))).max(
        axis=1, keepdims=True
    )
    return np.where(b - level > TIE * b, b - level, 0) / own


def _descend(H: Array, b: Array, w: Array, budget: Budget) -> None:
    """Lawson and Hanson's active sets, on all rows at once and in place."""
    rows, face, identity = np.arange(len(b)), w > 0, np.eye(len(H))
    usual_steps = 4 * len(H) + 4
    for count in range(5 * usual_steps):
        budget.check()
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
        noise = SUM_ROUNDING * target.max(axis=1, keepdims=True) if count > usual_steps else 0
        entering = ~stopped & ~on & (target - now @ H > 2 * TIE * target + noise)
        face[rows] = on | entering
        rows = rows[(stopped | entering).any(axis=1)]
        if not rows.size:
            return
    raise AccuracyError("Could not settle the supports of the disjoint penalty's operator.")
