"""`cn.solve` on problems far too large to write out."""

import math
from collections.abc import Callable
from functools import partial

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks import models, p53
from benchmarks.problems import Penalty, atom, certified, least_squares, plain, sparse_atom
from benchmarks.tables import Comparison, Duels, Run, Table, megabytes, time_of
from benchmarks.timing import Answer, Side, Timing, measure
from cvxnorms.arrays import Array

TEXT = """\
End to end, with Clarabel for the hand-written models. The regressions are at λ_max/2. Denoising is
of three planted blocks in unit noise, with λ at 1.2 times the noise's dual norm and the blocks at
2 to 3 times λ."""
LARGEST = """\
The same denoising, with the default budget. The weak penalty is 0.78 times the noise's dual norm,
which is what notebook 5 tunes to, on the same matrix."""
STRONG, WEAK = 1.2, 0.78
SIZES = [(30, 5, False), (100, 5, False), (500, 5, False), (200, 7, False), (100, 8, False)]
SIZES += [(200, 10, False), (500, 6, True), (200, 9, True), (100, 10, True), (200, 10, True)]
WEAKLY = [(14, 4, False), (30, 5, False), (100, 5, False)]
# The hand-written models are stopped after this many seconds.
LIMIT = 30


def report(run: Run) -> None:
    with Duels(run, "Reach", TEXT) as duels:
        if run.wants(name := "p53, latent"):
            if data := p53.load():
                duels.duel(name, _regression(data))
            else:
                duels.notes.append(p53.MISSING)
        if run.wants(name := "200×8002, a chain of 1,000 groups"):
            duels.duel(name, _regression(_chain(run.rng(name))))
        if run.wants(name := "(3,3) denoising, 7×7"):
            penalty, given = partial(models.kq_loop, k=3, q=3), _planted(run.rng(name), 7, 3)
            loop = Side(
                "one `cp.normNuc` to a block", lambda: plain(least_squares(penalty, *given))
            )
            ours = _denoising(run.rng(name), 7, 3, certified)
            duels.duel(name, Comparison(ours, [measure(loop, LIMIT)], 1e-6))

    columns = "Case", "Blocks", "Ours", "Result", "Memory"
    with Table("The largest proofs", LARGEST, columns) as table:
        for n, k, psd, strength in [*((*s, STRONG) for s in SIZES), *((*s, WEAK) for s in WEAKLY)]:
            name = f"PSD form, p = {n}, k = {k}" if psd else f"({k},{k}) denoising, {n}×{n}"
            if run.wants(row := name + ", weak penalty" * (strength == WEAK)):
                ours = _denoising(run.rng(name), n, k, _bounded, psd, strength)
                blocks = f"{math.comb(n, k) ** (1 if psd else 2):.0e}"
                result = ours.answer.fault or ours.answer.note
                table.add(row, blocks, time_of(ours), result, megabytes(ours.memory))


def _regression(data: p53.Data) -> Comparison:
    lam = data.dual_norm(data.y) / 2
    model = partial(models.latent, groups=list(data.groups), weights=data.weights)
    ours = measure(Side("ours", lambda: certified(data.problem(lam))), LIMIT)
    written = Side("vectorised CVXPY", lambda: plain(least_squares(model, lam, data.y, data.X)))
    return Comparison(ours, [measure(written, LIMIT)], 1e-6)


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
    strength: float = STRONG,
) -> Timing:
    penalty: Penalty = atom(cn.sparse_psd_trace, k) if psd else atom(cn.kq_trace_norm, k, k)
    lam, Y = _planted(rng, n, k, psd)
    lam *= strength / STRONG
    return measure(Side("ours", lambda: solve(least_squares(penalty, lam, Y))), 60)


def _bounded(problem: cp.Problem) -> Answer:
    result = cn.solve(problem, progress=False)
    note = f"{result.status}, gap {result.gap:.1e}"
    fault = "" if 0 < result.lower <= result.upper < np.inf else f"no useful bounds: {note}"
    return Answer(result.value, note, fault)


def _planted(rng: np.random.Generator, n: int, k: int, psd: bool = False) -> tuple[float, Array]:
    noise = rng.normal(size=(n, n))
    noise = (noise + noise.T) / np.sqrt(2) if psd else noise
    lam = STRONG * _best_block(rng, noise, k, psd)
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
