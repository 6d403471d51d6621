"""`cvxnorms.solve` keeps CVXPY's conventions, and is right where CVXPY's compiler is not."""

import copy
import io
import pickle
import sys

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize

import cvxnorms as cn

G2 = {"ab": [0, 1], "bc": [1, 2]}
Q = np.array([[2.0, 1, 0], [1, 3, 1], [0, 1, 2]])
SKEW = np.array([[0.0, 1, 0], [-1, 0, 1], [0, -1, 0]])
C = np.array([1.0, -2, 3])
MATRICES = {
    "slight": lambda: Q + 4e-6 * SKEW,
    "wrapped": lambda: cp.psd_wrap(Q + 5 * SKEW),
    "sparse": lambda: cp.psd_wrap(sp.csc_array(Q + SKEW)),
    "parameter": lambda: cp.psd_wrap(cp.Parameter((3, 3), value=Q + 5 * SKEW)),
}


def denoising():
    """Its optimum is 4.5, at (2.4, 3.2)."""
    x = cp.Variable(2)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4]) / 2 + cn.group_norm(x, [[0, 1]]))), x


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize(
    "place", ["objective", "concave", "constraint", "indicator", "partial", "perspective"]
)
def test_quad_form_reads_the_symmetric_part(name, place):
    x, t, best = cp.Variable(3), cp.Variable(nonneg=True), np.linalg.solve(Q, C)
    form = cp.quad_form(x, MATRICES[name]())
    objective, constraints = {
        "objective": lambda: (form, []),
        "concave": lambda: (-cp.quad_form(x, -form.args[1]), []),
        "constraint": lambda: (t, [form <= t]),
        "indicator": lambda: (t + cp.transforms.indicator([form <= t]), []),
        "partial": lambda: (partial_optimize(cp.Problem(cp.Minimize(t), [form <= t]), [t]), []),
        "perspective": lambda: (cp.perspective(form, t), [t == 1]),
    }[place]()
    found = cn.solve(cp.Problem(cp.Minimize(objective - 2 * C @ x), constraints))
    assert found.status == cp.OPTIMAL
    assert found.lower - 1e-12 <= -C @ best <= found.upper + 1e-12
    np.testing.assert_allclose(x.value, best, atol=1e-8)


def test_a_skewed_quad_form_in_the_set_of_a_support_function():
    x, y = cp.Variable(3), cp.Variable(3)
    support = cp.suppfunc(x, [cp.quad_form(x, cp.psd_wrap(Q + SKEW)) <= 1])
    found = cn.solve(cp.Problem(cp.Minimize(support(y)), [y == C]))
    assert found.value == pytest.approx(np.sqrt(C @ np.linalg.solve(Q, C)), rel=1e-8)


def test_a_skewed_quad_form_of_a_convex_argument_keeps_its_dual():
    x = cp.Variable(3)
    bound = cp.quad_form(cp.abs(x), cp.psd_wrap(Q + SKEW)) <= 2
    assert cn.solve(cp.Problem(cp.Maximize(x[0]), [bound])).value == pytest.approx(1, rel=1e-8)
    assert bound.dual_value == pytest.approx(1 / 4, rel=1e-7)


def test_a_skewed_matrix_may_be_singular_but_not_indefinite():
    x = cp.Variable(2)

    def solve(matrix):
        form = cp.quad_form(x, cp.psd_wrap(np.array(matrix)))
        return cn.solve(cp.Problem(cp.Minimize(form), [x >= 1, x <= 2])).value

    assert solve([[1.0, 2], [0, 1]]) == pytest.approx(4, rel=1e-8)
    with pytest.raises(ValueError, match="not semidefinite"):
        solve([[1.0, 4], [0, 1]])


@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
def test_perspective_of_an_affine_function(sense):
    x, s = cp.Variable(3), cp.Variable(nonneg=True)
    problem = cp.Problem(sense(cp.perspective(C @ x + 5, s)), [x == 1, s == 2])
    assert cn.solve(problem).value == pytest.approx(12, rel=1e-8)


FUNCTIONS = {
    "max": cp.max,
    "min": cp.min,
    "hinge": lambda x: cp.sum(cp.pos(x - 1)),
    "squares": lambda x: [1, 5, 2] @ cp.square(x - 1),
    "lengths": lambda x: cp.sum(cp.norm(cp.vstack([x, x + 1]), axis=0)),
    "roots": lambda x: cp.sum(cp.sqrt(x)),
    "cubes": lambda x: cp.sum(cp.power(x, 3, approx=False)),
    "exponentials": cp.log_sum_exp,
    "eigenvalue": lambda x: cp.lambda_max(cp.diag(x) + 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_perspective_by_its_definition(name):
    f, x, s = FUNCTIONS[name], cp.Variable(3, nonneg=True), cp.Variable(nonneg=True)
    sense = cp.Minimize if f(x).is_convex() else cp.Maximize
    problem = cp.Problem(sense(cp.perspective(f(x), s)), [x == np.abs(C), s == 2])
    assert cn.solve(problem).value == pytest.approx(2 * f(np.abs(C) / 2).value, rel=1e-8)


def test_perspective_in_several_variables_and_a_parameter():
    X, y, s = cp.Variable((2, 2), symmetric=True), cp.Variable(), cp.Variable(nonneg=True)
    f = cp.sum_squares(X - cp.Parameter(value=1.0)) + cp.exp(y)
    problem = cp.Problem(cp.Minimize(cp.perspective(f, s)), [X - Q[:2, :2] == 0, y == 4, s == 2])
    assert cn.solve(problem).value == pytest.approx(2 * (0.75 + np.exp(2)), rel=1e-8)


@pytest.mark.parametrize("method", [None, "cvxnorms"])
def test_a_solve_inside_a_callback(method):
    def inner():
        y = cp.Variable(3)
        problem = cp.Problem(cp.Minimize(cn.group_norm(y, G2)), [y == [3, 4, 0]])
        return problem.solve(method=method)

    x, radius = cp.Variable(3), cp.CallbackParam(inner, nonneg=True)
    problem = cp.Problem(cp.Maximize(x[0]), [cn.latent_group_norm(x, G2) <= radius])
    assert cn.solve(problem).value == pytest.approx(9, rel=1e-6)


@pytest.mark.parametrize("inside", ["indicator", "partial"])
def test_a_finite_set_is_refused_at_any_depth(inside):
    x, y = cp.Variable(), cp.Variable()
    if inside == "indicator":
        term = cp.transforms.indicator([cp.FiniteSet(x, [0, 1])])
    else:
        term = partial_optimize(cp.Problem(cp.Minimize(y), [cp.FiniteSet(y, [0, 1]), x <= y]), [y])
    with pytest.raises(ValueError, match="mixed-integer"):
        cn.solve(cp.Problem(cp.Minimize(cp.square(x - 0.4) + term)))


@pytest.mark.parametrize("how", ["deepcopy", "tree_copy"])
def test_a_copy_of_an_atom_has_its_own_decomposition(how):
    x, y = cp.Variable(3), cp.Variable(3)
    a = cn.latent_group_norm(x, G2)
    b = copy.deepcopy(a) if how == "deepcopy" else a.tree_copy({id(x): y})
    (y,) = b.variables()
    loss = cp.sum_squares(x - [3, 4, 0]) + cp.sum_squares(y - [0, 6, 8])
    found = cn.solve(cp.Problem(cp.Minimize(loss / 2 + a + b)))
    for expression, name, weight in (a, "ab", 4), (x, "ab", 4), (b, "bc", 9), (y, "bc", 9):
        terms = found.decomposition(expression)
        assert terms.names == (name,)
        assert terms.weights == pytest.approx([weight])
    assert pickle.loads(pickle.dumps(found)).decomposition(b).names == ("bc",)


def test_the_solution_holds_only_what_the_problem_does():
    x = cp.Variable(3, nonneg=True)
    total = cp.sum(x) == 1
    problem = cp.Problem(cp.Minimize(cn.latent_group_norm(x, G2)), [total])
    cn.solve(problem)
    solution, stats = problem.solution, problem.solver_stats
    assert (list(solution.primal_vars), list(solution.dual_vars)) == ([x.id], [total.id])
    assert solution.attr == {"solve_time": stats.solve_time}
    assert (stats.solver_name, stats.num_iters, stats.extra_stats) == ("cvxnorms", None, None)


def test_no_status_promises_cvxpy_a_point_that_is_not_there():
    Z = cp.Variable((30, 30))
    target = np.random.default_rng(0).normal(size=Z.shape)
    problem = cp.Problem(cp.Minimize(cn.kq_trace_norm(Z, 5, 5)), [Z - target == 0])
    with pytest.warns(cn.AccuracyWarning):
        assert cn.solve(problem, time_limit=0).status == cp.USER_LIMIT
    assert (problem.status in cp.settings.SOLUTION_PRESENT) == (Z.value is not None)


@pytest.mark.parametrize(
    "keywords",
    [
        {"warm_start": True},
        {"warm_start": False},
        {"ignore_dpp": True},
        {"enforce_dpp": True},
        {"solver_verbose": True},
        {"qcp": True},
        {"gp": False, "requires_grad": False, "canon_backend": None},
        {"solver": "scs", "tol": 1e-9, "time_limit": 60, "verbose": True},
        {"solver_path": ["OSQP", ("CLARABEL", {"tol": 1e-9})]},
    ],
    ids=str,
)
def test_keywords_that_work(keywords):
    problem, _ = denoising()
    assert problem.solve(method="cvxnorms", **keywords) == pytest.approx(4.5, rel=1e-8)
    assert problem.solver_stats.solver_name == "cvxnorms"


def test_a_positional_solver():
    problem, _ = denoising()
    assert problem.solve(cp.SCS, method="cvxnorms") == pytest.approx(4.5, rel=1e-8)
    with pytest.raises(ValueError, match=r"CLARABEL or SCS.*'OSQP'"):
        problem.solve(cp.OSQP, method="cvxnorms")


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("gp", True, "leave out method"),
        ("nlp", True, "leave out method"),
        ("requires_grad", True, "leave out method"),
        ("canon_backend", "SCIPY", "Leave out canon_backend"),
        ("max_iter", 10, "time_limit"),
    ],
)
def test_keywords_that_are_refused_change_nothing(name, value, remedy):
    problem, x = denoising()
    cn.solve(problem)
    with pytest.raises((TypeError, ValueError), match=f"{name}={value!r}.*{remedy}"):
        problem.solve(method="cvxnorms", **{name: value})
    np.testing.assert_allclose(x.value, [2.4, 3.2])


def test_enforce_dpp():
    x, p = cp.Variable(), cp.Parameter(value=2.0)
    problem = cp.Problem(cp.Minimize(x), [x >= p * p])
    with pytest.raises(cp.error.DPPError, match="not DPP"):
        problem.solve(method="cvxnorms", enforce_dpp=True)
    assert problem.solve(method="cvxnorms") == pytest.approx(4)


class Writer:
    def write(self, text):
        return len(text)


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("stream", [Writer(), None, closed()], ids=["writer", "none", "closed"])
@pytest.mark.parametrize("progress", [None, True])
def test_stderr_need_not_be_a_file(stream, progress, monkeypatch):
    monkeypatch.setattr("cvxnorms.solving.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    assert cn.solve(denoising()[0], progress=progress).value == pytest.approx(4.5)
