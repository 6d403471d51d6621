"""Certified solves."""

import io
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import compositions
import cvxpy as cp
import definitions
import numpy as np
import pytest
import scs
from cases import CASES, CASES_AND_DUALS

import cvxnorms as cn
from cvxnorms import budget
from cvxnorms.conic import attempts
from cvxnorms.program import Point
from cvxnorms.solving import progress

CHAIN = cn.Groups.windows(60, 3, 2)


def regression(seed=0, rows=20):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rows, 60))
    return A, A[:, 4:7] @ [2, -1, 1] + 0.1 * rng.normal(size=rows)


def planted_blocks(side, k, seed=0):
    rng = np.random.default_rng(seed)
    Y = rng.normal(size=(side, side))
    Y[:k, :k] += 6
    return Y


@pytest.mark.parametrize("seed", range(120))
@pytest.mark.slow
def test_random_compositions(seed):
    assert compositions.compare(compositions.draw(seed)) == "certified"


def test_a_runaway_point_does_not_make_inconsistent_equations_feasible():
    case = compositions.draw(4522)  # 22 equations of rank 6
    problem, _ = compositions.build(case, lambda x: (case.norm(x), []))
    with suppress(cn.AccuracyError):
        cn.solve(problem)
    assert problem.status in (cp.INFEASIBLE, None)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_a_ball_that_barely_binds_is_not_infeasible(seed):
    rng, norm, x = np.random.default_rng(seed), CASES["overlap"].norm, cp.Variable(6)
    A, truth = rng.normal(size=(18, 6)), rng.normal(size=6)
    b = A @ truth + 1e-7 * np.linalg.pinv(A).T @ norm.subgradient(truth)
    cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b)), [norm(x) <= norm.value(truth)]))
    np.testing.assert_allclose(x.value, truth, atol=1e-7)


@pytest.mark.parametrize("name", CASES_AND_DUALS)
@pytest.mark.slow
def test_planted_optimum_at_any_scale(name):
    norm, shape, _ = CASES_AND_DUALS[name]
    planted = cn.verify.planted(norm, shape, 3 * math.prod(shape), 0)
    for a, b in (1, 1), (1e-9, 1e-9), (1e9, 1), (1, 1e9):
        x = cp.Variable(shape)
        loss = cp.sum_squares(a * planted.A @ cp.vec(x, order="C") - b * planted.b) / 2
        result = cn.solve(cp.Problem(cp.Minimize(loss + a * b * planted.lam * norm(x))))
        assert result.status == cp.OPTIMAL
        assert result.lower <= result.value <= result.upper
        np.testing.assert_allclose(x.value * a / b, planted.x, rtol=0, atol=1e-7)
        assert not x.value[planted.x == 0].any()


@pytest.mark.parametrize("solver", ["CLARABEL", "scs"])
def test_values_duals_and_names_land_on_the_problem(solver):
    (A, b), x = regression(), cp.Variable(60, nonneg=True)
    names = {f"window {i}": group for i, group in enumerate(CHAIN)}
    atom = cn.latent_group_norm(x, names)

    def problem(size, *extra):
        constraints = [size <= 2, cp.sum(x) == 2.5, *extra]
        return cp.Problem(cp.Maximize(-cp.sum_squares(A @ x - b)), constraints)

    size, links = definitions.latent(x, CHAIN, np.ones(len(CHAIN)))
    by_hand, ours = problem(size, *links), problem(atom)
    by_hand.solve(cp.CLARABEL)
    result = cn.solve(ours, solver=solver)
    assert ours.status == result.status == cp.OPTIMAL
    assert ours.value == result.value == pytest.approx(by_hand.value, rel=1e-6)
    assert result.lower <= ours.objective.value <= result.upper + 1e-12
    for constraint, twin in zip(ours.constraints, by_hand.constraints, strict=False):
        assert constraint.dual_value == pytest.approx(twin.dual_value, rel=1e-3)
    found = result.decomposition(atom)
    assert found.names[0] == "window 2"
    np.testing.assert_allclose(found.rebuild(), x.value, atol=1e-12)
    assert set(np.flatnonzero(x.value)) == set(np.concatenate(found.supports))
    assert "optimal" in repr(result)


def test_no_second_solve_to_evaluate_the_norm(monkeypatch):
    Z = cp.Variable((6, 6))
    atom = cn.kq_trace_norm(Z, 2, 2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(Z - planted_blocks(6, 2)) / 2 + 3 * atom))
    monkeypatch.setattr(cn.KQTraceNorm, "compute_bounds", None)
    result = cn.solve(problem)
    assert problem.objective.value == pytest.approx(result.value, rel=1e-9)
    assert result.decomposition(3 * atom).weights.sum() == pytest.approx(atom.value, rel=1e-9)


def test_several_norms_nested_and_on_affine_arguments():
    Y, Z = planted_blocks(4, 2), cp.Variable((4, 4))
    groups = [[0, 1], [1, 2], [2, 3]]

    def problem(blocks, rows, links=()):
        penalty = cp.maximum(blocks, 2 * rows) + cp.exp(rows / 10)
        return cp.Problem(cp.Minimize(cp.sum(cp.huber(Z - Y)) + penalty), links)

    blocks, rows = cn.kq_trace_norm(Z, 2, 2), cn.latent_group_norm(Z.T - 1, groups)
    (a, first), (b, second) = definitions.kq(Z, 2, 2), definitions.latent(Z.T - 1, groups, [1] * 3)
    expected = problem(a, b, first + second).solve(cp.CLARABEL)
    result = cn.solve(problem(blocks, rows))
    assert result.value == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(result.decomposition(rows).rebuild(), Z.value.T - 1, atol=1e-9)
    with pytest.raises(ValueError, match="matches 2"):
        result.decomposition()


BUILT_IN = {
    "entropy": lambda x, X: (cp.sum(cp.entr(x)) - cp.sum_squares(X), [cp.sum(x) == 1], math.log(3)),
    "power": lambda x, X: (cp.geo_mean(x, approx=False), [cp.sum(x) <= 6], 2),
    "log_det": lambda x, X: (cp.log_det(X), [cp.trace(X) <= 4], 2 * math.log(2)),
    "infinite bound": lambda x, X: (cp.sum(x), [x <= [1, 2, np.inf], x <= 5], 8),
    "unconstrained": lambda x, X: (2 * cp.sum(x) - cp.quad_form(x, np.eye(3)), [], 3),
    "feasibility": lambda x, X: (0, [x >= 1, X >> np.eye(2)], 0),
    "constant": lambda x, X: (cn.latent_group_norm([3, 4], [[0, 1]]), [], 5),
    "fixed": lambda x, X: (cp.sum(x), [x == 1, cp.SOC(cp.Constant(2), x)], 3),
}


@pytest.mark.parametrize("name", BUILT_IN)
def test_problems_without_our_norms(name):
    objective, constraints, expected = BUILT_IN[name](cp.Variable(3), cp.Variable((2, 2), PSD=True))
    result = cn.solve(cp.Problem(cp.Maximize(objective), constraints))
    assert (result.status, result.value) == (cp.OPTIMAL, pytest.approx(expected, rel=1e-9))


@pytest.mark.parametrize(
    "attributes",
    [{"symmetric": True}, {"diag": True}, {"PSD": True}, {"bounds": [0.1, 1]}, {"nonpos": True}],
    ids=str,
)
def test_variable_attributes(attributes):
    Z = cp.Variable((4, 4), **attributes)
    loss = cp.sum_squares(Z - planted_blocks(4, 2))
    problem = cp.Problem(cp.Minimize(loss + cn.kq_trace_norm(Z, 2, 2)))
    expected = problem.solve(cp.CLARABEL)
    assert cn.solve(problem).value == pytest.approx(expected, rel=1e-6)
    assert problem.objective.value == pytest.approx(expected, rel=1e-6)


def test_an_infeasible_working_set_is_not_the_answer():
    (A, _), x = regression(rows=30), cp.Variable(60)
    truth = np.zeros(60)
    truth[4:7] = 2, -1, 1
    result = cn.solve(cp.Problem(cp.Minimize(cn.latent_group_norm(x, CHAIN)), [A @ x == A @ truth]))
    assert result.history[0].upper == math.inf
    np.testing.assert_allclose(x.value, truth, rtol=1e-9, atol=0)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("name", ["latent-chain", "kq", "atomic", "overlap"])
def test_infeasible_and_unbounded(name, scale):
    norm, shape, _ = CASES[name]
    x = cp.Variable(shape)
    steep = 1.01 / norm.dual.value(np.ones(shape))
    for sense in 1, -1:
        aim = cp.Minimize if sense == 1 else cp.Maximize
        limits = [norm(x) <= scale, steep * cp.sum(x) >= 1.02 * scale]
        infeasible = cp.Problem(aim(sense * cp.sum_squares(x)), limits)
        assert cn.solve(infeasible).status == infeasible.status == cp.INFEASIBLE
        assert (infeasible.value, x.value) == (sense * math.inf, None)
        unbounded = cp.Problem(aim(sense * scale * (norm(x) - steep * cp.sum(x))))
        assert cn.solve(unbounded).status == cp.UNBOUNDED
        assert (unbounded.value, x.value) == (-sense * math.inf, None)
    y = cp.Variable()
    assert cn.solve(cp.Problem(cp.Minimize(y), limits)).status == cp.INFEASIBLE


OPEN_DOMAINS = {
    "poisson": lambda x, y, f: (cp.sum(x) - y @ cp.log(x) + f(x), []),
    "inverse": lambda x, y, f: (y @ cp.inv_pos(x) + f(x), []),
    "geometric mean": lambda x, y, f: (-cp.geo_mean(x, approx=False), [f(x) <= 1]),
    "dual ball": lambda x, y, f: (-y @ cp.sqrt(x), [f.dual(x) <= 1]),
}


@pytest.mark.parametrize("name", OPEN_DOMAINS)
def test_a_working_set_with_neither_optimum_nor_ray(name):
    x, y = cp.Variable(30), np.arange(1.0, 31)
    objective, constraints = OPEN_DOMAINS[name](x, y, cn.AtomicNorm(np.eye(30)))
    expected = {"poisson": y / 2, "inverse": y**0.5, "geometric mean": 1 / 30, "dual ball": 1}
    assert cn.solve(cp.Problem(cp.Minimize(objective), constraints)).status == cp.OPTIMAL
    np.testing.assert_allclose(x.value, expected[name], rtol=1e-7)


@pytest.mark.slow
def test_log_det_with_too_many_blocks_to_list():
    S = cp.Variable((11, 11), symmetric=True)
    objective = cp.trace(S) - cp.log_det(S) + 0.1 * cn.kq_trace_norm(S, 3, 3)
    assert cn.solve(cp.Problem(cp.Minimize(objective))).status == cp.OPTIMAL
    np.testing.assert_allclose(S.value, np.eye(11) / 1.1, atol=1e-7)


@pytest.mark.parametrize("inner", [cp.abs, cp.pos, cp.square])
def test_decomposition_of_a_convex_argument_in_a_slack_constraint(inner):
    x, v, norm = cp.Variable(6), np.array([3, -2, 1, 0.2, 0.1, -1.5]), CASES["latent"].norm
    result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - v)), [norm(inner(x)) <= 100]))
    np.testing.assert_allclose(result.decomposition().rebuild(), inner(v).value, atol=1e-9)


def test_decomposition_of_an_atom_written_again_uses_that_atom():
    x, pairs = cp.Variable(4), [[0, 3], [1, 2]]
    penalty = cn.latent_group_norm(x, [[0, 1], [2, 3]])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [9, 3, 2, 1]) + penalty))
    found = cn.solve(problem).decomposition(cn.latent_group_norm(x, pairs))
    assert [support.tolist() for support in found.supports] == pairs
    assert problem.solver_stats.solver_name == "cvxnorms"


def test_a_norm_inside_a_support_function():
    x, y, v, norm = cp.Variable(6), cp.Variable(6), np.arange(6.0), CASES["latent"].norm
    polar = cp.suppfunc(y, [norm(y) <= 1])(x)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + polar))
    problem.solve(method="cvxnorms", verbose=False)
    np.testing.assert_allclose(x.value, norm.dual.prox(v), atol=1e-8)


def test_an_oracle_is_not_asked_about_zero():
    x, ball = cp.Variable(3), cn.AtomicNorm.from_oracle(lambda u: u / np.linalg.norm(u))
    cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [ball(x) <= 100]))
    np.testing.assert_allclose(x.value, 1)


def test_proof_far_beyond_enumeration():
    Y, Z, norm = planted_blocks(25, 4), cp.Variable((25, 25)), cn.KQTraceNorm(4, 4)
    result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(Z - Y) / 2 + 9 * norm(Z))))
    assert result.status == cp.OPTIMAL
    assert norm.dual.value(Y - Z.value) == pytest.approx(9, rel=1e-9)
    assert np.count_nonzero(Z.value) == np.count_nonzero(Z.value[:4, :4]) == 16
    # The dual ball has as many constraints, and its projection is what the prox leaves.
    U = cp.Variable((25, 25))
    cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(U - Y)), [norm.dual(U) <= 9]))
    np.testing.assert_allclose(U.value, Y - Z.value, atol=1e-8)


@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
@pytest.mark.parametrize("rounds", [0, 2])
def test_bounds_hold_when_time_runs_out(monkeypatch, loss, rounds):
    Y, Z = planted_blocks(7, 3), cp.Variable((7, 7))
    problem = cp.Problem(cp.Minimize(loss(Z - Y) + 2.4 * cn.kq_trace_norm(Z, 3, 3)))
    optimum = cn.solve(problem).value
    asked = iter(range(1000))
    monkeypatch.setattr(budget.Budget, "overtime", property(lambda _: next(asked) >= rounds))
    with pytest.warns(cn.AccuracyWarning, match="user_limit"):
        result = cn.solve(problem)
    assert problem.status == result.status == cp.USER_LIMIT
    assert 0 < result.lower < optimum < result.upper
    found = result.decomposition()
    np.testing.assert_allclose(found.rebuild(), Z.value, atol=1e-7)
    assert loss(Z - Y).value + 2.4 * found.weights.sum() == pytest.approx(result.upper, rel=1e-6)


def test_an_unfinished_value_still_has_witnesses():
    Z = planted_blocks(11, 3)
    bounds = cn.KQTraceNorm(3, 3).bounds(Z, time_limit=0)
    assert np.linalg.norm(Z, "nuc") <= bounds.lower < bounds.upper < np.abs(Z).sum()
    assert cn.KQTraceNorm(3, 3).dual.value(bounds.lower_witness) <= 1 + 1e-9
    np.testing.assert_allclose(bounds.upper_witness.rebuild(), Z, atol=1e-10)


def test_a_value_that_cannot_be_certified_carries_its_bounds(monkeypatch):
    monkeypatch.setattr(budget, "DEFAULT_SEARCH_SECONDS", 0.0)
    norm, U = cn.KQTraceNorm(8, 8).dual, np.random.default_rng(0).normal(size=(60, 60))
    with pytest.raises(cn.AccuracyError, match="time_limit") as raised:
        norm.value(U)
    bounds = raised.value.bounds
    assert np.vdot(bounds.lower_witness, U) == pytest.approx(bounds.lower)
    assert bounds.lower < bounds.upper < math.inf


def test_a_lying_solver_is_caught(monkeypatch):
    def lie(program, *_):
        ones = np.ones(program.b.size)
        return cp.INFEASIBLE, Point(np.ones(program.q.size), ones, ones)

    monkeypatch.setattr(attempts, "run_clarabel", lie)
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4]) / 2 + cp.norm(x)))
    assert cn.solve(problem).value == pytest.approx(4.5, rel=1e-12)
    with pytest.warns(cn.AccuracyWarning):
        result = cn.solve(problem, solver="CLARABEL")
    assert result.lower <= 4.5 <= problem.objective.value <= result.upper
    monkeypatch.setattr(attempts, "run_clarabel", lambda *_: (cp.OPTIMAL, None))
    with pytest.raises(cn.AccuracyError):
        cn.solve(problem, solver="CLARABEL")
    assert (problem.status, problem.value, x.value) == (None, None, None)


def test_ctrl_c_inside_scs_is_not_swallowed(monkeypatch):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.norm(x - 1)), [x <= 0])
    cn.solve(problem)
    monkeypatch.setattr(scs.SCS, "solve", lambda *_, **__: {"info": {"status_val": scs.SIGINT}})
    with pytest.raises(KeyboardInterrupt):
        cn.solve(problem, solver="SCS")
    assert (problem.status, x.value, problem.constraints[0].dual_value) == (None, None, None)


def test_threads():
    def solve(seed):
        (A, b), x = regression(seed), cp.Variable(60)
        penalty = 5 * cn.latent_group_norm(x, CHAIN)
        return cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) + penalty))).value

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(solve, range(8))) == pytest.approx(list(map(solve, range(8))))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_to_a_person(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.0)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.0)
    (A, b), x = regression(), cp.Variable(60)
    cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(A @ x - b) + cn.latent_group_norm(x, CHAIN))))
    assert "optimum in [" in stream.getvalue() if terminal else not stream.getvalue()
