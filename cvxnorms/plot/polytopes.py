"""A polytope close to the unit ball of any norm, from the witnesses of its values."""

import math
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from cvxnorms.arrays import Array, Shape
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.base import Norm
from cvxnorms.results import Bounds

# How far the polytope may be from the ball, relative to its size, in each dimension.
ACCURACY = {2: 2e-4, 3: 2e-3}
# A value with a wider gap would show in the picture.
WIDEST_GAP = 1e-5
# A ball thinner than the accuracy of its witnesses is flat.
THINNEST = 1e-8


def polytope(norm: Norm, shape: Shape) -> tuple[ConvexHull, Array, Any]:
    """The ball, in units that give it a reach of 1 on each axis; the units; the axes it outruns."""
    size = math.prod(shape)
    axes = np.vstack([np.eye(size), -np.eye(size)])
    slopes = np.array([_evaluate(norm, e, shape).upper for e in axes])
    reach = np.array([_evaluate(norm.dual, e, shape).upper for e in axes])
    units = reach.reshape(2, size).max(axis=0)
    cut, finite = np.isinf(units), np.isfinite(slopes).all()
    if cut.any():
        if not finite:
            raise ValueError(
                f"norm must be finite everywhere or have a bounded ball, got {norm!r}, which is "
                "infinite in some directions and zero in others. Give its free part a weight."
            )
        units[cut] = 2 * max([*reach[np.isfinite(reach)], *(1 / slopes[slopes > 0]), 0]) or 1
    elif not finite or _has_atoms(norm, shape):
        # A norm with atoms has a cheap dual, whose witnesses are the ball's extreme points.
        return _dual_ball(norm.dual, shape, 1 / np.where(units, units, 1)), units, cut
    # The faces of the dual ball are the ball's corners, and adding `axes` to it clips the ball.
    faces = _dual_ball(norm, shape, units, axes).equations
    return ConvexHull(faces[:, :-1] / -faces[:, -1:]), units, cut


def _has_atoms(norm: Norm, shape: Shape) -> bool:
    try:
        norm.decompose(np.zeros(shape))
    except TypeError:
        return False
    return True


def _evaluate(norm: Norm, x: Array, shape: Shape) -> Bounds:
    found = norm.bounds(x.reshape(shape))
    if found.gap > WIDEST_GAP:
        raise AccuracyError(f"Could not certify {norm!r} at {x}, so the ball is unknown.", found)
    return found


def _dual_ball(norm: Norm, shape: Shape, units: Array, around: Array | None = None) -> ConvexHull:
    """The hull of subgradients, grown until no face has more behind it; each axis times its unit.

    If it is to be inverted, it starts `around` 0, and errors count against the distance from 0.
    """

    def farthest(direction: Array) -> Array:
        return _evaluate(norm, direction * units, shape).lower_witness.ravel() * units

    size = units.size
    points = np.zeros((1, size)) if around is None else around
    for _ in range(size):
        # The directions in which the points are thinnest lead out of any plane that holds them.
        directions = np.linalg.svd(points)[2]
        points = np.vstack([points, *(farthest(sign * u) for u in directions for sign in (1, -1))])
    if around is None and np.linalg.matrix_rank(points, tol=THINNEST) < size:
        raise ValueError(
            f"norm must have a ball with an interior, got {norm.dual!r}, whose ball is flat. "
            "Cover every entry with a group or an atom, or draw it in fewer dimensions."
        )
    settled: set[bytes] = set()
    while True:
        hull, fresh = ConvexHull(points), np.empty((0, size))
        for face in hull.equations:
            normal, offset, key = face[:-1], -face[-1], face.round(12).tobytes()
            if key in settled:
                continue
            radius = np.ptp(points @ normal) / 2 if around is None else offset
            level = offset + ACCURACY[size] * radius
            if not (fresh @ normal > level).any():
                settled.add(key)
                if (point := farthest(normal)) @ normal > level:
                    fresh = np.vstack([fresh, point])
        if not len(fresh):
            return hull
        points = np.vstack([points, fresh])
