"""Move a point that nearly meets its constraints until it does, with no regard to the objective.

That gives a bound from a point that is not optimal, and a ray from one that only nearly is a ray.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.budget import Budget
from cvxnorms.checks.membership import entry_sizes, in_cones
from cvxnorms.checks.optimality import primal_allowance
from cvxnorms.checks.residuals import constraint_rows
from cvxnorms.conic.cones import EXP, NONNEG, POWER, PSD, SOC, ZERO, Cones, side_of, triangle, unpack
from cvxnorms.conic.newton import PIVOTED, SMALL, UNPIVOTED, QuasiDefinite
from cvxnorms.conic.program import Point, Program, entry_rows, peak
from cvxnorms.conic.projection import project
from cvxnorms.conic.units import Scaled, admissible
from cvxnorms.inputs import Array

STEPS = 30
# Entries below each of these shares of the largest are tried as zeros, in turn.
CUTOFFS = 0.0, 1e-11, 1e-7, 1e-4


def feasible_pair(scaled: Scaled, point: Point, budget: Budget) -> tuple[Point, Point]:
    """Near a point of the scaled program, a primal and a dual feasible one of the unscaled.

    Where none is found, that half stays as it was.
    """
    program, (x, s, z) = scaled.original, scaled.leave(point)
    curved, units = program.P.diagonal() != 0, np.append(scaled.columns, scaled.rows / scaled.weight)
    both = feasible_near(dual_program(program), np.append(x * curved, z), units, budget)
    x_dual, z = (x, z) if both is None else np.split(both, [x.size])
    x_primal = feasible_near(program, x, scaled.columns, budget)
    return Point(x if x_primal is None else x_primal, s, z), Point(np.where(curved, x_dual, x), s, z)


def feasible_near(program: Program, x: Array, units: Array, budget: Budget) -> Array | None:
    """A feasible point near x, whose entries have these units; None if none is found."""
    shares, tried = np.abs(x) / units, None
    for cutoff in CUTOFFS:
        kept = shares > cutoff * peak(shares)
        if tried is None or (kept != tried).any():
            tried = kept
            try:
                if (found := _reflections(program, x * kept, budget)) is not None:
                    return found
            except (RuntimeError, FloatingPointError):  # a zero pivot, or a step that overflows
                pass
    return None


def dual_program(program: Program) -> Program:
    """The constraints on (x, z) that give a lower bound: Px + q − Aᵀz = 0 and z ∈ K*."""
    cones, (m, n) = program.cones, program.A.shape
    bounded = np.flatnonzero(cones.row_kinds != ZERO)
    inverse = cones.onto_dual()
    inverse.data = 1 / inverse.data
    A = sp.block_array([[program.P, -program.At], [None, inverse.T.tocsr()[bounded]]], format="csr")
    rows = n + bounded.size
    return Program(
        sp.csr_array((n + m, n + m)),
        np.zeros(n + m),
        0.0,
        A,
        np.append(program.q, np.zeros(bounded.size)),
        Cones.join([Cones.linear(ZERO, n), cones.take(cones.kinds != ZERO)]),
        np.arange(rows),
        np.arange(n + m),
    )


def _reflections(program: Program, x: Array, budget: Budget) -> Array | None:
    """Least squares in the relative changes of x, towards each row's reflection in its cone
    (Motzkin & Schoenberg, Canad. J. Math. 1954). A row counts less the deeper it is inside."""
    zero, system, history = np.zeros_like(program.b), QuasiDefinite(), []
    for _ in range(STEPS):
        rows = constraint_rows(program, Point(x, zero, zero))
        if in_cones(program.cones, rows.values, primal_allowance(program, rows)):
            return x
        floor = 1e-16 * program.cones.largest(rows.terms)
        sizes = np.where(floor > 0, np.maximum(rows.terms, floor), 1)
        scaled = Scaled(program, admissible(program.cones, sizes), np.abs(x))
        A, cones, v = scaled.program.A, scaled.program.cones, scaled.enter_rows(rows.values)
        miss = project(cones, v) - v
        history.append(peak(miss))
        if not budget.remaining or (len(history) > 4 and history[-1] > history[-5] / 2):
            return None
        firm = cones.row_kinds == ZERO
        # The push inwards is at least rounding, so that rounding x does not undo it.
        push = cones.largest(np.abs(miss)) + 2e-16 * (cones.largest(np.abs(miss)) > 0)
        target = miss + push * cones.interior
        give = np.where(firm, 0, np.clip(_depths(cones, v), 1e3 * peak(miss), 1) ** 2)
        small = A.nnz < SMALL
        (m, n), least = A.shape, PIVOTED if small else UNPIVOTED
        give = np.where(firm, 0, np.maximum(give, 1e2 * least))
        upper = A.data, A.indices, n + entry_rows(A)
        system.factor(np.append(np.ones(n), -give), np.append(np.zeros(n), -least * firm), upper, small)
        step = system.solve(np.append(np.zeros(n), target))[:n]
        # An entry that the step all but cancels is on its way to 0.
        x = np.where(np.abs(np.sign(x) + step) > 1e-3, x + np.abs(x) * step, 0)
    return None


@np.errstate(all="ignore")
def _depths(cones: Cones, v: Array) -> Array:
    """For each row, about how far inside its cone is."""
    depths = v.copy()
    for rows in cones.batches(SOC):
        depths[rows] = v[rows[:, :1]] - np.linalg.norm(v[rows[:, 1:]], axis=1, keepdims=True)
    for rows in cones.batches(PSD):
        depths[rows] = np.linalg.eigvalsh(unpack(v[rows]))[:, :1]
    for rows in cones.batches(EXP):
        x, y, z = v[rows].T
        depths[rows] = np.minimum(y, z - y * np.exp(x / y))[:, None]
    for rows in cones.batches(POWER):
        (x, y, z), alpha = v[rows].T, cones.exponents[cones.kinds == POWER]
        depths[rows] = (x**alpha * y ** (1 - alpha) - np.abs(z))[:, None]
    return np.nan_to_num(depths)
