"""A CVXPY problem with its certified optimum, against which other points are measured."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from cvxpy.transforms import indicator

from cvxnorms.arrays import inf_norm
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.solve import solve
from cvxnorms.verify.evaluation import Evaluator, Interval, Point, number
from cvxnorms.verify.expressions import dense, expanded, summands, total
from cvxnorms.verify.samples import length
from cvxnorms.verify.units import Units

LEAST_UNCERTAINTY = 1e-12
# A few roundings: the share of its terms by which a computed sum may be off.
SUM_ERROR = 4 * float(np.finfo(float).eps)
# The least tolerance that a solve can be expected to meet.
TIGHTEST = 1e-13


class Measures(NamedTuple):
    """The objective at a point, and its figures as `SolutionReport` defines them.

    `excess` bounds the signed suboptimality, which is negative where the point beats the optimum.
    """

    value: float
    excess: Interval
    violation: Interval
    distance: float
    uncertainty: float
    violated: str = ""

    @property
    def suboptimality(self) -> float:
        return max(*map(abs, self.excess), self.uncertainty)

    @property
    def infeasibility(self) -> float:
        return self.violation[1]


@contextmanager
def borrowed(problem: cp.Problem) -> Iterator[cp.Problem]:
    """A twin to solve. What it shares with `problem` is put back as it was, come what may."""
    duals = [dual for constraint in problem.constraints for dual in constraint.dual_variables]
    memos = [atom.memo for atom in atoms_in(problem)]
    states = [(vars(item), dict(vars(item))) for item in [*problem.variables(), *duals, *memos]]
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # The report carries the reference's uncertainty, so no warning need repeat it.
            warnings.simplefilter("ignore", AccuracyWarning)
            warnings.filterwarnings("ignore", "Reading from a sparse CVXPY expression")
            yield cp.Problem(problem.objective, problem.constraints)
    finally:
        for live, saved in states:
            live.clear()
            live.update(saved)


class Reference:
    """Solves a borrowed problem, as the least sum of `terms` under `constraints`.

    The terms leave out the objective's constant, so that it can neither round a difference away
    nor loosen a solve. If no solve finds a point, the units are taken at `stand_in`.
    """

    def __init__(
        self, problem: cp.Problem, stand_in: Point, tol: float, time_limit: float | None
    ) -> None:
        self.problem, self.tol, self.time_limit = problem, tol, time_limit
        self.evaluator = Evaluator(problem, time_limit)
        self._sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
        goal = problem.objective.expr
        terms = summands(goal if self._sign > 0 else -goal)
        self.terms = [term for term in terms if not isinstance(term, indicator)]
        implicit = [c for term in terms if isinstance(term, indicator) for c in term.args]
        self.constraints = [*problem.constraints, *implicit]

        self.point = [np.nan_to_num(array, posinf=0, neginf=0) for array in stand_in]
        self.found, self.optimum = False, self._sign * math.inf
        self._bounds = -math.inf, math.inf
        self._accuracy = min(max(tol / 100, TIGHTEST), 1e-9)
        status = self._improve(self.terms)
        if status in (cp.INFEASIBLE, cp.UNBOUNDED):
            raise ValueError(f"problem must have an optimum to compare with, but is {status}.")
        self._units = Units(self.evaluator, self.terms, self.point)
        self.unit = self._units.objective(self.terms)
        if status != cp.USER_LIMIT and self.found and self.uncertainty > tol / 100:
            self._refine()

        sides = [goal, *(arg for c in problem.constraints for arg in c.args)]
        implied = [c for side in sides for c in _domain(side)]
        checked = {c.id: c for c in [*problem.constraints, *implied]}.values()
        self._checked = [(c, self._units.constraint(c)) for c in checked]

    @property
    def uncertainty(self) -> float:
        return max((self._bounds[1] - self._bounds[0]) / self.unit, LEAST_UNCERTAINTY)

    def solve(self, objective: cp.Expression, *limits: cp.Constraint) -> Certificate | None:
        """Minimise under the problem's constraints and these. None if no solver has a point."""
        problem = cp.Problem(cp.Minimize(objective), [*self.constraints, *limits])
        with suppress(AccuracyError):
            return solve(problem, self._accuracy, self.time_limit)
        return None

    def measure(self, point: Point) -> Measures:
        if not all(np.isfinite(array).all() for array in point):
            beyond = math.inf, math.inf
            return Measures(math.nan, beyond, beyond, math.inf, self.uncertainty)
        violations: list[tuple[Interval, Any]] = []
        violations.append((self.evaluator.load(point), "the domain of a norm"))
        values, misses = [], []
        for upper in False, True:
            self.evaluator.use_bounds(upper)
            values.append(number(total(self.terms)))
            misses.append([inf_norm(_violation(c) / unit) for c, unit in self._checked])
        for (constraint, _), *ends in zip(self._checked, *misses, strict=True):
            violations.append(((min(ends), max(ends)), constraint))
        sizes = self._units.variables
        for variable, array, size in zip(self.evaluator.variables, point, sizes, strict=True):
            off = _off_attributes(variable, array) / size
            violations.append(((off, off), f"the attributes of {variable}"))
        (least, _), violated = max(violations, key=lambda pair: pair[0])
        most = max(interval[1] for interval, _ in violations)

        low, high = sorted(math.inf if math.isnan(value) else value for value in values)
        excess, uncertainty = (low, high), self.uncertainty
        if math.isfinite(low):
            excess = (low - self._bounds[1]) / self.unit, (high - self._bounds[0]) / self.unit
            uncertainty += (high - low) / self.unit
        return Measures(
            number(self.problem.objective.expr),
            excess,
            (least, most),
            self._distance(point),
            uncertainty,
            str(violated) if least > self.tol else "",
        )

    def _improve(self, terms: list[cp.Expression]) -> str | None:
        """Solve with these terms, and adopt them if that narrows the bounds. Returns the status."""
        variables = self.evaluator.variables
        self.evaluator.assign([None] * len(variables))
        found = self.solve(total(terms))
        if found is None or any(variable.value is None for variable in variables):
            return found.status if found else None
        point = [dense(variable.value) for variable in variables]
        self.evaluator.load(point)
        values = [number(term) for term in terms]
        errors = [SUM_ERROR * sum(map(abs, values))]
        if found.status == cp.OPTIMAL:  # evaluating afresh shows how much of the value is rounding
            errors.append(abs(sum(values) - found.value))
        rounding = sum(filter(math.isfinite, errors))
        lower, upper = found.lower - rounding, found.upper + rounding
        if not self.found or upper - lower < self._bounds[1] - self._bounds[0]:
            self.found, self.terms, self.point, self._bounds = True, terms, point, (lower, upper)
            self.optimum = number(self.problem.objective.expr)
        return found.status

    def _refine(self) -> None:
        """Solve again for a loss that dwarfs the unit, as a solve's gap is relative to the loss."""
        written, self._accuracy = self.terms, TIGHTEST
        self.evaluator.load(self.point)
        self._improve([expanded(term) for term in written])
        self._units = Units(self.evaluator, written, self.point)
        self.unit = self._units.objective(self.terms)

    def _distance(self, point: Point) -> float:
        if not self.found:
            return math.inf
        away = math.hypot(*(length(a - b) for a, b in zip(point, self.point, strict=True)))
        return away if self._units.at_origin else away / math.hypot(*map(length, self.point))


def _violation(constraint: cp.Constraint) -> Any:
    """The residual, less what rounding in the two sides can account for."""
    residual = np.abs(dense(constraint.residual))
    if not isinstance(constraint, Equality | Inequality):
        return residual
    sides = np.maximum(*(np.abs(dense(side.value)) for side in constraint.args))
    return np.maximum(residual - SUM_ERROR * np.nan_to_num(sides, posinf=0), 0)


def _domain(expression: Any) -> list[cp.Constraint]:
    if isinstance(expression, indicator):
        return list(expression.args)
    try:
        return list(expression.domain)
    except TypeError:  # CVXPY cannot list the domain of an expression that holds an indicator
        return [c for argument in expression.args for c in _domain(argument)]


def _off_attributes(variable: cp.Variable, array: Any) -> float:
    # A variable's domain lists its signs, bounds and cones, but not the structure of its entries.
    declared, excesses = variable.attributes, []
    if any(declared[name] for name in ("symmetric", "hermitian", "PSD", "NSD")):
        excesses.append((array - array.conj().mT) / 2)
    if declared["imag"]:
        excesses.append(array.real)
    if declared["diag"] or declared["sparsity"]:
        outside = array.copy()
        outside[np.diag_indices_from(array) if declared["diag"] else variable.sparse_idx] = 0
        excesses.append(outside)
    return max(map(inf_norm, excesses), default=0.0)
