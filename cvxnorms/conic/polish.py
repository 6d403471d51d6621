"""Turn a solver's five digits into fourteen, with exact zeros.

Newton's method on the optimality conditions, in the unknowns x and v = s − z (Busseti, Moursi &
Boyd, Comput. Optim. Appl. 2019). Each iterate has s ∈ K, z ∈ K* and s ⊥ z by construction, so
only the two linear residuals remain. Sizes here are in scaled units, where the data is near 1.
"""

from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.conic.estimates import LEAST_SHARE, estimate
from cvxnorms.conic.newton import PIVOTED, UNPIVOTED, Newton, balance_of, complementary
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE, ROUNDING

# At a tie a step only halves the error, so this many reach rounding with some to spare.
MOST_STEPS = 80
# Damping in proportion to the residual keeps ties and faces of solutions from doing harm.
DAMPING, MOST_DAMPING = 100.0, 1e-5
# A step makes progress if it multiplies the error by less than this.
PROGRESS = 0.7
# Below this error few more digits can be had, so the polish is less patient.
NEARLY_DONE = 1e-11
# An entry may be on its way to 0 if it is less than this many times its last move.
SHRINKING = 30
# An entry below the first size leaves a valley whose slope is the entry's square. The polish can
# stall in it, at an error below the second.
SMALL_ENTRY, VALLEY = 1e-4, 1e-7
# The move that is assumed before the first careful step, so that small entries get that step.
FIRST_MOVE = SMALL_ENTRY / 100
# Steps without pivoting reach about this error, and a smaller move of theirs is noise.
UNPIVOTED_NOISE = 10 * NOISE
# Rounding entries to 0 spoils a point if it multiplies the error by more than this.
SPOILED = 10


class Schedule(NamedTuple):
    """The damping over the residual, and its floor; and how many steps may bring no progress."""

    damping: float
    least_damping: float
    patience: int
    last_patience: int
    pivoted: bool = False


class Polished(NamedTuple):
    point: Point
    error: float
    converged: bool


QUICK, CAREFUL = Schedule(DAMPING, UNPIVOTED, 4, 1), Schedule(DAMPING, PIVOTED, 6, 2)
# Steps with little damping reach the end of a valley. The first kind may overshoot.
LONG_STEPS = Schedule(0.1, PIVOTED, 15, 15, True), Schedule(2, PIVOTED, 25, 25, True)


def polish(newton: Newton, start: Point, budget: Budget, damping: float = DAMPING) -> Point:
    """The best complementary point found from `start`, which must be nearly optimal."""
    point = complementary(newton.program, start)
    if not newton.affordable(budget):
        return _without_noise(newton.program, point)[0]
    quick = QUICK._replace(damping=damping)
    best = _descend(newton, point, None if newton.small else budget, quick)
    if newton.pivotable and not best.converged:
        best = _descend(newton, best.point, budget, CAREFUL._replace(damping=damping))
    in_valley = ROUNDING < best.error < VALLEY and _has_entry_below(best.point, SMALL_ENTRY)
    # Dear steps are not spent on a point that the refinement can finish.
    if in_valley and (newton.small or (newton.pivotable and best.error > UNPIVOTED_NOISE)):
        for schedule in LONG_STEPS:
            best = _descend(newton, best.point, budget, schedule)
            if best.error <= NOISE:
                break
    return best.point


def _descend(newton: Newton, point: Point, budget: Budget | None, schedule: Schedule) -> Polished:
    best, least = _without_noise(newton.program, point)
    quick = schedule.least_damping == UNPIVOTED
    waited, goal = 0, UNPIVOTED_NOISE if quick else NOISE
    moved = np.full(point.x.size, 0.0 if quick else FIRST_MOVE)
    for _ in range(MOST_STEPS):
        # At a tie, an entry that should be 0 still shrinks after the residual is at rounding.
        shrinking = _has_entry_below(best, SHRINKING * moved * (moved > UNPIVOTED_NOISE))
        if least <= goal and not shrinking:
            return Polished(best, least, converged=True)
        patience = schedule.patience if least > NEARLY_DONE else schedule.last_patience
        if waited >= patience or (budget and not budget.remaining):
            break
        try:
            last, point = point, _newton_step(newton, point, schedule)
        except RuntimeError, FloatingPointError:  # a zero pivot, or a step that overflows
            break
        clean, error = _without_noise(newton.program, point)
        waited = 0 if error < PROGRESS * least else waited + 1
        if error < max(least, NOISE):
            best, least, moved = clean, error, np.abs(point.x - last.x)
            if not quick:  # in a valley, the small entries move least
                moved[:] = inf_norm(moved)
    return Polished(best, least, converged=False)


def _newton_step(newton: Newton, point: Point, schedule: Schedule) -> Point:
    primal, dual = newton.program.residuals(point)
    balance = balance_of(point)
    miss = max(inf_norm(primal), balance * inf_norm(dual))
    damping = np.clip(schedule.damping * miss, schedule.least_damping, MOST_DAMPING)
    newton.factor(point, damping, pivoted=damping < UNPIVOTED or schedule.pivoted)
    moved = Point(*map(np.add, point, newton.step(primal, dual), strict=True))
    return complementary(newton.program, moved, balance)


def _has_entry_below(point: Point, size: float | Array) -> bool:
    return bool(np.any((point.x != 0) & (np.abs(point.x) < size)))


def _without_noise(program: Program, point: Point) -> tuple[Point, float]:
    """Round to 0 what only noise keeps from 0, unless that spoils the point; and its error."""
    x, s, z = point
    primal, dual = NOISE * max(inf_norm(x), 1), NOISE * max(inf_norm(z), LEAST_SHARE)
    clean = Point(
        np.where(np.abs(x) > primal, x, 0),
        np.where(program.cones.largest(np.abs(s)) > primal, s, 0),
        np.where(program.cones.largest(np.abs(z)) > dual, z, 0),
    )
    error = estimate(program, clean).error
    if error > NOISE and (unrounded := estimate(program, point).error) < error / SPOILED:
        # Steps are compared by their own error, which the rounding would mask.
        return point if error > NEARLY_DONE else clean, unrounded
    return clean, error
