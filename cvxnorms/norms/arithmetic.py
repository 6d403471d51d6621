"""Arithmetic that keeps the closed forms exact on long inputs."""

import numpy as np

from cvxnorms.arrays import Array

# A shrunken entry below this share of its input is rounding error, and becomes an exact zero.
ROUNDING = 1e-14


def running_sums(terms: Array) -> Array:
    """Cumulative sums along the last axis, right to rounding however long it is."""
    sums = terms.cumsum(axis=-1)
    if terms.shape[-1] > 128:  # a million equal terms would lose five digits
        lost = terms[..., 1:] - (sums[..., 1:] - sums[..., :-1])
        sums[..., 1:] += lost.cumsum(axis=-1)
    return sums


def binary_scale(largest: Array) -> Array:
    """A power of two that brings `largest` into [1, 2), so that dividing by it is exact."""
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)
