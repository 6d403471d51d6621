"""The latent group norm: the cheapest way to write x as pieces that each live on one group."""

import math
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Mask, Shape, inf_norm, selection
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.cones import SOC, Cones
from cvxnorms.conic.form import Form
from cvxnorms.groups import Groups
from cvxnorms.norms.groups.shrinkage import group_lengths
from cvxnorms.norms.groups.variational import prox_multipliers, value_multipliers
from cvxnorms.norms.groups.weighted import (
    Axis,
    Default,
    WeightedGroups,
    entries,
    on_rows,
    with_heads,
)
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Chosen, ListedBlocks
from cvxnorms.solving.pieces import VectorPieces
from cvxnorms.tolerances import NEGLIGIBLE, VALUE_TOLERANCE

# The multipliers are found this much closer than the gap asked for, which rounding then widens.
MARGIN = 100


def latent_group_norm(
    x: Any, groups: Any, weights: Any = None, axis: Axis = Default.AXIS
) -> cp.Expression:
    r"""The least :math:`\sum_g w_g ‖v_g‖_2` with :math:`x = \sum_g v_g`, each piece on its group.

    The *support* of a solution forms a union of groups. Every feature must be in some group.

    Parameters
    ----------
    x : expression
        A vector, a matrix, or with `axis` any array.
    groups : Groups, list of index lists, or dict from names to index lists
    weights : array, non-negative Parameter, "sqrt" or None
        "sqrt" means √(group size), and None means 1. A weight of 0 leaves a group unpenalised.
        One of inf removes it, and a feature that this leaves in no group is forced to 0.
    axis : int or None
        The axis that the groups index, 0 if left out. None groups entries, by flat index in row
        order or by masks of the shape of x.

    Notes
    -----
    Exact: one second-order cone to a group. `cvxnorms.solve` needs only the active ones.

    Examples
    --------
    >>> round(float(latent_group_norm([3, 4, 0], [[0, 1], [1, 2]]).value), 6)
    5.0

    References
    ----------
    Jacob, Obozinski & Vert (2009), Group lasso with overlap and graph lasso.
    """
    return LatentGroupNorm(groups, weights, axis)(x)


class LatentGroupNorm(WeightedGroups):
    """The norm of `latent_group_norm`, as an object. Its prox is right to 1e-12, but at ties."""

    atom_name = "latent_group_norm"

    def __repr__(self) -> str:
        return f"LatentGroupNorm({len(self.groups)} groups{self._axis_repr()})"

    def _check_features(self, count: int) -> None:
        missing = self.groups.uncovered(count)
        if missing.size:
            raise ValueError(
                f"{missing.size} of {count} features are in no group (the first are "
                f"{missing[:5].tolist()}), so the latent norm would force them to 0. Penalise them "
                f"with Groups(groups).with_singletons({count}), leave them free in a group of "
                "weight 0, or drop them from x."
            )

    def _forced_features(self, infinite: Mask) -> Indices:
        return np.flatnonzero(np.bincount(self.groups.indices, ~infinite[self.groups.owner]) == 0)

    def traits(self, shape: Shape) -> Traits:
        return super().traits(shape)._replace(definite=bool(self.weights.all()), fast_prox=True)

    @on_rows
    def make_blocks(self, shape: Shape) -> GroupBlocks:
        return GroupBlocks(self.groups, self.weights, shape)

    @on_rows
    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        blocks = self.make_blocks(x.shape)
        lengths, unit = blocks.row_lengths(x)
        if not unit:
            return Bounds.exact(0.0, np.zeros_like(x))
        mu = value_multipliers(lengths, blocks.incidence(), blocks.weights, tol / MARGIN, budget)
        cover = blocks.cover(mu, x)
        u = np.divide(x, cover, out=np.zeros_like(x), where=cover > 0)
        upper = float(mu @ (blocks.weights**2 * (prices := blocks.values(u))))
        # What no piece covers could go to any group that holds it.
        left = np.abs(np.where(cover > 0, 0, x)[blocks.penalised]).sum()
        upper += float(left * blocks.weights.max())
        witness = u / prices.max()
        lower = min(float(np.vdot(witness, x)), upper)
        if tol > VALUE_TOLERANCE:  # an estimate needs no decomposition
            return Bounds(lower, upper, witness)
        active = np.flatnonzero(mu)
        flat, owner = entries(blocks.groups.take(active), x.shape)
        return Bounds(
            lower, upper, witness, blocks.terms(x, active, u.ravel()[flat] * mu[active][owner])
        )

    @on_rows
    def compute_decomposition(self, x: Array) -> Decomposition:
        blocks = self.make_blocks(x.shape)
        return (
            super().compute_decomposition(x)
            if x[blocks.penalised].any()
            else blocks.terms(x, blocks.none, np.zeros(0))
        )

    @on_rows
    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        blocks = self.make_blocks(v.shape)
        lengths, unit = blocks.row_lengths(v)
        if not unit:
            return v.copy()
        mu = prox_multipliers(lengths, blocks.incidence(), blocks.weights * (t / unit), budget)
        cover = blocks.cover(mu, v)
        x = v * (cover / (1 + cover))
        x[~blocks.penalised] = v[~blocks.penalised]
        return x


class GroupBlocks(ListedBlocks):
    """One block to a weighted group. A feature in a group of weight 0 is free.

    So is one in no group, as the group norm needs. The latent norm refuses those first.
    """

    def __init__(self, groups: Groups, weights: Array, shape: Shape) -> None:
        live = weights > 0
        super().__init__(shape, int(live.sum()))
        self.groups = groups if live.all() else groups.take(live)
        self.weights = weights[live]
        self.penalised = np.zeros(shape[0], dtype=bool)
        self.penalised[groups.indices] = True
        self.penalised[groups.indices[~live[groups.owner]]] = False

    def form(self, chosen: Chosen) -> Form:
        """The latent variables are (‖v_g‖, v_g), group after group."""
        flat, owner = entries(self.groups.take(chosen), self.shape)
        sizes, heads, tails = with_heads(owner, len(chosen))
        size, cost = math.prod(self.shape), np.zeros(sizes.sum())
        cost[heads] = self.weights[chosen]
        linked = np.flatnonzero(np.repeat(self.penalised, size // self.shape[0]))
        total = sp.csr_array((np.ones(flat.size), (flat, tails)), shape=(size, cost.size))[linked]
        link, cones = selection(linked, size), Cones.of(SOC, sizes)
        return Form.of_pieces(link, total, sp.eye_array(cost.size), cost, cones)

    def pieces(self, chosen: Chosen, places: Indices | None = None) -> VectorPieces:
        """`places` moves each entry of x to another flat index."""
        flat, owner = entries(self.groups.take(chosen), self.shape)
        free = ~self.penalised[flat // math.prod(self.shape[1:])]
        return VectorPieces(
            flat if places is None else places[flat], owner, self.weights[chosen], free
        )

    @property
    def ignored(self) -> Indices:
        return np.flatnonzero(np.repeat(~self.penalised, math.prod(self.shape[1:])))

    def values(self, u: Array) -> Array:
        return group_lengths(u, self.groups, 2) / self.weights

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        atom = np.zeros_like(u)
        if inf_norm(u[~self.penalised]) > NEGLIGIBLE * inf_norm(u):
            atom[~self.penalised] = u[~self.penalised]
            return Bounds(math.inf, math.inf, atom)
        values = self.values(u)
        best = values.argmax()
        rows = self.groups[best]
        atom[rows] = u[rows] / (values[best] * self.weights[best] ** 2)
        return Bounds.exact(values[best], atom)

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        _, owner = entries(self.groups.take(chosen), self.shape)
        tails = with_heads(owner, len(chosen))[2]
        return self.terms(x, chosen, latent[tails])

    def terms(self, x: Array, chosen: Chosen, pieces: Array) -> Decomposition:
        """The decomposition of x whose pieces v_g have these entries, group after group."""
        groups = self.groups.take(chosen)
        flat, owner = entries(groups, self.shape)
        weights = self.weights[chosen] * np.sqrt(np.bincount(owner, pieces**2, len(chosen)))
        unit = pieces / np.where(weights, weights, 1)[owner]
        atoms = sp.csr_array((unit, (owner, flat)), shape=(len(chosen), x.size))
        found = Decomposition.of(weights, atoms, self.shape, groups.names)
        remainder = x - found.rebuild()
        remainder[self.penalised] = 0
        return replace(found, remainder=remainder, features=groups.features)

    def incidence(self) -> sp.csc_array:
        """The incidence matrix, on the rows that are in one of these groups."""
        incidence = self.groups.incidence(self.shape[0])
        return incidence if self.penalised.all() else incidence[np.unique(self.groups.indices)]

    def row_lengths(self, x: Array) -> tuple[Array, float]:
        """The penalised length of x on each row of `incidence`, over the longest; and that."""
        lengths = (np.abs(x) if x.ndim == 1 else np.linalg.norm(x, axis=1)) * self.penalised
        if not self.penalised.all():
            lengths = lengths[np.unique(self.groups.indices)]
        return lengths / (inf_norm(lengths) or 1), inf_norm(lengths)

    def cover(self, mu: Array, x: Array) -> Array:
        """The sum of mu over the groups of each penalised row, shaped to divide x."""
        total: Any = (
            np.bincount(self.groups.indices, mu[self.groups.owner], len(x)) * self.penalised
        )
        return total if x.ndim == 1 else total[:, None]
