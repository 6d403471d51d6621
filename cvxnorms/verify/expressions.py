"""A problem's expressions: their values at any point, and their terms without constants."""

import math
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.transforms import indicator

from cvxnorms.bridge.atom import NormAtom, atoms_in
from cvxnorms.budget import Budget
from cvxnorms.solving.operators import nearest, nearest_point

#: One array for each variable of the problem, in the order of ``problem.variables()``.
Point = list[Any]
#: The least and the most that a figure can be.
Interval = tuple[float, float]


class Evaluator:
    """Loads points into a problem, so that `.value` reads its expressions there."""

    def __init__(self, problem: cp.Problem, time_limit: float | None) -> None:
        self.variables, self._time_limit = problem.variables(), time_limit
        self._atoms = atoms_in(problem)[::-1]  # inner ones first
        self._known: list[tuple[NormAtom, list[Any], Interval]] = []

    def assign(self, point: Point) -> None:
        """Set the variables alone, which is enough for expressions that hold no norm."""
        for variable, array in zip(self.variables, point, strict=True):
            variable.save_value(array)  # unlike .value, it takes a point that breaks an attribute

    def load(self, point: Point) -> Interval:
        """Set the variables, and the norms to their upper bounds.

        Returns how far the point is outside the norms' domains.
        """
        self.assign(point)
        self._known, outside = [], [(0.0, 0.0)]
        for atom in self._atoms:
            arguments = atom.present_arguments()
            bounds, away = self._bounds(atom, arguments)
            atom.memo.keep(arguments, bounds[1])
            self._known.append((atom, arguments, bounds))
            outside.append(away)
        least, most = np.max(outside, axis=0)
        return float(least), float(most)

    def use_bounds(self, upper: bool) -> None:
        """Put every norm at one end. By the DCP rules, the two ends bracket an expression."""
        for atom, arguments, bounds in self._known:
            atom.memo.keep(arguments, bounds[upper])

    def _bounds(self, atom: NormAtom, arguments: list[Any]) -> tuple[Interval, Interval]:
        x = arguments[0]
        if not np.vdot(x, x) < math.inf:
            return (math.inf, math.inf), (0.0, 0.0)
        norm = atom.present_norm()
        bounds, away = norm.bounds(x, self._time_limit), (0.0, 0.0)
        if bounds.lower == math.inf:
            outcome = nearest(norm, x, Budget(self._time_limit))
            if not outcome.primal_duals:
                return (0.0, math.inf), (0.0, math.inf)
            near = nearest_point(norm, x, outcome)
            bounds, distance = norm.bounds(near, self._time_limit), inf_norm(near - x) / inf_norm(x)
            away = distance if outcome.status == cp.OPTIMAL else 0.0, distance
        return (bounds.lower, bounds.upper), away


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


def affine_parts(expression: cp.Expression) -> list[cp.Expression]:
    """The largest affine subexpressions that hold a variable."""
    if isinstance(expression, indicator) or expression.is_constant():
        return []
    if expression.is_affine():
        return [expression]
    return [part for argument in expression.args for part in affine_parts(argument)]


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
