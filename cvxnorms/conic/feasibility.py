"""Move a point that nearly meets its constraints until it does, with no regard to the objective.

That gives a bound from a point that is not optimal, and a ray from one that only nearly is a ray.
"""

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, entry_rows, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.checks.membership import in_cones
from cvxnorms.checks.optimality import primal_allowance
from cvxnorms.checks.residuals import constraint_rows
from cvxnorms.cones import EXP, POWER, PSD, SOC, ZERO, Cones, triangle, unpack
from cvxnorms.conic.newton import PIVOTED, UNPIVOTED, QuasiDefinite, can_pivot
from cvxnorms.conic.projection import project
from cvxnorms.conic.units import Scaled, admissible
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING

# A step can mend only the rows that it sees violated, so several may be needed.
STEPS = 30
# The search gives up if this many steps do not halve the violation.
PATIENCE = 4
# An entry that a step cancels to this share of itself is on its way to 0.
CANCELLED = 1e-3
# A violated row is pushed this far inside, so that rounding x does not undo the step.
LEAST_PUSH = ROUNDING / 4
# An inequality may move more freely than an equation: by this multiple of the damping, at least.
LEAST_ROOM = 100
# PSD cones of one size get a dense weight each, if those have at most this many entries.
MOST_DENSE_ENTRIES = 1_000_000
# Entries below each of these shares of the largest are tried as zeros, in turn.
CUTOFFS = 0.0, 1e-11, 1e-7, 1e-4


def feasible_pair(scaled: Scaled, point: Point, budget: Budget) -> tuple[Point, Point]:
    """Near a point of the scaled program, a primal and a dual feasible one of the unscaled.

    Where none is found, that half stays as it was.
    """
    program, (x, s, z) = scaled.original, scaled.leave(point)
    curved, units = (
        program.P.diagonal() != 0,
        np.append(scaled.columns, scaled.rows / scaled.weight),
    )
    both = feasible_near(dual_program(program), np.append(x * curved, z), units, budget)
    x_dual, z = (x, z) if both is None else np.split(both, [x.size])
    x_primal = feasible_near(program, x, scaled.columns, budget)
    return Point(x if x_primal is None else x_primal, s, z), Point(
        np.where(curved, x_dual, x), s, z
    )


def feasible_near(program: Program, x: Array, units: Array, budget: Budget) -> Array | None:
    """A feasible point near x, whose entries have these units; None if none is found."""
    shares, tried = np.abs(x) / units, None
    for cutoff in CUTOFFS:
        kept = shares > cutoff * inf_norm(shares)
        if tried is None or (kept != tried).any():
            tried = kept
            try:
                if (found := _reflections(program, x * kept, budget)) is not None:
                    return found
            except RuntimeError, FloatingPointError:  # a zero pivot, or a step that overflows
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
    zero, system, misses = np.zeros_like(program.b), QuasiDefinite(), []
    (m, n), pivoted = program.A.shape, can_pivot(program, patient=True)
    damping = PIVOTED if pivoted else UNPIVOTED
    for _ in range(STEPS):
        rows = constraint_rows(program, Point(x, zero, zero))
        if in_cones(program.cones, rows.values, primal_allowance(program, rows)):
            return x
        floor = ROUNDING * program.cones.largest(rows.terms)
        sizes = np.where(floor > 0, np.maximum(rows.terms, floor), 1)
        scaled = Scaled(program, admissible(program.cones, sizes), np.abs(x))
        A, cones, v = scaled.program.A, scaled.program.cones, scaled.enter_rows(rows.values)
        miss = project(cones, v) - v
        misses.append(inf_norm(miss))
        if not budget.remaining or (
            len(misses) > PATIENCE and misses[-1] > misses[-1 - PATIENCE] / 2
        ):
            return None
        push = cones.largest(np.abs(miss))
        target = miss + np.where(push, push + LEAST_PUSH, 0) * cones.interior
        room = sp.coo_array(_room(cones, v, max(misses[-1], (LEAST_ROOM * damping) ** 0.5)))
        above = room.row < room.col
        upper = (
            np.append(A.data, -room.data[above]),
            np.append(A.indices, n + room.row[above]),
            n + np.append(entry_rows(A), room.col[above]),
        )
        diagonal = np.append(np.ones(n), -room.diagonal())
        system.factor(diagonal, np.repeat([0, -damping], [n, m]), upper, pivoted)
        step = system.solve(np.append(np.zeros(n), target))[:n]
        x = np.where(np.abs(np.sign(x) + step) > CANCELLED, x + np.abs(x) * step, 0)
    return None


@np.errstate(all="ignore")
def _room(cones: Cones, v: Array, least: float) -> sp.csr_array:
    """The square of how far each row may move, as in the inverse Hessian of a barrier."""
    depths, blocks = v.copy(), sp.csr_array((v.size, v.size))
    for rows in cones.batches(SOC):
        depths[rows] = v[rows[:, :1]] - np.linalg.norm(v[rows[:, 1:]], axis=1, keepdims=True)
    for rows in cones.batches(EXP):
        x, y, z = v[rows].T
        depths[rows] = np.minimum(y, z - y * np.exp(x / y))[:, None]
    for rows in cones.batches(POWER):
        (x, y, z), alpha = v[rows].T, cones.exponents[cones.kinds == POWER]
        depths[rows] = (x**alpha * y ** (1 - alpha) - np.abs(z))[:, None]
    depths = np.nan_to_num(depths).clip(least, 1) * (cones.row_kinds != ZERO)
    for rows in cones.batches(PSD):
        values, vectors = np.linalg.eigh(unpack(v[rows]))
        if rows.shape[1] * rows.size > MOST_DENSE_ENTRIES:
            depths[rows] = values[:, :1].clip(least, 1)
            continue
        W = vectors * values.clip(least, 1)[:, None] @ vectors.mT
        i, j, multipliers = triangle(W.shape[1])
        dense = (
            W[:, i[:, None], i] * W[:, j[:, None], j] + W[:, i[:, None], j] * W[:, j[:, None], i]
        )
        dense *= np.outer(multipliers, multipliers) / 2
        where = np.broadcast_arrays(rows[:, :, None], rows[:, None])
        blocks += sp.csr_array((dense.ravel(), tuple(map(np.ravel, where))), blocks.shape)
        depths[rows] = 0
    return blocks + sp.diags_array(depths**2)
