"""Sums and positive multiples of norms. As atoms they are the sums and multiples of the atoms."""

import math
import operator
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import Cones
from cvxnorms.conic.form import Form
from cvxnorms.norms.base import Norm
from cvxnorms.norms.groups.group import as_one_group_norm
from cvxnorms.norms.step_size import vanishing_step
from cvxnorms.results import Atoms, Bounds, Decomposition


class ScaledNorm(Norm):
    """factor·norm, as `c * f` builds it."""

    def __init__(self, factor: float, norm: Norm) -> None:
        self.factor, self.norm = factor, norm
        self.monotone, self.has_parameters = norm.monotone, norm.has_parameters

    def __call__(self, x: Any) -> cp.Expression:
        return self.factor * self.norm(x)

    def __repr__(self) -> str:
        return f"({self.factor:g} * {self.norm!r})"

    @cached_property
    def dual(self) -> Norm:
        dual = ScaledNorm(1 / self.factor, self.norm.dual)
        dual.dual = self
        return dual

    def check_shape(self, shape: Shape) -> None:
        self.norm.check_shape(shape)

    def traits(self, shape: Shape) -> Traits:
        fast, cones = self.norm.has_fast_prox(shape), self.norm._cones(shape)
        return self.norm.traits(shape)._replace(fast_prox=fast, cones=cones)

    def conic_form(self, x: cp.Expression) -> Form:
        form = self.norm.matrix_form(x.shape)
        return replace(form, X=self.factor * form.X)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        c, bounds = self.factor, self.norm.compute_bounds(x, budget, tol)
        terms = bounds.upper_witness
        terms = self._rescaled(terms) if isinstance(terms, Decomposition) else None
        return Bounds(c * bounds.lower, c * bounds.upper, c * bounds.lower_witness, terms)

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        return self.dual.compute_bounds(u, budget, tol)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        return self.norm._prox(v, self.factor * t, budget)

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        scaled = Penalty(0.0, penalty.quadratic * self.factor**2, penalty.radius / self.factor)
        return self.norm._composed_prox(v, scaled, budget)

    def compute_decomposition(self, x: Array) -> Decomposition:
        return self._rescaled(self.norm.compute_decomposition(x))

    def _with_forced_zeros(self, x: Array) -> Array:
        return self.norm._with_forced_zeros(x)

    def _rescaled(self, terms: Decomposition) -> Decomposition:
        """The same terms, with atoms that have length 1 in this norm."""
        c = self.factor
        atoms = Atoms(terms.atoms.matrix / c, terms.remainder.shape)
        left = None if terms.left is None else terms.left / c
        return replace(terms, weights=terms.weights * c, atoms=atoms, left=left)


class SumNorm(Norm):
    """The sum of its terms, as `f + g` builds it."""

    atom_name = "sum_of_norms"

    def __init__(self, *terms: Norm) -> None:
        self.terms = terms
        self.monotone = all(term.monotone for term in terms)
        self.has_parameters = any(term.has_parameters for term in terms)

    def __call__(self, x: Any) -> cp.Expression:
        return reduce(operator.add, (term(x) for term in self.terms))

    def __repr__(self) -> str:
        return f"({' + '.join(map(repr, self.terms))})"

    def check_shape(self, shape: Shape) -> None:
        for term in self.terms:
            term.check_shape(shape)

    def traits(self, shape: Shape) -> Traits:
        parts = [term.traits(shape) for term in self.terms]
        cones = [term._cones(shape) for term in self.terms]
        stages = self._stages(shape)
        return Traits(
            finite=all(part.finite for part in parts),
            definite=any(part.definite for part in parts),
            fast_prox=bool(stages) and all(stage.has_fast_prox(shape) for stage in stages),
            cones=None if None in cones else frozenset().union(*filter(None, cones)),
            constraints=sum(part.constraints for part in parts),
        )

    def conic_form(self, x: cp.Expression) -> Form:
        forms = [term.matrix_form(x.shape) for term in self.terms]
        return Form(
            sp.csr_array(sp.vstack([form.X for form in forms])),
            sp.csr_array(sp.block_diag([form.W for form in forms])),
            np.concatenate([form.cost for form in forms]),
            Cones.join([form.cones for form in forms]),
            _kept_apart([form.row_labels for form in forms]),
            _kept_apart([form.column_labels for form in forms]),
        )

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        parts = [term.compute_bounds(x, budget, tol) for term in self.terms]
        for part in parts:
            if part.lower == math.inf:
                return part
        lower, upper = sum(part.lower for part in parts), sum(part.upper for part in parts)
        return Bounds(lower, upper, sum(part.lower_witness for part in parts))

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        traits = self.traits(u.shape)
        if traits.fast_prox and traits.finite and traits.definite:
            bounds = vanishing_step(
                u, lambda t: self._prox(u, t, budget), lambda x: self._bounds(x, budget, tol).upper
            )
            if bounds.gap <= tol:
                return bounds
        return super().compute_dual_bounds(u, budget, tol)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        stages = self._stages(v.shape)
        if not stages:
            return super().compute_prox(v, t, budget)
        for stage in stages:
            v = stage._prox(v, t, budget) if v.any() else v
        return v

    def _with_forced_zeros(self, x: Array) -> Array:
        for term in self.terms:
            x = term._with_forced_zeros(x)
        return x

    def _stages(self, shape: Shape) -> list[Norm]:
        """Norms whose proxes, one after another, make the prox of the sum; or none.

        The prox of a monotone norm flips no sign and keeps every zero, so a subgradient of a
        separable norm stays one, and that norm's prox may go first (Yu 2013, "On decomposing the
        proximal map", Theorem 1).
        """
        if shape not in self._known_stages or self.has_parameters:
            first: list[Norm] = []
            rest: list[Norm] = []
            for term in self.terms:
                (first if term.traits(shape).separable else rest).append(term)
            if len(rest) > 1 and (merged := as_one_group_norm(list(map(_factored, rest)), shape)):
                rest = [merged]
            self._known_stages[shape] = first + rest if self.monotone and len(rest) < 2 else []
        return self._known_stages[shape]

    @cached_property
    def _known_stages(self) -> dict[Shape, list[Norm]]:
        return {}


def multiple(factor: float, norm: Norm) -> Norm:
    """factor·norm, with no multiple of a multiple or of a sum."""
    if isinstance(norm, SumNorm):
        return SumNorm(*(multiple(factor, term) for term in norm.terms))
    own, norm = _factored(norm)
    if not 0 < factor * own < math.inf:
        raise ValueError(
            f"The factor of a norm must be positive and finite, got {factor * own}. "
            "For a factor of 0, leave the term out or multiply the atom: 0 * f(x)."
        )
    return norm if factor * own == 1 else ScaledNorm(factor * own, norm)


def total(*norms: Norm) -> Norm:
    """The sum, with no sum inside it."""
    return SumNorm(*(t for f in norms for t in (f.terms if isinstance(f, SumNorm) else [f])))


def _factored(norm: Norm) -> tuple[float, Norm]:
    return (norm.factor, norm.norm) if isinstance(norm, ScaledNorm) else (1.0, norm)


def _kept_apart(labels: list[Indices]) -> Indices:
    """End to end, with no label shared by two parts."""
    starts = np.cumsum([0, *(part.max(initial=0) + 1 for part in labels[:-1])])
    return np.concatenate([part + start for part, start in zip(labels, starts, strict=True)])
