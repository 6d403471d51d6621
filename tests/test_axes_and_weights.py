"""The axis of the group norms, and their infinite weights."""

import json

import cvxpy as cp
import definitions
import numpy as np
import pytest

import cvxnorms as cn

INF = np.inf
PAIRS, CHAIN = [[0, 1], [2, 3]], [[0, 1], [1, 2], [2, 3]]
V = np.array([3.0, 4, 5, 12])


def test_any_axis_of_any_array():
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    lengths = np.sqrt([np.sum(x[..., :2] ** 2), np.sum(x[..., 2:] ** 2)])
    norm = cn.GroupNorm(PAIRS, axis=2)
    assert norm.value(x) == pytest.approx(lengths.sum())
    np.testing.assert_allclose(norm.prox(x), x * np.repeat(1 - 1 / lengths, 2))
    np.testing.assert_allclose(norm.decompose(x).rebuild(), x)


def test_masks_of_the_shape_of_x():
    x, left = np.array([[3.0, 5, 0], [4, 0, 12]]), np.array([[True, False, False]] * 2)
    for masks in [left, ~left], {"a": left.tolist(), "b": ~left}, np.stack([left, ~left]):
        assert cn.GroupNorm(masks, axis=None).value(x) == 18
        with pytest.raises(ValueError, match=r"masks, \(2, 3\), got \(3, 2\)"):
            cn.group_norm(x.T, masks, axis=None)


@pytest.mark.parametrize("atom", [cn.group_norm, cn.latent_group_norm])
def test_a_transposed_matrix_is_refused(atom):
    with pytest.raises(ValueError, match=r"transposed.*axis=1.*axis=0"):
        atom(np.ones((9, 4)), PAIRS)
    assert atom(np.ones((8, 4)), PAIRS, axis=1).value == pytest.approx(8)
    with pytest.raises(ValueError, match="axis must be an axis"):
        atom(V, PAIRS, axis=1)
    with pytest.raises(TypeError, match="axis must be an integer"):
        atom(V, PAIRS, axis=0.0)


def test_rows_that_are_known_to_be_meant_are_taken():
    x = np.ones((9, 4))
    assert cn.group_norm(x, [range(4)], axis=0).value == 4
    assert cn.group_norm(x, [np.arange(9) < 4]).value == 4


@pytest.mark.parametrize(
    ("norm", "kept"),
    [
        (cn.GroupNorm(CHAIN, [INF, 1, 1]), [0, 0, 1, 1]),
        (cn.LatentGroupNorm(CHAIN, [INF, 1, 1]), [0, 1, 1, 1]),
        (cn.LatentGroupNorm(CHAIN, [1, INF, 1]), [1, 1, 1, 1]),
        (cn.GroupNorm([[0, 1]], [INF]), [0, 0, 1, 1]),
        (cn.GroupNorm(PAIRS, [INF, INF]), [0, 0, 0, 0]),
        (cn.LatentGroupNorm(CHAIN, [INF] * 3), [0, 0, 0, 0]),
        (2 * cn.GroupNorm(PAIRS, [1, INF]) + cn.KSupportNorm(1), [1, 1, 0, 0]),
    ],
)
def test_forced_zeros_hold_at_a_multiplier_of_0(norm, kept):
    assert (norm.value(V) == INF) == (0 in kept)
    assert norm.value(V * kept) < INF
    assert norm.dual.value(V - V * kept) == 0
    for x in norm.prox(V, 0), norm.prox_squared(V, 0), norm.project(V, 1e3):
        np.testing.assert_array_equal(x, V * kept)
    x = cp.Variable(4)
    for lam in 0, cp.Parameter(nonneg=True, value=0):
        problem = cp.Problem(cp.Minimize(cp.sum_squares(x - V) + lam * norm(x)))
        assert problem.solve(cp.CLARABEL) == pytest.approx(V @ (V - V * kept), abs=1e-5)
        assert cn.solve(problem).status == "optimal"
        np.testing.assert_allclose(x.value, V * kept, atol=1e-9)
        assert norm.value(x.value) < INF


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("weights", [[1, 2, 3], [INF, 2, 3], [INF, 0, 3], [INF] * 3], ids=str)
@pytest.mark.parametrize(
    ("atom", "model", "groups"),
    [
        (cn.group_norm, definitions.group, [[0], [1, 2], [3]]),
        (cn.group_norm, definitions.group, [[0], [0, 1, 2], [3]]),
        (cn.latent_group_norm, definitions.latent, CHAIN),
    ],
)
def test_fits_match_the_definition(atom, model, groups, weights, solver):
    rng, W = np.random.default_rng(0), cp.Variable((2, 4))
    loss = cp.sum_squares(W @ rng.normal(size=(4, 9)) - 3 * rng.normal(size=(2, 9)))
    size, held = model(W, groups, weights, axis=1) if min(weights) < INF else (0, [W == 0])
    expected = cp.Problem(cp.Minimize(loss + size), held).solve(cp.CLARABEL)
    penalty = atom(W, groups, weights, axis=1)
    result = cn.solve(cp.Problem(cp.Minimize(loss + penalty)), solver=solver)
    assert (result.status, result.value) == ("optimal", pytest.approx(expected, rel=1e-7))
    assert result.route == ("conic" if solver else "proximal")
    assert (loss + penalty).value == pytest.approx(expected, rel=1e-7)
    assert not W.value[:, 0].any() or weights[0] < INF
    if groups is CHAIN:
        np.testing.assert_allclose(result.decomposition().rebuild(), W.value, atol=1e-9)


def test_a_parameter_may_become_infinite():
    x, weights = cp.Variable(4), cp.Parameter(2, nonneg=True, value=[1, 1])
    norm = cn.GroupNorm(PAIRS, weights)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - V) / 2 + norm(x)))
    for weights.value, expected in ([1, INF], [2.4, 3.2, 0, 0]), ([INF, 0], [0, 0, 5, 12]):
        cn.solve(problem)
        np.testing.assert_allclose(x.value, expected)
        np.testing.assert_allclose(norm.prox(V), expected)


@pytest.mark.parametrize("kind", [cn.GroupNorm, cn.LatentGroupNorm])
@pytest.mark.parametrize(("axis", "shape"), [(1, (2, 4)), (None, (2, 2))])
def test_the_checkers_know_the_axis(kind, axis, shape, tmp_path):
    norm = kind(PAIRS, [2, INF], axis=axis)
    unweighted = kind(PAIRS, axis=axis).prox
    assert "all weights 1" in cn.verify.check_prox(norm, unweighted, shape).diagnosis
    assert not cn.verify.check_prox(norm, lambda v, t: -norm.prox(v, t), shape).ok
    cn.verify.export(norm, shape, tmp_path / "norm.json")
    written = json.loads((tmp_path / "norm.json").read_text())["norm"]
    assert (written["axis"], written["weights"]) == (axis, [2, "inf"])


@pytest.mark.parametrize("p", [2, INF])
def test_an_infinite_weight_inside_a_tree(p):
    norm = cn.GroupNorm([[0, 1, 2, 3], [0, 1], [3]], [1, INF, 0], p)
    rest = cn.GroupNorm([[0, 1]], p=p).prox(V[2:])
    np.testing.assert_allclose(norm.prox(V), [0, 0, *rest], rtol=1e-15)


@pytest.mark.parametrize("atom", [cn.group_norm, cn.latent_group_norm])
def test_lambda_max_and_active_skip_a_forced_group(atom):
    x, lam = cp.Variable((1, 4)), cp.Parameter(nonneg=True)
    penalty = atom(x, {"a": [0, 1], "b": [2, 3]}, [1, INF], axis=1)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - V[None]) / 2 + lam * penalty))
    assert cn.lambda_max(problem, lam) == pytest.approx(5)
    lam.value = 1
    assert cn.solve(problem).active() == ("a",)


def test_lambda_max_of_a_sum():
    x, lam, norm = cp.Variable(4), cp.Parameter(nonneg=True), cn.GroupNorm(PAIRS)
    size = norm(x) + cp.norm1(x)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - V) / 2 + lam * size))
    # Past 5, soft thresholding leaves one entry, and its group vanishes at 12 − λ = λ.
    assert cn.lambda_max(problem, lam) == pytest.approx(6)
