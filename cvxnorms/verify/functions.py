"""`check_prox` and `check_value`: a user's function against a norm's own."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.errors import AccuracyError
from cvxnorms.inputs import as_array, as_choice, as_count, as_nonnegative
from cvxnorms.norms.base import Norm
from cvxnorms.verify.diagnosis import diagnose
from cvxnorms.verify.reports import Report
from cvxnorms.verify.samples import SCALES, checked_shape, length, points, sample, steps
from cvxnorms.verify.trials import Claim, Trial, shrink


def check_prox(
    norm: Norm,
    prox: Callable[[Array, float], Any],
    shape: Any,
    squared: bool = False,
    tol: float = 1e-7,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
) -> Report:
    """Check that ``prox(v, t)`` is argmin ½‖x − v‖² + t·f(x), and say why if it is not.

    The inputs have mixed signs, dead groups, exact zeros and ties. The steps are not round, and lie
    on both sides of the one at which the prox becomes 0.

    Parameters
    ----------
    norm : Norm
    prox : function of an array and a positive float
    shape : int or tuple of int
        Keep it small: the check takes about 60 reference proxes and 200 calls of `prox`.
    squared : bool
        Whether the penalty is t·f(x)² instead.
    tol : float
        The error allowed, relative to ‖v‖. It cannot be below 1e-8, the reference's accuracy.
    seed : int
    scales : sequence of float
        Each input is also tried at two of these. Pass ``()`` to stay near 1.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> l1 = cn.GroupNorm([[0], [1], [2]])
    >>> check_prox(l1, lambda v, t: v - np.clip(v, -t, t), 3).ok
    True
    >>> check_prox(l1, lambda v, t: v - np.clip(v, -t / 2, t / 2), 3).diagnosis
    'It is the prox of this norm, with the step multiplied by 0.5.'
    """
    squared = bool(as_choice(squared, "squared", (False, True)))
    claim = Claim(norm, prox, "prox_squared" if squared else "prox")
    shape, tol, rng, scales = _checked(claim, shape, tol, seed, scales)
    cases, unchecked = _references(claim, points(norm, shape, rng), rng)
    return _run(claim, cases, unchecked, tol, scales)


def check_value(
    norm: Norm,
    value: Callable[[Array], Any],
    shape: Any,
    tol: float = 1e-7,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
) -> Report:
    """Check that ``value(x)`` is the norm of x, and say why if it is not.

    Where the norm is infinite, `value` must return ``inf``. The parameters are those of
    `check_prox`, but `tol` is relative to the norm of x, and may go down to 1e-9.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> def overlapping(x):
    ...     return np.linalg.norm(x[:2]) + np.linalg.norm(x[1:])
    >>> check_value(cn.LatentGroupNorm([[0, 1], [1, 2]]), overlapping, 3).diagnosis
    'It is the overlapping group norm (not the latent one).'
    """
    claim = Claim(norm, value, "value")
    shape, tol, rng, scales = _checked(claim, shape, tol, seed, scales)
    inputs = [x for _ in range(2) for x in points(norm, shape, rng)]
    # Random points can all miss the domain of a gauge. Proxes and their sums do not.
    inputs += list(np.cumsum([sample(norm, shape, rng).x for _ in range(4)], axis=0))
    cases, unchecked = _references(claim, inputs, rng)
    gains = [size / length(x) for x, _, size in cases if 0 < size < math.inf]
    return _run(replace(claim, gain=max(gains, default=0.0)), cases, unchecked, tol, scales)


Case = tuple[Array, float | None, Any]


def _checked(
    claim: Claim, shape: Any, tol: float, seed: int, scales: Any
) -> tuple[Shape, float, np.random.Generator, list[float]]:
    shape = checked_shape(claim.norm, shape)
    if not callable(claim.function):
        name = claim.member.removesuffix("_squared")
        raise TypeError(f"{name} must be a function, got {type(claim.function).__name__}.")
    least = claim.accuracy
    if not least <= (tol := as_nonnegative(tol, "tol")) < 1:
        raise ValueError(
            f"tol must be below 1 and at least {least:g}, the accuracy of the reference, got {tol}."
        )
    scales = as_array(scales, "scales").ravel()
    if not ((scales >= 1e-100) & (scales <= 1e100)).all():
        raise ValueError(f"scales must lie between 1e-100 and 1e100, got {scales.tolist()}.")
    return shape, tol, np.random.default_rng(as_count(seed, "seed", 0)), scales.tolist()


def _references(
    claim: Claim, inputs: Iterable[Array], rng: np.random.Generator
) -> tuple[list[Case], int]:
    """Each input with its steps and right answers, and how many had none."""
    cases: list[Case] = []
    unchecked, squared = 0, claim.member == "prox_squared"
    for v in inputs:
        try:
            tried = [None] if claim.member == "value" else steps(claim.norm, v, rng, squared)
            cases += [(v, t, claim.reference(v, t)) for t in tried]
        except AccuracyError:
            if (unchecked := unchecked + 1) > 3:
                raise
    return cases, unchecked


def _run(claim: Claim, cases: list[Case], unchecked: int, tol: float, scales: Any) -> Report:
    upcoming = cycle(scales)
    trials = [claim.judge(*case) for case in cases]
    trials += [
        claim.judge(*case, scale)
        for case in cases
        for scale in islice(upcoming, min(len(scales), 2))
    ]
    failed = [trial for trial in trials if trial.error > tol]
    report = Report(
        f"{claim.member} of {claim.norm!r}",
        max(trial.error for trial in trials),
        tol,
        claim.accuracy,
        len(trials),
        len(failed),
        unchecked,
    )
    if not failed:
        return report
    clearest = min(failed, key=lambda trial: (abs(math.log(trial.scale)), -trial.error))
    least = shrink(claim, clearest, tol)
    return replace(
        report,
        error=max(report.error, least.error),
        input=least.input,
        step=least.step,
        expected=least.expected,
        got=least.got,
        diagnosis=diagnose(claim, trials, tol),
        test=_as_test(claim, least, tol),
    )


def _as_test(claim: Claim, trial: Trial, tol: float) -> str:
    name = getattr(claim.function, "__name__", "")
    name = name if name.isidentifier() else claim.member
    digits = 2 + round(-math.log10(claim.accuracy))
    step = "" if trial.step is None else f", {trial.step!r}"
    unit = length(trial.input if step else trial.expected)
    # The largest entry of the error is at least its length over √size.
    atol = tol * (unit if 0 < unit < math.inf else 0) / math.sqrt(np.size(trial.expected))
    lines = [
        f"v = {_literal(trial.input)}",
        f"expected = {_literal(trial.expected, digits)}",
        f"got = {name}(v{step})",
        f"np.testing.assert_allclose(got, expected, rtol=0, atol={atol:.2g})",
    ]
    if "shape" in trial.fault:
        lines[-1] = "assert np.shape(got) == np.shape(expected)"
    if "real numbers" in trial.fault:
        lines[-1] = "assert np.asarray(got).dtype == float"
    if "overwrites" in trial.fault:
        lines.append(f"np.testing.assert_array_equal(v, {_literal(trial.input)})")
    return "\n    ".join([f"def test_{name.strip('_')}():", *lines])


def _literal(x: Any, digits: int = 17) -> str:
    x = np.asarray(x)
    entries = [float(f"{entry:.{digits}g}") + 0.0 for entry in x.ravel()]
    text = repr(np.reshape(entries, x.shape).tolist()).replace("inf", "np.inf")
    return f"np.array({text})" if x.ndim else text
