"""The multipliers of the latent group norm, against planted answers and duality."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from cvxnorms.errors import AccuracyError
from cvxnorms.norms.groups import variational
from cvxnorms.norms.groups.variational import prox_multipliers, value_multipliers

HAIRS = [0, 1e-6, 1e-8, 1e-10, 1e-12, 1e-14]


def incidence(groups):
    rows, indptr = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    return sparse.csc_array((np.ones(len(rows)), rows, indptr))


def ragged(rng, n, count):
    groups = [rng.choice(n, rng.integers(1, min(n, 8) + 1), replace=False) for _ in range(count)]
    return groups + [[i] for i in np.setdiff1d(np.arange(n), np.concatenate(groups))]


FAMILIES = {
    "disjoint": lambda rng, n: np.array_split(rng.permutation(n), n // 2),
    "ragged": lambda rng, n: ragged(rng, n, n),
    "repeated": lambda rng, n: 2 * ragged(rng, n, n // 2),
    "nested": lambda rng, n: [np.arange(i + 1) for i in range(min(n, 110))],
    "singletons": lambda rng, n: [[i] for i in range(n)] + ragged(rng, n, n // 3),
    "cycle": lambda rng, n: [[i, (i + 1) % n] for i in range(n)],
    "windows": lambda rng, n: [np.arange(i, i + 3) for i in range(n - 2)],
    "star": lambda rng, n: [[0, i] for i in range(1, n)],
    "edges": lambda rng, n: list(combinations(range(min(n, 20)), 2)),
    "triples": lambda rng, n: list(combinations(range(min(n, 7)), 3)),
}
CHAIN = incidence([[0, 1], [1, 2]])


@pytest.fixture(params=FAMILIES)
def structures(request):
    """Twenty small structures and one for the sparse solvers, each with a random generator."""
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(3, 12, 20), 300]
    return [(rng, incidence(FAMILIES[request.param](rng, n))) for n in sizes]


def spread(rng, decades, size):
    return 10 ** rng.uniform(-decades, decades, size)


def plant(rng, B, offset, decades):
    """Return a, w and the optimal u and mu, with groups at or a hair from entering."""
    n, m = B.shape
    hair = rng.choice(HAIRS)
    mu = spread(rng, rng.choice([0, 1, 8]), m) * rng.choice([0, 1, 1, hair], m)
    mu[0] = 1
    mu *= rng.choice([1, 1, 1e-9, 1e18])
    u = spread(rng, decades, n) * (rng.random(n) < 0.9) * (offset + B @ mu > 0)
    u[B.indices[0]] = 1
    w = np.sqrt(B.T @ u**2)
    mu[w == 0], w[w == 0] = 0, 1
    w *= np.where(mu > 0, 1, 1 + rng.choice([0, hair, 0.1, 1e3], m))
    a = u * (offset + B @ mu)
    top = a.max()
    return (a / top, w / top, u / top, mu) if offset else (a / top, w, u, mu / top)


def bounds(a, B, w, mu):
    """Weak duality: these bracket the norm for any mu that covers the support of a."""
    u = np.divide(a, B @ mu, out=np.zeros(len(a)), where=a > 0)
    norms = np.sqrt(B.T @ u**2)
    return u @ a / (norms / w).max(), (w * mu) @ norms


def test_prox_matches_planted_answers(structures):
    for rng, B in structures:
        a, w, u, _ = plant(rng, B, 1, decades=rng.choice([0, 1]))
        mu = prox_multipliers(a, B, w)
        assert_allclose(a / (1 + B @ mu), u, rtol=0, atol=1e-12)
        assert not mu[np.sqrt(B.T @ u**2) < w * (1 - 1e-9)].any()


def test_prox_is_optimal_on_widely_spread_data(structures):
    # Here rounding the planted weights can itself move the answer, so check the conditions.
    for rng, B in structures:
        a, w, _, _ = plant(rng, B, 1, decades=6)
        mu = prox_multipliers(a, B, w)
        ratios = np.sqrt(B.T @ (a / (1 + B @ mu)) ** 2) / w
        assert mu.min() >= 0
        assert ratios.max() <= 1 + 1e-13
        assert_allclose(ratios[mu > 0], 1, rtol=1e-13)


def test_value_matches_planted_answers(structures):
    for rng, B in structures:
        a, w, u, _ = plant(rng, B, 0, decades=rng.choice([0, 1, 6]))
        mu = value_multipliers(a, B, w)
        assert mu.min() >= 0
        assert_allclose(bounds(a, B, w, mu), u @ a, rtol=1e-11)


@pytest.mark.parametrize("tol", [1e-7, 1e-11])
def test_value_of_a_solver_output(structures, tol):
    for rng, B in structures[-5:]:
        n, m = B.shape
        a = rng.random(n) * (B @ (rng.random(m) < 0.2) > 0) + 10 ** rng.uniform(-10, -5, n)
        w = spread(rng, rng.choice([0, 6]), m)
        a /= a.max()
        lower, upper = bounds(a, B, w, value_multipliers(a, B, w, tol))
        assert upper - lower <= tol * upper


def test_known_values():
    a = np.array([3.0, 4.0, 3.0]) / 4
    d = CHAIN @ prox_multipliers(a, CHAIN, np.full(2, 1 / 4))
    assert_allclose(4 * a * d / (1 + d), [2.20698094, 3.39080318, 2.20698094], atol=1e-8)

    mu = value_multipliers(np.array([0.75, 1, 0]), CHAIN, np.ones(2))
    assert_allclose(mu, [1.25, 0], rtol=1e-11, atol=0)

    a, w = np.array([1 / 3, 1, 1, 0]), np.array([1e-6, 1e-6, 1e6])
    B = incidence([[0, 1], [1, 2], [2, 3]])
    assert_allclose(bounds(a, B, w, value_multipliers(a, B, w)), 5e-6 / 3, rtol=1e-11)


@pytest.mark.parametrize("hair", HAIRS)
def test_prox_around_the_step_where_it_vanishes(hair):
    a, step = np.array([0.75, 1, 0.75]), np.full(2, 1.25)
    assert not prox_multipliers(a, CHAIN, step * (1 + hair)).any()
    # To first order, hair = (0.75² mu + 1² · 2 mu) / 1.25² for both groups.
    mu = prox_multipliers(a, CHAIN, step * (1 - hair))
    assert_allclose(mu, hair * 25 / 41, rtol=1e-5, atol=2e-15)


@pytest.mark.parametrize("threshold", [1e-300, 1e-18, 1e18, 1e300])
def test_extreme_thresholds(threshold):
    a = np.array([0.5, 1, 1e-300])
    d = CHAIN @ prox_multipliers(a, CHAIN, np.full(2, threshold))
    assert_allclose(a * d / (1 + d), a * (threshold < 1), rtol=0, atol=1e-15)


def test_zero_and_tiny_entries():
    w = np.ones(2)
    assert not value_multipliers(np.zeros(3), CHAIN, w).any()
    assert not prox_multipliers(np.zeros(3), CHAIN, w).any()
    a = np.array([0.75, 1, 1e-300])
    assert_allclose(bounds(a, CHAIN, w, value_multipliers(a, CHAIN, w)), 1.25, rtol=1e-11)


def test_many_tied_groups_sharing_a_feature():
    m = 20_000
    B = incidence([[0, i + 1] for i in range(m)])
    u, mu = np.r_[0.6, np.full(m, 0.8)] / m, np.full(m, 0.7)
    assert_allclose(prox_multipliers(u * (1 + B @ mu), B, np.full(m, 1 / m)), mu, rtol=1e-11)


def test_a_prox_that_does_not_converge_is_refused(monkeypatch):
    monkeypatch.setattr(variational, "STEP_FRACTIONS", [1e-9, 1e-9])
    a, w = np.array([0.75, 1, 0.5]), np.full(2, 0.25)
    with pytest.raises(AccuracyError, match="optimality conditions"):
        prox_multipliers(a, CHAIN, w)
    assert (CHAIN @ value_multipliers(a, CHAIN, w) > 0).all()
