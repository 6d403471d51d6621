"""Both sides of a program's equations, to about 22 digits, with the sizes of their terms."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, two_sum
from cvxnorms.program import Point, Program

# Two numbers of this many bits have an exact product, with a bit to spare.
HALF_BITS = 26
# From this many entries, it pays to leave out the columns that meet a zero.
MANY = 10_000


class Sums(NamedTuple):
    """For each equation: its value, and the sum of the magnitudes of its terms."""

    values: Array
    terms: Array


def constraint_rows(program: Program, point: Point, low: Point | None = None) -> Sums:
    """Ax + b. `low` holds further digits of the point: the two are never added."""
    values, terms = affine(program.b, (program.A, point.x))
    return Sums(values + program.A @ low.x if low else values, terms)


def stationarity_rows(program: Program, point: Point, low: Point | None = None) -> Sums:
    """Px + q − Aᵀz."""
    values, terms = affine(program.q, (program.P, point.x), (program.At, -point.z))
    return Sums(values + (program.P @ low.x - program.At @ low.z) if low else values, terms)


def affine(constants: Array, *products: tuple[sp.csr_array | sp.csc_array, Array]) -> Sums:
    """The constants plus each matrix times its vector, however much of that cancels."""
    total, lost, terms = constants, np.zeros_like(constants), np.abs(constants)
    for matrix, vector in products:
        used = np.flatnonzero(vector)
        if matrix.nnz > MANY and used.size < vector.size / 4:
            matrix, vector = matrix[:, used], vector[used]
        if matrix.nnz and used.size:
            exact, rest, sizes = _product(matrix, vector)
            total, rounding = two_sum(total, exact)
            lost, terms = lost + (rounding + rest), terms + sizes
    return Sums(total + lost, terms)


def _product(matrix: sp.csr_array | sp.csc_array, vector: Array) -> tuple[Array, Array, Array]:
    """matrix @ vector as an exact part and a small rest; and the sizes of its terms.

    The vector's exponents move into the matrix. The leading bits of both then lie on one grid in
    each row, where sums are exact (Ozaki, Ogita, Oishi & Rump, Numer. Algorithms 2012).
    """
    counts, by_rows = np.diff(matrix.indptr), matrix.format == "csr"
    digits, exponents = np.frexp(vector)
    powers = np.ldexp(1.0 * (vector != 0), exponents)
    entries = powers[matrix.indices] if by_rows else np.repeat(powers, counts)
    entries *= matrix.data
    leading = np.abs(entries)
    # This matrix shares `leading`, which is overwritten in place to spare memory.
    part = type(matrix)((leading, matrix.indices, matrix.indptr), shape=matrix.shape)
    sizes = part @ np.abs(digits)

    shifts = np.ldexp(1.5, np.frexp(sizes)[1] + HALF_BITS + 2)
    shifts = np.repeat(shifts, counts) if by_rows else shifts[matrix.indices]
    np.add(entries, shifts, out=part.data)
    part.data -= shifts
    high = np.round(digits * 2**HALF_BITS) / 2**HALF_BITS
    exact, rest = part @ high, part @ (digits - high)
    np.subtract(entries, part.data, out=part.data)
    return exact, rest + part @ digits, sizes
