"""The relaxations of the (k,q) norm and of its PSD form, against their definitions."""

import itertools
import math

import cvxpy as cp
import definitions
import numpy as np
import pytest
from numpy.linalg import norm

import cvxnorms as cn


def below_product(x, a, b):
    return cp.norm(cp.hstack([2 * x, a - b])) <= a + b


def l1_trace(Z, k, q):
    return cp.maximum(np.abs(Z).sum() / math.sqrt(k * q), cp.normNuc(Z)), []


def supports(Z, a, b, k, q):
    """On an atom, P_ij is a_i if column j is in the support, and Q_ij is b_j if row i is."""
    P, Q = cp.Variable(Z.shape), cp.Variable(Z.shape)
    constraints = [cp.sum(a) == cp.sum(b), cp.sum(P, axis=1) == q * a, cp.sum(Q, axis=0) == k * b]
    for i, j in np.ndindex(Z.shape):
        constraints += [below_product(Z[i, j], P[i, j], Q[i, j]), P[i, j] <= a[i], Q[i, j] <= b[j]]
    return P, Q, constraints


def lifted(A, k):
    """On an atom, R_ij is A_ii if j is in the support."""
    R = cp.Variable(A.shape)
    constraints = [cp.diag(R) == cp.diag(A), cp.sum(R, axis=1) == k * cp.diag(A)]
    for i, j in itertools.permutations(range(A.shape[0]), 2):
        constraints += [below_product(A[i, j], R[i, j], R[j, i]), R[i, j] <= A[i, i]]
    return R, constraints


def socp(Z, k, q):
    a, b = map(cp.Variable, Z.shape)
    return cp.sum(a), supports(Z, a, b, k, q)[2]


def sdp(Z, k, q):
    A, B = (cp.Variable((side, side), symmetric=True) for side in Z.shape)
    P, Q, constraints = supports(Z, cp.diag(A), cp.diag(B), k, q)
    (R, rows), (S, columns) = lifted(A, k), lifted(B, q)
    links = [cp.sum(R, axis=0) == cp.sum(Q, axis=1), cp.sum(S, axis=0) == cp.sum(P, axis=0)]
    return cp.trace(A), [cp.bmat([[A, Z], [Z.T, B]]) >> 0, *constraints, *rows, *columns, *links]


def least(value, constraints):
    return cp.Problem(cp.Minimize(value), constraints).solve(cp.CLARABEL)


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def relaxed(k, q, kind):
    return cn.KQTraceNorm(k, q).relaxed(kind)


MODELS = {"l1_trace": l1_trace, "socp": socp, "sdp": sdp}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("k", "q"), [(2, 2), (3, 2), (2, 3), (4, 2), (2, 5), (1, 3), (4, 5)])
@pytest.mark.slow
def test_value_and_atom_match_the_definition(kind, k, q):
    Z, X = random(4, 5), cp.Variable((4, 5))
    expected = least(*MODELS[kind](Z, k, q))
    assert relaxed(k, q, kind).value(Z) == pytest.approx(expected, rel=1e-6)
    problem = cp.Problem(cp.Minimize(cn.kq_trace_norm(X, k, q, relaxation=kind)), [X == Z])
    problem.solve(cp.CLARABEL)
    assert problem.solution.opt_val == pytest.approx(expected, rel=1e-6)


def test_the_sdp_lies_between_the_others_and_the_exact_norm():
    leads = []
    for Z in random(4, 4), random(4, 4, seed=1), np.sign(random(4, 4)), np.tri(4):
        for k, q in (2, 2), (3, 2):
            *weaker, best = (relaxed(k, q, kind).value(Z) for kind in MODELS)
            exact = least(*definitions.kq(Z, k, q))
            assert max(weaker) * (1 - 1e-9) <= best <= exact * (1 + 1e-7)
            leads.append([weaker[0] - weaker[1], weaker[1] - weaker[0], best - max(weaker)])
    # Neither of the weaker two is always the better, and the SDP is more than their maximum.
    assert np.all(np.max(leads, axis=0) > 0.01)


@pytest.mark.parametrize("kind", MODELS)
def test_an_atom_has_norm_one(kind):
    a, b = np.array([0.6, 0, -0.8, 0]), np.array([0, 1, 2, 0, -2]) / 3
    assert relaxed(2, 3, kind).value(np.outer(a, b)) == pytest.approx(1, rel=1e-9)


@pytest.mark.parametrize("kind", ["socp", "sdp"])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_rank_one_is_exact_and_is_found_again(kind, scale):
    a, b, left, right = scale * random(4), random(5, seed=1), *map(cn.KSupportNorm, (2, 3))
    f, Z, value = relaxed(2, 3, kind), np.outer(a, b), left.value(a) * right.value(b)
    assert f.value(Z) == pytest.approx(value, rel=1e-9, abs=0)
    V = Z + scale * np.outer(left.subgradient(a), right.subgradient(b))
    for got in f.prox(V, scale), f.prox_squared(V, scale / (2 * value)), f.project(V, value):
        assert norm(got - Z) <= 1e-8 * norm(V)


@pytest.mark.parametrize("shape", [(3, 4), (1, 4), (3, 1), (1, 1)])
def test_tight_levels(shape):
    Z, k = random(*shape), min(2, shape[0])
    columns = sum(cn.KSupportNorm(k).value(column) for column in Z.T)
    for kind in MODELS:
        assert relaxed(1, 1, kind).value(Z) == pytest.approx(np.abs(Z).sum(), rel=1e-9)
    for kind in "socp", "sdp":
        assert relaxed(k, 1, kind).value(Z) == pytest.approx(columns, rel=1e-9)
        assert relaxed(1, k, kind).value(Z.T) == pytest.approx(columns, rel=1e-9)
    for kind in "l1_trace", "sdp":
        assert relaxed(*shape, kind).value(Z) == pytest.approx(norm(Z, "nuc"), rel=1e-9)


def sparse_variance(S, k):
    sets = itertools.combinations(range(len(S)), k)
    return max(np.linalg.eigvalsh(S[np.ix_(s, s)])[-1] for s in sets)


@pytest.mark.parametrize("k", range(1, 7))
def test_psd_dual_matches_the_definition_and_bounds_the_sparse_variance(k):
    # Where it is finite the gauge is the trace, so its dual is what tells its domain.
    S, A = random(6, 6) + random(6, 6).T, cp.Variable((6, 6), symmetric=True)
    expected = -least(-cp.trace(S @ A), [A >> 0, cp.trace(A) <= 1, *lifted(A, k)[1]])
    got, exact = cn.SparsePSDTrace(k).relaxed("sdp").dual.value(S), sparse_variance(S, k)
    assert got == pytest.approx(expected, rel=1e-6)
    assert got >= exact * (1 - 1e-9)
    if k in (1, 2, 6):
        assert got == pytest.approx(exact, rel=1e-9)


def test_psd_domain_lies_between_the_exact_one_and_the_cone():
    # Each block of three has the eigenvalue 3, so the exact gauge needs ⟨Z, ones⟩ ≤ 3·tr Z.
    f, ones = cn.SparsePSDTrace(3).relaxed("sdp"), np.ones((5, 5))
    assert f.value(ones + 1.01 * np.eye(5)) == pytest.approx(10.05, rel=1e-9)
    for outside in ones + 0.99 * np.eye(5), -np.eye(5), np.eye(5) + 0.1 * np.eye(5, k=1):
        assert f.value(outside) == math.inf


@pytest.mark.slow
def test_a_solution_with_rows_of_very_different_sizes_is_certified():
    """The diagonal of its semidefinite block runs from 1 down to 1e-8."""
    Y = 1e-3 * np.random.default_rng(1).normal(size=(3, 20, 20))[-1]
    Y[:2, :2] += 0.5
    Z = cp.Variable(Y.shape)
    ball = cn.kq_trace_norm(Z, 2, 2, "l1_trace") <= 1
    problem = cp.Problem(cp.Minimize(cp.sum_squares(Z - Y)), [ball])
    plain, result = problem.solve(solver=cp.CLARABEL), cn.solve(problem)
    assert result.status == "optimal"
    assert result.value == pytest.approx(plain, abs=1e-7)
