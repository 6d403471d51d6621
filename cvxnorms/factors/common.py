"""What `sparse_pca` and `biclusters` share: their arguments, their clock and their warning."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.budget import Budget
from cvxnorms.errors import AccuracyWarning
from cvxnorms.factors.results import SparseFactors
from cvxnorms.inputs import as_array, as_count
from cvxnorms.tolerances import NEGLIGIBLE, NOISE

# Deflation magnifies rounding. A factor below this share of what was there before is only that.
DEFLATION_NOISE = 1000 * NOISE


def as_matrix(value: Any, name: str) -> Array:
    matrix = as_array(value, name)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be a non-empty matrix, got shape {matrix.shape}.")
    return matrix


def labels(table: Any, axis: str, size: int) -> tuple[Hashable, ...]:
    """A DataFrame's "index" or "columns", and otherwise the positions."""
    return tuple(getattr(table, axis) if hasattr(table, "columns") else range(size))


def factor_count(n_components: Any, *sizes: Any) -> int:
    """`n_components`, or else the length of the first sequence among `sizes`, or else 1."""
    if n_components is not None:
        return as_count(n_components, "n_components")
    return next((len(size) for size in sizes if np.ndim(size) and len(size)), 1)


def as_sizes(value: Any, name: str, count: int, most: int, what: str) -> list[int]:
    """One size for each of `count` factors, out of `most` indices that are called `what`."""
    sizes = [as_count(size, name) for size in (value if np.ndim(value) else [value] * count)]
    if len(sizes) != count:
        raise ValueError(
            f"{name} must be one integer, or one for each of the {count} factors, "
            f"got {len(sizes)} of them."
        )
    if max(sizes) > most:
        raise ValueError(f"{name} must be at most the number of {what}, {most}, got {max(sizes)}.")
    return sizes


def time_share(budget: Budget, last: bool) -> Budget:
    """Half of the time left, so that one hard factor does not starve those after it."""
    return Budget(budget.search_remaining / (1 if last else 2))


def embedded(entries: Array, places: Indices, length: int) -> Array:
    """A long vector with these entries of a unit vector, without those that are only rounding."""
    vector = np.zeros(length)
    vector[places] = np.where(np.abs(entries) > NEGLIGIBLE, entries, 0)
    return vector


def leading_sign(vector: Array) -> float:
    """The sign of the largest entry."""
    return float(np.sign(vector[np.abs(vector).argmax()]))


def used_up(name: str, found: int, count: int) -> ValueError:
    if not found:
        return ValueError(f"{name} must not be zero, as it then has no factors.")
    return ValueError(
        f"n_components must be at most {found}, got {count}: those factors leave nothing of "
        f"{name} but rounding error. Ask for fewer."
    )


def warn_if_unproved(factors: SparseFactors) -> None:
    if unproved := np.flatnonzero(~factors.proved).tolist():
        ranges = "; ".join(
            f"factor {i} has {factors.values[i]:.9g} of at most {factors.upper[i]:.9g}"
            for i in unproved
        )
        message = f"The search ended without a proof: {ranges}. Raise time_limit."
        warnings.warn(message, AccuracyWarning, stacklevel=3)
