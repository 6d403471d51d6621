"""The inputs on which proxes and values tend to go wrong."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from cvxnorms.arrays import Array, Shape
from cvxnorms.norms.base import Norm
from cvxnorms.verify.samples import length, natural_step, sample

SCALES = (1e-9, 1e9, 1e-6, 1e6, 1e-3, 1e3)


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
    yield rng.choice([-1.0, 1.0], shape)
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
