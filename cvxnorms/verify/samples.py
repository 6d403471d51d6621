"""Random points that suit a gauge, whatever its scale and its domain."""

import math
from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.inputs import as_shape
from cvxnorms.norms.base import Norm


class Sample(NamedTuple):
    """x = prox(v, t), a point of the domain with the norm's structure, and its norm `size`."""

    v: Array
    t: float
    x: Array
    size: float


def checked_shape(norm: Norm, shape: Any) -> Shape:
    if not isinstance(norm, Norm):
        raise TypeError(
            f"norm must be a Norm object, got {norm!r}. Pass GroupNorm(groups), say, rather than "
            "group_norm or an expression."
        )
    norm.check_shape(shape := as_shape(shape))
    return shape


def natural_step(norm: Norm, v: Array) -> float:
    """A step at which the prox moves v by about its length."""
    if 0 < (size := norm.value(v)) < math.inf:
        return float(np.vdot(v, v)) / size
    if 0 < (threshold := norm.dual.value(v)) < math.inf:
        return threshold
    return length(v)


def sample(norm: Norm, shape: Shape, rng: np.random.Generator, share: float = 0.7) -> Sample:
    """A sample whose size is well above rounding, unless a dozen draws find none.

    The step is at most `share` of the natural one.
    """
    for attempt in range(12):
        v = rng.standard_normal(shape)
        t = share * rng.uniform(0.6, 1) / 2**attempt * natural_step(norm, v)
        x = norm.prox(v, t)
        size = norm.value(x)
        if t * size > 1e-4 * length(v) ** 2:
            break
    return Sample(v, t, x, size)


def length(x: Any) -> float:
    return float(np.linalg.norm(np.ravel(x)))
