"""The one table of norms that every law is crossed with."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cvxpy as cp
import definitions
import numpy as np

import cvxnorms as cn


class BoxNorm(cn.Norm):
    """√min Σ x_i²/θ_i over a ≤ θ ≤ b with Σθ ≤ c (McDonald, Pontil & Stamos 2016).

    It is defined as a user would define it: by its conic form alone.
    """

    monotone = True

    def __init__(self, a, b, c):
        self.a, self.b, self.c = a, b, c

    def conic_form(self, x):
        t, theta, s = cp.Variable(), cp.Variable(x.shape), cp.Variable(x.shape)
        return (t + cp.sum(s)) / 2, [
            cp.SOC(theta + s, cp.vstack([theta - s, 2 * x])),
            theta >= self.a * t,
            theta <= self.b * t,
            cp.sum(theta) <= self.c * t,
        ]


class PowerNorm(cn.Norm):
    """ℓ3, through power cones."""

    def conic_form(self, x):
        return cp.pnorm(x, 3, approx=False), []


class Case(NamedTuple):
    norm: cn.Norm
    shape: tuple
    definition: Callable | None = None


def grouped(cls, groups, weights, shape, **p):
    model = definitions.group if cls is cn.GroupNorm else definitions.latent
    return Case(
        cls(groups, weights, **p), shape, partial(model, groups=groups, weights=weights, **p)
    )


def atomic(atoms, symmetric):
    model = partial(definitions.atomic, atoms=atoms, symmetric=symmetric)
    return Case(cn.AtomicNorm(atoms, symmetric), atoms.shape[1:], model)


def kq(k, q, shape):
    return Case(cn.KQTraceNorm(k, q), shape, partial(definitions.kq, k=k, q=q))


def summed(*terms):
    """Σ factor·case, over pairs of those."""
    model = partial(definitions.total, terms=[(c, case.definition) for c, case in terms])
    return Case(sum(c * case.norm for c, case in terms), terms[0][1].shape, model)


PARTITION = [[0, 3], [1, 4, 5], [2]]
TREE = [[0, 1, 2, 3, 4], [0, 1], [1], [3, 4], [3, 4]]
OVERLAP = [[0, 1, 2], [2, 3], [3, 4, 5], [0, 5], [2, 3]]
WEIGHTS = [1, 2, 0.5, 1.5, 3]
WINDOWS = [[i, i + 1] for i in range(29)]
ATOMS = np.random.default_rng(0).normal(size=(16, 2, 2))
K = np.array([[2.0, 1, 0.5], [1, 1.5, 0.5], [0.5, 0.5, 1]])
ONES = np.ones((3, 3))

CASES = {
    "partition": grouped(cn.GroupNorm, PARTITION, WEIGHTS[:3], (6,)),
    "partition-rows-inf": grouped(cn.GroupNorm, PARTITION, WEIGHTS[:3], (6, 2), p=np.inf),
    "tree-free": grouped(cn.GroupNorm, TREE, WEIGHTS, (6,)),
    "overlap": grouped(cn.GroupNorm, OVERLAP, WEIGHTS, (6, 2)),
    "overlap-inf": grouped(cn.GroupNorm, OVERLAP, WEIGHTS, (6,), p=np.inf),
    "latent": grouped(cn.LatentGroupNorm, OVERLAP, WEIGHTS, (6,)),
    "latent-rows-free": grouped(cn.LatentGroupNorm, OVERLAP, [1, 2, 0.5, 0, 3], (6, 2)),
    "latent-chain": grouped(cn.LatentGroupNorm, WINDOWS, np.ones(29), (30,)),
    "axis-partition": grouped(cn.GroupNorm, PARTITION, WEIGHTS[:3], (2, 7), axis=1),
    "axis-latent": grouped(cn.LatentGroupNorm, OVERLAP, WEIGHTS, (2, 6), axis=-1),
    "axis-entries": grouped(cn.GroupNorm, OVERLAP, WEIGHTS, (2, 3), axis=None),
    "forced-partition": grouped(cn.GroupNorm, PARTITION, [np.inf, 1, 0], (2, 6), axis=1),
    "forced-overlap": grouped(cn.GroupNorm, OVERLAP, [1, np.inf, 0.5, 1.5, 3], (6,)),
    "forced-latent": grouped(cn.LatentGroupNorm, OVERLAP, [np.inf, 2, 0.5, 1.5, 3], (6,)),
    "k-support": Case(cn.KSupportNorm(2), (5,), partial(definitions.k_support, k=2)),
    "atomic": atomic(ATOMS, True),
    "atomic-cone": atomic(np.abs(ATOMS[:5, 0]), False),
    "orthogonality": Case(cn.OrthogonalityNorm(K), (4, 3), partial(definitions.orthogonality, K=K)),
    "disjoint": Case(cn.DisjointNorm(ONES), (2, 3), partial(definitions.disjoint, K=ONES)),
    "frames-tall": Case(cn.OrthogonalAtomicNorm(), (4, 3), definitions.orthogonal_atomic),
    "frames-wide": Case(cn.OrthogonalAtomicNorm(), (2, 3), definitions.orthogonal_atomic),
    "kq": kq(2, 2, (3, 4)),
    "kq-columns": kq(2, 1, (3, 2)),
    "kq-rows": kq(1, 2, (2, 3)),
    "kq-trace": kq(2, 3, (2, 3)),
    "kq-l1_trace": Case(cn.KQTraceNorm(2, 2).relaxed("l1_trace"), (3, 3)),
    "kq-socp": Case(cn.KQTraceNorm(2, 2).relaxed("socp"), (3, 3)),
    "kq-sdp": Case(cn.KQTraceNorm(2, 2).relaxed("sdp"), (3, 3)),
    "psd": Case(cn.SparsePSDTrace(2), (4, 4), partial(definitions.sparse_psd, k=2)),
    "psd-sdp": Case(cn.SparsePSDTrace(2).relaxed("sdp"), (3, 3)),
    "box": Case(BoxNorm(0.1, 1, 2), (4,)),
    "power": Case(PowerNorm(), (3,), lambda x: (cp.pnorm(x, 3), [])),
}
L1 = Case(cn.KSupportNorm(1), (6,), lambda x: (cp.norm1(x), []))
HALVES = grouped(cn.GroupNorm, [[0, 2, 3], [1, 4, 5]], [1, 0.5], (6,))
CASES |= {
    "multiple": summed((1.3, CASES["latent"])),
    "sum-sparse-group": summed((0.5, CASES["partition"]), (0.3, L1)),
    "sum-tree": summed((0.5, CASES["partition"]), (0.4, HALVES)),
    "sum-latent-l1": summed((0.3, L1), (0.5, CASES["latent"])),
    "sum-forced": summed((0.5, CASES["forced-overlap"]), (0.3, L1)),
    "sum-conic": summed((0.5, CASES["kq-trace"]), (0.3, CASES["kq-rows"])),
}
CASES_AND_DUALS = CASES | {
    f"{name}-dual": Case(case.norm.dual, case.shape) for name, case in CASES.items()
}
