"""The conic route: its presolve, its finish on overlapping groups, and its solvers' mishaps."""

import os
import signal
from functools import cache
from types import SimpleNamespace

import clarabel
import cvxpy as cp
import numpy as np
import pytest
import scs
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_image

import cvxnorms as cn
from cvxnorms.conic import backends, newton


@pytest.fixture
def runs(monkeypatch):
    """Each run of Clarabel: its settings, the shape of A, and the solver itself."""
    found, real = [], clarabel.DefaultSolver

    def recorded(P, q, A, b, cones, settings):
        solver = real(P, q, A, b, cones, settings)
        found.append(SimpleNamespace(settings=settings, shape=A.shape, solver=solver))
        return solver

    monkeypatch.setattr(clarabel, "DefaultSolver", recorded)
    return found


def shrinkage():
    """Its minimiser is (2.4, 3.2), and its optimum 4.5."""
    x = cp.Variable(2)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 4]) / 2 + cp.norm(x)))


EXTRAS = {
    "l1": lambda w: (3 * cp.norm1(w), []),
    "weighted l1": lambda w: (cp.norm1(cp.multiply(np.linspace(2, 4, w.size), w)), []),
    "hinge": lambda w: (3 * cp.sum(cp.pos(w)) + 4 * cp.sum(cp.neg(w)), []),
    "l1 ball": lambda w: (0, [cp.norm1(w) <= 3]),
    "sign": lambda w: (0, [w >= 0]),
    "box": lambda w: (0, [w >= 0, w <= 5]),
    "l1 and sign": lambda w: (3 * cp.norm1(w), [w >= 0]),
}


@pytest.mark.parametrize("extra", EXTRAS)
def test_separable_terms_keep_the_working_set_small(extra):
    # Noise that the extra term absorbs, and that would otherwise let every group in.
    groups, v = cn.Groups.windows(402, 4, 2), -np.random.default_rng(0).uniform(1, 2, 402)
    v[100:104] = 6, 7, 8, 9
    w = cp.Variable(402)
    term, constraints = EXTRAS[extra](w)
    objective = cp.sum_squares(w - v) / 2 + cn.latent_group_norm(w, groups) + term
    problem = cp.Problem(cp.Minimize(objective), constraints)
    written_out = problem.solve(cp.CLARABEL), w.value
    result = cn.solve(problem, solver="CLARABEL")
    assert result.status == cp.OPTIMAL
    assert max(entry[-1] for entry in result.history) <= 10
    assert result.value == pytest.approx(written_out[0], rel=1e-7)
    assert w.value == pytest.approx(written_out[1], abs=1e-3)
    assert list(np.flatnonzero(w.value)) == list(np.flatnonzero(written_out[1] > 1e-2))


def overlapping(name):
    """Groups, and a point whose prox has zeros and entries of every size."""
    rng = np.random.default_rng(0)
    if name == "windows":
        return sliding_window_view(np.arange(2000), 5), rng.normal(size=2000)
    image = rng.normal(size=(32, 32))
    image[8:16, 8:16] += 2
    pixels = np.arange(image.size).reshape(image.shape)
    return sliding_window_view(pixels, (3, 3)).reshape(-1, 9), image.ravel()


@pytest.mark.parametrize("name", ["windows", "patches"])
def test_overlapping_groups_take_one_solve_and_no_pivoting(name, runs, monkeypatch):
    monkeypatch.delattr(newton, "splu")
    members, v = overlapping(name)
    norm, x = cn.GroupNorm(members.tolist()), cp.Variable(v.size)
    prox = norm.prox(v, 0.5)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + norm(x) / 2))
    result = cn.solve(problem, solver="CLARABEL")
    assert (result.status, len(runs)) == (cp.OPTIMAL, 2)
    assert prox == pytest.approx(x.value, abs=1e-10)
    assert 0.3 < np.mean(x.value == 0) <= np.mean(prox == 0) < 0.9

    # Stationarity, from the definition, at every entry that is not 0, however small it is.
    lengths = np.linalg.norm(x.value[members], axis=1)
    pulls = np.bincount(
        members.ravel(), np.repeat(0.5 / np.where(lengths, lengths, np.inf), members.shape[1])
    )
    alive = x.value != 0
    assert (x.value * (1 + pulls))[alive] == pytest.approx(v[alive], rel=1e-9)
    plain = cp.sum_squares(x - v) / 2 + cp.sum(cp.norm(x[members], axis=1)) / 2
    assert result.value == pytest.approx(
        cp.Problem(cp.Minimize(plain)).solve(cp.CLARABEL), rel=1e-7
    )


def test_many_overlapping_groups_at_a_tie_have_exact_zeros():
    # Each block is at its threshold, and the windows that straddle two blocks hold only zeros.
    v = np.tile([3.0, 4.0, 0.0, 0.0], 150)
    v[:2] = 6, 8
    starts = np.arange(0, 600, 4)
    groups = [*(starts[:, None] + [0, 1, 2]).tolist(), *(starts[:, None] + [2, 3]).tolist()]
    x = cp.Variable(600)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + 5 * cn.group_norm(x, groups)))
    assert cn.solve(problem, solver="CLARABEL").status == cp.OPTIMAL
    assert x.value[:2] == pytest.approx([3, 4], rel=1e-12)
    assert not x.value[2:].any()


@pytest.mark.parametrize("side", [46, 66, 90])
def test_a_large_semidefinite_cone_is_certified(side):
    rng = np.random.default_rng(side)
    basis = np.linalg.qr(rng.normal(size=(side, side)))[0]
    values = np.append([3.0, 2.0, 1.0], -rng.uniform(1, 2, side - 3))
    target, X = basis * values @ basis.T, cp.Variable((side, side), PSD=True)
    result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(X - (target + target.T) / 2))))
    assert result.status == cp.OPTIMAL
    assert result.value == pytest.approx(np.sum(values[3:] ** 2), rel=1e-8)
    assert np.abs(X.value - basis * values.clip(0) @ basis.T).max() < 1e-8


def test_a_panic_of_clarabel_leads_to_the_next_attempt(monkeypatch):
    class PanicException(BaseException):
        pass

    def panic_once(*_):
        monkeypatch.undo()
        raise PanicException

    monkeypatch.setattr(clarabel, "DefaultSolver", panic_once)
    result = cn.solve(shrinkage(), solver="CLARABEL")
    assert clarabel.DefaultSolver is not panic_once
    assert (result.status, result.value) == (cp.OPTIMAL, pytest.approx(4.5, rel=1e-12))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_ctrl_c_stops_clarabel_before_it_ends(runs, monkeypatch):
    real = backends._watched

    def interrupted(solver):
        # The timer counts this process's own work, of which the solve has a hundred times more.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.002)
        return real(solver)

    monkeypatch.setattr(backends, "_watched", interrupted)
    x, v = cp.Variable(20_000), np.random.default_rng(0).normal(size=20_000)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) + cp.norm1(cp.diff(x))))
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cn.solve(problem, solver="CLARABEL")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    (run,) = runs
    assert run.solver.get_info().status == clarabel.SolverStatus.CallbackTerminated


def test_no_second_solve_starts_after_the_time_limit(runs):
    members, v = overlapping("patches")
    x = cp.Variable(v.size)
    penalty = cn.group_norm(x, members.tolist()) / 2
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + penalty))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "cvxnorms.budget.Budget.elapsed", property(lambda budget: 100.0 * (budget._limit == 50))
        )
        with pytest.warns(cn.AccuracyWarning):
            result = cn.solve(problem, solver="CLARABEL", time_limit=50, progress=False)
    (run,) = runs
    assert run.solver.get_info().iterations <= 1
    assert result.status == cp.USER_LIMIT
    assert problem.objective.value <= result.upper * (1 + 1e-12) < np.inf
    assert result.lower <= cn.solve(problem).value <= result.upper


def test_scs_is_not_given_the_linear_solver_that_prints(monkeypatch, capfd):
    chosen, real = [], scs.SCS

    def recorded(*data, **options):
        chosen.append(scs.LinearSolver(options["linear_solver"]))
        return real(*data, **options)

    monkeypatch.setattr(scs, "SCS", recorded)
    assert cn.solve(shrinkage(), solver="SCS").status == cp.OPTIMAL
    assert set(chosen) == {scs.LinearSolver.QDLDL}
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_solves_without_its_parents_threads(runs):
    cn.solve(shrinkage(), solver="CLARABEL")
    if not (child := os.fork()):
        passed = False
        try:
            signal.alarm(60)
            value = cn.solve(shrinkage(), solver="CLARABEL").value
            passed = value == pytest.approx(4.5) and runs[-1].settings.max_threads == 1
        finally:
            os._exit(int(not passed))
    assert os.waitpid(child, 0)[1] == 0


def test_bounds_many_decades_apart_are_each_met_exactly():
    x, slopes = cp.Variable(5), np.array([200, 5000, -4000, 0.09, 0])
    low, high = np.array([1e-11, 0, -1e-16, 1e-9, 2]), np.array([1e6, 1e20, 1e12, 1, 3])
    objective = cp.Minimize(cp.square(x[0]) - slopes @ x)
    assert cn.solve(cp.Problem(objective, [low <= x, x <= high])).status == cp.OPTIMAL
    assert x.value == pytest.approx([100, 1e20, -1e-16, 1, 2], rel=1e-14, abs=0)


@pytest.mark.parametrize(("low", "high"), [(0, 100), (-0.01, 0.2)])
@pytest.mark.parametrize("name", ["windows", "patches"])
@pytest.mark.slow
def test_overlapping_groups_in_a_box_take_one_solve(name, low, high, runs):
    members, v = overlapping(name)
    x = cp.Variable(v.size)
    loss, box = cp.sum_squares(x - v) / 2, [low <= x, x <= high]
    problem = cp.Problem(cp.Minimize(loss + 0.45 * cn.group_norm(x, members.tolist())), box)
    result = cn.solve(problem, solver="CLARABEL")
    assert (result.status, len(runs)) == (cp.OPTIMAL, 1)
    assert low <= x.value.min() < x.value.max() <= high
    plain = cp.Problem(cp.Minimize(loss + 0.45 * cp.sum(cp.norm(x[members], axis=1))), box)
    assert result.value == pytest.approx(plain.solve(cp.CLARABEL), rel=1e-7)


@pytest.mark.parametrize("name", ["windows", "patches"])
def test_overlapping_groups_with_an_l1_norm_take_one_solve(name, runs):
    members, v = overlapping(name)
    norm, x = cn.GroupNorm(members.tolist()), cp.Variable(v.size)
    objective = cp.sum_squares(x - v) / 2 + 0.4 * norm(x) + 0.1 * cp.norm1(x)
    result = cn.solve(cp.Problem(cp.Minimize(objective)), solver="CLARABEL")
    assert (result.status, len(runs)) == (cp.OPTIMAL, 1)
    # The prox of this sum is the groups' prox after a soft threshold (Yuan, Liu & Ye 2011).
    assert x.value == pytest.approx(norm.prox(v - v.clip(-0.1, 0.1), 0.4), abs=1e-10)


@cache
def photograph():
    """Patches, a real image with many pixels at exactly 0, a step, and its prox at that step."""
    image = load_sample_image("china.jpg").mean(axis=2)[150:182, 200:232] / 255
    norm, v = cn.GroupNorm(cn.Groups.patches(image.shape, 3)), (image - np.median(image)).ravel()
    return norm, v, 0.04, norm.prox(v, 0.04)


def test_the_ball_and_the_square_of_overlapping_groups_take_one_solve(runs):
    norm, v, step, prox = photograph()
    size, before = norm.value(prox), len(runs)
    assert norm.project(v, size) == pytest.approx(prox, abs=1e-11)
    assert norm.prox_squared(v, step / 2 / size) == pytest.approx(prox, abs=1e-11)
    assert np.array_equal(norm.project(prox, 2 * size), prox)  # which needs none
    assert len(runs) == before + 2


# By Lagrange's conditions each of these has the minimiser of ½‖r‖² + t·f, where r = x − v. At that
# point f is F and ‖r‖ is R.
SAME_MINIMISER = {
    "ball": lambda r, f, t, F, R: (cp.sum_squares(r), [f <= F]),
    "square": lambda r, f, t, F, R: (cp.sum_squares(r) + t / F * cp.square(f), []),
    "root loss": lambda r, f, t, F, R: (cp.norm(r) + t / R * f, []),
    "bounded residual": lambda r, f, t, F, R: (f, [cp.norm(r) <= R]),
    "bounded squares": lambda r, f, t, F, R: (f, [cp.sum_squares(r) <= R**2]),
    "slack ball": lambda r, f, t, F, R: (cp.sum_squares(r) + 2 * t * f, [cp.norm(r) <= 9 * R]),
    "slack row": lambda r, f, t, F, R: (cp.sum_squares(r), [f <= F, cp.sum(r) <= 1e4]),
}


@pytest.mark.parametrize("name", SAME_MINIMISER)
def test_every_way_to_state_a_denoising_takes_one_solve(name, runs):
    norm, v, step, prox = photograph()
    x, sizes, before = cp.Variable(v.size), (norm.value(prox), np.linalg.norm(prox - v)), len(runs)
    objective, constraints = SAME_MINIMISER[name](x - v, norm(x), step, *sizes)
    result = cn.solve(cp.Problem(cp.Minimize(objective), constraints), solver="CLARABEL")
    assert (result.status, len(runs)) == (cp.OPTIMAL, before + 1)
    assert x.value == pytest.approx(prox, abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["sign", "l1"])
def test_a_ball_with_signs_or_an_l1_norm_takes_one_solve(extra, runs):
    norm, v, step, _ = photograph()
    x = cp.Variable(v.size)
    # Either one only changes the input of the groups' prox. A pixel at 0 ties with its sign.
    if extra == "sign":
        prox = norm.prox(v.clip(0), step)
        constraints = [norm(x) <= norm.value(prox), x >= 0]
    else:
        prox = norm.prox(v - v.clip(-step, step), step)
        constraints = [norm(x) + cp.norm1(x) <= norm.value(prox) + np.abs(prox).sum()]
    before, problem = len(runs), cp.Problem(cp.Minimize(cp.sum_squares(x - v)), constraints)
    assert (cn.solve(problem, solver="CLARABEL").status, len(runs)) == (cp.OPTIMAL, before + 1)
    assert x.value == pytest.approx(prox, abs=1e-10)


# Each loss, and its gradient.
CURVED_LOSSES = {
    "logistic": (cp.logistic, lambda x: 1 / (1 + np.exp(-x))),
    "poisson": (cp.exp, np.exp),
    "power": (lambda x: cp.power(x + 2, 1.5, approx=False), lambda x: 1.5 * np.sqrt(x + 2)),
}


@pytest.mark.parametrize("name", CURVED_LOSSES)
def test_a_curved_loss_with_overlapping_groups_takes_two_solves_at_most(name, runs):
    norm, v, step, prox = photograph()
    x, (loss, gradient), before = cp.Variable(v.size), CURVED_LOSSES[name], len(runs)
    # The tilt gives the loss the gradient that ½‖x − v‖² has at the prox.
    objective = cp.sum(loss(x)) - (gradient(prox) + v - prox) @ x + step * norm(x)
    assert cn.solve(cp.Problem(cp.Minimize(objective)), solver="CLARABEL").status == cp.OPTIMAL
    assert len(runs) <= before + 2
    assert x.value == pytest.approx(prox, abs=1e-10)
