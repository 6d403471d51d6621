"""The search for the step of a prox, as in `solving.shrinkage`, and the prox at its last step."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain, pairwise

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.results import Bounds
from cvxnorms.solving.shrinkage import step_line
from cvxnorms.tolerances import NOISE, ROUNDING, SUM_ROUNDING

# The root may be many decades from the first guess when the weights are: these reach 1e180.
GROWTH, MOST_TRIALS = 8.0, 200
# Brent's method may fall back on bisection, from a bracket that starts at 0.
MOST_BRENT_STEPS, NO_ABSOLUTE_TOLERANCE = 500, 1e-300
# A prox this short beside v is within the accuracy promised of any other that is as short.
NEAR_THRESHOLD = 1.001e-8


def search_step(
    size_at: Callable[[float], float], size: float, square: float, penalty: Penalty, budget: Budget
) -> float | None:
    """The step, if one is found. `size_at(t)` is f(prox(v, t)), `size` f(v) and `square` ‖v‖²."""
    radius, slope = step_line(penalty)
    if size <= radius:
        return 0.0

    def excess(t: float) -> float:
        return size_at(t) - radius - slope * t if t else size - radius

    guess = min(square / size, size / slope) if slope else square / size
    trials = chain([0.0], (guess * GROWTH**power for power in range(MOST_TRIALS)))
    return first_root(excess, trials, budget) if guess else 0.0


def first_root(
    function: Callable[[float], float],
    trials: Iterable[float],
    budget: Budget,
    xtol: float = NO_ABSOLUTE_TOLERANCE,
) -> float | None:
    """A root between the first two trials at which the sign changes, by Brent's method."""
    from scipy.optimize import brentq

    @cache
    def timed(point: float) -> float:
        budget.check()
        return function(point)

    for near, far in pairwise(trials):
        if np.sign(timed(near)) * np.sign(timed(far)) <= 0:
            return brentq(timed, near, far, xtol=xtol, rtol=ROUNDING, maxiter=MOST_BRENT_STEPS)
    return None


def vanishing_step(
    u: Array, prox: Callable[[float], Array], norm: Callable[[Array], float]
) -> Bounds:
    """The dual norm of u, as the least step t at which `prox(t)` is 0. The norm must be definite.

    The length of the prox is convex in t, and Newton's method takes t to ⟨u, x⟩/f(x), where x is
    the last prox. Each such t is a lower bound, which x proves.
    """
    lower, witness, x = 0.0, np.zeros_like(u), u
    for _ in range(MOST_TRIALS):
        atom = x / norm(x)
        if not (step := float(np.vdot(u, atom))) > lower:
            break
        lower, witness, upper = step, atom, step * (1 + NOISE)
        if not (x := prox(upper)).any():
            return Bounds(lower, upper, witness)
    return Bounds(lower, math.inf, witness)


def prox_near_threshold(t: float, dual: Bounds) -> Array | None:
    """prox(v, t), if t is near the dual norm of v or past it, where solvers do worst.

    The prox is at most (1 − t/dual)·‖v‖ long, and closer than that to this multiple of the best
    atom.
    """
    if t < dual.upper * (1 - NEAR_THRESHOLD):
        return None
    atom = dual.lower_witness
    if t >= dual.lower * (1 - SUM_ROUNDING):
        return np.zeros_like(atom)
    return (dual.lower - t) / np.vdot(atom, atom) * atom + 0.0
