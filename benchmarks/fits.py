"""Penalised regressions through `cn.solve` and `cn.path`, beside solvers written for each."""

import math
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.special import expit, logsumexp, softmax, xlogy

import cvxnorms as cn
from benchmarks import p53
from benchmarks.problems import certified
from benchmarks.tables import Comparison, Duels, Run
from benchmarks.timing import Answer, Side, Timing, measure
from cvxnorms import datasets
from cvxnorms.arrays import Array

GAP = 1e-8
TEXT = """\
To a relative duality gap of 1e-8. Our time includes building the problem. The others are warm, are
handed duplicated columns where groups overlap, and run at the loosest tolerance that reaches that
gap; adelie runs at 1e-14. A path has 30 values, down to λ_max/20. Logistic fits have an intercept.
The dense design has 1,000 groups of 10, and a factor common to its columns."""


class Fit(NamedTuple):
    """Least squares or logistic regression, with the latent group norm and √size weights."""

    data: p53.Data
    logistic: bool = False

    @property
    def y(self) -> Array:
        return 1.0 * (self.data.y > 0) if self.logistic else self.data.y

    @property
    def largest(self) -> float:
        return self.data.dual_norm(self.y - self.y.mean() * self.logistic)

    def problem(self, lam: Any) -> cp.Problem:
        X, _, groups = self.data
        x = cp.Variable(X.shape[1], name="x")
        eta = X @ x + cp.Variable() if self.logistic else X @ x
        loss = (
            cp.sum(cp.logistic(eta)) - self.y @ eta
            if self.logistic
            else cp.sum_squares(eta - self.y) / 2
        )
        return cp.Problem(cp.Minimize(loss + lam * cn.latent_group_norm(x, groups, "sqrt")))

    def judged(self, lam: float, v: Array, b: float = 0.0) -> Answer:
        """The objective at the pieces v, and a fault unless their duality gap is small."""
        data, y = self.data, self.y
        eta = data.X[:, data.groups.indices] @ v + b
        residual = y - (expit(eta) if self.logistic else eta)
        loss = np.logaddexp(0, eta).sum() - y @ eta if self.logistic else residual @ residual / 2
        value = loss + lam * data.weights @ data.lengths(v)
        scaled = residual * min(1, lam / data.dual_norm(residual))
        p = y - scaled
        dual = (
            -np.sum(xlogy(p, p) + xlogy(1 - p, 1 - p))
            if self.logistic
            else scaled @ (y - scaled / 2)
        )
        gap = abs(1 - dual / value)
        return Answer(value, fault="" if gap <= GAP else f"gap of {gap:.0e}")


Row = tuple[str, Callable[[], Comparison]]


def report(run: Run) -> None:
    with Duels(run, "Fits against dedicated solvers", TEXT) as table:
        data = p53.load()
        if data is None:
            table.notes.append(p53.MISSING)
        for name, compare in [*(_real(run, data) if data else []), *_dense(run)]:
            if run.wants(name):
                table.duel(name, compare())


def _real(run: Run, data: p53.Data) -> Iterator[Row]:
    yield "p53, λ_max/2", partial(_one, Fit(data), 0.5)
    yield "p53, λ_max/10", partial(_one, Fit(data), 0.1)
    yield "p53 logistic, a path", partial(_path, Fit(data, True))
    yield "p53, 5 tasks, λ_max/5", partial(_multitask, data.X, run.rng("tasks"))
    for labels in "9 genera", "20 species":
        for norm in cn.DisjointNorm, cn.OrthogonalityNorm:
            name = f"MicroMass softmax, {labels}, {norm.__name__}"
            yield name, partial(_micromass, norm, labels.endswith("genera"))


def _dense(run: Run) -> Iterator[Row]:
    def fit(logistic: bool) -> Fit:
        rng = run.rng("dense")
        X = rng.normal(size=(500, 10_000)) + 0.5 * rng.normal(size=(500, 1))
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        y = X[:, :200] @ rng.normal(size=200) + 5 * rng.normal(size=500)
        return Fit(p53.Data(X, y - y.mean(), cn.Groups.from_sizes([10] * 1000)), logistic)

    for loss, logistic in ("least squares", False), ("logistic", True):
        yield f"500×10,000 {loss}, λ_max/5", lambda logistic=logistic: _one(fit(logistic), 0.2)
        yield f"500×10,000 {loss}, a path", lambda logistic=logistic: _path(fit(logistic))
    yield "`check_solution` of celer's fit, 1,000×20,000", partial(_check, run.rng("check"))


def _check(rng: np.random.Generator) -> Comparison:
    """Our check of a fit, against the time that celer took to make it."""
    X = rng.normal(size=(1000, 20_000))
    y = X[:, :200] @ rng.normal(size=200) + rng.normal(size=1000)
    fit = Fit(p53.Data(X, y, cn.Groups.from_sizes([10] * 2000)))
    lam = fit.largest / 10

    def judged(found: tuple[Array, float]) -> Answer:
        return fit.judged(lam, *found)._replace(point=found[0])

    fitter = partial(_tuned, partial(_group_lasso, "celer", fit, lam), judged)
    theirs = measure(Side("celer", lambda run: run(), fitter, judged), 60)

    def ours() -> Answer:
        problem = fit.problem(lam)
        report = cn.verify.check_solution(problem, {problem.var_dict["x"]: theirs.answer.point})
        return Answer(report.optimum, fault="" if report.ok else "rejected")

    return Comparison(measure(Side("ours", ours), 60), [theirs], 2 * GAP)


def _one(fit: Fit, share: float) -> Comparison:
    lam = share * fit.largest

    def judged(found):
        return fit.judged(lam, *found)

    ours = measure(Side("ours", lambda: certified(fit.problem(lam))), 60)
    sides = [
        Side(
            name,
            lambda run: run(),
            partial(_tuned, partial(_group_lasso, name, fit, lam), judged),
            judged,
        )
        for name in ["celer"] * (not fit.logistic) + ["skglm"]
    ]
    return Comparison(ours, [measure(side, 60) for side in sides], 2 * GAP)


def _tuned(
    fitter: Callable[[], Callable[[float], Any]], judged: Callable[[Any], Answer]
) -> tuple[Any]:
    """The fit at the loosest tolerance that the judge accepts."""
    run = fitter()
    for tol in np.logspace(-6, -14, 9):
        if not judged(run(tol)).fault:
            break
    return (partial(run, tol),)


def _group_lasso(library: str, fit: Fit, lam: float) -> Callable[[float], tuple[Array, float]]:
    data, module = fit.data, import_module(library)
    X, sizes = np.asfortranarray(data.X[:, data.groups.indices]), data.groups.sizes.tolist()
    alpha = lam / len(X)

    def run(tol: float) -> tuple[Array, float]:
        if not fit.logistic:
            model = module.GroupLasso(
                sizes, alpha=alpha, weights=data.weights, fit_intercept=False, tol=tol
            )
            return model.fit(X, data.y).coef_, 0.0
        layout = data.groups.indptr.astype(np.int32), np.arange(X.shape[1], dtype=np.int32)
        model = module.GeneralizedLinearEstimator(
            import_module("skglm.datafits").LogisticGroup(*layout),
            import_module("skglm.penalties").WeightedGroupL2(alpha, data.weights, *layout),
            import_module("skglm.solvers").GroupProxNewton(tol=tol, fit_intercept=True),
        ).fit(X, 2 * fit.y - 1)
        return np.ravel(model.coef_), float(np.ravel(model.intercept_)[0])

    return run


def _path(fit: Fit) -> Comparison:
    lams = fit.largest * np.geomspace(1, 0.05, 30)

    def ours() -> Answer:
        lam = cp.Parameter(nonneg=True)
        found = cn.path(fit.problem(lam), lam, lams, progress=False)
        unproved = sum(result.status != cp.OPTIMAL for result in found)
        return Answer(
            [result.value for result in found], fault=f"{unproved} unproved" * bool(unproved)
        )

    return Comparison(measure(Side("ours", ours), 120), [_adelie(fit, lams)], 2 * GAP)


def _adelie(fit: Fit, lams: Array) -> Timing:
    """It needs NumPy 1 and an older Python, so it runs in the Python that CVXNORMS_ADELIE names."""
    if not (python := os.environ.get("CVXNORMS_ADELIE")):
        return Timing("adelie", math.nan, Answer(None, fault="skipped, CVXNORMS_ADELIE is not set"))
    data, script = fit.data, Path(__file__).with_name("adelie_path.py")
    arrays = {"X": data.X[:, data.groups.indices], "y": fit.y, "starts": data.groups.indptr[:-1]}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "problem.npz"), Path(folder, "fit.npz")
        np.savez(source, **arrays, weights=data.weights, lams=lams, logistic=fit.logistic)
        subprocess.run([python, "-P", script, source, target], check=True)
        found = np.load(target)
        values = [
            fit.judged(*point).value for point in zip(lams, found["v"], found["b"], strict=True)
        ]
        return Timing("adelie", float(found["seconds"]), Answer(values))


def _multitask(X: Array, rng: np.random.Generator) -> Comparison:
    """The tasks are planted on 20 genes."""
    Y = X[:, rng.choice(X.shape[1], 20, replace=False)] @ rng.normal(size=(20, 5)) + rng.normal(
        size=(len(X), 5)
    )
    lam = np.linalg.norm(X.T @ Y, axis=1).max() / 5

    def ours() -> Answer:
        W = cp.Variable((X.shape[1], 5), name="x")
        penalty = cn.group_norm(W, cn.Groups.from_sizes([1] * X.shape[1]))
        return certified(cp.Problem(cp.Minimize(cp.sum_squares(X @ W - Y) / 2 + lam * penalty)))

    def fitter() -> Callable[[float], Array]:
        estimator, columns = (
            import_module("sklearn.linear_model").MultiTaskLasso,
            np.asfortranarray(X),
        )
        return lambda tol: (
            estimator(lam / len(X), fit_intercept=False, tol=tol, max_iter=10**6)
            .fit(columns, Y)
            .coef_.T
        )

    def judged(W: Array) -> Answer:
        R = Y - X @ W
        value = np.sum(R**2) / 2 + lam * np.linalg.norm(W, axis=1).sum()
        R = R * min(1, lam / np.linalg.norm(X.T @ R, axis=1).max())
        gap = 1 - np.sum(R * (Y - R / 2)) / value
        return Answer(value, fault="" if gap <= GAP else f"gap of {gap:.0e}")

    theirs = Side("scikit-learn", lambda run: run(), partial(_tuned, fitter, judged), judged)
    return Comparison(measure(Side("ours", ours), 60), [measure(theirs, 60)], 2 * GAP)


def _micromass(kind: Any, by_genus: bool, lam: float = 0.1) -> Comparison:
    """All 1,300 peaks. Each spectrum's intensities are rooted, and have unit length."""
    intensities, labels = datasets.micromass()
    X = np.sqrt(intensities.div(intensities.sum(axis=1), axis=0).to_numpy()).copy(order="C")
    names = labels.genus if by_genus else labels.species
    Y = np.eye(len(set(names)))[np.unique(names, return_inverse=True)[1]]
    count = Y.shape[1]
    norm = kind(
        np.ones((count, count))
        if kind is cn.DisjointNorm
        else cn.orthogonality_weights(count) / (count - 1)
    )

    def ours() -> Answer:
        W = cp.Variable((X.shape[1], count), name="x")
        scores = X @ W
        loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(Y, scores))
        return certified(cp.Problem(cp.Minimize(loss + lam * cp.square(norm(W)))))

    fista = Side("FISTA on our prox", lambda: _fista(X, Y, norm, lam))
    return Comparison(measure(Side("ours", ours), 90), [measure(fista, 90)], 2 * GAP)


def _fista(X: Array, Y: Array, norm: cn.Norm, lam: float) -> float:
    """With restarts, until the duality gap, read every 50 steps, is small."""
    step, momentum = 2 / np.linalg.norm(X, 2) ** 2, 1.0
    W = ahead = np.zeros((X.shape[1], Y.shape[1]))
    while True:
        for _ in range(50):
            new = norm.prox_squared(
                ahead - step * (X.T @ (softmax(X @ ahead, axis=1) - Y)), step * lam
            )
            last = 1.0 if np.vdot(ahead - new, new - W) > 0 else momentum
            momentum = (1 + math.sqrt(1 + 4 * last**2)) / 2
            W, ahead = new, new + (last - 1) / momentum * (new - W)
        P = softmax(X @ W, axis=1)
        value = logsumexp(X @ W, axis=1).sum() - np.vdot(Y, X @ W) + lam * norm.value(W) ** 2
        dual = -xlogy(P, P).sum() - norm.dual.value(X.T @ (P - Y)) ** 2 / (4 * lam)
        if value - dual <= GAP * value:
            return value
