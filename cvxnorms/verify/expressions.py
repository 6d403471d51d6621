"""A problem's expressions: their values at any point, and their terms without constants."""

import math
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.transforms import indicator

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.affine import Unrecognised, affine_map, stacked
from cvxnorms.bridge.atom import NormAtom, atoms_in
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.bridge.internals import AffAtom, Huber, QuadForm
from cvxnorms.bridge.trees import rewritten
from cvxnorms.budget import Budget
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.results import Bounds
from cvxnorms.solving.operators import nearest_in_domain
from cvxnorms.tolerances import NOISE
from cvxnorms.verify.samples import inner

#: One array for each variable of the problem, in the order of ``problem.variables()``.
Point = list[Any]
#: The least and the most that a figure can be.
Interval = tuple[float, float]

_SMOOTH = (
    *(AffAtom, QuadForm, cp.quad_over_lin, cp.Power, Huber),
    *(cp.logistic, cp.exp, cp.log, cp.log_sum_exp, cp.entr, cp.kl_div, cp.rel_entr),
)


class ConvexityBound:
    """Upper bounds on a norm along a run of Frank-Wolfe steps, for one call of its oracle each.

    If x = α·y + β·a for the last point y and an atom a, then f(x) ≤ α·f(y) + β.
    """

    def __init__(self) -> None:
        self._last: tuple[Array, float] | None = None

    def record(self, x: Array, upper: float) -> None:
        self._last = x, upper

    def at(self, norm: Gauge, x: Array, time_limit: float | None) -> float:
        """A bound at x, which is infinite unless x is such a step."""
        if self._last is None or isinstance(norm, GroupNorm):  # whose value is the cheaper
            return math.inf
        (y, upper), alpha = self._last, 0.0
        if y.any():
            # The entries that the atom leaves alone are all multiplied by α.
            ratios = np.sort((x[y != 0] / y[y != 0]).real)
            runs = np.searchsorted(ratios, ratios + NOISE * np.abs(ratios), "right")
            runs -= np.arange(ratios.size)
            if runs.max() < 2 or not 0 <= (alpha := ratios[runs.argmax()]) < math.inf:
                return math.inf
        rest, beta, rounding = x - alpha * y, 0.0, NOISE * inf_norm(x)
        if inf_norm(rest) > rounding:
            atom = norm.dual.bounds(rest * (np.abs(rest) > rounding), time_limit).lower_witness
            beta = max(inner(atom, rest), 0) / (inner(atom, atom) or 1)
            if inf_norm(rest - beta * atom) > rounding:
                return math.inf
        self.record(x, bound := beta + (alpha and alpha * upper))
        return bound


class Evaluator:
    """Loads points into a problem, so that `.value` reads its expressions there."""

    def __init__(self, problem: cp.Problem, time_limit: float | None) -> None:
        self.variables, self._time_limit = problem.variables(), time_limit
        self._atoms = atoms_in(problem)[::-1]  # inner ones first
        self._known: list[tuple[NormAtom, list[Any], Bounds]] = []
        self._last: dict[int, tuple[list[Any], Bounds, Interval]] = {}
        exact = {id(atom) for atom in atoms_in(problem.objective)}
        self._running = {
            id(atom): ConvexityBound() for atom in self._atoms if id(atom) not in exact
        }

    def assign(self, point: Point) -> None:
        """Set the variables alone, which is enough for expressions that hold no norm."""
        for variable, array in zip(self.variables, point, strict=True):
            variable.save_value(array)  # unlike .value, it takes a point that breaks an attribute

    def load(self, point: Point, within: Any = None, quick: bool = False) -> Interval:
        """Set the variables, and the norms to their upper bounds: all, or those `within` a tree.

        If `quick`, a norm in a constraint may get a loose bound. Returns how far the point is
        outside the norms' domains.
        """
        self.assign(point)
        self._known, outside = [], [(0.0, 0.0)]
        for atom in self._atoms if within is None else atoms_in(within)[::-1]:
            arguments = atom.present_arguments()
            bounds, away = self._bounds(atom, arguments, quick)
            atom.memo.keep(arguments, bounds.upper)
            self._known.append((atom, arguments, bounds))
            outside.append(away)
        least, most = np.max(outside, axis=0)
        return float(least), float(most)

    def nudge(self, point: Point) -> None:
        """Go to a point very near the one loaded. A norm, costly there, moves to first order."""
        self.assign(point)
        for atom, (x, *_), bounds in self._known:
            arguments, slope = atom.present_arguments(), bounds.lower_witness
            change = 0.0 if slope is None else inner(np.abs(slope), np.abs(arguments[0] - x))
            atom.memo.keep(arguments, bounds.upper + change)

    def use_bounds(self, upper: bool) -> None:
        """Put every norm at one end. By the DCP rules, the two ends bracket an expression."""
        for atom, arguments, bounds in self._known:
            atom.memo.keep(arguments, bounds.upper if upper else bounds.lower)

    def _bounds(self, atom: NormAtom, arguments: list[Any], quick: bool) -> tuple[Bounds, Interval]:
        last, running = self._last.get(id(atom)), self._running.get(id(atom))
        if last and all(map(np.array_equal, arguments, last[0], strict=True)):
            return last[1:]
        norm, x = atom.present_norm(), arguments[0]
        if quick and running and (upper := running.at(norm, x, self._time_limit)) < math.inf:
            return Bounds(0.0, upper), (0.0, 0.0)
        bounds, away = bounds_near(norm, x, self._time_limit)
        self._last[id(atom)] = arguments, bounds, away
        if running:
            running.record(x, math.inf if away[1] else bounds.upper)
        return bounds, away


def bounds_near(norm: Gauge, x: Array, time_limit: float | None) -> tuple[Bounds, Interval]:
    """Bounds on the norm at the point of its domain nearest to x, and how far away that is."""
    if not inner(x, x) < math.inf:
        return Bounds(math.inf, math.inf), (0.0, 0.0)
    if (bounds := norm.bounds(x, time_limit)).lower < math.inf:
        return bounds, (0.0, 0.0)
    near = nearest_in_domain(norm, x, Budget(time_limit))
    if near is None:
        return Bounds(0.0, math.inf), (0.0, math.inf)
    distance = near.distance / inf_norm(x)
    return norm.bounds(near.point, time_limit), (distance * near.proved, distance)


def number(expression: cp.Expression) -> float:
    return float(np.real(expression.value).item())


def inf_norm(value: Any) -> float:
    """The largest magnitude of any value that CVXPY holds; infinite if there is a NaN."""
    largest = float(np.abs(dense(value)).max(initial=0))
    return math.inf if math.isnan(largest) else largest


def dense(value: Any) -> Any:
    return np.array(value.toarray() if sp.issparse(value) else value)


def summands(expression: cp.Expression) -> list[cp.Expression]:
    """Terms that add up to the expression less a constant. Linear maps are multiplied out."""
    if isinstance(expression, indicator):
        return [expression]
    if expression.is_constant():
        return []
    if isinstance(expression, cp.AddExpression):
        shape = expression.shape
        terms = [term for argument in expression.args for term in summands(argument)]
        return [term if term.shape == shape else cp.broadcast_to(term, shape) for term in terms]
    varying = [argument for argument in expression.args if not argument.is_constant()]
    if not isinstance(expression, AffAtom) or len(varying) > 1:
        return [expression]
    return [
        expression.copy([term if a is varying[0] else a for a in expression.args])
        for term in summands(varying[0])
    ]


def total(terms: list[cp.Expression]) -> cp.Expression:
    return sum(terms[1:], terms[0]) if terms else cp.Constant(0.0)


def constant_part(expression: cp.Expression) -> Any:
    """What `summands` leaves out, read at the variables' present values."""
    return dense(expression.value) - dense(total(summands(expression)).value)


def is_smooth(expression: cp.Expression) -> bool:
    """Whether the expression is known to be differentiable at the variables' present values."""
    if isinstance(expression, indicator):
        return False
    if expression.is_affine():
        return True
    if isinstance(expression, cp.Pnorm):
        smooth = expression.p > 1 and bool(np.all(expression.value))
    else:
        smooth = isinstance(expression, _SMOOTH)
    return smooth and all(map(is_smooth, expression.args))


def affine_parts(expression: cp.Expression) -> list[cp.Expression]:
    """The largest affine subexpressions that hold a variable."""
    if isinstance(expression, indicator) or expression.is_constant():
        return []
    if expression.is_affine():
        return [expression]
    return [part for argument in expression.args for part in affine_parts(argument)]


def gradient(expression: cp.Expression, variable: cp.Variable) -> Any:
    """The gradient of a smooth scalar expression at the present point, or None if it has none.

    CVXPY's own makes many sparse copies of a design matrix, so it is kept from the affine parts.
    """
    parts = {id(part): part for part in affine_parts(expression)}
    starts, size = stacked(expression.variables())
    try:
        maps = {key: affine_map(part, starts, size)[0] for key, part in parts.items()}
    except Unrecognised:
        return _reshaped(expression.grad[variable], variable.shape)
    proxies = {key: cp.Variable(part.shape, value=dense(part.value)) for key, part in parts.items()}
    slopes = rewritten(expression, lambda node, original: proxies.get(id(original), node)).grad
    if any(slope is None for slope in slopes.values()):
        return None
    whole = sum(
        maps[key].adjoint(_reshaped(slopes[p], p.shape).ravel()) for key, p in proxies.items()
    )
    return np.reshape(np.ravel(whole)[starts[variable.id] :][: variable.size], variable.shape)


def _reshaped(slope: Any, shape: Shape) -> Any:
    return None if slope is None else dense(slope).reshape(shape, order="F")


def expanded(term: cp.Expression) -> cp.Expression:
    """The term less a constant, with its squares expanded about the variables' present values.

    A residual r + d has the square d² + 2rd + r², and the constant r² may dwarf the rest.
    """

    def expand(residual: cp.Expression, square: Callable[[Any], Any], add: Any) -> cp.Expression:
        fit = total(summands(residual))
        step = fit - dense(fit.value)
        return square(step) + add(cp.multiply(2 * dense(residual.value), step))

    return _with_squares(term, expand)


def centred(term: cp.Expression) -> cp.Expression:
    """The term at the present values, with the mean taken out of each residual that it squares."""

    def centre(residual: cp.Expression, square: Callable[[Any], Any], _: Any) -> cp.Expression:
        value = dense(residual.value)
        return square(cp.Constant(value - _means(value)))

    return _with_squares(term, centre)


def null_model(expression: cp.Expression) -> cp.Expression:
    """The expression at the present values, with each linear predictor replaced by its mean.

    A predictor is an array such as w, X @ w or X @ w + b, before data are added or multiplied in.
    """
    if isinstance(expression, indicator) or expression.is_constant():
        return expression
    varying = sum(not argument.is_constant() for argument in expression.args)
    product = type(expression) is cp.MulExpression
    if expression.size > 1 and expression.is_affine() and (product or varying != 1):
        fit = dense(total(summands(expression)).value)
        return cp.Constant(dense(expression.value) - (fit - _means(fit)))
    if not expression.args:
        return expression
    return expression.copy([null_model(argument) for argument in expression.args])


def _means(array: Any) -> Any:
    """The mean of each column, which is what an intercept can fit."""
    return np.atleast_1d(array).mean(axis=0)


def _with_squares(term: cp.Expression, rewrite: Callable[..., cp.Expression]) -> cp.Expression:
    """Replace each square of a real affine residual that enters the term linearly.

    `rewrite` gets the residual, the function that squares it, and the linear map that follows.
    """
    if isinstance(term, indicator) or term.is_affine():
        return term
    if isinstance(term, AffAtom):
        return term.copy([_with_squares(argument, rewrite) for argument in term.args])
    inner, *rest = term.args
    squared = isinstance(term, cp.Power) and term.p.value == 2
    if isinstance(term, cp.quad_over_lin) and term.size == 1 and rest[0].is_constant():
        parts = inner, lambda r: term.copy([r, *rest]), lambda r: cp.sum(r) / rest[0]
    elif squared and isinstance(inner, cp.Pnorm) and inner.p == 2 and inner.size == 1:
        parts = inner.args[0], cp.sum_squares, cp.sum
    elif squared:
        parts = inner, cp.square, lambda r: r
    else:
        return term
    return rewrite(*parts) if parts[0].is_affine() and parts[0].is_real() else term
