"""What the roots of the two penalties share: weights, and operators from one minimisation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from itertools import count, takewhile
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norm, selection
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.norms.columns.convexity import admissible, signed, unit_diagonal
from cvxnorms.norms.columns.gram import ColumnNorm
from cvxnorms.norms.columns.gram_forms import each_row
from cvxnorms.norms.step_size import first_root
from cvxnorms.results import Bounds
from cvxnorms.tolerances import NEGLIGIBLE, NOISE

# Relative to the diagonal of K: it makes singular weights definite, and moves a prox by as much.
RIDGE = NOISE
# A quadratic term this far below another is lost in its rounding.
LOST = 1e-17
# Singular weights leave the dual's maximiser inexact. Proximal-point steps mend it.
PROXIMAL_WEIGHTS = 0.0, 1e-4, 1e-4, 1e-6, 1e-4
# A ratio is clipped to this, and its inverse, before its logarithm is taken.
LARGEST_RATIO = 1e300


class WeightedColumns(ColumnNorm, ABC):
    """The root f of a penalty with weights K.

    Only the columns `_live` are penalised. Multiplied by `_roots`, they are *in units*: there the
    weights are `_unit`, whose diagonal is 1, and f is at least the Frobenius norm.
    """

    def __init__(self, K: Any, disjoint: bool) -> None:
        self.K, self._disjoint = admissible(K, disjoint), disjoint
        self._live, self._roots, self._unit = unit_diagonal(self.K)

    @abstractmethod
    def _subgradient(self, y: Array) -> Array:
        """A subgradient of half the penalty, in units."""

    @abstractmethod
    def _minimiser(self, H: Array, B: Array, start: Array, budget: Budget) -> Array:
        """The W that minimises half the penalty with weights H, less ⟨B, W⟩. `start` is a guess."""

    @abstractmethod
    def _dual_pair(self, H: Array, B: Array) -> tuple[Array, Array]:
        """That W, for H = `_unit` plus a ridge, and a U near B − ridge·W of dual at most f(W)."""

    def _is_direct(self) -> bool:
        """Whether `_minimiser` and `_dual_pair` are affordable."""
        return True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.K)} columns)"

    def check_shape(self, shape: Shape) -> None:
        super().check_shape(shape)
        if shape[1] != len(self.K):
            remedy = "Transpose X." if shape[0] == len(self.K) else "Build K to match."
            raise ValueError(
                f"X must have one column for each row of K, {len(self.K)}, got shape {shape}. "
                + remedy
            )

    def traits(self, shape: Shape) -> Traits:
        definite = self._live.size == len(self.K)
        fast = self._is_direct()
        return Traits(True, definite, fast_prox=fast, fast_dual=fast, direct="prox_squared")

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        y, u = x[:, self._live] * self._roots, np.zeros_like(x)
        if not (scale := inf_norm(y)):
            return Bounds.exact(0.0, u)
        subgradient = self._subgradient(y / scale)
        value = math.sqrt(np.vdot(subgradient, y / scale))
        u[:, self._live] = subgradient * (self._roots / value)
        return Bounds.exact(value * scale, u)

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        free = u * (self.K.diagonal() == 0)
        if inf_norm(free) > NEGLIGIBLE * inf_norm(u):
            return Bounds(math.inf, math.inf, free)
        if not self._is_direct():
            return super().compute_dual_bounds(u - free, budget, tol)
        B = u[:, self._live] / self._roots
        scale = inf_norm(B)
        B, W, best = B / scale, np.zeros_like(B), Bounds(0.0, math.inf, np.zeros_like(u))
        for weight in PROXIMAL_WEIGHTS:
            W, U = self._dual_pair(self._definite + weight * np.eye(len(B.T)), B + weight * W)
            length, x = self._length(W), np.zeros_like(u)
            x[:, self._live] = W / length / self._roots
            # In units the dual norm is at most the Frobenius norm, which prices what U leaves of B.
            upper = scale * float(length + np.linalg.norm(B - U))
            best &= Bounds(min(float(np.vdot(u, x)), upper), upper, x)
            if best.gap <= tol / 100:
                break
        return Bounds(min(best.lower, best.upper), best.upper, best.lower_witness)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        if not self._is_direct():
            return super().compute_prox(v, t, budget)
        return _Shrinkage(self, v, budget).where(lambda mu, length: t / length)

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if not self._is_direct():
            return super().compute_composed_prox(v, penalty, budget)
        family, radius = _Shrinkage(self, v, budget), penalty.radius
        if penalty.quadratic:
            return family.point(0.5 / penalty.quadratic)
        if self.compute_bounds(v, budget, 0.0).upper <= radius:
            return v.copy()
        if not radius:
            return family.point(0)
        return family.where(lambda mu, length: mu * length / radius)

    def _length(self, y: Array) -> float:
        """f(y), in units, for a y that is not zero."""
        scale = inf_norm(y)
        return scale * math.sqrt(np.vdot(y / scale, self._subgradient(y / scale)))

    @cached_property
    def _definite(self) -> Array:
        ridge = RIDGE - np.linalg.eigvalsh(signed(self._unit, self._disjoint)).min(initial=0)
        return self._unit + ridge * np.eye(len(self._unit))

    def _to_units(self, n: int) -> sp.csr_array:
        """The matrix that takes vec(X) to its penalised columns, in units."""
        return each_row(n, selection(self._live, len(self.K), self._roots))


class _Shrinkage:
    """The minimisers x = μw of ½‖x − v‖² + f(x)²/2μ: every operator of f at v is one of them.

    As μ grows from 0, f(w) falls from the dual norm of v to 0, and f(x) rises from 0 to f(v).
    """

    def __init__(self, norm: WeightedColumns, v: Array, budget: Budget) -> None:
        self.norm, self.v, self.budget = norm, v, budget
        self.target = v[:, norm._live] / norm._roots
        self.last = np.zeros_like(self.target)
        self.least = LOST * norm._roots.min(initial=math.inf) ** 2
        self.most = norm._roots.max(initial=0) ** 2 / LOST

    def solve(self, mu: float) -> Array:
        """w, in units."""
        H = self.norm._definite + np.diag(mu / self.norm._roots**2)
        self.last = self.norm._minimiser(H, self.target, self.last, self.budget)
        return self.last

    def point(self, mu: float) -> Array:
        x = self.v.copy()
        if mu < self.most:
            # Adding 0.0 turns −0.0 into 0.0.
            x[:, self.norm._live] = self.solve(mu) * (mu / self.norm._roots) + 0.0 if mu else 0
        return x

    def where(self, ratio: Callable[[float, float], float]) -> Array:
        """The point at which ratio(μ, f(w)), which rises with μ, is 1."""
        if not self.target.any():
            return self.v.copy()
        unit = float(np.median(self.norm._roots)) ** 2

        @cache
        def at(power: float) -> float:
            mu = unit * math.exp(power)
            length = self.norm._length(self.solve(mu))
            excess = math.log(np.clip(ratio(mu, length), 1 / LARGEST_RATIO, LARGEST_RATIO))
            return excess if abs(excess) > RIDGE else 0.0

        # Double the power until the sign changes. Past the ends, x is 0 or v to rounding.
        above = at(0.0) >= 0
        end = math.log((self.least if above else self.most) / unit)
        doublings = takewhile(lambda power: power < abs(end), (2.0**i for i in count(1)))
        trials = [0.0, *(math.copysign(power, end) for power in doublings), end]
        root = first_root(at, trials, self.budget, xtol=NOISE)
        if root is None:
            return self.point(0.0 if above else math.inf)
        return self.point(unit * math.exp(root))
