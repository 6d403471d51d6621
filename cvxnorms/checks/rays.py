"""Farkas's conditions, row by row. A ray that nearly holds rules out only short points."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array
from cvxnorms.checks.membership import entry_sizes, in_cones, in_dual_cones
from cvxnorms.checks.residuals import Sums, affine, constraint_rows, stationarity_rows
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import ROUNDING


@np.errstate(all="ignore")
def proves_infeasible(program: Program, z: Array) -> bool:
    """z ∈ K*, Aᵀz = 0 and bᵀz < 0. A feasible x would give 0 ≤ zᵀ(Ax + b) = bᵀz."""
    rows = _stationarity(program, np.zeros_like(program.q), z)
    balanced = np.all(np.abs(rows.values) <= ROUNDING * rows.terms)
    sizes = entry_sizes(program.cones, z)
    return bool(
        balanced
        and in_dual_cones(program.cones, z)
        and _falls(program.b, z, sizes, program.b_error)
    )


@np.errstate(all="ignore")
def proves_descent(program: Program, x: Array) -> bool:
    """Ax ∈ K, Px = 0 and qᵀx < 0. The program is then unbounded, if it is feasible."""
    zero = np.zeros_like(program.b)
    rows = constraint_rows(replace(program, b=zero), Point(x, zero, zero))
    inside = in_cones(program.cones, rows.values, ROUNDING * entry_sizes(program.cones, *rows))
    bend = _stationarity(program, x, zero)
    flat = np.all(np.abs(bend.values) <= ROUNDING * bend.terms)
    return bool(inside and flat and _falls(program.q, x, np.abs(x)))


def _stationarity(program: Program, x: Array, z: Array) -> Sums:
    return stationarity_rows(replace(program, q=np.zeros_like(x)), Point(x, z, z))


def _falls(slope: Array, direction: Array, sizes: Array, error: Array | float = 0.0) -> bool:
    """By more than rounding could explain."""
    (change,), _ = affine(np.zeros(1), (sp.csr_array(slope[None]), direction))
    return bool(change < -(2 * ROUNDING * np.abs(slope) + error) @ sizes)
