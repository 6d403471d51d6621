"""The removal of a solver's noise."""

import numpy as np

from cvxnorms.arrays import Array, inf_norm

# The share of its value that an estimate may leave out: see `ESTIMATE_GAP`.
LEFT_OUT = 2e-7


def without_noise(x: Array) -> Array:
    """x without the entries that add little to any norm between ℓ2 and ℓ1, but take many blocks."""
    return np.where(np.abs(x) > LEFT_OUT * inf_norm(x) / x.size, x, 0)
