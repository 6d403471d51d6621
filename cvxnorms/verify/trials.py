"""One call of a user's function, judged against the reference; and how to shrink a failed one."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from cvxnorms.arrays import Array
from cvxnorms.errors import AccuracyError
from cvxnorms.inputs import is_single
from cvxnorms.norms.base import Norm
from cvxnorms.tolerances import ROUNDING, VALUE_TOLERANCE
from cvxnorms.verify.samples import inner, length, radii, steps

# What `Norm.prox` and `Norm.project` promise.
PROX_ACCURACY = 1e-8
# How many sets of entries shrinking tries to zero, at up to two references each.
MAX_CHUNKS = 30
# A shrunk example convinces if it keeps this share of the error, and this many times `tol`.
KEPT_ERROR = 1 / 30
MARGIN = 100


class Trial(NamedTuple):
    """`fault` says what went wrong when it is worse than a wrong number; `error` is then inf.

    `step` is the second argument, if there is one: a step or a radius.
    """

    input: Array
    step: float | None
    expected: Any
    got: Any
    error: float
    fault: str = ""
    scale: float = 1.0
    single: bool = False


@dataclass(frozen=True)
class Claim:
    """That `function` computes one operator of `norm`. A subclass says what is right for it."""

    norm: Norm
    function: Callable[..., Any]

    #: What the operator is called, and how far the reference can be trusted.
    name = ""
    accuracy = PROX_ACCURACY
    #: The powers of s by which the step and the answer grow when the input is multiplied by s.
    degrees = 1, 1

    def steps(self, v: Array, rng: Generator) -> list[Any]:
        """The second arguments to try with v."""
        return [None]

    def reference(self, v: Array, t: Any) -> Any:
        raise NotImplementedError

    def error(self, v: Array, got: Any, expected: Any) -> float:
        """The distance, relative to the input."""
        with np.errstate(over="ignore"):
            return length(got - expected) / (length(v) or 1)

    def judge(self, v: Array, t: float | None, expected: Any, scale: float = 1.0) -> Trial:
        """Call the function on the input times `scale`, whose answer follows by homogeneity."""
        v, expected = np.asarray(v * scale), expected * scale ** self.degrees[1]
        t = None if t is None else float(t * scale ** self.degrees[0])
        given = v.copy()
        try:
            # Only the result counts, so a 0/0 that the function discards is no fault.
            with np.errstate(all="ignore"):
                result = self.function(given) if t is None else self.function(given, t)
        except Exception as raised:
            return Trial(v, t, expected, raised, math.inf, f"raises {type(raised).__name__}", scale)
        got, fault = self._read(result, np.asarray(expected))
        if not fault and not np.array_equal(given, v):
            fault = "overwrites its input"
        if fault:
            return Trial(v, t, expected, got, math.inf, fault, scale)
        return Trial(
            v, t, expected, got, self.error(v, got, expected), "", scale, is_single(result)
        )

    def _read(self, result: Any, expected: Array) -> tuple[Any, str]:
        """The result as numbers, and its fault if it has one."""
        try:
            got = np.asarray(result).astype(expected.dtype, casting="same_kind")
        except TypeError, ValueError:
            array = isinstance(result, np.ndarray)
            kind = f"an array of {result.dtype}" if array else type(result).__name__
            wanted = "complex" if np.iscomplexobj(expected) else "real"
            return result, f"returns {kind} instead of {wanted} numbers"
        if got.shape != expected.shape:
            return got, f"returns the shape {got.shape} instead of {expected.shape}"
        answer = got.item() if isinstance(self, Value) else got
        if np.isnan(got).any():
            return answer, "returns NaN"
        infinite = np.isinf(got).any() and not isinstance(self, Value)
        return answer, "returns infinity" if infinite else ""


class Prox(Claim):
    name = "prox"

    def steps(self, v: Array, rng: Generator) -> list[Any]:
        return steps(self.norm, v, rng, squared=False)

    def reference(self, v: Array, t: Any) -> Any:
        return self.norm.prox(v, t)


class SquaredProx(Claim):
    name = "prox_squared"
    degrees = 0, 1

    def steps(self, v: Array, rng: Generator) -> list[Any]:
        return steps(self.norm, v, rng, squared=True)

    def reference(self, v: Array, t: Any) -> Any:
        return self.norm.prox_squared(v, t)


class Projection(Claim):
    name = "project"

    def steps(self, v: Array, rng: Generator) -> list[Any]:
        return radii(self.norm, v, rng)

    def reference(self, v: Array, t: Any) -> Any:
        return self.norm.project(v, t)


@dataclass(frozen=True)
class Value(Claim):
    """`gain` is the largest ratio f(x)/‖x‖ seen, which sets the rounding error of a value."""

    gain: float = 0.0

    name = "value"
    accuracy = VALUE_TOLERANCE

    def reference(self, v: Array, t: Any) -> Any:
        return self.norm.value(v)

    def error(self, v: Array, got: Any, expected: Any) -> float:
        """The difference, relative to the answer."""
        if math.inf in (got, expected):
            return 0.0 if got == expected else math.inf
        largest = self.gain * length(v)
        return max(abs(got - expected) - ROUNDING * largest, 0) / (expected or largest or 1)


class Oracle(Claim):
    """A point of the unit ball of `ball` that maximises its product with the input."""

    name = "oracle"
    degrees = 0, 0

    @property
    def ball(self) -> Norm:
        return self.norm

    def reference(self, v: Array, t: Any) -> Any:
        return self.ball.dual.subgradient(v)

    def error(self, v: Array, got: Any, expected: Any) -> float:
        """The reference is only one maximiser, so this measures the two conditions instead."""
        return max(self.shortfall(v, got, expected), self.excess(got), 0.0)

    def shortfall(self, v: Array, got: Array, expected: Array) -> float:
        """How far the product is below the largest, relative to the size of its terms."""
        return inner(v, expected - got) / (length(v) * (length(expected) or length(got)) or 1)

    def excess(self, got: Array) -> float:
        """How far the point is outside the ball, relative to its size."""
        bounds = self.ball.bounds(got)
        if bounds.gap <= VALUE_TOLERANCE and bounds.upper < math.inf:
            return bounds.lower - 1
        # Rounding alone can leave a gauge's domain, but changes the distance to the ball little.
        return length(got - self.ball.project(got, 1.0)) / length(got)


class Subgradient(Oracle):
    """A subgradient at x maximises ⟨u, x⟩ over the dual ball."""

    name = "subgradient"

    @property
    def ball(self) -> Norm:
        return self.norm.dual


def shrink(claim: Claim, trial: Trial, tol: float, alike: Callable[[Trial], bool]) -> Trial:
    """A trial that fails in the same way, on an input with fewer non-zeros and fewer digits."""
    least = min(trial.error, max(MARGIN * tol, KEPT_ERROR * min(trial.error, 1)))
    finite = np.isfinite(trial.expected).all()

    def adopt(v: Array, t: float | None) -> bool:
        nonlocal trial
        with suppress(AccuracyError, ValueError):  # the new input may have no reference
            new = claim.judge(v, t, claim.reference(v, t))
            same = new.fault == trial.fault and np.isfinite(new.expected).all() == finite
            if same and new.error >= least and alike(new):
                trial = new._replace(scale=trial.scale)
                return True
        return False

    chunks = deque([np.flatnonzero(trial.input)])
    for _ in range(MAX_CHUNKS):
        if not chunks:
            break
        v, t, chunk = trial.input.copy(), trial.step, chunks.popleft()
        v.flat[chunk] = 0
        # A shorter input may fail only at a step that is shorter in proportion.
        shorter = t and claim.degrees[0] and t * length(v) / (length(trial.input) or 1)
        if not (adopt(v, t) or (shorter and adopt(v, shorter))) and len(chunk) > 1:
            chunks.extend(np.array_split(chunk, 2))
    any(adopt(rounded(trial.input, digits), trial.step) for digits in (1, 2, 4))
    if (t := trial.step) is not None:
        any(adopt(trial.input, float(rounded(t, digits))) for digits in (1, 2, 4, 6))
    return trial


def rounded(x: Any, digits: int) -> Array:
    """To this many significant digits, in each part of a complex number."""
    kind = complex if np.iscomplexobj(x) else float
    entries = [kind(f"{entry:.{digits}g}") + 0.0 for entry in np.ravel(x)]  # −0 becomes 0
    return np.reshape(entries, np.shape(x))
