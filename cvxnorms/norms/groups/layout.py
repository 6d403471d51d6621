"""Any axis and infinite weights, by reduction to groups of rows with finite weights."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape, selection
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import ZERO, Cones
from cvxnorms.conic.form import Form
from cvxnorms.norms.base import Norm
from cvxnorms.results import Atoms, Bounds, Decomposition
from cvxnorms.solving.blocks import Chosen, ListedBlocks
from cvxnorms.solving.pieces import VectorPieces

if TYPE_CHECKING:
    from cvxnorms.norms.groups.latent import GroupBlocks


def row_shape(shape: Shape, axis: int | None) -> Shape:
    """The shape of `as_rows`."""
    size = math.prod(shape)
    return (size,) if axis is None or len(shape) == 1 else (shape[axis], size // shape[axis])


def as_rows(x: Any, axis: int | None) -> Any:
    """x as a vector or a matrix, with one row for each feature."""
    return (x if axis is None else x.swapaxes(0, axis)).reshape(row_shape(x.shape, axis))


def from_rows(rows: Array, shape: Shape, axis: int | None) -> Array:
    """The inverse of `as_rows`."""
    if axis is None:
        return rows.reshape(shape)
    swapped = list(shape)
    swapped[0], swapped[axis] = shape[axis], shape[0]
    return rows.reshape(swapped).swapaxes(0, axis)


class Layout:
    """Arrays of `shape` as rows, of which the `forced` ones must be 0."""

    def __init__(self, shape: Shape, axis: int | None, forced: Indices) -> None:
        self.shape, self.axis, self.forced = shape, axis, forced
        self.row_shape = row_shape(shape, axis)

    def rows(self, x: Array) -> Array:
        """The rows of x, with zeros in the forced ones."""
        return self._zeroed(as_rows(x, self.axis))

    def array(self, rows: Array) -> Array:
        """The array with these rows, and zeros in the forced ones."""
        return from_rows(self._zeroed(rows), self.shape, self.axis)

    def holds(self, x: Array) -> bool:
        return not (self.forced.size and as_rows(x, self.axis)[self.forced].any())

    @cached_property
    def places(self) -> Indices:
        """The flat index in the array of each entry of the rows."""
        return as_rows(np.arange(math.prod(self.shape)).reshape(self.shape), self.axis)

    def form(self, form: Form) -> Form:
        """From a form on the rows."""
        size, zeros = self.places.size, self.places[self.forced].ravel()
        X = sp.vstack([form.X @ selection(self.places.ravel(), size), selection(zeros, size)])
        W = sp.vstack([form.W, sp.csr_array((zeros.size, form.cost.size))])
        cones = Cones.join([form.cones, Cones.linear(ZERO, zeros.size)])
        labels = np.append(form.row_labels, np.full(zeros.size, form.row_labels.max(initial=0) + 1))
        return Form(sp.csr_array(X), sp.csr_array(W), form.cost, cones, labels, form.column_labels)

    def terms(self, terms: Decomposition) -> Decomposition:
        """From a decomposition of the rows. The supports still count features."""
        matrix = terms.atoms.matrix @ selection(self.places.ravel(), self.places.size)
        atoms = Atoms(matrix, self.shape)
        return replace(terms, atoms=atoms, remainder=self.array(terms.remainder))

    def _zeroed(self, rows: Array) -> Array:
        if self.forced.size:
            rows = rows.copy()
            rows[self.forced] = 0
        return rows


class Arranged(Norm):
    """A monotone norm of the rows, and +∞ unless the forced ones are 0. It takes one shape."""

    def __init__(self, norm: Norm, layout: Layout) -> None:
        self.norm, self.layout = norm, layout

    def conic_form(self, x: cp.Expression) -> Form:
        return self.layout.form(self.norm.matrix_form(self.layout.row_shape))

    def make_blocks(self, shape: Shape) -> ArrangedBlocks | None:
        blocks: Any = self.norm.make_blocks(self.layout.row_shape)
        if blocks is None or np.isin(self.layout.forced, blocks.groups.indices).any():
            return None
        return ArrangedBlocks(blocks, self.layout)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        layout = self.layout
        if not layout.holds(x):
            return Bounds(math.inf, math.inf, x - layout.array(layout.rows(x)))
        return _restored(self.norm.compute_bounds(layout.rows(x), budget, tol), layout)

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        # What the forced rows leave of u may be 0, or tiny.
        return _restored(self.norm.dual._bounds(self.layout.rows(u), budget, tol), self.layout)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        rows = self.layout.rows(v)
        if self.layout.forced.size and not rows.any():
            return np.zeros_like(v)
        return self.layout.array(self.norm.compute_prox(rows, t, budget))

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        rows = self.layout.rows(v)
        if self.layout.forced.size and not rows.any():
            return np.zeros_like(v)
        return self.layout.array(self.norm.compute_composed_prox(rows, penalty, budget))

    def compute_decomposition(self, x: Array) -> Decomposition:
        if not self.layout.holds(x):
            raise ValueError(
                "x is not 0 where an infinite weight forces it to be, so the norm is infinite at "
                "x, and x has no decomposition. prox(x, 0) is the nearest point that has one."
            )
        return self.layout.terms(self.norm.compute_decomposition(self.layout.rows(x)))


class ArrangedBlocks(ListedBlocks):
    """The blocks of an `Arranged` norm. No block holds a forced row."""

    def __init__(self, blocks: GroupBlocks, layout: Layout) -> None:
        super().__init__(layout.shape, blocks.count)
        self.blocks, self.layout = blocks, layout

    def form(self, chosen: Chosen) -> Form:
        return self.layout.form(self.blocks.form(chosen))

    def pieces(self, chosen: Chosen) -> VectorPieces:
        return self.blocks.pieces(chosen, self.layout.places.ravel())

    @property
    def ignored(self) -> Indices:
        places = self.layout.places
        return np.setdiff1d(places.ravel()[self.blocks.ignored], places[self.layout.forced])

    def values(self, u: Array) -> Array:
        return self.blocks.values(self.layout.rows(u))

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        rows = self.layout.rows(u)
        if not rows.any():
            return Bounds.exact(0.0, np.zeros_like(u))
        return _restored(self.blocks.dual_bounds(rows, budget), self.layout)

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        return self.layout.terms(self.blocks.decompose(self.layout.rows(x), chosen, latent))


def _restored(bounds: Bounds, layout: Layout) -> Bounds:
    """From bounds at the rows."""
    terms = bounds.upper_witness
    terms = layout.terms(terms) if isinstance(terms, Decomposition) else terms
    return Bounds(bounds.lower, bounds.upper, layout.array(bounds.lower_witness), terms)
