"""Complex data: the norm of the moduli for every monotone norm, and a refusal from the others."""

import cvxpy as cp
import numpy as np
import pytest
from cases import CASES, CASES_AND_DUALS

import cvxnorms as cn

MONOTONE = [name for name, case in CASES_AND_DUALS.items() if case.norm.monotone]


def draw(shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j]


@pytest.mark.parametrize("name", MONOTONE)
def test_operators_meet_their_optimality_conditions(name):
    norm, shape, _ = CASES_AND_DUALS[name]
    v = draw(shape)
    x = norm.prox(v, 0.4)
    size, u = norm.value(x), norm.subgradient(x)
    assert size == pytest.approx(norm.value(np.abs(x)))
    assert np.vdot(v - x, x).real == pytest.approx(0.4 * size, rel=1e-6)
    assert np.vdot(u, x).real == pytest.approx(size)
    np.testing.assert_allclose(x + norm.dual.project(v, 0.4), v, atol=1e-7)
    np.testing.assert_allclose(norm.prox_squared(v=v, t=0.2 / size), x, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in MONOTONE if name in CASES])
def test_the_atom_finds_the_prox(name):
    norm, shape, _ = CASES[name]
    v, z = draw(shape), cp.Variable(shape, complex=True)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(z - v) / 2 + 0.4 * norm(z)))
    plain, result = problem.solve(cp.CLARABEL), cn.solve(problem)
    assert (result.status, result.value) == ("optimal", pytest.approx(plain, rel=1e-6))
    np.testing.assert_allclose(z.value, norm.prox(v, 0.4), atol=1e-6)


@pytest.mark.parametrize("name", ["latent-rows-free", "k-support", "kq-columns", "kq-rows"])
def test_atoms_take_the_phases(name):
    norm, shape, _ = CASES[name]
    terms = norm.decompose(z := draw(shape))
    np.testing.assert_allclose(terms.rebuild(), z, atol=1e-9)
    assert terms.weights.sum() == pytest.approx(norm.value(z))
    if terms.left is not None:
        np.testing.assert_allclose(terms.left * terms.weights @ terms.right.T, z)


def test_the_moduli_are_not_the_stacked_parts():
    assert cn.KSupportNorm(1).value([3 + 4j, 1j]) == cn.k_support_norm([3 + 4j, 1j], 1).value == 6
    z = cp.Variable((2, 2), complex=True, value=np.array([[3 + 4j, 1j], [0, 0]]))
    assert cn.disjoint_penalty(z, np.ones((2, 2))).value == pytest.approx(36)


def test_an_override_that_is_written_for_real_arrays():
    class L1(cn.Norm):
        monotone = True

        def prox(self, v, t=1.0):
            return v - np.clip(v, -t, t)

    np.testing.assert_allclose(L1().prox([3 + 4j, 0.5j, 0]), [2.4 + 3.2j, 0, 0])


@pytest.mark.parametrize("name", sorted(CASES_AND_DUALS.keys() - MONOTONE))
def test_other_norms_refuse(name):
    norm, shape, _ = CASES_AND_DUALS[name]
    for member in norm, norm.value, norm.prox, norm.project, norm.decompose:
        with pytest.raises((TypeError, ValueError), match="must be real") as caught:
            member(draw(shape))
        assert "tack" not in str(caught.value)


def soft_threshold(v, t):
    return np.sign(v) * np.maximum(np.abs(v) - t, 0)


def test_the_checkers_pass_right_functions():
    l1, verify = cn.KSupportNorm(1), cn.verify
    assert verify.check_prox(l1, soft_threshold, 3, dtype=complex).ok
    assert verify.check_value(l1, lambda x: np.abs(x).sum(), 3, dtype=complex).ok
    assert verify.check_subgradient(l1, np.sign, 3, dtype=complex).ok
    assert verify.check_oracle(l1.dual, np.sign, 3, dtype=complex).ok
    assert verify.check_projection(
        l1.dual, lambda v, r: v - soft_threshold(v, r), 3, dtype=complex
    ).ok
    assert "complex_data" in verify.check_norm(l1, 3, dtype=complex).passed
    with pytest.raises(ValueError, match="dtype must be real"):
        verify.check_value(cn.AtomicNorm(np.eye(3)), np.sum, 3, dtype=complex)


@pytest.mark.parametrize("name", ["k-support", "overlap", "axis-latent", "forced-partition"])
@pytest.mark.parametrize("member", ["prox", "value", "subgradient"])
@pytest.mark.slow
def test_the_checkers_catch_parts_that_are_taken_apart(name, member):
    norm, shape, _ = CASES[name]
    right, unit = getattr(norm, member), 1 if member == "value" else 1j

    def wrong(v, *step):
        return right(v.real, *step) + unit * right(v.imag, *step)

    report = getattr(cn.verify, f"check_{member}")(norm, wrong, shape, dtype=complex, scales=())
    assert not report.ok
    scope = {"np": np, "wrong": wrong}
    exec(report.test, scope)
    with pytest.raises(AssertionError):
        scope["test_wrong"]()
