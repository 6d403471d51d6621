"""`problem.solve(method="cvxnorms")`: CVXPY's keywords, for `cvxnorms.solve`."""

from typing import Any

import cvxpy as cp

from cvxnorms.conic.attempts import SOLVERS
from cvxnorms.solving.solve import solve

OPTIONS = "tol", "time_limit", "progress"
# The keywords that only a plain solve can serve, and why.
REFUSED = {
    "gp": "it certifies only DCP problems",
    "qcp": "it certifies only DCP problems",
    "nlp": "it certifies only DCP problems",
    "requires_grad": "it computes no derivatives",
    "canon_backend": "it lets CVXPY choose the backend",
    "bibtex": "it prints no citations",
}


class UnsupportedSolverError(cp.SolverError, ValueError):
    """As a `SolverError`, it lets a `solver_path` go on to its next solver."""


def solve_method(
    problem: cp.Problem,
    solver: str | None = None,
    warm_start: bool = True,
    verbose: bool = False,
    *,
    solver_verbose: bool = False,
    enforce_dpp: bool = False,
    ignore_dpp: bool = False,
    **keywords: Any,
) -> float:
    """The positional arguments are those of a plain solve.

    `ignore_dpp` bears only on the speed of a plain solve, and changes nothing here.
    """
    if problem.is_dcp():
        keywords.pop("qcp", None)  # as in a plain solve
    _check_keywords(keywords)
    if solver is not None and str(solver).upper() not in SOLVERS:
        raise UnsupportedSolverError(
            f"solver must be {' or '.join(SOLVERS)} with method='cvxnorms', got {solver!r}. "
            "Leave out solver, or leave out method for a plain solve."
        )
    if enforce_dpp and ignore_dpp:
        raise cp.error.DPPError("enforce_dpp and ignore_dpp are both set. Leave out one of them.")
    if enforce_dpp and problem.is_dcp() and not problem.is_dpp(quad_form_dpp="qp"):
        raise cp.error.DPPError(
            "enforce_dpp is set, but the problem is not DPP. Leave it out: method='cvxnorms' "
            "takes any DCP problem."
        )
    options = {name: keywords[name] for name in OPTIONS if name in keywords}
    options |= {"warm_start": warm_start, "verbose": verbose or solver_verbose}
    return solve(problem, solver=solver, **options).value


def _check_keywords(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name not in (*OPTIONS, *REFUSED):
            raise TypeError(
                f"method='cvxnorms' sets the solver's options itself, but got {name}={value!r}. "
                "Use tol for the accuracy and time_limit for the effort."
            )
        if name in REFUSED and value:
            raise ValueError(
                f"method='cvxnorms' does not take {name}={value!r}: {REFUSED[name]}. "
                f"Leave out {name}, or leave out method for a plain solve."
            )


cp.Problem.register_solve("cvxnorms", solve_method)
