"""Our atoms behave like CVXPY's own."""

import copy
import pickle
import re
import subprocess
import sys

import cvxpy as cp
import definitions
import numpy as np
import pytest
from cases import CASES, CASES_AND_DUALS, OVERLAP, WEIGHTS, K

import cvxnorms as cn

G2 = [[0, 1], [1, 2]]
V = np.array([3.0, 4.0, 3.0])


def denoising(x, penalty, v=V):
    return cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + penalty))


@pytest.mark.parametrize("name", CASES_AND_DUALS)
@pytest.mark.slow
def test_automatic_solver_with_dpp_and_copies(name):
    norm, shape, _ = CASES_AND_DUALS[name]
    rng = np.random.default_rng(0)
    x, lam, shift = cp.Variable(shape), cp.Parameter(nonneg=True), cp.Parameter(shape)
    problem = denoising(x, lam * norm(x), shift)
    assert problem.is_dcp(dpp=True)
    assert not problem.is_dnlp()
    for lam.value in 0.2, 0.5:
        shift.value = rng.normal(size=shape)
        expected = norm.prox(shift.value, lam.value)
        problem.solve(enforce_dpp=True)
        np.testing.assert_allclose(x.value, expected, atol=2e-3)
    atom = norm(x)
    assert all(len(part) < 40 for part in re.split(r" [+*] ", str(atom)))
    for twin in copy.copy(atom), copy.deepcopy(atom), pickle.loads(pickle.dumps(atom)):
        twin.variables()[0].value = expected
        assert twin.value == pytest.approx(norm.value(expected), rel=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_grad_of_an_affine_argument(name):
    norm, shape, _ = CASES[name]
    x = cp.Variable(shape)
    x.value = norm.prox(np.random.default_rng(0).normal(size=shape), 0.1)
    atom = norm(2 * x)
    u = atom.grad[x].toarray().reshape(shape, order="F")
    assert np.vdot(u, x.value) == pytest.approx(atom.value, rel=1e-6)
    assert norm.dual.value(u) == pytest.approx(2, rel=1e-7)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_different_norms_of_one_variable_stay_different(method):
    x = cp.Variable(3)
    first, second = [[0, 1], [2]], [[0], [1, 2]]
    ours = denoising(x, cn.group_norm(x, first) + cn.group_norm(x, second)).solve(method=method)
    by_hand = cp.norm(x[:2]) + cp.abs(x[2]) + cp.abs(x[0]) + cp.norm(x[1:])
    assert ours == pytest.approx(denoising(x, by_hand).solve(), rel=1e-7)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_value_in_a_slack_constraint(method):
    x = cp.Variable(3)
    atom = cn.latent_group_norm(x, G2)
    assert atom.value is None
    cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, 0])), [atom <= 100]).solve(method=method)
    assert atom.value == pytest.approx(5, rel=1e-6)
    x.value = np.array([0, 6, 8])
    assert atom.value == pytest.approx(10, rel=1e-6)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
@pytest.mark.parametrize("sign", [1, -1])
def test_monotone_norm_of_a_convex_argument(sign, method):
    x, y = cp.Variable(3), cp.Variable(3)
    ours = denoising(x, cn.latent_group_norm(sign * cp.pos(x - 1), G2))
    size, constraints = definitions.latent(y, G2, [1, 1])
    by_hand = cp.Problem(denoising(x, size).objective, [*constraints, y >= x - 1, y >= 0])
    assert ours.solve(method=method) == pytest.approx(by_hand.solve(), rel=1e-6)


def test_curvature_is_not_overclaimed():
    X = cp.Variable((3, 3))
    assert not cn.kq_trace_norm(cp.abs(X), 2, 2).is_dcp()
    assert not cn.orthogonality_penalty(cp.abs(X), K).is_dcp()
    assert not cn.group_norm(cp.abs(X) - 1, G2).is_dcp()
    assert not cp.Maximize(cn.group_norm(X, G2)).is_dcp()
    assert cn.disjoint_penalty(cp.abs(X), K).is_dcp()


@pytest.mark.parametrize("cls", [cn.GroupNorm, cn.LatentGroupNorm])
def test_parameter_weights(cls):
    x, weights = cp.Variable(6), cp.Parameter(5, nonneg=True)
    v, norm = np.arange(6.0), cls(OVERLAP, weights)
    problem, lam = denoising(x, norm(x), v), cp.Parameter(nonneg=True, value=1.0)
    for weights.value in np.array(WEIGHTS), np.array([0, 1, 1, 3, 0.1]):
        expected = cls(OVERLAP, weights.value).prox(v)
        np.testing.assert_array_equal(norm.prox(v), expected)
        problem.solve(enforce_dpp=True)
        np.testing.assert_allclose(x.value, expected, atol=1e-3)
        denoising(x, lam * norm(x), v).solve(ignore_dpp=True)
        np.testing.assert_allclose(x.value, expected, atol=1e-3)
        cn.solve(problem)
        np.testing.assert_allclose(x.value, expected, atol=1e-9)
        assert norm(x).value == pytest.approx(norm.value(expected), rel=1e-6)
    with pytest.raises(ValueError, match="Parameter weights"):
        norm.dual(x)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_norm_of_a_parameter_as_a_coefficient(method):
    x, a = cp.Variable(), cp.Parameter(3, value=np.array([3.0, 4.0, 0.0]))
    problem = cp.Problem(cp.Maximize(x), [x <= cn.latent_group_norm(a, G2)])
    options = {} if method else {"ignore_dpp": True}
    assert problem.solve(method=method, **options) == pytest.approx(5, rel=1e-6)
    a.value = 2 * a.value
    assert problem.solve(method=method, **options) == pytest.approx(10, rel=1e-6)


def test_mixed_integer():
    x = cp.Variable(3, integer=True)
    objective = cp.norm1(x - [2.4, 1.2, 0.1]) + 0.1 * cn.group_norm(x, G2, p=np.inf)
    problem = cp.Problem(cp.Minimize(objective))
    assert problem.solve(cp.HIGHS) == pytest.approx(0.7 + 0.3)
    with pytest.raises(ValueError, match="mixed-integer"):
        cn.solve(problem)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_perspective_is_refused(method):
    x, s = cp.Variable(3), cp.Variable(nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.perspective(cn.group_norm(x, G2), s)), [x == V, s == 2])
    with pytest.raises(ValueError, match="its own perspective"):
        problem.solve(method=method)
    built_in = cp.Problem(cp.Minimize(cp.perspective(cp.sum_squares(x), s)), [x == V, s == 2])
    assert built_in.solve(method=method) == pytest.approx(17, rel=1e-5)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_complex_arguments(method):
    z = cp.Variable(2, complex=True)
    with pytest.raises(ValueError, match="must be real"):
        cn.atomic_norm(z, np.eye(2))
    denoising(z, cn.group_norm(z, [[0, 1]]), np.array([3j, 4])).solve(method=method)
    np.testing.assert_allclose(z.value, [2.4j, 3.2], atol=1e-4)


@pytest.mark.parametrize("atom", [cn.sparse_psd_trace, lambda Z, k: cn.kq_trace_norm(Z, k, k)])
def test_too_many_blocks(atom):
    Z = cp.Variable((300, 300))
    problem = denoising(Z, atom(Z, 5), 0)
    with pytest.raises(cn.TooLargeError, match=r"\d blocks.*cvxnorms\.solve.*relaxation"):
        problem.solve()


@pytest.mark.parametrize(("k", "q"), [(1, 1), (7, 1), (1, 7), (1, 30)])
def test_no_enumeration_where_none_is_needed(k, q):
    Z, Y = cp.Variable((40, 30)), np.random.default_rng(0).normal(size=(40, 30))
    denoising(Z, cn.kq_trace_norm(Z, k, q), Y).solve(cp.CLARABEL)
    np.testing.assert_allclose(Z.value, cn.KQTraceNorm(k, q).prox(Y), atol=5e-3)


@pytest.mark.parametrize("relaxation", [None, "sdp"])
def test_value_forgives_a_solver_but_no_more(relaxation):
    Z = cp.Variable((3, 3))
    atom = cn.sparse_psd_trace(Z, 2, relaxation)
    Z.value = np.diag([1, 2, -1e-5])
    assert atom.value == pytest.approx(3, abs=1e-4)
    assert atom.grad[Z] is None
    Z.value = np.diag([1, 2, -1e-2])
    assert atom.value == np.inf


def test_value_forgives_a_solver_outside_a_cone_of_atoms():
    x = cp.Variable(2)
    atom = cn.atomic_norm(x, np.eye(2), symmetric=False)
    x.value = [2, -1e-6]
    assert atom.value == pytest.approx(2, rel=1e-6)
    x.value = [2, -1e-2]
    assert atom.value == np.inf


SCALED = {
    "atomic": lambda s: cn.AtomicNorm(np.eye(6) / s),
    "atomic-dual": lambda s: cn.AtomicNorm(np.eye(6) * s).dual,
    "group": lambda s: cn.GroupNorm(OVERLAP, s * np.array(WEIGHTS)),
    "group-dual": lambda s: cn.GroupNorm(OVERLAP, np.array(WEIGHTS) / s).dual,
    "latent": lambda s: cn.LatentGroupNorm(OVERLAP, s * np.array(WEIGHTS)),
    "latent-dual": lambda s: cn.LatentGroupNorm(OVERLAP, np.array(WEIGHTS) / s).dual,
    "orthogonality": lambda s: cn.OrthogonalityNorm(s**2 * K),
    "orthogonality-dual": lambda s: cn.OrthogonalityNorm(K / s**2).dual,
    "disjoint": lambda s: cn.DisjointNorm(s**2 * K),
    "disjoint-dual": lambda s: cn.DisjointNorm(K / s**2).dual,
}


@pytest.mark.parametrize("name", SCALED)
@pytest.mark.parametrize("s", [1e-8, 1e-5, 1e5, 1e8])
def test_a_plain_solve_is_blind_to_the_scale_of_a_norm(name, s):
    v = np.array([3, 4, 0.3, 0.4, -2, 1])
    v = v.reshape(2, 3) if name.startswith(("orthogonality", "disjoint")) else v
    x = cp.Variable(v.shape)
    denoising(x, SCALED[name](s)(x) / s, v).solve()
    np.testing.assert_allclose(x.value, SCALED[name](1).prox(v), atol=2e-3)


@pytest.mark.parametrize(
    ("sizes", "expected"), [([1e-5] * 4, [2, 3, 0, 0]), ([1e-5, 1e-5, 1, 1], [2, 3, 0.3, 0.4])]
)
def test_a_plain_solve_with_tiny_atoms(sizes, expected):
    x = cp.Variable(4)
    denoising(x, 1e-5 * cn.atomic_norm(x, np.diag(sizes)), [3, 4, 0.3, 0.4]).solve()
    np.testing.assert_allclose(x.value, expected, atol=1e-4)


@pytest.mark.parametrize("constant", [cp.Constant, lambda a: cp.Parameter(a.shape, value=a)])
def test_a_constant_is_not_forgiven(constant):
    assert cn.sparse_psd_trace(constant(-1e-4 * np.eye(3)), 2).value == np.inf
    assert cn.atomic_norm(constant(np.array([0, 1e-4])), [[1, 0]]).value == np.inf
    assert cn.sparse_psd_trace(constant(1e-4 * np.eye(3)), 2).value == pytest.approx(3e-4)


@pytest.mark.parametrize("size", [1e2, 1e5])
@pytest.mark.parametrize("seed", range(4))
def test_a_solvers_point_is_forgiven_at_any_size_of_the_data(size, seed):
    Z, Y = cp.Variable((5, 5)), size * np.random.default_rng(seed).normal(size=(5, 5))
    penalty, bounded = cn.sparse_psd_trace(Z, 2), cn.sparse_psd_trace(2 * Z, 2, "sdp")
    problem = cp.Problem(denoising(Z, 5 * size * penalty, Y).objective, [bounded <= size])
    assert problem.solve(cp.SCS) == pytest.approx(np.sum(Y**2) / 2, rel=1e-3)
    assert max(penalty.value, bounded.value) < 1e-3 * size
    Z.value = -np.eye(5)
    assert penalty.value == bounded.value == np.inf


@pytest.mark.parametrize("name", CASES_AND_DUALS)
def test_the_domain_holds_where_the_value_is_finite(name):
    norm, shape, _ = CASES_AND_DUALS[name]
    x, v = cp.Variable(shape), np.random.default_rng(3).normal(size=shape)
    for x.value in v, -v, norm.prox(v, 0.1):
        inside = all(constraint.value() for constraint in norm(x).domain)
        assert inside == (norm.value(x.value) < np.inf)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_the_domain_as_constraints(method):
    x, Z = cp.Variable(3), cp.Variable((2, 2))
    assert cn.group_norm(x, G2).domain == cn.atomic_norm(x, np.eye(3)).domain == []
    for atom, v, nearest in [
        (cn.atomic_norm(x, np.eye(3), symmetric=False), [1, -2, 3], [1, 0, 3]),
        (cn.GroupNorm([[0, 1]]).dual(x), [1, -2, 3], [1, -2, 0]),
        (cn.sparse_psd_trace(Z, 2), np.array([[0, 2], [2, 0]]), np.ones((2, 2))),
    ]:
        (y,) = atom.variables()
        cp.Problem(cp.Minimize(cp.sum_squares(y - v)), atom.domain).solve(method=method)
        np.testing.assert_allclose(y.value, nearest, atol=1e-3)


@pytest.mark.parametrize("solver", [None, cp.OSQP, cp.HIGHS, cp.CLARABEL, cp.SCS])
@pytest.mark.parametrize("weights", [K, np.ones((3, 3)), np.diag([1, 0, 2]), 0 * K, 1e10 * K])
def test_the_disjoint_penalty_is_a_quadratic_program(solver, weights):
    X, Y = cp.Variable((4, 3)), np.random.default_rng(0).normal(size=(4, 3))
    lam = cp.Parameter(nonneg=True, value=0.3 / max(weights.max(), 1))
    problem = denoising(X, lam * cn.disjoint_penalty(X, weights), Y)
    assert problem.is_qp()
    problem.solve(solver, enforce_dpp=True)
    expected = cn.DisjointNorm(weights).prox_squared(Y, lam.value)
    np.testing.assert_allclose(X.value, expected, atol=1e-3)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_the_disjoint_penalty_as_any_other_atom(method):
    X, Y = cp.Variable((4, 3)), np.random.default_rng(0).normal(size=(4, 3))
    penalty = cn.disjoint_penalty(X, K)
    cp.Problem(cp.Minimize(cp.sum_squares(X - Y)), [penalty <= 4]).solve(method=method)
    np.testing.assert_allclose(X.value, cn.DisjointNorm(K).project(Y, 2), atol=1e-3)
    X.value = Y
    gradient = penalty.grad[X].toarray().reshape(Y.shape, order="F")
    np.testing.assert_allclose(gradient, 2 * np.sign(Y) * (np.abs(Y) @ K))
    for twin in copy.copy(penalty), copy.deepcopy(penalty), pickle.loads(pickle.dumps(penalty)):
        assert twin.value == pytest.approx(np.sum(np.abs(Y) @ K * np.abs(Y)))


def test_a_missing_internal_is_named():
    script = "import cvxpy.atoms as a; del a.SOC_ATOMS; import cvxnorms"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "relies on an internal" in result.stderr
    assert "SOC_ATOMS" in result.stderr


@pytest.mark.parametrize(
    ("atoms", "finite"),
    [
        ([[1, 0, 0], [0, 2, 0], [0, 0, 3]], True),
        ([[1, 0, 0], [1, 1, 1], [0, 1, -1]], True),
        ([[1, 0, 0], [1, 1, 1], [0, 2, 2]], False),
        (np.eye(400) + np.eye(400, k=1), False),  # it is finite, but that would be slow to show
    ],
)
def test_a_domain_is_left_out_only_if_the_atoms_are_known_to_span(atoms, finite):
    assert (cn.atomic_norm(cp.Variable(len(atoms)), atoms).domain == []) == finite
