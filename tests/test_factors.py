"""`sparse_pca` and `biclusters`, against enumeration, dense factorisations and published values."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from public_data import pitprops
from sklearn.datasets import load_breast_cancer

import cvxnorms as cn
from cvxnorms import plot


def subsets(n, k):
    return map(list, itertools.combinations(range(n), k))


def samples(seed, m, n):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(m, 2)) @ rng.normal(size=(2, n)) + rng.normal(size=(m, n))


@pytest.mark.parametrize("seed", range(3))
def test_each_component_is_best_for_the_residuals_of_the_earlier_scores(seed):
    X, sizes = samples(seed, 9, 13), [5, 4, 6]
    found, rest = cn.sparse_pca(X.T @ X, sizes), X
    for i, k in enumerate(sizes):
        best = max(np.linalg.norm(rest[:, J], 2) ** 2 for J in subsets(13, k))
        assert found.values[i] == pytest.approx(best, rel=1e-10)
        assert best <= found.upper[i] <= best * (1 + 1e-10)
        assert np.sum((rest @ found.components[i]) ** 2) == pytest.approx(best, rel=1e-10)
        scores = X @ found.components[: i + 1].T
        rest = X - scores @ np.linalg.lstsq(scores, X)[0]
    assert found.proved.tolist() == [True] * 3
    assert list(map(len, found.supports)) == sizes
    np.testing.assert_allclose(np.linalg.norm(found.components, axis=1), 1)
    np.testing.assert_allclose(found.values, np.diag(np.linalg.qr(scores).R) ** 2)
    np.testing.assert_allclose(found.explained_variance_ratio, found.values / np.sum(X**2))


@pytest.mark.parametrize("seed", range(3))
def test_each_bicluster_is_best_for_what_is_left(seed):
    rest = samples(seed, 7, 8)
    found = cn.biclusters(rest, [3, 2, 4], 3)
    for i, k in enumerate([3, 2, 4]):
        blocks = itertools.product(subsets(7, k), subsets(8, 3))
        best = max(np.linalg.norm(rest[np.ix_(*block)], 2) for block in blocks)
        a, b = found.left[:, i], found.right[:, i]
        assert [found.values[i], a @ rest @ b] == pytest.approx([best, best], rel=1e-10)
        assert best <= found.upper[i] <= best * (1 + 1e-10)
        assert [a @ a, b @ b] == pytest.approx([1, 1])
        assert list(map(len, found.supports[i])) == [k, 3]
        rest = rest - best * np.outer(a, b)
    assert found.proved.all()


@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_without_sparsity_they_are_the_dense_factorisations(scale):
    X = samples(3, 8, 5)
    singular = np.linalg.svd(X, compute_uv=False)
    found = cn.sparse_pca(X.T @ X * scale, 5, 5)
    np.testing.assert_allclose(found.values / scale, singular**2)
    assert found.explained_variance_ratio.sum() == pytest.approx(1)
    np.testing.assert_allclose(cn.biclusters(X * scale, 8, 5, 5).values / scale, singular)


def test_variables_in_very_different_units_all_count():
    S = np.cov(load_breast_cancer().data.T)
    found = cn.sparse_pca(S, 1, 30)
    assert np.log(found.values).sum() == pytest.approx(np.linalg.slogdet(S)[1], rel=1e-9)


def test_pitprops_has_the_published_first_component():
    assert cn.sparse_pca(pitprops(), 5).values == pytest.approx([3.406], abs=5e-4)


def test_labels_are_kept_and_inputs_are_not_changed():
    Y = pd.DataFrame(np.eye(3), index=list("abc"), columns=["x", "y", "z"])
    Y.loc[["a", "c"], ["y", "z"]] = 5
    S = Y.T @ Y
    before = Y.copy(), S.copy()
    blocks, components = cn.biclusters(Y, 2, 2), cn.sparse_pca(S, 2)
    assert blocks.names == ((("a", "c"), ("y", "z")),)
    assert "rows a, c\n     columns y, z" in repr(blocks)
    assert components.names == (("y", "z"),)
    assert components.supports[0].tolist() == [1, 2]
    assert repr(components).endswith("y, z")
    assert Y.equals(before[0])
    assert S.equals(before[1])


def test_with_no_time_the_bounds_still_hold():
    X = np.random.default_rng(4).normal(size=(20, 24))
    for find in [
        lambda **limit: cn.sparse_pca(X.T @ X, 8, **limit),
        lambda **limit: cn.biclusters(X, 4, 4, **limit),
    ]:
        with pytest.warns(cn.AccuracyWarning, match="factor 0 has .* Raise time_limit") as caught:
            hurried = find(time_limit=0)
        assert caught[0].filename == __file__
        assert not hurried.proved[0]
        assert "best is at most" in repr(hurried)
        assert hurried.values[0] * (1 - 1e-12) <= find().values[0] <= hurried.upper[0]


RANK_TWO = samples(5, 2, 12).T @ samples(5, 2, 12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cn.sparse_pca(np.ones((3, 2)), 1), r"S must be square.*np\.cov"),
        (lambda: cn.sparse_pca([[1, 0.5], [0, 1]], 1), r"symmetric, got 0.5 at \[0, 1\]"),
        (lambda: cn.sparse_pca([[1, 2], [2, 1]], 1), "semidefinite.*eigenvalue -1"),
        (lambda: cn.sparse_pca([[1, np.nan], [np.nan, 1]], 1), "S must be finite"),
        (lambda: cn.sparse_pca([1, 2], 1), "S must be a non-empty matrix"),
        (lambda: cn.sparse_pca(np.zeros((2, 2)), 1), "S must not be zero"),
        (lambda: cn.sparse_pca(np.eye(3), 0), "k must be at least 1"),
        (lambda: cn.sparse_pca(np.eye(3), [1, 4]), "k must be at most .* 3, got 4"),
        (lambda: cn.sparse_pca(np.eye(3), 1.5), "k must be an integer"),
        (lambda: cn.sparse_pca(np.eye(3), []), "one for each of the 1 factors, got 0"),
        (lambda: cn.sparse_pca(np.eye(3), [1, 2], 3), "one for each of the 3 factors, got 2"),
        (lambda: cn.sparse_pca(np.eye(3), 1, 0), "n_components must be at least 1"),
        (lambda: cn.sparse_pca(np.eye(3), 1, 4), "n_components must be at most .* 3, got 4"),
        (lambda: cn.sparse_pca(RANK_TWO, 5, 3), "n_components must be at most 2, got 3"),
        (lambda: cn.sparse_pca(RANK_TWO.astype("f4"), 5, 3), "must be at most 2, got 3"),
        (lambda: cn.sparse_pca(np.eye(3), 1, time_limit=-1), "time_limit must not be negative"),
        (lambda: cn.biclusters([[1, np.inf]], 1, 1), "Y must be finite"),
        (lambda: cn.biclusters(np.zeros((2, 2)), 1, 1), "Y must not be zero"),
        (lambda: cn.biclusters(np.ones((2, 3)), 3, 1), "k must be at most the number of rows, 2"),
        (lambda: cn.biclusters(np.ones((2, 3)), 1, 4), "q must be at most the number of columns"),
        (lambda: cn.biclusters(np.eye(3), [1, 1], [1, 1, 1]), "q must be .* 2 factors, got 3"),
        (lambda: cn.biclusters(RANK_TWO, 12, 12, 3), "n_components must be at most 2, got 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_pictures_show_the_labelled_entries_in_use():
    plt.switch_backend("agg")
    Y = pd.DataFrame([[0, 1, 0, 0], [3, 0, 0, 4]], index=["u", "v"], columns=list("abcd"))
    for found, rows, cells in [
        (cn.biclusters(Y, 1, 2, 2), ["v", "u"], [[3, 4, 0], [0, 0, 1]]),
        (cn.sparse_pca(Y.T @ Y, 2, 2), ["0 (96.2%)", "1 (3.8%)"], [[0.6, 0.8, 0], [0, 0, 1]]),
    ]:
        ax = plot.factors(found)
        assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "d", "b"]
        assert [label.get_text() for label in ax.get_yticklabels()] == rows
        np.testing.assert_allclose(ax.images[0].get_array().filled(0), cells)
        plt.close(ax.figure)
