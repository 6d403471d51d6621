"""Closed forms of the k-support norm (Argyriou, Foygel and Srebro 2012), each from one sort.

On a matrix they act on every column. Inside, the entries of a column run along the last axis,
and a lone column is a plain vector, so that its searches run on scalars.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, binary_scale, running_sums
from cvxnorms.errors import TooLargeError
from cvxnorms.tolerances import ROUNDING, SUM_ROUNDING

# About a gigabyte of sparse atoms.
MAX_ATOM_ENTRIES = 10**8

_EPS = np.finfo(float).eps
_TINY = 1e-200  # keeps a zero column from dividing by zero


def values(X: Array, k: int) -> tuple[Array, Array]:
    """The norm of each column, and a subgradient of their sum.

    >>> values(np.array([[3.0], [2.0], [1.0]]), 2)[0] ** 2
    array([18.])
    """
    magnitudes, scale = _scaled_magnitudes(X.T)
    raised = np.maximum(magnitudes, _water_level(magnitudes, k)[:, None])
    norms = np.sqrt((magnitudes * raised).sum(axis=1))
    raised /= norms[:, None] + _TINY
    return norms * scale, np.sign(X) * raised.T


def dual_values(U: Array, k: int) -> tuple[Array, Array]:
    """The length of each column's k largest entries, and the unit atoms that attain it.

    >>> lengths, atoms = dual_values(np.array([[3.0], [-4.0], [1.0]]), 2)
    >>> lengths, atoms.ravel()
    (array([5.]), array([ 0.6, -0.8,  0. ]))
    """
    rows, columns = np.argpartition(np.abs(U), -k, axis=0)[-k:], np.arange(U.shape[1])
    top = U[rows, columns]
    largest = np.abs(top).max(axis=0)
    scale = binary_scale(largest)
    top = top / scale
    top[0, largest == 0] = 1  # at zero any unit atom will do
    lengths = np.linalg.norm(top, axis=0)
    atoms = np.zeros(U.shape)
    atoms[rows, columns] = top / lengths
    return np.where(largest > 0, lengths * scale, 0.0), atoms


def prox(V: Array, t: float, k: int) -> Array:
    """argmin ½‖X − V‖² + t·(the sum of the norms of X's columns).

    >>> prox(np.array([[3.0], [4.0], [0.5]]), 1.0, 2).ravel()
    array([2.4, 3.2, 0. ])
    """
    v = V[:, 0] if V.shape[1] == 1 else V.T
    magnitudes, scale = _scaled_magnitudes(v)
    radius = np.minimum(t / (4 * k), scale) / scale * (4 * k)  # larger steps also give zero

    def share(knee: Any, count: Any, squares: Any) -> tuple[Any, Any]:
        # The residual's dual norm is share·√total, and must equal the step.
        total = squares + count * knee * knee + _TINY
        ratio = radius / total**0.5
        return ratio, ratio * squares / total

    return _shrink(v, magnitudes, scale, k, share).T.reshape(V.shape)


def prox_squared(v: Array, t: float, k: int) -> Array:
    """argmin ½‖x − v‖² + t·norm(x)², for one vector.

    >>> prox_squared(np.array([3.0, 2.0, 1.0]), 0.25, 2)
    array([2.  , 1.25, 0.25])
    """
    ratio = t / (t + 0.5)
    return _shrink(v, *_scaled_magnitudes(v), k, lambda *_: (ratio, ratio))


def split(x: Array, k: int) -> tuple[Array, sp.csr_array]:
    """Falling weights that sum to the norm, and k-sparse unit rows with ``weights @ atoms = x``.

    Entry i must be in the share min(1, |x_i|/level) of the atoms. Systematic sampling does that
    with at most n supports: lay the shares end to end, and pick the entries under a comb with
    teeth 1 apart as it slides from 0 to 1. The atoms may hold 1e8 non-zeros in all.

    >>> weights, atoms = split(np.array([3.0, 2.0, 1.0]), 2)
    >>> atoms.toarray() * weights[:, None]
    array([[2., 2., 0.],
           [1., 0., 1.]])
    """
    if not x.any():
        return np.zeros(0), sp.csr_array((0, len(x)))
    (norm,), direction = values(x[:, None], k)
    magnitudes, _ = _scaled_magnitudes(x)
    shares = magnitudes / np.maximum(magnitudes, _water_level(magnitudes, k) + _TINY)
    # On a grid the comb's arithmetic is exact, so that it never picks an entry twice.
    grid = 2 * ROUNDING * binary_scale(1 + shares[shares < 1].sum())
    sure = shares > 1 - 4 * grid
    always, sometimes = np.flatnonzero(sure), np.flatnonzero(~sure & (shares > 0))
    teeth = round(shares[sometimes].sum())
    ends = running_sums(shares[sometimes])
    if teeth:
        ends = np.round(ends * (teeth / ends[-1]) / grid) * grid
    cuts = _distinct_cuts(ends % 1 if teeth else ends[:0], grid)
    weights = np.diff(cuts)
    width = len(always) + teeth
    if len(weights) * width > MAX_ATOM_ENTRIES:
        raise TooLargeError(
            f"x splits into {len(weights)} atoms of {width} entries, past the limit of "
            f"{MAX_ATOM_ENTRIES:.0e} entries in all. Use a sparser x or a smaller k."
        )
    order = np.argsort(-weights, kind="stable")
    combs = (cuts[:-1] + weights / 2)[order, None] + np.arange(teeth)
    picked = sometimes[np.searchsorted(ends, combs)]
    supports = np.sort(np.hstack([np.tile(always, (len(order), 1)), picked])).ravel()
    entries = direction[supports, 0], supports, width * np.arange(len(order) + 1)
    return norm * weights[order], sp.csr_array(entries, shape=(len(order), len(x)))


def _distinct_cuts(points: Array, grid: Array) -> Array:
    """0, the points and 1 in order, without the tiny gaps that rounding makes of ties."""
    cuts = np.unique(np.r_[0.0, points, 1.0])
    tiny = np.diff(cuts) <= grid
    # A run of tiny gaps is many tiny entries, whose shares add up: only its last one goes.
    cuts = cuts[np.r_[True, ~tiny | np.r_[tiny[1:], False]]]
    cuts[-1] = 1
    return cuts


def _scaled_magnitudes(x: Array) -> tuple[Array, Array]:
    """|x| with each row's largest entry brought to about 1, and the scales divided out."""
    magnitudes = np.abs(x, order="C", dtype=float)
    scale = binary_scale(magnitudes.max(axis=-1))
    magnitudes /= scale[..., None]
    return magnitudes, scale


def _water_level(magnitudes: Array, k: int) -> Array:
    """The largest level with Σ min(magnitude, level) = k·level."""
    parted = np.partition(magnitudes, -k)
    top = np.sort(parted[..., -k:])
    top[..., 0] += parted[..., :-k].sum(axis=-1)
    return (running_sums(top) / np.arange(1, k + 1)).min(axis=-1)


def _shrink(
    v: Array, magnitudes: Array, scale: Array, k: int, share: Callable[..., tuple[Any, Any]]
) -> Array:
    """Either prox: it takes from each magnitude a floor, or a share of it if that is more."""
    knee, ratio = _find_knee(np.sort(magnitudes), k, share)
    floor = (ratio * knee)[..., None]
    x = np.minimum(magnitudes - floor, magnitudes * np.asarray(1 - ratio)[..., None])
    x *= x > SUM_ROUNDING * magnitudes
    x *= scale[..., None]
    return np.copysign(x, v, out=x)


def _find_knee(rising: Array, k: int, share: Callable[..., tuple[Any, Any]]) -> tuple[Any, Any]:
    """The magnitude above which the prox takes a share instead of the floor, and that share.

    The convex function φ(z) = kz + Σ(magnitude − z)₊ is least between the k-th largest magnitude
    and the next. At the optimum the floor and the knee lie on either side at the same height of
    φ, and floor = share·knee. Both are piecewise linear in the height: bisect for the piece,
    then solve on it.

    `share(knee, count, squares)` gives the share and the derivative of share·knee, when `count`
    of the k largest magnitudes are under the knee and the squares of the others sum to `squares`.
    """
    n, zero = rising.shape[-1], np.zeros((*rising.shape[:-1], 1))
    upper, lower = rising[..., -k:], np.concatenate([rising[..., :-k][..., ::-1], zero], axis=-1)
    squares = np.concatenate([running_sums(upper[..., :0:-1] ** 2)[..., ::-1], zero], axis=-1)
    upper_heights, lower_heights = _heights(upper), _heights(lower)
    heights = np.concatenate([upper_heights, lower_heights[..., 1:]], axis=-1)
    order = heights.argsort(kind="stable")  # merges the two runs in linear time
    counts = (order < k).cumsum(axis=-1)
    each = (np.arange(len(rising)),) if rising.ndim == 2 else ()

    def corner(piece: Any) -> tuple[Any, ...]:
        """The floor and the knee where a piece starts, the slopes of φ there, and `squares`."""
        height, count = heights[*each, order[*each, piece]], counts[*each, piece]
        i, j = (*each, count - 1), (*each, piece + 1 - count)
        floor = lower[j] - (height - lower_heights[j]) / (j[-1] + 1)
        knee = upper[i] + (height - upper_heights[i]) / count
        return floor, knee, j[-1] + 1, count, squares[i]

    piece, remaining = counts[*each, 0] - 1, n
    while remaining > 1:
        half = remaining // 2
        floor, knee, _, count, rest = corner(piece + half)
        piece = piece + half * (floor > share(knee, count, rest)[0] * knee)
        remaining -= half

    # floor − share·knee is convex and falling in the knee, so Newton's steps rise to its root.
    floor, knee, below, count, rest = corner(piece)
    while True:
        ratio, slope = share(knee, count, rest)
        excess = floor - ratio * knee
        moving = excess > ROUNDING * floor + _TINY
        step = moving * excess / (count / below + slope)
        if not (step > _EPS * knee).any():
            return knee, ratio
        floor, knee = floor - step * count / below, knee + step


def _heights(corners: Array) -> Array:
    """φ above its minimum, at magnitudes in order of their distance from it."""
    heights = np.zeros(corners.shape)
    gaps = np.abs(corners[..., 1:] - corners[..., :-1])
    gaps *= np.arange(1.0, corners.shape[-1])
    gaps.cumsum(axis=-1, out=heights[..., 1:])
    return heights
