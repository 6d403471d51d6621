"""The checks of a user's prox, projection, value, oracle and subgradient, and their one driver."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from cvxnorms.arrays import Array, Shape
from cvxnorms.errors import AccuracyError
from cvxnorms.inputs import as_choice, as_count, as_nonnegative
from cvxnorms.norms.base import Norm
from cvxnorms.verify.function_diagnosis import diagnose
from cvxnorms.verify.reports import Report
from cvxnorms.verify.samples import (
    SCALES,
    checked_scales,
    checked_shape,
    inner,
    into_domain,
    length,
    points,
    sample,
    wants_complex,
    with_random_phases,
    with_scales,
)
from cvxnorms.verify.trials import (
    Claim,
    Oracle,
    Projection,
    Prox,
    SquaredProx,
    Subgradient,
    Trial,
    Value,
    rounded,
)

# Ten times the accuracy of the reference.
DOUBLE_TOLERANCE = 1e-7
# About a hundred roundings in single precision, which a small SVD or a search can add up.
SINGLE_TOLERANCE = 1e-5
# A check that lacks a reference on more inputs than this shows too little.
MAX_UNCHECKED = 3


def check_prox(
    norm: Norm,
    prox: Callable[[Array, float], Any],
    shape: Any,
    squared: bool = False,
    tol: float | None = None,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
    dtype: Any = float,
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
    tol : float, optional
        The error allowed, relative to ‖v‖: by default 1e-7, or 1e-5 if `prox` returns numbers of
        single precision. It cannot be below 1e-8, the reference's accuracy.
    seed : int
    scales : sequence of float
        Each input is also tried at two of these. Pass ``()`` to stay near 1.
    dtype : float or complex
        The type of the inputs. Only a monotone norm takes complex ones.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> l1 = cn.GroupNorm([[0], [1], [2]])
    >>> check_prox(l1, lambda v, t: v - np.clip(v, -t, t), 3).ok
    True
    >>> check_prox(l1, lambda v, t: v - np.clip(v, -t / 2, t / 2), 3).diagnosis
    'It is the prox of this norm, with the step multiplied by 0.5.'
    """
    kind = SquaredProx if as_choice(squared, "squared", (False, True)) else Prox
    return _check(kind(norm, prox), shape, tol, seed, scales, dtype)


def check_projection(
    norm: Norm,
    project: Callable[[Array, float], Any],
    shape: Any,
    tol: float | None = None,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
    dtype: Any = float,
) -> Report:
    """Check that ``project(v, radius)`` is the point nearest to v whose norm is at most `radius`.

    The radii lie on both sides of the norm of v. The parameters are those of `check_prox`.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> l2 = cn.GroupNorm([[0, 1, 2]])
    >>> check_projection(l2, lambda v, r: v * r / max(np.linalg.norm(v), r), 3).ok
    True
    """
    return _check(Projection(norm, project), shape, tol, seed, scales, dtype)


def check_value(
    norm: Norm,
    value: Callable[[Array], Any],
    shape: Any,
    tol: float | None = None,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
    dtype: Any = float,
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
    return _check(Value(norm, value), shape, tol, seed, scales, dtype)


def check_oracle(
    norm: Norm,
    oracle: Callable[[Array], Any],
    shape: Any,
    tol: float | None = None,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
    dtype: Any = float,
) -> Report:
    """Check that ``oracle(u)`` is a point a of the unit ball that maximises ⟨a, u⟩.

    Any maximiser is right, and every u that is tried has one. The parameters are those of
    `check_prox`. `tol` bounds f(a) − 1, and the shortfall of ⟨a, u⟩ relative to ‖a‖·‖u‖.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> box = cn.GroupNorm([[0, 1, 2]], p=np.inf)
    >>> check_oracle(box, np.sign, 3).ok, check_oracle(box, lambda u: np.copysign(1, u), 3).ok
    (True, True)
    """
    return _check(Oracle(norm, oracle), shape, tol, seed, scales, dtype)


def check_subgradient(
    norm: Norm,
    subgradient: Callable[[Array], Any],
    shape: Any,
    tol: float | None = None,
    seed: int = 0,
    scales: Iterable[float] = SCALES,
    dtype: Any = float,
) -> Report:
    """Check that u = ``subgradient(x)`` has dual(u) ≤ 1 and ⟨u, x⟩ = f(x).

    Any subgradient is right, and the norm is finite at every x that is tried. The parameters are
    those of `check_oracle`.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> l1 = cn.GroupNorm([[0], [1], [2]])
    >>> check_subgradient(l1, np.sign, 3).ok, check_subgradient(l1, np.tanh, 3).ok
    (True, False)
    """
    return _check(Subgradient(norm, subgradient), shape, tol, seed, scales, dtype)


def _check(
    claim: Claim, shape: Any, tol: float | None, seed: int, scales: Any, dtype: Any
) -> Report:
    shape, scales = checked_shape(claim.norm, shape), checked_scales(scales)
    if not callable(claim.function):
        name = claim.name.removesuffix("_squared")
        raise TypeError(f"{name} must be a function, got {type(claim.function).__name__}.")
    if tol is not None and not claim.accuracy <= (tol := as_nonnegative(tol, "tol")) < 1:
        raise ValueError(
            f"tol must be below 1 and at least {claim.accuracy:g}, the accuracy of the reference, "
            f"got {tol}."
        )
    rng = np.random.default_rng(as_count(seed, "seed", 0))
    inputs = _inputs(claim, shape, rng)
    if wants_complex(claim.norm, dtype):
        inputs = [with_random_phases(v, rng) for v in inputs]
    cases, unchecked = _references(claim, inputs, rng)
    if isinstance(claim, Value):
        gains = [size / length(x) for x, _, size in cases if 0 < size < math.inf]
        claim = replace(claim, gain=max(gains, default=0.0))

    trials = [claim.judge(*case, scale) for case, scale in with_scales(cases, scales)]
    tol = tol or (SINGLE_TOLERANCE if _in_single_precision(trials) else DOUBLE_TOLERANCE)
    error, failures = max(t.error for t in trials), sum(t.error > tol for t in trials)
    subject = f"{claim.name} of {claim.norm!r}"
    report = Report(subject, error, tol, claim.accuracy, len(trials), failures, unchecked)
    if report.ok:
        return report
    example, diagnosis = diagnose(claim, trials, tol)
    return replace(
        report,
        error=max(error, example.error),
        input=example.input,
        step=example.step,
        expected=example.expected,
        got=example.got,
        diagnosis=diagnosis,
        test=_as_test(claim, example, tol),
    )


def _inputs(claim: Claim, shape: Shape, rng: Generator) -> Iterable[Array]:
    if not isinstance(claim, Value | Oracle):
        return points(claim.norm, shape, rng)
    # There are no steps to vary, so there is time for more points.
    norm = claim.ball.dual if isinstance(claim, Oracle) else claim.norm
    inputs = [x for _ in range(2) for x in points(norm, shape, rng)]
    # Random points can all miss the domain of a gauge. Proxes and their sums do not.
    return inputs + list(np.cumsum([sample(norm, shape, rng).x for _ in range(4)], axis=0))


def _references(
    claim: Claim, inputs: Iterable[Array], rng: Generator
) -> tuple[list[tuple[Array, float | None, Any]], int]:
    """Each input with its steps and right answers, and how many had none."""
    cases, unchecked = [], 0
    for v in inputs:
        try:
            if isinstance(claim, Oracle):
                v = into_domain(claim.ball.dual, v)
            cases += [(v, t, claim.reference(v, t)) for t in claim.steps(v, rng)]
        except AccuracyError:
            if (unchecked := unchecked + 1) > MAX_UNCHECKED:
                raise
    return cases, unchecked


def _in_single_precision(trials: list[Trial]) -> bool:
    """Whether the results are float32, or were: they fit it, and not only as round numbers do."""
    if any(trial.single for trial in trials):
        return True
    results = np.concatenate([[], *(np.ravel(trial.got) for trial in trials if not trial.fault)])
    digits = np.frexp([results.real, results.imag])[0]
    return bool((np.float32(digits) == digits).all() and (np.float16(digits) != digits).any())


def _as_test(claim: Claim, trial: Trial, tol: float) -> str:
    name = getattr(claim.function, "__name__", "")
    name = name if name.isidentifier() else claim.name
    step = "" if trial.step is None else f", {trial.step!r}"
    digits = 2 + round(-math.log10(claim.accuracy))
    lines = [f"v = {_literal(trial.input)}", f"got = {name}(v{step})"]
    if "shape" in trial.fault:
        lines.append(f"assert np.shape(got) == {np.shape(trial.expected)}")
    elif "real numbers" in trial.fault:
        lines.append("assert np.asarray(got).dtype == float")
    elif "overwrites" in trial.fault:
        lines.append(f"np.testing.assert_array_equal(v, {_literal(trial.input)})")
    elif isinstance(claim, Oracle):
        lines += _half_space(claim, trial, tol, digits)
    else:
        unit = length(trial.input if step else trial.expected)
        # The largest entry of the error is at least its length over √size.
        atol = tol * (unit if 0 < unit < math.inf else 0) / math.sqrt(np.size(trial.expected))
        lines.insert(1, f"expected = {_literal(trial.expected, digits)}")
        lines.append(f"np.testing.assert_allclose(got, expected, rtol=0, atol={atol:.2g})")
    return "\n    ".join([f"def test_{name.strip('_')}():", *lines])


def _half_space(claim: Oracle, trial: Trial, tol: float, digits: int) -> list[str]:
    """Lines that assert an inequality which every maximiser meets, and this result does not."""
    v, got, expected = trial.input, trial.got, trial.expected
    if trial.fault:
        return ["assert np.isfinite(got).all()"]
    real = ".real" * np.iscomplexobj(v)
    if claim.shortfall(v, got, expected) > tol:
        least = inner(v, expected) - tol * length(v) * (length(expected) or length(got))
        return [f"assert np.vdot(got, v){real} >= {least:.{digits}g}"]
    nearest = claim.ball.project(got, 1.0)
    normal = (got - nearest) / length(got - nearest)
    return [
        f"normal = {_literal(normal, digits)}  # to a plane that has the ball on one side",
        f"assert np.vdot(got, normal){real} <= {inner(normal, got + nearest) / 2:.{digits}g}",
    ]


def _literal(x: Any, digits: int = 17) -> str:
    x = np.asarray(x)
    text = repr(rounded(x, digits).tolist()).replace("inf", "np.inf")
    return f"np.array({text})" if x.ndim else text
