"""`check_solution` and `check_iterates`: another solver's points against a known optimum."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.inputs import as_nonnegative, same_up_to_ones
from cvxnorms.verify.expressions import Point, dense
from cvxnorms.verify.planting import Planted, PlantedReference
from cvxnorms.verify.reference import Measures, Reference, borrowed
from cvxnorms.verify.reports import IteratesReport, SolutionReport
from cvxnorms.verify.samples import length
from cvxnorms.verify.solution_diagnosis import explain, wrong_groups

# Ten times the least uncertainty of a reference, so that a right point can pass.
LEAST_TOLERANCE = 1e-11
# An error shows a rate only while it is this many times its own uncertainty.
CLEAR = 100
# The least fall in the logarithm of the error, over half of a run, that counts as progress.
PROGRESS = 0.1
# Where a run is heading is read from three stretches, which make up its later half.
STRETCHES = 3
STRETCH = 2 ** (1 / STRETCHES)
# A shorter run has too few iterates in a stretch.
SHORTEST_RUN = 40
# A run has stalled if it moves by less than this share of its distance and of its error.
SETTLED = 0.1
# A move of this share of the point is rounding, in single precision too.
RESTING = 1e-6


def check_solution(
    problem: cp.Problem | Planted,
    solution: Any,
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> SolutionReport:
    """Check that a point solves a DCP problem, and say why if it does not.

    The problem, its variables, its duals and its parameters are left as they were.

    Parameters
    ----------
    problem : cvxpy.Problem, or a Planted, which needs no solve
    solution : dict
        An array for each variable of the problem. For a `Planted` it is x itself, or the pair
        (x, intercept) if the problem has an intercept.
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
    if isinstance(problem, Planted):
        point = _planted_point(problem, solution, "solution")
    elif isinstance(solution, Mapping):
        order = _order(problem, list(solution), "solution")
        arrays = [_as_value(variable, value, "solution") for variable, value in solution.items()]
        point = [arrays[i] for i in order]
    else:
        raise TypeError(
            f"solution must be a dict from variables to arrays, got {type(solution).__name__}. "
            "Write {x: array}."
        )
    with _reference(problem, point, tol, time_limit) as reference:
        return _report(reference, point, reference.measure(point))


def check_iterates(
    problem: cp.Problem | Planted,
    variable: Any = None,
    iterates: Iterable[Any] | None = None,
    tol: float = 1e-6,
    time_limit: float | None = None,
) -> IteratesReport:
    """The figures of `check_solution` for each iterate of a solver, and the rate that they show.

    Parameters
    ----------
    problem : cvxpy.Problem or Planted
    variable : Variable, or a list of all the problem's variables
        Leave it out for a `Planted`: ``check_iterates(planted, iterates)``.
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
    tol = _checked_tol(problem, tol)
    points = list(_points(problem, variable, iterates))
    if not points:
        raise ValueError("iterates must hold at least one iterate, got none.")
    with _reference(problem, points[-1], tol, time_limit) as reference:
        measures = [reference.measure(point) for point in points]
        figures = [(m.suboptimality, m.infeasibility, m.distance, m.uncertainty) for m in measures]
        gaps, violations, distances, uncertainties = np.array(figures).T
        errors = np.maximum(gaps, violations)
        rate, order, regime = _trend(points, errors, uncertainties, reference.point, tol)
        last = _report(reference, points[-1], measures[-1], settled=regime == "stalled")
    if math.isinf(last.uncertainty) or (last.undecided and math.isinf(last.infeasibility)):
        rate, order, regime = math.nan, math.nan, "unknown"
    return IteratesReport(gaps, violations, distances, last.uncertainty, rate, order, regime, last)


@contextmanager
def _reference(
    problem: cp.Problem | Planted, point: Point, tol: float, time_limit: float | None
) -> Iterator[Reference | PlantedReference]:
    if isinstance(problem, Planted):
        with np.errstate(all="ignore"):
            yield PlantedReference(problem, tol, time_limit)
    else:
        with borrowed(problem) as twin:
            yield Reference(twin, point, tol, time_limit)


def _report(
    reference: Reference | PlantedReference, point: Point, measures: Measures, settled: bool = True
) -> SolutionReport:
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
        scale, sentence = explain(reference, point, measures, settled)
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


def _trend(
    points: list[Point], errors: Array, uncertainties: Array, best: Point, tol: float
) -> tuple[float, float, str]:
    """The two fits to the errors, and the regime."""
    if not math.isfinite(errors[-1]):
        return math.nan, math.nan, "diverging"
    arrived = errors[-1] <= tol
    # A run that has arrived may rest on a floor of its own, which says nothing of its rate.
    floor = np.maximum(CLEAR * uncertainties, 2 * errors[-1] * arrived)
    k = np.flatnonzero((errors > floor) & np.isfinite(errors))
    k = k[-max(len(k) // 2, 3) :]
    if len(k) < 3:
        return math.nan, math.nan, "unknown"
    logs = np.log(errors[k])
    (slope, linear), (power, sublinear) = (_line(x, logs) for x in (k, np.log(k + 1)))
    fits, falling = (math.exp(slope), -power), "linear" if linear <= sublinear else "sublinear"
    if arrived:
        return *fits, falling if slope < 0 else "unknown"
    if (
        len(points) < SHORTEST_RUN
        or k[-1] < len(points) - 1
        or not np.isfinite(errors[len(errors) // 4 :]).all()
    ):
        return *fits, "unknown"

    path = np.array([np.concatenate([np.ravel(array) for array in point]) for point in points])
    distance = length(path[-1] - np.concatenate([np.ravel(array) for array in best]))
    # An oscillation also slows down where it turns, so what was travelled lately counts too.
    travel = np.linalg.norm(path[len(path) // 2 :] - path[-1], axis=1).max() + _still_to_go(path)
    change = _still_to_go(errors[:, None])
    if travel < SETTLED * distance and change < SETTLED * errors[k].min():
        return *fits, "stalled"
    if slope > 0 and errors[-1] > CLEAR * errors.min() and errors[-1] > errors[0]:
        return *fits, "diverging"
    # A falling error is heading for 0 only if it has fallen by a good part of what is left.
    return *fits, falling if slope * (k[-1] - k[0]) < -PROGRESS and change > errors[
        -1
    ] / 2 else "unknown"


def _still_to_go(path: Array) -> float:
    """How far a sequence has yet to move, if it goes on slowing down as it has.

    Its moves over stretches that grow in a fixed ratio are summed as a geometric series. That is
    exact if it converges like a power of k, and too much if it converges linearly.
    """
    ends = np.round(len(path) * STRETCH ** np.arange(-STRETCHES, 1.0)).astype(int) - 1
    moves = np.array([np.linalg.norm(path[a:b] - path[b], axis=1).max() for a, b in pairwise(ends)])
    if moves[-1] <= RESTING * length(path[-1]):
        return 0.0
    ratio = (moves[1:] / moves[:-1]).max()
    return float(moves[-1] * ratio / (1 - ratio)) if ratio < 1 else math.inf


def _line(x: Any, y: Array) -> tuple[float, float]:
    """The slope of the least-squares line, and the length of its residual."""
    x, y = x - x.mean(), y - y.mean()
    slope = float(x @ y / (x @ x))
    return slope, float(np.linalg.norm(y - slope * x))


def _points(problem: cp.Problem | Planted, variable: Any, iterates: Any) -> Iterator[Point]:
    if isinstance(problem, Planted):
        if (variable is None) == (iterates is None):
            raise TypeError("A Planted has no variables: call check_iterates(planted, iterates).")
        iterates = variable if iterates is None else iterates
    elif iterates is None:
        raise TypeError("iterates is missing: call check_iterates(problem, variable, iterates).")
    numbered = enumerate(np.asarray(iterates) if hasattr(iterates, "iloc") else iterates)
    if isinstance(problem, Planted):
        yield from (_planted_point(problem, iterate, f"iterates[{k}]") for k, iterate in numbered)
        return
    several = isinstance(variable, list | tuple)
    variables = list(variable) if several else [variable]
    order = _order(problem, variables, "variable")
    for k, iterate in numbered:
        values = list(iterate) if several else [iterate]
        if len(values) != len(variables):
            raise ValueError(
                f"iterates[{k}] must hold one array for each of the {len(variables)} variables, "
                f"got {len(values)}."
            )
        yield [_as_value(variables[i], values[i], f"iterates[{k}]") for i in order]


def _planted_point(problem: Planted, value: Any, name: str) -> Point:
    x = cp.Variable(problem.x.shape, name="x")
    if problem.intercept is None:
        return [_as_value(x, value, name)]
    if not (isinstance(value, list | tuple) and len(value) == 2):
        raise TypeError(
            f"{name} must be a pair (x, intercept), as the problem has one, got {value!r:.80}."
        )
    return [_as_value(x, value[0], name), _as_value(cp.Variable(name="intercept"), value[1], name)]


def _checked_tol(problem: cp.Problem | Planted, tol: float) -> float:
    if not isinstance(problem, cp.Problem | Planted):
        raise TypeError(
            f"problem must be a cvxpy.Problem or a Planted, got {type(problem).__name__}."
        )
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
