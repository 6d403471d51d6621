"""Our atoms with other solvers, and under differentiation. Each needs a package of its own."""

import cvxpy as cp
import numpy as np
import pytest
from cases import CASES, OVERLAP, WEIGHTS

import cvxnorms as cn

# Neither diffcp nor CVXOPT has power cones.
NAMES = [name for name in CASES if name != "power"]


def needs(solver):
    return pytest.mark.skipif(solver not in cp.installed_solvers(), reason=f"needs {solver}")


def denoising(norm, shape):
    v = cp.Parameter(shape, value=np.random.default_rng(2).normal(size=shape))
    x, lam = cp.Variable(shape), cp.Parameter(nonneg=True, value=0.3)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + lam * norm(x))), x, v, lam


@needs(cp.CVXOPT)
@pytest.mark.parametrize("name", NAMES)
def test_cvxopt_finds_the_same_optimum(name):
    problem, *_ = denoising(*CASES[name][:2])
    assert problem.solve(cp.CVXOPT) == pytest.approx(cn.solve(problem).value, rel=1e-5)


@needs(cp.DIFFCP)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_gradients_match_finite_differences(name):
    norm, shape, _ = CASES[name]
    problem, x, v, lam = denoising(norm, shape)
    x.gradient, dv = np.random.default_rng(3).normal(size=(2, *shape))
    # On this one form, diffcp's default linear solver runs out of iterations.
    problem.solve(requires_grad=True, eps=1e-10, mode="lsmr" if name == "kq-sdp" else "lsqr")
    problem.backward()

    def slope(dv, dlam, h=1e-5):
        ahead, behind = (norm.prox(v.value + s * dv, lam.value + s * dlam) for s in (h, -h))
        return np.vdot(x.gradient, ahead - behind) / (2 * h)

    assert np.vdot(v.gradient, dv) == pytest.approx(slope(dv, 0), abs=1e-4)
    assert lam.gradient == pytest.approx(slope(0, 1), abs=1e-4)


@needs(cp.DIFFCP)
@pytest.mark.parametrize("cls", [cn.GroupNorm, cn.LatentGroupNorm])
def test_gradient_in_the_group_weights(cls):
    weights, x, v = cp.Parameter(4, nonneg=True), cp.Variable(6), np.arange(6.0) + 2
    weights.value, groups, h = WEIGHTS[:4], OVERLAP[:4], 1e-5
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + cls(groups, weights)(x)))
    problem.solve(requires_grad=True, eps=1e-10)
    problem.backward()
    steps = h * np.eye(4)
    sums = [[cls(groups, weights.value + s).prox(v).sum() for s in (step, -step)] for step in steps]
    np.testing.assert_allclose(weights.gradient, np.dot(sums, [1, -1]) / (2 * h), atol=1e-4)


@needs(cp.DIFFCP)
def test_no_old_gradient_outlives_a_certified_solve():
    problem, _, _, lam = denoising(*CASES["latent"][:2])
    problem.solve(requires_grad=True)
    lam.value = 0.5
    cn.solve(problem)
    for differentiate in problem.backward, problem.derivative:
        with pytest.raises(ValueError, match="requires_grad=True"):
            differentiate()
    problem.solve(requires_grad=True)
    problem.backward()
    assert lam.gradient is not None


@needs(cp.SCIP)
def test_a_mixed_integer_problem_with_second_order_cones():
    x, norm = cp.Variable(3, integer=True), cn.LatentGroupNorm([[0, 1], [1, 2]])
    v, grid = np.array([2.4, 1.2, 0.7]), np.indices((4, 4, 4)).reshape(3, -1).T
    best = min(np.sum((point - v) ** 2) + norm.value(point) for point in grid)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) + norm(x)))
    assert problem.solve(cp.SCIP) == pytest.approx(best, rel=1e-5)
