"""The ways to solve a cone program, from the quickest to the most patient."""

from collections.abc import Callable
from typing import NamedTuple

from cvxnorms.conic import scaling
from cvxnorms.conic.backends import Request, run_clarabel, run_nothing, run_scs
from cvxnorms.conic.polish import DAMPING
from cvxnorms.conic.units import Scaled
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE

SOLVERS = ("CLARABEL", "SCS")
# Clarabel's time grows as the sixth power of a PSD cone's side, and SCS's as the third.
SCS_FIRST_FROM_SIDE = 45
SCS_ALONE_FROM_SIDE = 90
# Past this side, a step of the polish costs more than a tighter solve.
DEAR_POLISH_FROM_SIDE = 13


class Attempt(NamedTuple):
    """A solver, and the units to give it: from the data, from the last point, or else the first.

    `damping` multiplies the residual to give the damping of the polish.
    """

    run: Callable[[Program, Request, float, Point | None], tuple[str, Point | None]]
    request: Request
    fit: Callable[[Program], Scaled] | None = None
    refit: Callable[[Scaled, Point], Scaled] | None = None
    damping: float = DAMPING
    warm: bool = False


def attempts(program: Program, solver: str | None) -> list[Attempt]:
    side, tight = program.cones.largest_side, Request(NOISE)
    first = Request(1e-8, refined=False) if side < DEAR_POLISH_FROM_SIDE else Request(1e-9)
    interior = [
        Attempt(run_clarabel, first),
        Attempt(run_clarabel, tight, damping=10 * DAMPING),
        Attempt(run_clarabel, Request(1e-8), scaling.as_given),  # what a plain solve does
    ]
    splitting = [Attempt(run_scs, Request(1e-7)), Attempt(run_scs, tight, warm=True)]
    ways = scaling.whiten, scaling.fit_to_duals, scaling.fit_to_entries, scaling.fit_to_objective
    refits = [Attempt(run_clarabel, tight, refit=refit) for refit in ways]
    rescaled = [
        Attempt(run_clarabel, tight, scaling.fit_to_matrices),
        *refits,
        Attempt(run_clarabel, tight, scaling.fit_to_coefficients),
        *refits,
    ]
    if not program.q.size:
        return [Attempt(run_nothing, tight)]
    if solver == "CLARABEL" or not program.b.size:  # SCS needs a constraint
        return interior + rescaled
    if solver == "SCS" or side >= SCS_ALONE_FROM_SIDE:
        return splitting + [attempt._replace(run=run_scs) for attempt in refits]
    if side >= SCS_FIRST_FROM_SIDE:
        return splitting + interior
    return interior + rescaled + splitting
