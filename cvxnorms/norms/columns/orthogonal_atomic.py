"""‖·‖_O: the atomic norm of the matrices with orthogonal columns."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, PSD, SOC, ZERO, Cones, triangle
from cvxnorms.conic.form import Form
from cvxnorms.norms.base import VALUE_TOLERANCE
from cvxnorms.norms.columns import forms, frames
from cvxnorms.norms.columns.base import GramNorm, triangle_of
from cvxnorms.norms.columns.orthogonality import OrthogonalityNorm
from cvxnorms.norms.columns.subsets import Subsets
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.operators import conic_bounds

# An answer shorter than this share of the input is beyond a solver, and the best atom stands in.
TINY = 3e-9
# On two columns the two norms are one.
_PAIR = OrthogonalityNorm(np.ones((2, 2)))


def orthogonal_atomic_norm(X: Any) -> cp.Expression:
    """The atomic norm of the matrices with orthogonal columns and unit Frobenius norm.

    Favours sums of few such matrices. It is the Frobenius norm on them, and larger elsewhere. With
    at least as many rows as columns, its square is min Σ d_i such that XᵀX ⪯ diag(d).

    Parameters
    ----------
    X : expression
        An n × p matrix.

    Notes
    -----
    Exact. It is ℓ1 for one row, ℓ2 for one column and max ‖x_1 ± x_2‖ for two; otherwise it takes
    small PSD cones on chunks of rows. For 1 < n < p a plain ``solve()`` writes one block for each
    n columns, and raises `TooLargeError` past 20,000 of them (fewer for n > 4); `cvxnorms.solve`
    needs only the useful ones, and goes through the others once for each proof.

    Examples
    --------
    >>> round(float(orthogonal_atomic_norm([[1, 2], [0, 1]]).value) ** 2, 9)
    10.0

    References
    ----------
    Vervier, Mahé, d'Aspremont, Veyrieras & Vert (2014), On learning matrices with orthogonal
    columns or disjoint supports.
    """
    return OrthogonalAtomicNorm()(X)


class OrthogonalAtomicNorm(GramNorm):
    """The norm of `orthogonal_atomic_norm`, as an object. An atom's support lists its columns."""

    _name = "orthogonal_atomic_norm"
    _between_l2_and_l1 = True

    def conic_form(self, x: cp.Expression) -> Form:
        n, p = x.shape
        if blocks := self._blocks(x.shape):
            return blocks.full_form()
        if n == 1:
            one = sp.eye_array(p)
            X, W, cones = sp.vstack([one, -one]), sp.vstack([one, one]), Cones.linear(NONNEG, 2 * p)
            return Form.of(X, W, np.ones(p), cones)
        if p <= 2:
            X, W, cones = forms.sum_and_difference(n, p)
            return Form.of(X, W, np.ones(1), cones)
        # (t + tr G) / 2, where t·G ⪰ XᵀX and G is diagonal.
        gram, G = forms.gram_cones(x.shape)
        i, j, _ = triangle(p)
        X, W, cones = forms.stacked(forms.latent_rows(x.size, G[np.flatnonzero(i < j)], ZERO), gram)
        return Form.of(X, W, (np.eye(1, G.shape[1])[0] + (i == j) @ G) / 2, cones)

    def _cones(self, shape: Shape) -> frozenset[int]:
        return frozenset({NONNEG if shape[0] == 1 else SOC if min(shape) <= 2 else PSD})

    def _blocks(self, shape: Shape) -> Subsets | None:
        return Subsets(shape, self._square_dual) if 1 < shape[0] < shape[1] else None

    def _steps_through_prox(self, shape: Shape) -> bool:
        return 1 in shape

    def _prox(self, v: Array, t: float) -> Array:
        if 1 in v.shape:
            lengths = np.linalg.norm(v, axis=0)
            return v * np.maximum(lengths - t, 0) / np.where(lengths, lengths, 1) + 0.0
        if v.shape[1] == 2:
            return _PAIR._prox(v, t)
        # The dual norm is cheap here, so ask it before any solver.
        ray = self._prox_at_threshold(v, t)
        return super()._prox(v, t) if ray is None else ray

    def _prox_squared(self, v: Array, t: float) -> Array:
        if v.shape[1] == 2:
            return _PAIR._prox_squared(v, t)
        if 2 * t * TINY >= 1 and 1 not in v.shape:
            dual = self._dual_bounds(v, Budget(), VALUE_TOLERANCE)
            return dual.lower_witness * (dual.lower / (1 + 2 * t)) + 0.0
        return super()._prox_squared(v, t)

    def _project(self, v: Array, radius: float) -> Array:
        if v.shape[1] == 2:
            return _PAIR._project(v, radius)
        if radius <= TINY * np.linalg.norm(v) and 1 not in v.shape:
            return self._dual_bounds(v, Budget(), VALUE_TOLERANCE).lower_witness * radius + 0.0
        return super()._project(v, radius)

    def _bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        """For a tall x, the upper witness is a d with xᵀx ⪯ diag(d)."""
        n, p = x.shape
        if n == 1:
            return Bounds.exact(np.abs(x).sum(), np.sign(x))
        if n < p:
            return super()._bounds(x, budget, tol)
        simple = _signed_sum_bounds(x)
        if simple.gap <= 1e-14:
            return simple

        Q, R = triangle_of(x)
        found = conic_bounds(self, R, budget, tol)
        if found.upper == math.inf:
            return simple
        G = forms.gram_cones(R.shape)[1]
        i, j, _ = triangle(p)
        squares = found.upper_witness[0] * (G @ found.upper_witness)[i == j]
        return Bounds(found.lower, found.upper, Q @ found.lower_witness, squares)

    def _dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        n, p = u.shape
        if n == 1:
            best = np.arange(p) == np.abs(u).argmax()
            return Bounds.exact(np.abs(u).max(), np.sign(u) * best)
        if n < p:
            return super()._dual_bounds(u, budget, tol)
        Q, R = triangle_of(u)
        found = self._square_dual(R, budget)
        return Bounds(found.lower, found.upper, Q @ found.lower_witness)

    def _square_dual(self, u: Array, budget: Budget) -> Bounds:
        """The dual norm of a square matrix. The lower witness is an atom."""
        (lower,), (upper,), (lengths,) = frames.price(u[None])
        atom = frames.best_frame(u, lengths)
        if upper > lower * (1 + 1e-11):
            found = conic_bounds(self.dual, u, budget, 1e-11)
            upper = min(upper, found.upper)
            if found.lower > lower:
                atoms = self._decompose(found.lower_witness).atoms
                atom = max([atom, *atoms], key=lambda a: np.vdot(a, u))
        return Bounds(min(float(np.vdot(atom, u)), upper), float(upper), atom)

    def _decompose(self, x: Array) -> Decomposition:
        n, p = x.shape
        if self._blocks(x.shape):
            return super()._decompose(x)
        if n == 1 or not x.any():
            signs = sp.diags_array(np.sign(x[0]), shape=(p, n * p))
            return Decomposition.of(np.abs(x[0]), signs, x.shape, axis=1)
        weights, atoms = frames.mixture(x, self._certified(x).upper_witness)
        return Decomposition.of(weights, atoms.reshape(len(atoms), -1), x.shape, axis=1)


def _signed_sum_bounds(x: Array) -> Bounds:
    """‖Σ ±x_j‖ and Gershgorin's bound, which meet on two columns and on rank one."""
    longest = x[:, np.argmax(np.sum(x**2, axis=0))]
    signs, squares = np.where(longest @ x < 0, -1, 1), frames.gershgorin(x)
    total = x @ signs
    lower, upper = float(np.linalg.norm(total)), math.sqrt(squares.sum())
    return Bounds(min(lower, upper), upper, np.outer(total / lower, signs), squares)
