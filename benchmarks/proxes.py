"""Proxes, beside the libraries that have them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

import cvxnorms as cn
from benchmarks import models, rivals
from benchmarks.problems import least_squares, overlapping, plain, ragged_partition
from benchmarks.tables import Comparison, Duels, Run, race
from benchmarks.timing import Side, measure
from cvxnorms.arrays import Array, Indices

TEXT = """\
Every operator is built before the clock starts. The closed forms must agree to 1e-9. A conic solve
is right to about 1e-4, where ours is to 1e-12."""
Sides = list[Side]


def report(run: Run) -> None:
    closed_forms: dict[str, Callable[[np.random.Generator, Array], Sides]] = {
        "ℓ1": _l1,
        "ℓ1 ball": _l1_ball,
        "groups of 10": _equal_groups,
        "interleaved groups": _interleaved_groups,
        "ragged groups": partial(_ragged_groups, "l2"),
        "ragged ℓ∞ groups": partial(_ragged_groups, "linf"),
        "tree": partial(_tree, "l2"),
        "ℓ∞ tree": partial(_tree, "linf"),
        "squared k-support": _k_support,
        "trace norm": _trace,
    }
    with Duels(run, "Proxes", TEXT) as table:
        for norm, sides in closed_forms.items():
            for power in 3, 6:
                if run.wants(name := f"{norm}, 1e{power}"):
                    rng = run.rng(name)
                    timings = [measure(s, 3, 0.5) for s in sides(rng, rng.normal(size=10**power))]
                    table.duel(name, Comparison(timings[0], timings[1:], 1e-9))
        if run.wants(name := "Ω_K prox, 100,000×8"):
            table.duel(name, _orthogonal(run.rng(name)))
        if run.wants(name := "latent prox, 10,000 groups"):
            table.duel(name, _latent(run.rng(name)))


def _ours(norm: Callable[[], cn.Norm], v: Array, t: float, method: str = "prox") -> Side:
    def setup() -> tuple[Callable[[Array, float], Array]]:
        operator = getattr(norm(), method)
        operator(v, t)  # a norm finds the structure of its groups on the first call
        return (operator,)

    return Side("ours", lambda operator: operator(v, t), setup)


def _l1(rng: np.random.Generator, v: Array) -> Sides:
    return [
        _ours(lambda: cn.KSupportNorm(1), v, 0.7),
        rivals.copt("penalty.L1Norm", (1.0,), v, 0.7),
        rivals.modopt("SparseThreshold", (None, 0.7), v),
        rivals.pyproximal("L1", (), v, 0.7),
        rivals.spams("proximalFlat", v, lambda1=0.7, regul="l1"),
    ]


def _l1_ball(rng: np.random.Generator, v: Array) -> Sides:
    radius = v.size / 4
    return [
        _ours(lambda: cn.KSupportNorm(1), v, radius, "project"),
        rivals.copt("constraint.L1Ball", (radius,), v, 1.0),
        rivals.pyproximal("L1Ball", (v.size, radius, 100, 1e-10), v, 1.0),
        rivals.spams("sparseProject", v, thrs=radius, mode=1, pos=False),
    ]


def _equal_groups(rng: np.random.Generator, v: Array) -> Sides:
    groups = np.arange(v.size).reshape(-1, 10)
    return [
        _ours(lambda: cn.GroupNorm(groups), v, 3.0),
        rivals.copt("penalty.GroupL1", (1.0, groups), v, 3.0),
        rivals.modopt("GroupLASSO", (3.0,), v.reshape(-1, 10).T)._replace(finish=np.transpose),
        rivals.spams("proximalFlat", v, lambda1=3.0, regul="group-lasso-l2", size_group=10),
    ]


def _interleaved_groups(rng: np.random.Generator, v: Array) -> Sides:
    return [
        _ours(lambda: cn.GroupNorm(np.arange(v.size).reshape(10, -1).T), v, 3.0),
        rivals.modopt("GroupLASSO", (3.0,), v.reshape(10, -1)),
        rivals.pyproximal("L21", (10,), v, 3.0),
    ]


def _ragged_groups(p: str, rng: np.random.Generator, v: Array) -> Sides:
    groups = ragged_partition(rng, v.size)
    return [
        _ours(lambda: cn.GroupNorm(groups, p=2 if p == "l2" else math.inf), v, 3.0),
        rivals.spams_partition(v, 3.0, groups, p),
        *[rivals.copt("penalty.GroupL1", (1.0, groups), v, 3.0)] * (p == "l2"),
    ]


def _tree(p: str, rng: np.random.Generator, v: Array) -> Sides:
    parents = _depth_first_tree(v.size)
    return [
        _ours(lambda: cn.GroupNorm(cn.Groups.from_tree(parents), p=float(p[1:])), v, 0.5),
        rivals.spams_tree(v, 0.5, parents, p),
    ]


def _depth_first_tree(n: int) -> Indices:
    """The parents of the first n nodes of a tree with ten children to a node."""
    parents = np.array([-1])
    while parents.size < n:
        starts = 1 + parents.size * np.arange(10)[:, None]
        parents = np.append(-1, np.where(parents < 0, 0, parents + starts))
    return parents[:n]


def _k_support(rng: np.random.Generator, v: Array) -> Sides:
    k = v.size // 10
    return [
        _ours(lambda: cn.KSupportNorm(k), v, 0.25, "prox_squared"),
        rivals.modopt("KSupportNorm", (0.5, k), v),
    ]


def _trace(rng: np.random.Generator, v: Array) -> Sides:
    n = math.isqrt(v.size)
    V, t = v[: n * n].reshape(n, n), math.sqrt(n)
    return [
        _ours(lambda: cn.KQTraceNorm(n, n), V, t),
        rivals.copt("penalty.TraceNorm", (1.0, V.shape), V, t),
        rivals.pyproximal("Nuclear", (V.shape,), V, t),
    ]


def _orthogonal(rng: np.random.Generator) -> Comparison:
    V = rng.normal(size=(100_000, 8)) @ rng.normal(size=(8, 8))
    norm = cn.OrthogonalityNorm(K := cn.orthogonality_weights(8))

    def through_triangle() -> Array:
        Q, R = np.linalg.qr(V)
        problem = least_squares(partial(models.orthogonality_sdp, K=K), 0.1, R / R[0, 0])
        plain(problem)
        return Q @ problem.var_dict["x"].value * R[0, 0]

    qr = Side("a QR, and CVXPY on its triangle", through_triangle)
    return race(Side("ours", lambda: norm.prox_squared(V, 0.1)), [qr], 1e-3, limit=10)


def _latent(rng: np.random.Generator) -> Comparison:
    groups, v = overlapping(rng, 10_000), rng.normal(size=50_000)

    def conic() -> Array:
        problem = least_squares(partial(models.latent, groups=groups), 2.5, v)
        plain(problem)
        return problem.var_dict["x"].value

    ours = _ours(lambda: cn.LatentGroupNorm(groups), v, 2.5)
    return race(ours, [Side("vectorised CVXPY", conic)], 1e-3, limit=20)
