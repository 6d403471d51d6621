"""The first few hard programs, and proof that their check can fail."""

import math
from dataclasses import replace
from functools import cache

import cvxpy as cp
import hard_programs
import numpy as np
import pytest
from references import PLANTED, FalseClaim, check, prox

import cvxnorms as cn

SEEDS = range(5 * len(hard_programs.KINDS))
verdict_on = cache(hard_programs.verdict_on)


@pytest.mark.parametrize("seed", SEEDS, ids=lambda s: f"{s}-{hard_programs.kind_of(s).__name__}")
@pytest.mark.slow
def test_no_claim_is_false_and_nothing_is_raised(seed):
    verdict, reason = verdict_on(seed)
    assert verdict in ("certified", "uncertified"), reason


@pytest.mark.slow
def test_nearly_all_are_certified():
    assert np.mean([verdict_on(seed)[0] == "certified" for seed in SEEDS]) >= 0.97


@pytest.mark.parametrize(
    "lie",
    [
        lambda result: {"lower": result.value * (1 + 1e-12)},
        lambda result: {"upper": result.value * (1 - 1e-12)},
        lambda result: {"lower": math.nan},
        lambda result: {"value": result.value * (1 + 1e-5)},
        lambda result: {"status": cp.INFEASIBLE},
        lambda result: {"status": cp.UNBOUNDED},
    ],
)
def test_the_check_catches_a_lie(lie, monkeypatch):
    planted = PLANTED["group"](np.random.default_rng(0))
    known = prox(planted, cp.Variable(planted.u.shape))
    result = replace(cn.solve(cp.Problem(known.objective)), value=known.optimum)
    monkeypatch.setattr(cn, "solve", lambda problem: result)
    assert check(known) == cp.OPTIMAL
    monkeypatch.setattr(cn, "solve", lambda problem: replace(result, **lie(result)))
    with pytest.raises(FalseClaim):
        check(known)


def test_a_program_on_which_no_solver_has_a_point_until_it_is_whitened():
    assert hard_programs.verdict_on(3035) == ("certified", cp.OPTIMAL)
