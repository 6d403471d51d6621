"""Turn a solver's five digits into fourteen, with exact zeros.

Newton's method on the optimality conditions, in the unknowns x and v = s − z (Busseti, Moursi &
Boyd, Comput. Optim. Appl. 2019). Each iterate has s ∈ K, z ∈ K* and s ⊥ z by construction, so
only the two linear residuals remain to be rechecked.
"""

from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.conic.estimates import estimate
from cvxnorms.conic.newton import PIVOTED, UNPIVOTED, Newton, balance_of, complementary
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE

MOST_DAMPING = 1e-5


class Pace(NamedTuple):
    """How steps are damped, and how many may bring no progress: above an error of 1e-11, and below.

    Damping by `caution` times the residual keeps ties and faces of solutions from doing harm.
    """

    caution: float
    least_damping: float
    patience: int
    last_patience: int


class Polished(NamedTuple):
    point: Point
    error: float
    settled: bool


BOLD = Pace(0.1, PIVOTED, 15, 15), Pace(2, PIVOTED, 25, 25)  # the first may overshoot


def polish(newton: Newton, start: Point, budget: Budget, caution: float, tol: float) -> Point:
    """The best complementary point found from `start`, which must be nearly optimal."""
    program, small = newton.program, newton.small
    point = complementary(program, start)
    if not newton.affordable(budget):
        return _without_noise(program, point)[0]
    best = _descend(newton, point, None if small else budget, Pace(caution, UNPIVOTED, 4, 1))
    if small and not best.settled:
        best = _descend(newton, best.point, None, Pace(caution, PIVOTED, 6, 2))
    # An entry of 1e-6 leaves a valley whose slope is 1e-12. Only bold steps get to its end.
    if 1e-15 < best.error < 1e-7 and _has_faint(best.point, 1e-4) and (small or tol < 1e-10):
        for pace in BOLD:
            best = _descend(newton, best.point, budget, pace)
            if best.error <= NOISE:
                break
    return best.point


def _descend(newton: Newton, point: Point, budget: Budget | None, pace: Pace) -> Polished:
    program = newton.program
    best, least = _without_noise(program, point)
    first = pace.least_damping == UNPIVOTED
    waited, goal = 0, 1e-12 if first else NOISE
    moved = np.full(point.x.size, 0.0 if first else 1e-6)
    for _ in range(80):
        # At a tie, an entry that should be 0 still shrinks after the residual is at rounding.
        if least <= goal and not _has_faint(best, 30 * moved * (moved > 1e-12)):
            return Polished(best, least, settled=True)
        patience = pace.patience if least > 1e-11 else pace.last_patience
        if waited >= patience or (budget and not budget.remaining):
            break
        try:
            last, point = point, _newton_step(newton, point, pace)
        except (RuntimeError, FloatingPointError):  # a zero pivot, or a step that overflows
            break
        clean, error = _without_noise(program, point)
        waited = 0 if error < 0.7 * least else waited + 1
        if error < max(least, NOISE):
            best, least, moved = clean, error, np.abs(point.x - last.x)
            if not first:  # in a valley, the faint entries move least
                moved[:] = inf_norm(moved)
    return Polished(best, least, settled=False)


def _has_faint(point: Point, size: float | Array) -> bool:
    return bool(np.any((point.x != 0) & (np.abs(point.x) < size)))


def _without_noise(program: Program, point: Point) -> tuple[Point, float]:
    """Round to 0 what only rounding keeps from 0, unless the recheck objects; and the error."""
    x, s, z = point
    primal, dual = NOISE * max(inf_norm(x), 1), NOISE * max(inf_norm(z), 1e-3)
    clean = Point(
        np.where(np.abs(x) > primal, x, 0),
        np.where(program.cones.largest(np.abs(s)) > primal, s, 0),
        np.where(program.cones.largest(np.abs(z)) > dual, z, 0),
    )
    error = estimate(program, clean).error
    if error > NOISE and (unrounded := estimate(program, point).error) < error / 10:
        # Steps are compared by their own error, which the rounding would mask.
        return point if error > 1e-11 else clean, unrounded
    return clean, error


def _newton_step(newton: Newton, point: Point, pace: Pace) -> Point:
    primal, dual = newton.program.residuals(point)
    balance = balance_of(point)
    miss = max(inf_norm(primal), balance * inf_norm(dual))
    damping = np.clip(pace.caution * miss, pace.least_damping, MOST_DAMPING)
    newton.factor(point, damping, pivoted=damping < UNPIVOTED or pace in BOLD)
    moved = Point(*map(np.add, point, newton.step(primal, dual)))
    return complementary(newton.program, moved, balance)
