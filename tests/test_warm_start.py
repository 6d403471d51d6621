"""`warm_start` saves work and changes no answer; `verbose` prints a log."""

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn
from cvxnorms.checks.losses import LossSum

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(40, 120)) + 1, np.sign(RNG.normal(size=40) + 0.5)
LATENT = cn.LatentGroupNorm(cn.Groups.windows(120, 4, 2))


def fit(norm):
    w, b = cp.Variable(120), cp.Variable()
    loss = cp.sum(cp.logistic(cp.multiply(-LABELS, X @ w + b)))
    return cp.Problem(cp.Minimize(loss + norm(2 * w - 0.01))), w, b


@pytest.mark.parametrize(
    "norm",
    [LATENT, cn.GroupNorm(cn.Groups.from_sizes([2] * 60), np.arange(60) > 0), cn.KSupportNorm(3)],
    ids=repr,
)
def test_a_start_at_the_solution_saves_most_of_the_work(norm, monkeypatch):
    calls, gradient = [], LossSum.gradient
    monkeypatch.setattr(LossSum, "gradient", lambda *a: calls.append(1) or gradient(*a))
    (first, w, b), (second, v, c) = fit(norm), fit(norm)
    value, cold = cn.solve(first).value, len(calls)
    v.value, c.value = w.value, b.value
    assert second.solve(method="cvxnorms") == pytest.approx(value, rel=1e-8)
    assert (warm := len(calls) - cold) < cold / 3
    second.solve(method="cvxnorms", warm_start=False)
    assert len(calls) == 2 * cold + warm


@pytest.mark.parametrize("size", [0, 1e-3, 1, 1e200])
def test_a_poor_start_changes_no_answer(size):
    problem, w, b = fit(LATENT)
    value = cn.solve(problem).value
    w.value, b.value = w.value + size * np.cos(np.arange(120)), None
    assert cn.solve(problem, warm_start=True).value == pytest.approx(value, rel=1e-8)


def test_the_conic_route_keeps_its_working_set():
    w = cp.Variable(120)
    problem = cp.Problem(cp.Minimize(cp.norm2(X @ w - LABELS) + 1.5 * LATENT(w)))
    cold, warm = cn.solve(problem), cn.solve(problem, warm_start=True)
    assert len(warm.history) == 1 < len(cold.history)
    assert warm.value == pytest.approx(cold.value, rel=1e-8)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_a_path_over_weights_that_remove_blocks(solver):
    x, weights = cp.Variable(100), cp.Parameter(100, nonneg=True)
    v, values = np.r_[0.5, np.zeros(98), 6], np.array([np.ones(100), np.arange(100) >= 10])
    penalty = cn.group_norm(x, cn.Groups.from_sizes([1] * 100), weights)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + penalty))
    path = cn.path(problem, weights, values, solver=solver)
    assert path.solutions(x) == pytest.approx(np.maximum(v - values, 0))


def test_verbose_prints_each_round_and_each_value(capsys):
    x, lam = cp.Variable(2), cp.Parameter(nonneg=True, value=1.0)
    objective = -cp.sum_squares(x - [3, 4]) / 2 - lam * cn.group_norm(x, [[0, 1]])
    problem = cp.Problem(cp.Maximize(objective))
    problem.solve(method="cvxnorms")
    assert capsys.readouterr() == ("", "")
    problem.solve(method="cvxnorms", verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert (lines[1].split()[1:3], lines[2]) == (["-4.5", "-4.5"], "Certificate: optimal")
    cn.path(problem, lam, [6, 1], verbose=True)
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows == [["6", "optimal", "-12.5"], ["1", "optimal", "-4.5"]]
