"""`cvxnorms.solve`: any DCP problem, solved with a certificate."""

from collections.abc import Iterator
from contextlib import contextmanager

import cvxpy as cp

from cvxnorms.bridge import internals
from cvxnorms.bridge.trees import nodes
from cvxnorms.budget import Budget
from cvxnorms.conic.attempts import SOLVERS
from cvxnorms.conic.candidate import Goal
from cvxnorms.errors import AccuracyWarning
from cvxnorms.inputs import as_choice, as_nonnegative
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.conclusion import conclude, signed
from cvxnorms.solving.outcome import Round
from cvxnorms.solving.progress import Progress, log
from cvxnorms.solving.routes import Router
from cvxnorms.solving.warm_start import remember, start_from_values


def solve(
    problem: cp.Problem,
    tol: float = 1e-8,
    time_limit: float | None = None,
    solver: str | None = None,
    progress: bool | None = None,
    *,
    warm_start: bool = False,
    verbose: bool = False,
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
        Naming one forces the conic route. None takes the proximal route for a smooth loss with one
        norm, and otherwise picks by the cones.
    progress : bool, optional
        Whether to show the bounds after two seconds. None shows them in a terminal or a notebook.
    warm_start : bool
        Whether to start from the values that the variables hold. It bears only on speed.
    verbose : bool
        Whether to print the bounds after each round, and the certificate at the end.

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
    line = Progress(as_choice(progress, "progress", (None, True, False)), verbose=verbose)
    budget = Budget(time_limit, line.show)
    check_parameters(problem)

    def report(latest: Round) -> None:
        seconds, lower, upper, blocks = signed(problem, latest)
        if verbose:
            log(f"{seconds:.3f}", f"{lower:.10g}", f"{upper:.10g}", blocks)
        line.show(f"cvxnorms: optimum in [{lower:.9g}, {upper:.9g}], {blocks} blocks")

    if verbose:
        log("seconds", "lower bound", "upper bound", "blocks")
    with line, cleared_on_failure(problem):
        router = Router(goal, report)
        if warm_start:
            start_from_values(router, problem, budget)
        certificate = conclude(problem, router.solve(problem, budget), budget)
    remember(router, problem)
    if verbose:
        print(certificate)
    return certificate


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


def check_parameter(problem: cp.Problem, parameter: cp.Parameter) -> None:
    """It is one of the problem's, and all the others have values."""
    if not any(parameter is known for known in problem.parameters()):
        raise ValueError(f"parameter must be a Parameter of the problem, got {parameter}.")
    check_parameters(problem, parameter)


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
