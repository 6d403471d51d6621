"""A norm's value and its proximal operators, as small certified solves."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, inf_norm, selection
from cvxnorms.bridge.compiling import Epigraph, Master
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, Aim, Goal
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError
from cvxnorms.program import Program
from cvxnorms.results import Bounds
from cvxnorms.solving.loop import minimise
from cvxnorms.solving.outcome import USER_LIMIT, Outcome

# A residual of 1e-10 can hide an error of 1e-7 in a faint entry.
PROX_TOLERANCE = 2.5e-11
# A point this near the domain, relative to its size, is in it but for rounding.
EDGE = 1e-10
SHORT = 1e-6


def conic_bounds(norm: Any, x: Array, budget: Budget, tol: float) -> Bounds:
    """min t such that norm(x) ≤ t, for a norm or a bare conic form."""
    nothing, first = np.zeros(0, dtype=np.intp), np.zeros(1, dtype=np.intp)
    P, A = sp.csr_array((1, 1)), sp.csr_array((0, 1))
    program = Program(P, np.ones(1), 0.0, A, np.zeros(0), Cones.linear(NONNEG, 0), nothing, first)
    epigraph = Epigraph(norm, x.shape, 0, sp.csr_array((x.size, 1)), x.ravel())
    blocks = None if isinstance(norm, Form) else norm.make_blocks(x.shape)
    # A dense x needs about a block for each entry, so a working set would save little.
    most = 30 * x.size * (np.count_nonzero(x) > x.size / 2)
    starts = [blocks.every()] if blocks and blocks.count <= min(blocks.limit, most) else []
    outcome = minimise(
        Master(program, [epigraph]),
        budget,
        Goal(tol, aim=Aim.ESTIMATE if tol > 1e-8 else Aim.BOUNDS),
        starts,
    )
    if outcome.status == INFEASIBLE:
        ray = outcome.primal_duals[0].u
        if np.vdot(ray, x) > 1e-6 * np.linalg.norm(ray) * np.linalg.norm(x):
            return Bounds(math.inf, math.inf, ray)
    if outcome.status not in (OPTIMAL, USER_LIMIT):
        # Just outside the domain no solver can tell, but the distance to it is well posed.
        near = nearest(norm, x, budget)
        if near.status == OPTIMAL and inf_norm(
            away := x - near.primal_duals[0].x
        ) > EDGE * inf_norm(x):
            return Bounds(math.inf, math.inf, away)
    if outcome.upper == math.inf:
        u = x / (blocks.dual_bounds(x, budget).upper or math.inf) if blocks else np.zeros_like(x)
        return Bounds(float(np.vdot(u, x)), math.inf, u)

    (reading,), (excess,) = outcome.primal_duals, outcome.violations
    u = reading.u / (max(reading.multiplier, 1) + excess)
    upper_witness = (
        blocks.decompose(x, reading.chosen, reading.latent) if blocks else reading.latent
    )
    lower = min(float(np.vdot(u, x)), outcome.lower)
    if lower <= 0:
        lower, u = 0.0, np.zeros_like(x)
    # A seminorm's zero has no digits to certify: it is known once both witnesses vanish.
    return Bounds(lower, float(outcome.upper) if reading.t else lower, u, upper_witness)


def nearest(
    norm: Any,
    v: Array,
    budget: Budget,
    linear: float = 0.0,
    quadratic: float = 0.0,
    radius: float = math.inf,
    tol: float = PROX_TOLERANCE,
    rough: bool = False,
    short: bool = False,
) -> Outcome:
    """min ½‖x − v‖² + linear·t + quadratic·t² such that norm(x) ≤ t ≤ radius.

    The unknown is x − v. A `short` x would be lost in that, so it is x/SHORT instead.
    """
    n, limited, unit = v.size, int(radius < math.inf), SHORT if short else 1.0
    program = Program(
        sp.diags_array(unit * np.append(np.ones(n), 2 * quadratic), format="csr"),
        np.append(-v.ravel() if short else np.zeros(n), linear),
        float(np.vdot(v, v)),  # so that the gap is relative to the input
        selection(np.full(limited, n), n + 1, -1.0),
        np.full(limited, radius / unit),
        Cones.linear(NONNEG, limited),
        np.zeros(limited, dtype=np.intp),
        np.append(np.zeros(n, dtype=np.intp), 1),
    )
    offset = np.zeros(n) if short else v.ravel()
    epigraph = Epigraph(norm, v.shape, n, selection(np.arange(n), n + 1), offset)
    return minimise(
        Master(program, [epigraph]), budget, Goal(tol, aim=Aim.ESTIMATE if rough else Aim.POINT)
    )


def conic_prox(norm: Any, v: Array, **penalty: Any) -> Array:
    """The minimiser of `nearest`, whose optimality conditions hold to rounding."""
    outcome = nearest(norm, v, Budget(), **penalty)
    sharp = outcome.status == OPTIMAL and outcome.candidate and outcome.candidate.polished
    size = inf_norm(outcome.primal_duals[0].x) if outcome.primal_duals else 0.0
    if size < 10 * SHORT * inf_norm(v) and (size or not sharp) and outcome.status != USER_LIMIT:
        again = nearest(norm, v, Budget(), short=True, **penalty)
        # A gap g here leaves an error of √(2g·SHORT) in x, so the point need not be sharp.
        if (
            again.candidate
            and again.primal_duals
            and max(again.gap, again.candidate.estimate.error) <= 5e-11
        ):
            x = SHORT * nearest_point(norm, v, again)
            return np.where(np.abs(x) > 1e-13 * inf_norm(v), x, 0.0)
    if not sharp:
        cause = "the search ran out of time" if outcome.status == USER_LIMIT else "no solver did"
        raise AccuracyError(
            f"Could not certify this operator of {norm!r}: {cause}. State it as a problem for "
            "cvxnorms.solve, which takes a time_limit and returns bounds."
        )
    return nearest_point(norm, v, outcome)


def nearest_point(norm: Any, v: Array, outcome: Outcome) -> Array:
    """The minimiser that `nearest` found, with exact zeros."""
    x, _, _, _, latent, chosen = outcome.primal_duals[0]
    if blocks := norm.make_blocks(v.shape):
        # A sum of atoms is inside the domain, however small it is beside the rounding of v.
        x = blocks.decompose(x, chosen, latent).rebuild()
        return x if inf_norm(x) > 1e-13 * inf_norm(v) else 0 * v
    return np.where(np.abs(x) > 1e-11 * inf_norm(v), x, 0.0)
