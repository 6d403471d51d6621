"""The group norm: a sum of the groups' lengths."""

import math
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norm, selection
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, SOC, Cones
from cvxnorms.conic.form import Form
from cvxnorms.groups import Groups
from cvxnorms.inputs import as_choice
from cvxnorms.norms.groups.base import WeightedGroups, entries, with_heads
from cvxnorms.norms.groups.shrinkage import Level, group_lengths, shrink, tree_levels
from cvxnorms.norms.steps import Spectrum
from cvxnorms.norms.sums import ROUNDING
from cvxnorms.results import Bounds
from cvxnorms.solving.operators import conic_bounds, conic_prox


def group_norm(x: Any, groups: Any, weights: Any = None, p: float = 2) -> cp.Expression:
    """Σ w_g‖x_g‖_p: the group lasso, whose groups may overlap.

    The *zeros* of a solution form a union of groups. A feature in no group is unpenalised.

    Parameters
    ----------
    x : expression
        A vector, or a matrix whose rows are grouped.
    groups : Groups, list of index lists, or dict from names to index lists
    weights : array, non-negative Parameter, "sqrt" or None
        "sqrt" means √(group size), and None means 1. A weight of 0 leaves a group unpenalised.
    p : 2 or inf

    Notes
    -----
    Exact: one second-order cone to a group, or linear constraints for p = inf.

    Examples
    --------
    >>> float(group_norm([3, 4, 0], [[0, 1], [1, 2]]).value)
    9.0

    References
    ----------
    Yuan & Lin (2006), Model selection and estimation in regression with grouped variables.
    Jenatton, Audibert & Bach (2011), Structured variable selection with sparsity-inducing norms.
    """
    return GroupNorm(groups, weights, p)(x)


class GroupNorm(WeightedGroups):
    """The norm of `group_norm`, as an object. On partitions and trees its prox is exact."""

    _name = "group_norm"

    def __init__(self, groups: Any, weights: Any = None, p: float = 2) -> None:
        super().__init__(groups, weights)
        self.p = float(
            as_choice(math.inf if isinstance(p, str) and p == "inf" else p, "p", (2, math.inf))
        )

    def __repr__(self) -> str:
        return f"GroupNorm({len(self.groups)} groups, p={self.p:g})"

    def conic_form(self, x: cp.Expression) -> Form:
        live = self.weights > 0
        return _lengths_form(self.groups.take(live), x.shape, self.p, self.weights[live])

    def _cones(self, shape: Shape) -> frozenset[int]:
        return frozenset({SOC if self.p == 2 else NONNEG})

    def _is_definite(self, shape: Shape) -> bool:
        return not len(self.groups.take(self.weights > 0).uncovered(shape[0]))

    def _bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        weights, lengths = self.weights, group_lengths(x, self.groups, self.p)
        flat, owner = entries(self.groups, x.shape)
        inside = x.ravel()[flat]
        if self.p == 2:
            shares = inside * (weights / np.where(lengths, lengths, 1))[owner]
        else:
            top = np.abs(inside) == lengths[owner]
            shares = top * np.sign(inside) * (weights / np.bincount(owner, top))[owner]
        u = np.bincount(flat, shares, x.size).astype(float, copy=False)
        return Bounds.exact(float(weights @ lengths), u.reshape(x.shape))

    def _dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        live = self.weights > 0
        groups, weights = self.groups.take(live), self.weights[live]
        free = np.zeros_like(u)
        rows = groups.uncovered(len(u))
        free[rows] = u[rows]
        if inf_norm(free) > 1e-12 * inf_norm(u):
            return Bounds(math.inf, math.inf, free)
        u = u - free
        if not groups.disjoint:
            # With the weights inside the cones, every variable has the unit of the value.
            form = _lengths_form(groups, u.shape, self.p, np.ones(len(groups)), weights)
            return self._rechecked(conic_bounds(form.dual(), u, budget, tol), u)
        lengths = self._dual_lengths(u, groups)
        best = np.argmax(lengths / weights)
        rows, x = groups[best], np.zeros_like(u)
        x[rows] = u[rows] / lengths[best] if self.p == 2 else np.sign(u[rows])
        return Bounds.exact(lengths[best] / weights[best], x / weights[best])

    def _rechecked(self, bounds: Bounds, u: Array) -> Bounds:
        """The lower bound that the witness proves by the closed form."""
        x = bounds.lower_witness
        x = x / (self.weights @ group_lengths(x, self.groups, self.p) or 1)
        return Bounds(
            min(float(np.vdot(u, x)), bounds.upper), bounds.upper, x, bounds.upper_witness
        )

    @cached_property
    def _levels(self) -> list[Level] | None:
        return tree_levels(self.groups)

    def _steps_through_prox(self, shape: Shape) -> bool:
        # Only the prox can cap the weights, which a wide spread of them calls for.
        return self._levels is not None or inf_norm(self.weights) > 100 * self.weights.min()

    def _spectrum(self, v: Array) -> Spectrum | None:
        if self.p != 2 or not self.groups.disjoint:
            return None
        live = self.weights > 0
        return Spectrum(group_lengths(v, self.groups, 2)[live], self.weights[live])

    def _prox(self, v: Array, t: float) -> Array:
        thresholds = self.weights * min(t, 1e100)
        if self._levels is not None:
            return shrink(v, self._levels, thresholds, self.p)
        # A group is zero once its threshold reaches its dual length, so larger ones change nothing.
        enough = 2 * self._dual_lengths(v, self.groups)
        thresholds = np.minimum(thresholds, np.where(enough, enough, inf_norm(v)))
        thresholds[thresholds < 1e-14 * inf_norm(v)] = 0
        x = conic_prox(self._reweighted(thresholds), v, linear=1.0)
        # The same test on the entries still alive settles ties, which a solver only approaches.
        while True:
            dead = self._dual_lengths(v * (x != 0), self.groups) <= thresholds * (1 + ROUNDING)
            rows = self.groups.take(dead).indices
            if not x[rows].any():
                return x
            x[rows] = 0

    def _dual_lengths(self, u: Array, groups: Groups) -> Array:
        return group_lengths(u, groups, 2 if self.p == 2 else 1)


def _lengths_form(
    groups: Groups, shape: Shape, p: float, costs: Array, scales: Array | None = None
) -> Form:
    """min Σ costs_g·t_g such that scales_g·‖x_g‖_p ≤ t_g."""
    count, size = len(groups), math.prod(shape)
    if not count:
        return Form.of((1, size), [[1.0]], np.ones(1), Cones.linear(NONNEG, 1))
    flat, owner = entries(groups, shape)
    X = selection(flat, size, 1.0 if scales is None else scales[owner])
    if p == math.inf:
        W, cones = selection(np.tile(owner, 2), count), Cones.linear(NONNEG, 2 * flat.size)
        return Form.of(sp.vstack([X, -X]), W, costs, cones)
    sizes, heads, tails = with_heads(owner, count)
    X, W = selection(tails, sizes.sum()).T @ X, selection(heads, sizes.sum()).T
    return Form.of(X, W, costs, Cones.of(SOC, sizes))
