"""Whether a vector lies in a product of cones, once each entry may move by its rounding."""

import numpy as np
from scipy.special import rel_entr

from cvxnorms.arrays import Array, Mask
from cvxnorms.cones import (
    EXP,
    NONNEG,
    POWER,
    PSD,
    ROTATED,
    SOC,
    ZERO,
    Cones,
    side_of,
    triangle,
    unpack,
)
from cvxnorms.tolerances import ROUNDING

_SMALLEST = np.finfo(float).tiny


def entry_sizes(cones: Cones, values: Array, terms: Array | float = 0.0) -> Array:
    """The size whose rounding each entry of a vector has: that of its own terms, or of its cone.

    A length has the rounding of its largest entry, and an entry off the diagonal of a matrix has
    that of the geometric mean of the two on it. One row's terms never count for another row.
    """
    sizes = np.abs(values)
    for rows in cones.batches(SOC):
        sizes[rows] = sizes[rows].max(axis=1, keepdims=True)
    for rows in cones.batches(ROTATED):
        mean = np.sqrt(sizes[rows[:, :2]]).prod(axis=1, keepdims=True)
        sizes[rows[:, 2:]] = np.maximum(sizes[rows[:, 2:]].max(axis=1, keepdims=True), mean)
    sizes = np.maximum(sizes, terms)
    for rows in cones.batches(PSD):
        i, j, _ = triangle(side := side_of(rows.shape[1]))
        roots = np.sqrt(np.abs(values[rows[:, i == j]]))
        # An eigenvalue gathers the rounding of a whole row.
        sizes[rows] = side * np.maximum(sizes[rows], roots[:, i] * roots[:, j])
    return sizes


@np.errstate(all="ignore")
def in_cones(cones: Cones, v: Array, allowed: Array) -> bool:
    """Whether moving each entry by at most `allowed` puts v in the cones."""
    raised, shrunk = v + allowed, np.maximum(np.abs(v) - allowed, 0)
    kinds = cones.row_kinds
    holds = [np.isfinite(raised), shrunk[kinds == ZERO] == 0, raised[kinds == NONNEG] >= 0]
    for rows in cones.batches(SOC):
        holds.append(_lengths(shrunk[rows[:, 1:]]) <= raised[rows[:, 0]])
    for rows in cones.batches(ROTATED):
        a, b = raised[rows[:, :2]].T
        holds.append(_lengths(shrunk[rows[:, 2:]]) <= np.sqrt(a) * np.sqrt(2 * b))
    for rows in cones.batches(PSD):
        i, j, _ = triangle(side_of(rows.shape[1]))
        holds.append(_semidefinite(v[rows], allowed[rows], i == j))
    for rows in cones.batches(EXP):
        x, y, z = rows.T
        # y·exp(x/y) ≤ z, whose logarithm has the rounding of y.
        least, most = v[x] - allowed[x] - allowed[y], raised[z]
        holds.append(np.any([least <= -rel_entr(e[y], most) for e in (v, shrunk, raised)], axis=0))
        holds += [raised[y] >= 0, raised[z] >= 0]
    for rows in cones.batches(POWER):
        (x, y, z), alpha = rows.T, cones.exponents[cones.kinds == POWER]
        holds += [
            shrunk[z] <= raised[x] ** alpha * raised[y] ** (1 - alpha),
            raised[rows[:, :2]] >= 0,
        ]
    return all(part.all() for part in holds)


def in_dual_cones(cones: Cones, z: Array) -> bool:
    """Whether z is in the dual cones, to its own rounding. A zero cone's dual is everything."""
    v = cones.from_dual(z) * (cones.row_kinds != ZERO)
    return in_cones(cones, v, ROUNDING * entry_sizes(cones, v))


def _lengths(rows: Array) -> Array:
    """Without overflow or underflow."""
    largest = rows.max(axis=1, initial=_SMALLEST)
    return largest * np.linalg.norm(rows / largest[:, None], axis=1)


def _semidefinite(packed: Array, allowed: Array, diagonal: Mask) -> Mask:
    """Scaled to a unit diagonal, a small row counts as much as a large one."""
    heights = packed[:, diagonal] + allowed[:, diagonal]
    if not (np.all(heights >= 0) and np.isfinite(packed).all()):
        return np.array(False)
    # Beside a diagonal entry that is all rounding, an entry that is all rounding counts as 0.
    lost = packed[:, diagonal] <= allowed[:, diagonal]
    matrices = unpack(packed)
    negligible = unpack(np.maximum(np.abs(packed) - allowed, 0)) == 0
    matrices[(lost[:, :, None] | lost[:, None]) & negligible] = 0
    roots = np.sqrt(heights + _SMALLEST)
    scaled = (matrices / roots[:, :, None] / roots[:, None]).clip(-2, 2)
    own = np.arange(roots.shape[1])
    scaled[:, own, own] = 1
    return np.linalg.eigvalsh(scaled)[:, 0] >= 0
