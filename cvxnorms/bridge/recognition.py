"""Recognise a smooth loss with one norm, or a sum of norms of one argument, in a CVXPY problem.

Only exact classes of atoms are matched, and whatever else is met makes the problem unrecognised.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge import internals
from cvxnorms.bridge.affine import (
    Unrecognised,
    affine_map,
    are_same,
    constant,
    linear_steps,
    stacked,
)
from cvxnorms.bridge.atom import NormAtom, SquaredNormAtom
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.bridge.repairs import check_semidefinite, square_root
from cvxnorms.checks import losses
from cvxnorms.checks.duality import Composite, Penalty
from cvxnorms.linear import Chain, LinearMap, Product, Scale, Take
from cvxnorms.tolerances import NOISE


@dataclass
class _LossTerm:
    """A loss of `argument` after `steps`. `slopes` gathers the linear terms in that argument."""

    make: Callable[[Array, Array], losses.Loss]
    weights: Array
    argument: Any
    steps: Chain = ()
    slopes: Array | float = 0.0


class _NormTerm(NamedTuple):
    """weight·norm or weight·norm², written with `atoms`. `own` says that it is the one atom's."""

    atoms: list[NormAtom]
    norm: Gauge
    weight: float
    squared: bool
    own: bool = True


class _Summands:
    """An expression as a constant plus weighted linear terms, losses and norms."""

    def __init__(self, expression: cp.Expression, sign: float = 1.0) -> None:
        self.constant = 0.0
        self.linear: list[tuple[Any, Array]] = []
        self.losses: list[_LossTerm] = []
        self.norms: list[_NormTerm] = []
        self.l1_norms: list[tuple[Any, float]] = []
        self._add(expression, np.full(1, sign))
        affine, self.linear = self.linear, []
        for node, weights in affine:
            self._add_linear(node, weights)

    def one_norm(self) -> _NormTerm:
        """All the norms as one term."""
        if len(self.norms) == 1 and not self.l1_norms:
            return self.norms[0]
        if not self.norms or any(term.squared for term in self.norms):
            raise Unrecognised
        atoms = [atom for term in self.norms for atom in term.atoms]
        argument, *others = [a.args[0] for a in atoms] + [x for x, _ in self.l1_norms]
        if not all(are_same(argument, other) for other in others):
            raise Unrecognised
        norm, unit = self.norms[0].norm, _positive(self.norms[0].weight)
        for term in self.norms[1:]:
            # A norm with a domain still constrains its argument at a weight of 0.
            if term.weight or not term.norm.traits(argument.shape).finite:
                norm = norm + term.norm * _positive(term.weight / unit)
        if l1_weight := sum(weight for _, weight in self.l1_norms):
            norm = norm.plus_l1(_positive(l1_weight / unit))
        return _NormTerm(atoms, norm, unit, squared=False, own=False)

    def _add(self, node: Any, weights: Array) -> None:
        """Σ weights·node."""
        kind = type(node)
        if node.is_constant():
            self.constant += float(weights @ constant(node).ravel())
        elif node.is_affine():
            self.linear.append((node, weights))
        elif isinstance(node, NormAtom):
            squared = isinstance(node, SquaredNormAtom)
            self.norms.append(_NormTerm([node], node.present_norm(), weights.item(), squared))
        elif kind in (cp.norm1, cp.abs) and not np.ptp(weights):
            self.l1_norms.append((node.args[0], float(weights[0])))
        elif kind in internals.POWERS and constant(node.p) == 2:
            self._add_squares(node.args[0], weights)
        elif kind is internals.QuadOverLin and node.size == 1 and constant(node.args[1]) > 0:
            each = weights.item() / constant(node.args[1]).item()
            self._add_squares(node.args[0], np.full(node.args[0].size, each))
        elif kind is internals.QuadForm and not node.args[1].is_complex():
            sign, Q = 1 if node.is_atom_convex() else -1, constant(node.args[1], dense=False)
            check_semidefinite(Q := sign * (Q + Q.T) / 2)
            root = square_root(Q)
            root = sp.csc_array(root) if sp.issparse(root) else root
            weights = np.full(root.shape[0], sign * weights.item())
            self._add_loss(losses.Squares, weights, node.args[0], Product(root))
        elif kind is cp.logistic:
            self._add_loss(losses.Logistic, weights, node.args[0])
        elif kind is cp.exp:
            self._add_loss(losses.Exponential, weights, node.args[0])
        elif kind is internals.Huber:
            width = constant(node.M).item()
            huber = partial(losses.ClippedSquares, low=-width, high=width)
            self._add_loss(huber, weights, node.args[0])
        elif kind is cp.log_sum_exp and not isinstance(node.axis, tuple):
            table = np.arange(node.args[0].size).reshape(node.args[0].shape)
            table = table.reshape(1, -1) if node.axis is None else np.moveaxis(table, node.axis, -1)
            make = partial(losses.Softmax, classes=table.shape[-1])
            order = Take(table.ravel(), table.size)
            self._add_loss(make, np.repeat(weights, table.shape[-1]), node.args[0], order)
        else:
            for argument, pulled in _pulled_back(node, weights):
                self._add(argument, pulled)

    def _add_squares(self, node: Any, weights: Array) -> None:
        """Σ weights·node²."""
        kind = type(node)
        if node.is_affine():
            self._add_loss(losses.Squares, weights, node)
        elif isinstance(node, NormAtom) and not isinstance(node, SquaredNormAtom):
            self.norms.append(_NormTerm([node], node.present_norm(), weights.item(), True))
        elif kind is internals.NegExpression or kind is cp.abs:
            self._add_squares(node.args[0], weights)
        elif kind in internals.PNORMS and node.p == 2 and node.size == 1:
            self._add_squares(node.args[0], np.full(node.args[0].size, weights.item()))
        elif kind in (cp.maximum, cp.minimum) and len(node.args) == 2:
            zero, other = node.args if node.args[0].is_constant() else node.args[::-1]
            if constant(zero).any() or other.shape != node.shape:
                raise Unrecognised
            low, high = (0.0, math.inf) if kind is cp.maximum else (-math.inf, 0.0)
            self._add_loss(partial(losses.ClippedSquares, low=low, high=high), weights, other)
        elif node.size == 1:
            inner = _Summands(node)
            term = inner.one_norm()
            if inner.constant or inner.linear or inner.losses or term.squared:
                raise Unrecognised
            weight = weights.item() * term.weight * term.weight
            self.norms.append(term._replace(weight=weight, squared=True))
        else:
            raise Unrecognised

    def _add_loss(self, make: Any, weights: Array, argument: Any, *steps: Any) -> None:
        if not argument.is_affine() or not np.all(weights >= 0):
            raise Unrecognised
        if not weights.all():
            kept = np.flatnonzero(weights)
            weights, steps = weights[kept], (*steps, Take(kept, weights.size))
        while type(argument) is internals.NegExpression:
            argument, steps = argument.args[0], (Scale(-1.0), *steps)
        if weights.size:
            self.losses.append(_LossTerm(make, weights, argument, steps))

    def _add_linear(self, node: Any, weights: Array) -> None:
        """A linear term in a loss's argument joins that loss, whose conjugate allows for it."""
        if node.is_constant():
            self.constant += float(weights @ constant(node).ravel())
            return
        for term in self.losses:
            if are_same(node, term.argument) and (slopes := _as_slopes(term, weights)) is not None:
                term.slopes = term.slopes + slopes
                return
        if isinstance(node, cp.Variable):
            self.linear.append((node, weights))
        else:
            for argument, pulled in _pulled_back(node, weights):
                self._add_linear(argument, pulled)


def _positive(weight: float) -> float:
    if not 0 < weight < math.inf:
        raise Unrecognised
    return weight


def _pulled_back(node: Any, weights: Array) -> list[tuple[Any, Array]]:
    """Σ weights·node, for a linear atom, as such sums over its arguments."""
    return [
        (a, LinearMap((steps,), (node.size, a.size)).adjoint(weights))
        for a, steps in linear_steps(node)
    ]


def _as_slopes(term: _LossTerm, weights: Array) -> Array | None:
    """Weights on the argument as slopes on η, if the steps between lose nothing that they read."""
    steps = LinearMap((term.steps,), (term.weights.size, weights.size))
    roots = [step.matrix for step in term.steps if isinstance(step, Product)]
    if not roots:
        slopes = steps.apply(weights)
    elif len(term.steps) > 1:
        return None
    elif sp.issparse(roots[0]):
        slopes = lsqr(roots[0].T, weights, atol=0, btol=0, conlim=0)[0]
    else:
        slopes = np.linalg.lstsq(roots[0].T, weights)[0]
    missed = np.abs(steps.adjoint(slopes) - weights)
    return (
        slopes if np.all(missed <= NOISE * steps.entrywise(abs).adjoint(np.abs(slopes))) else None
    )


class NormModel(NamedTuple):
    """A composite problem and its norm. It holds no CVXPY object.

    If `symmetric`, x was declared so, or semidefinite, and the norm's domain must see to that.
    """

    problem: Composite
    norm: Gauge
    shape: Shape
    symmetric: bool


class Recognised:
    """A problem at its parameters' present values. Raises `Unrecognised`."""

    def __init__(self, problem: cp.Problem) -> None:
        self._problem, self._variables = problem, problem.variables()
        sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
        with np.errstate(all="ignore"):
            objective = _Summands(problem.objective.expr, sign)
            term, penalty = self._penalty(objective)
            self.atom = term.atoms[0]
            #: The atoms of a sum of norms. The solve finds the sum's value, and none of theirs.
            self.summands = [] if term.own else term.atoms
            self._starts, self.size = stacked(self._variables)
            composite = self._composite(objective, penalty)
        argument, self.atom_numbers = self.atom.args[0], [self.atom.memo.number]
        self.model = NormModel(composite, term.norm, argument.shape, self._is_symmetric(argument))

    def _penalty(self, objective: _Summands) -> tuple[_NormTerm, Penalty]:
        """Also sets the factor from the ball's multiplier to the constraint's dual value."""
        constraints, side, radius = self._problem.constraints, objective, math.inf
        if (
            len(constraints) == 1
            and type(constraints[0]) is cp.constraints.Inequality
            and not (objective.norms or objective.l1_norms)
        ):
            if constraints[0].size != 1:
                raise Unrecognised
            side = _Summands(constraints[0].expr)
            radius = -side.constant
            if side.linear or side.losses or radius == math.inf:
                raise Unrecognised
        elif constraints:
            raise Unrecognised
        if not objective.losses:
            raise Unrecognised
        term = side.one_norm()
        weight, squared = term.weight, term.squared
        if not (0 < weight < math.inf and radius > 0):
            raise Unrecognised
        if not constraints:
            return term, Penalty(quadratic=weight) if squared else Penalty(linear=weight)
        radius = math.sqrt(radius / weight) if squared else radius / weight
        self._dual_factor = 1 / (2 * radius * weight if squared else weight)
        return term, Penalty(radius=radius)

    def _composite(self, objective: _Summands, penalty: Penalty) -> Composite:
        """In an unknown z that starts with the norm's argument. The variables are affine in z."""
        size, argument = self.size, self.atom.args[0]
        self._change, self._shift = self._from_argument(argument)
        maps, offsets, parts = [], [], []
        for term in objective.losses:
            A, offset = affine_map(term.argument, self._starts, size)
            count = term.weights.size
            maps.append(A.then(*term.steps, size=count))
            offsets.append(LinearMap((term.steps,), (count, offset.size)).apply(offset))
            parts.append(term.make(term.weights, np.zeros(count) + term.slopes))
        A, offset, linear = LinearMap.stack(maps), np.concatenate(offsets), np.zeros(size)
        for variable, weights in objective.linear:
            linear[self._starts[variable.id] :][: variable.size] += weights
        if self._shift.any():
            offset = offset + A.apply(self._shift)
        total = objective.constant + linear @ self._shift
        if not (math.isfinite(total) and np.isfinite(offset).all()):
            raise Unrecognised
        linear = LinearMap((self._change,), (size, size)).adjoint(linear)
        A, free = A.after(*self._change, size=size), np.arange(argument.size, size)
        return Composite(
            losses.LossSum(parts), A, offset, linear, float(total), penalty, argument.size, free
        )

    def _from_argument(self, argument: Any) -> tuple[Chain, Array]:
        """Each entry of the argument must be a multiple of an entry of its own, plus a constant."""
        size = self.size
        if not argument.is_affine():
            raise Unrecognised
        A, offset = affine_map(argument, self._starts, size)
        if len(A.chains) != 1 or not all(isinstance(step, Take | Scale) for step in A.chains[0]):
            raise Unrecognised
        picks = np.arange(size)
        for step in A.chains[0]:
            picks = picks[step.picks] if isinstance(step, Take) else picks
        factors, uses = A.apply(np.ones(size)), np.bincount(picks, minlength=size)
        if uses.max() > 1 or not (factors.all() and np.isfinite(factors).all()):
            raise Unrecognised
        order, scales, shift = np.empty(size, np.intp), np.ones(size), np.zeros(size)
        order[np.append(picks, np.flatnonzero(uses == 0))] = np.arange(size)
        scales[picks], shift[picks] = 1 / factors, -offset / factors + 0.0
        return (Take(order, size), Scale(scales)), shift

    def _is_symmetric(self, argument: Any) -> bool:
        symmetric = False
        for variable in self._variables:
            declared = {
                name
                for name, value in variable.attributes.items()
                if value is not None and value is not False
            }
            if declared and not (variable is argument and declared <= {"symmetric", "PSD"}):
                raise Unrecognised
            symmetric |= bool(declared)
        return symmetric

    def point(self) -> Array:
        """The unknown z at the values that the variables hold, and at 0 where they hold none."""
        values = [np.zeros(v.size) if v.value is None else v.value for v in self._variables]
        inverse = LinearMap((self._change,), (self.size, self.size)).entrywise(lambda a: 1 / a)
        return inverse.adjoint(np.concatenate([np.ravel(v) for v in values]) - self._shift)

    def unpack(
        self, status: str, value: float, x: Array | None, z: Array | None, seconds: float
    ) -> None:
        """Leave a result on the problem. z holds the multiplier of the norm."""
        primal, dual = {}, {}
        if x is not None:
            values = LinearMap((self._change,), (x.size, x.size)).apply(x) + self._shift
            for variable in self._variables:
                primal[variable.id] = values[self._starts[variable.id] :][: variable.size].reshape(
                    variable.shape
                )
        for constraint in self._problem.constraints if z is not None else []:
            dual[constraint.id] = np.reshape(self._dual_factor * np.asarray(z), constraint.shape)
        internals.set_solution(self._problem, status, value, primal, dual, seconds)
