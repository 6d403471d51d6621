"""Each law holds for a sound norm, and fails for one that is broken in its own way."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn
from cvxnorms.verify import LAWS, NotApplicable, check_norm


class Sound(cn.KSupportNorm):
    def __init__(self):
        super().__init__(2)


class HasEpsilon(Sound):
    def value(self, x):
        return super().value(x) + 1e-15 * np.any(x)


class NotConvex(Sound):
    def value(self, x):
        return float(np.sum(np.abs(x) ** 0.5) ** 2)


class LongSubgradient(Sound):
    def subgradient(self, x):
        return super().subgradient(x) + 5.0 * (x == 0) + 0.01 * np.roll(x, 1) * [1, -1, 1, -1, 1]


class WrongDual(Sound):
    def compute_dual_bounds(self, u, budget, tol):
        return super().compute_dual_bounds(u * 1.00001, budget, tol)


class EmptyWitness(Sound):
    def bounds(self, x, time_limit=None):
        return replace(super().bounds(x), lower_witness=np.zeros_like(x))


class WitnessOutsideTheBall(Sound):
    def bounds(self, x, time_limit=None):
        found = super().bounds(x)
        return replace(found, lower_witness=x * found.lower / (np.vdot(x, x) or 1))


class LongStep(Sound):
    def prox(self, v, t=1.0):
        return super().prox(v, t * 1.00001)


class ProxAlwaysZero(Sound):
    def prox(self, v, t=1.0):
        return 0 * v


class HalfSquare(Sound):
    def prox_squared(self, v, t=1.0):
        return super().prox_squared(v, t / 2)


class RadialProjection(Sound):
    def project(self, v, radius=1.0):
        return v * min(radius / self.value(v), 1)


class DropsATerm(Sound):
    def decompose(self, x):
        terms = super().decompose(x)
        return replace(terms, remainder=terms.remainder + 1e-5 * x)


class LongAtoms(Sound):
    def decompose(self, x):
        terms = super().decompose(x)
        return replace(terms, atoms=2 * np.asarray(terms.atoms), remainder=-x)


class OtherForm(Sound):
    def conic_form(self, x):
        return cp.norm1(x), []


class Skewed(cn.Norm):
    monotone = True

    def conic_form(self, x):
        return cp.norm2(x) + cp.abs(cp.sum(x)), []


class Overwrites(Sound):
    def prox_squared(self, v, t=1.0):
        v[:] = super().prox_squared(v, t)
        return v.copy()


class ReturnsItsInput(Sound):
    def project(self, v, radius=1.0):
        return v if self.value(v) <= radius else super().project(v, radius)


class ForgetsK(Sound):
    def __reduce__(self):
        return cn.KSupportNorm, (1,)


BROKEN = [
    ("homogeneity", HasEpsilon, "1e-12"),
    ("triangle_inequality", NotConvex, "exceeds"),
    ("hoelder", LongSubgradient, "subgradient"),
    ("hoelder", WrongDual, r"dual\(subgradient"),
    ("bounds", EmptyWitness, "lower_witness, x"),
    ("bounds", WitnessOutsideTheBall, r"dual\(lower_witness"),
    ("prox_optimality", LongStep, "at most"),
    ("prox_optimality", ProxAlwaysZero, "at most"),
    ("prox_squared", HalfSquare, "off by"),
    ("projection", RadialProjection, "off by"),
    ("decomposition", DropsATerm, "sum of the terms"),
    ("decomposition", LongAtoms, "remainder"),
    ("conic_form", OtherForm, "conic form"),
    ("atom", OtherForm, "plain solve"),
    ("monotonicity", Skewed, "other signs"),
    ("inputs_unchanged", Overwrites, "prox_squared overwrote"),
    ("inputs_unchanged", ReturnsItsInput, "project returned a view"),
    ("pickling", ForgetsK, "After pickling"),
]


@pytest.mark.parametrize(("law", "broken", "message"), BROKEN)
def test_a_law_fails_on_a_broken_norm(law, broken, message):
    with pytest.raises(AssertionError, match=message):
        LAWS[law](broken(), (5,), np.random.default_rng(0))


def test_every_law_is_shown_to_fail_and_to_hold():
    assert {law for law, _, _ in BROKEN} == set(LAWS)
    assert check_norm(Sound(), 5).passed == tuple(LAWS)


@pytest.mark.parametrize(
    "norm",
    [cn.GroupNorm([[0, 1], [2]], [0, 1]), cn.AtomicNorm([[1, 0, 0], [1, 2, 0]], symmetric=False)],
    ids=repr,
)
@pytest.mark.slow
def test_the_laws_hold_for_seminorms_and_one_sided_gauges(norm):
    check_norm(norm, 3).raise_if_failed()
    check_norm(norm.dual, 3).raise_if_failed()


def test_a_law_that_does_not_apply_is_not_counted_as_passed():
    class Local(cn.Norm):
        def conic_form(self, x):
            return cp.norm1(x), []

    report = check_norm(Local(), 2)
    assert report.ok
    assert set(report.not_applicable) == {"decomposition", "conic_form", "monotonicity", "pickling"}
    assert set(report.passed) == set(LAWS) - set(report.not_applicable)
    assert "not applicable, decomposition" in repr(report)
    with pytest.raises(NotApplicable):
        LAWS["decomposition"](Local(), (2,), np.random.default_rng(0))


def test_a_member_that_raises_fails_its_law():
    class Buggy(Sound):
        def decompose(self, x):
            return len(None)

    report = check_norm(Buggy(), 5)
    assert list(report.failed) == ["decomposition"]
    with pytest.raises(AssertionError, match="FAILED decomposition: It raised TypeError"):
        report.raise_if_failed()


class Largest(cn.Norm):
    def conic_form(self, x):
        return cp.max(x), []


class SkewWithTheProxOfL1(cn.Norm):
    def conic_form(self, x):
        return cp.sum(cp.pos(x)) + 2 * cp.sum(cp.neg(x)), []

    def prox(self, v, t=1):
        return np.sign(v) * np.maximum(np.abs(v) - t, 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("norm", [Largest(), SkewWithTheProxOfL1()], ids=repr)
@pytest.mark.slow
def test_a_fault_on_one_side_of_zero_is_found(norm, seed):
    assert not cn.verify.check_norm(norm, 3, seed).ok
