"""`planted`: problems whose optimum is known by construction, and points measured against it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.linalg.blas import dger
from scipy.special import expit

from cvxnorms.arrays import Array
from cvxnorms.errors import TooLargeError
from cvxnorms.inputs import as_choice, as_count
from cvxnorms.norms.base import Norm
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.tolerances import ROUNDING, VALUE_TOLERANCE
from cvxnorms.verify.expressions import ConvexityBound, Point, bounds_near
from cvxnorms.verify.reference import LEAST_UNCERTAINTY, Measures
from cvxnorms.verify.samples import checked_shape, inner, length, natural_step

MAX_ENTRIES = 500_000_000
# The length of the noise, as a share of the length of the signal.
NOISE_LEVEL = 0.3
# A prox that is shorter than this share of v's entries is mostly its own error.
LEAST_PROX = 1e-3
# No error of a prox leaves the planted point this far from optimal.
ALTERED = 1e-4


@dataclass(frozen=True, eq=False, repr=False)
class Planted:
    """A problem with its minimiser `x` and its minimum `value`.

    With z = A vec(x) + intercept and vec in row order, the loss is ½‖z − b‖², or Σ log(1 + e^(−bz))
    for labels b = ±1. The problem is min loss + lam·norm(x), or min loss with norm(x) ≤ radius.

    Attributes
    ----------
    A, b, x : array
    lam : float
        The factor on the penalty, or the multiplier of the constraint.
    value : float
    norm : Norm
    loss : "squares" or "logistic"
    radius : float or None
    intercept : float or None
        Its optimal value, if the problem has one. It is not penalised.
    """

    A: Array
    b: Array
    lam: float
    x: Array
    value: float
    norm: Norm
    loss: str = "squares"
    radius: float | None = None
    intercept: float | None = None

    def __repr__(self) -> str:
        size = f"lam = {self.lam:.6g}" if self.radius is None else f"radius {self.radius:.6g}"
        kinds = ", logistic" * (self.loss == "logistic") + ", intercept" * bool(self.intercept)
        return (
            f"Planted: {len(self.b)} samples{kinds}, x of shape {self.x.shape} with "
            f"{np.count_nonzero(self.x)} non-zeros, {size}, value {self.value:.9g}"
        )


def planted(
    norm: Norm,
    shape: Any,
    n_samples: int,
    seed: int = 0,
    loss: str = "squares",
    constrained: bool = False,
    intercept: bool = False,
) -> Planted:
    """A regression or a classification with a norm, made to fit a chosen minimiser.

    A prox x = prox(v, t) comes with its own subgradient u = (v − x)/t. If −r is the gradient of the
    loss at A vec(x), a rank-one change to a Gaussian A gives Aᵀr = lam·u, so that x is optimal.

    Parameters
    ----------
    norm : Norm
    shape : int or tuple of int
    n_samples : int
        The rows of A. With at least as many as there are unknowns, x is the only minimiser.
    seed : int
    loss : "squares" or "logistic"
    constrained : bool
        Whether the norm is bounded by `radius`, instead of being a penalty.
    intercept : bool

    Notes
    -----
    No problem is solved: the cost is A itself, at most 5e8 entries, and about ten proxes. x is as
    accurate as those, and has at most n_samples/2 non-zeros where the norm allows.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> f = cn.KSupportNorm(5)
    >>> p = planted(f, 1000, n_samples=100, seed=0)
    >>> gradient = p.A.T @ (p.A @ p.x - p.b)
    >>> np.allclose(f.prox(p.x - gradient, p.lam), p.x, rtol=0, atol=1e-12)
    True
    """
    loss = as_choice(loss, "loss", ("squares", "logistic"))
    constrained = bool(as_choice(constrained, "constrained", (False, True)))
    intercept = bool(as_choice(intercept, "intercept", (False, True)))
    shape, n = checked_shape(norm, shape), as_count(n_samples, "n_samples", 1 + intercept)
    rng, size = np.random.default_rng(as_count(seed, "seed", 0)), math.prod(shape)
    if n * size > MAX_ENTRIES:
        raise TooLargeError(
            f"A may have at most {MAX_ENTRIES:.0e} entries, but n_samples = {n} and shape {shape} "
            f"give {n * size:.1e}. Lower either."
        )
    for _ in range(20):  # v may lie where a one-sided gauge has no prox but 0
        x, u = _pair(norm, rng.standard_normal(shape), max(min(n, size) // 2, 1))
        if np.vdot(u, x) > 0:
            break
    x = x / (np.abs(x).max() or 1)

    A = rng.standard_normal((n, size))
    A /= math.sqrt(n)
    if loss == "squares":
        r = rng.standard_normal(n)
        r -= r.mean() * intercept
        r *= NOISE_LEVEL * (length(x) or 1) / length(r)
        # This lam keeps the changed row of A, in a basis that holds r, as long as the others.
        lam = length(r) * math.sqrt(size / n) / (length(u) or 1)
        c = rng.uniform(1, 2) * intercept
    else:
        x = x * math.sqrt(n) / (length(x) or 1)  # so that the margins are near 1
        b, c, r = _labels(fit := A @ x.ravel(), intercept, rng)
        # With this lam, the change to A leaves A vec(x) alone.
        lam = inner(r, fit) / inner(u, x) if inner(u, x) else 1.0
    A = dger(1 / inner(r, r), lam * u.ravel() - r @ A, r, a=A.T, overwrite_a=True).T
    z, penalty = A @ x.ravel() + c, inner(u, x)
    if loss == "squares":
        b = z + r
    value = float(_losses(loss, z, b).sum()) + lam * penalty * (not constrained)
    return Planted(
        A, b, lam, x, value, norm, loss, penalty if constrained else None, c if intercept else None
    )


class PlantedReference:
    """Measures points against a planted optimum, in units of lam·norm(x) there.

    A point is x, followed by the intercept if there is one.
    """

    def __init__(self, problem: Planted, tol: float, time_limit: float | None) -> None:
        self.problem, self.tol, self._time_limit = problem, tol, time_limit
        self.point = [problem.x, *([] if problem.intercept is None else [problem.intercept])]
        self.optimum, self._running = problem.value, ConvexityBound()
        self._losses = _losses(problem.loss, self._predictions(self.point), problem.b)
        slope = inner(self.residuals(self.point)[0], problem.x)
        self._size = slope / problem.lam
        self.unit = slope or float(self._losses.sum())
        # The minimiser is as good as its subgradient, and this shows the error of that.
        bounds, _ = bounds_near(problem.norm, problem.x, time_limit)
        size = np.clip(self._size, bounds.lower, bounds.upper)
        value = self._losses.sum() + problem.lam * size * (problem.radius is None)
        errors = problem.lam * (size - self._size), value - problem.value
        off = problem.lam * ((problem.radius or size) - size)
        self.uncertainty = max(
            float(np.abs([*errors, off]).max() / abs(self.unit)), LEAST_UNCERTAINTY
        )
        if not self.uncertainty < ALTERED:
            raise ValueError(
                "problem must be as planted() made it, but its x is not optimal for its data. "
                "If a solver overwrites A or b, give it copies."
            )

    def residuals(self, point: Point) -> Point:
        """Minus the gradient of the loss, in x and in the intercept."""
        p, z = self.problem, self._predictions(point)
        r = p.b - z if p.loss == "squares" else p.b * expit(-p.b * z)
        return [(r @ p.A).reshape(p.x.shape), r.sum()][: len(point)]

    def measure(self, point: Point) -> Measures:
        if not all(np.isfinite(array).all() for array in point):
            return Measures.beyond(self.uncertainty)
        p, x = self.problem, point[0]
        losses = _losses(p.loss, self._predictions(point), p.b)
        change, violated = float(np.sum(losses - self._losses)), "the domain of the norm"
        if p.radius and (upper := self._running.at(p.norm, x, self._time_limit)) <= p.radius * (
            1 + min(self.tol, VALUE_TOLERANCE)
        ):
            sizes, violation = np.array([0.0, upper]), np.zeros(2)
        else:
            bounds, away = bounds_near(p.norm, x, self._time_limit)
            sizes, violation = np.array([bounds.lower, bounds.upper]), np.array(away)
            self._running.record(x, math.inf if away[1] else bounds.upper)
        if p.radius is None:
            gaps, value = change + p.lam * (sizes - self._size), losses.sum() + p.lam * sizes[1]
        else:
            gaps, value = np.full(2, change), losses.sum()
            if (outside := (sizes - p.radius) / (p.radius or 1))[0] > violation[0]:
                violated = f"norm(x) <= {p.radius:.6g}"
            violation = np.maximum(violation, outside)
        low, high = (gaps / self.unit).tolist()
        error = self.uncertainty + ROUNDING * self.optimum / self.unit
        distance = math.hypot(*(length(a - b) for a, b in zip(point, self.point, strict=True)))
        return Measures(
            float(value),
            (low - error, high + error),
            (float(violation[0]), float(violation[1])),
            distance / (math.hypot(*map(length, self.point)) or 1),
            error + (high - low if math.isfinite(low) else 0.0),
            violated if violation[0] > self.tol else "",
        )

    def _predictions(self, point: Point) -> Array:
        return self.problem.A @ point[0].ravel() + sum(point[1:])


def _losses(loss: str, z: Array, b: Array) -> Array:
    return (z - b) ** 2 / 2 if loss == "squares" else np.logaddexp(0, -b * z)


def _labels(fit: Array, intercept: bool, rng: Generator) -> tuple[Array, float, Array]:
    """Noisy labels, the best intercept for them, and minus the gradient of the logistic loss."""
    # Labels with too much noise would call for a negative lam. Those with none never do.
    for level in NOISE_LEVEL, 0.0:
        scores = fit + level * rng.standard_normal(fit.size)
        b, c = np.where(scores > 0, 1.0, -1.0), 0.0
        if intercept:  # which matters most if the classes differ in size
            b = np.where(np.argsort(np.argsort(scores)) >= max(fit.size // 3, 1), 1.0, -1.0)
            far = length(fit) + fit.size
            from scipy.optimize import brentq  # slow to import

            c = brentq(lambda c, b=b: b @ expit(-b * (fit + c)), -far, far, xtol=ROUNDING)
        if inner(r := b * expit(-b * (fit + c)), fit) > 0:
            break
    return b, c, r


def _pair(norm: Norm, v: Array, wanted: int) -> tuple[Array, Array]:
    """A prox of v with up to `wanted` non-zeros, or as few as will come; and its subgradient."""
    # Only the group norm has a value that is much cheaper than its dual.
    threshold = math.inf if isinstance(norm, GroupNorm) else norm.dual.value(v)
    t = 0.8 * (threshold if 0 < threshold < math.inf else natural_step(norm, v))
    low, high = 0.0, 1.25 * t if 0 < threshold < math.inf else math.inf
    best, least = (np.zeros_like(v), np.zeros_like(v)), (True, math.inf)
    for _ in range(10):
        x = norm.prox(v, t)
        # Too near the threshold, x would be mostly the prox's own error.
        alive = np.vdot(v - x, x) > LEAST_PROX * length(v - x) * np.abs(v).max() / math.sqrt(v.size)
        count = int(np.count_nonzero(x)) if alive else 0
        if alive and (miss := (count > wanted, abs(count - wanted))) < least:
            best, least = (x, (v - x) / t), miss
        if wanted / 2 < count <= wanted:
            break
        low, high = (t, high) if count > wanted else (low, t)
        t = 2 * t if high == math.inf else (low + high) / 2
    return best
