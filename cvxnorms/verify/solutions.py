"""`check_solution` and `check_iterates`: another solver's points against `cvxnorms.solve`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.inputs import as_nonnegative, same_up_to_ones
from cvxnorms.verify.expressions import Point, dense
from cvxnorms.verify.optimality import penalty_scale, wrong_groups
from cvxnorms.verify.reference import Measures, Reference, borrowed
from cvxnorms.verify.reports import IteratesReport, SolutionReport

# Ten times the least uncertainty of a reference, so that a right point can pass.
LEAST_TOLERANCE = 1e-11
# An error shows a rate only while it is this many times its own uncertainty.
CLEAR = 100
# A change in the logarithm of the error that is no progress.
FLAT = 0.01


def check_solution(
    problem: cp.Problem,
    solution: Mapping[cp.Variable, Any],
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> SolutionReport:
    """Check that a point solves a DCP problem, and say why if it does not.

    The problem, its variables, its duals and its parameters are left as they were.

    Parameters
    ----------
    problem : cvxpy.Problem
    solution : dict
        An array for each variable of the problem.
    tol : float
        The relative suboptimality and infeasibility allowed.
    time_limit : float, optional
        Seconds for each reference solve: one or two, and up to two more to explain a failure.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> x = cp.Variable(3)
    >>> penalty = cn.group_norm(x, {"ab": [0, 1], "c": [2]})
    >>> problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, 0.75]) / 2 + penalty))
    >>> check_solution(problem, {x: [2.4, 3.2, 0]}).ok
    True
    >>> report = check_solution(problem, {x: [2.7, 3.6, 0.25]})
    >>> report.ok, report.kept, round(report.penalty_scale, 6)
    (False, ('c',), 0.5)
    """
    tol = _checked_tol(problem, tol)
    if not isinstance(solution, Mapping):
        raise TypeError(
            f"solution must be a dict from variables to arrays, got {type(solution).__name__}. "
            "Write {x: array}."
        )
    order = _order(problem, list(solution), "solution")
    arrays = [_as_value(variable, value, "solution") for variable, value in solution.items()]
    point = [arrays[i] for i in order]
    with borrowed(problem) as twin:
        reference = Reference(twin, point, tol, time_limit)
        return _report(reference, point, reference.measure(point))


def check_iterates(
    problem: cp.Problem,
    variable: cp.Variable | list[cp.Variable],
    iterates: Iterable[Any],
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> IteratesReport:
    """The figures of `check_solution` for each iterate of a solver, and the rate that they show.

    Parameters
    ----------
    problem : cvxpy.Problem
    variable : Variable, or a list of all the problem's variables
    iterates : iterable of arrays, or of lists of arrays
        Each is copied as it comes, so a generator may reuse its buffer.
    tol, time_limit
        As for `check_solution`.

    Examples
    --------
    >>> x = cp.Variable(2)
    >>> problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 1) + 1))
    >>> report = check_iterates(problem, x, [np.full(2, 1 - 0.5**k) for k in range(15)])
    >>> report.ok, report.regime, round(report.rate, 3)
    (True, 'linear', 0.25)
    """
    tol, several = _checked_tol(problem, tol), isinstance(variable, list | tuple)
    variables = list(variable) if several else [variable]
    order, points = _order(problem, variables, "variable"), []
    for k, iterate in enumerate(np.asarray(iterates) if hasattr(iterates, "iloc") else iterates):
        values = list(iterate) if several else [iterate]
        if len(values) != len(variables):
            raise ValueError(
                f"iterates[{k}] must hold one array for each of the {len(variables)} variables, "
                f"got {len(values)}."
            )
        points.append([_as_value(variables[i], values[i], f"iterates[{k}]") for i in order])
    if not points:
        raise ValueError("iterates must hold at least one iterate, got none.")

    with borrowed(problem) as twin:
        reference = Reference(twin, points[-1], tol, time_limit)
        measures = [reference.measure(point) for point in points]
        last = _report(reference, points[-1], measures[-1])
    figures = [(m.suboptimality, m.infeasibility, m.distance, m.uncertainty) for m in measures]
    gaps, violations, distances, doubts = np.array(figures).T
    trend = _trend(np.maximum(gaps, violations), doubts)
    if math.isinf(last.uncertainty) or (last.undecided and math.isinf(last.infeasibility)):
        trend = math.nan, math.nan, "unknown"
    return IteratesReport(gaps, violations, distances, last.uncertainty, *trend, last)


def _report(reference: Reference, point: Point, measures: Measures) -> SolutionReport:
    value, (low, high), _, distance, uncertainty, violated = measures
    gap, infeasibility, tol = measures.suboptimality, measures.infeasibility, reference.tol
    kept, dropped = wrong_groups(reference, point) if math.isfinite(gap) else ((), ())
    scale, sentences = None, []
    if violated:
        sentences.append(f"It violates {violated[:200]}.")
    if math.isinf(low) and low == high:
        sentences.append("The point or the objective there is not finite.")
    elif high < -tol:
        sentences.append("It beats the optimum, which only an infeasible point can do.")
    elif low > tol and infeasibility <= tol and math.isfinite(gap):
        scale, sentence = penalty_scale(reference, point, measures)
        sentences.append(sentence)
    elif low > tol and math.isinf(gap):
        sentences.append(f"Its suboptimality is at least {low:.1e}.")
    failed = bool(violated) or low > tol or high < -tol
    if undecided := not failed and max(gap, infeasibility) > tol:
        what = "whether it is feasible" if infeasibility > tol else "how near the optimum it is"
        sentences.append(f"The bounds are too uncertain to decide {what}. Raise tol or time_limit.")
    for names, verb, other in ((kept, "keeps", "drops"), (dropped, "drops", "keeps")):
        if names:
            more = f" and {len(names) - 10} more" * (len(names) > 10)
            listed = ", ".join(map(repr, names[:10])) + more
            sentences.append(f"It {verb} groups that the reference {other}: {listed}.")
    figures = gap, infeasibility, distance, uncertainty, value, reference.optimum, tol
    diagnosis = " ".join(filter(None, sentences))
    return SolutionReport(*figures, kept, dropped, scale, diagnosis, undecided)


def _trend(errors: Array, uncertainties: Array) -> tuple[float, float, str]:
    if not math.isfinite(errors[-1]):
        return math.nan, math.nan, "diverging"
    k = np.flatnonzero((errors > CLEAR * uncertainties) & np.isfinite(errors))
    k = k[-max(len(k) // 2, 3) :]
    if len(k) < 3:
        return math.nan, math.nan, "unknown"
    logs = np.log(errors[k])
    (slope, linear), (power, sublinear) = (_line(x, logs) for x in (k, np.log(k + 1)))
    change = slope * (k[-1] - k[0])
    if abs(change) < FLAT:
        regime = "stalled"
    elif change > 0:
        regime = "diverging"
    else:
        regime = "linear" if linear <= sublinear else "sublinear"
    return math.exp(slope), -power, regime


def _line(x: Any, y: Array) -> tuple[float, float]:
    """The slope of the least-squares line, and the length of its residual."""
    x, y = x - x.mean(), y - y.mean()
    slope = float(x @ y / (x @ x))
    return slope, float(np.linalg.norm(y - slope * x))


def _checked_tol(problem: cp.Problem, tol: float) -> float:
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"problem must be a cvxpy.Problem, got {type(problem).__name__}.")
    if not LEAST_TOLERANCE <= (tol := as_nonnegative(tol, "tol")) < 1:
        raise ValueError(f"tol must be below 1 and at least {LEAST_TOLERANCE:g}, got {tol}.")
    return tol


def _order(problem: cp.Problem, given: list[Any], name: str) -> list[int]:
    """Where each variable of the problem is among those given."""
    wanted = {variable.id: variable for variable in problem.variables()}
    for variable in given:
        if not isinstance(variable, cp.Variable):
            raise TypeError(f"{name} must name cvxpy Variables, got {type(variable).__name__}.")
        if variable.id not in wanted:
            raise ValueError(f"{name} names {variable}, which is not a variable of the problem.")
    places = {variable.id: place for place, variable in enumerate(given)}
    if missing := [str(variable) for key, variable in wanted.items() if key not in places]:
        raise ValueError(
            f"{name} must cover every variable of the problem, but lacks {', '.join(missing)}."
        )
    return [places[key] for key in wanted]


def _as_value(variable: cp.Variable, value: Any, name: str) -> Any:
    """A copy. NaN is let through, as the verdict on a solver that diverged."""
    kind = complex if variable.is_complex() else float
    try:
        array = dense(value).astype(kind, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must give {variable} an array of {kind.__name__}s, got {value!r:.80}."
        ) from error
    if not same_up_to_ones(array.shape, variable.shape):
        raise ValueError(
            f"{name} must give {variable} an array of shape {variable.shape}, got {array.shape}. "
            "Reshape or transpose it."
        )
    return array.reshape(variable.shape)
