"""A lower bound while some blocks of a norm are still left out, and violate the dual point."""

import math
from collections.abc import Sequence

import numpy as np

from cvxnorms.program import Program
from cvxnorms.tolerances import NOISE


def scaled_bound(
    master: Program,
    epigraphs: Sequence[int],
    violations: Sequence[float],
    lower: float,
    curvature: float,
) -> float:
    """The dual objective at θ times the dual point, for a quadratic loss plus norms; else −∞.

    `lower` is its value at θ = 1, and `epigraphs` are the norms' columns. When those carry all the
    linear cost, the multiple is dual feasible as soon as θ·violation ≤ (1 − θ)·cost for each norm.
    """
    costs = master.q[list(epigraphs)]
    if lower == -math.inf or np.count_nonzero(master.q) > np.count_nonzero(costs > 0):
        return -math.inf
    most = min((c / (c + v) for c, v in zip(costs, violations, strict=True) if v), default=1.0)
    slope = lower - master.offset + curvature / 2
    theta = np.clip(slope / curvature, 0, most) if curvature > 0 else most * (slope > 0)
    rounding = NOISE * theta * (abs(slope) + curvature + abs(master.offset))
    return float(master.offset + theta * (slope - theta * curvature / 2) - rounding)
