"""Proposals for rays that show a program infeasible (z) or unbounded (x)."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import entry_rows, inf_norm, inf_norms
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, ZERO, Cones
from cvxnorms.conic.backends import Request, run_clarabel
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED
from cvxnorms.conic.feasibility import dual_program, feasible_near
from cvxnorms.conic.newton import Newton
from cvxnorms.conic.polish import polish
from cvxnorms.conic.projection import project, split
from cvxnorms.conic.refinement import best_of, refinements
from cvxnorms.conic.scaling import as_given
from cvxnorms.conic.units import Scaled
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE

# An entry of a solver's ray that is below this share of the largest stands for 0.
RAY_NOISE = 10 * NOISE


def cleaned_ray(program: Program, claim: str, point: Point) -> tuple[Point, float]:
    """A solver's ray with its noise at 0, and what it misses by over what it gains."""
    x, s, z = map(np.zeros_like, point)
    if claim == UNBOUNDED:
        x = point.x / (inf_norm(point.x) or 1)
        x[np.abs(x) < RAY_NOISE] = 0
        s = project(program.cones, program.A @ x)
        miss, gain = max(inf_norm(program.A @ x - s), inf_norm(program.P @ x)), -program.q @ x
    else:
        z = split(program.cones, -point.z)[1]
        z = np.where(
            program.cones.largest(np.abs(z)) > RAY_NOISE * inf_norm(z), z / (inf_norm(z) or 1), 0
        )
        miss, gain = inf_norm(program.At @ z), -program.b @ z
    return Point(x, s, z), float(miss / gain) if gain > NOISE else math.inf


def exact_ray(scaled: Scaled, claim: str, point: Point, budget: Budget) -> Point | None:
    """Near a solver's ray, one that holds to rounding in the unscaled program."""
    program, (x, s, z) = scaled.original, map(np.zeros_like, point)
    if claim == UNBOUNDED:
        found = feasible_near(_directions(program), scaled.leave(point).x, scaled.columns, budget)
        return None if found is None else Point(found, s, z)
    z = scaled.leave(point._replace(z=split(scaled.program.cones, -point.z)[1])).z
    homogeneous = dual_program(replace(program, P=program.P * 0, q=program.q * 0))
    found = feasible_near(homogeneous, np.append(x, z), np.append(x + 1, scaled.rows), budget)
    return None if found is None else Point(x, s, found[x.size :])


def beyond_ray(program: Program, claim: str, ray: Point) -> Point | None:
    """How large the solution may be, if a solver took it for a ray."""
    A, b = program.A, program.b
    if claim == INFEASIBLE:
        # No entry of x can make up for bᵀz < 0 unless it is about this large.
        prices = inf_norms(A.indices, A.data * ray.z[entry_rows(A)], A.shape[1])
        sizes = abs(b @ ray.z) / np.maximum(prices, NOISE * inf_norm(prices) or 1)
        return ray._replace(x=sizes, z=0 * ray.z)
    falls = -(A @ ray.x)
    blocking = (program.cones.row_kinds == NONNEG) & (falls > 0) & (b > 0)
    return ray._replace(x=ray.x * np.max(b[blocking] / falls[blocking])) if blocking.any() else None


def least_violation(program: Program, budget: Budget) -> tuple[str, Point | None]:
    """Phase I: min τ such that Ax + b + τe ∈ K, for e inside K. If τ > 0, its dual point is a ray.

    Unlike the program itself, it is well posed when the constraints are only just inconsistent.
    """
    (m, n), column = program.A.shape, np.append(program.cones.interior, 1)[:, None]
    relaxed = Program(
        sp.csr_array((n + 1, n + 1)),
        np.eye(1, n + 1, n)[0],
        0.0,
        sp.hstack([sp.vstack([program.A, sp.csr_array((1, n))]), sp.csr_array(column)], "csr"),
        np.append(program.b, 1),
        Cones.join([program.cones, Cones.linear(NONNEG, 1)]),
        np.arange(m + 1),
        np.arange(n + 1),
    )
    found = _minimiser(relaxed, budget)
    if found is None or found.x[n] <= 0:
        return OPTIMAL, None
    return INFEASIBLE, Point(found.x[:n], found.s[:m], found.z[:m])


def steepest_descent(program: Program, budget: Budget) -> tuple[str, Point | None]:
    """Phase I for the dual: min qᵀx over the directions with eᵀAx = 1."""
    directions, zero = _directions(program), np.zeros_like(program.b)
    section = Program(
        program.P * 0,
        program.q,
        0.0,
        sp.vstack([directions.A, sp.csr_array([program.cones.interior @ program.A])], "csr"),
        np.append(directions.b, -1),
        Cones.join([directions.cones, Cones.linear(ZERO, 1)]),
        np.arange(directions.b.size + 1),
        program.column_labels,
    )
    found = _minimiser(section, budget)
    if found is None or program.q @ found.x >= 0:
        return OPTIMAL, None
    return UNBOUNDED, Point(found.x, zero, zero)


def _directions(program: Program) -> Program:
    """The constraints Px = 0 and Ax ∈ K."""
    A = sp.vstack([program.P, program.A], "csr")
    cones = Cones.join([Cones.linear(ZERO, program.q.size), program.cones])
    return replace(
        program,
        A=A,
        b=np.zeros(A.shape[0]),
        cones=cones,
        row_labels=np.arange(A.shape[0]),
        b_error=0.0,
    )


def _minimiser(program: Program, budget: Budget) -> Point | None:
    claim, point = run_clarabel(program, Request(NOISE), budget.remaining, None)
    if claim != OPTIMAL or point is None:
        return None
    newton = Newton(program)
    polished = polish(newton, point, budget)
    return best_of(program, refinements(as_given(program), newton, polished, budget), NOISE).point
