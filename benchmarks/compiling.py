"""Building and compiling models, and the choice of conic form for Ω_K."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks import models
from benchmarks.problems import Penalty, atom, least_squares, overlapping, plain
from benchmarks.tables import Comparison, Duels, Run, Target, race
from benchmarks.timing import Side, measure
from cvxnorms.arrays import Array

TEXT = """\
Each problem is denoising, with Clarabel. The Ω_K rows include the solve, and couple all pairs of
columns. The last rows may take 15 times as long as a tenth of their size."""
SHAPES = (2000, 2), (1000, 4), (100, 10), (40, 20), (10, 20), (5, 40)
SCALING = Target(1 / 15, memory=1e9)


def report(run: Run) -> None:
    rows = {
        "compile 2,500 ragged overlapping groups": (_ragged, Target(100)),
        "Ω_K 350×6": (partial(_orthogonal, (350, 6), ["SDP form"]), Target(30)),
        **{
            f"Ω_K {n}×{p}": (partial(_orthogonal, (n, p), _likely_first(n, p)), Target(0.8))
            for n, p in SHAPES
        },
        "compile 100,000 groups": (partial(_groups, cn.group_norm), SCALING),
        "compile 100,000 latent groups": (partial(_groups, cn.latent_group_norm), SCALING),
        "compile 10,395 PSD blocks": (_blocks, SCALING),
    }
    with Duels("Compiling", TEXT) as table:
        for name, (compare, target) in rows.items():
            if run.wants(name):
                table.duel(name, compare(run.rng(name)), target)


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


def _scaling(large: tuple[Penalty, Array], small: tuple[Penalty, Array]) -> Comparison:
    tenth = measure(_compiling("a tenth of the size", *small), 20)
    return Comparison(measure(_compiling("ours", *large), 20), [tenth], 0)


def _groups(function: Any, rng: np.random.Generator) -> Comparison:
    return _scaling(
        *((atom(function, overlapping(rng, n)), rng.normal(size=5 * n)) for n in (10**5, 10**4))
    )


def _blocks(rng: np.random.Generator) -> Comparison:
    penalty = atom(cn.kq_trace_norm, 2, 2)
    return _scaling((penalty, rng.normal(size=(22, 10))), (penalty, rng.normal(size=(15, 5))))
