"""Random inputs that suit a gauge of any scale and domain, and those that break code for it."""

import math
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from cvxnorms.arrays import Array, Shape
from cvxnorms.inputs import as_array, as_shape
from cvxnorms.norms.base import Norm
from cvxnorms.norms.moduli import check_monotone

SCALES = (1e-9, 1e9, 1e-6, 1e6, 1e-3, 1e3)
# Squares of inputs at this scale are still far from overflow.
LARGEST_SCALE = 1e100
# A prox whose penalty is this share of ‖v‖² keeps four of the eight digits that it is known to.
LEAST_PENALTY = 1e-4


class Sample(NamedTuple):
    """x = prox(v, t), a point of the domain with the norm's structure, and its norm `size`."""

    v: Array
    t: float
    x: Array
    size: float


def checked_scales(scales: Any) -> list[float]:
    array = as_array(scales, "scales").ravel()
    if not ((array >= 1 / LARGEST_SCALE) & (array <= LARGEST_SCALE)).all():
        raise ValueError(f"scales must lie between 1e-100 and 1e100, got {array.tolist()}.")
    return array.tolist()


def with_scales[T](cases: list[T], scales: list[float]) -> list[tuple[T, float]]:
    """Each case at the scale 1, and then at two of the others, taken in turn."""
    upcoming, count = cycle(scales), min(len(scales), 2)
    others = [(case, scale) for case in cases for scale in islice(upcoming, count)]
    return [(case, 1.0) for case in cases] + others


def checked_shape(norm: Norm, shape: Any) -> Shape:
    if not isinstance(norm, Norm):
        raise TypeError(
            f"norm must be a Norm object, got {norm!r}. Pass GroupNorm(groups), say, rather than "
            "group_norm or an expression."
        )
    norm.check_shape(shape := as_shape(shape))
    return shape


def wants_complex(norm: Norm, dtype: Any) -> bool:
    if np.dtype(dtype) not in (np.float64, np.complex128):
        raise ValueError(f"dtype must be float or complex, got {dtype!r}.")
    if wanted := np.dtype(dtype) == np.complex128:
        check_monotone(norm, "dtype", ValueError)
    return wanted


def with_random_phases(v: Array, rng: Generator) -> Any:
    """The moduli keep their zeros, their ties and their structure."""
    return v * np.exp(2j * np.pi * rng.random(v.shape))


def natural_step(norm: Norm, v: Array) -> float:
    """A step at which the prox moves v by about its length."""
    if 0 < (size := norm.value(v)) < math.inf:
        return inner(v, v) / size
    if 0 < (threshold := norm.dual.value(v)) < math.inf:
        return threshold
    return length(v)


def sample(norm: Norm, shape: Shape, rng: Generator, share: float = 0.7) -> Sample:
    """A sample whose size is well above rounding, unless a dozen draws find none.

    The step is at most `share` of the natural one.
    """
    for attempt in range(12):
        v = rng.standard_normal(shape)
        t = share * rng.uniform(0.6, 1) / 2**attempt * natural_step(norm, v)
        x = norm.prox(v, t)
        size = norm.value(x)
        if t * size > LEAST_PENALTY * length(v) ** 2:
            break
    return Sample(v, t, x, size)


def points(norm: Norm, shape: Shape, rng: Generator) -> Iterator[Array]:
    """Generic points, then points with dead groups, exact zeros, ties and special structure."""

    def normal() -> Array:
        return rng.standard_normal(shape)

    yield normal()
    yield normal() * 10 ** rng.uniform(-1.5, 1, shape)
    yield np.abs(normal())
    yield -np.abs(normal())
    # A prox has the norm's own structure, whatever that is: dead groups, a low rank.
    structured = sample(norm, shape, rng, share=0.95).x
    structured = structured / (np.abs(structured).max() or 1)
    yield 3 * structured + normal() / 10
    yield structured
    yield normal() * (rng.random(shape) < 0.5)
    order = np.arange(math.prod(shape)).reshape(shape)
    yield np.abs(normal()) * (order < order.size / 3)
    yield normal() * (order >= 2 * order.size / 3)
    yield rng.choice([-1.0, 1.0], shape).astype(float)
    yield rng.integers(-2, 3, shape).astype(float)
    if len(shape) == 2:
        yield np.outer(rng.standard_normal(shape[0]), rng.standard_normal(shape[1]))
    if len(shape) == 2 and shape[0] == shape[1]:
        yield (square := normal()) + square.T
    yield np.zeros(shape)


def steps(norm: Norm, v: Array, rng: Generator, squared: bool) -> list[float]:
    """Steps that are not round, from small ones to either side of the one that gives 0."""
    if not v.any():
        return [rng.uniform(0.1, 0.9)]
    step = natural_step(norm, v)
    if squared:
        return list((step / length(v)) ** 2 * 10 ** rng.uniform([-3, -1, 0], [-1, 0, 1.5]))
    # The threshold may be decades above `step` when the weights are spread, or not exist.
    threshold = norm.dual.value(v)
    if threshold == math.inf:
        threshold = norm.dual.value(v - norm.project(v, 0))
    if not 0 < threshold < math.inf:
        threshold = 3 * step
    small, middle = step * 10 ** rng.uniform(-2, -0.3), step * (threshold / step) ** rng.random()
    factors = [1 - 10 ** rng.uniform(-5, -1), 1.0, 1 + 10 ** rng.uniform(-5, 0.5)]
    return [small, middle * rng.uniform(0.5, 1), *(threshold * np.array(factors))]


def radii(norm: Norm, v: Array, rng: Generator) -> list[float]:
    """Radii that are not round, from small ones to either side of the norm of v."""
    size = norm.value(into_domain(norm, v)) or length(v) or 1.0
    shares = [10 ** rng.uniform(-2, -0.5), rng.uniform(0.3, 0.9), 1 - 10 ** rng.uniform(-5, -1)]
    return [size * share for share in (*shares, 1.0, 1 + 10 ** rng.uniform(-1, 0.5))]


def into_domain(norm: Norm, v: Array) -> Array:
    """v, or a prox of it if the norm is infinite there."""
    return v if norm.value(v) < math.inf else norm.prox(v, natural_step(norm, v) / 10)


def inner(u: Any, x: Any) -> float:
    return float(np.vdot(u, x).real)


def length(x: Any) -> float:
    return float(np.linalg.norm(np.ravel(x)))
