"""What the norms do when their first method fails, or their time runs out."""

import numpy as np
import pytest
from cases import BoxNorm, K

import cvxnorms as cn
from cvxnorms import budget
from cvxnorms.norms import base
from cvxnorms.norms.columns import orthogonality
from cvxnorms.norms.oracle import norm as oracle_norm
from cvxnorms.solving import operators
from cvxnorms.solving.outcome import FAILED, Outcome

V = np.array([3.0, -2.0, 1.0, 0.5])
TWO_SUPPORT = BoxNorm(0, 1, 2)


def test_an_uncertified_prox_is_refused_unless_the_dual_norm_settles_it(monkeypatch):
    minimise = operators.minimise

    def failing(master, budget, goal, *rest):
        failed = goal == operators.PROX_GOAL
        return Outcome(FAILED) if failed else minimise(master, budget, goal, *rest)

    monkeypatch.setattr(operators, "minimise", failing)
    with pytest.raises(cn.AccuracyError, match="no solver did"):
        TWO_SUPPORT.prox(V, 1)
    assert not TWO_SUPPORT.prox(V, 4).any()
    t = 13**0.5 * (1 - 5e-9)
    np.testing.assert_allclose(TWO_SUPPORT.prox(V, t), 5e-9 * V * [1, 1, 0, 0], atol=1e-9)


def test_an_uncertified_projection_is_found_from_the_prox(monkeypatch):
    def only_prox(norm, v, penalty, budget):
        if not penalty.linear:
            raise cn.AccuracyError("No solver.")
        return operators.conic_prox(norm, v, penalty, budget)

    monkeypatch.setattr(base, "conic_prox", only_prox)
    exact = cn.KSupportNorm(2)
    np.testing.assert_allclose(TWO_SUPPORT.project(V, 2), exact.project(V, 2), atol=1e-8)
    np.testing.assert_allclose(TWO_SUPPORT.prox_squared(V, 1), exact.prox_squared(V, 1), atol=1e-8)


@pytest.mark.parametrize("member", ["prox", "prox_squared", "project"])
def test_a_large_k_takes_the_conic_form(member, monkeypatch):
    f, X = cn.OrthogonalityNorm(K), np.random.default_rng(0).normal(size=(5, 3))
    direct, dual = getattr(f, member)(X, 0.5), f.dual.value(X)
    monkeypatch.setattr(orthogonality, "MAX_PAIRS", 0)
    monkeypatch.delattr(orthogonality, "balanced_minimiser")
    np.testing.assert_allclose(getattr(f, member)(X, 0.5), direct, atol=1e-8)
    assert f.dual.value(X) == pytest.approx(dual, rel=1e-8)


@pytest.mark.parametrize("failures", [1, 2, 3, 99])
def test_the_oracle_restarts_when_newtons_method_fails(failures, monkeypatch):
    steps, calls = oracle_norm.newton_steps, []

    def failing(*arguments):
        calls.append(arguments)
        return steps(*arguments) if len(calls) > failures else iter(())

    monkeypatch.setattr(oracle_norm, "newton_steps", failing)
    f = cn.AtomicNorm.from_oracle(lambda u: u / np.linalg.norm(u))
    if failures == 99:
        with pytest.raises(cn.AccuracyError, match="Could not certify"):
            f.prox([3, 4])
    else:
        np.testing.assert_allclose(f.prox([3, 4]), [2.4, 3.2], atol=1e-8)
        assert len(calls) > failures


X = np.random.default_rng(0).normal(size=(4, 3))
LATENT = cn.LatentGroupNorm([[0, 1], [1, 2], [2, 3]])
ITERATIVE = [
    (TWO_SUPPORT, V, ["value", "prox", "prox_squared", "project"]),
    (TWO_SUPPORT.dual, V, ["value", "prox", "prox_squared", "project"]),
    (LATENT, V, ["value", "prox", "prox_squared", "project"]),
    (cn.KQTraceNorm(2, 2), X, ["value", "prox", "prox_squared", "project"]),
    (cn.AtomicNorm.from_oracle(np.sign), V, ["value", "prox", "prox_squared", "project"]),
    (cn.GroupNorm([[0, 1], [1, 2, 3]]), V, ["prox", "prox_squared", "project"]),
    (cn.OrthogonalityNorm(K), X, ["prox", "prox_squared", "project"]),
    (cn.DisjointNorm([[3, 1, 0], [1, 3, 2], [0, 2, 3]]), np.ones((2, 3)), ["prox_squared"]),
    (cn.KSupportNorm(2), V, ["project"]),
]


@pytest.fixture
def slow_clock(monkeypatch):
    """Every reading of the budget's clock is a minute after the last."""
    readings = iter(range(0, 10**9, 60))
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": readings.__next__}))


@pytest.mark.usefixtures("slow_clock")
@pytest.mark.parametrize(
    ("f", "v", "member"), [(f, v, member) for f, v, members in ITERATIVE for member in members]
)
def test_a_time_limit_stops_a_solve_or_a_search(f, v, member):
    with pytest.raises(cn.AccuracyError, match="time_limit"):
        getattr(f, member)(v, time_limit=1)


def test_bounds_cut_short_are_true(request):
    value = LATENT.value(V)
    request.getfixturevalue("slow_clock")
    bounds = LATENT.bounds(V, time_limit=1)
    assert bounds.lower < value < bounds.upper
    np.testing.assert_allclose(bounds.upper_witness.rebuild(), V)


@pytest.mark.parametrize("member", ["value", "prox", "prox_squared", "project"])
def test_a_time_limit_is_checked_and_changes_no_result(member):
    operator = getattr(LATENT, member)
    np.testing.assert_array_equal(operator(V, time_limit=1000), operator(V))
    with pytest.raises(ValueError, match="time_limit must not be negative"):
        operator(V, time_limit=-1)
