"""Every norm at three sizes, with its hand-written model and any faster alternative."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import cvxnorms as cn
from benchmarks import models, rivals
from benchmarks.problems import Penalty, overlapping, ragged_partition, sparse_atom
from benchmarks.timing import Side
from cvxnorms.arrays import Array, Indices

Rng = np.random.Generator


class Case(NamedTuple):
    """A norm on arrays of one shape.

    With a `penalty`, the solves use that in place of the norm, and `model` gives a vector whose
    squares sum to it. `value` and `dual` are NumPy formulas, and `prox` is another library's.
    """

    norm: Callable[[], cn.Norm]
    model: Penalty
    signal: Array
    penalty: Callable[[Any], Any] | None = None
    value: Callable[[Array], float] | None = None
    dual: Callable[[Array], float] | None = None
    prox: Callable[[Array, float], Side] | None = None
    has_atoms: bool = False
    has_conic_form: bool = True
    psd: bool = False


def cases() -> Iterator[tuple[str, Callable[[Rng], Case]]]:
    """Each last size has about ten times the entries, or the blocks, of the one before."""
    features = (20,), (300,), (3000,)
    for name, build, shapes in [
        ("disjoint groups", _partition, features),
        ("overlapping groups", _overlapping, features),
        ("overlapping ℓ∞", _overlapping_inf, features),
        ("latent", _latent, features),
        ("k-support", _k_support, features),
        ("atomic", _atomic, features),
        ("Ω_K", _orthogonality, [(6, 3), (50, 5), (500, 5)]),
        ("disjoint supports", _disjoint, [(6, 3), (100, 5), (1000, 5)]),
        ("‖·‖_O tall", _orthogonal_tall, [(6, 3), (40, 4), (400, 4)]),
        ("‖·‖_O wide", _orthogonal_wide, [(3, 4), (3, 7), (3, 14)]),
        ("(2,2)-trace", _kq, [(3, 3), (4, 5), (7, 8)]),
        ("3-sparse PSD", _sparse_psd, [(5, 5), (9, 9), (18, 18)]),
        ("l1_trace", partial(_relaxed, "l1_trace"), [(4, 4), (7, 7), (22, 22)]),
        ("socp", partial(_relaxed, "socp"), [(4, 4), (12, 12), (38, 38)]),
        ("sdp", partial(_relaxed, "sdp"), [(4, 4), (6, 6), (19, 19)]),
        ("relaxed PSD", _relaxed_psd, [(5, 5), (9, 9), (28, 28)]),
        ("group oracle", _oracle, [(10,), (20,), (200,)]),
    ]:
        for shape in shapes:
            yield f"{name} {'×'.join(map(str, shape))}", partial(build, shape)


def _on_groups(groups: list[Indices], n: int, rng: Rng) -> Array:
    signal, members = np.zeros(n), np.concatenate(groups[:2])
    signal[members] = 3 * rng.normal(size=members.size)
    return signal


def _on_blocks(shape: tuple[int, ...], k: int, rng: Rng, psd: bool = False) -> Array:
    return sum(strength * sparse_atom(rng, shape, k, psd) for strength in (10, 13, 16))


def _lengths(groups: list[Indices], power: float = 2) -> Callable[[Array], Array]:
    members, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])])
    if power == math.inf:
        return lambda x: np.maximum.reduceat(np.abs(x)[members], starts)
    return lambda x: np.sqrt(np.add.reduceat(x[members] ** 2, starts))


def _grouped(groups: list[Indices], n: int, rng: Rng) -> Case:
    lengths, model = _lengths(groups), partial(models.group, groups=groups)
    signal = _on_groups(groups, n, rng)
    return Case(lambda: cn.GroupNorm(groups), model, signal, value=lambda x: lengths(x).sum())


def _partition(shape: tuple[int], rng: Rng) -> Case:
    groups = ragged_partition(rng, *shape)
    lengths, prox = _lengths(groups), partial(rivals.spams_partition, groups=groups, p="l2")
    return _grouped(groups, *shape, rng)._replace(dual=lambda u: lengths(u).max(), prox=prox)


def _overlapping(shape: tuple[int], rng: Rng) -> Case:
    return _grouped(overlapping(rng, shape[0] // 5), *shape, rng)


def _overlapping_inf(shape: tuple[int], rng: Rng) -> Case:
    groups = overlapping(rng, shape[0] // 5)
    lengths = _lengths(groups, math.inf)
    return Case(
        lambda: cn.GroupNorm(groups, p=math.inf),
        partial(models.group_inf, groups=groups),
        _on_groups(groups, *shape, rng),
        value=lambda x: lengths(x).sum(),
        prox=partial(rivals.spams_overlapping, groups=groups),
    )


def _latent(shape: tuple[int], rng: Rng) -> Case:
    groups = overlapping(rng, shape[0] // 5)
    lengths = _lengths(groups)
    return Case(
        lambda: cn.LatentGroupNorm(groups),
        partial(models.latent, groups=groups),
        _on_groups(groups, *shape, rng),
        dual=lambda u: lengths(u).max(),
        has_atoms=True,
    )


def _k_support(shape: tuple[int], rng: Rng) -> Case:
    return Case(
        lambda: cn.KSupportNorm(5),
        partial(models.k_support, k=5),
        3.0 * (rng.permutation(*shape) < 5),
        dual=lambda u: math.sqrt(np.partition(u**2, -5)[-5:].sum()),
        has_atoms=True,
    )


def _atomic(shape: tuple[int], rng: Rng) -> Case:
    """Spikes, and as many atoms on three neighbours."""
    (n,) = shape
    bumps = sum(np.roll(np.diag(rng.normal(size=n)), shift, axis=1) for shift in range(3))
    atoms = np.vstack([np.eye(n), bumps / np.linalg.norm(bumps, axis=1, keepdims=True)])
    norm, signal = partial(cn.AtomicNorm, atoms), 5 * atoms[rng.choice(2 * n, 3)].sum(axis=0)
    model = partial(models.atomic, atoms=atoms)
    return Case(norm, model, signal, dual=lambda u: np.abs(atoms @ u).max(), has_atoms=True)


def _oracle(shape: tuple[int], rng: Rng) -> Case:
    """The atoms of the group lasso, on groups of five."""
    groups = list(np.arange(*shape).reshape(-1, 5))
    lengths = _lengths(groups)

    def oracle(u: Array) -> Array:
        best, atom = groups[lengths(u).argmax()], np.zeros_like(u)
        atom[best] = u[best] / (np.linalg.norm(u[best]) or 1)
        return atom

    norm, case = partial(cn.AtomicNorm.from_oracle, oracle), _grouped(groups, *shape, rng)
    return case._replace(norm=norm, value=None, has_atoms=True, has_conic_form=False)


def _orthogonality(shape: tuple[int, int], rng: Rng) -> Case:
    K = cn.orthogonality_weights(shape[1])
    return Case(
        lambda: cn.OrthogonalityNorm(K),
        partial(models.orthogonality_pairs, K=K),
        np.zeros(shape),
        penalty=lambda X: cn.orthogonality_penalty(X, K),
        value=lambda X: math.sqrt(np.vdot(K, np.abs(X.T @ X))),
    )


def _disjoint(shape: tuple[int, int], rng: Rng) -> Case:
    K = cn.orthogonality_weights(shape[1])
    return Case(
        lambda: cn.DisjointNorm(K),
        partial(models.disjoint, K=K),
        3 * np.eye(shape[1])[rng.integers(shape[1], size=shape[0])],
        penalty=lambda X: cn.disjoint_penalty(X, K),
        value=lambda X: math.sqrt(np.vdot(np.abs(X), np.abs(X) @ K)),
    )


def _orthogonal_tall(shape: tuple[int, int], rng: Rng) -> Case:
    signal = rng.normal(size=shape) @ rng.normal(size=(shape[1], shape[1]))
    return Case(cn.OrthogonalAtomicNorm, models.orthogonal_tall, signal, has_atoms=True)


def _orthogonal_wide(shape: tuple[int, int], rng: Rng) -> Case:
    return Case(cn.OrthogonalAtomicNorm, models.orthogonal_wide, 5 * np.eye(*shape), has_atoms=True)


def _kq(shape: tuple[int, int], rng: Rng) -> Case:
    places = models.submatrices(shape, 2, 2)
    return Case(
        lambda: cn.KQTraceNorm(2, 2),
        partial(models.kq, k=2, q=2),
        _on_blocks(shape, 2, rng),
        dual=lambda U: np.linalg.svdvals(U.ravel()[places]).max(),
        has_atoms=True,
    )


def _sparse_psd(shape: tuple[int, int], rng: Rng) -> Case:
    sets = models.subsets(shape[0], 3)
    return Case(
        lambda: cn.SparsePSDTrace(3),
        partial(models.sparse_psd, k=3),
        _on_blocks(shape, 3, rng, psd=True),
        dual=lambda U: np.linalg.eigvalsh(U[sets[:, :, None], sets[:, None]]).max(),
        has_atoms=True,
        psd=True,
    )


def _relaxed(kind: str, shape: tuple[int, int], rng: Rng) -> Case:
    def l1_trace(Z: Array) -> float:
        return max(np.abs(Z).sum() / 3, np.linalg.svdvals(Z).sum())

    model = {"l1_trace": models.l1_trace, "socp": models.kq_socp, "sdp": models.kq_sdp}[kind]
    return Case(
        lambda: cn.KQTraceNorm(3, 3).relaxed(kind),
        partial(model, k=3, q=3),
        _on_blocks(shape, 3, rng),
        value=l1_trace if kind == "l1_trace" else None,
    )


def _relaxed_psd(shape: tuple[int, int], rng: Rng) -> Case:
    model, signal = partial(models.sparse_psd_sdp, k=3), _on_blocks(shape, 3, rng, psd=True)
    return Case(lambda: cn.SparsePSDTrace(3).relaxed("sdp"), model, signal, psd=True)
