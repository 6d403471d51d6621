"""A norm's value and its proximal operators, as small certified solves."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norm, selection
from cvxnorms.bridge.compiling import Epigraph, Master
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, Aim, Goal
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError
from cvxnorms.program import Program
from cvxnorms.results import Bounds
from cvxnorms.solving.blocks import Blocks
from cvxnorms.solving.loop import minimise
from cvxnorms.solving.outcome import USER_LIMIT
from cvxnorms.solving.working_set import PrimalDual
from cvxnorms.tolerances import NOISE, VALUE_TOLERANCE

# A residual of 1e-10 can hide an error of 1e-7 in a small entry.
PROX_TOLERANCE = 2.5e-11
PROX_GOAL = Goal(PROX_TOLERANCE, aim=Aim.POINT)
# An entry of a prox below this share of the input is within that residual of 0.
ZERO_ENTRY = 1e-11
# A point this near the domain, relative to its size, is in it but for rounding.
EDGE = 1e-10
# A prox about this short beside its input is solved for again, in this unit.
SHORT = 1e-6
# A Farkas ray separates x from the domain if the cosine between them is above a solver's error.
LEAST_COSINE = 1e-6
# A dense x needs about a block for each entry, so a working set pays only on many times more.
BLOCKS_PER_ENTRY = 30


class Nearest(NamedTuple):
    """The `point` of a norm's domain nearest to x, at this `distance` in the infinity norm.

    `normal` leads from there to x, and `witness` is an upper witness of the norm there.
    """

    point: Array
    distance: float
    normal: Array
    witness: Any
    proved: bool


def conic_bounds(norm: Gauge | Form, x: Array, budget: Budget, tol: float) -> Bounds:
    """min t such that norm(x) ≤ t, for a norm or a bare conic form."""
    nothing, first = np.zeros(0, dtype=np.intp), np.zeros(1, dtype=np.intp)
    P, A = sp.csr_array((1, 1)), sp.csr_array((0, 1))
    program = Program(P, np.ones(1), 0.0, A, np.zeros(0), Cones.linear(NONNEG, 0), nothing, first)
    # An x that a computation put on the edge of the domain may be outside by its noise.
    error = NOISE * inf_norm(x)
    epigraph = Epigraph(norm, x.shape, 0, sp.csr_array((x.size, 1)), x.ravel(), error=error)
    blocks = _blocks(norm, x.shape)
    most = BLOCKS_PER_ENTRY * x.size if np.count_nonzero(x) > x.size / 2 else 0
    starts = [blocks.every()] if blocks and blocks.count <= min(blocks.limit, most) else []
    goal = Goal(tol, aim=Aim.ESTIMATE if tol > VALUE_TOLERANCE else Aim.BOUNDS)
    outcome = minimise(Master(program, [epigraph]), budget, goal, starts)
    if outcome.status == INFEASIBLE:
        ray = outcome.primal_duals[0].u
        if goal.judged or np.vdot(ray, x) > LEAST_COSINE * np.linalg.norm(ray) * np.linalg.norm(x):
            return Bounds(math.inf, math.inf, ray)
    if not goal.judged and outcome.status not in (OPTIMAL, USER_LIMIT):
        # Just outside the domain an estimate cannot tell, but the distance to it is well posed.
        near = nearest_in_domain(norm, x, budget)
        if near and near.proved and inf_norm(near.normal) > EDGE * inf_norm(x):
            return Bounds(math.inf, math.inf, near.normal)
    if outcome.upper == math.inf:
        u = x / (blocks.dual_bounds(x, budget).upper or math.inf) if blocks else np.zeros_like(x)
        return Bounds(float(np.vdot(u, x)), math.inf, u)

    (at,), (violation,) = outcome.primal_duals, outcome.violations
    u = at.u / (max(at.multiplier, 1) + violation)
    lower = min(float(np.vdot(u, x)), outcome.lower)
    if lower <= 0:
        lower, u = 0.0, np.zeros_like(x)
    # A seminorm's zero has no digits to certify: it is known once both witnesses vanish.
    return Bounds(lower, float(outcome.upper) if at.t else lower, u, _witness(blocks, x, at))


def prox_problem(norm: Gauge | Form, v: Array, penalty: Penalty, short: bool = False) -> Master:
    """min ½‖x − v‖² + linear·t + quadratic·t² such that norm(x) ≤ t ≤ radius.

    The unknown is x − v. A `short` x would be lost in that, so it is x/SHORT instead.
    """
    linear, quadratic, radius = penalty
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
    return Master(program, [Epigraph(norm, v.shape, n, selection(np.arange(n), n + 1), offset)])


def conic_prox(norm: Gauge, v: Array, penalty: Penalty, budget: Budget) -> Array:
    """The minimiser of `prox_problem`, whose optimality conditions hold to rounding."""
    blocks = norm.make_blocks(v.shape)
    outcome = minimise(prox_problem(norm, v, penalty), budget, PROX_GOAL)
    polished = outcome.status == OPTIMAL and outcome.candidate and outcome.candidate.polished
    size = inf_norm(outcome.primal_duals[0].x) if outcome.primal_duals else 0.0
    short = size < 10 * SHORT * inf_norm(v) and (size or not polished)
    if short and outcome.status != USER_LIMIT:
        again = minimise(prox_problem(norm, v, penalty, short=True), budget, PROX_GOAL)
        # A gap g here leaves an error of √(2g·SHORT) in x, so the point need not be polished.
        error = max(again.gap, again.candidate.estimate.error) if again.candidate else math.inf
        if again.primal_duals and error <= 2 * PROX_TOLERANCE:
            x = SHORT * _with_exact_zeros(blocks, v, again.primal_duals[0])
            return np.where(np.abs(x) > NOISE * inf_norm(v), x, 0.0)
    if not polished:
        late = outcome.status == USER_LIMIT or not budget.remaining
        raise AccuracyError(
            f"Could not certify this operator of {norm!r}: "
            + ("it ran out of time. Raise time_limit, or state" if late else "no solver did. State")
            + " it as a problem for cvxnorms.solve, which returns bounds."
        )
    return _with_exact_zeros(blocks, v, outcome.primal_duals[0])


def nearest_in_domain(
    norm: Gauge | Form, x: Array, budget: Budget, polished: bool = True
) -> Nearest | None:
    """The point nearest to x at which the norm is finite, if the solve finds any."""
    goal = PROX_GOAL if polished else PROX_GOAL._replace(aim=Aim.ESTIMATE)
    outcome = minimise(prox_problem(norm, x, Penalty()), budget, goal)
    if not outcome.primal_duals:
        return None
    blocks, (at,) = _blocks(norm, x.shape), outcome.primal_duals
    point, witness = _with_exact_zeros(blocks, x, at), _witness(blocks, x, at)
    return Nearest(point, inf_norm(x - point), x - at.x, witness, outcome.status == OPTIMAL)


def _blocks(norm: Gauge | Form, shape: Shape) -> Blocks | None:
    return None if isinstance(norm, Form) else norm.make_blocks(shape)


def _witness(blocks: Blocks | None, x: Array, at: PrimalDual) -> Any:
    """The decomposition, or for a norm without blocks its latent variables."""
    return blocks.decompose(x, np.asarray(at.chosen), at.latent) if blocks else at.latent


def _with_exact_zeros(blocks: Blocks | None, v: Array, at: PrimalDual) -> Array:
    if blocks:
        # A sum of atoms is inside the domain, however small it is beside the rounding of v.
        x = _witness(blocks, at.x, at).rebuild()
        return x if inf_norm(x) > NOISE * inf_norm(v) else 0 * v
    return np.where(np.abs(at.x) > ZERO_ENTRY * inf_norm(v), at.x, 0.0)
