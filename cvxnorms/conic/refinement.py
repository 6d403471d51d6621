"""Iterative refinement: from small residuals in scaled units to rounding in every row.

The residuals are those of the unscaled program, in extended precision, and the point keeps the
digits that each correction adds. So the error falls for as long as Newton's matrix is roughly
right, however small a row is beside the others.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from cvxnorms.arrays import Array, inf_norm, only_entries, two_sum
from cvxnorms.budget import Budget
from cvxnorms.checks.optimality import Verdict, judge
from cvxnorms.checks.residuals import constraint_rows, stationarity_rows
from cvxnorms.cones import (
    CURVED,
    EXP,
    NONNEG,
    POWER,
    PSD,
    ROTATED,
    SOC,
    ZERO,
    Cones,
    side_of,
    triangle,
)
from cvxnorms.conic.newton import PIVOTED, UNPIVOTED, Newton, balance_of, size_of
from cvxnorms.conic.units import Scaled
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE, ROUNDING

# Each step gains several digits, or else the refinement stops sooner.
STEPS = 8
# A step of more than this share of x is no correction.
LONGEST = 1e-3
# Below this share of the largest, a diagonal entry has less rounding than its whole matrix.
SMALL_ROW = 1e-2


# A point of the unscaled program, and its further digits.
Refined = tuple[Point, Point | None]


class Judged(NamedTuple):
    """A refined point, and what it proves."""

    point: Point
    low: Point | None
    verdict: Verdict


def best_of(program: Program, points: Iterable[Refined], tol: float) -> Judged:
    """The first that is optimal, or else the best."""
    best = None
    for point, low in points:
        found = Judged(point, low, judge(program, point, low))
        if found.verdict.error <= tol:
            return found
        if best is None or _rank(found.verdict) <= _rank(best.verdict):
            best = found
    assert best is not None
    return best


def _rank(verdict: Verdict) -> tuple[float, int, float]:
    return verdict.error, math.isinf(verdict.lower) + math.isinf(verdict.upper), verdict.residual


def refinements(scaled: Scaled, newton: Newton, start: Point, budget: Budget) -> Iterator[Refined]:
    """Of a polished point of the scaled program. The first is mostly enough."""
    if newton.program.q.size and newton.affordable(budget):
        # The polish's last factors come first, since they are free.
        for damping in [None] * newton.factored + [UNPIVOTED] + [PIVOTED] * newton.pivotable:
            with suppress(RuntimeError, FloatingPointError):  # a zero pivot, or an overflow
                if damping:
                    newton.factor(start, damping, pivoted=damping < UNPIVOTED)
                yield from _corrected(scaled, newton, start)
                # This mends membership at some cost in complementarity, so it comes second.
                lifted = Point(start.x, *(_lifted(newton.program.cones, v) for v in start[1:]))
                if not all(map(np.array_equal, lifted, start, strict=True)):
                    yield from _corrected(scaled, newton, lifted)
            if not budget.remaining:
                break
    yield _onto_cones(scaled, scaled.leave(start)), None


def _corrected(scaled: Scaled, newton: Newton, start: Point) -> Iterator[Refined]:
    """Steps with one matrix. They follow the tangents, which a short step leaves by its square."""
    program, balance = scaled.original, balance_of(start)
    cones, point = program.cones, _onto_cones(scaled, scaled.leave(start))
    low, size, last = Point(*map(np.zeros_like, point)), size_of(start), math.inf
    active = (cones.largest(np.abs(point.z)) > 0) | (cones.row_kinds == ZERO)
    for _ in range(STEPS):
        primal = constraint_rows(program, point, low).values - point.s - low.s
        dual = stationarity_rows(program, point, low).values
        step = newton.step(scaled.enter_rows(primal), scaled.enter_gradient(dual))
        length = max(inf_norm(step.x), inf_norm(step.s), balance * inf_norm(step.z))
        step = scaled.leave(step._replace(z=step.z * active))
        sums = map(two_sum, point, map(np.add, low, step, strict=True), strict=True)
        point, low = (Point(*part) for part in zip(*sums, strict=True))
        # A step is wrong by less than its own length, so that much may be all there is of an entry.
        for noise in sorted({NOISE * size, min(length, NOISE * size)}, reverse=True):
            yield _without_noise(scaled, point, low, noise, noise / balance)
        if length > min(last / 2, LONGEST * size):
            return
        last = length


def _lifted(cones: Cones, v: Array) -> Array:
    """Scaled v, with the small diagonal entries of each matrix raised by a projection's error.

    That error is normwise. In a small row it would exceed the rounding that the judge allows.
    """
    v = v.copy()
    for rows in cones.batches(PSD):
        i, j, _ = triangle(side_of(rows.shape[1]))
        heights = v[diagonal := rows[:, i == j]]
        highest = heights.max(axis=1, keepdims=True)
        small = (NOISE * highest < heights) & (heights < SMALL_ROW * highest)
        v[diagonal] += small * ROUNDING * highest
    return v


def _without_noise(
    scaled: Scaled, point: Point, low: Point | None, primal: float, dual: float
) -> Refined:
    """With exact zeros for the entries below these sizes in scaled units."""
    limits = primal * scaled.reach, primal / scaled.rows, dual * scaled.rows / scaled.weight
    kept = [np.abs(v) > limit for v, limit in zip(point, limits, strict=True)]
    clean = _onto_cones(
        scaled, Point(*(np.where(k, v, 0.0) for k, v in zip(kept, point, strict=True)))
    )
    clean = clean._replace(x=_substituted(scaled, clean, primal))
    return clean, low and Point(*(v * (a == b) for v, a, b in zip(low, clean, point, strict=True)))


def _substituted(scaled: Scaled, point: Point, limit: float) -> Array:
    """x, with each negligible entry read from its own row of a curved cone or a tight bound."""
    program, x = scaled.original, point.x.copy()
    A, b, kinds = program.A, program.b, program.cones.row_kinds
    curved, tight = (kinds > NONNEG) & (b == 0), (kinds == NONNEG) & (point.z > 0)
    telling = np.where(point.s != 0, curved, tight & (b != 0))
    rows = np.flatnonzero((np.diff(A.indptr) == 1) & telling)
    columns, slopes = only_entries(A, rows)
    values = (point.s - b)[rows] / slopes
    small = np.abs(values - x[columns]) <= 2 * limit * scaled.reach[columns]
    small &= np.abs(values - x[columns]) > ROUNDING / 2 * np.abs(values)
    x[columns[small]] = values[small]
    return x


def _onto_cones(scaled: Scaled, point: Point) -> Point:
    cones = scaled.original.cones
    s = _raised(cones, point.s, scaled.rows)
    z = point.z
    if not cones.present.isdisjoint(CURVED):
        z = cones.onto_dual() @ _raised(cones, cones.from_dual(z), 1 / scaled.rows)
    else:
        z = _raised(cones, z, 1 / scaled.rows)
    return Point(point.x, s, z)


@np.errstate(all="ignore")
def _raised(cones: Cones, v: Array, units: Array) -> Array:
    """v, with the entry that bounds each cone raised to where the others put it.

    A projection's errors are normwise, and may be all there is of such an entry.
    """
    v = np.where(cones.row_kinds == NONNEG, np.maximum(v, 0), v)
    for rows in cones.batches(SOC):
        v[rows[:, 0]] = np.maximum(v[rows[:, 0]], np.linalg.norm(v[rows[:, 1:]], axis=1))
    for rows in cones.batches(ROTATED):
        factors = rows[:, :2]
        smaller, larger = np.take_along_axis(factors, np.argsort((v * units)[factors]), 1).T
        least = np.sum(v[rows[:, 2:]] ** 2, axis=1) / (2 * v[larger])
        v[smaller] = np.maximum(v[smaller], np.where(v[larger] > 0, least, 0))
    for rows in cones.batches(EXP):
        x, y, z = rows.T
        v[y], v[z] = np.maximum(v[y], 0), np.maximum(v[z], 0)
        steep = (v[y] > 0) & (v[x] < v[y] * np.log(units[y] / units[z]))
        v[z] = np.where(
            steep, np.maximum(v[z], v[y] * np.exp(v[x] / v[y]) + np.finfo(float).tiny), v[z]
        )
        v[x] = np.where(
            steep | (v[z] == 0) & (v[y] > 0), v[x], np.minimum(v[x], -rel_entr(v[y], v[z]))
        )
    for rows in cones.batches(POWER):
        (x, y, z), alpha = rows.T, cones.exponents[cones.kinds == POWER]
        v[x], v[y] = np.maximum(v[x], 0), np.maximum(v[y], 0)
        first = v[x] * units[x] < v[y] * units[y]
        smaller, larger, power = (
            np.where(first, x, y),
            np.where(first, y, x),
            np.where(first, alpha, 1 - alpha),
        )
        least = (np.abs(v[z]) / v[larger] ** (1 - power)) ** (1 / power)
        v[smaller] = np.maximum(v[smaller], np.where(v[larger] > 0, least, 0))
    return v
