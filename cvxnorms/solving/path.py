"""`cvxnorms.path`: one problem, certified at many values of a parameter."""

import os
import re
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.bridge.compiling import Compiled, Master
from cvxnorms.bridge.recognition import NormModel, Recognised
from cvxnorms.bridge.trees import identity
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import Goal
from cvxnorms.inputs import as_array, as_choice, as_count, same_up_to_ones
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.conclusion import conclude
from cvxnorms.solving.lambda_max import lambda_max
from cvxnorms.solving.names import Labels, axis_labels
from cvxnorms.solving.progress import Progress, log
from cvxnorms.solving.routes import Router, Solved
from cvxnorms.solving.solve import check_parameter, checked_goal, cleared_on_failure
from cvxnorms.tables import html_table, import_pandas

# The default grid: its number of values, and the ratio of the first to the last.
GRID_POINTS, GRID_RANGE = 50, 100
# What a log or a notebook shows of a point, and how many points a notebook shows at each end.
SUMMARY, SHOWN_AT_ENDS = ("parameter", "status", "value", "gap", "route"), 5


class _Trace(NamedTuple):
    """One variable's values along a path."""

    identity: int
    name: str
    values: Array
    labels: Labels


@dataclass(frozen=True, eq=False, repr=False)
class Path(Sequence[Certificate]):
    """The `certificates` along a path, as a sequence, with the parameter's `values`."""

    values: Array
    certificates: tuple[Certificate, ...]
    _traces: tuple[_Trace, ...]

    def solutions(self, variable: cp.Variable | str) -> Array:
        """The variable's value at each point, stacked; NaN where there is none.

        A path from another process knows a variable by the name that it was given.
        """
        return self._trace(variable).values

    def to_frame(self, variable: cp.Variable | str) -> Any:
        """`solutions` as a pandas table: a row for each value, and a column for each entry.

        The columns bear the features' names, if a group norm of the variable knows them.
        """
        pandas, trace = import_pandas(), self._trace(variable)
        axes = [
            pandas.Index(names, tupleize_cols=False) for names in trace.labels or [[trace.name]]
        ]
        columns = axes[0] if len(axes) == 1 else pandas.MultiIndex.from_product(axes)
        values = self.values.reshape(len(self), -1)
        rows = values[:, 0] if values.shape[1] == 1 else list(map(tuple, values.tolist()))
        index = pandas.Index(rows, name="value", tupleize_cols=False)
        return pandas.DataFrame(trace.values.reshape(len(self), -1), index, columns, copy=True)

    def _trace(self, variable: cp.Variable | str) -> _Trace:
        found = []
        if isinstance(variable, str):
            found = [trace for trace in self._traces if trace.name == variable]
        elif isinstance(variable, cp.Variable):
            found = [trace for trace in self._traces if trace.identity == identity(variable)]
            # The names that CVXPY makes up only count the variables of one process.
            if not found and not re.fullmatch(rf"{cp.settings.VAR_PREFIX}\d+", variable.name()):
                found = [trace for trace in self._traces if trace.name == variable.name()]
                found = [trace for trace in found if trace.values.shape[1:] == variable.shape]
        if len(found) != 1:
            known = ", ".join(f"{t.name!r} of shape {t.values.shape[1:]}" for t in self._traces)
            raise ValueError(
                f"variable must be a Variable of the problem, got {variable}. If the path comes "
                f"from another process, pass the name of one of its variables: {known}."
            )
        return found[0]

    def __len__(self) -> int:
        return len(self.certificates)

    def __getitem__(self, which: Any) -> Any:
        return self.certificates[which]

    def __repr__(self) -> str:
        optimal = sum(certificate.status == cp.OPTIMAL for certificate in self)
        return f"Path({len(self)} points, {optimal} optimal)"

    def _repr_html_(self) -> str:
        rows = [_summary(*point) for point in zip(self.values, self, strict=True)]
        if len(rows) > 2 * SHOWN_AT_ENDS:
            rows[SHOWN_AT_ENDS:-SHOWN_AT_ENDS] = [("...",) * len(SUMMARY)]
        return html_table(repr(self), SUMMARY, rows)


def _summary(value: Array, found: Certificate) -> tuple[str, ...]:
    shown = np.array2string(value, threshold=4, edgeitems=1, formatter={"all": "{:.6g}".format})
    return shown, found.status, f"{found.value:.10g}", f"{found.gap:.0e}", found.route


def path(
    problem: cp.Problem,
    parameter: cp.Parameter,
    values: Any = None,
    executor: Executor | None = None,
    *,
    chunks: int | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
    solver: str | None = None,
    progress: bool | None = None,
    verbose: bool = False,
) -> Path:
    """`cvxnorms.solve` at each of `values`, carrying the working sets from one to the next.

    The problem is left at the last value, as after a loop of solves.

    Parameters
    ----------
    problem : cvxpy.Problem
    parameter : cvxpy.Parameter
    values : sequence, optional
        Neighbours should be close: go from a strong penalty to a weak one. By default 50, evenly
        in the logarithm, from `lambda_max` down to a hundredth of it.
    executor : concurrent.futures.Executor, optional
        Threads, processes, or a Dask client's ``get_executor()``. The norms must pickle.
    chunks : int, optional
        The number of runs of consecutive values to hand to the executor; by default, of CPUs.
    tol, time_limit, solver, progress
        As for `cvxnorms.solve`. The limit applies to each value.
    verbose : bool
        Whether to print a line for each value.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> x, lam = cp.Variable(2), cp.Parameter(nonneg=True)
    >>> loss = cp.sum_squares(x - [3, 4]) / 2
    >>> problem = cp.Problem(cp.Minimize(loss + lam * cn.group_norm(x, [[0, 1]])))
    >>> path(problem, lam, [6, 1]).solutions(x).round(9)
    array([[0. , 0. ],
           [2.4, 3.2]])
    """
    goal = checked_goal(problem, tol, solver)
    check_parameter(problem, parameter)
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}.")
    chunks = as_count(os.cpu_count() or 1 if chunks is None else chunks, "chunks")
    Budget(time_limit)  # refuses a bad limit before anything changes
    progress = as_choice(progress, "progress", (None, True, False))
    values = _grid(problem, parameter, time_limit) if values is None else values
    values = _checked_values(parameter, values)

    certificates, found = [], []
    line = Progress(progress, len(values), verbose)
    if verbose:
        log(*SUMMARY)
    with line, cleared_on_failure(problem):
        sweep = _Sweep(problem, parameter, values, goal, time_limit)
        for solved in sweep.in_parallel(executor, chunks) if executor else sweep.in_turn():
            certificates.append(conclude(problem, solved, Budget(time_limit)))
            found.append(problem.solution.primal_vars)
            line.show(steps=1)
            if verbose:
                log(*_summary(values[len(found) - 1], certificates[-1]))
    traces = tuple(
        _Trace(
            identity(v),
            v.name(),
            np.array([_dense(f.get(v.id), v) for f in found]),
            axis_labels(problem, v),
        )
        for v in problem.variables()
    )
    return Path(values, tuple(certificates), traces)


def _grid(problem: cp.Problem, parameter: cp.Parameter, time_limit: float | None) -> Array:
    largest = lambda_max(problem, parameter, time_limit=time_limit)
    if not largest:
        raise ValueError(
            "lambda_max is 0: the norms are 0 at the optimum with no penalty at all, so there is "
            "no path to follow. Check the data, or pass the values."
        )
    return np.geomspace(largest, largest / GRID_RANGE, GRID_POINTS).reshape(-1, *parameter.shape)


def _checked_values(parameter: cp.Parameter, values: Any) -> Array:
    values = sorted(values, reverse=True) if isinstance(values, Set) else values
    values = np.array(as_array(list(values) if isinstance(values, Iterator) else values, "values"))
    if not values.ndim or not len(values) or not same_up_to_ones(values.shape[1:], parameter.shape):
        raise ValueError(
            f"values must list one or more arrays of shape {parameter.shape}, got {values.shape}."
        )
    values = values.reshape(-1, *parameter.shape)
    trial = cp.Parameter(parameter.shape, **parameter.attributes)
    for value in values:
        trial.value = value
    return values


def _dense(value: Any, variable: cp.Variable) -> Array:
    if value is None:
        return np.full(variable.shape, np.nan)
    return value.toarray() if hasattr(value, "toarray") else value


class _Sweep(NamedTuple):
    """Each method yields the solves in order, with the parameter at the value of each."""

    problem: cp.Problem
    parameter: cp.Parameter
    values: Array
    goal: Goal
    time_limit: float | None

    def in_turn(self) -> Iterator[Solved]:
        router = Router(self.goal)
        for value in self.values:
            self.parameter.value = value
            yield router.solve(self.problem, Budget(self.time_limit))

    def in_parallel(self, executor: Executor, chunks: int) -> Iterator[Solved]:
        """Only arrays and norms travel: CVXPY's objects would clash with a worker's numbering."""
        router, forms = Router(self.goal), list(self._forms())
        jobs = [f.model if isinstance(f, Recognised) else f.master for f in forms]
        size = -(-len(jobs) // chunks)
        futures = [
            executor.submit(_run, jobs[first : first + size], self.goal, self.time_limit)
            for first in range(0, len(jobs), size)
        ]
        try:
            outcomes = (outcome for future in futures for outcome in future.result())
            for value, form, outcome in zip(self.values, forms, outcomes, strict=True):
                self.parameter.value = value
                if isinstance(form, Recognised):
                    yield router.finish(self.problem, form, outcome, Budget(self.time_limit))
                else:
                    yield Solved(form, outcome)
        finally:
            for future in futures:
                future.cancel()

    def _forms(self) -> Iterator[Recognised | Compiled]:
        last = None
        for value in self.values:
            self.parameter.value = value
            form = Router(self.goal).recognise(self.problem) or Compiled(self.problem)
            if isinstance(form, Compiled):
                program = form.master.program
                # Most parameters leave the matrix alone, and one copy of it serves every value.
                if (
                    last is not None
                    and last.shape == program.A.shape
                    and not (last != program.A).nnz
                ):
                    form.master = form.master._replace(program=replace(program, A=last))
                last = form.master.program.A
            yield form


def _run(jobs: list[NormModel | Master], goal: Goal, time_limit: float | None) -> list[Any]:
    """A worker's outcomes, each from where the last ended."""
    router = Router(goal)
    return [
        router.conic(job, Budget(time_limit))
        if isinstance(job, Master)
        else router.proximal(job, Budget(time_limit))
        for job in jobs
    ]
