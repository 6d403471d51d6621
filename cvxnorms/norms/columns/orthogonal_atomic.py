"""‖·‖_O: the atomic norm of the matrices with orthogonal columns."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import NONNEG, PSD, SOC, ZERO, Cones, triangle
from cvxnorms.conic.form import Form
from cvxnorms.norms.base import certified
from cvxnorms.norms.columns import frames, gram_forms
from cvxnorms.norms.columns.gram import GramNorm, triangle_of
from cvxnorms.norms.columns.orthogonality import OrthogonalityNorm
from cvxnorms.norms.columns.subsets import PRICE_GAP, Subsets
from cvxnorms.norms.noise import without_noise
from cvxnorms.norms.step_size import prox_near_threshold
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.operators import conic_bounds
from cvxnorms.tolerances import SUM_ROUNDING, VALUE_TOLERANCE

# An answer shorter than this share of the input is beyond a solver, and the best atom stands in.
SHORTEST = 3e-9
# On two columns the two norms are one.
_PAIR = OrthogonalityNorm(np.ones((2, 2)))


def orthogonal_atomic_norm(X: Any) -> cp.Expression:
    """The atomic norm of the matrices with orthogonal columns and unit Frobenius norm.

    Favours sums of few such matrices. It is the Frobenius norm on them, and larger elsewhere. With
    at least as many rows as columns, its square is min Σ dᵢ such that XᵀX ⪯ diag(d).

    Parameters
    ----------
    X : expression
        An n × p matrix.

    Notes
    -----
    Exact. It is ℓ1 for one row, ℓ2 for one column and max ‖x₁ ± x₂‖ for two; otherwise it takes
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

    atom_name = "orthogonal_atomic_norm"

    def conic_form(self, x: cp.Expression) -> Form:
        n, p = x.shape
        if blocks := self.make_blocks(x.shape):
            return blocks.full_form()
        if n == 1:
            one = sp.eye_array(p)
            X, W, cones = sp.vstack([one, -one]), sp.vstack([one, one]), Cones.linear(NONNEG, 2 * p)
            return Form.of(X, W, np.ones(p), cones)
        if p <= 2:
            return gram_forms.sum_and_difference(n, p)
        # (t + tr G) / 2, where t·G ⪰ XᵀX and G is diagonal.
        gram, G = gram_forms.gram_cones(x.shape)
        i, j, _ = triangle(p)
        return gram_forms.constrained(gram, G[np.flatnonzero(i < j)], ZERO)

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({NONNEG if shape[0] == 1 else SOC if min(shape) <= 2 else PSD})
        fast = shape[0] == 1 or shape[1] <= 2
        return Traits(finite=True, definite=True, fast_prox=fast, cones=cones)

    def make_blocks(self, shape: Shape) -> Subsets | None:
        return Subsets(shape, self._square_dual) if 1 < shape[0] < shape[1] else None

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        if 1 in v.shape:
            lengths = np.linalg.norm(v, axis=0)
            return v * np.maximum(lengths - t, 0) / np.where(lengths, lengths, 1) + 0.0
        if v.shape[1] == 2:
            return _PAIR.compute_prox(v, t, budget)
        # The dual norm is cheap here, so ask it before any solver.
        short = prox_near_threshold(t, self.compute_dual_bounds(v, budget, VALUE_TOLERANCE))
        return super().compute_prox(v, t, budget) if short is None else short

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if v.shape[1] == 2:
            return _PAIR.compute_composed_prox(v, penalty, budget)
        _, t, radius = penalty
        short = 2 * t * SHORTEST >= 1 or radius <= SHORTEST * np.linalg.norm(v)
        if short and 1 not in v.shape:
            dual = self.compute_dual_bounds(v, budget, VALUE_TOLERANCE)
            return dual.lower_witness * (dual.lower / (1 + 2 * t) if t else radius) + 0.0
        return super().compute_composed_prox(v, penalty, budget)

    def compute_estimate(self, x: Array, allowance: float, budget: Budget) -> Bounds:
        return super().compute_estimate(without_noise(x), allowance, budget)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        """For a tall x, the upper witness is a d with xᵀx ⪯ diag(d)."""
        n, p = x.shape
        if n == 1:
            return Bounds.exact(np.abs(x).sum(), np.sign(x))
        if n < p:
            return super().compute_bounds(x, budget, tol)
        simple = _signed_sum_bounds(x)
        if simple.gap <= SUM_ROUNDING:
            return simple

        Q, R = triangle_of(x)
        found = conic_bounds(self, R, budget, tol)
        if found.upper == math.inf:
            return simple
        G = gram_forms.gram_cones(R.shape)[1]
        i, j, _ = triangle(p)
        squares = found.upper_witness[0] * (G @ found.upper_witness)[i == j]
        return Bounds(found.lower, found.upper, Q @ found.lower_witness, squares)

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        n, p = u.shape
        if n == 1:
            best = np.arange(p) == np.abs(u).argmax()
            return Bounds.exact(np.abs(u).max(), np.sign(u) * best)
        if n < p:
            return super().compute_dual_bounds(u, budget, tol)
        Q, R = triangle_of(u)
        found = self._square_dual(R, budget)
        return Bounds(found.lower, found.upper, Q @ found.lower_witness)

    def _square_dual(self, u: Array, budget: Budget) -> Bounds:
        """The dual norm of a square matrix. The lower witness is an atom."""
        (lower,), (upper,), (lengths,) = frames.price(u[None])
        atom = frames.best_frame(u, lengths)
        if upper > lower * (1 + PRICE_GAP):
            found = conic_bounds(self.dual, u, budget, PRICE_GAP)
            upper = min(upper, found.upper)
            if found.lower > lower:
                atoms = self.compute_decomposition(found.lower_witness).atoms
                atom = max([atom, *atoms], key=lambda a: np.vdot(a, u))
        return Bounds(min(float(np.vdot(atom, u)), upper), float(upper), atom)

    def compute_decomposition(self, x: Array) -> Decomposition:
        n, p = x.shape
        if self.make_blocks(x.shape):
            return super().compute_decomposition(x)
        if n == 1 or not x.any():
            signs = sp.diags_array(np.sign(x[0]), shape=(p, n * p))
            return Decomposition.of(np.abs(x[0]), signs, x.shape, axis=1)
        weights, atoms = frames.mixture(x, certified(self, self.bounds(x)).upper_witness)
        return Decomposition.of(weights, atoms.reshape(len(atoms), -1), x.shape, axis=1)


def _signed_sum_bounds(x: Array) -> Bounds:
    """‖Σ ±x_j‖ and Gershgorin's bound, which meet on two columns and on rank one."""
    longest = x[:, np.argmax(np.sum(x**2, axis=0))]
    signs, squares = np.where(longest @ x < 0, -1, 1), frames.gershgorin(x)
    total = x @ signs
    lower, upper = float(np.linalg.norm(total)), math.sqrt(squares.sum())
    return Bounds(min(lower, upper), upper, np.outer(total / lower, signs), squares)
