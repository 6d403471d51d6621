"""The optimality conditions, linearised at a complementary point.

With T and κ from `tangents`, a step solves P dx − Aᵀdz = −dual, A dx − T a = −primal and
Tᵀdz + κa = 0, and then ds = T a.
"""

from typing import Any

import numpy as np
import qdldl
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from cvxnorms.arrays import Array, Indices, entry_rows, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.cones import PSD
from cvxnorms.conic.projection import split, tangents
from cvxnorms.program import Point, Program

# T is dense on a PSD cone, so a step takes time as the sixth power of its side.
LARGEST_PSD_SIDE = 64
# Up to this many entries, a pivoted factorisation is cheap.
SMALL = 10_000
# Up to this many unknowns it is bearable however it fills in, once quicker ways have failed.
PATIENT = 2_000
# The least damping that keeps a factorisation stable: without pivoting, and with it.
UNPIVOTED, PIVOTED = 1e-8, 1e-14
# A solve is refined while that multiplies its residual by less than the second number.
MOST_REFINEMENTS, FAST = 8, 0.25
# A step takes about this long for each cubed row of a PSD cone, and cannot be interrupted.
SECONDS_PER_CUBE = 1e-9
# An x below this size is taken for the noise around 0, since the data is near 1.
LEAST_SIZE = 1e-2
# x and z are not balanced by more than this factor: the smaller would be mostly noise.
MOST_BALANCE = 1e10


class QuasiDefinite:
    """Solves with symmetric matrices in turn. An ordering is kept for as long as the pattern is."""

    def __init__(self) -> None:
        self._pattern: tuple[bytes, bytes] | None = None
        self._ldl: Any = None

    def factor(
        self, diagonal: Array, damping: Array, upper: tuple[Array, Indices, Indices], pivoted: bool
    ) -> None:
        """`upper` holds the values, rows and columns above the diagonal. `damping` is signed."""
        (values, rows, columns), own = upper, np.arange(diagonal.size)
        where = np.concatenate([rows, own]), np.concatenate([columns, own])
        entries = np.concatenate([values, diagonal + damping])
        matrix = sp.csc_array((entries, where), shape=(own.size, own.size))
        self._upper, self._lower, self._excess = matrix, matrix.T, diagonal + 2 * damping
        pattern = matrix.indptr.tobytes(), matrix.indices.tobytes()
        if pivoted:
            where = np.append(where[0], columns), np.append(where[1], rows)
            self._factors = splu(sp.csc_array((np.append(entries, values), where), matrix.shape))
            return
        if pattern == self._pattern:
            self._ldl.update(matrix, upper=True)
        else:
            self._ldl, self._pattern = qdldl.Solver(matrix, upper=True), pattern
        self._factors = self._ldl

    @np.errstate(over="raise", invalid="raise")
    def solve(self, target: Array) -> Array:
        """Refined towards the undamped solution, for as long as that converges fast."""

        def missing(step: Array) -> Array:
            return target - (self._upper @ step - self._excess * step + self._lower @ step)

        step = self._factors.solve(target)
        left = missing(step)
        for _ in range(MOST_REFINEMENTS):
            refined = step + self._factors.solve(left)
            if not inf_norm(less := missing(refined)) < FAST * inf_norm(left):
                break
            step, left = refined, less
        if not np.isfinite(step).all():
            raise FloatingPointError
        return step


class Newton:
    """Steps for one scaled program. A zero pivot is a RuntimeError, and an overflow a
    FloatingPointError."""

    def __init__(self, program: Program, patient: bool = False) -> None:
        self.program, self.factored = program, False
        self._system = QuasiDefinite()
        self._dense = program.cones.sizes[program.cones.kinds == PSD].astype(float)
        self.small, self.pivotable = can_pivot(program, False), can_pivot(program, patient)

    def affordable(self, budget: Budget) -> bool:
        """A small program is finished whatever the time."""
        in_time = self.small or SECONDS_PER_CUBE * np.sum(self._dense**3) < budget.remaining
        return in_time and self.program.cones.largest_side <= LARGEST_PSD_SIDE

    @np.errstate(over="raise", invalid="raise")
    def factor(self, point: Point, damping: float, pivoted: bool) -> None:
        P, A = self.program.P, self.program.A
        (m, n), self.factored = A.shape, False
        self._balance = balance = balance_of(point)
        self._tangents = T = tangents(self.program.cones, point.s, balance * point.z)
        P_rows = entry_rows(P)
        above = P_rows < P.indices
        upper = (
            np.concatenate([balance * P.data[above], A.data, -T.values]),
            np.concatenate([P_rows[above], A.indices, n + T.rows]),
            np.concatenate([P.indices[above], n + entry_rows(A), n + m + T.columns]),
        )
        diagonal = np.concatenate([balance * P.diagonal(), np.zeros(m), T.curvature])
        signs = np.repeat([1.0, -1.0, 1.0], [n, m, T.curvature.size])
        self._system.factor(diagonal, damping * signs, upper, pivoted)
        self.factored = True

    def step(self, primal: Array, dual: Array) -> Point:
        """The change that cancels these residuals."""
        T, m, n = self._tangents, primal.size, dual.size
        target = np.concatenate([-self._balance * dual, -primal, np.zeros(T.curvature.size)])
        step = self._system.solve(target)
        ds = np.bincount(T.rows, T.values * step[n + m + T.columns], m).astype(float)
        return Point(step[:n], ds, -step[n : n + m] / self._balance)


def can_pivot(program: Program, patient: bool) -> bool:
    """Whether a pivoted factorisation is cheap or, for the `patient`, at least bearable."""
    dense = program.cones.sizes[program.cones.kinds == PSD].astype(float)
    bearable = patient and program.q.size + 2 * program.b.size < PATIENT
    return bool(bearable or program.A.nnz + np.sum(dense**2) < SMALL)


def size_of(point: Point) -> float:
    return max(inf_norm(point.x), LEAST_SIZE)


def balance_of(point: Point) -> float:
    """The multiple of z that is as large as x, so that s − z rounds neither away."""
    ratio = size_of(point) / max(inf_norm(point.z), 1 / MOST_BALANCE)
    return min(max(ratio, 1 / MOST_BALANCE), MOST_BALANCE)


@np.errstate(over="raise", invalid="raise")
def complementary(program: Program, point: Point, balance: float | None = None) -> Point:
    """The one pair with s ∈ K, z ∈ K* and s ⊥ z that has the same s − balance·z."""
    balance = balance or balance_of(point)
    s, z = split(program.cones, point.s - balance * point.z)
    return Point(point.x, s, z / balance)
