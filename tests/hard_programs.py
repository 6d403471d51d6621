"""Random problems that are ill-conditioned, badly scaled or on the edge, with exact answers.

`python tests/hard_programs.py 0 10000` runs those seeds, and names of kinds after them run only
those kinds. The test suite runs the first few.
"""

import math
import sys
from collections import Counter, defaultdict
from contextlib import suppress

import cvxpy as cp
import numpy as np
from references import (
    DUAL_NORM,
    PLANTED,
    ROUNDING,
    FalseClaim,
    Known,
    check,
    floats,
    is_certified,
    lasso,
    poisson,
    precise,
    rational,
    singletons_norm,
    squares_sensitivity,
    together,
    triple,
)

MILD = 2  # a design of condition number up to 2**MILD leaves a planted x well conditioned
SEVERE = 40  # 2**40 is 1e12
APART = 27  # 2**27 is 1e8


class Redraw(Exception):
    """The draw has no exact answer to check, as when a datum needs more bits than a float has."""


def exactly(fractions):
    if np.any(rational(floats(fractions)) != fractions):
        raise Redraw
    return floats(fractions)


def product(A, x):
    """Ax in fractions, skipping the zeros of A."""
    x = rational(x)
    return np.array([rational(row[row != 0]) @ x[row != 0] for row in A])


def pick(rng, *options):
    return options[rng.integers(len(options))]


def integers(rng, size):
    """Small ones, none of them 0."""
    return rng.integers(1, 6, size) * rng.choice([-1.0, 1.0], size)


def units(rng, size=None):
    """Powers of two, which rescale without rounding. Half the time they are all 1."""
    return 2.0 ** (pick(rng, 0, 1) * (rng.integers(APART + 1, size=size) - APART // 2))


def conditioning(rng):
    """The base-2 logarithm of a condition number."""
    return int(rng.integers(pick(rng, MILD, SEVERE) + 1))


def rotation(rng, n):
    """An orthogonal matrix of quarters: a product of two reflections, for n ≥ 4."""
    vectors = (rng.permutation(np.pad(rng.choice([-1.0, 1.0], 4), (0, n - 4))) for _ in range(2))
    return np.matmul(*(np.eye(n) - np.outer(v, v) / 2 for v in vectors))


def design(rng, n, bits):
    """A square matrix of condition number 2**bits, and its inverse."""
    left, right = rotation(rng, n), rotation(rng, n)
    values = 2.0 ** -np.round(np.linspace(0, bits, n))
    return left * values @ right, right.T / values @ left.T


# Regressions, solved in fractions or in mpmath.


def any_lasso(rng, A, y, intercept):
    lam = pick(rng, 0.0, 1.0, 10 ** rng.uniform(-9, 2))
    offset = pick(rng, 0, 0, 1e4, 1e8) if intercept else 0
    return lasso(A, y + offset, lam, intercept, pick(rng, cp.norm1, singletons_norm))


def trend(rng):
    """Powers of a year, which are uncentred and nearly collinear."""
    steps, degree = np.arange(float(rng.integers(8, 25))), rng.integers(2, 5)
    start = pick(rng, 0, 30, 100) if degree == 4 else pick(rng, 0, 100, 1900, 2000)
    A, intercept = np.vander(start + steps, degree + 1, increasing=True), pick(rng, False, True)
    y = 100 + 10 * np.sin(steps / rng.uniform(2, 6)) + rng.normal(size=steps.size)
    return any_lasso(rng, A[:, int(intercept) :], y, intercept)


def uncentred(rng):
    """Columns such as timestamps, whose means are up to 1e9 times their spreads."""
    X = rng.normal(size=(15, 3))
    A = (X + 10 ** rng.uniform(0, 9, 3)) * 10 ** rng.uniform(-2, 2, 3)
    return any_lasso(rng, A, X @ rng.normal(size=3) + rng.normal(size=15), intercept=True)


def collinear(rng):
    left, _, right = np.linalg.svd(rng.normal(size=(12, 4)), full_matrices=False)
    A = left * np.logspace(0, -rng.uniform(0, 12), 4) @ right * units(rng, 4)
    y = left @ rng.normal(size=4) + pick(rng, 1, 1e-3) * rng.normal(size=12)
    return any_lasso(rng, A, y, intercept=False)


def counts(rng):
    return poisson(rng, 16, 4, 10 ** rng.uniform(3, 8))


# Closed forms.


def box(rng):
    """A separable QP or LP, on bounds from 1e-30 to 1e20."""
    x, curvature = cp.Variable(4), units(rng, 4) * pick(rng, 0, 1, rng.integers(2, size=4))
    c = rng.normal(size=4) * units(rng, 4)
    low = rng.choice([-1, 1], 4) * 10.0 ** rng.choice([-30, -16, -11, -9, -1], 4)
    high = 10.0 ** rng.choice([0, 1, 6, 12, 20], 4)
    objective = cp.Minimize((curvature @ cp.square(x) / 2 if curvature.any() else 0) - c @ x)
    constraints = [low <= x, x <= high]
    c, curvature, low, high = map(rational, (c, curvature, low, high))
    free = [ci / di if di else ci * math.inf for ci, di in zip(c, curvature, strict=True)]
    best = np.clip(np.array(free, object), low, high)
    optimum, terms = (curvature * best / 2 - c) @ best, (abs(curvature * best) + abs(c)) @ abs(best)
    # An entry on a tiny floor, or more than 1e8 below the largest, counts as 0.
    sizeable = np.flatnonzero(abs(best) > 1e-8 * max(*abs(best), 1))
    parts = tuple((x[i], float(best[i])) for i in sizeable)
    return Known(objective, constraints, optimum, 2 * ROUNDING * terms, parts)


def noise(rng):
    """Equations round a cycle, and floors, with rounding noise where 0 was meant."""
    x, target = cp.Variable(6), rng.normal(size=6)
    best = np.array([0, 0, 0, *rng.integers(1, 6, 3)], float)
    rows = np.roll(np.eye(6), 1, axis=1) - np.eye(6)
    rows = np.vstack([rows, np.eye(6)[: pick(rng, 1, 3)]])
    right, floor = rows @ best, 1e-16 * rng.uniform(-1, 1, 6) * pick(rng, 0, 1)
    right = np.where(right, right, 1e-16 * rng.uniform(-1, 1, right.size))
    size, value = pick(rng, (0, 0), (singletons_norm(x), best.sum()))
    objective = cp.Minimize(cp.sum_squares(x - target) + size)
    optimum = np.sum((rational(best) - rational(target)) ** 2) + int(value)
    # The answer is that of the problem meant, so each entry of x may move by the noise as well.
    terms = (2 * np.abs(best - target) + 1) @ (np.abs(target) + best + best.max())
    return Known(
        objective, [rows @ x == right, x >= floor], optimum, ROUNDING * terms, ((x, best),)
    )


def chain(rng):
    """Each entry bounds the next, so that small data have an answer of up to 1e14."""
    n = int(rng.integers(4, 25))
    x, ratios = cp.Variable(n), 10 ** (rng.uniform(1, 14) * rng.dirichlet(np.ones(n - 1)))
    best = np.cumprod(rational([1, *ratios]))
    parts, steps = tuple(zip(x, floats(best), strict=True)), x[1:] - cp.multiply(ratios, x[:-1])
    slack = 2 * n * ROUNDING * best.sum()
    if pick(rng, False, True):
        return Known(cp.Maximize(x[-1]), [x[0] <= 1, steps <= 0], best[-1], slack, parts)
    size = pick(rng, cp.sum, cp.norm1, singletons_norm)(x)
    return Known(cp.Minimize(size), [x[0] >= 1, steps >= 0], best.sum(), slack, parts)


def logarithm(rng):
    """min Σxᵢ with log xᵢ ≥ aᵢ, for answers from 1e-13 to 1e13 that are up to 1e8 apart."""
    x, levels = cp.Variable(3), rng.uniform(-21, 21) + rng.uniform(-9, 9, 3)
    best = np.array([precise.exp(level) for level in levels])
    slack, parts = ROUNDING * best @ (2 + np.abs(levels)), tuple(zip(x, floats(best), strict=True))
    return Known(cp.Minimize(cp.sum(x)), [cp.log(x) >= levels], best.sum(), slack, parts)


# Cone programs. Each cone gives a point s, a dual point z with ⟨s, z⟩ = 0, and its constraint.


def orthant(rng):
    return np.zeros(2), np.abs(integers(rng, 2)), lambda s: s >= 0


def second_order_cone(rng):
    v = triple(rng, 3)
    return np.append(3, v), np.append(3, -v), lambda s: cp.SOC(s[0], s[1:])


def exponential_cone(rng):
    s, z = rng.integers(1, 6, (2, 1)) * np.array([[0.0, 1, 1], [-1, -1, 1]])
    return s, z, lambda s: cp.ExpCone(s[0], s[1], s[2])


def semidefinite_cone(rng):
    """The entries are (S₀₀, S₀₁, S₁₁), of matrices with rank one."""
    a, b = integers(rng, 2)
    s, z = np.array([a * a, a * b, b * b]), np.array([b * b, -2 * a * b, a * a])
    return s, z, lambda s: cp.bmat([[s[0], s[1]], [s[1], s[2]]]) >> 0


def cone_program(rng, cones, curved, unit=1.0):
    """min cᵀx, plus ½‖x‖² if `curved`, with Ax + b in the cones. Each row and column has a unit."""
    points, duals, members = zip(*(cone(rng) for cone in cones), strict=True)
    s, z, bits = np.concatenate(points), np.concatenate(duals), conditioning(rng)
    best, (A, inverse) = integers(rng, s.size), design(rng, s.size, bits)
    if bits > MILD and not curved and pick(rng, False, True):
        best = inverse @ best  # far along a valley that is nearly flat
    b = exactly(rational(s) - product(A, best))
    c = exactly(product(A.T, z) - curved * rational(best))
    columns = unit * units(rng, s.size)
    x = cp.Variable(s.size)
    ends = np.cumsum([point.size for point in points])[:-1]
    constraints = []
    for rows, point, member in zip(np.split(np.arange(s.size), ends), points, members, strict=True):
        row_unit = units(rng)
        image = row_unit * A[rows] / columns @ x + row_unit * b[rows]
        constraints.append(member(image))
        if point.any() and not curved:
            # The whole ray through s is optimal, until this picks one point of it.
            constraints.append(image[-1] == row_unit * point[-1])
    # Rows that are slack, some by far.
    G, room = integers(rng, (2, s.size)), np.abs(best).max() * 10.0 ** rng.choice([0, 0, 6, 12], 2)
    constraints.append(G / columns @ x <= G @ best + room)

    objective = c / columns @ x + (cp.sum_squares(x / columns) / 2 if curved else 0)
    optimum = (rational(c) + rational(curved * best / 2)) @ rational(best)
    terms = np.abs(z) @ (np.abs(A) @ np.abs(best) + np.abs(b)) + np.abs(c) @ np.abs(best)
    # Rounding turns s and z by up to this angle, which costs its square where there is curvature.
    angle = ROUNDING * 2.0**bits * s.size if curved or s.any() else 0
    terms += curved * best @ best
    slack = ROUNDING * terms + angle**2 * (terms if curved else np.abs(z) @ np.abs(s))
    parts = tuple(zip(x, columns * best, strict=True)) if bits <= MILD else ()
    weight = int(unit) ** pick(rng, 0, 1, 2)
    objective = cp.Minimize(float(weight) * objective)
    return Known(objective, constraints, weight * optimum, weight * slack, parts)


def linear(rng, unit=1.0):
    return cone_program(rng, [orthant] * 3, False, unit)


def quadratic(rng, unit=1.0):
    return cone_program(rng, [orthant] * 3, True, unit)


def second_order(rng, unit=1.0):
    return cone_program(rng, [second_order_cone] * 2 + [orthant], pick(rng, False, True), unit)


def exponential(rng, unit=1.0):
    return cone_program(rng, [exponential_cone] * 2 + [orthant], pick(rng, False, True), unit)


def semidefinite(rng, unit=1.0):
    return cone_program(rng, [semidefinite_cone] * 2 + [orthant], pick(rng, False, True), unit)


CONE_PROGRAMS = linear, quadratic, second_order, exponential, semidefinite


# The norms of this library.


def any_norm(rng):
    return pick(rng, *PLANTED.values())(rng)


def regression(rng, as_ball, unit):
    """Least squares with a norm, where Aᵀ(y − Ax) is a multiple of the planted subgradient."""
    planted, bits = any_norm(rng), conditioning(rng)
    A, inverse = design(rng, planted.u.size, bits)
    weight = unit * 2.0 ** -rng.integers(bits // 2, bits + 4)
    best, u = unit * planted.x.ravel(), weight * planted.u.ravel()
    residual = inverse.T @ u
    y = exactly(product(A, best) + rational(residual))
    if np.any(product(A.T, residual) != rational(u)):
        raise Redraw
    x, lam, radius = cp.Variable(planted.u.shape), weight * DUAL_NORM, unit * planted.value
    loss, optimum = (
        cp.sum_squares(A @ cp.vec(x, order="C") - y) / 2,
        sum(rational(residual) ** 2) / 2,
    )
    slack, _ = squares_sensitivity(A, y, best, residual, inverse @ inverse.T)
    slack += 2 * ROUNDING * weight * unit * planted.terms
    parts = ((x, unit * planted.x),) if bits <= MILD else ()
    if as_ball:
        return Known(cp.Minimize(loss), [planted.norm(x) <= radius], optimum, slack, parts)
    objective = cp.Minimize(loss + lam * planted.norm(x))
    return Known(objective, [], optimum + rational(lam * radius), slack, parts)


def penalty(rng, unit=1.0):
    return regression(rng, False, unit)


def ball(rng, unit=1.0):
    return regression(rng, True, unit)


# Problems made from those above.


def two_scales(rng):
    """Two problems whose variables are up to 1e8 apart, perhaps joined by a row that is slack."""
    kinds = penalty, ball, pick(rng, *CONE_PROGRAMS)
    first, second = pick(rng, *kinds)(rng), pick(rng, *kinds)(rng, 2.0 ** rng.integers(APART + 1))
    if not (first.parts and second.parts):
        raise Redraw
    known = together(first, second)
    total = sum(cp.sum(part) for part, _ in known.parts)
    link = total <= 2 * sum(np.abs(value).sum() for _, value in known.parts)
    return known._replace(constraints=known.constraints + pick(rng, [], [link]))


def constant(rng):
    """A constant of up to 1e14 in the objective, which must not excuse a wrong x."""
    known = pick(rng, penalty, ball, pick(rng, *CONE_PROGRAMS))(rng)
    shift = pick(rng, -1, 1) * 10 ** int(rng.integers(4, 15))
    return known._replace(
        objective=cp.Minimize(known.objective.expr + float(shift)),
        optimum=known.optimum + shift,
        slack=known.slack + ROUNDING * abs(shift),
    )


def barely_feasible(rng):
    """A cap on the objective, just over or just under the optimum."""
    known = pick(rng, penalty, ball, pick(rng, *CONE_PROGRAMS))(rng)
    margin = float(known.slack) * 10 ** rng.uniform(3, 12) * pick(rng, -1, 1)
    constraints = [*known.constraints, known.objective.expr <= float(known.optimum) + margin]
    if margin < 0:
        return Known(known.objective, constraints, math.inf)
    return known._replace(constraints=constraints)


def barely_touching(rng):
    """A norm's ball, and a half-space that just meets it or just misses it."""
    planted, margin = any_norm(rng), 2.0 ** -rng.integers(10, SEVERE + 1) * pick(rng, -1, 1)
    x, unit = cp.Variable(planted.u.shape), float(units(rng))
    size, radius = planted.norm(x), unit * planted.value
    constraints = [cp.vdot(planted.u, x) >= DUAL_NORM * radius, size <= radius * (1 + margin)]
    if margin < 0:
        return Known(cp.Minimize(size), constraints, math.inf)
    return Known(cp.Minimize(size), constraints, radius, ROUNDING * unit * planted.terms)


def barely_bounded(rng):
    """λ·f(x − a) − ⟨u, x⟩, with λ just over or just under the dual norm of u."""
    planted, margin = any_norm(rng), 2.0 ** -rng.integers(10, SEVERE + 1) * pick(rng, -1, 1)
    x, unit = cp.Variable(planted.u.shape), float(units(rng))
    size = planted.norm(x - unit * planted.x)
    objective = cp.Minimize(DUAL_NORM * (1 + margin) * size - cp.vdot(planted.u, x))
    if margin < 0:
        return Known(objective, [], -math.inf)
    optimum = -unit * DUAL_NORM * planted.value
    return Known(objective, [], optimum, 2 * ROUNDING * unit * planted.terms)


def barely_bounded_linear(rng):
    """An LP on a cone with its vertex at a, whose cost just rises or just falls along one edge."""
    (A, _), vertex, z = design(rng, 5, MILD), integers(rng, 5), np.abs(integers(rng, 5))
    z[0] = 2.0 ** -rng.integers(10, SEVERE - 4) * pick(rng, -1, 1)
    x, c, columns = cp.Variable(5), exactly(product(A.T, z)), units(rng, 5)
    objective, constraints = cp.Minimize(c / columns @ x), [A / columns @ x >= A @ vertex]
    if z[0] < 0:
        return Known(objective, constraints, -math.inf)
    terms = np.abs(z) @ np.abs(A) @ np.abs(vertex)
    return Known(objective, constraints, rational(c) @ rational(vertex), 3 * ROUNDING * terms)


KINDS = [
    *(trend, uncentred, collinear, counts, box, noise, chain, logarithm, *CONE_PROGRAMS),
    *(penalty, ball, two_scales, constant),
    *(barely_feasible, barely_touching, barely_bounded, barely_bounded_linear),
]
VERDICTS = "certified", "uncertified", "WRONG", "RAISED"


def kind_of(seed):
    return KINDS[seed % len(KINDS)]


def draw(seed):
    rng = np.random.default_rng(seed)
    while True:
        with suppress(Redraw):
            return kind_of(seed)(rng)


def verdict_on(seed):
    """One of VERDICTS, and the reason for it."""
    known = draw(seed)
    try:
        status = check(known)
    except FalseClaim as error:
        return "WRONG", str(error)
    except Exception as error:
        return "RAISED", f"{type(error).__name__}: {error!s:.60}"
    return "certified" if is_certified(status) else "uncertified", status


def main(start, stop, *names):
    tallies = defaultdict(Counter)
    for seed in range(int(start), int(stop)):
        name = kind_of(seed).__name__
        if name in names or not names:
            verdict, reason = verdict_on(seed)
            tallies[name][verdict] += 1
            if verdict != "certified":
                print(seed, name, verdict, reason, flush=True)
    tallies["all"] = total = sum(tallies.values(), Counter())
    print(" " * 22, *(f"{verdict:>11}" for verdict in VERDICTS))
    for name, tally in tallies.items():
        print(f"{name:22}", *(f"{tally[verdict]:11}" for verdict in VERDICTS))
    return total["WRONG"] + total["RAISED"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
