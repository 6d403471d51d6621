"""Both sides of a program's equations, to 23 digits, with the sizes of their terms."""

from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices, entry_rows
from cvxnorms.program import Point, Program

_LEADING_BITS = np.int64(-(2**27))  # the sign, the exponent and 26 significant bits


class Sums(NamedTuple):
    """For each equation: its value, and the sum of the magnitudes of its terms."""

    values: Array
    terms: Array


def constraint_rows(program: Program, point: Point, low: Point | None = None) -> Sums:
    """Ax + b. `low` holds further digits of the point: the two are never added."""
    A = program.A
    used = np.flatnonzero(point.x[A.indices] != 0)
    rows, columns, entries = (
        np.searchsorted(A.indptr, used, "right") - 1,
        A.indices[used],
        A.data[used],
    )
    values, terms = sums_of_products(rows, entries, point.x[columns], program.b)
    return Sums(values + A @ low.x if low else values, terms)


def stationarity_rows(program: Program, point: Point, low: Point | None = None) -> Sums:
    """Px + q − Aᵀz."""
    P, A = program.P, program.A
    values, terms = sums_of_products(
        np.concatenate([entry_rows(P), A.indices]),
        np.concatenate([P.data, A.data]),
        np.concatenate([point.x[P.indices], np.repeat(-point.z, np.diff(A.indptr))]),
        program.q,
    )
    return Sums(values + (P @ low.x - program.At @ low.z) if low else values, terms)


def sums_of_products(rows: Indices, a: Array, x: Array, constants: Array) -> Sums:
    """constants[i] + Σ a·x over the entries in row i, with an error of 1e-23 of the terms.

    The product of two 26-bit numbers is exact, and so is a sum of multiples of one power of two
    (Rump, Ogita & Oishi, SIAM J. Sci. Comput. 2008). Only what those leave out is rounded.
    """
    count = constants.size
    a_high, x_high = _leading(a), _leading(x)
    products = a_high * x_high
    terms = np.bincount(rows, np.abs(products), count) + np.abs(constants)
    grid = np.ldexp(2.0, np.frexp(terms)[1])
    shifts = grid[rows]
    coarse, coarse_constants = (products + shifts) - shifts, (constants + grid) - grid
    fine = (products - coarse) + a_high * (x - x_high) + (a - a_high) * x
    exact = np.bincount(rows, coarse, count) + coarse_constants
    return Sums(exact + (np.bincount(rows, fine, count) + (constants - coarse_constants)), terms)


def _leading(values: Array) -> Array:
    return (np.ascontiguousarray(values).view(np.int64) & _LEADING_BITS).view(np.float64)
