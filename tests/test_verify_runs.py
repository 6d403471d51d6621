"""Whole solvers: against planted problems, and told slow from wrong."""

from collections import Counter
from itertools import islice

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn
from cvxnorms.verify import check_iterates, check_solution, planted

NORM = cn.GroupNorm(cn.Groups.from_sizes([4] * 10))
length = np.linalg.norm


def as_problem(p, factor=1.0, ridge=0.0):
    x, c = cp.Variable(p.x.shape), cp.Variable()
    z = p.A @ cp.vec(x, order="C") + (0 if p.intercept is None else c)
    squares = p.loss == "squares"
    loss = cp.sum_squares(z - p.b) / 2 if squares else cp.sum(cp.logistic(-cp.multiply(p.b, z)))
    loss = loss + ridge * cp.square(c) if ridge else loss
    if p.radius is None:
        return cp.Problem(cp.Minimize(loss + factor * p.lam * p.norm(x))), x, c
    return cp.Problem(cp.Minimize(loss), [p.norm(x) <= factor * p.radius]), x, c


def solved(p, **changes):
    problem, x, c = as_problem(p, **changes)
    value = cn.solve(problem).value
    return value, x.value if p.intercept is None else (x.value, c.value)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("loss", ["squares", "logistic"])
@pytest.mark.parametrize(("norm", "shape"), [(NORM, 40), (cn.KQTraceNorm(3, 2), (3, 2))], ids=str)
def test_a_solve_agrees_with_each_kind_of_planted_problem(
    norm, shape, loss, constrained, intercept, monkeypatch
):
    p = planted(norm, shape, 50, 1, loss, constrained, intercept)
    (value, right), (_, wrong) = solved(p), solved(p, factor=0.5)
    assert value == pytest.approx(p.value, rel=1e-8)
    assert loss == "squares" or set(p.b) == {-1, 1}

    monkeypatch.setattr("cvxnorms.verify.reference.solve", None)
    report = check_solution(p, right)
    assert report.ok, report
    assert report.distance < 1e-5
    report = check_solution(p, wrong)
    assert not report.ok
    if constrained:
        assert f"the radius {p.radius / 2:.4g}" in report.diagnosis
        beyond = (1.1 * p.x, p.intercept) if intercept else 1.1 * p.x
        assert check_solution(p, beyond).infeasibility == pytest.approx(0.1)
    else:
        assert report.penalty_scale == pytest.approx(0.5, rel=1e-5)


@pytest.mark.parametrize("loss", ["squares", "logistic"])
def test_a_planted_problem_gives_the_figures_and_the_cause_that_its_model_does(loss):
    p = planted(NORM, 40, 50, loss=loss, intercept=True)
    (problem, x, c), (_, point) = as_problem(p), solved(p, ridge=1.0)
    ours, model = check_solution(p, point), check_solution(problem, {x: point[0], c: point[1]})
    for figure in "suboptimality", "distance", "value", "optimum":
        assert getattr(ours, figure) == pytest.approx(getattr(model, figure), rel=1e-6)
    assert "as if it were penalised" in ours.diagnosis
    assert "as if it were penalised" in model.diagnosis


@pytest.mark.parametrize("n", [2, 3, 7])
def test_few_samples_still_give_an_optimum(n):
    for seed in range(10):
        p = planted(NORM, 40, n, seed, "logistic", intercept=True)
        r = p.b / (1 + np.exp(p.b * (p.A @ p.x + p.intercept)))
        assert p.lam > 0
        assert abs(r.sum()) < 1e-12
        np.testing.assert_allclose(NORM.prox(p.x + r @ p.A, p.lam), p.x, atol=1e-10)


def test_bad_uses_of_a_planted_problem_are_refused():
    p, both = planted(NORM, 40, 20), planted(NORM, 40, 20, intercept=True)
    assert "not finite" in check_solution(p, p.x * np.nan).diagnosis
    for call, error, message in [
        (lambda: check_solution(both, both.x), TypeError, "pair"),
        (lambda: check_solution(p, p.x[1:]), ValueError, "shape"),
        (lambda: check_iterates(p, cp.Variable(40), [p.x]), TypeError, "no variables"),
        (lambda: check_iterates(as_problem(p)[0], [p.x]), TypeError, "iterates is missing"),
        (lambda: planted(NORM, 40, 20, loss="hinge"), ValueError, "loss"),
        (lambda: planted(NORM, 40, 1, intercept=True), ValueError, "n_samples"),
    ]:
        with pytest.raises(error, match=message):
            call()
    p.b[:] -= 1
    with pytest.raises(ValueError, match="give it copies"):
        check_solution(p, p.x)


def frank_wolfe(p):
    x = np.zeros_like(p.x)
    for k in range(10**6):
        descent = ((p.b - p.A @ x.ravel()) @ p.A).reshape(x.shape)
        x = x + 2 / (k + 2) * (p.radius * p.norm.dual.subgradient(descent) - x)
        yield x


@pytest.mark.parametrize("model", [False, True])
def test_frank_wolfe_steps_are_shown_feasible_without_their_norms(model, monkeypatch):
    p = planted(cn.KQTraceNorm(2, 2), (4, 4), 30, constrained=True)
    iterates, evaluated = list(islice(frank_wolfe(p), 60)), []
    iterates += [1.2 * p.x]
    bounds = cn.KQTraceNorm.bounds
    monkeypatch.setattr(cn.KQTraceNorm, "bounds", lambda *a: evaluated.append(a) or bounds(*a))
    report = check_iterates(*(as_problem(p)[:2] if model else [p]), iterates)
    assert len(evaluated) < 10
    assert report.infeasibility[:-1].max() < 1e-9
    assert report.infeasibility[-1] == pytest.approx(0.2)

    # Steps towards atoms that are too long leave the ball, and the bound must not hide that.
    outside = [1.5 * x for x in iterates[:6]]
    report = check_iterates(*(as_problem(p)[:2] if model else [p]), outside)
    expected = [max(p.norm.value(x) / p.radius - 1, 0) for x in outside]
    assert report.infeasibility == pytest.approx(expected, abs=1e-8)
    assert max(expected) > 0.1


def ball(y, radius):
    rows = y.reshape(-1, 4)
    return (rows * radius / np.maximum(length(rows, axis=1, keepdims=True), radius)).ravel()


def box(y, radius):
    return y.clip(-radius, radius)


def chambolle_pock(p, project=ball, balance=1.0):
    size = np.hypot(length(p.A, 2), 1)
    tau, sigma = 0.99 * balance / size, 0.99 / balance / size
    x, ahead, y, r = np.zeros(40), np.zeros(40), np.zeros(40), np.zeros(len(p.b))
    while True:
        r = (r + sigma * (p.A @ ahead - p.b)) / (1 + sigma)
        y = project(y + sigma * ahead, p.lam)
        before, x = x, x - tau * (r @ p.A + y)
        ahead = 2 * x - before
        yield x


def proximal_gradient(p, share=1.0, project=ball, momentum=False):
    step, x, ahead = share / length(p.A, 2) ** 2, np.zeros(40), np.zeros(40)
    for k in range(10**6):
        v = ahead - step * (p.A @ ahead - p.b) @ p.A
        before, x = x, v - project(v, step * p.lam)
        ahead = x + momentum * k / (k + 3) * (x - before)
        yield x


def subgradient_method(p, power):
    x = np.zeros(40)
    for k in range(1, 10**6):
        slope = (p.A @ x - p.b) @ p.A + p.lam * NORM.subgradient(x)
        x = x - slope / length(p.A, 2) ** 2 / k**power
        yield x


def admm(p, rho):
    inverse, x, y = np.linalg.inv(p.A.T @ p.A + rho * np.eye(40)), np.zeros(40), np.zeros(40)
    while True:
        v = inverse @ (p.b @ p.A + rho * (x - y)) + y
        y = ball(v, p.lam / rho)
        yield (x := v - y)


RIGHT = {
    "Chambolle-Pock": chambolle_pock,
    "Chambolle-Pock, short primal steps": lambda p: chambolle_pock(p, balance=0.01),
    "Chambolle-Pock, short dual steps": lambda p: chambolle_pock(p, balance=100),
    "ISTA, short steps": lambda p: proximal_gradient(p, 0.01),
    "FISTA, short steps": lambda p: proximal_gradient(p, 0.001, momentum=True),
    "subgradient, 1/√k": lambda p: subgradient_method(p, 0.5),
    "subgradient, 1/k": lambda p: subgradient_method(p, 1),
    "ADMM, large rho": lambda p: admm(p, 300),
    "ADMM, small rho": lambda p: admm(p, 0.003),
    "Frank-Wolfe": frank_wolfe,
}
WRONG = {
    "Chambolle-Pock with a box": lambda p: chambolle_pock(p, box),
    "FISTA with a box": lambda p: proximal_gradient(p, project=box, momentum=True),
}


def regimes(name, count, seeds):
    found = Counter()
    for seed in seeds:
        p = planted(NORM, 40, 30, seed, constrained=name == "Frank-Wolfe")
        found[check_iterates(p, islice((RIGHT | WRONG)[name](p), count)).regime] += 1
    return found


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.slow
def test_a_slow_solver_is_not_called_wrong(name):
    for count in 100, 300:
        assert not {"stalled", "diverging"} & set(regimes(name, count, range(3)))


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_solver_is_seen_to_stall_and_a_short_run_is_not_judged(name):
    assert regimes(name, 1000, range(3)) == {"stalled": 3}
    assert regimes(name, 20, range(3)) == {"unknown": 3}


if __name__ == "__main__":  # the table in docs/verifying.md
    for name in RIGHT | WRONG:
        print(
            name, *(dict(regimes(name, n, range(10, 20))) for n in (40, 100, 300, 1000)), sep=" | "
        )
