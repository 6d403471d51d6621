"""What a point proves: bounds on the optimum, and how nearly it meets the optimality conditions.

A feasible x gives an upper bound. A z ∈ K* with Px + q = Aᵀz gives a lower bound, by weak duality.
Each equation must hold to the rounding of its own terms (Oettli & Prager, Numer. Math. 1964).
A larger residual r proves nothing, however small: it moves the bound by rᵀx at the *optimal* x.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, inf_norm, inf_norm_by_label
from cvxnorms.checks.membership import entry_sizes, in_cones, in_dual_cones
from cvxnorms.checks.residuals import Sums, affine, constraint_rows, stationarity_rows
from cvxnorms.cones import NONNEG, ZERO
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING, SUM_ROUNDING

# A gap is relative to the value, or to this share of the value's terms if they cancel to less.
CANCELLATION = 1e-5


class Verdict(NamedTuple):
    """The objective at a point, and the bounds that the point proves; infinite if it proves none.

    `residual` is the worst miss of an optimality condition, relative to that condition's own
    terms. `magnitude` is what the gap is relative to, and `curvature` is xᵀPx.
    """

    value: float
    lower: float
    upper: float
    residual: float
    magnitude: float
    curvature: float

    @property
    def gap(self) -> float:
        return relative_gap(self.lower, self.upper, self.magnitude)

    @property
    def error(self) -> float:
        """The point is optimal to any tolerance from this one up."""
        return max(self.gap, self.residual)


def relative_gap(lower: float, upper: float, magnitude: float) -> float:
    if lower >= upper:
        return 0.0
    return (upper - lower) / magnitude if magnitude else math.inf


@np.errstate(all="ignore")
def judge(program: Program, point: Point, low: Point | None = None) -> Verdict:
    """`low` may hold further digits of the point, which narrow the bounds where terms cancel.

    The bounds need only x and z. The slack s is what the residual compares Ax + b with.
    """
    x, s, z = point
    primal, dual = constraint_rows(program, point, low), stationarity_rows(program, point, low)
    primal_allowed, dual_allowed = primal_allowance(program, primal), ROUNDING * dual.terms
    missed = np.abs(primal.values - s)

    # The objective is ½xᵀ(Px + 2q), which sums each row once, to many digits.
    doubled_slope = affine(2 * program.q, (program.P, x))
    value = float(np.sum(x * doubled_slope.values)) / 2 + program.offset
    if low:
        value += float((doubled_slope.values - program.q) @ low.x)
    own_terms = np.abs(x) @ np.abs(doubled_slope.values) + abs(program.offset)
    if not math.isfinite(value):
        return Verdict(math.inf, -math.inf, math.inf, math.inf, 1.0, 0.0)

    # Each miss that is forgiven is still charged, at the price that the point puts on it.
    lower, upper = -math.inf, math.inf
    feasible = in_cones(program.cones, primal.values, primal_allowed)
    if feasible:
        upper = value + np.abs(z) @ np.minimum(missed, primal_allowed)
        upper += ROUNDING * (own_terms + np.abs(z) @ np.abs(s))
    z_in_cones = in_dual_cones(program.cones, z)
    if z_in_cones and np.all(np.abs(dual.values) <= dual_allowed):
        lower = value - z @ primal.values - np.abs(x) @ np.abs(dual.values)
        lower -= ROUNDING * (own_terms + np.abs(z) @ np.abs(primal.values))

    lower = min(lower, value)
    residual = max(
        _beyond(missed, primal_allowed, primal.terms),
        _beyond(np.abs(dual.values), dual_allowed, dual.terms),
        _misalignment(program, point, primal_allowed),
    )
    if not (z_in_cones and (feasible or in_cones(program.cones, s, primal_allowed))):
        residual = math.inf
    terms = np.abs(x) @ doubled_slope.terms + np.abs(z) @ np.abs(program.b)
    magnitude = max(abs(value), CANCELLATION * terms)
    curvature = x @ (doubled_slope.values - 2 * program.q)
    return Verdict(*map(float, (value, lower, upper, residual, magnitude, curvature)))


def primal_allowance(program: Program, rows: Sums) -> Array:
    """How far each row of Ax + b may miss its cone.

    A `doubtful` constant stands for 0, as 0.3 − 0.1 − 0.2 does, if it is only rounding beside the
    terms of its whole constraint. Other constants are no such terms: 1e20 may stand for infinity.
    """
    constants = np.abs(program.b)
    whole = inf_norm_by_label(program.row_labels, rows.terms - constants)
    noise = constants * (program.doubtful & (constants <= SUM_ROUNDING * whole))
    return ROUNDING * entry_sizes(program.cones, rows.values, rows.terms) + noise + program.b_error


def _beyond(missed: Array, allowed: Array, terms: Array) -> float:
    excess = missed > allowed
    return inf_norm(missed[excess] / np.maximum(terms, missed)[excess])


def _misalignment(program: Program, point: Point, allowed: Array) -> float:
    """The worst cone's sᵀz, relative to its own terms; on a curved cone, the angle that it leaves.

    The gap cannot see this for a part of the problem that is small beside another.
    """
    cones, (_, s, z) = program.cones, point
    if not s.size:
        return 0.0
    products = np.abs(np.add.reduceat(s * z, cones.starts))
    rounding = np.add.reduceat(allowed * entry_sizes(cones, z), cones.starts)
    beyond = products > 4 * rounding  # s and z are both rounded, before and after their units
    shares = np.minimum(ROUNDING * products[beyond] / rounding[beyond], 1)
    return inf_norm(np.where(np.isin(cones.kinds[beyond], (ZERO, NONNEG)), shares, np.sqrt(shares)))
