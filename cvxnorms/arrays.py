"""The types of arrays, and small operations on dense and sparse ones."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Shape = tuple[int, ...]

# A plain cumulative sum of this many terms is right to rounding. A million would lose five digits.
SHORT_SUM = 128


def inf_norm(values: Array) -> float:
    """The largest magnitude, or 0."""
    return float(np.abs(values).max(initial=0.0))


def inf_norms(keys: Indices, values: Array, size: int) -> Array:
    """The largest magnitude under each of the keys 0 to size − 1, or 0."""
    largest = np.zeros(size)
    np.maximum.at(largest, keys, np.abs(values))
    return largest


def inf_norm_by_label(labels: Indices, values: Array) -> Array:
    """For each entry, the largest magnitude among those with its label."""
    return inf_norms(labels, values, int(labels.max(initial=0)) + 1)[labels]


def binary_scale(largest: Array | float) -> Any:
    """A power of two that brings `largest` into [1, 2), so that dividing by it is exact."""
    return np.ldexp(0.5, np.frexp(largest)[1])


def entry_rows(matrix: sp.csr_array) -> Indices:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def only_entries(matrix: sp.csr_array, rows: Indices) -> tuple[Indices, Array]:
    """The column and the value in each of these rows, which hold one entry."""
    places = matrix.indptr[rows]
    return matrix.indices[places], matrix.data[places]


def with_data(matrix: sp.csr_array, data: Array) -> sp.csr_array:
    """The same pattern with other entries. SciPy may sort indices in place, so none are shared."""
    return sp.csr_array((data, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)


def selection(index: Indices, size: int, multipliers: Any = 1.0) -> sp.csr_array:
    """The matrix that takes v to multipliers * v[index], where −1 stands for 0."""
    used = index >= 0
    data = np.broadcast_to(multipliers, index.shape)[used]
    return sp.csr_array((data, index[used], np.append(0, np.cumsum(used))), (index.size, size))


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what its rounding lost (Knuth)."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


def running_sums(terms: Array) -> Array:
    """Cumulative sums along the last axis, right to rounding however long it is."""
    sums = terms.cumsum(axis=-1)
    if terms.shape[-1] > SHORT_SUM:
        lost = terms[..., 1:] - (sums[..., 1:] - sums[..., :-1])
        sums[..., 1:] += lost.cumsum(axis=-1)
    return sums
