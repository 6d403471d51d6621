"""The multipliers of the latent group norm's variational form.

The value (offset 0) and the prox (offset 1) both minimise, over mu >= 0,

    sum_i a_i² / d_i + sum_g w_g² mu_g,    with d = offset + B mu,

where B is the feature-by-group incidence matrix, with no empty group. With u = a / d, mu is
optimal when each group's slack w_g / ‖u_g‖ - 1 is non-negative, and zero where mu_g > 0. The slack
has no units and is nearly linear in mu, so Newton's method on it copes with any scaling. Interior
steps find the active groups, and steps on those alone give the last digits and the exact zeros.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np
import qdldl
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack

from cvxnorms.budget import Budget
from cvxnorms.errors import AccuracyError
from cvxnorms.tolerances import NOISE, ROUNDING, VALUE_TOLERANCE

Vector = NDArray[np.float64]
Indices = NDArray[np.integer]
type Matrix = NDArray[np.float64] | sparse.csc_array
Trials = Iterator[tuple[Vector, float]]

# A threshold beyond this, or its inverse, changes no digit, and its powers do not overflow.
LARGEST_THRESHOLD = 1e60
# The fraction of the way to the boundary that a step may go, in the first attempt and the second.
STEP_FRACTIONS = 0.97, 0.7
# Paths take some tens of steps. One that takes this many has stalled.
MOST_STEPS = 400
# The first duality gap at which the active groups are worth a guess.
FIRST_POLISH = 1e-3
# The damping of a polishing step, beside the residual: too little to slow its convergence.
DAMPING = 1e-3
# Measured: dense algebra is faster up to these flops, entries and groups.
DENSE_FLOPS, DENSE_ENTRIES, DENSE_GROUPS = 2e6, 2e4, 100


def value_multipliers(
    a: Vector,
    B: sparse.csc_array,
    w: Vector,
    tol: float = VALUE_TOLERANCE / 100,
    budget: Budget | None = None,
) -> Vector:
    """Minimise sum a_i² / (B mu)_i + sum w_g² mu_g, for magnitudes `a` of at most about 1.

    The bounds on the norm that follow from mu agree to `tol`. If `tol` <= 1e-9, inactive groups
    get exactly 0, unless only a positive mu reaches that accuracy. The best mu is returned even if
    it falls short, so check the bounds.
    """
    # The norm is at least each a_i cap_i. Raising entries too small to move it saves many steps.
    cap = _least_weights(B, w)
    a = np.where(a > 0, np.maximum(a, tol * (a * cap).max() / (8 * len(a) * cap)), 0.0)
    return _minimise(a, B, w / w.max(), 0.0, tol / 4, budget or Budget())[0] / w.max()


def prox_multipliers(
    a: Vector, B: sparse.csc_array, thresholds: Vector, budget: Budget | None = None
) -> Vector:
    """Minimise sum a_i² / (1 + B mu)_i + sum thresholds_g² mu_g, with exact zeros in mu.

    The result is exact for thresholds within a relative 1e-13 of those given (1e-15 as a rule),
    or else `AccuracyError` is raised. Where nearly tied groups differ only by entries of relative
    size r, the prox itself can move by up to min(r, e / r) when the thresholds move by e.
    """
    thresholds = np.clip(thresholds, 1 / LARGEST_THRESHOLD, LARGEST_THRESHOLD)
    mu, error = _minimise(a, B, thresholds, 1.0, ROUNDING, budget := budget or Budget())
    if not (error <= NOISE or budget.remaining):
        raise AccuracyError("The latent group prox ran out of time. Raise time_limit.")
    if not error <= NOISE:
        raise AccuracyError(
            f"The latent group prox meets its optimality conditions to {error:.1e}, short of "
            f"{NOISE:.0e}. Solve it as a CVXPY problem if fewer digits will do."
        )
    return mu


def _group_norms(x: Vector, rows: Indices, indptr: Indices) -> Vector:
    # reduceat sums pairwise, so rounding does not grow with the size of a group.
    return np.sqrt(np.add.reduceat((x * x)[rows], indptr[:-1]))


def _least_weights(B: sparse.csc_array, w: Vector) -> Vector:
    """The least weight among the groups of each feature, which u_i cannot exceed."""
    cap = np.full(B.shape[0], np.inf)
    np.minimum.at(cap, B.indices, np.repeat(w, np.diff(B.indptr)))
    return cap


def _minimise(
    a: Vector, B: sparse.csc_array, w: Vector, offset: float, tol: float, budget: Budget
) -> tuple[Vector, float]:
    """Return the best mu found and its relative error."""
    alone = _group_norms(a, B.indices, B.indptr) / w - offset
    groups = alone > offset * ROUNDING
    if B.nnz == len(a):
        return alone * groups, 0.0
    # A group is inactive if the largest possible u does not reach its weight.
    cap = np.minimum(_least_weights(B, w), a if offset else np.where(a > 0, np.inf, 0.0))
    groups &= _group_norms(cap, B.indices, B.indptr) > w * (1 - ROUNDING)
    rows, columns = B.indices, np.repeat(np.arange(len(w)), np.diff(B.indptr))
    kept = groups[columns] & (a[rows] > 0)
    rows, columns = rows[kept], columns[kept]
    features = np.bincount(rows, minlength=len(a)) > 0
    if features.sum() == len(rows):  # what is left is disjoint
        return np.where(groups, alone, 0.0), 0.0

    incidence = _Incidence(np.cumsum(features)[rows] - 1, np.cumsum(groups)[columns] - 1)
    problem = _Problem(a[features], incidence, w[groups], offset)
    mu, least = np.zeros(len(w)), np.inf
    # At the second attempt, a value gives up exact zeros sooner than accuracy.
    paths = map(
        problem.follow_path,
        STEP_FRACTIONS,
        [tol < VALUE_TOLERANCE, offset > 0],
        [budget] * 2,
        strict=True,
    )
    with np.errstate(all="ignore"):  # a trial may leave a feature uncovered; its error shows that
        for count, (trial, error) in enumerate(chain.from_iterable(paths)):
            if error < least:
                mu[groups], least = trial, error
            # Rounding may keep tol out of reach, so slowly settle for less.
            if least <= max(tol, min(count * ROUNDING / 8, NOISE)):
                break
    return mu, least


class _Incidence:
    """The matrix B, from its entries in column order, and linear systems in its Gram matrices."""

    def __init__(self, rows: Indices, columns: Indices) -> None:
        self.rows, self.columns = rows, columns
        self.shape = int(rows.max()) + 1, int(columns[-1]) + 1
        self.indptr = np.searchsorted(columns, np.arange(self.shape[1] + 1))
        self.B = self.filled(np.ones(len(rows)))
        self.factors: qdldl.Solver | None = None

    def filled(self, entries: Vector) -> Matrix:
        """A matrix with the pattern of B and these entries; dense if that is faster."""
        n, m = self.shape
        if n * m * m > DENSE_FLOPS or n * m > DENSE_ENTRIES:
            return sparse.csc_array((entries, self.rows, self.indptr), shape=self.shape)
        matrix = np.zeros(self.shape)
        matrix[self.rows, self.columns] = entries
        return matrix

    def smallest(self, d: Vector) -> Vector:
        """The least d_i in each group."""
        return np.minimum.reduceat(d[self.rows], self.indptr[:-1])

    def solve(self, h: Vector, damping: Vector, b: Vector, within: Vector) -> Vector:
        """Solve (Bᵀ diag(h) B + diag(damping)) x = b ± within. Infinite damping gives x_g = 0."""
        n, m = self.shape
        h = h[self.rows]
        scale = 1 / np.sqrt(np.add.reduceat(h, self.indptr[:-1]) + damping)
        entries = np.sqrt(h) * scale[self.columns]
        ridge = np.fmin(damping * scale**2, 1.0) + 2 * ROUNDING
        b = scale * b
        if m <= DENSE_GROUPS:
            root = self.filled(entries)
            gram = root.T @ root
            gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
            gram.flat[:: m + 1] += ridge
            return scale * lapack.dgesv(gram, b)[2]
        if self.factors is None:
            x = _conjugate_gradients(
                self.filled(entries), ridge, b, scale * within, self.iterations_per_factorisation
            )
            if x is not None:
                return scale * x
        # [[-I, root], [rootᵀ, ridge]] stays sparse even when all groups share a feature.
        ends = self.indptr[1:]
        data = np.r_[-np.ones(n), np.insert(entries, ends, ridge)]
        indices = np.r_[:n, np.insert(self.rows, ends, n + np.arange(m))]
        upper = sparse.csc_matrix((data, indices, np.r_[:n, n + self.indptr + np.arange(m + 1)]))
        if self.factors is None:
            self.factors = qdldl.Solver(upper, upper=True)
        else:
            self.factors.update(upper, upper=True)
        return scale * self.factors.solve(np.r_[np.zeros(n), b])[n:]

    @cached_property
    def iterations_per_factorisation(self) -> int:
        """About how many products with B cost as much as a factorisation, given its fill-in."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        n, m = self.shape
        hubs = np.bincount(self.rows) > np.sqrt(m)
        kept = ~hubs[self.rows]
        i, j = self.rows[kept], n + self.columns[kept]
        graph = sparse.csr_array((np.ones(len(i)), (i, j)), shape=(n + m, n + m))
        place = np.argsort(reverse_cuthill_mckee(graph))
        dense_block = min(hubs.sum() + np.abs(place[i] - place[j]).max(initial=0) / 2, n, m)
        return int(min(20 + dense_block**3 / (200 * len(self.rows)), 10 * m))


def _conjugate_gradients(
    root: Matrix, ridge: Vector, b: Vector, within: Vector, steps: int
) -> Vector | None:
    """Solve (rootᵀ root + diag(ridge)) x = b ± within, or give up after `steps`."""
    x, residual, direction, size, transpose = np.zeros(len(b)), b, b, b @ b, root.T
    for _ in range(steps):
        if not (np.abs(residual) > within).any():
            return x
        image = transpose @ (root @ direction) + ridge * direction
        step = size / (direction @ image)
        x, residual = x + step * direction, residual - step * image
        size, previous = residual @ residual, size
        direction = residual + size / previous * direction
    return None


class _Problem:
    """The minimisation, once every a_i is positive."""

    def __init__(self, a: Vector, incidence: _Incidence, w: Vector, offset: float) -> None:
        self.a, self.incidence, self.w, self.offset = a, incidence, w, offset

    def norms(self, x: Vector) -> Vector:
        return _group_norms(x, self.incidence.rows, self.incidence.indptr)

    def evaluate(self, mu: Vector) -> tuple[Vector, Vector]:
        d = self.offset + self.incidence.B @ mu
        return d, self.w / self.norms(self.a / d) - 1

    def newton(
        self, d: Vector, slack: Vector, damping: Vector, b: Vector, within: Vector
    ) -> Vector:
        """Solve (J + diag(damping)) x = b ± within, where J is the Jacobian of the slacks."""
        s = self.w**2 / (1 + slack) ** 3  # diag(s) J is symmetric
        return self.incidence.solve((self.a / d) ** 2 / d, s * damping, s * b, s * within)

    def follow_path(self, fraction: float, needs_zeros: bool, budget: Budget) -> Trials:
        """Follow slack = z, w² mu z = barrier towards 0, yielding candidates with their errors.

        A step goes at most this `fraction` of the way to mu = 0 or z = 0.
        """
        mu = self.norms(self.a) / self.w
        for _ in range(5):  # multiplicative updates find the orders of magnitude
            d, slack = self.evaluate(mu)
            mu = mu / (1 + slack)
        mu = 2 * np.maximum(mu, 0.1 * self.incidence.smallest(d) / np.maximum(1 + slack, 1))
        d, slack = self.evaluate(mu)
        z = np.maximum(slack, 0.5)
        barrier, next_polish = 0.1 * (self.w**2 * self.incidence.smallest(d)).max(), FIRST_POLISH
        for _ in range(MOST_STEPS):
            if not budget.remaining:
                break
            unit = self.incidence.smallest(d)  # mu_g matters unless it is far below this
            gap = (mu * z / unit).sum() / len(mu)
            if not needs_zeros:  # the error is half the distance between the bounds on the norm
                shares = self.w**2 * mu
                yield mu, float(shares @ np.abs(slack) / shares.sum() - min(slack.min(), 0)) / 2
            if gap < next_polish:
                next_polish = max(gap / 10, ROUNDING)
                yield from self.polish(np.where(mu > z * unit, mu, 0.0))
            # Groups far below the barrier wait for it at their own scale. Those far above it
            # rest at a slack of rounding size, and must not chase the noise in that slack.
            target = np.minimum(barrier / self.w**2, 0.1 * unit) / mu + ROUNDING / 10
            noise = (slack - z).clip(-4 * ROUNDING, 4 * ROUNDING)
            dmu = self.newton(d, slack, z / mu, target - slack + noise, z / 20 + ROUNDING)
            dz = target - z - z / mu * dmu
            step, z_step = (fraction / max(fraction, -ratio.min()) for ratio in (dmu / mu, dz / z))
            mu, z = mu + step * dmu, z + z_step * dz
            d, slack = self.evaluate(mu)
            barrier *= 1 - min(step, z_step, fraction)
        yield mu, np.abs(slack).max()

    def polish(self, mu: Vector) -> Trials:
        """Take Newton steps on the groups with mu_g > 0, while they converge fast."""
        previous = np.inf
        while True:
            d, slack = self.evaluate(mu)
            residual = np.abs(slack[mu > 0]).max(initial=0)
            error = np.maximum(residual, -slack.min())
            yield mu, error
            if not error < min(previous / 4, 10 * residual):
                return
            previous = error
            # Damping bounds the step where repeated or dependent groups make J singular.
            small = np.full(len(mu), max(DAMPING * residual, ROUNDING))
            mu = mu + self.newton(d, slack, small / mu, -slack, small / 4)
            mu = np.where(mu > ROUNDING * self.incidence.smallest(d), mu, 0.0)
