"""One call of a user's function, judged against the reference; and how to shrink a failed one."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.base import Norm
from cvxnorms.tolerances import VALUE_TOLERANCE
from cvxnorms.verify.samples import length

PROX_ACCURACY = 1e-8
# How many sets of entries shrinking tries to zero, at up to two references each.
MAX_CHUNKS = 30


class Trial(NamedTuple):
    """`fault` says what went wrong when it is worse than a wrong number; `error` is then inf."""

    input: Array
    step: float | None
    expected: Any
    got: Any
    error: float
    fault: str = ""
    scale: float = 1.0


@dataclass(frozen=True)
class Claim:
    """That `function` computes the value of `norm`, its prox, or the prox of its square.

    `gain` is the largest ratio f(x)/‖x‖ seen, which sets the rounding error of a value.
    """

    norm: Norm
    function: Callable[..., Any]
    member: str
    gain: float = 0.0

    @property
    def accuracy(self) -> float:
        """How far the reference itself can be trusted."""
        return VALUE_TOLERANCE if self.member == "value" else PROX_ACCURACY

    def reference(self, v: Array, t: float | None) -> Any:
        return getattr(self.norm, self.member)(v, *_optional(t))

    def judge(self, v: Array, t: float | None, expected: Any, scale: float = 1.0) -> Trial:
        """Call the function on the input times `scale`, whose answer follows by homogeneity."""
        v, expected = np.asarray(v * scale), expected * scale
        if t is not None:
            t = float(t * scale if self.member == "prox" else t)
        got, fault = self._call(v, t, np.shape(expected))
        error = math.inf if fault else self.error(v, got, expected)
        return Trial(v, t, expected, got, error, fault, scale)

    def error(self, v: Array, got: Any, expected: Any) -> float:
        """Relative to the input for a prox, and to the answer for a value."""
        if self.member != "value":
            with np.errstate(over="ignore"):
                return length(got - expected) / (length(v) or 1)
        if math.inf in (got, expected):
            return 0.0 if got == expected else math.inf
        largest = self.gain * length(v)
        return max(abs(got - expected) - 1e-15 * largest, 0) / (expected or largest or 1)

    def _call(self, v: Array, t: float | None, shape: tuple[int, ...]) -> tuple[Any, str]:
        given = v.copy()
        try:
            # Only the result counts, so a 0/0 that the function discards is no fault.
            with np.errstate(all="ignore"):
                result = self.function(given, *_optional(t))
        except Exception as error:
            return error, f"raises {type(error).__name__}"
        try:
            got = np.asarray(result).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            return result, f"returns {_kind(result)} instead of real numbers"
        if got.shape != shape:
            return got, f"returns the shape {got.shape} instead of {shape}"
        answer = got.item() if self.member == "value" else got
        if np.isnan(got).any():
            return answer, "returns NaN"
        if self.member != "value" and np.isinf(got).any():
            return answer, "returns infinity"
        return answer, "" if np.array_equal(given, v) else "overwrites its input"


def shrink(claim: Claim, trial: Trial, tol: float) -> Trial:
    """A trial that fails in the same way, on an input with fewer non-zeros and fewer digits."""
    # Stay well clear of the tolerance, so that the example convinces.
    least = min(trial.error, max(100 * tol, min(trial.error, 1) / 30))
    finite = np.isfinite(trial.expected).all()

    def adopt(v: Array, t: float | None) -> bool:
        nonlocal trial
        with suppress(AccuracyError):
            new = claim.judge(v, t, claim.reference(v, t))
            alike = new.fault == trial.fault and np.isfinite(new.expected).all() == finite
            if alike and new.error >= least:
                trial = new
                return True
        return False

    chunks = deque([np.flatnonzero(trial.input)])
    for _ in range(MAX_CHUNKS):
        if not chunks:
            break
        v, t, chunk = trial.input.copy(), trial.step, chunks.popleft()
        v.flat[chunk] = 0
        # A shorter input may fail only at a step that is shorter in proportion.
        shorter = t and claim.member == "prox" and t * length(v) / (length(trial.input) or 1)
        if not (adopt(v, t) or (shorter and adopt(v, shorter))) and len(chunk) > 1:
            chunks.extend(np.array_split(chunk, 2))
    any(adopt(_rounded(trial.input, digits), trial.step) for digits in (1, 2, 4))
    if (t := trial.step) is not None:
        any(adopt(trial.input, float(_rounded(t, digits))) for digits in (1, 2, 4, 6))
    return trial


def _rounded(x: Any, digits: int) -> Array:
    rounded = np.array(x, dtype=float)
    rounded[rounded != 0] = [float(f"{entry:.{digits}g}") for entry in rounded[rounded != 0]]
    return rounded + 0.0  # which turns −0 into 0


def _optional(t: float | None) -> tuple[float, ...]:
    return () if t is None else (t,)


def _kind(result: Any) -> str:
    return f"an array of {result.dtype}" if hasattr(result, "dtype") else type(result).__name__
