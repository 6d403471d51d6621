"""The group norm: a sum of the groups' lengths."""

import math
from functools import cached_property
from typing import Any, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Mask, Shape, inf_norm, selection
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import NONNEG, SOC, Cones
from cvxnorms.conic.form import Form
from cvxnorms.groups import Groups
from cvxnorms.inputs import as_choice
from cvxnorms.norms.base import Norm
from cvxnorms.norms.forms import zero_form
from cvxnorms.norms.groups.latent import GroupBlocks
from cvxnorms.norms.groups.layout import from_rows, row_shape
from cvxnorms.norms.groups.shrinkage import Level, group_lengths, shrink, tree_levels
from cvxnorms.norms.groups.weighted import (
    Axis,
    Default,
    WeightedGroups,
    entries,
    on_rows,
    with_heads,
)
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.operators import conic_bounds, conic_prox
from cvxnorms.solving.shrinkage import shrinkage_step
from cvxnorms.tolerances import NEGLIGIBLE, SUM_ROUNDING

# A longer step zeroes every group too, and its square would overflow.
LONGEST_STEP = 1e100
# Weights further apart than this leave a conic solve few digits in the lightest groups.
WIDE_SPREAD = 100


def group_norm(
    x: Any, groups: Any, weights: Any = None, p: float = 2, axis: Axis = Default.AXIS
) -> cp.Expression:
    r""":math:`\sum_g w_g ‖x_g‖_p`: the group lasso, whose groups may overlap.

    The *zeros* of a solution form a union of groups. A feature in no group is unpenalised.

    Parameters
    ----------
    x : expression
        A vector, a matrix, or with `axis` any array.
    groups : Groups, list of index lists, or dict from names to index lists
    weights : array, non-negative Parameter, "sqrt" or None
        "sqrt" means √(group size), and None means 1. A weight of 0 leaves a group unpenalised,
        and one of inf forces it to 0.
    p : 2 or inf
    axis : int or None
        The axis that the groups index, 0 if left out. None groups entries, by flat index in row
        order or by masks of the shape of x.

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
    return GroupNorm(groups, weights, p, axis)(x)


class GroupNorm(WeightedGroups):
    """The norm of `group_norm`, as an object. On partitions and trees its prox is exact."""

    atom_name = "group_norm"

    def __init__(
        self, groups: Any, weights: Any = None, p: float = 2, axis: Axis = Default.AXIS
    ) -> None:
        super().__init__(groups, weights, axis)
        self.p = float(
            as_choice(math.inf if isinstance(p, str) and p == "inf" else p, "p", (2, math.inf))
        )

    def __repr__(self) -> str:
        return f"GroupNorm({len(self.groups)} groups, p={self.p:g}{self._axis_repr()})"

    @on_rows
    def conic_form(self, x: cp.Expression) -> Form:
        live = self.weights > 0
        return _lengths_form(self.groups.take(live), x.shape, self.p, self.weights[live])

    def traits(self, shape: Shape) -> Traits:
        traits, arranged = super().traits(shape), self._arranged(shape)
        count, *width = row_shape(shape, self.axis)
        live = self.weights > 0
        penalised = self.groups if live.all() else self.groups.take(live)
        return traits._replace(
            definite=not len(penalised.uncovered(count)),
            fast_prox=(cast(GroupNorm, arranged.norm) if arranged else self)._levels is not None,
            separable=self.groups.indices.size * math.prod(width) == len(self.groups),
        )

    def _forced_features(self, infinite: Mask) -> Indices:
        return np.flatnonzero(np.bincount(self.groups.indices, infinite[self.groups.owner]))

    def _cones(self, shape: Shape) -> frozenset[int]:
        return frozenset({SOC if self.p == 2 else NONNEG})

    @on_rows
    def make_blocks(self, shape: Shape) -> GroupBlocks | None:
        """On disjoint groups it is the latent norm."""
        if self.p == 2 and self.groups.disjoint and self.weights.any():
            return GroupBlocks(self.groups, self.weights, shape)
        return None

    @on_rows
    def compute_decomposition(self, x: Array) -> Decomposition:
        if self.p != 2 or not self.groups.disjoint:
            return super().compute_decomposition(x)
        blocks = GroupBlocks(self.groups, self.weights, x.shape)
        return blocks.terms(x, blocks.every(), x.ravel()[entries(blocks.groups, x.shape)[0]])

    @on_rows
    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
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

    @on_rows
    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        live = self.weights > 0
        groups, weights = self.groups.take(live), self.weights[live]
        free = np.zeros_like(u)
        rows = groups.uncovered(len(u))
        free[rows] = u[rows]
        if inf_norm(free) > NEGLIGIBLE * inf_norm(u):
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

    @on_rows
    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        weights = self.weights
        if self.p == 2 and self.groups.disjoint:
            live = weights > 0
            step = shrinkage_step(group_lengths(v, self.groups, 2)[live], weights[live], penalty)
            return self.compute_prox(v, step, budget) if step else v.copy()
        # Only the prox can cap the weights, which a wide spread of them calls for.
        if self._levels is not None or inf_norm(weights) > WIDE_SPREAD * weights.min():
            return self.search_prox(v, penalty, budget)
        if not penalty.quadratic and self._value(v, budget) <= penalty.radius:
            return v.copy()
        return super().compute_composed_prox(v, penalty, budget)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        arranged = self._arranged(v.shape)
        if arranged and self._levels is None:
            return arranged.compute_prox(v, t, budget)
        thresholds = self.weights * min(t or math.ulp(0), LONGEST_STEP)  # inf·0 would be NaN
        if self._levels is not None:
            if not arranged:
                return shrink(v, self._levels, thresholds, self.p)
            # The closed form zeroes the forced groups faster than they could be left out.
            thresholds = np.minimum(thresholds, LONGEST_STEP)
            shrunk = shrink(self.as_rows(v), self._levels, thresholds, self.p)
            return from_rows(shrunk, v.shape, self.axis)
        # A group is zero once its threshold reaches its dual length, so larger ones change nothing.
        enough = 2 * self._dual_lengths(v, self.groups)
        thresholds = np.minimum(thresholds, np.where(enough, enough, inf_norm(v)))
        thresholds[thresholds < SUM_ROUNDING * inf_norm(v)] = 0
        x = conic_prox(self.with_weights(thresholds), v, Penalty(linear=1.0), budget)
        # The same test on the entries still alive settles ties, which a solver only approaches.
        while True:
            dead = self._dual_lengths(v * (x != 0), self.groups) <= thresholds * (1 + SUM_ROUNDING)
            rows = self.groups.take(dead).indices
            if not x[rows].any():
                return x
            x[rows] = 0

    def _dual_lengths(self, u: Array, groups: Groups) -> Array:
        return group_lengths(u, groups, 2 if self.p == 2 else 1)


def as_one_group_norm(terms: list[tuple[float, Norm]], shape: Shape) -> GroupNorm | None:
    """Σ factor·norm on all the groups together, if the norms are group norms of one kind."""
    norms = [norm for _, norm in terms if type(norm) is GroupNorm]
    if len(norms) < len(terms) or len({(norm.p, norm.axis) for norm in norms}) > 1:
        return None
    p, axis = norms[0].p, norms[0].axis
    incidence = sp.hstack([norm.groups.incidence(row_shape(shape, axis)[0]) for norm in norms])
    weights = [factor * norm.weights for (factor, _), norm in zip(terms, norms, strict=True)]
    return GroupNorm(Groups.from_matrix(incidence.T), np.concatenate(weights), p, axis)


def _lengths_form(
    groups: Groups, shape: Shape, p: float, costs: Array, scales: Array | None = None
) -> Form:
    """min Σ costs_g·t_g such that scales_g·‖x_g‖_p ≤ t_g."""
    count, size = len(groups), math.prod(shape)
    if not count:
        return zero_form(size)
    flat, owner = entries(groups, shape)
    X = selection(flat, size, 1.0 if scales is None else scales[owner])
    if p == math.inf:
        W, cones = selection(np.tile(owner, 2), count), Cones.linear(NONNEG, 2 * flat.size)
        return Form.of(sp.vstack([X, -X]), W, costs, cones)
    sizes, heads, tails = with_heads(owner, count)
    X, W = selection(tails, total := int(sizes.sum())).T @ X, selection(heads, total).T
    return Form.of(X, W, costs, Cones.of(SOC, sizes))
