"""`sparse_pca` beside scikit-learn and a mixed-integer solver, and the reach of its search."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

import numpy as np

import cvxnorms as cn
from benchmarks.p53 import MISSING
from benchmarks.problems import atom, least_squares
from benchmarks.tables import Comparison, Duels, Run, Table, megabytes, time_of
from benchmarks.timing import Answer, Side, measure
from cvxnorms import datasets
from cvxnorms.arrays import Array

LIMIT = 60
BISECTIONS = 12
REACH = """\
The best single factor, with its proof. Sparse PCA is of correlations. The genes are those of
largest variance in the p53 data, after log(1 + value), and are centred for the biclusters."""
SKLEARN = """\
Three components of standardised data. scikit-learn's penalty is bisected until it has about ten
variables to a component, and only its last fit is timed. Ours then gets the same number of
variables in each component. Both are scored by adjusted variance, as a share of the total."""
SCIP = """\
The first component, by SCIP on max xᵀSx with ‖x‖₂ ≤ 1, |xᵢ| ≤ zᵢ, Σzᵢ ≤ k and z binary, to a gap of
1e-4. The model has the valid cut Σ|xᵢ| ≤ √k."""
PENALISED = """\
`cn.solve` on ½‖Z − Y‖² + λ·f(Z), for the same matrices, with the default budget."""
DENOISED = [("digits", cn.SparsePSDTrace(10), 0.5), ("100 genes", cn.SparsePSDTrace(10), 0.8)]
DENOISED += [("200 genes", cn.KQTraceNorm(5, 5), 0.5)]
PROOFS = [("breast cancer", 20), ("digits", 20), ("100 genes", 10), ("100 genes", 20)]
PROOFS += [("500 genes", 10), ("500 genes", 20), ("2000 genes", 10), ("2000 genes", 20)]
PROOFS += [("MicroMass", 10), ("MicroMass", 20), ("4301 genes", 20), ("500 genes", 50)]


def report(run: Run) -> None:
    data = dict(_data_sets())
    with Table("Proved factors", REACH, ("Case", "Ours", "Result", "Memory")) as table:
        for name, k in PROOFS:
            if name in data and run.wants(row := f"{name}, k = {k}"):
                S = _correlations(data[name])
                _add_proof(table, row, Side("ours", partial(cn.sparse_pca, S, k), finish=_answer))
        for k, q in (5, 5), (10, 10), (10, 20):
            if "200 genes" in data and run.wants(row := f"50×200 genes, ({k},{q})"):
                find = partial(cn.biclusters, data["200 genes"], k, q)
                _add_proof(table, row, Side("ours", find, finish=_answer))
        if "200 genes" not in data:
            table.notes.append(MISSING)

    with Table("Denoising real data", PENALISED, ("Case", "Ours", "Result", "Memory")) as table:
        for name, norm, share in DENOISED:
            if name in data and run.wants(row := f"{name}, {norm!r}, {share} λ_max"):
                Y = data[name] if isinstance(norm, cn.KQTraceNorm) else _correlations(data[name])
                solve = partial(_denoised, Y, norm, share * norm.dual.value(Y))
                _add_proof(table, row, Side("ours", solve))

    columns = "Case", "Variables", "Ours", "Variance", "`SparsePCA`", "Its variance"
    with Table("Sparse PCA against scikit-learn", SKLEARN, columns) as table:
        for name in "breast cancer", "digits", "100 genes", "500 genes":
            if name in data and run.wants(row := f"{name}, SparsePCA"):
                table.add(row, *_beside_sklearn(data[name] / data[name].std(axis=0)))

    with Duels(run, "Sparse PCA against a mixed-integer solver", SCIP) as duels:
        for name, k in ("wine", 3), ("wine", 5), ("breast cancer", 5):
            if name in data and run.wants(row := f"{name}, k = {k}, SCIP"):
                S = _correlations(data[name])
                ours = measure(Side("ours", partial(cn.sparse_pca, S, k), finish=_answer), LIMIT)
                theirs = measure(Side("SCIP", partial(_scip, S, k)), LIMIT)
                duels.duel(row, Comparison(ours, [theirs], 1e-4))


def _data_sets() -> Iterator[tuple[str, Array]]:
    """Centred samples, one to a row, without their constant columns."""

    def centred(X: Array) -> Array:
        return (X - X.mean(axis=0))[:, X.std(axis=0) > 0]

    shipped = import_module("sklearn.datasets")
    yield "wine", centred(shipped.load_wine().data)
    yield "breast cancer", centred(shipped.load_breast_cancer().data)
    yield "digits", centred(shipped.load_digits().data)
    with suppress(FileNotFoundError):
        genes = centred(np.log1p(datasets.p53().expression.to_numpy()))
        for count in 100, 200, 500, 2000, 4301:
            yield f"{count} genes", genes[:, np.argsort(-genes.var(axis=0))[:count]]
        yield "MicroMass", centred(datasets.micromass().intensities.to_numpy())


def _correlations(X: Array) -> Array:
    return np.corrcoef(X.T)


def _denoised(Y: Array, norm: cn.Norm, lam: float) -> Answer:
    result = cn.solve(least_squares(atom(norm), lam, Y), progress=False)
    note = f"{result.status}, gap {result.gap:.0e}, {result.history[-1].blocks} blocks"
    return Answer(result.value, note)


def _answer(found: cn.SparseComponents | cn.Biclusters) -> Answer:
    value, gap = found.values[0], found.upper[0] / found.values[0] - 1
    return Answer(value, f"{value:.8f}, " + ("proved" if found.proved[0] else f"gap {gap:.1%}"))


def _add_proof(table: Table, row: str, side: Side) -> None:
    ours = measure(side, 1.5 * LIMIT)
    table.add(row, time_of(ours), ours.answer.fault or ours.answer.note, megabytes(ours.memory))


def _beside_sklearn(X: Array) -> list[str]:
    model = import_module("sklearn.decomposition").SparsePCA

    def fit(alpha: float) -> Array:
        return model(3, alpha=alpha, random_state=0).fit(X).components_

    def share(components: Array) -> str:
        adjusted = np.diag(np.linalg.qr(X @ components.T).R) ** 2
        return f"{adjusted.sum() / np.sum(X**2):.1%}"

    low, high = 0.0, np.sqrt(len(X))  # at the length of a column, every loading is 0
    for _ in range(BISECTIONS):
        alpha = (low + high) / 2
        low, high = (alpha, high) if np.count_nonzero(fit(alpha)) >= 30 else (low, alpha)
    theirs = measure(Side("SparsePCA", partial(fit, low)), LIMIT)
    # Adjusted variance depends on the order, and is usually highest with the strongest first.
    components = theirs.answer.value[theirs.answer.value.any(axis=1)]
    components = components[np.argsort(-np.linalg.norm(X @ components.T, axis=0))]
    sizes = np.count_nonzero(components, axis=1).tolist()
    ours = measure(Side("ours", lambda: cn.sparse_pca(X.T @ X, sizes).components), 1.5 * LIMIT)
    listed = ", ".join(map(str, sizes))
    return [listed, time_of(ours), share(ours.answer.value), time_of(theirs), share(components)]


def _scip(S: Array, k: int) -> float:
    scip, indices = import_module("pyscipopt"), range(len(S))
    model, total = scip.Model(), scip.quicksum
    model.hideOutput()
    model.setParam("limits/gap", 1e-4)
    x = [model.addVar(lb=-1, ub=1) for _ in indices]
    sizes = [model.addVar(lb=0, ub=1) for _ in indices]
    used = [model.addVar(vtype="B") for _ in indices]
    variance = model.addVar(ub=np.linalg.eigvalsh(S)[-1])
    for entry, size, switch in zip(x, sizes, used, strict=True):
        model.addConss([entry <= size, -entry <= size, size <= switch])
    model.addConss([total(used) <= k, total(sizes) <= np.sqrt(k), total(v * v for v in x) <= 1])
    model.addCons(variance <= total(S[i, j] * x[i] * x[j] for i in indices for j in indices))
    model.setObjective(variance, "maximize")
    model.optimize()
    return model.getObjVal()
