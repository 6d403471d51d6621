"""Where the condition r ∈ t·∂f(x) fails, and by how much.

A prox, a projection, an oracle, a subgradient and a penalised fit all have that condition, each
with its own r. It says that r has the dual norm t on each part of x that is not 0, is parallel to
that part, and has at most that dual norm elsewhere.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.errors import AccuracyError
from cvxnorms.groups import Groups
from cvxnorms.norms.base import Norm
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.norms.groups.latent import LatentGroupNorm
from cvxnorms.verify.samples import inner

# A ratio this near to 1 would be printed as 1, so it is no violation to name.
RATIO_ERROR = 1e-3
# How many places one sentence lists.
LISTED = 3


class Condition(IntEnum):
    """What can fail. The earlier ones say more about the cause."""

    DOMAIN = auto()
    SIGN = auto()
    RADIUS = auto()
    UNPENALISED = auto()
    SHRINKAGE = auto()
    DIRECTION = auto()
    THRESHOLD = auto()
    ZERO = auto()
    SUBGRADIENT = auto()


class Violation(NamedTuple):
    condition: Condition
    text: str


class Words(NamedTuple):
    """What to call r and t, and what it means that r is 0 on a part that is not."""

    residual: str
    threshold: str = "its threshold"
    unshrunk: str = "it is kept without being shrunk"


class Parts(NamedTuple):
    """The groups or the atoms of x, with r on each in units of its threshold.

    `size` is the dual norm of r there, and `along` its product with the part scaled to norm 1.
    """

    noun: str
    names: Sequence[Hashable]
    active: Any
    size: Array
    along: Array


def violation(norm: Norm, x: Array, r: Array, t: float, words: Words) -> Violation | None:
    """The most telling way in which r ∉ t·∂f(x), if one is clear."""
    with suppress(AccuracyError), np.errstate(all="ignore"):
        return next(_violations(norm, x, r / t, words), None)
    return None


def holds(norm: Norm, x: Array, r: Array, t: float) -> bool:
    """Whether r ∈ t·∂f(x) is shown, to `RATIO_ERROR`."""
    with suppress(AccuracyError), np.errstate(all="ignore"):
        return t > 0 and not any(_violations(norm, x, r / t, Words("")))
    return False


def multiplier(norm: Norm, x: Array, r: Array) -> float:
    """The only t for which r can be in t·∂f(x); 0 if x does not determine it."""
    size = norm.bounds(x).upper
    return inner(r, x) / size if size else 0.0


def named(noun: str, names: Sequence[Hashable]) -> str:
    """Such as "group 'a'", or "entries 0, 1, 2 and 5 more"."""
    listed = ", ".join(map(repr, names[:LISTED]))
    if len(names) > LISTED:
        listed += f" and {len(names) - LISTED} more"
    plural = "entries" if noun == "entry" else f"{noun}s"
    return f"{noun if len(names) == 1 else plural} {listed}"


def group_sums(groups: Groups, values: Array) -> Any:
    """The sum over each group of entries, or of rows."""
    return np.bincount(groups.owner, _row_sums(values)[groups.indices], len(groups))


def group_maxima(groups: Groups, values: Any) -> Array:
    """The largest magnitude in each group."""
    largest, rows = np.zeros(len(groups)), np.abs(values).reshape(len(values), -1).max(axis=1)
    np.maximum.at(largest, groups.owner, rows[groups.indices])
    return largest


def _violations(norm: Norm, x: Array, u: Array, words: Words) -> Iterator[Violation]:
    """Those of u ∈ ∂f(x)."""
    if isinstance(norm, GroupNorm) and norm.axis == 0 and np.isfinite(norm.weights).all():
        groups, weights = norm.groups.take(norm.weights > 0), norm.weights[norm.weights > 0]
        free = groups.uncovered(len(x))
        if (moved := free[_row_sums(np.abs(u[free])) > RATIO_ERROR * inf_norm(u)]).size:
            place = named(_noun(x), moved.tolist())
            text = f"The {words.residual} is not 0 on {place}, which the norm leaves unpenalised."
            yield Violation(Condition.UNPENALISED, text)
        u = u.copy()
        u[free] = 0
        if groups.disjoint:
            yield from _on_parts(_disjoint_groups(groups, weights, norm.p, x, u), words)
            return
        if norm.p == 2:
            yield from _on_overlaps(groups, x, u, norm.subgradient(x), words)
    elif norm.value(x) == math.inf:
        yield Violation(Condition.DOMAIN, "The norm is infinite at the point.")
        return
    else:
        for parts in _atoms(norm, x, u):
            yield from _on_parts(parts, words)

    if (dual := norm.dual.value(u)) > 1 + RATIO_ERROR:
        text = f"The dual norm of the {words.residual} is {dual:.4g} times {words.threshold}."
        yield Violation(Condition.SUBGRADIENT, text)
    elif (size := norm.value(x)) and abs((along := inner(u, x) / size) - 1) > RATIO_ERROR:
        text = f"Along the point, the {words.residual} is {along:.4g} times {words.threshold}."
        yield Violation(Condition.SUBGRADIENT, text)


def _disjoint_groups(groups: Groups, weights: Array, p: float, x: Array, u: Array) -> Parts:
    if p == 2:
        lengths, duals = (np.sqrt(group_sums(groups, np.abs(a) ** 2)) for a in (x, u))
    else:
        lengths, duals = group_maxima(groups, x), group_sums(groups, np.abs(u))
    along = group_sums(groups, np.real(u.conj() * x)) / lengths
    # Unnamed groups of one entry each are an ℓ1 norm, whose user thinks of entries.
    noun = (
        _noun(x)
        if list(groups.names) == groups.indices.tolist() and (groups.sizes == 1).all()
        else "group"
    )
    return Parts(noun, groups.names, lengths > 0, duals / weights, along / weights)


def _atoms(norm: Norm, x: Array, u: Array) -> Iterator[Parts]:
    """The atoms of x, if the norm has them; for latent groups, with the unused groups too."""
    try:
        terms = norm.decompose(x)
    except TypeError:
        return
    along = np.real(terms.atoms.matrix @ u.conj().ravel())
    active = terms.weights > RATIO_ERROR**2 * terms.weights.sum()
    if isinstance(norm, LatentGroupNorm):
        groups, weights = norm.groups.take(norm.weights > 0), norm.weights[norm.weights > 0]
        used = dict(zip(terms.names or (), np.where(active, along, np.nan), strict=True))
        along = np.array([used.get(name, np.nan) for name in groups.names])
        sizes = np.sqrt(group_sums(groups, np.abs(norm.as_rows(u)) ** 2)) / weights
        yield Parts("group", groups.names, ~np.isnan(along), sizes, along)
    else:
        noun = "atom" if terms.left is None else "rank-one term"
        yield Parts(noun, terms.names or range(len(terms)), active, np.abs(along) * active, along)


def _on_parts(parts: Parts, words: Words) -> Iterator[Violation]:
    noun, names, active, size, along = parts
    residual = f"The {words.residual}"

    def worst(broken: Any, amounts: Array) -> tuple[str, str]:
        """The parts that break a condition, from the furthest off, and their amounts."""
        order = np.flatnonzero(broken)[np.argsort(-np.abs(amounts[broken] - 1), kind="stable")]
        figures = dict.fromkeys(f"{amount:.4g}" for amount in amounts[order[:LISTED]])
        return named(noun, [names[i] for i in order]), ", ".join(figures)

    if (broken := active & (size < RATIO_ERROR)).any():
        text = f"{residual} is 0 on {worst(broken, size)[0]}: {words.unshrunk}."
        yield Violation(Condition.SHRINKAGE, text)
    if (broken := active & (along < -(1 - RATIO_ERROR) * size)).any():
        place, _ = worst(broken, size)
        text = f"{residual} points against {place}, as if that had changed sign or grown."
        yield Violation(Condition.DIRECTION, text)
    if (broken := active & (along < (1 - RATIO_ERROR) * size)).any():
        place, cosines = worst(broken, along / size)
        text = f"{residual} is not aligned with {place} (cosine {cosines}, instead of 1)."
        yield Violation(Condition.DIRECTION, text)
    if (broken := active & (np.abs(size - 1) > RATIO_ERROR)).any():
        place, ratios = worst(broken, size)
        text = f"{residual} on {place} is {ratios} times {words.threshold}, instead of equal to it."
        yield Violation(Condition.THRESHOLD, text)
    if (broken := ~active & (size > 1 + RATIO_ERROR)).any():
        place, ratios = worst(broken, size)
        text = f"{residual} on {place} is {ratios} times {words.threshold}, too much for a zero."
        yield Violation(Condition.ZERO, text)


def _on_overlaps(
    groups: Groups, x: Array, u: Array, gradient: Array, words: Words
) -> Iterator[Violation]:
    """On an entry that is not 0, a sum of lengths is differentiable, so u must be its gradient."""
    squares = _row_sums(np.abs(gradient) ** 2)
    ratios = _row_sums(np.real(u.conj() * gradient)) / squares
    if (rows := np.flatnonzero((squares > 0) & (np.abs(ratios - 1) > RATIO_ERROR))).size:
        row = int(rows[np.argmin(np.bincount(groups.indices, minlength=len(x))[rows])])
        owners = named("group", [groups.names[g] for g in groups.owner[groups.indices == row]])
        text = (
            f"The {words.residual} on {_noun(x)} {row}, of {owners}, is {ratios[row]:.4g} times "
            "what the final lengths of the groups call for."
        )
        yield Violation(Condition.THRESHOLD, text)


def _row_sums(values: Array) -> Any:
    return values.sum(axis=tuple(range(1, values.ndim)))


def _noun(x: Array) -> str:
    return "entry" if x.ndim == 1 else "row"
