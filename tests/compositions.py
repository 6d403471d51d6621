"""Random problems (norm × loss × constraints × scale × solver), each solved in every way.

`python tests/compositions.py 0 5000` runs those seeds; the test suite runs the first few.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import definitions
import numpy as np

import cvxnorms as cn

CHOICES = {
    "kind": "group inf latent latent k_support atomic kq psd orthogonal disjoint frames",
    "loss": "squares squares denoise absolute huber root logistic hinge",
    "role": "penalty penalty penalty ball squared exact fit",
    "constraint": "none none none nonneg box sum far impossible",
    "design": "gaussian gaussian ill rank zero repeated integer",
}


def draw_norm(kind, rng):
    """A norm, its definition and a shape."""
    n = int(rng.integers(2, 9))
    shape = tuple(rng.integers(1, 5, 2).tolist())
    if kind in ("group", "inf", "latent"):
        count = rng.choice([1, 3, 6, 30])
        lists = [rng.choice(n, rng.integers(1, min(n, 4) + 1), False) for _ in range(count)]
        groups = cn.Groups(dict(enumerate(map(set, lists)))).with_singletons(n)
        weights = rng.choice([np.ones(len(groups)), 10 ** rng.uniform(-1, 1, len(groups))])
        weights[0] *= rng.random() < 0.85
        shape = (n,) if rng.random() < 0.8 else (n, 2)
        if kind == "latent":
            model = partial(definitions.latent, groups=groups, weights=weights)
            return cn.LatentGroupNorm(groups, weights), model, shape
        p = 2 if kind == "group" else np.inf
        model = partial(definitions.group, groups=groups, weights=weights, p=p)
        return cn.GroupNorm(groups, weights, p), model, shape
    if kind == "k_support":
        n = min(n, 6)
        k = int(rng.integers(1, n + 1))
        return cn.KSupportNorm(k), partial(definitions.k_support, k=k), (n,)
    if kind == "atomic":
        atoms, symmetric = rng.normal(size=(rng.integers(1, 40), n)), bool(rng.random() < 0.6)
        model = partial(definitions.atomic, atoms=atoms, symmetric=symmetric)
        return cn.AtomicNorm(atoms, symmetric), model, (n,)
    if kind == "kq":
        k, q = (int(rng.integers(1, side + 1)) for side in shape)
        return cn.KQTraceNorm(k, q), partial(definitions.kq, k=k, q=q), shape
    if kind == "psd":
        k = int(rng.integers(1, min(n, 4) + 1))
        return (
            cn.SparsePSDTrace(k),
            partial(definitions.sparse_psd, k=k),
            (n, n) if n < 6 else (4, 4),
        )
    if kind == "frames":
        return cn.OrthogonalAtomicNorm(), definitions.orthogonal_atomic, shape
    K = rng.random((shape[1],) * 2) * (rng.random((shape[1],) * 2) < 0.8)
    K = K + K.T
    np.fill_diagonal(K, 0)
    K += np.diag(K.sum(axis=1) + rng.choice([0.5, 0.0 if K.any() else 1.0]))
    if kind == "disjoint":
        return cn.DisjointNorm(K), partial(definitions.disjoint, K=K), shape
    return cn.OrthogonalityNorm(K), partial(definitions.orthogonality, K=K), shape


def draw_design(kind, rows, columns, rng):
    A = rng.normal(size=(rows, columns))
    if kind in ("ill", "rank"):
        left, values, right = np.linalg.svd(A, full_matrices=False)
        decay = np.logspace(0, -4, values.size)
        A = left * (values * (decay if kind == "ill" else decay > 1e-2)) @ right
    if kind == "zero":
        A[:, rng.integers(columns)] = 0
    if kind == "repeated":
        A[:, 0] = A[:, -1]
    return np.round(A) if kind == "integer" else A


def draw(seed):
    rng = np.random.default_rng(seed)
    case = SimpleNamespace(seed=seed)
    for name, options in CHOICES.items():
        setattr(case, name, str(rng.choice(options.split())))
    case.norm, case.definition, case.shape = draw_norm(case.kind, rng)
    size = int(np.prod(case.shape))
    case.A = draw_design(case.design, int(rng.integers(1, 2 * size + 3)), size, rng)
    case.A = np.eye(size) if case.loss == "denoise" else case.A
    case.b = case.A @ (rng.normal(size=size) * (rng.random(size) < 0.5))
    case.b += 0.3 * rng.normal(size=case.b.size)
    case.b = np.round(case.b) if case.design == "integer" else case.b
    largest = case.norm.dual.value((case.A.T @ case.b).reshape(case.shape))
    case.lam = rng.choice([0, 0.01, 0.1, 0.3, 0.5, 1, 2]) * (largest if largest < np.inf else 1)
    case.radius = rng.choice([0, 0.1, 0.5, 1, 3, 100])
    # Without a penalty, separable labels leave the logistic loss with no minimiser.
    case.lam = max(case.lam, 0.01) if case.loss == "logistic" else case.lam
    case.x_unit, case.y_unit = 10.0 ** rng.choice([0, 0, -9, -4, 4, 9], 2)
    case.solver = str(rng.choice(["CLARABEL", "SCS"]))
    return case


def build(case, norm, x_unit=1.0, y_unit=1.0):
    """The problem with x and the residual in other units, and the unit of its objective."""
    x = cp.Variable(case.shape)
    flat = cp.vec(x, order="C")
    residual = case.A * (y_unit / x_unit) @ flat - case.b * y_unit
    margins = cp.multiply(np.where(case.b > 0, 1, -1), case.A / x_unit @ flat)
    size, constraints = norm(x)
    loss, unit = {
        "squares": (cp.sum_squares(residual) / 2, y_unit**2),
        "denoise": (cp.sum_squares(residual) / 2, y_unit**2),
        "absolute": (cp.norm1(residual), y_unit),
        "huber": (cp.sum(cp.huber(residual, y_unit / 2)), y_unit**2),
        "root": (cp.norm2(residual), y_unit),
        "logistic": (cp.sum(cp.logistic(-margins)) + cp.sum_squares(flat / x_unit) / 100, 1.0),
        "hinge": (cp.sum(cp.pos(1 - margins)), 1.0),
    }[case.loss]
    if case.role == "penalty":
        objective = loss + case.lam * unit / x_unit * size
    elif case.role == "squared":
        objective = loss + case.lam * unit / x_unit**2 * cp.square(cp.pos(size))
    elif case.role == "ball":
        objective, constraints = loss, [*constraints, size <= case.radius * x_unit]
    else:
        misfit = cp.sum_squares(residual) <= (0.3 * case.b @ case.b + 0.01) * y_unit**2
        objective, unit = size, x_unit
        constraints = [*constraints, residual == 0 if case.role == "exact" else misfit]
    constraints += {
        "none": [],
        "nonneg": [x >= 0],
        "box": [cp.abs(x) <= 0.4 * x_unit],
        "sum": [cp.sum(x) == x_unit],
        "far": [x <= 1e6 * x_unit],
        "impossible": [cp.sum(x) >= 2 * x.size * x_unit, x <= x_unit],
    }[case.constraint]
    return cp.Problem(cp.Minimize(objective), constraints), unit


def reference(problem, solver):
    """The optimum by a plain solve, or None where the solver itself has doubts."""
    options = {"eps": 1e-8, "max_iters": 20_000} if solver == "SCS" else {}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(solver, **options)
    except cp.SolverError:
        return None
    return problem.value if problem.status in (cp.OPTIMAL, cp.INFEASIBLE) else None


def compare(case):
    """Whether it is "certified" or "uncertified". A wrong answer or bound is an AssertionError."""

    def ours(x):
        return case.norm(x), []

    references = {
        "definition": reference(build(case, case.definition)[0], "CLARABEL"),
        "plain": reference(build(case, ours)[0], case.solver),
    }
    problem, unit = build(case, ours, case.x_unit, case.y_unit)
    try:
        with warnings.catch_warnings(action="ignore", category=cn.AccuracyWarning):
            result = cn.solve(problem)
            if result.route == "proximal":
                conic = cn.solve(problem, solver="CLARABEL")
                ends = (result.lower, result.upper), (conic.lower, conic.upper)
                noise = 1e-12 * (unit + abs(result.value))
                assert max(result.lower, conic.lower) <= min(result.upper, conic.upper) + noise, (
                    ends
                )
                result = result if conic.status == cp.OPTIMAL else conic
    except cn.AccuracyError:
        return "uncertified"
    lower, upper = result.lower / unit, result.upper / unit
    for name, value in references.items():
        if value is not None:
            # The references are plain solves, good to about six digits.
            slack = 2e-5 * (1 + abs(value)) if np.isfinite(value) else 0
            assert lower - slack <= value <= upper + slack, (name, value, lower, upper)
    return "certified" if result.status in (cp.OPTIMAL, cp.INFEASIBLE) else "uncertified"


if __name__ == "__main__":
    tally = Counter()
    for seed in range(*map(int, sys.argv[1:3])):
        case = draw(seed)
        try:
            verdict = compare(case)
        except AssertionError as error:
            verdict = f"WRONG {error}"
        tally[verdict.split()[0]] += 1
        if verdict != "certified":
            names = *CHOICES, "lam", "radius", "x_unit", "y_unit"
            print(seed, verdict, *(getattr(case, name) for name in names), flush=True)
    print(dict(tally))
