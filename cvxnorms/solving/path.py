"""`cvxnorms.path`: one problem, certified at many values of a parameter."""

import os
import re
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.bridge.compiling import Compiled, Master
from cvxnorms.bridge.trees import identity
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import Goal
from cvxnorms.inputs import as_array, as_choice, as_count, same_up_to_ones
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.curved import minimise_curved
from cvxnorms.solving.outcome import Outcome
from cvxnorms.solving.progress import Progress
from cvxnorms.solving.solve import check_parameters, checked_goal, cleared_on_failure, conclude


class _Trace(NamedTuple):
    """One variable's values along a path."""

    identity: int
    name: str
    values: Array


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
        return found[0].values

    def __len__(self) -> int:
        return len(self.certificates)

    def __getitem__(self, which: Any) -> Any:
        return self.certificates[which]

    def __repr__(self) -> str:
        optimal = sum(certificate.status == cp.OPTIMAL for certificate in self)
        return f"Path({len(self)} points, {optimal} optimal)"


def path(
    problem: cp.Problem,
    parameter: cp.Parameter,
    values: Any,
    executor: Executor | None = None,
    *,
    chunks: int | None = None,
    tol: float = 1e-8,
    time_limit: float | None = None,
    solver: str | None = None,
    progress: bool | None = None,
) -> Path:
    """`cvxnorms.solve` at each of `values`, carrying the working sets from one to the next.

    The problem is left at the last value, as after a loop of solves.

    Parameters
    ----------
    problem : cvxpy.Problem
    parameter : cvxpy.Parameter
    values : sequence
        Neighbours should be close: go from a strong penalty to a weak one.
    executor : concurrent.futures.Executor, optional
        Threads, processes, or a Dask client's ``get_executor()``. The norms must pickle.
    chunks : int, optional
        The number of runs of consecutive values to hand to the executor; by default, of CPUs.
    tol, time_limit, solver, progress
        As for `cvxnorms.solve`. The limit applies to each value.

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
    values = _checked_values(problem, parameter, values)
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}.")
    chunks = as_count(os.cpu_count() or 1 if chunks is None else chunks, "chunks")
    sweep = _Sweep(goal, time_limit)

    certificates, found = [], []
    line = Progress(as_choice(progress, "progress", (None, True, False)), len(values))
    with line, cleared_on_failure(problem):
        compilations = _compilations(problem, parameter, values)
        solved: Iterator[tuple[Compiled, Outcome]]
        if executor is None:
            solved = ((compiled, sweep.next(compiled.master)) for compiled in compilations)
        else:
            solved = _in_parallel(list(compilations), sweep, executor, chunks)
        for value, (compiled, outcome) in zip(values, solved, strict=True):
            parameter.value = value
            certificates.append(conclude(problem, compiled, outcome, Budget(time_limit)))
            found.append(problem.solution.primal_vars)
            line.show(steps=1)
    traces = tuple(
        _Trace(identity(v), v.name(), np.array([_dense(f.get(v.id), v) for f in found]))
        for v in problem.variables()
    )
    return Path(values, tuple(certificates), traces)


def _checked_values(problem: cp.Problem, parameter: cp.Parameter, values: Any) -> Array:
    if not any(parameter is known for known in problem.parameters()):
        raise ValueError(f"parameter must be a Parameter of the problem, got {parameter}.")
    check_parameters(problem, parameter)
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


def _compilations(
    problem: cp.Problem, parameter: cp.Parameter, values: Array
) -> Iterator[Compiled]:
    last = None
    for value in values:
        parameter.value = value
        compiled = Compiled(problem)
        program = compiled.master.program
        # Most parameters leave the matrix alone, and one copy of it then serves every value.
        if last is not None and last.shape == program.A.shape and not (last != program.A).nnz:
            compiled.master = compiled.master._replace(program=replace(program, A=last))
        last = compiled.master.program.A
        yield compiled


class _Sweep:
    """Solves masters in turn, each from the working sets of the one before."""

    def __init__(self, goal: Goal, time_limit: float | None) -> None:
        Budget(time_limit)  # refuses a bad limit before anything changes
        self._goal, self._time_limit = goal, time_limit
        self._starts: list[Chosen | None] = []

    def next(self, master: Master) -> Outcome:
        starts = self._starts if len(self._starts) == len(master.epigraphs) else []
        outcome = minimise_curved(master, Budget(self._time_limit), self._goal, starts)
        self._starts = [reading.chosen for reading in outcome.primal_duals]
        return outcome

    def run(self, masters: list[Master]) -> list[Outcome]:
        return list(map(self.next, masters))


def _in_parallel(
    compilations: list[Compiled], sweep: _Sweep, executor: Executor, chunks: int
) -> Iterator[tuple[Compiled, Outcome]]:
    """Only matrices travel: CVXPY's objects would clash with a worker's own numbering."""
    size = -(-len(compilations) // chunks)
    runs = [compilations[first : first + size] for first in range(0, len(compilations), size)]
    futures = [executor.submit(copy(sweep).run, [c.master for c in run]) for run in runs]
    try:
        for run, future in zip(runs, futures, strict=True):
            yield from zip(run, future.result(), strict=True)
    finally:
        for future in futures:
            future.cancel()
