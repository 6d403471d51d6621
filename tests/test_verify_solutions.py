"""check_solution, check_iterates and planted, on problems whose optimum is known."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn
from cvxnorms.verify import check_iterates, check_solution, planted

GROUPS = {"a": [0, 1], "b": [2, 3], "c": [4]}
V = np.array([3, 4, 0.9, 1.2, 0.75])
BEST, PENALTY = np.array([2.4, 3.2, 0.3, 0.4, 0]), 4.5
OPTIMUM = PENALTY + 1 + 0.75**2 / 2


def shrunk(v, t):
    parts = [v[group] for group in GROUPS.values()]
    return np.concatenate([p * (1 - t / max(np.linalg.norm(p), t)) for p in parts])


def denoising(scale=1.0):
    x = cp.Variable(5)
    objective = cp.sum_squares(x - scale * V) / 2 + scale * cn.group_norm(x, GROUPS)
    return cp.Problem(cp.Minimize(objective)), x


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_the_figures_are_right_at_any_scale(scale):
    problem, x = denoising(scale)
    right = check_solution(problem, {x: scale * BEST})
    assert right.ok
    assert 0 < right.uncertainty <= right.suboptimality < 1e-9
    assert (right.kept, right.dropped, right.diagnosis) == ((), (), "")

    wrong = check_solution(problem, {x: scale * np.array([2.4, 3.2, 0, 0, 0.1])})
    assert not wrong.ok
    assert wrong.suboptimality == pytest.approx((0.125 + 0.03) / PENALTY)
    assert wrong.distance == pytest.approx(np.sqrt(0.26 / 16.25))
    assert (wrong.kept, wrong.dropped, wrong.penalty_scale) == (("c",), ("b",), None)
    with pytest.raises(AssertionError, match="drops groups that the reference keeps: 'b'"):
        wrong.raise_if_failed()


def test_another_minimiser_passes():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.square(cp.sum(x) - 2) + cn.group_norm(x, [[0], [1]])))
    reports = [check_solution(problem, {x: point}) for point in ([1.5, 0], [0, 1.5])]
    assert all(reports)
    assert not check_solution(problem, {x: [2, -0.5]})


def test_latent_groups_are_those_of_the_decomposition():
    x = cp.Variable(3)
    penalty = cn.latent_group_norm(x, {"ab": [0, 1], "bc": [1, 2]})
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4, 0.5]) / 2 + penalty))
    report = check_solution(problem, {x: [0, 3, 1]})
    assert (report.kept, report.dropped) == (("bc",), ("ab",))
    assert report.value == pytest.approx(5.125 + np.sqrt(10), rel=1e-9)


@pytest.mark.parametrize(
    ("factor", "says"),
    [(0.5, "that is ½"), (0.2, "1/n for n = 5"), (1.37, "by 1.37."), (0, "no penalty")],
)
def test_a_rescaled_penalty_is_named(factor, says):
    problem, x = denoising()
    report = check_solution(problem, {x: shrunk(V, factor)})
    assert report.penalty_scale == pytest.approx(factor, rel=1e-6)
    assert says in report.diagnosis


def test_a_rescaled_penalty_is_found_under_constraints_with_cvxpy_atoms():
    x, v = cp.Variable(4), np.array([3, -2, 1, 0.3])
    problem = cp.Problem(cp.Maximize(-cp.sum_squares(x - v) / 2 - cp.norm1(x)), [x >= 0, x <= 2.2])
    assert check_solution(problem, {x: np.clip(v - 1, 0, 2.2)}).ok
    assert check_solution(problem, {x: np.clip(v - 0.25, 0, 2.2)}).penalty_scale == pytest.approx(
        0.25
    )


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("how", ["constraint", "attribute", "bounds", "gauge"])
def test_infeasibility_is_seen_however_the_constraint_is_written(how, scale):
    attributes = {"attribute": {"nonneg": True}, "bounds": {"bounds": [0, None]}}
    x = cp.Variable(2, **attributes.get(how, {}))
    total = cn.atomic_norm(x, np.eye(2), symmetric=False) if how == "gauge" else cp.sum(x)
    objective = cp.sum_squares(x - scale * np.array([2, 1])) / 2 + scale * total
    problem = cp.Problem(cp.Minimize(objective), [x >= 0] * (how == "constraint"))
    assert check_solution(problem, {x: scale * np.array([1, -1e-9])}).ok
    report = check_solution(problem, {x: scale * np.array([1, -1e-4])})
    if how == "gauge":  # it is read at the nearest point of its domain, and is the unit
        assert report.suboptimality == pytest.approx(1e-4 + 1e-8 / 2)
    else:
        assert report.suboptimality < 1e-6
    assert report.infeasibility == pytest.approx(1e-4)
    assert not report.ok
    assert "violates" in report.diagnosis


def test_constraints_and_optima_that_vanish_still_have_a_scale():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.norm1(x - 1)), [x[0] - x[1] == 0])
    assert check_solution(problem, {x: [1, 1 + 1e-9]}).ok
    assert not check_solution(problem, {x: [1, 1.001]}).ok
    at_zero = cp.Problem(cp.Minimize(cp.sum_squares(x + 1)), [x >= 0])
    assert check_solution(at_zero, {x: [1e-10, -1e-10]}).ok
    assert not check_solution(at_zero, {x: [1e-3, -1e-3]}).ok


def test_a_norm_in_a_constraint_and_a_matrix_attribute():
    X = cp.Variable((2, 2), symmetric=True)
    ball = cn.kq_trace_norm(X, 2, 2) <= 1
    problem = cp.Problem(cp.Maximize(cp.trace(np.diag([2, 1]) @ X)), [ball])
    assert check_solution(problem, {X: [[1, 0], [0, 0]]}).ok
    assert check_solution(problem, {X: [[1, 1e-4], [0, 0]]}).infeasibility == pytest.approx(5e-5)
    beyond = check_solution(problem, {X: [[1.1, 0], [0, 0]]})
    assert beyond.infeasibility == pytest.approx(0.1)
    assert "beats the optimum" in beyond.diagnosis


@pytest.mark.parametrize(
    "attributes",
    [{"diag": True}, {"sparsity": ([0, 1], [0, 1])}, {"symmetric": True, "nonneg": True}],
    ids=str,
)
def test_the_structure_of_a_variable_is_a_constraint(attributes):
    X = cp.Variable((2, 2), **attributes)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(X - np.eye(2)) + 1))
    assert check_solution(problem, {X: np.eye(2)}).ok
    assert check_solution(problem, {X: [[1, 1e-4], [0, 1]]}).infeasibility >= 5e-5


def test_an_indicator_is_a_constraint():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.norm1(x - 1) + 1 + cp.transforms.indicator([x[0] <= x[1]])))
    assert check_solution(problem, {x: [1, 1]}).ok
    assert check_solution(problem, {x: [1 + 1e-4, 1]}).infeasibility == pytest.approx(1e-4 / 2)


def test_a_point_outside_an_atom_s_domain_or_not_finite_fails():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.inv_pos(x) + x)))
    assert check_solution(problem, {x: [1, 1]}).ok
    assert check_solution(problem, {x: [3 + 8**0.5, -1]}).infeasibility > 0.5
    assert "not finite" in check_solution(problem, {x: [np.nan, 1]}).diagnosis


def test_an_uncertain_reference_passes_nothing(monkeypatch):
    def rough(problem, *settings, **options):
        found = cn.solve(problem)
        return cn.Certificate(
            "user_limit", found.value, 0.99 * found.value, found.value, 0.01, 0, (), "conic", None
        )

    monkeypatch.setattr("cvxnorms.verify.reference.solve", rough)
    problem, x = denoising()
    report = check_solution(problem, {x: BEST})
    assert not report.ok
    assert report.undecided
    assert report.suboptimality == report.uncertainty == pytest.approx(0.01 * OPTIMUM / PENALTY)
    assert "too uncertain" in report.diagnosis


@pytest.mark.parametrize("solved", [False, True])
@pytest.mark.parametrize("interrupted", [False, True])
def test_the_problem_is_left_as_it_was(solved, interrupted, monkeypatch):
    x, lam = cp.Variable(5), cp.Parameter(nonneg=True, value=3.0)
    floor = x >= 0.1
    objective = cp.sum_squares(x - V) / 2 + lam * cn.latent_group_norm(x, GROUPS)
    problem = cp.Problem(cp.Minimize(objective), [floor])
    if solved:
        problem.solve()
    lam.value = 1.0

    def state():
        values = x.value, floor.dual_value, lam.value, objective.value, problem.value
        return [np.array(value).tolist() for value in values], problem.status, problem.solution

    def interrupt(*arguments):
        raise KeyboardInterrupt

    before, point = state(), np.ones(5)
    for check in (
        lambda: check_solution(problem, {x: point}),
        lambda: check_iterates(problem, x, [point]),
    ):
        if interrupted:
            monkeypatch.setattr("cvxnorms.verify.solutions.explain", interrupt)
            with pytest.raises(KeyboardInterrupt):
                check()
        else:
            assert not check().ok
        assert state() == before
        assert (point == 1).all()


def test_bad_arguments_are_refused():
    (problem, x), y = denoising(), cp.Variable(name="y")
    both = cp.Problem(cp.Minimize(cp.sum_squares(x) + cp.abs(y)))
    for call, error, message in [
        (lambda: check_solution(problem, BEST), TypeError, "dict from variables"),
        (lambda: check_solution(problem, {"x": BEST}), TypeError, "Variables, got str"),
        (lambda: check_solution(problem, {x: BEST, y: 0}), ValueError, "y, which is not"),
        (lambda: check_solution(both, {x: BEST}), ValueError, "lacks y"),
        (lambda: check_solution(problem, {x: BEST[:4]}), ValueError, r"shape \(5,\)"),
        (lambda: check_solution(problem, {x: None}), TypeError, "array of floats"),
        (lambda: check_solution(problem, {x: BEST}, tol=0), ValueError, "tol"),
        (lambda: check_solution(x, {x: BEST}), TypeError, "problem"),
        (lambda: check_solution(cp.Problem(cp.Minimize(y)), {y: 0}), ValueError, "unbounded"),
        (lambda: check_iterates(problem, x, []), ValueError, "at least one"),
        (lambda: check_iterates(both, [x, y], [[BEST]]), ValueError, "each of the 2"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_iterates_of_a_proximal_gradient_method():
    def iterates(count):
        point = np.zeros(5)
        for _ in range(count):
            point[:] = shrunk(point - 0.1 * (point - V), 0.1)
            yield point

    problem, x = denoising()
    report = check_iterates(problem, x, iterates(200))
    assert report.ok
    assert (report.regime, report.rate) == ("linear", pytest.approx(0.81, rel=1e-3))
    np.testing.assert_allclose(report.distance[:50], 0.9 ** np.arange(1, 51), rtol=1e-6)
    assert report.suboptimality.min() >= report.uncertainty > 0
    assert not report.infeasibility.any()
    assert not check_iterates(problem, x, iterates(20)).ok


@pytest.mark.parametrize(
    ("errors", "regime"),
    [
        (1 / np.arange(1, 41), "sublinear"),
        (0.1 + 0.3 ** np.arange(40), "stalled"),
        (1.1 ** np.arange(40), "diverging"),
        ([1, 1e200, np.inf, np.nan], "diverging"),
        ([1, 0, 0, 0], "unknown"),
    ],
)
def test_the_regime_is_told(errors, regime):
    x, y = cp.Variable(), cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.square(x - 1) + cp.abs(y - 2) + 1))
    report = check_iterates(problem, [y, x], [(2, 1 + error) for error in errors])
    assert report.regime == regime
    assert repr(report).startswith(f"{len(errors)} iterates")
    if regime == "sublinear":
        assert report.order == pytest.approx(2)


CHAIN = [[0, 1, 2], [2, 3], [3, 4, 5]]


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (cn.GroupNorm(CHAIN, [0, 1, 2]), 6),
        (cn.GroupNorm([[0, 1], [2], [3]]).dual, 4),
        (cn.LatentGroupNorm(CHAIN), (6, 2)),
        (cn.KSupportNorm(2), 7),
        (cn.AtomicNorm([[1, 0, 0], [1, 2, 0]], symmetric=False), 3),
        (cn.OrthogonalityNorm(np.ones((2, 2))), (3, 2)),
        (cn.DisjointNorm(np.ones((3, 3))), (2, 3)),
        (cn.OrthogonalAtomicNorm(), (3, 3)),
        (cn.KQTraceNorm(2, 2), (3, 4)),
        (cn.SparsePSDTrace(2), (3, 3)),
    ],
    ids=repr,
)
def test_a_solve_finds_the_planted_minimiser(norm, shape):
    p = planted(norm, shape, 15, seed=1)
    x = cp.Variable(shape)
    loss = cp.sum_squares(p.A @ cp.vec(x, order="C") - p.b) / 2
    found = cn.solve(cp.Problem(cp.Minimize(loss + p.lam * norm(x))))
    assert norm.value(p.x) > 0
    assert found.value == pytest.approx(p.value, rel=1e-8)
    np.testing.assert_allclose(x.value, p.x, atol=1e-6)


def test_a_large_planted_problem_is_optimal_and_costs_little_beyond_its_matrix():
    norm = cn.GroupNorm(cn.Groups.from_sizes([5] * 10_000))
    tracemalloc.start()
    p = planted(norm, 50_000, 100, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * p.A.nbytes

    x, u = p.x.reshape(-1, 5), (p.A.T @ (p.b - p.A @ p.x) / p.lam).reshape(-1, 5)
    live = x.any(axis=1)
    assert 0 < np.count_nonzero(x) <= 50
    np.testing.assert_allclose(u[live], x[live] / np.linalg.norm(x[live], axis=1)[:, None])
    assert np.linalg.norm(u[~live], axis=1).max() < 1


def test_planted_is_seeded_and_refuses_bad_sizes():
    norm = cn.KSupportNorm(2)
    first, again, other = (planted(norm, 6, 4, seed) for seed in (3, 3, 4))
    assert np.array_equal(first.A, again.A)
    assert not np.array_equal(first.x, other.x)
    with pytest.raises(cn.TooLargeError, match="at most 5e"):
        planted(norm, 10**6, 10**4)
    with pytest.raises(ValueError, match="n_samples"):
        planted(norm, 6, 0)


@pytest.mark.parametrize("kind", ["bounds", "equations", "convex"])
def test_one_large_row_does_not_hide_the_others(kind):
    x = cp.Variable(2)
    constraint = {
        "bounds": x >= [-1e9, 1],
        "equations": np.diag([1e9, 1]) @ x == [1e9, 1],
        "convex": cp.abs(x - 2) <= [1e9, 1],
    }[kind]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [1, 0])), [constraint])
    assert check_solution(problem, {x: [[1], [1]]}).ok
    assert check_solution(problem, {x: [1, -1]}).infeasibility > 0.5


def test_a_large_fit_is_checked_and_explained_without_a_copy_of_its_data():
    norm = cn.GroupNorm(cn.Groups.from_sizes([10] * 400))
    made = cn.verify.planted(norm, 4000, 300)
    w = cp.Variable(4000)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(made.A @ w - made.b) / 2 + made.lam * norm(w)))
    tracemalloc.start()
    right, wrong = (cn.verify.check_solution(problem, {w: c * made.x}) for c in (1, 1.02))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert right.ok
    assert not wrong.ok
    assert "residual" in wrong.diagnosis
    assert peak < made.A.nbytes
