"""`cvxnorms.solve`: any DCP problem, solved with a certificate."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.bridge.compiling import Compiled
from cvxnorms.bridge.evaluation import objective_if_feasible
from cvxnorms.bridge.trees import identity, nodes
from cvxnorms.budget import Budget
from cvxnorms.conic.attempts import SOLVERS
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED, Goal
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.inputs import as_choice, as_nonnegative
from cvxnorms.solving.certificate import Certificate, Evaluation
from cvxnorms.solving.curved import minimise_curved
from cvxnorms.solving.outcome import FAILED, INACCURATE, USER_LIMIT, Outcome, Round
from cvxnorms.solving.progress import Progress


def solve(
    problem: cp.Problem,
    tol: float = 1e-8,
    time_limit: float | None = None,
    solver: str | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Solve a DCP problem at any scale, using only the useful blocks of its norms, with proof.

    Values, duals and the status land on `problem`, as after ``problem.solve()``. Any end short of
    a proof has a status other than "optimal", true bounds and an `AccuracyWarning`.

    Parameters
    ----------
    problem : cvxpy.Problem
        Continuous and DCP. It need not hold any norm of this library.
    tol : float
        The relative gap and residuals that count as optimal.
    time_limit : float, optional
        Seconds; the call returns within about twice that. Without one, only the search among blocks
        too many to list is limited, to 40 seconds.
    solver : "CLARABEL", "SCS" or None
        None picks by the cones, and tries the other if the recheck fails.
    progress : bool, optional
        Whether to show the bounds after two seconds. None shows them in a terminal or a notebook.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> x = cp.Variable(3)
    >>> penalty = cn.latent_group_norm(x, {"ab": [0, 1], "bc": [1, 2]})
    >>> result = solve(cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, 0.5]) / 2 + penalty)))
    >>> result.status, x.value.round(9), result.decomposition(penalty).names
    ('optimal', array([2.4, 3.2, 0. ]), ('ab',))
    """
    goal = checked_goal(problem, tol, solver)
    line = Progress(as_choice(progress, "progress", (None, True, False)))
    budget = Budget(time_limit, line.show)
    check_parameters(problem)

    def report(latest: Round) -> None:
        _, lower, upper, blocks = _signed(problem, latest)
        line.show(f"cvxnorms: optimum in [{lower:.9g}, {upper:.9g}], {blocks} blocks")

    with line, cleared_on_failure(problem):
        compiled = Compiled(problem)
        outcome = minimise_curved(compiled.master, budget, goal, report=report)
        return conclude(problem, compiled, outcome, budget)


def checked_goal(problem: cp.Problem, tol: float, solver: str | None) -> Goal:
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"problem must be a cvxpy.Problem, got {type(problem).__name__}.")
    discrete = any(isinstance(node, cp.FiniteSet) for node in nodes(problem))
    if discrete or problem.is_mixed_integer():
        raise ValueError(
            "problem is mixed-integer, so no duality gap can certify it. "
            "Call problem.solve() with a mixed-integer solver: the atoms work there."
        )
    if not problem.is_dcp():
        problem.get_problem_data(cp.SCS)  # raises CVXPY's own account of the rule that is broken
    if not 1e-14 <= (tol := as_nonnegative(tol, "tol")) <= 1e-2:
        raise ValueError(f"tol must lie between 1e-14 and 1e-2, got {tol}.")
    solver = solver.upper() if isinstance(solver, str) else solver
    return Goal(tol, as_choice(solver, "solver", (None, *SOLVERS)))


def check_parameters(problem: cp.Problem, *ignored: cp.Parameter) -> None:
    for parameter in problem.parameters():
        if all(parameter is not other for other in ignored) and parameter.value is None:
            raise cp.error.ParameterError(
                f"The Parameter {parameter} has no value. Set its .value."
            )


@contextmanager
def cleared_on_failure(problem: cp.Problem) -> Iterator[None]:
    """After an error or Ctrl-C, leave nothing that looks like a solution."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, AccuracyWarning):
            internals.clear_solution(problem)
        raise


def conclude(
    problem: cp.Problem, compiled: Compiled, outcome: Outcome, budget: Budget
) -> Certificate:
    """Leave the outcome on the problem, and describe it."""
    status, solution, outer = outcome.status, outcome.candidate, compiled.master.program
    if status == FAILED and not (solution and solution.usable):
        raise AccuracyError(
            "No solver found a point that meets the constraints, or a ray that proves there is "
            "none. The problem may be infeasible, or unbounded, by no more than rounding."
        )
    status = INACCURATE if status == FAILED else status
    sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
    seconds = outcome.history[-1].seconds if outcome.history else 0.0
    value, x, z = solution.verdict.value if solution else math.inf, None, None
    if solution and solution.status != UNBOUNDED:
        z = solution.point.z[: outer.b.size]
        x = solution.point.x[: outer.q.size] if solution.status == OPTIMAL else None
    if status in (INACCURATE, USER_LIMIT) and not (
        solution and solution.polished and outcome.upper < math.inf
    ):
        value, x = _evaluated(problem, compiled, outcome, budget.grace_period())
        z = None if x is None else z
    compiled.unpack(status, value := sign * value, x, z, seconds)

    _, lower, upper, _ = _signed(problem, Round(0, outcome.lower, outcome.upper, 0))
    history = tuple(_signed(problem, entry) for entry in outcome.history)
    evaluations = (
        ()
        if not outcome.primal_duals or x is None
        else tuple(_evaluations(problem, compiled, outcome))
    )
    residual = float(solution.verdict.residual) if solution else math.inf
    if status not in (OPTIMAL, INFEASIBLE, UNBOUNDED):
        remedy = (
            "Raise time_limit" if status == USER_LIMIT else "Check the conditioning, or raise tol"
        )
        message = f"The solve ended {status}, with the optimum in [{lower:.9g}, {upper:.9g}]."
        warnings.warn(f"{message} {remedy}.", AccuracyWarning, stacklevel=3)
    return Certificate(
        status, value, lower, upper, float(outcome.gap), residual, history, evaluations
    )


def _evaluated(
    problem: cp.Problem, compiled: Compiled, outcome: Outcome, budget: Budget
) -> tuple[float, Array | None]:
    """The value and the point to return, where the judge could say little of the solver's.

    That point may be poor only in the variables that CVXPY added, so the objective is evaluated
    there too, and at 0 if the point is no answer. `outcome` is brought up to date.
    """
    solution, size = outcome.candidate, compiled.master.program.q.size
    usable = solution is not None and solution.usable
    points = [solution.point.x[:size]] if solution else []
    values = []
    for x in (points := points + [np.zeros(size)] * (not usable)):
        compiled.unpack(USER_LIMIT, math.nan, x, None, 0.0)
        values.append(objective_if_feasible(problem, budget))
    best = int(np.argmin(values))
    if solution and usable and outcome.upper <= values[best]:
        return solution.verdict.value, points[0]
    if not solution or best or values[best] == math.inf:
        outcome.primal_duals, outcome.violations = [], []
    outcome.upper = values[best]
    outcome.lower = min(outcome.lower, outcome.upper)
    return values[best], points[best] if values[best] < math.inf else None


def _signed(problem: cp.Problem, entry: Round) -> Round:
    lower, upper = float(entry.lower), float(entry.upper)
    if isinstance(problem.objective, cp.Maximize):
        lower, upper = -upper, -lower
    return entry._replace(lower=lower, upper=upper)


def _evaluations(problem: cp.Problem, compiled: Compiled, outcome: Outcome) -> Iterator[Evaluation]:
    """Each norm at the solution. An atom whose value the solve proved is told that value."""
    atoms = {atom.memo.number: atom for atom in atoms_in(problem)}
    # Inner atoms come first, so that their values are known when an outer argument is read.
    for epigraph, reading, excess in zip(
        compiled.master.epigraphs, outcome.primal_duals, outcome.violations, strict=True
    ):
        x, t, u, multiplier = reading[:4]
        atom = atoms[epigraph.number]
        # u proves that t is the norm of x, to 1e-9, or x is 0.
        worth = float(np.vdot(u, x))
        proved = multiplier > 0 and abs(worth - t * (multiplier + excess)) <= 1e-9 * worth
        proved = proved and outcome.status == OPTIMAL
        if not atom.args[0].is_affine():
            # The epigraph holds only a bound on such an argument, which may be slack.
            x, proved = atom.present_arguments()[0], False
        if proved:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                arguments = atom.present_arguments()
            if inf_norm(arguments[0] - x) <= 1e-12 * inf_norm(x):
                atom.memo.keep(arguments, float(t))
        norm = epigraph.norm
        assert not isinstance(norm, Form)
        useful = reading.chosen is not None and (proved or outcome.status == USER_LIMIT)
        useful = useful and inf_norm(x - reading.x) <= 1e-12 * inf_norm(x)
        pieces = (np.asarray(reading.chosen), reading.latent) if useful else None
        yield Evaluation(epigraph.number, identity(atom.args[0]), norm, x, pieces)
