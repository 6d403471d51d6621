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

from cvxnorms.bridge.atom import Infinite, atoms_in
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.solve import solve
from cvxnorms.tolerances import NOISE, ROUNDING
from cvxnorms.verify.expressions import (
    Evaluator,
    Interval,
    Point,
    constant_part,
    dense,
    expanded,
    inf_norm,
    number,
    summands,
    total,
)
from cvxnorms.verify.samples import length
from cvxnorms.verify.units import Units

# No reference is claimed to be better than this, whatever its bounds say.
LEAST_UNCERTAINTY = 1e-12
# The loosest tolerance of a reference solve. It is tighter where `tol` calls for it.
SOLVE_TOLERANCE = 1e-9
# The share of `tol` that the reference's own error may take.
REFERENCE_SHARE = 0.01


class Measures(NamedTuple):
    """The objective at a point, and its figures as `SolutionReport` defines them.

    `signed_gap` bounds the suboptimality, which is negative where the point beats the optimum.
    """

    value: float
    signed_gap: Interval
    violation: Interval
    distance: float
    uncertainty: float
    violated: str = ""

    @classmethod
    def beyond(cls, uncertainty: float) -> Measures:
        """Those of a point that is not finite."""
        return cls(math.nan, (math.inf, math.inf), (math.inf, math.inf), math.inf, uncertainty)

    @property
    def suboptimality(self) -> float:
        return max(*map(abs, self.signed_gap), self.uncertainty)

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
    nor loosen a solve. It starts from `stand_in`, where the units are taken if it finds no point.
    """

    def __init__(
        self, problem: cp.Problem, stand_in: Point, tol: float, time_limit: float | None
    ) -> None:
        self.problem, self.tol, self.time_limit = problem, tol, time_limit
        self.evaluator = Evaluator(problem, time_limit)
        self._negligible = min(REFERENCE_SHARE * tol, SOLVE_TOLERANCE)
        self._sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
        goal = problem.objective.expr
        terms = summands(goal if self._sign > 0 else -goal)
        self.terms = [term for term in terms if not isinstance(term, indicator)]
        implicit = [c for term in terms if isinstance(term, indicator) for c in term.args]
        self.constraints = [*problem.constraints, *implicit]

        self.point = [np.nan_to_num(array, posinf=0, neginf=0) for array in stand_in]
        self.found, self.optimum = False, self._sign * math.inf
        self._bounds = -math.inf, math.inf
        self._multipliers: dict[int, Any] = {}
        self._accuracy = max(self._negligible, NOISE)
        status = self._improve(self.terms)
        if status in (cp.INFEASIBLE, cp.UNBOUNDED):
            raise ValueError(f"problem must have an optimum to compare with, but is {status}.")
        sides = [goal, *(arg for c in problem.constraints for arg in c.args)]
        # The evaluator measures the domains of the norms itself.
        implied = [c for s in sides for c in _domain(s) if not isinstance(c.args[0], Infinite)]
        self._limits = list({c.id: c for c in [*problem.constraints, *implied]}.values())
        self._take_units(self.terms)
        if status != cp.USER_LIMIT and self.found and self.uncertainty > REFERENCE_SHARE * tol:
            self._refine()

    @property
    def uncertainty(self) -> float:
        return max((self._bounds[1] - self._bounds[0]) / self.unit, LEAST_UNCERTAINTY)

    def solve(self, objective: cp.Expression, *limits: cp.Constraint) -> Certificate | None:
        """Minimise from the point loaded, under the constraints and these. None if that fails."""
        problem = cp.Problem(cp.Minimize(objective), [*self.constraints, *limits])
        with suppress(AccuracyError):
            return solve(problem, self._accuracy, self.time_limit, warm_start=True)
        return None

    def measure(self, point: Point) -> Measures:
        """Loose bounds on the constraints' norms will do, if they show the point feasible."""
        measures = self._measure(point, quick=True)
        return (
            measures if measures.infeasibility <= self._negligible else self._measure(point, False)
        )

    def _measure(self, point: Point, quick: bool) -> Measures:
        if not all(np.isfinite(array).all() for array in point):
            return Measures.beyond(self.uncertainty)
        violations: list[tuple[Interval, Any]] = []
        violations.append((self.evaluator.load(point, quick=quick), "the domain of a norm"))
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
        signed_gap, uncertainty = (low, high), self.uncertainty
        if math.isfinite(low):
            signed_gap = (low - self._bounds[1]) / self.unit, (high - self._bounds[0]) / self.unit
            uncertainty += (high - low) / self.unit
        return Measures(
            number(self.problem.objective.expr),
            signed_gap,
            (least, most),
            self._distance(point),
            uncertainty,
            str(violated) if least > self.tol else "",
        )

    def _improve(self, terms: list[cp.Expression]) -> str | None:
        """Solve with these terms, and adopt them if that narrows the bounds. Returns the status."""
        variables = self.evaluator.variables
        self.evaluator.assign(self.point)
        found = self.solve(total(terms))
        if found is None or any(variable.value is None for variable in variables):
            return found.status if found else None
        point = [dense(variable.value) for variable in variables]
        self.evaluator.load(point, self.problem.objective)
        values = [number(term) for term in terms]
        errors = [ROUNDING * sum(map(abs, values))]
        if found.status == cp.OPTIMAL:  # evaluating afresh shows how much of the value is rounding
            errors.append(abs(sum(values) - found.value))
        rounding = sum(filter(math.isfinite, errors))
        lower, upper = found.lower - rounding, found.upper + rounding
        if not self.found or upper - lower < self._bounds[1] - self._bounds[0]:
            self.found, self.terms, self.point, self._bounds = True, terms, point, (lower, upper)
            self.optimum = number(self.problem.objective.expr)
            self._multipliers = {
                c.id: np.abs(c.dual_value)
                for c in self.constraints
                if isinstance(c, Equality | Inequality) and c.dual_value is not None
            }
        return found.status

    def _refine(self) -> None:
        """Solve again for a loss that dwarfs the unit, as a solve's gap is relative to the loss."""
        written, self._accuracy = self.terms, NOISE
        self.evaluator.load(self.point, written)
        self._improve([expanded(term) for term in written])
        self._take_units(written)

    def _take_units(self, written: list[cp.Expression]) -> None:
        self._units = Units(self.evaluator, written, self.point)
        self._checked = [(c, self._units.constraint(c)) for c in self._limits]
        self.unit = self._units.objective(self.terms)
        if all(term.is_affine() for term in written):
            self.unit = min(self.unit, self._unit_through_constraints())

    def _unit_through_constraints(self) -> float:
        """What the optimum gains if each constraint gives way by its unit.

        A variable may carry a constant into a linear objective, as in t ≥ f(x) + 1e8, and this
        leaves it out. It is infinite unless such constants make up most of the objective.
        """
        self.evaluator.load(self.point)
        gain = carried = 0.0
        for constraint, unit in self._checked:
            if (multiplier := self._multipliers.get(constraint.id)) is not None:
                gain += np.sum(multiplier * unit)
                carried += np.sum(multiplier * np.abs(constant_part(constraint.expr)))
        return float(gain) if gain and carried > self.unit / 2 else math.inf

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
    return np.maximum(residual - ROUNDING * np.nan_to_num(sides, posinf=0), 0)


def _domain(expression: Any) -> list[cp.Constraint]:
    if isinstance(expression, indicator):
        return list(expression.args)
    try:
        return list(expression.domain)
    except TypeError:  # CVXPY cannot list the domain of an expression that holds an indicator
        return [c for argument in expression.args for c in _domain(argument)]


def _off_attributes(variable: cp.Variable, array: Any) -> float:
    # A variable's domain lists its signs, bounds and cones, but not the structure of its entries.
    declared, deviations = variable.attributes, []
    if any(declared[name] for name in ("symmetric", "hermitian", "PSD", "NSD")):
        deviations.append((array - array.conj().mT) / 2)
    if declared["imag"]:
        deviations.append(array.real)
    if declared["diag"] or declared["sparsity"]:
        outside = array.copy()
        outside[np.diag_indices_from(array) if declared["diag"] else variable.sparse_idx] = 0
        deviations.append(outside)
    return max(map(inf_norm, deviations), default=0.0)
