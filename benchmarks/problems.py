"""The problems that several sections share, and the two ways to solve them."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks.models import Model
from benchmarks.timing import Answer, clock
from cvxnorms.arrays import Array, Indices

Penalty = Callable[[cp.Expression], Model]


def atom(function: Callable[..., cp.Expression], *arguments: Any) -> Penalty:
    """One of our atoms, in the form of a hand-written model."""
    return lambda x: (function(x, *arguments), [])


def least_squares(penalty: Penalty, lam: Any, y: Array, A: Array | None = None) -> cp.Problem:
    """min ½‖Ax − y‖² + λ·penalty(x). Without A, this is denoising."""
    x = cp.Variable(y.shape if A is None else A.shape[1], name="x")
    value, constraints = penalty(x)
    loss = cp.sum_squares((x if A is None else A @ x) - y) / 2
    return cp.Problem(cp.Minimize(loss + lam * value), constraints)


def backend(problem: cp.Problem) -> str | None:
    """CVXPY's default back end cannot compile a batch of PSD constraints."""
    return "COO" if any(c.args[0].ndim > 2 for c in problem.constraints) else None


def plain(problem: cp.Problem, solver: str = cp.CLARABEL) -> Answer:
    """The steps of ``problem.solve()``, with the last, which evaluates the objective, apart."""
    data, chain, inverse = problem.get_problem_data(
        solver, canon_backend=backend(problem), solver_opts={}
    )
    solution = chain.invert(chain.solve_via_data(problem, data), inverse)
    start = clock()
    problem.unpack(solution)
    apart = clock() - start
    return Answer(problem.value, fault=_unless_optimal(problem.status), apart=apart)


def certified(problem: cp.Problem) -> Answer:
    result = cn.solve(problem, progress=False)
    note, fault = f"{result.status}, gap {result.gap:.0e}", _unless_optimal(result.status)
    return Answer(result.value, note, fault, point=problem.var_dict["x"].value)


def _unless_optimal(status: str) -> str:
    return "" if status == cp.OPTIMAL else f"ended {status}"


def overlapping(rng: np.random.Generator, count: int) -> list[Indices]:
    """Groups of 5 to 15 of the first 5·count features: a run of five, and others from nearby."""
    sizes, n = rng.integers(11, size=count), 5 * count
    extras = [rng.choice(np.arange(5, min(n, 25)), size, replace=False) for size in sizes]
    return [(5 * g + np.append(np.arange(5), extra)) % n for g, extra in enumerate(extras)]


def ragged_partition(rng: np.random.Generator, n: int) -> list[Indices]:
    """Consecutive groups of 2 to 18 features."""
    ends = np.cumsum(rng.integers(2, 19, size=n // 2))
    return np.split(np.arange(n), ends[ends < n])


def sparse_atom(rng: np.random.Generator, shape: tuple[int, ...], k: int, psd: bool) -> Array:
    """abᵀ, or aaᵀ, where each factor has k entries of ±1/√k."""
    a, b = (rng.permutation(np.pad(rng.choice([-1, 1], k), (0, n - k))) for n in shape)
    return np.outer(a, a if psd else b) / k
