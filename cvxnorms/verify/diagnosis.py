"""Why a function failed: the neighbouring problem that it solves, or the inputs that break it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.base import Norm
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.norms.groups.latent import LatentGroupNorm
from cvxnorms.verify.samples import length
from cvxnorms.verify.trials import Claim, Trial


class Neighbour(NamedTuple):
    """A norm that is easily mistaken for another; `turned` applies it to the transpose."""

    name: str
    norm: Norm
    turned: bool = False

    def call(self, member: str, v: Array, *arguments: float) -> Any:
        result = getattr(self.norm, member)(v.T if self.turned else v, *arguments)
        return np.transpose(result) if self.turned else result


class Mistake(NamedTuple):
    """The function is `member` of a norm at c·t**power, rather than the claimed one at t."""

    member: str
    power: float
    text: str


_MISTAKES = (
    Mistake("prox", 1, "It is the prox of {norm}{scaled}."),
    Mistake("prox_squared", 1, "It is the prox of the square of {norm}{scaled}."),
    Mistake("prox", 0, "It ignores the step: it is the prox of {norm} at the step {c}."),
    Mistake("prox", -1, "It inverts the step: it is the prox of {norm} at the step {c}/t."),
    Mistake("prox", 2, "It squares the step: it is the prox of {norm} at the step {c}·t²."),
    Mistake("project", 1, "It is the projection on the ball of radius {c}·t of {norm}."),
)

_CONDITIONS: dict[str, Callable[[Trial], Any]] = {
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


def diagnose(claim: Claim, trials: list[Trial], tol: float) -> str:
    """Sentences about a claim that some of `trials` refute."""
    failed = [trial for trial in trials if trial.error > tol]
    sentences = []
    for fault in dict.fromkeys(trial.fault for trial in failed if trial.fault):
        only = _common(trials, [trial for trial in failed if trial.fault == fault])
        sentences.append(f"It {fault}{only and ', only ' + only}.")
    answered = [trial for trial in trials if not trial.fault]
    if wrong := [trial for trial in failed if not trial.fault]:
        sentences.append(
            _neighbouring(claim, answered, wrong, tol) or _pattern(claim, answered, wrong, tol)
        )
    return " ".join(sentences)


def neighbours(norm: Norm, shape: Shape) -> Iterator[Neighbour]:
    """The norm itself, then others in rough order of likeness. Some may not fit the shape."""
    yield Neighbour("this norm", norm)
    if isinstance(norm, GroupNorm | LatentGroupNorm):
        yield from _regrouped(norm, shape)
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
        " with √size weights": np.sqrt(groups.sizes),
        " with all weights 1": np.ones(len(groups)),
        " with its weights squared": norm.weights**2,
    }
    seen: list[Array] = []
    for label, weights in list(weightings.items()):
        if any(np.array_equal(weights, other) for other in seen):
            del weightings[label]
        seen.append(weights)
    for (label, weights), (p, name) in product(weightings.items(), kinds.items()):
        if label or p != own:
            other = LatentGroupNorm(groups, weights) if p is None else GroupNorm(groups, weights, p)
            yield Neighbour(name + label, other)
    if len(shape) == 2 and (groups.sizes == 1).all():
        columns = GroupNorm(np.arange(shape[1])[:, None].tolist())
        yield Neighbour("the sum of the columns' lengths (rows for columns)", columns, turned=True)


def _neighbouring(claim: Claim, answered: list[Trial], wrong: list[Trial], tol: float) -> str:
    """Fit one constant on one trial, and name a neighbour only if it then predicts several more."""
    telling = sorted(filter(_is_telling, answered), key=lambda trial: abs(math.log(trial.scale)))
    if not telling:
        return ""
    worst = max(wrong, key=lambda trial: trial.error)
    tests = [worst, *_spread(telling, 5), *_spread(wrong, 3)]
    limit = min(10 * tol, worst.error / 20)
    explain = _as_value if claim.member == "value" else _as_prox
    for neighbour in neighbours(claim.norm, worst.input.shape):
        # A neighbour that is not defined on this shape, or cannot be computed, explains nothing.
        with suppress(ValueError, AccuracyError), np.errstate(all="ignore"):
            for text, predict in explain(neighbour, telling[0]):
                if all(claim.error(t.input, t.got, predict(t)) <= limit for t in tests):
                    return text
    return ""


Hypotheses = Iterator[tuple[str, Callable[[Trial], Any]]]


def _as_value(neighbour: Neighbour, first: Trial) -> Hypotheses:
    size = neighbour.call("value", first.input)
    for power, name in ((1, neighbour.name), (2, f"the square of {neighbour.name}")):
        if 0 < size < math.inf:
            c = first.got / size**power

            def predict(trial: Trial, c: float = c, power: int = power) -> Any:
                return c * neighbour.call("value", trial.input) ** power

            yield f"It is {name}{_unless_one(', multiplied by', c)}.", predict


def _as_prox(neighbour: Neighbour, first: Trial) -> Hypotheses:
    v, x = first.input, first.got
    size = neighbour.call("value", x)
    if not 0 < size < math.inf:
        return
    # If x is a prox of this norm at all, its optimality conditions give the step away.
    step = float(np.vdot(v - x, x)) / size
    if step <= 0 or length(neighbour.call("prox", v, step) - x) > 1e-2 * length(v):
        return
    actual = {"prox": step, "prox_squared": step / (2 * size), "project": size}
    for member, power, text in _MISTAKES:
        c = actual[member] / (first.step or 1) ** power

        def predict(trial: Trial, c: float = c, member: str = member, power: float = power) -> Any:
            return neighbour.call(member, trial.input, c * (trial.step or 1) ** power)

        scaled = _unless_one(", with the step multiplied by", c)
        yield text.format(norm=neighbour.name, c=f"{c:.6g}", scaled=scaled), predict


def _pattern(claim: Claim, answered: list[Trial], wrong: list[Trial], tol: float) -> str:
    if only := _common(answered, wrong):
        return f"It is wrong only {only}."
    if claim.member != "value":
        with suppress(AccuracyError):
            # The inputs are rescaled so that the step 1 does as much as the failed step did.
            inputs = [
                trial.input / (trial.step or 1) if claim.member == "prox" else trial.input
                for trial in _spread([trial for trial in wrong if trial.scale == 1], 6)
            ]
            if all(claim.judge(v, 1.0, claim.reference(v, 1.0)).error <= tol for v in inputs):
                return "It is right when the step is 1, so look at how it uses the step."
    worst = max(trial.error for trial in wrong)
    if worst < 1e-3:
        return (
            f"Its error is at most {worst:.0e}. If it is iterative or works in single precision, "
            "raise tol."
        )
    return "It matches none of the neighbouring problems that were tried."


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
    for name, holds in _CONDITIONS.items():
        if all(map(holds, failed)):
            share = sum(bool(holds(trial)) for trial in trials) / len(trials)
            # The copies of one input at several scales are not separate evidence.
            if share ** max(len(failed) / 3, 1) < 0.05:
                found.append((share, name))
    return min(found)[1] if found else ""


def _is_telling(trial: Trial) -> bool:
    """Whether the output is far enough from the trivial ones to show what was computed."""
    if trial.step is None:
        return bool(0 < trial.got < math.inf and trial.input.any())
    with np.errstate(over="ignore"):
        moved, kept = length(trial.input - trial.got), length(trial.got)
    return min(moved, kept) > 0.02 * length(trial.input) > 0


def _spread(trials: list[Trial], count: int) -> list[Trial]:
    return trials[:: math.ceil(len(trials) / count)]


def _unless_one(words: str, c: float) -> str:
    digits = 6 if abs(c - 1) > 1e-4 else 8
    return "" if abs(c - 1) < 1e-7 else f"{words} {c:.{digits}g}"
