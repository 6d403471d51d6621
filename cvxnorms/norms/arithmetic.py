"""Sums and scalings that lose nothing to rounding, and the removal of a solver's noise."""

from typing import Any

import numpy as np

from cvxnorms.arrays import Array, inf_norm

# A plain cumulative sum of this many terms is right to rounding. A million would lose five digits.
SHORT_SUM = 128
# The share of its value that an estimate may leave out: see `ESTIMATE_GAP`.
LEFT_OUT = 2e-7


def running_sums(terms: Array) -> Array:
    """Cumulative sums along the last axis, right to rounding however long it is."""
    sums = terms.cumsum(axis=-1)
    if terms.shape[-1] > SHORT_SUM:
        lost = terms[..., 1:] - (sums[..., 1:] - sums[..., :-1])
        sums[..., 1:] += lost.cumsum(axis=-1)
    return sums


def binary_scale(largest: Array | float) -> Any:
    """A power of two that brings `largest` into [1, 2), so that dividing by it is exact."""
    return np.ldexp(0.5, np.frexp(largest)[1])


def without_noise(x: Array) -> Array:
    """x without the entries that add little to any norm between ℓ2 and ℓ1, but take many blocks."""
    return np.where(np.abs(x) > LEFT_OUT * inf_norm(x) / x.size, x, 0)
