"""Sums and multiples of norms, and the sparse group lasso however it is written."""

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn
from cvxnorms.solving.proximal import problem as proximal

GROUPS = [[0, 1, 2], [3, 4], [5, 6, 7]]
f, g = cn.GroupNorm(GROUPS, "sqrt"), cn.GroupNorm([[i] for i in range(8)])
rng = np.random.default_rng(0)
A = rng.normal(size=(20, 8))
y = A @ [2, 0, -1, 0, 0, 0, 1, 0] + rng.normal(size=20) / 10

SPELLINGS = {
    "object": lambda x: 2 * (f + 1.5 * g)(x),
    "atoms": lambda x: 2 * f(x) + 3 * g(x),
    "parameters": lambda x: cp.Parameter(nonneg=True, value=3) * cn.k_support_norm(x, 1) + 2 * f(x),
    "norm1": lambda x: 2 * f(x) + 3 * cp.norm1(x),
    "abs": lambda x: 2 * f(x) + cp.sum(3 * cp.abs(x)),
}
USES = {
    "penalty": lambda loss, size: cp.Problem(cp.Minimize(loss + size)),
    "square": lambda loss, size: cp.Problem(cp.Minimize(loss + cp.square(size) / 40)),
    "ball": lambda loss, size: cp.Problem(cp.Minimize(loss), [size <= 12]),
}


def by_hand(x):
    return 2 * sum(np.sqrt(len(k)) * cp.norm(x[k]) for k in GROUPS) + 3 * cp.norm1(x)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_sparse_group_lasso_takes_the_proximal_route(spelling, use, monkeypatch):
    if use != "penalty":  # whose operators are searches, which only larger problems take
        monkeypatch.setattr(proximal, "FEW_ENTRIES", 0)
    x, z = cp.Variable(8), cp.Variable(8)
    size = SPELLINGS[spelling](x)
    problem = USES[use](cp.sum_squares(A @ x - y) / 2, size)
    plain = USES[use](cp.sum_squares(A @ z - y) / 2, by_hand(z))
    result = cn.solve(problem)
    assert (result.status, result.route) == ("optimal", "proximal")
    assert result.value == pytest.approx(plain.solve(cp.CLARABEL), rel=1e-6)
    assert size.value == pytest.approx(by_hand(x).value, rel=1e-12)
    for ours, theirs in zip(problem.constraints, plain.constraints, strict=True):
        assert ours.dual_value == pytest.approx(theirs.dual_value, rel=1e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: (f(x) + cp.norm1(x - 1), []),
        lambda x: (f(x) + g(x[::-1] - 1), []),
        lambda x: (f(x) + np.arange(8) @ cp.abs(x), []),
        lambda x: (cp.square(f(x)) + cp.norm1(x), []),
        lambda x: (cp.square(f(x) + 1), []),
        lambda x: (cp.norm1(x), [f(x) <= 1]),
    ],
)
def test_what_is_no_sum_of_norms_is_not_read_as_one(build):
    x = cp.Variable(8)
    penalty, constraints = build(x)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ x - y) + penalty), constraints)
    assert cn.solve(problem).value == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-6)


def test_the_prox_is_soft_thresholding_and_then_group_shrinkage():
    norm = cn.GroupNorm([[0, 1, 2], [3]]) + 2 * cn.KSupportNorm(1)
    np.testing.assert_allclose(norm.prox([5, -6, 1, 2.5]), [2.4, -3.2, 0, 0], rtol=1e-15)
    assert norm.dual.value([5, -6, 1, 2.5]) == pytest.approx((22 - 57**0.5) / 7, rel=1e-11)


def test_arithmetic():
    assert np.float64(2) * f == f * 2 == 4 * (0.5 * f)
    assert 1 * f is f
    assert sum([f, g, f]) == f + (g + f)
    with pytest.raises(TypeError, match="no atoms"):
        (f + g).decompose(np.ones(8))
    with pytest.raises(TypeError, match=r"lam \* f\(x\)"):
        f * cp.Parameter(nonneg=True)
    for factor in 0, -1, np.inf, np.nan:
        with pytest.raises(ValueError, match="factor of a norm"):
            factor * f


@pytest.mark.parametrize("first", [f, cn.GroupNorm(GROUPS, [1, np.inf, 1])])
def test_a_path_over_the_weight_of_one_term(first):
    x, share = cp.Variable(8), cp.Parameter(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ x - y) + first(x) + share * g(x)))
    shares = [300, 3, 0, 1]
    solutions = cn.path(problem, share, shares).solutions(x)
    for share.value, found in zip(shares, solutions, strict=True):
        problem.solve(cp.CLARABEL)
        np.testing.assert_allclose(found, x.value, atol=1e-4)


def test_each_term_has_its_decomposition():
    x = cp.Variable(8)
    terms = cn.k_support_norm(x, 1), f(x)
    result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - y) + terms[0] + terms[1])))
    assert result.route == "proximal"
    for term in terms:
        assert result.decomposition(term).weights.sum() == pytest.approx(term.value)
