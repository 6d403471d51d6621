"""Call Clarabel or SCS on a cone program. Nothing they say is trusted here: see `certify`."""

import math
import multiprocessing
import os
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

SCS_INTERRUPTED = -5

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
    settings.tol_infeas_rel = tol / 10
    if _forks or multiprocessing.parent_process():
        settings.max_threads = 1
    if tol < 1e-9:
        # Shorter steps keep the iterates centred, which is what makes x itself accurate.
        settings.max_step_fraction = 0.8
    settings.iterative_refinement_enable = request.refined
    data = _data(program, order)
    try:
        result = clarabel.DefaultSolver(
            data["P"], data["c"], data["A"], data["b"], described, settings
        ).solve()
    except BaseException as error:
        # A Rust panic, as when an eigendecomposition breaks down, has no importable class.
        if type(error).__name__ != "PanicException":
            raise
        return OPTIMAL, None
    status = str(result.status).removeprefix("Almost")
    claim = {"PrimalInfeasible": INFEASIBLE, "DualInfeasible": UNBOUNDED}.get(status, OPTIMAL)
    return claim, _point(order, result.x, result.s, result.z)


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
        eps_abs=tol,
        eps_rel=tol,
        eps_infeas=max(tol / 100, 1e-10),
        max_iters=20_000,
        time_limit_secs=0.0 if seconds == math.inf else max(seconds, 1e-3),  # 0 means no limit
    )
    warm = {"x": start.x, "s": start.s[order], "y": start.z[order]} if start else {}
    result = solver.solve(**warm)
    status = result["info"]["status_val"]
    if status == SCS_INTERRUPTED:
        raise KeyboardInterrupt
    claim = {-2: INFEASIBLE, -7: INFEASIBLE, -1: UNBOUNDED, -6: UNBOUNDED}.get(status, OPTIMAL)
    return claim, _point(order, result["x"], result["s"], result["y"])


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
    x, s, z = (np.nan_to_num(part, posinf=0, neginf=0).clip(-1e100, 1e100) for part in (x, s, z))
    place = np.argsort(order)
    return Point(x, s[place], z[place])
