"""Building and compiling models, and the choice of conic form for Ω_K."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks import models
from benchmarks.problems import Penalty, atom, least_squares, overlapping, plain
from benchmarks.tables import Comparison, Duels, Run, Table, megabytes, race, time_of
from benchmarks.timing import Side, measure
from cvxnorms.arrays import Array

TEXT = """\
Each problem is denoising, with Clarabel. The Ω_K rows include the solve, and couple all pairs of
columns."""
GROWTH = """\
Our own time to compile, at one size and at about a tenth of it."""
SHAPES = (2000, 2), (1000, 4), (100, 10), (40, 20), (10, 20), (5, 40)
Model = tuple[Penalty, Array]


def report(run: Run) -> None:
    rows = {
        "compile 2,500 ragged overlapping groups": _ragged,
        "Ω_K 350×6": partial(_orthogonal, (350, 6), ["SDP form"]),
        **{f"Ω_K {n}×{p}": partial(_orthogonal, (n, p), _likely_first(n, p)) for n, p in SHAPES},
    }
    with Duels(run, "Compiling", TEXT) as duels:
        for name, compare in rows.items():
            if run.wants(name):
                duels.duel(name, compare(run.rng(name)))

    sizes = {
        "compile 100,000 groups": partial(_groups, cn.group_norm),
        "compile 100,000 latent groups": partial(_groups, cn.latent_group_norm),
        "compile 10,395 PSD blocks": _blocks,
    }
    with Table("Growth", GROWTH, ("Case", "Ours", "Memory", "At a tenth")) as table:
        for name, build in sizes.items():
            if run.wants(name):
                large, small = (measure(_compiling("ours", *m), 20) for m in build(run.rng(name)))
                table.add(name, time_of(large), megabytes(large.memory), time_of(small))


def _compiling(name: str, penalty: Penalty, y: Array, check: bool = False) -> Side:
    def compiled() -> tuple[cp.Problem, Any]:
        problem = least_squares(penalty, 1.0, y)
        return problem, problem.get_problem_data(cp.CLARABEL, solver_opts={})

    def optimum(result: tuple[cp.Problem, Any]) -> float | None:
        problem, (data, chain, inverse) = result
        return chain.invert(chain.solve_via_data(problem, data), inverse).opt_val if check else None

    return Side(name, compiled, finish=optimum)


def _ragged(rng: np.random.Generator) -> Comparison:
    groups, y = overlapping(rng, 2500), 2 * rng.normal(size=12_500)
    ours = _compiling("ours", atom(cn.group_norm, groups), y, check=True)
    loop = _compiling(
        "one `cp.norm` to a group", partial(models.group_loop, groups=groups), y, True
    )
    return race(ours, [loop], 1e-6, limit=30)


def _likely_first(n: int, p: int) -> list[str]:
    return ["SOCP form", "SDP form"] if n > 2 * p else ["SDP form", "SOCP form"]


def _orthogonal(shape: tuple[int, int], forms: list[str], rng: np.random.Generator) -> Comparison:
    Y, K = rng.normal(size=shape), cn.orthogonality_weights(shape[1])

    def socp(X: cp.Expression) -> models.Model:
        parts, constraints = models.orthogonality_pairs(X, K)
        return cp.sum_squares(parts), constraints

    def side(name: str, penalty: Penalty) -> Side:
        return Side(name, lambda: plain(least_squares(penalty, 0.5 / shape[1], Y)))

    written = {"SOCP form": socp, "SDP form": partial(models.orthogonality_sdp, K=K)}
    ours = side("ours", atom(cn.orthogonality_penalty, K))
    return race(ours, [side(name, written[name]) for name in forms], 1e-6, limit=20)


def _groups(function: Any, rng: np.random.Generator) -> list[Model]:
    return [(atom(function, overlapping(rng, n)), rng.normal(size=5 * n)) for n in (10**5, 10**4)]


def _blocks(rng: np.random.Generator) -> list[Model]:
    return [(atom(cn.kq_trace_norm, 2, 2), rng.normal(size=size)) for size in [(22, 10), (15, 5)]]
