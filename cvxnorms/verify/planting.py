"""`planted`: regression problems whose optimum is known by construction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.blas import dger

from cvxnorms.arrays import Array
from cvxnorms.errors import TooLargeError
from cvxnorms.inputs import as_count
from cvxnorms.norms.base import Norm
from cvxnorms.verify.samples import checked_shape, length, natural_step

MAX_ENTRIES = 500_000_000
NOISE = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class Planted:
    """`x` minimises ½‖A vec(x) − b‖² + lam·f(x), with vec in row order. `value` is that minimum."""

    A: Array
    b: Array
    lam: float
    x: Array
    value: float

    def __repr__(self) -> str:
        return (
            f"Planted: {len(self.b)} samples, x of shape {self.x.shape} with "
            f"{np.count_nonzero(self.x)} non-zeros, lam = {self.lam:.6g}, value {self.value:.9g}"
        )


def planted(norm: Norm, shape: Any, n_samples: int, seed: int = 0) -> Planted:
    """A problem min ½‖A vec(x) − b‖² + lam·f(x), made to fit a chosen minimiser.

    A prox x = prox(v, t) comes with its own subgradient u = (v − x)/t. For a random residual r, a
    rank-one change to a Gaussian A gives Aᵀr = lam·u, so x is optimal for b = A vec(x) + r.

    Parameters
    ----------
    norm : Norm
    shape : int or tuple of int
    n_samples : int
        The rows of A. With at least as many as x has entries, x is the only minimiser.
    seed : int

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
    shape, n = checked_shape(norm, shape), as_count(n_samples, "n_samples")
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
    direction = rng.standard_normal(n)
    direction /= length(direction)
    noise = NOISE * (length(x) or 1)
    # This lam keeps the changed row of A, in a basis that holds r, as long as the others.
    lam = noise * math.sqrt(size / n) / (length(u) or 1)
    A = dger(1.0, lam / noise * u.ravel() - direction @ A, direction, a=A.T, overwrite_a=True).T
    value = noise**2 / 2 + lam * float(np.vdot(u, x))
    return Planted(A, A @ x.ravel() + noise * direction, lam, x, value)


def _pair(norm: Norm, v: Array, wanted: int) -> tuple[Array, Array]:
    """A prox of v with up to `wanted` non-zeros, or as few as will come; and its subgradient."""
    # A block norm's dual is cheaper than its value, and so is a prox that few blocks survive.
    threshold = norm.dual.value(v) if norm.make_blocks(v.shape) else math.inf
    t = 0.8 * (threshold if 0 < threshold < math.inf else natural_step(norm, v))
    low, high = 0.0, 1.25 * t if 0 < threshold < math.inf else math.inf
    best, least = (np.zeros_like(v), np.zeros_like(v)), (True, math.inf)
    for _ in range(10):
        x = norm.prox(v, t)
        # Too near the threshold, x would be mostly the prox's own error.
        alive = np.vdot(v - x, x) > 1e-3 * length(v - x) * np.abs(v).max() / math.sqrt(v.size)
        count = int(np.count_nonzero(x)) if alive else 0
        if alive and (miss := (count > wanted, abs(count - wanted))) < least:
            best, least = (x, (v - x) / t), miss
        if wanted / 2 < count <= wanted:
            break
        low, high = (t, high) if count > wanted else (low, t)
        t = 2 * t if high == math.inf else (low + high) / 2
    return best
