"""What the pictures draw, read back from the axes and compared with independent values."""

import math
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.spatial import ConvexHull

import cvxnorms as cn
from cvxnorms import plot

CHAIN = [[0, 1], [1, 2]]


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def labelled(ax):
    return {line.get_label(): line for line in ax.lines}


def texts(labels):
    return [label.get_text() for label in labels]


def cells(ax):
    return ax.images[0].get_array()


def denoising(name="x"):
    """Group soft-thresholding: (3, 4) shrinks by 1 − λ/5, the 1 by λ, and the 0 stays."""
    x, lam = cp.Variable(4, name=name), cp.Parameter(nonneg=True, value=1)
    penalty = lam * cn.group_norm(x, [[0, 1], [2], [3]])
    return cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, 1, 0]) / 2 + penalty)), x, lam


def halving(steps):
    """Iterate k is 2⁻ᵏ from the minimiser 1, and 4⁻ᵏ above the optimum 1."""
    x = cp.Variable(1)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 1) + 1))
    return cn.verify.check_iterates(problem, x, [[1 - 0.5**k] for k in range(steps)])


@pytest.fixture(scope="module")
def arguments():
    problem, x, lam = denoising()
    return {
        "unit_ball": (cn.KSupportNorm(1), 2),
        "decomposition": (cn.KSupportNorm(2).decompose([3, 2, 2]),),
        "factors": (cn.sparse_pca(np.eye(2), 1),),
        "path": (cn.path(problem, lam, [2, 1]), x),
        "bounds": (cn.solve(problem),),
        "iterates": (halving(3),),
    }


@pytest.mark.parametrize("name", plot.__all__)
def test_a_picture_goes_on_the_axes_given_or_on_new_ones(name, arguments):
    _, (given, other) = plt.subplots(2)
    assert getattr(plot, name)(*arguments[name], ax=given) is given
    assert given.has_data()
    assert not other.has_data()
    assert len(plt.get_fignums()) == 1
    new = getattr(plot, name)(*arguments[name])
    assert new.figure is not given.figure
    assert new.get_xlabel()
    assert new.get_ylabel()
    new.figure.canvas.draw()


@pytest.mark.parametrize("name", plot.__all__)
def test_wrong_arguments_are_named_before_a_figure_opens(name, arguments):
    draw, (first, *rest) = getattr(plot, name), arguments[name]
    with pytest.raises(TypeError, match=r"must be of type .* got ndarray"):
        draw(np.ones(2), *rest)
    with pytest.raises(TypeError, match="ax must be"):
        draw(first, *rest, ax="left")
    assert not plt.get_fignums()
    with pytest.raises(ValueError, match="ax must be made with no projection"):
        draw(first, *rest, ax=plt.figure().add_subplot(projection="3d"))


class Hexagon(cn.Norm):
    def conic_form(self, x):
        return cp.maximum(cp.norm_inf(x), cp.abs(x[0] + x[1])), []


@pytest.mark.parametrize(
    ("norm", "formula", "area"),
    [
        (cn.AtomicNorm(np.eye(2)), lambda a, b: abs(a) + abs(b), 2),
        (cn.GroupNorm([[0, 1]]), np.hypot, math.pi),
        (cn.LatentGroupNorm([[0, 1]], [4]), lambda a, b: 4 * np.hypot(a, b), math.pi / 16),
        (cn.GroupNorm([[0], [1]], [1e-4, 1e4]), lambda a, b: abs(a) / 1e4 + 1e4 * abs(b), 2),
        (cn.KSupportNorm(1).dual, lambda a, b: np.maximum(abs(a), abs(b)), 4),
        (Hexagon(), lambda a, b: np.abs([a, b, a + b]).max(axis=0), 3),
    ],
    ids=["l1", "disc", "weighted", "thin", "dual", "own"],
)
def test_a_flat_ball_has_norm_one_and_the_right_area(norm, formula, area):
    x, y = plot.unit_ball(norm, 2).patches[0].get_xy().T
    assert formula(x, y) == pytest.approx(1, abs=3e-4)
    assert (x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2 == pytest.approx(area, rel=6e-4)


def two_support(*x):
    small, middle, large = np.sort(np.abs(x), axis=0)
    rest = small + middle
    return np.where(large > rest, np.hypot(large, rest), (large + rest) / math.sqrt(2))


@pytest.mark.parametrize(
    ("norm", "formula"),
    [
        (cn.AtomicNorm(np.eye(3)), lambda a, b, c: abs(a) + abs(b) + abs(c)),
        (cn.GroupNorm([[0, 1], [2]], [1, 3]), lambda a, b, c: np.hypot(a, b) + 3 * abs(c)),
        (cn.GroupNorm(CHAIN), lambda a, b, c: np.hypot(a, b) + np.hypot(b, c)),
        (cn.LatentGroupNorm(CHAIN), lambda a, b, c: np.hypot(b, abs(a) + abs(c))),
        (cn.KSupportNorm(2), two_support),
    ],
    ids=["l1", "group", "overlapping", "latent", "k-support"],
)
def test_a_solid_ball_has_norm_one_all_over(norm, formula):
    triangles = plot.unit_ball(norm, 3).collections[0].corners
    for points in triangles.reshape(-1, 3), triangles.mean(axis=1):
        assert formula(*points.T) == pytest.approx(1, abs=3e-3)


def test_the_creases_of_the_k_support_ball_are_its_three_circles():
    ends = plot.unit_ball(cn.KSupportNorm(2), 3).collections[1].ends.reshape(-1, 3)
    assert np.linalg.norm(ends, axis=1) == pytest.approx(1)
    assert (ends == 0).any(axis=1).all()


@pytest.mark.parametrize("elevation", [80, -80])
def test_only_the_faces_towards_the_viewer_are_drawn(elevation):
    ax = plot.unit_ball(cn.AtomicNorm(np.eye(3)), 3)
    ax.view_init(elev=elevation)
    ax.figure.canvas.draw()
    faces = ax.collections[0]
    near = np.sign(faces.corners[:, :, 2].sum(axis=1)) == np.sign(elevation)
    assert near.sum() == 4
    assert sorted(map(tuple, faces.get_facecolor())) == sorted(map(tuple, faces.colours[near]))


def test_a_gauge_may_have_zero_at_a_corner():
    ax = plot.unit_ball(cn.AtomicNorm([[2, 0], [0, 1]], symmetric=False), 2)
    assert set(map(tuple, ax.patches[0].get_xy())) == {(0, 0), (2, 0), (0, 1)}


def test_an_unbounded_ball_runs_off_the_picture_and_says_so():
    ax = plot.unit_ball(cn.GroupNorm([[0], [1]], [2, 0]), 2)
    x, y = ax.patches[0].get_xy().T
    assert np.abs(x) == pytest.approx(0.5)
    assert np.abs(y).min() > ax.get_ylim()[1]
    assert "unbounded" in ax.get_title("right")


def test_the_axes_of_a_matrix_ball_name_its_entries():
    ax = plot.unit_ball(cn.DisjointNorm(np.ones((2, 2))), (1, 2))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x[0, 0]", "x[0, 1]")
    assert ConvexHull(ax.patches[0].get_xy()).volume == pytest.approx(2)


@pytest.mark.parametrize(
    ("norm", "shape", "message"),
    [
        (cn.KSupportNorm(2), 4, "2 or 3 entries"),
        (cn.KSupportNorm(3), 2, "k must be at most"),
        (cn.AtomicNorm([[1, 1]]), 2, "interior"),
        (cn.AtomicNorm([[1, 0, 0], [0, 1, 0]]), 3, "interior"),
    ],
)
def test_balls_that_cannot_be_drawn_are_refused(norm, shape, message):
    with pytest.raises(ValueError, match=message):
        plot.unit_ball(norm, shape)
    assert not plt.get_fignums()


def test_each_group_gets_a_row_over_the_entries_in_use():
    groups = {"light": [0], "idle": [1], "heavy": [2, 3], "free": [4]}
    found = cn.LatentGroupNorm(groups, [1, 1, 1, 0]).decompose([-1e-3, 0, 3, 4, 7])
    ax = plot.decomposition(found)
    expected = np.array([[0, 3, 4, 0], [-1e-3, 0, 0, 0], [0, 0, 0, 7]])
    assert cells(ax).data == pytest.approx(expected)
    assert (cells(ax).mask == (expected == 0)).all()
    assert ax.images[0].get_clim() == pytest.approx((-7, 7))
    assert texts(ax.get_yticklabels()) == ["heavy (5)", "light (0.001)", "unpenalised"]
    assert texts(ax.get_xticklabels()) == ["0", "2", "3", "4"]


def test_the_lightest_of_many_terms_share_a_row():
    x = np.arange(1.0, 31)
    ax = plot.decomposition(cn.LatentGroupNorm(cn.Groups.windows(30, 1)).decompose(x))
    assert cells(ax).shape == (20, 30)
    assert cells(ax).data.sum(axis=0) == pytest.approx(x)
    assert texts(ax.get_yticklabels())[-1] == "11 more (66)"


def test_sparse_factors_are_outlined_over_their_matrix():
    Z = np.zeros((4, 4))
    Z[np.ix_([0, 2], [0, 1])], Z[np.ix_([1, 3], [2, 3])] = 2, -0.5
    ax = plot.decomposition(cn.KQTraceNorm(2, 2).decompose(Z))
    assert cells(ax).data == pytest.approx(Z, abs=1e-7)
    assert texts(ax.get_legend().get_texts()) == ["4", "1"]
    for line, inside in zip(ax.lines, (Z > 0, Z < 0), strict=True):
        centres = np.indices(Z.shape)[::-1].reshape(2, -1).T
        assert (line.get_path().contains_points(centres) == inside.ravel()).all()


@pytest.mark.parametrize(
    ("norm", "shape"), [(cn.LatentGroupNorm(CHAIN), 3), (cn.KQTraceNorm(2, 2), (3, 3))]
)
def test_zero_has_an_empty_picture(norm, shape):
    ax = plot.decomposition(norm.decompose(np.zeros(shape)))
    ax.figure.canvas.draw()
    assert not cells(ax).data.any()


@pytest.mark.parametrize("name", ["$a_b$", "_x", r"$\no_such{$"])
def test_names_stay_plain_text(name):
    problem, x, lam = denoising(name)
    _, (top, bottom) = plt.subplots(2)
    plot.decomposition(cn.LatentGroupNorm({name: [0]}).decompose([2]), top)
    plot.path(cn.path(problem, lam, [1]), x, bottom).figure.canvas.draw()
    for label in top.get_yticklabels()[0], bottom.yaxis.label:
        assert name in label.get_text()
        assert not label.get_parse_math()


@pytest.mark.parametrize(("values", "scale"), [([6, 0.5, 2], "log"), ([2, 0.5, 0], "linear")])
def test_a_path_draws_the_live_entries_against_the_sorted_parameter(values, scale):
    problem, x, lam = denoising()
    ax = plot.path(cn.path(problem, lam, values), x)
    t = np.sort(values)
    expected = np.maximum([3 - 0.6 * t, 4 - 0.8 * t, 1 - t], 0)
    for line, entry in zip(ax.lines[1:], expected, strict=True):
        assert line.get_xydata() == pytest.approx(np.column_stack([t, entry]), abs=1e-7)
    assert ax.get_xscale() == scale


def test_a_path_over_a_vector_is_drawn_by_position_and_crosses_out_failures():
    x, box = cp.Variable(), cp.Parameter(2)
    problem = cp.Problem(cp.Minimize(x), [box[0] <= x, x <= box[1]])
    ax = plot.path(cn.path(problem, box, [[1, 5], [5, 1], [2, 5]]), x)
    assert ax.lines[1].get_ydata() == pytest.approx([1, math.nan, 2], nan_ok=True)
    assert list(labelled(ax)["not proved optimal"].get_xdata()) == [1]
    assert ax.lines[1].get_marker() == "."


@pytest.mark.parametrize(
    ("status", "goal"), [("optimal", "optimum, 6.5"), ("user_limit", "best value found, 6.5")]
)
def test_bounds_are_drawn_as_offsets_from_the_value(status, goal):
    result = cn.solve(denoising()[0])
    ends = (-math.inf, 9), (4, 7), (6.5, 6.5)
    history = tuple(result.history[0]._replace(lower=a, upper=b) for a, b in ends)
    lines = labelled(plot.bounds(replace(result, status=status, value=6.5, history=history)))
    assert lines["upper bound"].get_xydata().tolist() == [[1, 2.5], [2, 0.5], [3, 0]]
    assert lines["lower bound"].get_ydata() == pytest.approx([math.nan, -2.5, 0], nan_ok=True)
    assert goal in lines


def test_the_axis_resolves_a_gap_that_is_left_and_nothing_finer():
    result = replace(cn.solve(denoising()[0]), status="user_limit", value=6.5, lower=6.2, upper=6.5)
    assert plot.bounds(result).yaxis.get_transform().linthresh == 0.1


def test_white_is_for_zeros_alone():
    found = cn.LatentGroupNorm([[0], [1], [2]]).decompose([-1e-9, 1e-9, 1])
    ax = plot.decomposition(found)
    colours = ax.images[0].to_rgba(cells(ax))
    assert ((colours[..., :3].min(axis=2) > 0.9) == cells(ax).mask).all()


def test_an_infeasible_problem_has_no_bounds_to_draw():
    x = cp.Variable()
    with pytest.raises(ValueError, match="infeasible"):
        plot.bounds(cn.solve(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0])))


def test_iterates_show_the_errors_that_are_not_zero():
    ax = plot.iterates(halving(8))
    lines, k = labelled(ax), np.arange(8)
    assert set(lines) == {"suboptimality", "distance"}
    assert lines["suboptimality"].get_ydata() == pytest.approx(0.25**k, rel=1e-4)
    assert lines["distance"].get_ydata() == pytest.approx(0.5**k, rel=1e-4)
    assert ax.get_yscale() == "log"
    assert not ax.patches


def test_iterates_that_reach_the_uncertainty_meet_a_grey_band():
    report = halving(40)
    ax = plot.iterates(report)
    top = ax.patches[0].get_window_extent().transformed(ax.transData.inverted()).y1
    assert top == pytest.approx(report.uncertainty, rel=1e-6, abs=0)


def test_a_single_iterate_is_visible():
    assert labelled(plot.iterates(halving(1)))["distance"].get_marker() == "."


@pytest.mark.slow
def test_only_plot_needs_matplotlib():
    root = Path(cn.__file__).parent
    imports = re.compile(r"^\s*(import|from) (matplotlib|mpl_toolkits)", re.MULTILINE)
    users = {file.parent for file in root.rglob("*.py") if imports.search(file.read_text("utf-8"))}
    assert users == {root / "plot"}
    code = (
        "import sys; sys.modules['matplotlib'] = None; "
        "import cvxnorms; print('fine'); import cvxnorms.plot"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "fine\n"
    assert "pip install 'cvxnorms[plot]'" in run.stderr
