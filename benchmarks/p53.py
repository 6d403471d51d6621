"""The latent group lasso on the p53 data, beside solvers written for that one problem."""

import os
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks.problems import atom, certified, least_squares
from benchmarks.tables import Comparison, Duels, Run, Target
from benchmarks.timing import Answer, Side, measure
from cvxnorms.arrays import Array

GAP = 1e-8
MISSING = "p53 is skipped: set CVXNORMS_DATA to the folder that holds p53/."
TEXT = """\
50 cell lines, 4,301 genes and 308 overlapping pathways, to a relative gap of 1e-8. Our time
includes building and compiling the problem. celer and skglm are warm, are handed the duplicated
columns, and run at the loosest tolerance that reaches that gap. The goal is a speed-up of 2."""


class Data(NamedTuple):
    X: Array
    y: Array
    groups: cn.Groups

    @property
    def weights(self) -> Array:
        return np.sqrt(self.groups.sizes)

    def lengths(self, duplicated: Array) -> Array:
        return np.sqrt(np.bincount(self.groups.owner, duplicated**2))

    def dual_norm(self, residual: Array) -> float:
        return (self.lengths((self.X.T @ residual)[self.groups.indices]) / self.weights).max()

    def problem(self, lam: float) -> cp.Problem:
        return least_squares(atom(cn.latent_group_norm, self.groups, "sqrt"), lam, self.y, self.X)


def load() -> Data | None:
    """Logarithms of the expression levels, standardised, and the centred label."""
    folder = Path(os.environ.get("CVXNORMS_DATA", "")) / "p53"
    if not folder.is_dir():
        return None
    cells = np.loadtxt(folder / "expression.csv.gz", dtype=str, delimiter=",", quotechar='"')
    y, X = cells[1:, 0].astype(float), np.log1p(cells[1:, 1:].astype(float))
    groups = cn.Groups.from_gmt(folder / "pathways.gmt", cells[0, 1:].tolist())
    return Data((X - X.mean(axis=0)) / X.std(axis=0), y - y.mean(), groups)


def report(run: Run) -> None:
    with Duels("p53 against dedicated solvers", TEXT) as table:
        if (data := load()) is None:
            table.notes.append(MISSING)
            return
        for divisor in 2, 10:
            if run.wants(name := f"p53, λ_max/{divisor}"):
                table.duel(name, _compare(data, data.dual_norm(data.y) / divisor), Target(0.5))


def _compare(data: Data, lam: float) -> Comparison:
    ours = measure(Side("ours", lambda: certified(data.problem(lam))), 20)
    others = [
        Side(name, lambda fit: fit(), partial(_tuned, name, data, lam), partial(_judged, data, lam))
        for name in ("celer", "skglm")
    ]
    return Comparison(ours, [measure(side, 20) for side in others], 2 * GAP)


def _tuned(library: str, data: Data, lam: float) -> tuple[Callable[[], Array]]:
    estimator = import_module(library).GroupLasso
    duplicated = np.asfortranarray(data.X[:, data.groups.indices])
    options = {"alpha": lam / len(data.y), "weights": data.weights, "fit_intercept": False}

    def fit(tol: float) -> Array:
        model = estimator(data.groups.sizes.tolist(), tol=tol, **options)
        return model.fit(duplicated, data.y).coef_

    for tol in np.logspace(-6, -14, 9):
        if not _judged(data, lam, fit(tol)).fault:
            break
    return (partial(fit, tol),)


def _judged(data: Data, lam: float, v: Array) -> Answer:
    residual = data.y - data.X[:, data.groups.indices] @ v
    value = residual @ residual / 2 + lam * data.weights @ data.lengths(v)
    feasible = residual * min(1, lam / data.dual_norm(residual))
    gap = 1 - (feasible @ data.y - feasible @ feasible / 2) / value
    return Answer(value, fault="" if gap <= GAP else f"gap of {gap:.0e}")
