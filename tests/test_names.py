"""Answers by name: supports, active groups, tables and a notebook's display."""

import pickle
import sys
from xml.etree import ElementTree

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn

GENES = ["TP53", "<b>&", "MDM2", "BAX", "$x$", "FAS"]
SETS = {"<script>": GENES[:2], "growth": GENES[2:4], "death": GENES[4:]}
GROUPS = cn.Groups.from_names(SETS, GENES)
V = np.array([3, 4, 0.3, 0.4, 6, 8])


def cells(result):
    table = ElementTree.fromstring(result._repr_html_())
    return [[cell.text for cell in row] for row in table.iter("tr")]


@pytest.mark.parametrize("norm", [cn.GroupNorm(GROUPS), cn.LatentGroupNorm(GROUPS)], ids=repr)
def test_a_decomposition_names_its_supports(norm):
    terms = norm.decompose(norm.prox(V))
    assert "'death' on [$x$, FAS]" in repr(terms)
    assert terms.supports[0].tolist() == [4, 5]
    assert cells(terms)[1:] == [["death", "9", "[$x$, FAS]"], ["<script>", "4", "[TP53, <b>&]"]]
    frame = terms.to_frame()
    assert frame["weight"].to_dict() == pytest.approx({"death": 9, "<script>": 4})
    assert frame.loc["death", "features"] == ["$x$", "FAS"]
    assert norm.decompose(0 * V).to_frame().shape == (0, 2)


def test_a_table_of_factors():
    frame = cn.KQTraceNorm(1, 2).decompose([[0, 0, 0], [3, 0, 4]]).to_frame()
    assert frame.loc[0].to_dict() == {"weight": pytest.approx(5), "rows": [1], "columns": [0, 2]}


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (cn.GroupNorm(GROUPS), ("death", "<script>")),
        (cn.GroupNorm(GROUPS, p=np.inf), ("death", "<script>")),
        (cn.GroupNorm(GROUPS, [2, 0, 0.1]), ("<script>", "death", "growth")),
        (cn.GroupNorm(GROUPS, [11] * 3), ()),
        (cn.GroupNorm([[0, 1, 2], [2, 3], [3, 4, 5]]), (2, 0)),
        (cn.GroupNorm([[0, 1, 2], [2, 3], [3, 4, 5]], [11] * 3), ()),
        (cn.LatentGroupNorm([[0, 1], [1, 2, 3, 4], [4, 5]], [1, 2, 1]), (2, 0)),
        (cn.LatentGroupNorm([[0, 1], [1, 2, 3, 4], [4, 5]], [0, 2, 1]), (2, 0)),
        (cn.LatentGroupNorm([[0, 1], [1, 2, 3, 4], [4, 5]], [11] * 3), ()),
    ],
    ids=str,
)
def test_active_groups_of_a_shifted_argument(norm, expected, solver):
    w, w0 = cp.Variable(6), np.sqrt(np.arange(6) + 1e3)
    penalty = norm(0.3 * w - w0)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(0.3 * w - w0 - V) / 2 + penalty))
    result = cn.solve(problem, solver=solver)
    assert result.active(penalty) == result.active() == expected


def test_active_passes_over_norms_without_groups():
    w = cp.Variable(6)
    other = cn.k_support_norm(w, 2)
    objective = cp.sum_squares(w - V) / 2 + cn.group_norm(w, GROUPS) + other / 100
    result = cn.solve(cp.Problem(cp.Minimize(objective)))
    assert result.active(w) == ("death", "<script>")
    assert cells(result)[0] == ["status", "optimal"]
    with pytest.raises(TypeError, match="no groups"):
        result.active(other)


@pytest.mark.parametrize("kind", [cn.GroupNorm, cn.LatentGroupNorm])
@pytest.mark.parametrize(("axis", "shape"), [(1, (1, 6)), (None, (2, 3))])
def test_names_along_an_axis_with_an_infinite_weight(kind, axis, shape):
    groups = cn.Groups.from_names(SETS | {"both": ["MDM2", "BAX"]}, GENES)
    W, lam = cp.Variable(shape), cp.Parameter(nonneg=True)
    penalty = kind(groups, [np.inf, 1, 1, 1], axis=axis)(W)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(W - V.reshape(shape)) / 2 + lam * penalty))
    assert cn.lambda_max(problem, lam) == pytest.approx(10)
    path = cn.path(problem, lam, [1])
    assert path[0].active() == ("death",)
    assert path.to_frame(W)[(0, "FAS") if axis else "FAS"].item() == pytest.approx(7.2)
    if kind is cn.LatentGroupNorm:
        assert path[0].decomposition().to_frame()["features"].tolist() == [["$x$", "FAS"]]


def test_the_groups_of_a_sparse_group_lasso():
    w, lam = cp.Variable(6), cp.Parameter(nonneg=True)
    penalty = cp.norm1(w) + cn.group_norm(w, GROUPS)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w - V) / 2 + lam * penalty))
    # The root of (6 − λ)² + (8 − λ)² = λ².
    assert cn.lambda_max(problem, lam) == pytest.approx(14 - np.sqrt(96), rel=1e-9)
    path = cn.path(problem, lam, [4, 1])
    assert [result.active(penalty) for result in path] == [("death",), ("death", "<script>")]


def test_a_path_as_a_table(monkeypatch):
    w, W, b = cp.Variable(6, name="w"), cp.Variable((6, 2)), cp.Variable(name="b")
    lam, back = cp.Parameter(nonneg=True), cp.Variable(6)
    loss = sum(cp.sum_squares(e) for e in (w - 1 - V, W - V[:, None], b - 2, back)) / 2
    penalty = sum(cn.group_norm(e, GROUPS) for e in (w - 1, W, back[::-1]))
    path = cn.path(cp.Problem(cp.Minimize(loss + lam * penalty)), lam, [6, 1])
    frame = pickle.loads(pickle.dumps(path)).to_frame("w")
    assert list(frame.columns) == GENES
    assert frame["FAS"].to_dict() == pytest.approx({6: 4.2, 1: 8.2})
    assert path.to_frame(W).loc[1, ("FAS", 0)] == pytest.approx(8 - 0.8 / np.sqrt(2))
    assert path.to_frame(b)["b"].tolist() == pytest.approx([2, 2])
    assert list(path.to_frame(back).columns) == list(range(6))
    assert [row[:2] for row in cells(path)[1:]] == [["6", "optimal"], ["1", "optimal"]]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        path.to_frame(w)


def test_a_users_norm_is_not_taken_for_a_group_norm_by_its_attributes():
    class Own(cn.Norm):
        groups, weights = ([0], [1]), (1, 1)

        def conic_form(self, x):
            return cp.norm1(x), []

    x, lam = cp.Variable(2), cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - np.array([3, 1])) / 2 + lam * Own()(x)))
    np.testing.assert_allclose(cn.path(problem, lam, [2]).to_frame(x), [[1, 0]], atol=1e-9)
