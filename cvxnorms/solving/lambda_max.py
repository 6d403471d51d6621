"""`cvxnorms.lambda_max`: the least weight at which a penalty is 0 at the optimum.

The *null model* minimises the loss where the penalty is 0. It is optimal for the weight λ exactly
when λ is a multiplier of that constraint, so the answer is the least multiplier.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.bridge.affine import Unrecognised
from cvxnorms.bridge.penalties import split_objective, split_penalty
from cvxnorms.bridge.recognition import Recognised
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Composite, Penalty
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED, Goal
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.solving.conclusion import conclude
from cvxnorms.solving.proximal.problem import is_proximal
from cvxnorms.solving.proximal.regularisers import ENDLESS_STEP
from cvxnorms.solving.routes import Router
from cvxnorms.solving.solve import check_parameter, checked_goal
from cvxnorms.tolerances import NEGLIGIBLE, NOISE, SUM_ROUNDING

# The first ball lowers the loss by at most this share of it. Each next one is smaller by a factor.
FIRST_GAIN, SHRINKAGE, MOST_BALLS = 1e-2, 16.0, 12
# Estimates that agree to this, relatively, have converged.
AGREEMENT = 1e-7
# A ball says nothing until it lowers the loss by this many times the error of its bounds. It
# grows by the same factor, a few times, before the loss counts as flat.
RESOLVED, MOST_GROWTHS = 1e3, 5
# A multiplier that doubles on so many shrinking balls in a row has no limit.
DOUBLINGS = 4

NO_FINITE_VALUE = (
    "No finite value of the parameter makes the penalty 0: {}. For a path, pass the values."
)
SQUARED = "a squared norm has no slope at 0, so it shrinks its argument but never removes it"
STEEP = "the loss falls ever more steeply, for each unit of the penalty, on the way to 0"


def lambda_max(
    problem: cp.Problem, parameter: cp.Parameter, *, time_limit: float | None = None
) -> float:
    """The least value of `parameter` at which the norms that it multiplies are 0 at the optimum.

    The problem may hold any loss, intercepts, constraints and other norms. It is left as it was.

    Parameters
    ----------
    problem : cvxpy.Problem
    parameter : cvxpy.Parameter
        One number, which enters only as a factor of norms in the objective. It needs no value.
    time_limit : float, optional
        Seconds for each solve, as in `cvxnorms.solve`.

    Raises
    ------
    ValueError
        If no finite value will do, as with a squared norm, or constraints that exclude 0.
    AccuracyError
        If a solve ends without a proof.

    Notes
    -----
    For a smooth loss with one norm, it is the dual norm of the gradient at the null model.
    Otherwise it is extrapolated from a few solves on shrinking balls of the penalty, to about 1e-7.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> x, lam = cp.Variable(2), cp.Parameter(nonneg=True)
    >>> objective = cp.Minimize(cp.sum_squares(x - [3, -4]) / 2 + lam * cn.group_norm(x, [[0, 1]]))
    >>> lambda_max(cp.Problem(objective), lam)
    5.0
    >>> round(lambda_max(cp.Problem(objective, [x >= 0]), lam), 6)
    3.0
    """
    goal = checked_goal(problem, 1e-8, None)
    check_parameter(problem, parameter)
    Budget(time_limit)  # refuses a bad limit
    loss, penalty = split_objective(problem, parameter)
    kinked, roots = split_penalty(penalty)
    whole = sum(part for part in (kinked, roots) if part is not None)
    with _values_kept(problem):
        if not problem.constraints:
            value = _from_gradient(loss, roots if kinked is None else kinked, goal, time_limit)
            if value and kinked is None:
                raise ValueError(NO_FINITE_VALUE.format(SQUARED))
            if value is not None and (roots is None or roots.value == 0):
                return value
        balls = _Balls(loss, problem.constraints, Router(goal), time_limit)
        null = balls.solve(whole, 0.0)
        if roots is not None:
            # A square has no slope at 0: it must vanish unaided, and then it changes nothing.
            held = [] if kinked is None else [kinked <= 0]
            if _first_ball(balls._replace(constraints=problem.constraints + held), roots, null):
                raise ValueError(NO_FINITE_VALUE.format(SQUARED))
        return 0.0 if kinked is None else _least_multiplier(balls, kinked, null)


def _from_gradient(
    loss: cp.Expression, penalty: cp.Expression, goal: Goal, time_limit: float | None
) -> float | None:
    """For a smooth loss, whose gradient is the same at every null model; otherwise None.

    The variables are left at the null model.
    """
    try:
        once, twice = (Recognised(cp.Problem(cp.Minimize(loss + c * penalty))) for c in (1, 2))
    except Unrecognised:
        return None
    model, weight = once.model, once.model.problem.penalty.linear
    # The null model takes no prox, so the norm need not have a fast one.
    if model.symmetric and not is_proximal(model):
        return None
    # The norm must come from the penalty alone.
    if twice.model.norm != model.norm or not twice.model.problem.penalty.linear == 2 * weight > 0:
        return None
    null = model.problem._replace(penalty=Penalty(linear=ENDLESS_STEP))
    outcome = Router(goal).proximal(model._replace(problem=null), Budget(time_limit))
    if not (outcome and outcome.candidate and outcome.status == OPTIMAL):
        return None
    z, at = outcome.candidate.point.x, outcome.primal_duals[0]
    once.unpack(OPTIMAL, outcome.upper, z, None, 0.0)
    if at.t or penalty.value > NEGLIGIBLE * abs(outcome.upper):
        return None
    if np.all(np.abs(at.u.ravel()) <= _gradient_rounding(null, z)):
        return 0.0
    value = model.norm.dual.value(at.u, time_limit) / weight
    return value if value < np.inf else None


def _gradient_rounding(problem: Composite, z: Array) -> Array:
    """What rounding may leave in place of 0, in the loss's gradient at the norm's argument."""
    loss, sizes, eta = problem.loss, problem.A.entrywise(abs), problem.A.apply(z) + problem.offset
    moved = loss.curvature(eta) * (sizes.apply(np.abs(z)) + np.abs(problem.offset))
    terms = sizes.adjoint(np.abs(loss.gradient(eta)) + np.abs(loss.slopes) + moved)
    return SUM_ROUNDING * terms[: problem.size]


class _Ball(NamedTuple):
    """The least loss on a ball of the penalty, to within `error`, and the ball's multiplier."""

    radius: float
    loss: float
    error: float
    multiplier: float
    size: float  # of the penalty, at the solution

    @property
    def binds(self) -> bool:
        return self.multiplier > 0 and self.size > self.radius / 2


class _Balls(NamedTuple):
    """Solves on balls of a penalty, each from the working sets of the last."""

    loss: cp.Expression
    constraints: list[cp.Constraint]
    router: Router
    time_limit: float | None

    def solve(self, penalty: cp.Expression, radius: float) -> _Ball:
        ball, budget = penalty <= radius, Budget(self.time_limit)
        problem = cp.Problem(cp.Minimize(self.loss), [*self.constraints, ball])
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            found = conclude(problem, self.router.solve(problem, budget), budget)
        if found.status == INFEASIBLE and not radius:
            raise ValueError(NO_FINITE_VALUE.format("no point at which it is 0 is feasible"))
        if found.status == UNBOUNDED:
            raise ValueError(NO_FINITE_VALUE.format("the problem is unbounded at every value"))
        if found.status != OPTIMAL:
            raise AccuracyError(
                f"lambda_max needs the least loss with the penalty at most {radius:.3g}, but that "
                f"solve ended {found.status}. Check the conditioning, or raise time_limit. "
                "If the loss has an infinite slope at 0, no finite value exists."
            )
        error = found.upper - found.lower + NOISE * abs(found.value)
        multiplier, size = (np.asarray(v).item() for v in (ball.dual_value, penalty.value))
        return _Ball(radius, found.value, error, max(multiplier, 0.0), size)


def _least_multiplier(balls: _Balls, penalty: cp.Expression, null: _Ball) -> float:
    """The multiplier of a ball rises to the least one at radius 0, as the ball shrinks."""
    last = _first_ball(balls, penalty, null)
    if last is None:
        return 0.0
    last_estimate, doublings = np.inf, 0
    for _ in range(MOST_BALLS):
        try:
            ball = balls.solve(penalty, last.radius / SHRINKAGE)
        except AccuracyError:
            if doublings < DOUBLINGS:
                raise
            break
        estimate = ball.multiplier + (ball.multiplier - last.multiplier) / (SHRINKAGE - 1)
        # The loss falls by the integral of the multiplier, which shows any bend nearer to 0.
        gain = ball.radius * (estimate + ball.multiplier) / 2
        explained = abs(null.loss - ball.loss - gain) <= AGREEMENT * gain + null.error + ball.error
        if explained and abs(estimate - last_estimate) < AGREEMENT * estimate:
            return estimate
        doublings = doublings + 1 if ball.multiplier > 2 * last.multiplier > 0 else 0
        last, last_estimate = ball, estimate
    if doublings >= DOUBLINGS:
        raise ValueError(NO_FINITE_VALUE.format(STEEP))
    raise AccuracyError(
        f"Could only show that lambda_max is at least {last.multiplier:.9g}. "
        "Check the conditioning, or pass the values of the path."
    )


def _first_ball(balls: _Balls, penalty: cp.Expression, null: _Ball) -> _Ball | None:
    """A ball that lowers the loss by a little. None if the null model is the best of all."""
    wanted = FIRST_GAIN * (abs(null.loss) or 1)
    try:
        ball = balls.solve(penalty, wanted / (null.multiplier or 1))
    except AccuracyError:  # the null model's multiplier may be far above the least
        ball = balls.solve(penalty, 1.0)
    for _ in range(MOST_GROWTHS):
        if not ball.binds or null.loss - ball.loss > RESOLVED * (null.error + ball.error):
            break
        ball = balls.solve(penalty, RESOLVED * ball.radius)
    if null.loss - ball.loss > null.error + ball.error:
        return ball if ball.binds else ball._replace(radius=ball.size)
    if ball.binds or ball.size <= NEGLIGIBLE * ball.radius:
        return None
    # A gain that is lost in the rounding of the loss still shows in the multiplier.
    inner = balls.solve(penalty, ball.size / SHRINKAGE)
    return inner if inner.binds else None


@contextmanager
def _values_kept(problem: cp.Problem) -> Iterator[None]:
    leaves = problem.variables() + [v for c in problem.constraints for v in c.dual_variables]
    states = [dict(vars(leaf)) for leaf in leaves]
    try:
        yield
    finally:
        for leaf, state in zip(leaves, states, strict=True):
            vars(leaf).update(state)
