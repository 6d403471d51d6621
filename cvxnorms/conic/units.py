"""A cone program in other units, and the maps between its points and the original's.

A change of units must map each cone onto itself. Solvers have no rotated cone, so those are also
turned into plain second-order cones here, once their two factors have a unit each.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, entry_rows, with_data
from cvxnorms.cones import EXP, POWER, PSD, ROTATED, SOC, Cones, side_of, triangle
from cvxnorms.program import Point, Program


class Scaled:
    """`program` has s multiplied by `rows`, x divided by `columns` and the objective multiplied by
    `weight`. `rows` must be `admissible`. A `basis` then changes the variables: x = basis @ new x.
    """

    def __init__(
        self,
        original: Program,
        rows: Array,
        columns: Array,
        weight: float = 1.0,
        basis: sp.csr_array | None = None,
        fitted: bool = True,
    ) -> None:
        self.original, self.rows, self.columns, self.weight = original, rows, columns, weight
        self.fitted, self._basis, cones = fitted, basis, original.cones
        self._mix, self._unmix = _mixers(cones, rows)
        scaled = in_units(original, rows, columns)
        P, q, A = scaled.P * weight, scaled.q * weight, _times(self._mix, scaled.A)
        if basis is not None:
            P, q, A = basis.T @ P @ basis, q @ basis, A @ basis
            P = sp.csr_array((P + P.T) / 2)
        if ROTATED in cones.present:
            cones = replace(cones, kinds=np.where(cones.kinds == ROTATED, SOC, cones.kinds))
        b, offset = _times(self._mix, scaled.b), scaled.offset * weight
        self.program = replace(scaled, P=P, q=q, offset=offset, A=A, b=b, cones=cones)

    @cached_property
    def reach(self) -> Array:
        """How far each entry of x can move when the new variables move by 1."""
        return self.columns if self._basis is None else self.columns * abs(self._basis).sum(axis=1)

    @property
    def finite(self) -> bool:
        """Units that are fitted to a wild point may overflow."""
        parts = self.program.P.data, self.program.q, self.program.A.data, self.program.b
        return all(np.isfinite(part).all() for part in parts)

    def leave(self, point: Point) -> Point:
        """The same point, or step, in the original program."""
        x, s, z = point
        z = z if self._mix is None else z @ self._mix
        x, s = _times(self._basis, x) * self.columns, _times(self._unmix, s) / self.rows
        return Point(x, s, z * self.rows / self.weight)

    def enter(self, point: Point) -> Point:
        """The inverse of `leave`, but for the `basis`, which it leaves out."""
        x, s, z = point
        z = z / self.rows * self.weight
        z = z if self._unmix is None else z @ self._unmix
        return Point(x / self.columns, self.enter_rows(s), z)

    def enter_rows(self, primal: Array) -> Array:
        """Ax + b, or a primal residual, in the new units."""
        return _times(self._mix, primal * self.rows)

    def enter_gradient(self, dual: Array) -> Array:
        """A gradient, or a dual residual, in the new units."""
        dual = dual * self.columns * self.weight
        return dual if self._basis is None else dual @ self._basis


def admissible(cones: Cones, sizes: Array) -> Array:
    """Row multipliers that keep each cone, and bring these positive sizes near 1."""
    units = sizes.copy()
    for rows in cones.batches(SOC):
        units[rows] = sizes[rows].max(axis=1, keepdims=True)
    for rows in cones.batches(ROTATED):
        a, b, y = *sizes[rows[:, :2]].T, sizes[rows[:, 2:]].max(axis=1)
        mean = np.sqrt(a) * np.sqrt(b)
        growth = np.maximum(y / mean, 1)
        units[rows] = (mean * growth)[:, None]
        units[rows[:, :2]] = sizes[rows[:, :2]] * growth[:, None]
    for rows in cones.batches(PSD):
        i, j, _ = triangle(side_of(rows.shape[1]))
        roots = np.sqrt(sizes[rows[:, i == j]])
        means = roots[:, i] * roots[:, j]
        units[rows] = means * np.maximum(sizes[rows] / means, 1).max(axis=1, keepdims=True)
    for rows in cones.batches(EXP):
        units[rows[:, 0]] = sizes[rows[:, 1]]
    for rows in cones.batches(POWER):
        alpha = cones.exponents[cones.kinds == POWER]
        mean = sizes[rows[:, 0]] ** alpha * sizes[rows[:, 1]] ** (1 - alpha)
        units[rows[:, 2]] = mean
        units[rows] *= np.maximum(sizes[rows[:, 2]] / mean, 1)[:, None]
    return 1 / units


def in_units(program: Program, rows: Array, columns: Array) -> Program:
    P, A = _rescale(program.P, columns, columns), _rescale(program.A, rows, columns)
    return replace(program, P=P, q=program.q * columns, A=A, b=program.b * rows)


def _rescale(matrix: sp.csr_array, rows: Array, columns: Array) -> sp.csr_array:
    return with_data(matrix, matrix.data * rows[entry_rows(matrix)] * columns[matrix.indices])


def _mixers(cones: Cones, rows: Array) -> tuple[sp.csr_array | None, sp.csr_array | None]:
    """The matrix that mixes the first two rows of some cones after scaling, and its inverse.

    A rotated cone takes their sum and difference. In y·exp(x/y) ≤ z, a unit of z that is e^ρ
    times that of y takes ρ·y from x.
    """
    turned, sheared = (cones.starts[cones.kinds == kind] for kind in (ROTATED, EXP))
    rho = np.log(rows[sheared + 1] / rows[sheared + 2])
    if not turned.size and not rho.any():
        return None, None
    own = np.arange(rows.size)
    diagonal, half = np.ones(own.size), np.full(turned.size, math.sqrt(0.5))
    diagonal[turned], diagonal[turned + 1] = half, -half
    where = np.r_[own, turned, turned + 1, sheared], np.r_[own, turned + 1, turned, sheared + 1]
    mix = sp.csr_array((np.r_[diagonal, half, half, -rho], where))
    return mix, sp.csr_array((np.r_[diagonal, half, half, rho], where)) if rho.any() else mix


def _times(matrix: sp.csr_array | None, operand: Array | sp.csr_array) -> Array | sp.csr_array:
    return operand if matrix is None else matrix @ operand
