"""Unit balls in two and three dimensions."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection  # type: ignore[import-untyped]
from scipy.spatial import ConvexHull

from cvxnorms.arrays import Array
from cvxnorms.inputs import as_shape
from cvxnorms.norms.base import Norm
from cvxnorms.plot.common import check_axes, expect, given_or_new
from cvxnorms.plot.polytopes import ACCURACY, polytope

NAVY = "#0B3558"
SHADES = LinearSegmentedColormap.from_list("ball", [NAVY, "#1F77B4", "#6DB8E6", "#E4F3FC"])
LIGHT = np.array([-0.3, -0.7, 0.65])
# A face this near the clipping plane, in its normal and its offset, is that plane.
FLAT = 1e-9


def unit_ball(norm: Norm, shape_or_dimension: Any, ax: Any = None) -> Any:
    """The set where `norm` is at most 1, on arrays with two or three entries.

    Parameters
    ----------
    norm : Norm
        The unbounded ball of a seminorm is cut off (in grey, in three dimensions). A ball with no
        interior is refused, and so is an unbounded ball with 0 on its boundary.
    shape_or_dimension : int or tuple
    ax : matplotlib axes, optional
        With ``projection="3d"`` for three entries.

    Notes
    -----
    A polytope is refined until it is within 0.02% of the ball (0.2% in three dimensions), so
    corners stay sharp. A round ball takes 500 evaluations of the norm or its dual (3,000 in three
    dimensions), and a polytope a few for each face.
    """
    expect(norm, Norm, "norm", "such as GroupNorm(groups), not the expression that it returns")
    shape = as_shape(shape_or_dimension)
    size = math.prod(shape)
    if size not in ACCURACY:
        raise ValueError(
            f"shape_or_dimension must give 2 or 3 entries, got {shape_or_dimension!r}. "
            "To draw a slice of a larger ball, define the slice as a Norm."
        )
    norm.check_shape(shape)
    check_axes(ax, solid=size == 3)
    hull, units, cut = polytope(norm, shape)
    ax = given_or_new(ax, solid=size == 3)
    if size == 2:
        ax.fill(*(hull.points[hull.vertices] * units).T, fc="#6DB8E680", ec=NAVY, lw=1.5)
        for line in ax.axhline, ax.axvline:
            line(0, color="0.7", lw=0.6, zorder=0)
    else:
        _solid(ax, hull, units, cut)
    # The limits keep the true proportions, unless that would shrink the ball to a line.
    alike = units.max() <= 20 * units.min()
    limits = units * np.where(cut & (size == 2), 0.98, 1.1)
    ticks = units / (1 + cut)
    for name, index, tick, limit in zip("xyz", np.ndindex(shape), ticks, limits, strict=False):
        getattr(ax, f"set_{name}ticks")([-tick, 0, tick], [f"−{tick:.3g}", "0", f"{tick:.3g}"])
        ax.set(**{f"{name}label": f"x{list(index)}", f"{name}lim": (-limit, limit)})
    if size == 3:
        ax.set_box_aspect(limits if alike else (1, 1, 1), zoom=0.85)  # room for the labels
    elif alike:
        ax.set_aspect("equal")
    if cut.any():
        ax.set_title("unbounded, and cut off", fontsize="small", loc="right")
    return ax


def _solid(ax: Any, hull: ConvexHull, units: Array, cut: Any) -> None:
    corners, normals = hull.points[hull.simplices] * units, hull.equations[:, :3]
    colours = SHADES(0.42 + 0.52 * normals @ LIGHT)
    clipped = (np.abs(normals[:, cut]) > 1 - FLAT).any(axis=1) & (hull.equations[:, 3] < FLAT - 1)
    colours[clipped] = 0.9, 0.9, 0.9, 1
    ax.add_collection(_Faces(corners, normals / units, colours), autolim=False)
    # Edges fade with their angle, down to the angles that stand in for a curved surface.
    cosines = np.einsum("ij,ikj->ik", normals, normals[hull.neighbors])
    ink = np.clip((0.97 - cosines) / 0.2, 0, 1)
    face, side = ink.nonzero()
    ends = corners[face[:, None], (side[:, None] + [1, 2]) % 3]
    colours = np.column_stack([np.tile(to_rgb(NAVY), (face.size, 1)), ink[face, side]])
    ax.add_collection(_Creases(ends, normals[face] / units, colours), autolim=False)
    ax.set_proj_type("ortho")
    ax.view_init(elev=18, azim=-62)


def _facing(ax: Any, normals: Array) -> Any:
    """Which faces the viewer sees. Sorting by depth lets long faces at the back show through."""
    view = ax.get_proj()[:2, :3]
    return normals @ np.cross(*view) >= 0


class _Faces(Poly3DCollection):
    def __init__(self, corners: Array, normals: Array, colours: Array) -> None:
        super().__init__(corners, linewidths=0.4)
        self.corners, self.normals, self.colours = corners, normals, colours

    def do_3d_projection(self) -> Any:
        seen = _facing(self.axes, self.normals)
        self.set_verts(self.corners[seen])
        self.set_facecolor(self.colours[seen])
        self.set_edgecolor(self.colours[seen])
        return super().do_3d_projection()


class _Creases(Line3DCollection):
    def __init__(self, ends: Array, normals: Array, colours: Array) -> None:
        super().__init__(ends, linewidths=0.8, capstyle="round")
        self.ends, self.normals, self.colours = ends, normals, colours

    def do_3d_projection(self) -> float:
        seen = _facing(self.axes, self.normals)
        self.set_segments(self.ends[seen])
        self.set_color(self.colours[seen])
        super().do_3d_projection()
        return -math.inf  # in front of the faces
