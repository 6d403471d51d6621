"""Projection onto a product of cones, and its derivative.

Any v is s − z for one pair with s in the cone, z in its dual and s ⊥ z; s is the projection.
To first order the pair moves as ds = T a with Tᵀdz = −κ∘a: the columns of T span the directions
in which s may move, and the curvature κ is how the cone's curvature resists each.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.cones import CURVED, EXP, NONNEG, POWER, PSD, SOC, Cones, pack, triangle, unpack

# This much curvature holds a direction still, to rounding.
MOST_CURVATURE = 1e16
# Of s and z on one cone, the one that is less than this share of the other is its rounding.
NEGLIGIBLE = 1e-14
# A bisection finds this many bits: those of a float, and some for a root that is near an end.
BITS = 64
# NumPy takes hardly longer for this many entries than for one.
FREE_ENTRIES = 512
# The exponential of up to this has a finite square.
LARGEST_EXPONENT = 300
# Past the sinh of this, a ray of the exponential cone is one of its two ends, to rounding.
WIDEST_ANGLE = 40


class Tangents(NamedTuple):
    """The entries of T, and the curvature of each of its columns."""

    rows: Indices
    columns: Indices
    values: Array
    curvature: Array


def project(cones: Cones, v: Array) -> Array:
    return split(cones, v)[0]


def split(cones: Cones, v: Array) -> tuple[Array, Array]:
    """s and z. Neither is found by subtraction, so each is on its cone to its own rounding."""
    s = np.where(cones.row_kinds == NONNEG, np.maximum(v, 0), 0.0)
    z = s - v
    if SOC in cones.present:
        rows, head, length, ray = _second_order(cones, v)
        mirrored = np.where(rows == cones.starts[cones.owner[rows]], 1, -ray)
        s[rows] = np.where(length <= head, v[rows], np.maximum(length + head, 0) / 2 * ray)
        z[rows] = np.where(length <= -head, -v[rows], np.maximum(length - head, 0) / 2 * mirrored)
    for rows in cones.batches(PSD):
        values, vectors = np.linalg.eigh(unpack(v[rows]))
        for part, sign in (s, 1), (z, -1):
            kept = pack(vectors * np.maximum(sign * values, 0)[:, None] @ vectors.mT)
            part[rows] = np.where(np.all(sign * values >= 0, axis=1)[:, None], sign * v[rows], kept)
    for rows in cones.batches(EXP):
        s[rows], z[rows] = _split_exponential(v[rows])
    for rows in cones.batches(POWER):
        s[rows], z[rows] = _split_power(v[rows], cones.exponents[cones.kinds == POWER])
    return s, z


def tangents(cones: Cones, s: Array, z: Array) -> Tangents:
    parts = [
        _free(np.flatnonzero((cones.row_kinds == NONNEG) & (s > 0))),
        *_second_order_tangents(cones, s - z),
        *_psd_tangents(cones, s - z),
        *_curved_tangents(cones, s, z),
    ]
    firsts = np.cumsum([0] + [part.curvature.size for part in parts])
    return Tangents(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.columns + firsts[i] for i, part in enumerate(parts)]),
        np.concatenate([part.values for part in parts]),
        np.minimum(np.concatenate([part.curvature for part in parts]), MOST_CURVATURE),
    )


def _free(rows: Indices) -> Tangents:
    return Tangents(rows, np.arange(rows.size), np.ones(rows.size), np.zeros(rows.size))


def _dense(rows: Indices, directions: Array, curvature: Any) -> Tangents:
    """One column for each row of `directions`."""
    count, size = directions.shape
    columns = np.repeat(np.arange(count), size)
    return Tangents(rows.ravel(), columns, directions.ravel(), np.zeros(count) + curvature)


def _second_order(cones: Cones, v: Array) -> tuple[Indices, Array, Array, Array]:
    """For each row of a cone (t, y): the row, t, ‖y‖ and its entry of (1, y/‖y‖)."""
    rows = np.flatnonzero(cones.row_kinds == SOC)
    owner = cones.owner[rows]
    heads = cones.starts[owner]
    tail = np.where(rows == heads, 0, v[rows])
    length = np.sqrt(np.bincount(owner, tail**2))[owner]
    return rows, v[heads], length, np.where(rows == heads, 1, tail / np.where(length, length, 1))


def _second_order_tangents(cones: Cones, v: Array) -> Iterator[Tangents]:
    if SOC not in cones.present:
        return
    rows, head, length, ray = _second_order(cones, v)
    yield _free(rows[(length <= head) & (head > 0)])
    # On the boundary T is the arrow matrix of the ray: a redundant frame, but a sparse one.
    edge = length > np.abs(head)
    rows, head, length, ray = rows[edge], head[edge], length[edge], ray[edge]
    own = np.arange(rows.size)
    below = rows - cones.starts[cones.owner[rows]]
    tail = below > 0
    yield Tangents(
        np.concatenate([rows, rows[tail], (rows - below)[tail]]),
        np.concatenate([own, (own - below)[tail], own[tail]]),
        np.concatenate([np.ones(rows.size), ray[tail], ray[tail]]),
        tail * (length - head) / (length + head),
    )


def _psd_tangents(cones: Cones, v: Array) -> Iterator[Tangents]:
    for rows in cones.batches(PSD):
        values, vectors = np.linalg.eigh(unpack(v[rows]))
        inside = values[:, 0] > 0
        yield _free(rows[inside].ravel())
        low, high, multipliers = triangle(values.shape[1])
        cone, pair = np.nonzero((values[:, high] > 0) & ~inside[:, None])
        a, b = vectors[cone, :, low[pair]], vectors[cone, :, high[pair]]
        directions = (a[:, low] * b[:, high] + b[:, low] * a[:, high]) * multipliers
        curvature = np.maximum(-values[cone, low[pair]], 0) / values[cone, high[pair]]
        yield _dense(rows[cone], directions * multipliers[pair, None] / 2, curvature)


def _curved_tangents(cones: Cones, s_all: Array, z_all: Array) -> Iterator[Tangents]:
    """Exponential and power cones: s moves along its ray, and across it against the curvature."""
    for kind in CURVED:
        for rows in cones.batches(kind):
            s, z = s_all[rows], z_all[rows]
            s_length, z_length = np.linalg.norm(s, axis=1), np.linalg.norm(z, axis=1)
            inside = z_length < NEGLIGIBLE * s_length
            yield _free(rows[inside].ravel())
            edge = ~inside & (s_length > NEGLIGIBLE * z_length)
            with np.errstate(all="ignore"):
                along = s / s_length[:, None]
                across = np.cross(along, z / z_length[:, None])
                if kind == EXP:
                    bend = across[:, 0] - across[:, 1] * s[:, 0] / s[:, 1]
                    on_face = np.where(s[:, 2] > 0, 0, MOST_CURVATURE)
                    curvature = np.where(s[:, 1] > 0, np.abs(z[:, 0]) / s[:, 1] * bend**2, on_face)
                else:
                    alpha = cones.exponents[cones.kinds == POWER]
                    bend = across[:, 0] / s[:, 0] - across[:, 1] / s[:, 1]
                    curvature = alpha * (1 - alpha) * np.abs(s[:, 2] * z[:, 2]) * bend**2
            yield _dense(rows[edge], along[edge], 0.0)
            yield _dense(rows[edge], across[edge], np.nan_to_num(curvature[edge], nan=1.0))


def _bisect(is_past: Callable[[Array], Any], low: Array, high: Array) -> Array:
    """`is_past` takes a row of points for each cut. Few cones get many cuts at a time."""
    bits = max(int(np.log2(FREE_ENTRIES / low.size)), 1)
    cuts = np.arange(1, 2**bits)[:, None] / 2**bits
    for _ in range(0, BITS, bits):
        points = low + cuts * (high - low)
        past = np.logical_or.accumulate(is_past(points))
        low = np.where(past, low, points).max(axis=0)
        high = np.where(past, points, high).min(axis=0)
    return high


@np.errstate(all="ignore")
def _split_exponential(v: Array) -> tuple[Array, Array]:
    """Finds the ray (ρ, 1, e^ρ) that holds the projection (Friberg, Optim. Methods Softw. 2023)."""
    x, y, w = v.T

    def growth(rho: Array) -> Array:
        return np.exp(np.clip(rho, -LARGEST_EXPONENT, LARGEST_EXPONENT))

    def is_past(angle: Array) -> Any:
        rho = np.sinh(angle)
        height = ((rho - 1) * x + y) * growth(rho) - (x - rho * y) / growth(rho)
        return height > (rho * rho - rho + 1) * w

    ends = np.where(x > 0, 1 - y / x, -np.inf), np.where(y > 0, x / y, np.inf)
    rho = np.sinh(_bisect(is_past, *np.clip(np.arcsinh(ends), -WIDEST_ANGLE, WIDEST_ANGLE)))
    ray = np.column_stack([rho, np.ones_like(rho), growth(rho)])
    normal = np.column_stack([-np.ones_like(rho), rho - 1, growth(-rho)])
    s, z = (
        d * (np.maximum(np.vecdot(d, sign * v), 0) / np.vecdot(d, d))[:, None]
        for d, sign in ((ray, 1), (normal, -1))
    )
    polar = (x > 0) & (x * np.exp(y / x - 1) <= -w)
    face, inside = (x <= 0) & (y <= 0), (y > 0) & (y * np.exp(x / y) <= w)
    s[polar] = 0
    s[face] = np.column_stack([x, 0 * y, np.maximum(w, 0)])[face]
    s[inside] = v[inside]
    return s, np.where((polar | face | inside)[:, None], s - v, z)


@np.errstate(all="ignore")
def _split_power(v: Array, alpha: Array) -> tuple[Array, Array]:
    """Finds the magnitude of the last entry (Hien, Math. Methods Oper. Res. 2015)."""
    weights, height = np.column_stack([alpha, 1 - alpha]), np.abs(v[:, 2])

    def base(r: Array, sign: int = 1) -> Array:
        lift = weights * (r * (height - r))[..., None]
        larger = (np.abs(v[:, :2]) + np.sqrt(v[:, :2] ** 2 + 4 * lift)) / 2
        return np.where(sign * v[:, :2] >= 0, larger, lift / larger)

    r = _bisect(lambda r: np.prod(base(r) ** weights, axis=-1) < r, 0 * height, height)
    # The base is the more accurate when r is near the height.
    s = np.column_stack([base(r), np.sign(v[:, 2]) * np.minimum(r, np.prod(base(r) ** weights, 1))])
    z = np.column_stack([base(r, -1), np.sign(v[:, 2]) * (r - height)])
    polar = np.prod((-v[:, :2] / weights) ** weights, axis=1) >= height
    polar &= np.all(v[:, :2] <= 0, axis=1)
    s[polar], z[polar] = 0, -v[polar]
    return s, z
