"""The loss as a function of w = (v, β), in variables that suit a gradient method.

v holds the pieces, with one unit for each block. β replaces the free variables, and is orthogonal
to them: the effect is that of centring the columns, without a copy of the data.
"""

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.checks.duality import Composite
from cvxnorms.linear import Chain, LinearMap, Scale
from cvxnorms.tolerances import NOISE, SUM_ROUNDING

# The free variables' columns are held as a dense matrix, of at most this many columns and entries.
MOST_FREE, MOST_FREE_ENTRIES = 2_000, 20_000_000
# Past this condition number, their basis would have too few digits for a certificate.
MOST_CONDITION = 1e7


class FreeBasis:
    """The free variables' columns B, and Q = B @ R with Qᵀ diag(metric) Q = I.

    `usable` is false where they are too many, or nearly dependent.
    """

    def __init__(self, problem: Composite) -> None:
        count, self.metric = problem.free.size, problem.loss.typical_curvature()
        self.usable = count <= MOST_FREE and count * self.metric.size <= MOST_FREE_ENTRIES
        if not self.usable:
            return
        columns = problem.A.columns(problem.free)
        self.B = np.reshape(
            [columns.apply(unit) for unit in np.eye(count)], (count, self.metric.size)
        ).T
        roots = np.sqrt(self.metric)[:, None]
        lengths = np.linalg.norm(self.B * roots, axis=0)
        if not np.isfinite(lengths).all():
            self.usable = False
            return
        lengths[lengths == 0] = 1
        left, values, right = np.linalg.svd(self.B * roots / lengths, full_matrices=False)
        kept = values > SUM_ROUNDING
        self.usable = bool(np.all(values[kept] * MOST_CONDITION > 1))
        self.Q, self.R = left[:, kept] / roots, right[kept].T / values[kept] / lengths[:, None]
        self.weighted = self.Q * self.metric[:, None]


class Smooth:
    """`steps` take the pieces to x at its `support`. Entries with one `owner` share a unit."""

    def __init__(
        self, problem: Composite, basis: FreeBasis, support: Indices, steps: Chain, owner: Indices
    ) -> None:
        self.problem, self.basis, self.loss = problem, basis, problem.loss
        self.support, self.size = support, owner.size
        self.total = LinearMap((steps,), (support.size, owner.size))
        columns = problem.A.columns(support)
        self.unscaled = columns.after(*steps, size=owner.size)
        self.units = self._units(columns, owner)
        self.scales = self.units[owner]
        self._A = self.unscaled.after(Scale(self.scales), size=owner.size)
        # The part of the offset that the free variables can absorb cancels here, once.
        self.offset = problem.offset - basis.Q @ (problem.offset @ basis.weighted)
        free_slope = problem.linear[problem.free] @ basis.R
        slope = self.scales * self.total.adjoint(problem.linear[support])
        if free_slope.any():
            slope = slope - self._A.adjoint(basis.weighted @ free_slope)
        self.slope = np.append(slope, free_slope)

    def _units(self, columns: LinearMap, owner: Indices) -> Array:
        """For each block, the unit in which its centred columns have a mean square of 1."""
        squares = columns.entrywise(lambda a: a * a).adjoint(self.basis.metric)
        shared = sum(columns.adjoint(q) ** 2 for q in self.basis.weighted.T)
        squares = np.maximum(squares - shared, NOISE * squares)
        totals = np.bincount(owner, self.total.entrywise(lambda a: a * a).adjoint(squares))
        return np.sqrt(np.bincount(owner) / np.where(totals, totals, totals.max(initial=0) or 1))

    def apply(self, w: Array) -> Array:
        """The change in η."""
        image = self._A.apply(w[: self.size])
        if w.size == self.size:
            return image
        return image + self.basis.Q @ (w[self.size :] - image @ self.basis.weighted)

    def adjoint(self, theta: Array) -> Array:
        if self.slope.size == self.size:
            return self._A.adjoint(theta)
        free = theta @ self.basis.Q
        return np.concatenate([self._A.adjoint(theta - self.basis.weighted @ free), free])

    def value(self, w: Array, eta: Array) -> float:
        return self.loss.value(eta) + float(self.slope @ w)

    def point(self, w: Array) -> Array:
        """The problem's own unknown z."""
        problem, basis, v = self.problem, self.basis, w[: self.size]
        z = np.zeros(problem.linear.size)
        z[self.support] = self.total.apply(self.scales * v)
        if problem.free.size:
            absorbed = (self._A.apply(v) + problem.offset) @ basis.weighted
            z[problem.free] += basis.R @ (w[self.size :] - absorbed)
        return z

    def dual_point(self, eta: Array) -> tuple[Array, Array]:
        """The loss's gradient after a Newton step in the free variables, which leaves their own
        gradient at rounding; and what that was before."""
        theta, basis, linear = self.loss.gradient(eta), self.basis, self.problem.linear
        before = theta @ basis.B + linear[self.problem.free]
        if basis.Q.size:
            hessian = self.loss.hessian(eta)
            bent = np.transpose([hessian(column) for column in basis.Q.T])
            step = np.linalg.lstsq(basis.Q.T @ bent, before @ basis.R, rcond=NOISE)[0]
            theta = theta - bent @ step
        return theta, before
