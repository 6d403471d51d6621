"""Show that every admissible block of a symmetric matrix is diagonally dominant after scaling.

The matrix is given as `slack`, its positive diagonal, and `A`, the magnitudes off the diagonal.
For any weights d > 0, a block J is positive definite if Σⱼ Aᵢⱼdⱼ < slackᵢdᵢ in each of its rows.
Summing the largest terms that the quotas allow covers every J at once (Collatz and Wielandt).

The term Aᵢⱼdⱼ/dᵢ may be replaced by any pᵢⱼ with pᵢⱼpⱼᵢ ≥ Aᵢⱼ². A row that sums only terms above
a cutoff tᵢ can raise its other terms to tᵢ for nothing, which lowers their mirror images:

    pᵢⱼ = max(tᵢ, min(Aᵢⱼdⱼ/dᵢ, Aᵢⱼ²/tⱼ)).

Every d and t gives a true bound. The rules that tune them affect only how much is pruned.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvxnorms.arrays import Array
from cvxnorms.tolerances import ROUNDING, SUM_ROUNDING

TINY = ROUNDING**2  # keeps a divisor positive, in a matrix scaled to entries of about 1
CACHED = 32_000  # numbers in a working array that stays in the processor's cache
TUNING_STEPS, SCREENING_STEPS = 6, 3  # the most updates of the weights
# No weight falls below this share of the last one within its quota. So low a weight is in few
# sums, and raising it gives its own row a margin.
LEAST_WEIGHT = 0.6
# Between rows and columns a full step of the power method would oscillate.
BIPARTITE_STEP = 0.8


class Part(NamedTuple):
    """The rows, or the columns, of the original matrix: their places here, and how many to pick."""

    label: int
    where: slice
    quota: int


class Scaling(NamedTuple):
    """The weights d, and the cutoffs t: one for each index and each label of a part."""

    weights: Array
    cutoffs: Array

    @classmethod
    def uniform(cls, size: int) -> Scaling:
        return cls(np.ones(size), np.full((2, size), TINY))

    def on(self, kept: NDArray[np.bool_]) -> Scaling:
        return Scaling(self.weights[kept], self.cutoffs[:, kept])


def dominant(A: Array, slack: Array, parts: list[Part], scaling: Scaling) -> tuple[bool, Scaling]:
    """Whether every block is shown to be dominant, and the scaling that was reached."""
    for _ in range(TUNING_STEPS):
        d = scaling.weights
        sums, least = _largest_terms(A, parts, d, scaling.cutoffs)
        ratios = sums / (slack * d)
        if ratios.max() < 1:
            return True, scaling
        scaling = _updated(parts, d, ratios, least)
        if _rayleigh_quotient(parts, slack * d * d, ratios) > 1:  # no scaling is likely to help
            break
    return False, scaling


def screen(
    A: Array, slack: Array, parts: list[Part], scaling: Scaling
) -> tuple[NDArray[np.bool_], float, Scaling]:
    """The indices that may lie in a block that is not dominant, by the bound without cutoffs.

    Also returns an addition to the diagonal that makes every block dominant, and the scaling.
    """
    shift = math.inf
    for _ in range(SCREENING_STEPS):
        d = scaling.weights
        sums, least = _largest_terms(A, parts, d)
        ratios, shift = sums / (slack * d), min(shift, float((sums / d - slack).max()))
        if ratios.max() < 1:
            return np.zeros(len(A), dtype=bool), shift, scaling
        scaling = _updated(parts, d, ratios, least)
    # With j in the block, its term replaces the least one of each other row, and dⱼ may be
    # whatever makes row j dominant. A row that was dominant stays so unless dⱼ has risen.
    own = sums / slack * (1 + SUM_ROUNDING) + TINY * d
    failing, kept = ratios >= 1, np.zeros(len(A), dtype=bool)
    for part in parts:
        room = slack * d - sums + least[part.label]
        broken = A[:, part.where] * own[part.where] >= room[:, None]
        kept[part.where] = broken[failing].any(axis=0) | broken.any(axis=0) & (own > d)[part.where]
    return kept, shift, scaling


def _largest_terms(
    A: Array, parts: list[Part], d: Array, cutoffs: Array | None = None
) -> tuple[Array, Array]:
    """For each row, the sum of its largest dᵢpᵢⱼ, and the least of them in each part."""
    sums, least = np.zeros(len(A)), np.full((2, len(A)), np.inf)
    for own in parts:
        for other in parts:
            count = other.quota - (other is own)
            if not count:
                continue
            columns = other.where
            step = max(CACHED // (columns.stop - columns.start), 1)
            for start in range(own.where.start, own.where.stop, step):
                rows = slice(start, min(start + step, own.where.stop))
                block = A[rows, columns]
                if cutoffs is None:
                    terms, lowest = block * d[columns], np.zeros(1)
                else:
                    terms = block * (1 / cutoffs[own.label, columns])
                    terms *= d[rows, None]
                    np.minimum(terms, d[columns], out=terms)
                    terms *= block
                    lowest = cutoffs[other.label, rows] * d[rows]
                terms.partition(-count, axis=1)
                least[other.label, rows] = terms[:, -count]
                sums[rows] += np.maximum(terms[:, -count:], lowest[:, None]).sum(axis=1)
    return sums, least


def _rayleigh_quotient(parts: list[Part], masses: Array, ratios: Array) -> float:
    """The mean ratio on the heaviest block, which the power method leads the worst ratio to."""
    total = mass = 0.0
    for _, where, quota in parts:
        top = masses[where].argpartition(-quota)[-quota:] + where.start
        total, mass = total + ratios[top] @ masses[top], mass + masses[top].sum()
    return total / mass


def _updated(parts: list[Part], d: Array, ratios: Array, least: Array) -> Scaling:
    """One step of the power method, with each cutoff at the least term of its sum."""
    weights = d * (ratios if len(parts) == 1 else ratios**BIPARTITE_STEP) + TINY
    for _, where, quota in parts:
        last = np.partition(weights[where], -quota)[-quota]
        weights[where] = np.maximum(weights[where], LEAST_WEIGHT * last)
    return Scaling(weights / weights.max(), least / d + TINY)
