"""Call Clarabel or SCS on a cone program. Nothing they say is trusted here: see `checks`."""

import math
import multiprocessing
import os
from collections.abc import Generator
from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp
import scs

from cvxnorms.arrays import Indices, entry_rows, inf_norm, with_data
from cvxnorms.cones import EXP, NONNEG, POWER, PSD, SOC, ZERO, by_columns, side_of
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED
from cvxnorms.conic.projection import project
from cvxnorms.program import Point, Program

# SCS's statuses. Any other comes with a point.
SCS_INTERRUPTED = -5
SCS_RAYS = {-2: INFEASIBLE, -7: INFEASIBLE, -1: UNBOUNDED, -6: UNBOUNDED}
# SCS gains little after this many iterations, and cannot prove a ray to less than this tolerance.
SCS_MOST_ITERATIONS, SCS_LEAST_RAY_TOLERANCE = 20_000, 1e-10
# SCS takes a time limit of 0 for none.
SCS_LEAST_SECONDS = 1e-3
# A solver stops at a ray only if that is this much nearer than its tolerance for a point, since a
# huge solution looks like a ray at first.
CLARABEL_RAY_MARGIN, SCS_RAY_MARGIN = 10, 100
# Below this tolerance, shorter steps keep the iterates centred, which makes x itself accurate.
CENTRED_BELOW, SHORT_STEP = 1e-9, 0.8
# Clarabel has stalled if this many iterations do not halve its μ.
STALLED = 25
# A diverged iterate is cut to this size, so that its square is finite.
LARGEST = 1e100

# A forked child inherits Clarabel's pool without its threads, and would wait for them for ever.
_forks: list[None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forks.append(None))


class Request(NamedTuple):
    """What is asked of a solver."""

    tol: float
    refined: bool = True  # whether each linear solve is refined; the polish can do that for less


def run_clarabel(
    program: Program, request: Request, seconds: float, start: Point | None
) -> tuple[str, Point | None]:
    """What Clarabel claims, and its last iterate. An interior-point method has no warm start."""
    cones = program.cones
    order = np.argsort(cones.row_kinds, kind="stable")
    place = np.argsort(order)
    for rows in cones.batches(PSD):
        order[place[rows]] = rows[:, by_columns(side_of(rows.shape[1]))]
    sizes = {kind: cones.sizes[cones.kinds == kind].tolist() for kind in range(POWER)}
    described = [
        clarabel.ZeroConeT(len(sizes[ZERO])),
        clarabel.NonnegativeConeT(len(sizes[NONNEG])),
        *map(clarabel.SecondOrderConeT, sizes[SOC]),
        *(clarabel.PSDTriangleConeT(side_of(size)) for size in sizes[PSD]),
        *(clarabel.ExponentialConeT() for _ in sizes[EXP]),
        *map(clarabel.PowerConeT, cones.exponents[cones.kinds == POWER]),
    ]
    settings, tol = clarabel.DefaultSettings(), request.tol
    settings.verbose, settings.time_limit = False, seconds
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    settings.tol_infeas_rel = tol / CLARABEL_RAY_MARGIN
    if _forks or multiprocessing.parent_process():
        settings.max_threads = 1
    if tol < CENTRED_BELOW:
        settings.max_step_fraction = SHORT_STEP
    settings.iterative_refinement_enable = request.refined
    data = _data(program, order)
    try:
        result = _watched(
            clarabel.DefaultSolver(data["P"], data["c"], data["A"], data["b"], described, settings)
        )
    except BaseException as error:
        # A Rust panic, as when an eigendecomposition breaks down, has no importable class.
        if type(error).__name__ != "PanicException":
            raise
        return OPTIMAL, None
    status = str(result.status).removeprefix("Almost")
    claim = {"PrimalInfeasible": INFEASIBLE, "DualInfeasible": UNBOUNDED}.get(status, OPTIMAL)
    return claim, _point(order, result.x, result.s, result.z)


def _watched(solver: Any) -> Any:
    """Clarabel's solution. It stops at the next iteration if it stalls, or on Ctrl-C.

    Python handles a signal as soon as the callback starts, and Clarabel drops what that raises. A
    function would start outside its `try`, but a generator resumes inside.
    """
    raised: list[BaseException] = []

    def watch() -> Generator[bool, Any]:
        least, waited = math.inf, 0
        try:
            while True:
                mu = (yield waited >= STALLED).mu
                least, waited = (mu, 0) if mu < least / 2 else (least, waited + 1)
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)
        yield True

    next(watcher := watch())
    solver.set_termination_callback(watcher.send)
    result = solver.solve()
    if raised:
        raise raised[0]
    return result


def run_scs(
    program: Program, request: Request, seconds: float, start: Point | None
) -> tuple[str, Point | None]:
    """What SCS claims, and its last iterate."""
    cones, tol = program.cones, request.tol
    order = np.argsort(cones.row_kinds, kind="stable")
    described = {
        "z": int(np.sum(cones.kinds == ZERO)),
        "l": int(np.sum(cones.kinds == NONNEG)),
        "q": cones.sizes[cones.kinds == SOC].tolist(),
        "s": [side_of(size) for size in cones.sizes[cones.kinds == PSD]],
        "ep": int(np.sum(cones.kinds == EXP)),
        "p": cones.exponents[cones.kinds == POWER].tolist(),
    }
    solver = scs.SCS(
        _data(program, order),
        described,
        verbose=False,
        linear_solver="qdldl",  # the default, MKL, prints its troubles whatever `verbose` says
        eps_abs=tol,
        eps_rel=tol,
        eps_infeas=max(tol / SCS_RAY_MARGIN, SCS_LEAST_RAY_TOLERANCE),
        max_iters=SCS_MOST_ITERATIONS,
        time_limit_secs=0.0 if seconds == math.inf else max(seconds, SCS_LEAST_SECONDS),
    )
    warm = {"x": start.x, "s": start.s[order], "y": start.z[order]} if start else {}
    result = solver.solve(**warm)
    status = result["info"]["status_val"]
    if status == SCS_INTERRUPTED:
        raise KeyboardInterrupt
    return SCS_RAYS.get(status, OPTIMAL), _point(order, result["x"], result["s"], result["y"])


def run_nothing(
    program: Program, request: Request, seconds: float, start: Point | None
) -> tuple[str, Point | None]:
    """A program without variables, which both solvers refuse: b is in the cone, or it is not."""
    s = project(program.cones, program.b)
    if inf_norm(s - program.b) > request.tol:
        return INFEASIBLE, Point(program.q, s, s - program.b)
    return OPTIMAL, Point(program.q, s, 0 * s)


def _data(program: Program, order: Indices) -> dict[str, Any]:
    """Both solvers take Ax + s = b, and the upper triangle of P."""
    P = program.P
    upper = sp.csc_array(with_data(P, P.data * (entry_rows(P) <= P.indices)))
    upper.eliminate_zeros()
    return {"P": upper, "c": program.q, "A": -program.A[order].tocsc(), "b": program.b[order]}


def _point(order: Indices, x: Any, s: Any, z: Any) -> Point:
    # SCS fills the unused half of a certificate with NaN.
    x, s, z = (
        np.where(np.isfinite(v), v, 0).clip(-LARGEST, LARGEST) for v in map(np.array, (x, s, z))
    )
    place = np.argsort(order)
    return Point(x, s[place], z[place])
