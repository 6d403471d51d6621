"""Input as it really comes gives the clean result; bad input says what is wrong."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import cvxnorms as cn

G2 = [[0, 1], [1, 2]]
x, X = cp.Variable(3), cp.Variable((3, 3))
PROBLEM = cp.Problem(cp.Minimize(cp.norm(x)))

VECTORS = {
    "list": [1, 2, 3],
    "tuple": (1, 2, 3),
    "range": range(1, 4),
    "integers": np.arange(1, 4, dtype=np.uint8),
    "single": np.arange(1, 4, dtype=np.float32),
    "series": pd.Series([1, 2, 3], index=list("abc")),
    "nullable": pd.Series([1, 2, 3], dtype="Int64"),
    "frame": pd.DataFrame({"a": [1, 2, 3]}),
    "column": np.array([[1.0], [2.0], [3.0]]),
    "strided": np.arange(6.0, 0, -1)[:2:-1],
    "sparse": sp.csr_matrix([[1], [2], [3]]),
}
NORMS = [cn.GroupNorm(G2), cn.LatentGroupNorm(G2), cn.KSupportNorm(np.int64(2))]
NORMS += [cn.AtomicNorm(sp.eye_array(3))]


@pytest.mark.parametrize("norm", NORMS, ids=repr)
@pytest.mark.parametrize("form", VECTORS)
def test_vectors(norm, form):
    given, clean = VECTORS[form], np.array([1.0, 2.0, 3.0])
    assert norm.value(given) == pytest.approx(norm.value(clean), rel=1e-12)
    assert norm(given).value == pytest.approx(norm.value(clean), rel=1e-6)
    found = norm.prox(given, np.float32(0.5))
    assert found.shape == np.shape(given)
    np.testing.assert_allclose(found.ravel(), norm.prox(clean, 0.5), atol=1e-12)


@pytest.mark.parametrize(
    "weights",
    [
        (1, 2),
        range(1, 3),
        [[1], [2]],
        cp.Constant([1, 2]),
        pd.Series([1, 2]),
        {"b": 2, "a": 1},
        pd.Series({"b": 2, "a": 1}),
    ],
    ids=lambda weights: type(weights).__name__,
)
def test_weights(weights):
    assert cn.GroupNorm({"a": [0, 1], "b": [1, 2]}, weights).value([3, 4, 0]) == 13


def test_a_norm_keeps_its_own_copy():
    weights, atoms = np.ones(2), np.eye(2)
    norms = cn.GroupNorm([[0], [1]], weights), cn.AtomicNorm(atoms)
    weights[:], atoms[:] = 5, 7
    assert [norm.value([1, 2]) for norm in norms] == pytest.approx([3, 3])


class Shifted(cn.Norm):
    def conic_form(self, x):
        return cp.norm(x) + 1, []


BAD = [
    (lambda: cn.group_norm(x, G2, [1, -1]), ValueError, "must not be negative"),
    (lambda: cn.group_norm(x, G2, [1, np.nan]), ValueError, r"weights must be finite.*\[1\]"),
    (lambda: cn.group_norm(x, G2, [1, 2, 3]), ValueError, "each of the 2 groups"),
    (lambda: cn.group_norm(x, G2, "root"), ValueError, "'sqrt'"),
    (lambda: cn.group_norm(x, G2, {"a": 1, "b": 1}), ValueError, "groups are named"),
    (lambda: cn.group_norm(x, G2, cp.Parameter(2)), ValueError, "nonneg=True"),
    (lambda: cn.group_norm(x, G2, cp.Variable(2, nonneg=True)), ValueError, "no variable"),
    (lambda: cn.group_norm(x, G2, p=1), ValueError, "p must be one of"),
    (lambda: cn.group_norm(x, [[1, 2], [2, 3]]), ValueError, "1-based"),
    (lambda: cn.group_norm(cp.Variable(), [[0]]), ValueError, "vector or a matrix"),
    (lambda: cn.group_norm([1, np.inf, 0], G2), ValueError, "must be finite"),
    (lambda: cn.group_norm(x + np.nan, G2), ValueError, "must be finite"),
    (lambda: cn.latent_group_norm(x, [[0, 1]]), ValueError, "with_singletons"),
    (lambda: cn.k_support_norm(x, 0), ValueError, "at least 1"),
    (lambda: cn.k_support_norm(x, 4), ValueError, "at most the length"),
    (lambda: cn.k_support_norm(x, 1.5), TypeError, "integer"),
    (lambda: cn.k_support_norm(X, 2), ValueError, "must be a vector"),
    (lambda: cn.kq_trace_norm(x, 1, 1), ValueError, "must be a matrix"),
    (lambda: cn.kq_trace_norm(X, 2, 4), ValueError, "q must be at most"),
    (lambda: cn.kq_trace_norm(X, 2, 2, "lp"), ValueError, "'l1_trace'"),
    (lambda: cn.sparse_psd_trace(X[:2], 2), ValueError, "square"),
    (lambda: cn.sparse_psd_trace(X, 2, "socp"), ValueError, "'sdp'"),
    (lambda: cn.atomic_norm(x, np.ones((3, 2))), ValueError, "shape of an atom"),
    (lambda: cn.atomic_norm(x, [1, 2, 3]), ValueError, "one or more arrays"),
    (lambda: NORMS[0].value(x), TypeError, r"\.value"),
    (lambda: cn.AtomicNorm(np.eye(3)).value([1j, 0, 0]), TypeError, "real"),
    (lambda: NORMS[0].value(["1", "2", "3"]), TypeError, "real"),
    (lambda: NORMS[0].value([[1, 2], [3]]), TypeError, "rectangular"),
    (lambda: NORMS[0].value([]), ValueError, "empty"),
    (lambda: NORMS[0].value(np.ma.masked_equal([1, 2, 3], 2)), ValueError, "masked"),
    (lambda: NORMS[0].prox([1, 2, 3], -1), ValueError, "t must not be negative"),
    (lambda: NORMS[0].prox([1, 2, 3], [1, 2]), ValueError, "one number"),
    (lambda: NORMS[0].project([1, 2, 3], np.nan), ValueError, "radius must be finite"),
    (lambda: NORMS[0].decompose([1, 2, 3]), TypeError, "no atoms"),
    (lambda: Shifted()(x), ValueError, "homogeneous"),
    (lambda: cn.solve(cp.norm(x)), TypeError, "cvxpy.Problem"),
    (lambda: cn.solve(PROBLEM, tol=0), ValueError, "tol must lie"),
    (lambda: cn.solve(PROBLEM, time_limit=-1), ValueError, "time_limit"),
    (lambda: cn.solve(PROBLEM, solver="OSQP"), ValueError, "'CLARABEL'"),
    (lambda: cn.solve(cp.Problem(cp.Maximize(cp.norm(x)))), cp.DCPError, "DCP"),
    (lambda: cn.solve(cp.Problem(cp.Minimize(cp.norm(x - np.inf)))), ValueError, "infinity"),
    (
        lambda: cn.solve(PROBLEM * 1 + cp.Problem(cp.Minimize(cp.Parameter()))),
        Exception,
        "no value",
    ),
    (lambda: cn.path(PROBLEM, cp.Parameter(), [1]), ValueError, "Parameter of the problem"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD, ids=[case[2] for case in BAD])
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_labelled_weights_in_a_table():
    groups, weights = {"a": [0], "b": [1], "c": [2]}, pd.DataFrame({"w": [3, 2, 1]}, list("cba"))
    for table in weights, weights.T:
        assert cn.GroupNorm(groups, table).weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_single_precision_on_the_edge_of_a_domain(seed):
    B = np.random.default_rng(seed).random((5, 2))
    Z, K = B @ B.T, cn.orthogonality_weights(B @ B.T)
    assert cn.SparsePSDTrace(5).value(Z.astype("f")) == pytest.approx(np.trace(Z), rel=1e-6)
    for cls, weights in (cn.OrthogonalityNorm, K), (cn.DisjointNorm, Z):
        rounded = cls(weights.astype("f"))
        assert cn.check_convexity(rounded.K, disjoint=cls is cn.DisjointNorm)
        np.testing.assert_allclose(rounded.prox(Z, 0.1), cls(weights).prox(Z, 0.1), atol=1e-5)


def test_sparse_atoms_and_a_tree_from_pandas():
    assert cn.AtomicNorm([sp.eye_array(2)]).value(3 * np.eye(2)) == pytest.approx(3)
    assert [g.tolist() for g in cn.Groups.from_tree(pd.Series([None, 0]))] == [[0, 1], [1]]
