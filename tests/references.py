"""Problems whose answers are known to more digits than a float has, and the check against them.

Each answer is for the very floats that its problem holds. It comes from rational arithmetic, from
mpmath, or from a point and a subgradient planted in small integers.
"""

import math
import warnings
from fractions import Fraction
from itertools import combinations, product
from typing import NamedTuple

import cvxpy as cp
import mpmath
import numpy as np

import cvxnorms as cn

ROUNDING = 1e-15  # the relative change in each datum that a bound may assume
ACCURACY = 1e-6  # of an optimal value, and of each well-conditioned part of x
WELL_CONDITIONED = 1e3  # the most that such a part magnifies a relative change in the data

precise = mpmath.mp.clone()
precise.dps = 50


class Known(NamedTuple):
    """A problem and its optimum, which is infinite if it is infeasible or unbounded.

    `slack` is how far a relative change of ROUNDING in each datum can move the optimum. `parts`
    pairs each well-conditioned part of x, as an expression, with its value.
    """

    objective: cp.Minimize | cp.Maximize
    constraints: list
    optimum: float
    slack: float = 0.0
    parts: tuple = ()


class FalseClaim(AssertionError):
    """A status, a bound or a point that the known answer refutes."""


def check(known, **options):
    """Solve, and return the status. A claim that is false, on either route, raises FalseClaim."""
    problem = cp.Problem(known.objective, known.constraints)
    with warnings.catch_warnings(action="ignore", category=cn.AccuracyWarning):
        result = cn.solve(problem, **options)
    optimum, slack = float(known.optimum), float(known.slack)
    worst = math.inf if isinstance(known.objective, cp.Minimize) else -math.inf
    truth = {worst: cp.INFEASIBLE, -worst: cp.UNBOUNDED}.get(optimum, cp.OPTIMAL)
    if is_certified(result.status) and result.status != truth:
        raise FalseClaim(f"{result.status}, but it is {truth}")
    if not result.lower - slack <= optimum <= result.upper + slack:
        bounds = f"[{result.lower!r}, {result.upper!r}]"
        raise FalseClaim(f"{result.status} in {bounds}, but it is {optimum!r} ± {slack:.0e}")
    if result.status == cp.OPTIMAL:
        # Where terms cancel in the value, the gap is allowed 1e-13 of them.
        if not abs(result.value - optimum) <= ACCURACY * abs(optimum) + 100 * slack:
            raise FalseClaim(f"optimal with the value {result.value!r}, but it is {optimum!r}")
        for number, (part, value) in enumerate(known.parts):
            error = np.linalg.norm(part.value - value) / np.linalg.norm(value)
            if not error <= ACCURACY:
                raise FalseClaim(f"optimal with part {number} of x off by {error:.0e} of itself")
    if result.route == "proximal":
        check(known, **options, solver="CLARABEL")
    return result.status


def is_certified(status):
    return status in (cp.OPTIMAL, cp.INFEASIBLE, cp.UNBOUNDED)


def rational(array):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(array, float))


def floats(array):
    return np.asarray(array).astype(float)


def inverse(matrix):
    """Of a positive definite matrix of fractions, by Gauss–Jordan elimination."""
    n = len(matrix)
    rows = np.hstack([matrix, rational(np.eye(n))])
    for i in range(n):
        pivot = rows[i] / rows[i, i]
        rows = rows - np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, n:]


def squares_sensitivity(A, y, x, residual, covariance):
    """For ½‖Ax − y‖² plus a fixed convex term, where `covariance` is (AᵀA)⁻¹.

    Returns the slack of the optimum, and how far each entry of x moves per relative change in data.
    """
    A, y, x, residual, covariance = map(floats, (A, y, x, residual, covariance))
    rows, columns = np.abs(A) @ np.abs(x) + np.abs(y), np.abs(A.T) @ np.abs(residual)
    first = np.abs(residual) @ rows
    second = rows @ rows + columns @ np.abs(covariance) @ columns
    motion = np.sqrt(covariance.diagonal()) * np.linalg.norm(rows) + np.abs(covariance) @ columns
    return ROUNDING * first + ROUNDING**2 * second, motion


def exact_lasso(A, y, weights):
    """The minimiser of ½‖Ax − y‖² + Σ wᵢ|xᵢ|, by trying every support and every sign."""
    gram, target, n = A.T @ A, A.T @ y, A.shape[1]
    for size in range(n, -1, -1):
        for support in map(list, combinations(range(n), size)):
            covariance = inverse(gram[np.ix_(support, support)])
            for signs in product(*[(1, -1) if w else (0,) for w in weights[support]]):
                x = rational(np.zeros(n))
                x[support] = covariance @ (target[support] - weights[support] * signs)
                if all(x[support] * signs >= 0) and all(abs(target - gram @ x) <= weights):
                    return x
    raise ValueError("No point meets the optimality conditions.")


def lasso(A, y, lam, intercept, norm=cp.norm1):
    """½‖Ax + b − y‖² + λ‖x‖₁, for A of full column rank. `norm` is a way to write ‖x‖₁."""
    x = cp.Variable(A.shape[1])
    fit, entries, weights = A @ x, list(x), [lam] * x.size
    if intercept:
        b = cp.Variable()
        fit, entries, weights = fit + b, [*entries, b], [*weights, 0]
        A = np.column_stack([A, np.ones(len(A))])
    objective = cp.Minimize(cp.sum_squares(fit - y) / 2 + (lam * norm(x) if lam else 0))

    A, y, weights = map(rational, (A, y, weights))
    best = exact_lasso(A, y, weights)
    residual, penalty, active = A @ best - y, weights @ abs(best), np.flatnonzero(best)
    covariance = inverse(A[:, active].T @ A[:, active])
    slack, motion = squares_sensitivity(A[:, active], y, best[active], residual, covariance)
    steady = active[motion <= WELL_CONDITIONED * abs(best[active])]
    parts = tuple((entries[i], float(best[i])) for i in steady)
    return Known(
        objective, [], residual @ residual / 2 + penalty, slack + ROUNDING * penalty, parts
    )


def singletons_norm(x):
    """‖x‖₁, as a norm of this library."""
    return cn.group_norm(x, [[i] for i in range(x.size)])


def poisson(rng, rows, columns, mean):
    """Poisson regression with an intercept, and a group norm on pairs that leaves them all active.

    The objective is smooth there, so Newton's method on a 50-digit gradient finds the minimiser.
    """
    X = rng.normal(size=(rows, columns))
    truth = np.append(rng.choice([-1, 1], columns) * rng.uniform(0.1, 0.3, columns), np.log(mean))
    A = np.column_stack([X, np.ones(rows)])
    counts = rng.poisson(np.exp(A @ truth)).astype(float)
    pairs = np.arange(columns).reshape(-1, 2)
    w, b = cp.Variable(columns), cp.Variable()
    loss = cp.sum(cp.exp(X @ w + b)) - counts @ (X @ w + b)
    objective = cp.Minimize(loss + cn.group_norm(w, pairs.tolist()))

    x = np.frompyfunc(precise.mpf, 1, 1)(truth)
    for _ in range(50):
        rates = np.frompyfunc(precise.exp, 1, 1)(A @ x)
        lengths = np.sum(x[pairs] ** 2, axis=1) ** 0.5
        gradient = floats(A.T @ (rates - counts) + np.append(x[pairs] / lengths[:, None], 0))
        if np.abs(gradient).max() < 1e-20:
            break
        # The penalty's curvature is too slight to matter to the step.
        x = x - np.linalg.solve(A.T * floats(rates) @ A, gradient)
    else:
        raise ValueError("Newton's method did not settle.")
    optimum = rates.sum() - counts @ (A @ x) + lengths.sum()
    terms = (rates + counts) @ (np.abs(A) @ abs(x)) + lengths.sum()
    return Known(objective, [], optimum, ROUNDING * terms, ((w, floats(x[:-1])), (b, float(x[-1]))))


DUAL_NORM = 9


class Planted(NamedTuple):
    """A norm f, the pieces of a point x, and u with f°(u) = DUAL_NORM and ⟨u, x⟩ = f°(u)·f(x)."""

    norm: cn.Norm
    pieces: np.ndarray
    u: np.ndarray

    @property
    def x(self):
        return self.pieces.sum(axis=0)

    @property
    def value(self):
        return np.vdot(self.u, self.x) / DUAL_NORM

    @property
    def terms(self):
        """The size of the terms in ⟨u, x⟩."""
        return np.sum(np.abs(self.u * self.pieces))


def triple(rng, length=DUAL_NORM):
    """Three integers, none of them 0, whose Euclidean length is 3 or 9."""
    options = {3: [(1, 2, 2)], 9: [(1, 4, 8), (4, 4, 7), (3, 6, 6)]}[length]
    return rng.permutation(rng.choice(options)) * rng.choice([-1.0, 1.0], 3)


def on_triples(rng, size, starts, noise):
    """Pieces and u that are aligned on three entries from each start. Elsewhere |u| ≤ noise."""
    pieces, u = np.zeros((len(starts), size)), noise * rng.integers(-4, 5, size) / 4
    for piece, start in zip(pieces, starts, strict=True):
        u[start : start + 3] = triple(rng)
        piece[start : start + 3] = rng.integers(1, 4) * u[start : start + 3]
    return pieces, u


def planted_group(rng):
    pieces, u = on_triples(rng, 12, [0, 6], noise=4)
    u[:3] *= 2  # two groups hold these entries, and are 0 elsewhere
    groups = [*np.arange(12).reshape(4, 3).tolist(), [0, 1, 2, 3, 4], [4, 5, 9]]
    return Planted(cn.GroupNorm(groups), pieces, u)


def planted_latent(rng):
    """Its 26 groups are enough for a working set."""
    pieces, u = on_triples(rng, 53, 6 * rng.choice(9, 3, replace=False), noise=2)
    return Planted(cn.LatentGroupNorm([[i, i + 1, i + 2] for i in range(0, 51, 2)]), pieces, u)


def planted_k_support(rng):
    return Planted(cn.KSupportNorm(3), *on_triples(rng, 8, [rng.integers(6)], noise=0.75))


def planted_atomic(rng):
    u, atoms = np.append(1.0, rng.integers(-2, 3, 7)), rng.integers(-3, 4, (30, 8)).astype(float)
    products = np.append([DUAL_NORM] * 3, rng.integers(1 - DUAL_NORM, DUAL_NORM, 27))
    atoms[:, 0] += products - atoms @ u
    return Planted(cn.AtomicNorm(rng.permutation(atoms)), rng.integers(1, 4, (3, 1)) * atoms[:3], u)


def on_block(rng, left, right):
    """A piece and u that are aligned on a block of rank one. Elsewhere u is small and symmetric."""
    block, noise = np.outer(left, right), rng.integers(-1, 2, (4, 4)) / 16
    return rng.integers(1, 4) * block[None], np.where(block, block, noise + noise.T)


def planted_kq(rng):
    left, right = (rng.permutation(np.append(triple(rng, 3), 0)) for _ in range(2))
    return Planted(cn.KQTraceNorm(3, 3), *on_block(rng, left, right))


def planted_psd(rng):
    factor = rng.permutation(np.append(triple(rng, 3), 0))
    return Planted(cn.SparsePSDTrace(3), *on_block(rng, factor, factor))


PLANTED = {
    "group": planted_group,
    "latent": planted_latent,
    "k_support": planted_k_support,
    "atomic": planted_atomic,
    "kq": planted_kq,
    "psd": planted_psd,
}


def prox(planted, x, unit=1.0):
    """The prox that ends at `unit` times the planted point, in the expression x."""
    norm, u = planted.norm, planted.u
    point = planted.x + u
    objective = cp.sum_squares(x - unit * point) / 2 + unit * DUAL_NORM * norm(x)
    optimum = unit**2 * (np.vdot(u, u) / 2 + DUAL_NORM * planted.value)
    terms = unit**2 * (2 * planted.terms + np.vdot(np.abs(u), np.abs(point)))
    return Known(cp.Minimize(objective), [], optimum, ROUNDING * terms, ((x, unit * planted.x),))


def together(first, second):
    """Two minimisations that share no entry of x, as one."""
    return Known(*(mine + theirs for mine, theirs in zip(first, second, strict=True)))
