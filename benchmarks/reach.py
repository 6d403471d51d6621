"""`cn.solve` on problems far too large to write out."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks import models, p53
from benchmarks.problems import Penalty, atom, certified, least_squares, plain, sparse_atom
from benchmarks.tables import Comparison, Duels, Run, Table, Target, megabytes, time_of
from benchmarks.timing import Answer, Side, Timing, measure
from cvxnorms.arrays import Array

TEXT = """\
End to end, with Clarabel for the hand-written models. The regressions are at λ_max/2. Denoising is
of three planted blocks in unit noise, with λ at 1.2 times the noise's dual norm and the blocks at
2 to 3 times λ. The (5,5) rows must be proved optimal in less time than the 7×7 baseline takes."""
LARGEST = """\
The same denoising, with the default budget. A weaker penalty makes a proof harder. The target for
the last two is true bounds in a minute, under 2 GB."""
SIZES = [(500, 5, False), (200, 7, False), (100, 8, False), (500, 6, True), (200, 9, True)]
SIZES += [(100, 10, True), (200, 10, False), (200, 10, True)]


def report(run: Run) -> None:
    small = "(3,3) denoising, 7×7"

    @cache
    def enumerated() -> Timing:
        penalty, data = partial(models.kq_loop, k=3, q=3), _planted(run.rng(small), 7, 3)
        side = Side("one `cp.normNuc` to a block", lambda: plain(least_squares(penalty, *data)))
        return measure(side, 30)

    with Duels("Reach", TEXT) as table:
        if run.wants(name := "p53, latent"):
            if data := p53.load():
                table.duel(name, _regression(data, 10), Target(10))
            else:
                table.notes.append(p53.MISSING)
        if run.wants(name := "200×8002, a chain of 1,000 groups"):
            table.duel(name, _regression(_chain(run.rng(name)), 200), Target(200))
        if run.wants(small):
            ours = _denoising(run.rng(small), 7, 3, certified)
            table.duel(small, Comparison(ours, [enumerated()], 1e-6), Target(50))
        for n in 30, 100:
            if run.wants(name := f"(5,5) denoising, {n}×{n}"):
                ours = _denoising(run.rng(name), n, 5, certified)
                baseline = replace(enumerated(), name="the 7×7 baseline", answer=Answer(None))
                table.duel(name, Comparison(ours, [baseline], 0), Target(1))

    columns = "Case", "Blocks", "Ours", "Result", "Memory"
    with Table("The largest proofs", LARGEST, columns) as table:
        for n, k, psd in SIZES:
            name = f"PSD form, p = {n}, k = {k}" if psd else f"({k},{k}) denoising, {n}×{n}"
            if run.wants(name):
                ours = _denoising(run.rng(name), n, k, _bounded, psd)
                blocks = f"{math.comb(n, k) ** (1 if psd else 2):.0e}"
                result = ours.answer.fault or ours.answer.note
                table.add(name, blocks, time_of(ours), result, megabytes(ours.memory))


def _regression(data: p53.Data, target: float) -> Comparison:
    """The hand-written model is stopped once it is clear that the target is met."""
    lam = data.dual_norm(data.y) / 2
    model = partial(models.latent, groups=list(data.groups), weights=data.weights)
    ours = measure(Side("ours", lambda: certified(data.problem(lam))), 20)
    written = Side("vectorised CVXPY", lambda: plain(least_squares(model, lam, data.y, data.X)))
    limit = min(90, max(10, 1.25 * target * ours.seconds))
    return Comparison(ours, [measure(written, limit)], 1e-6)


def _chain(rng: np.random.Generator) -> p53.Data:
    """Groups of ten that overlap by two; the signal lies on two neighbours."""
    X = rng.normal(size=(200, 8002))
    y = X[:, 24:42] @ rng.normal(size=18) + rng.normal(size=200)
    return p53.Data(X, y, cn.Groups.windows(8002, size=10, step=8))


def _denoising(
    rng: np.random.Generator,
    n: int,
    k: int,
    solve: Callable[[cp.Problem], Answer],
    psd: bool = False,
) -> Timing:
    penalty: Penalty = atom(cn.sparse_psd_trace, k) if psd else atom(cn.kq_trace_norm, k, k)
    lam, Y = _planted(rng, n, k, psd)
    return measure(Side("ours", lambda: solve(least_squares(penalty, lam, Y))), 60)


def _bounded(problem: cp.Problem) -> Answer:
    result = cn.solve(problem, progress=False)
    note = f"{result.status}, gap {result.gap:.1e}"
    fault = "" if 0 < result.lower <= result.upper < np.inf else f"no useful bounds: {note}"
    return Answer(result.value, note, fault)


def _planted(rng: np.random.Generator, n: int, k: int, psd: bool = False) -> tuple[float, Array]:
    noise = rng.normal(size=(n, n))
    noise = (noise + noise.T) / np.sqrt(2) if psd else noise
    lam = 1.2 * _best_block(rng, noise, k, psd)
    return lam, noise + lam * sum(s * sparse_atom(rng, (n, n), k, psd) for s in (2, 2.5, 3))


def _best_block(rng: np.random.Generator, U: Array, k: int, psd: bool) -> float:
    """Nearly the dual norm of U, by truncated power iteration from many starts."""

    def truncated(V: Array) -> Array:
        V = np.where(np.abs(V) >= np.partition(np.abs(V), -k, axis=0)[-k], V, 0)
        return V / np.linalg.norm(V, axis=0)

    a = b = truncated(rng.normal(size=(len(U), 1000)))
    for _ in range(30):
        a = truncated(U @ b + psd * b)
        b = a if psd else truncated(U.T @ a)
    return float((a * (U @ b)).sum(axis=0).max())
