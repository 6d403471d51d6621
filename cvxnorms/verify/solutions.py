"""`check_solution` and `check_iterates`: another solver's points against `cvxnorms.solve`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.inputs import as_nonnegative, same_up_to_ones
from cvxnorms.verify.evaluation import Point
from cvxnorms.verify.expressions import dense
from cvxnorms.verify.hints import Names, penalty_scale, wrong_groups
from cvxnorms.verify.reference import Measures, Reference, borrowed
from cvxnorms.verify.verdict import Verdict

# No solve pins its minimiser down more closely than this, whatever its gap.
POINT_ACCURACY = 1e-8


@dataclass(frozen=True, eq=False, repr=False)
class SolutionReport(Verdict):
    """The result of `check_solution`. It is `ok` if the first two figures are within `tol`.

    Attributes
    ----------
    suboptimality : float
        The most that |value − optimum| can be, relative to the penalty at the optimum. With no
        penalty, it is relative to what the optimum gains on the null model, or to the loss if that
        is less. No constant in the objective changes it, and it is never below `uncertainty`.
    infeasibility : float
        The most that a constraint, an attribute or a domain can be violated by, each row relative
        to its own terms.
    distance : float
        From the reference's minimiser, relative to the length of that one unless it is 0. It has
        no say in `ok`, since there may be other minimisers.
    uncertainty : float
        How well value − optimum is known, in the unit of `suboptimality`. It may be infinite.
    value, optimum : float
    kept, dropped : tuple
        The names of the groups that only the point keeps, and that only the reference keeps.
    penalty_scale : float or None
        The factor on the penalty that would make a failed point optimal, if there is one.
    diagnosis : str
    undecided : bool
        Whether the bounds show neither that the point is optimal nor that it is not. It is then
        not `ok`.
    """

    suboptimality: float
    infeasibility: float
    distance: float
    uncertainty: float
    value: float
    optimum: float
    tol: float
    kept: Names = ()
    dropped: Names = ()
    penalty_scale: float | None = None
    diagnosis: str = ""
    undecided: bool = False

    @property
    def ok(self) -> bool:
        return self.suboptimality <= self.tol and self.infeasibility <= self.tol

    def __repr__(self) -> str:
        digits = int(np.clip(-math.log10(self.uncertainty), 2, 12))
        verdict = "optimal" if self.ok else "NOT shown optimal"
        lines = [
            f"{'Undecided: the' if self.undecided else 'The'} point is {verdict} to {self.tol:g}",
            f"  value          {self.value:.{digits}g}, against {self.optimum:.{digits}g}",
            f"  suboptimality  {_figure(self.suboptimality, self.uncertainty)}"
            f" (the reference is good to {self.uncertainty:.0e})",
            f"  infeasibility  {self.infeasibility:.1e}",
            f"  distance       {_figure(self.distance, POINT_ACCURACY)}",
        ]
        return "\n".join([*lines, self.diagnosis]).rstrip()


@dataclass(frozen=True, eq=False, repr=False)
class IteratesReport(Verdict):
    """The result of `check_iterates`. It is `ok` if the last iterate is.

    Attributes
    ----------
    suboptimality, infeasibility, distance : array
        The figures of `SolutionReport`, one for each iterate.
    uncertainty : float
        The level below which `suboptimality` cannot be measured.
    rate, order : float
        Two fits to the error, the larger of the first two figures: rate**k, and k**-order. They use
        the later half of the iterates before it nears `uncertainty`, and are NaN without three.
    regime : "linear", "sublinear", "stalled", "diverging" or "unknown"
        Which of them describes those iterates. It is an observation, not a proof.
    last : SolutionReport
    """

    suboptimality: Array
    infeasibility: Array
    distance: Array
    uncertainty: float
    rate: float
    order: float
    regime: str
    last: SolutionReport

    @property
    def ok(self) -> bool:
        return self.last.ok

    def __repr__(self) -> str:
        trend = {
            "linear": f"the error falls linearly, by a factor of {self.rate:.4g} an iterate",
            "sublinear": f"the error falls like 1/k^{self.order:.2g}",
            "stalled": "the error has stalled",
            "diverging": "the error grows",
            "unknown": "too few, or too uncertain, to show a rate",
        }[self.regime]
        return f"{len(self.distance)} iterates: {trend}. At the last:\n{self.last!r}"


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
    k = np.flatnonzero((errors > 100 * uncertainties) & np.isfinite(errors))
    k = k[-max(len(k) // 2, 3) :]
    if len(k) < 3:
        return math.nan, math.nan, "unknown"
    logs = np.log(errors[k])
    (slope, linear), (power, sublinear) = (_line(x, logs) for x in (k, np.log(k + 1)))
    change = slope * (k[-1] - k[0])
    if abs(change) < 0.01:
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
    if not 1e-11 <= (tol := as_nonnegative(tol, "tol")) < 1:
        raise ValueError(f"tol must be below 1 and at least 1e-11, got {tol}.")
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


def _figure(value: float, floor: float) -> str:
    if math.isinf(floor):
        return "unknown"
    return f"{value:.1e}" if value > floor else f"at most {floor:.0e}"
