"""The values of a problem's expressions at any point, with true bounds on its norms."""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.bridge.atom import NormAtom, atoms_in
from cvxnorms.budget import Budget
from cvxnorms.solving.operators import nearest_in_domain
from cvxnorms.verify.expressions import dense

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
            near = nearest_in_domain(norm, x, Budget(self._time_limit))
            if near is None:
                return (0.0, math.inf), (0.0, math.inf)
            bounds, distance = (
                norm.bounds(near.point, self._time_limit),
                near.distance / inf_norm(x),
            )
            away = distance if near.proved else 0.0, distance
        return (bounds.lower, bounds.upper), away


def number(expression: cp.Expression) -> float:
    return float(np.real(expression.value).item())


def inf_norm(value: Any) -> float:
    """The largest magnitude; infinite if there is a NaN."""
    largest = float(np.abs(dense(value)).max(initial=0))
    return math.inf if math.isnan(largest) else largest
