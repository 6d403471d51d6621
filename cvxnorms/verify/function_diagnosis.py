"""Why a function failed: the neighbouring problem that it solves, or the condition it breaks."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Shape, inf_norm
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.base import Norm
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.norms.groups.k_support import KSupportNorm
from cvxnorms.norms.groups.latent import LatentGroupNorm
from cvxnorms.verify.optimality import (
    RATIO_ERROR,
    Condition,
    Violation,
    Words,
    group_maxima,
    multiplier,
    named,
    violation,
)
from cvxnorms.verify.samples import inner, length
from cvxnorms.verify.trials import (
    MARGIN,
    Claim,
    Oracle,
    Projection,
    SquaredProx,
    Subgradient,
    Trial,
    Value,
    shrink,
)

# An output shows what was computed if it is this share of the input away from 0 and the input.
TELLING = 0.02
# A neighbour must leave no more than this share of the error unexplained.
UNEXPLAINED = 0.05
# A pattern among the failures is named if chance would give it less often than this.
SIGNIFICANCE = 0.05
# How many of the failures a hypothesis is tried on. Each may cost a solve.
TRIED = 6


class Neighbour(NamedTuple):
    """A norm that is easily mistaken for another; `turned` applies it to the transpose."""

    name: str
    norm: Norm
    turned: bool = False

    def call(self, member: str, v: Array, *arguments: float) -> Any:
        result = getattr(self.norm, member)(v.T if self.turned else v, *arguments)
        return np.transpose(result) if self.turned else result


class Explanation(NamedTuple):
    """`factor` is the constant that was fitted, and `error` what is left of a trial's error."""

    text: str
    factor: float
    error: Callable[[Trial], float]


# The function may be a member of a norm at c·t**power, rather than the claimed one at t.
_PROX_MISTAKES = (
    ("prox", 1, "It is the prox of {norm}{scaled}."),
    ("prox_squared", 1, "It is the prox of the square of {norm}{scaled}."),
    ("prox", 0, "It ignores the step: it is the prox of {norm} at the step {c}."),
    ("prox", -1, "It inverts the step: it is the prox of {norm} at the step {c}/t."),
    ("prox", 2, "It squares the step: it is the prox of {norm} at the step {c}·t²."),
    ("project", 1, "It is the projection on the ball of radius {c}·t of {norm}."),
)
_PROJECTION_MISTAKES = (
    ("project", 1, "It is the projection for {norm}{scaled}."),
    ("project", 0, "It ignores the radius: it is the projection for {norm} at the radius {c}."),
    ("prox", 1, "It is the prox of {norm} at the step {c}·radius."),
)

_KINDS_OF_INPUT: dict[str, Callable[[Trial], Any]] = {
    "at 0": lambda trial: not trial.input.any(),
    "on inputs with exact zeros": lambda trial: not trial.input.all(),
    "where the answer is 0": lambda trial: not np.any(trial.expected),
    "where the norm is infinite": lambda trial: np.isinf(trial.expected).any(),
    "on inputs with ties": lambda trial: np.unique(np.abs(trial.input)).size < trial.input.size,
    "on inputs with negative entries": lambda trial: (trial.input < 0).any(),
    "on matrices that are not symmetric": lambda trial: (
        not np.array_equal(trial.input, trial.input.T)
    ),
}


def diagnose(claim: Claim, trials: list[Trial], tol: float) -> tuple[Trial, str]:
    """A small failing call, and sentences about a claim that some of `trials` refute."""
    failed = [trial for trial in trials if trial.error > tol]
    failed.sort(key=lambda trial: (abs(math.log(trial.scale)), -trial.error))
    sentences = []
    for fault in dict.fromkeys(trial.fault for trial in failed if trial.fault):
        only = _common(trials, [trial for trial in failed if trial.fault == fault])
        sentences.append(f"It {fault}{only and ', only ' + only}.")

    answered = [trial for trial in trials if not trial.fault]
    wrong = [trial for trial in failed if not trial.fault]
    if wrong and not (cause := _neighbouring(claim, answered, wrong, tol)):
        worst, at_scale_1 = max(trial.error for trial in wrong), wrong[0].scale == 1
        # Which of these calls fail is chance, and so would be any pattern among them.
        if worst < MARGIN * tol or (worst < RATIO_ERROR and at_scale_1):
            cause = "Its errors are small. If it is iterative or rounds on the way, raise tol."
        else:
            cause = _pattern(claim, answered, wrong, tol)
            if not sentences and at_scale_1 and (shown := _most_telling(claim, wrong, tol)):
                return shown[0], f"{cause} {shown[1]}".strip()
    if wrong:
        sentences.append(cause or "It matches none of the neighbouring problems that were tried.")
    return shrink(claim, failed[0], tol, lambda _: True), " ".join(sentences)


# The neighbouring problems.


def _neighbours(norm: Norm, shape: Shape) -> Iterator[Neighbour]:
    """The norm itself, then others in rough order of likeness. Some may not fit the shape."""
    yield Neighbour("this norm", norm)
    if isinstance(norm, GroupNorm | LatentGroupNorm):
        yield from _regrouped(norm, shape)
    if isinstance(norm, KSupportNorm):
        for k in {max(norm.k - 1, 1), norm.k + 1} - {norm.k}:
            yield Neighbour(f"this norm with k = {k} (not {norm.k})", KSupportNorm(k))
    yield Neighbour("the dual norm", norm.dual)
    if len(shape) == 2:
        yield Neighbour("this norm of the transpose (rows for columns)", norm, turned=True)


def _regrouped(norm: GroupNorm | LatentGroupNorm, shape: Shape) -> Iterator[Neighbour]:
    groups, own = norm.groups, norm.p if isinstance(norm, GroupNorm) else None
    kinds = {
        2: "the group norm with p = 2"
        if own
        else "the overlapping group norm (not the latent one)",
        None: "the latent group norm (not the overlapping one)",
        math.inf: "the group norm with p = inf",
    }
    kinds = {own: "this norm"} | {p: name for p, name in kinds.items() if p != own}
    weightings = {
        "": norm.weights,
        " with all weights 1": np.ones(len(groups)),
        " with √size weights": np.sqrt(groups.sizes),
        " with its weights squared": norm.weights**2,
    }
    seen: list[Array] = []
    for label, weights in list(weightings.items()):
        if any(np.array_equal(weights, other) for other in seen):
            del weightings[label]
        seen.append(weights)
    for (label, weights), (p, name) in product(weightings.items(), kinds.items()):
        if label or p != own:
            other = (
                LatentGroupNorm(groups, weights, norm.axis)
                if p is None
                else GroupNorm(groups, weights, p, norm.axis)
            )
            yield Neighbour(name + label, other)
    if len(shape) == 2 and norm.axis == 0 and (groups.sizes == 1).all():
        columns = GroupNorm(np.arange(shape[1])[:, None].tolist())
        yield Neighbour("the sum of the columns' lengths (rows for columns)", columns, turned=True)


def _neighbouring(claim: Claim, answered: list[Trial], wrong: list[Trial], tol: float) -> str:
    """Fit one constant on one trial, and name a neighbour only if it then predicts the others.

    An explanation that needs no constant is simpler than any that does.
    """
    telling = sorted(filter(_is_telling, answered), key=lambda trial: abs(math.log(trial.scale)))
    if not telling:
        return ""
    worst = max(wrong, key=lambda trial: trial.error)
    tests = [worst, *_spread(wrong), *(trial for trial in telling if trial.scale == 1)]
    limit = min(10 * tol, UNEXPLAINED * worst.error)
    best = ""
    for neighbour in _neighbours(claim.norm, worst.input.shape):
        # A neighbour that is not defined on this shape, or cannot be computed, explains nothing.
        with suppress(ValueError, AccuracyError), np.errstate(all="ignore"):
            for text, factor, error in _explanations(claim, neighbour, telling[0], tol):
                if (factor == 1 or not best) and all(error(trial) <= limit for trial in tests):
                    if factor == 1:
                        return text
                    best = text
    return best


def _explanations(
    claim: Claim, neighbour: Neighbour, first: Trial, tol: float
) -> Iterator[Explanation]:
    if isinstance(claim, Value):
        return _as_value(claim, neighbour, first, tol)
    if isinstance(claim, Oracle):
        return _as_oracle(claim, neighbour, first, tol)
    return _as_prox(claim, neighbour, first, tol)


def _as_value(
    claim: Value, neighbour: Neighbour, first: Trial, tol: float
) -> Iterator[Explanation]:
    size = neighbour.call("value", first.input)
    for power, name in ((1, neighbour.name), (2, f"the square of {neighbour.name}")):
        if 0 < size < math.inf:
            c, shown = _fitted(first.got / size**power, tol)

            def error(trial: Trial, c: float = c, power: int = power) -> float:
                predicted = c * neighbour.call("value", trial.input) ** power
                return claim.error(trial.input, trial.got, predicted)

            yield Explanation(f"It is {name}{f', multiplied by {shown}' * (c != 1)}.", c, error)


def _as_oracle(
    claim: Oracle, neighbour: Neighbour, first: Trial, tol: float
) -> Iterator[Explanation]:
    other = replace(claim, norm=neighbour.norm)
    if neighbour.turned or not 0 < (best := other.ball.dual.value(first.input)) < math.inf:
        return
    c, shown = _fitted(inner(first.got, first.input) / best, tol)

    def error(trial: Trial) -> float:
        return other.error(trial.input, trial.got / c, other.reference(trial.input, None))

    scaled = f", multiplied by {shown}{': it minimises' * (c < 0)}" * (c != 1)
    yield Explanation(f"It is the {claim.name} of {neighbour.name}{scaled}.", c, error)


def _as_prox(claim: Claim, neighbour: Neighbour, first: Trial, tol: float) -> Iterator[Explanation]:
    v, x = first.input, first.got
    size = neighbour.call("value", x)
    if not 0 < size < math.inf:
        return
    # If x is a prox of this norm at all, its optimality conditions give the step away.
    step = inner(v - x, x) / size
    if step <= 0 or length(neighbour.call("prox", v, step) - x) > TELLING * length(v):
        return
    actual = {"prox": step, "prox_squared": step / (2 * size), "project": size}
    projects = isinstance(claim, Projection)
    for member, power, text in _PROJECTION_MISTAKES if projects else _PROX_MISTAKES:
        c, shown = _fitted(actual[member] / (first.step or 1) ** power, tol / TELLING)

        def error(trial: Trial, c: float = c, member: str = member, power: int = power) -> float:
            predicted = neighbour.call(member, trial.input, c * (trial.step or 1) ** power)
            return claim.error(trial.input, trial.got, predicted)

        scaled = f", with the {'radius' if projects else 'step'} multiplied by {shown}" * (c != 1)
        yield Explanation(text.format(norm=neighbour.name, c=shown, scaled=scaled), c, error)


def _fitted(c: float, error: float) -> tuple[float, str]:
    """A constant that is known to this relative error, and the digits of it that are known."""
    shown = f"{c:.{max(int(-math.log10(error)), 1)}g}"
    return (1.0, "1") if abs(c - 1) <= error else (c, f"{c:.8g}" if shown == "1" else shown)


def _is_telling(trial: Trial) -> bool:
    """Whether the output is far enough from the trivial ones to show what was computed."""
    with np.errstate(over="ignore"):
        if trial.step is None:
            return bool(0 < length(trial.got) < math.inf and trial.input.any())
        moved, kept = length(trial.input - trial.got), length(trial.got)
    return min(moved, kept) > TELLING * length(trial.input) > 0


# The inputs on which it fails.


def _pattern(claim: Claim, answered: list[Trial], wrong: list[Trial], tol: float) -> str:
    if only := _common(answered, wrong):
        return f"It is wrong only {only}."
    if isinstance(claim, Value):
        signs = {trial.got > trial.expected for trial in wrong}
        return f"Where it is wrong, it is too {'large' if True in signs else 'small'}." * (
            len(signs) == 1
        )

    def is_right(v: Array, t: float | None) -> bool:
        with suppress(AccuracyError, ValueError):
            return claim.judge(v, t, claim.reference(v, t)).error <= tol
        return False

    tried = _spread(wrong)
    # The inputs are rescaled so that the step 1 does as much as the failed step did.
    if tried[0].step and all(
        is_right(t.input / (t.step or 1) ** claim.degrees[0], 1.0) for t in tried
    ):
        word = "radius" if isinstance(claim, Projection) else "step"
        return f"It is right when the {word} is 1, so look at how it uses the {word}."
    if not isinstance(norm := claim.norm, GroupNorm) or norm.axis != 0:
        return ""
    shape = tried[0].input.shape
    if not norm.groups.disjoint:
        alone = np.bincount(norm.groups.indices, minlength=shape[0]) <= 1
        if alone.any() and all(is_right((t.input.T * alone).T, t.step) for t in tried):
            rule = _rule_for_overlaps(norm) if claim.name == "prox" else ""
            return f"It is right when the entries that groups share are 0. {rule}".strip()
    elif claim.name == "prox":
        errors = np.max([np.abs(t.got - t.expected) / (length(t.input) or 1) for t in wrong], 0)
        off = np.flatnonzero(group_maxima(norm.groups, errors) > tol)
        if 0 < len(off) < len(norm.groups):
            place = named("group", [norm.groups.names[g] for g in off])
            return f"Of the groups, it is wrong only on {place}."
    return ""


def _rule_for_overlaps(norm: GroupNorm) -> str:
    pairs = combinations([set(group) for group in norm.groups], 2)
    if all(a <= b or b <= a or not a & b for a, b in pairs):
        return "Nested groups must be shrunk in order, each before those that contain it."
    return "Overlapping groups cannot be shrunk one at a time, in any order."


def _common(trials: list[Trial], failed: list[Trial]) -> str:
    """The narrowest condition that all failures meet, unless that could well be chance."""
    scales = [trial.scale for trial in failed]
    if 1 not in scales:  # the same inputs passed at scale 1, so this is no chance
        if max(scales) < 1:
            return f"at scales of {max(scales):.0e} and below"
        return (
            f"at scales of {min(scales):.0e} and above" if min(scales) > 1 else "far from scale 1"
        )
    found = []
    for name, holds in _KINDS_OF_INPUT.items():
        if all(map(holds, failed)):
            share = sum(bool(holds(trial)) for trial in trials) / len(trials)
            # The copies of one input at several scales are not separate evidence.
            if share ** max(len(failed) / 3, 1) < SIGNIFICANCE:
                found.append((share, name))
    return min(found)[1] if found else ""


def _spread(trials: list[Trial]) -> list[Trial]:
    return trials[:: math.ceil(len(trials) / TRIED)]


# The optimality conditions.


def _most_telling(claim: Claim, wrong: list[Trial], tol: float) -> tuple[Trial, str] | None:
    """A small call that breaks the most telling condition, and a sentence on that call."""
    clear = [trial for trial in wrong if trial.scale == 1 and trial.error > RATIO_ERROR]
    found = [(broken, t) for t in _spread(clear or wrong) if (broken := _broken(claim, t))]
    if not found:
        return None
    first, trial = min(found, key=lambda pair: pair[0].condition)

    def alike(other: Trial) -> bool:
        broken = _broken(claim, other)
        return broken is not None and broken.condition == first.condition

    trial = shrink(claim, trial, tol, alike)
    text = (_broken(claim, trial) or first).text
    return trial, f"In the failing call, {text[0].lower()}{text[1:]}"


def _broken(claim: Claim, trial: Trial) -> Violation | None:
    if isinstance(claim, Value):
        return None
    norm, v, x, t = claim.norm, trial.input, trial.got, trial.step or 0.0
    if isinstance(claim, Subgradient):
        return violation(norm, v, x, 1.0, Words("output", "its bound", "it is left out"))
    size = norm.bounds(x).upper
    if isinstance(claim, Oracle):
        best = inner(v, trial.expected)
        if size > 1 + RATIO_ERROR or (best > 0 and size < 1 - RATIO_ERROR):
            text = f"The output has the norm {size:.4g}, instead of 1.{_count(trial)}"
            return Violation(Condition.RADIUS, text)
        words = Words("input", "the best score", "that has no score")
        found = violation(norm, x, v, best, words) if best > 0 else None
        return found and found._replace(text=found.text + _count(trial))

    if norm.monotone and (flipped := _flipped(norm, v, x)):
        return Violation(Condition.SIGN, f"{flipped} changed sign.")
    if isinstance(claim, SquaredProx):
        t *= 2 * size
    elif isinstance(claim, Projection):
        if text := _off_the_sphere(norm, trial, size):
            return Violation(Condition.RADIUS, text)
        t = multiplier(norm, x, v - x)
    found = violation(norm, x, v - x, t, Words("residual v − x")) if t > 0 else None
    return found and found._replace(text=found.text + _count(trial))


def _flipped(norm: Norm, v: Array, x: Array) -> str:
    """The groups, or else the entries, whose sign a monotone norm's operator may not change."""
    products = np.real(v.conj() * x)
    flipped = products < -RATIO_ERROR * np.abs(v) * inf_norm(v)
    if not flipped.any():
        return ""
    if isinstance(norm, GroupNorm) and (norm.groups.sizes > 1).any():
        turned, kept = (
            group_maxima(norm.groups, norm.as_rows(mask)) > 0 for mask in (flipped, products > 0)
        )
        if (turned & ~kept).any():
            return named("group", [norm.groups.names[g] for g in np.flatnonzero(turned & ~kept)])
    places = np.argwhere(flipped).tolist()
    return named("entry", [place[0] if v.ndim == 1 else tuple(place) for place in places])


def _off_the_sphere(norm: Norm, trial: Trial, size: float) -> str:
    """A projection keeps a point of the ball, and takes any other to where the norm is as great."""
    v, x = trial.input, trial.got
    if length(trial.expected - v) <= RATIO_ERROR**2 * length(v):
        return "The input is inside the ball, but was moved."
    if abs(size - norm.bounds(trial.expected).upper) > RATIO_ERROR * (radius := trial.step or 1):
        return f"The output's norm is {size / radius:.4g} times the radius.{_count(trial)}"
    if length(x * length(v) - v * length(x)) <= RATIO_ERROR * length(x) * length(v) > 0:
        return "The input was only rescaled, which does not give the nearest point of this ball."
    return ""


def _count(trial: Trial) -> str:
    """A sentence on the numbers of non-zeros, if they differ."""
    floor = RATIO_ERROR**2 * max(inf_norm(trial.got), inf_norm(trial.expected))
    got, expected = (np.count_nonzero(np.abs(a) > floor) for a in (trial.got, trial.expected))
    return f" Non-zeros: {got}, against {expected} in the reference." * bool(got != expected)
