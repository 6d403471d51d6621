"""The ways to solve a cone program, from the quickest to the most patient."""

from collections.abc import Callable
from typing import NamedTuple

from cvxnorms.conic import scaling
from cvxnorms.conic.backends import Request, run_clarabel, run_nothing, run_scs
from cvxnorms.conic.polish import DAMPING
from cvxnorms.conic.units import Scaled
from cvxnorms.conic.zoom import PARTS
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE

SOLVERS = ("CLARABEL", "SCS")
# Clarabel's time grows as the sixth power of a PSD cone's side, and SCS's as the third.
SCS_FIRST_FROM_SIDE = 45
SCS_ALONE_FROM_SIDE = 90
# Past this side, a step of the polish costs more than a tighter solve.
DEAR_POLISH_FROM_SIDE = 13
# What a plain solve asks of Clarabel. The polish needs no more to find the active cones.
PLAIN = Request(1e-8)
# A digit more spares a step of a dear polish.
BEFORE_DEAR_POLISH = Request(1e-9)
# Smoothing gains digits faster than the solver does, once it has a central point.
BEFORE_SMOOTHING = Request(1e-4, refined=False)
# SCS pays many iterations for each digit, so it leaves one more to the polish.
SPLITTING = Request(1e-7)
TIGHT = Request(NOISE)
# A polish that failed was misled by a tie, most often. More damping keeps it nearer its start.
MORE_DAMPING = 10 * DAMPING


class Attempt(NamedTuple):
    """A solver, and the units to give it: from the data, from the last point, or else the first.

    `damping` multiplies the residual to give the damping of the polish. If the polished point is
    near, `zooms` names the parts of it to solve again for.
    """

    run: Callable[[Program, Request, float, Point | None], tuple[str, Point | None]]
    request: Request
    fit: Callable[[Program], Scaled] | None = None
    refit: Callable[[Scaled, Point], Scaled] | None = None
    damping: float = DAMPING
    warm: bool = False
    zooms: tuple[str, ...] = ()


def attempts(program: Program, solver: str | None) -> list[Attempt]:
    side = program.cones.largest_side
    first = PLAIN._replace(refined=False) if side < DEAR_POLISH_FROM_SIDE else BEFORE_DEAR_POLISH
    interior = [
        Attempt(run_clarabel, first),
        Attempt(run_clarabel, TIGHT, damping=MORE_DAMPING, zooms=PARTS),
        Attempt(run_clarabel, PLAIN, scaling.as_given, zooms=PARTS[:1]),
    ]
    splitting = [Attempt(run_scs, SPLITTING), Attempt(run_scs, TIGHT, warm=True)]
    ways = scaling.whiten, scaling.fit_to_duals, scaling.fit_to_entries, scaling.fit_to_objective
    whitened, _, by_entries, _ = refits = [Attempt(run_clarabel, TIGHT, refit=way) for way in ways]
    rescaled = [
        Attempt(run_clarabel, TIGHT, scaling.fit_to_matrices, zooms=PARTS),
        whitened._replace(zooms=PARTS),
        *refits[1:],
        Attempt(run_clarabel, TIGHT, scaling.fit_to_coefficients),
        whitened,
        by_entries,
        Attempt(run_clarabel, TIGHT, scaling.whiten_data, zooms=PARTS),
        whitened._replace(zooms=PARTS),
    ]
    if not program.q.size:
        return [Attempt(run_nothing, TIGHT)]
    if solver == "CLARABEL" or not program.b.size:  # SCS needs a constraint
        return interior + rescaled
    if solver == "SCS" or side >= SCS_ALONE_FROM_SIDE:
        return splitting + [attempt._replace(run=run_scs) for attempt in refits]
    if side >= SCS_FIRST_FROM_SIDE:
        return splitting + interior
    return interior + rescaled + splitting[:1]


def before_smoothing() -> Attempt:
    return Attempt(run_clarabel, BEFORE_SMOOTHING)
