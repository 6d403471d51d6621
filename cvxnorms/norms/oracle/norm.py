"""The norm of `AtomicNorm.from_oracle`: its value and its operators, by Newton's method."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.linalg import norm as length

from cvxnorms.arrays import Array, Shape, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.base import VALUE_TOLERANCE, Norm
from cvxnorms.norms.oracle.rays import ROUNDING, OracleRays
from cvxnorms.norms.oracle.surface import Surface
from cvxnorms.results import Bounds
from cvxnorms.solving.operators import conic_bounds, nearest
from cvxnorms.solving.working_set import PrimalDual

NEWTON_STEPS = 40
# Relative to v: a move this short is within the accuracy promised, and may be beyond a solver.
TINY = 4e-9


class OracleNorm(Norm):
    """The gauge of the atoms that `oracle` returns."""

    atom_name = "atomic_norm"

    def __init__(self, oracle: Callable[[Array], Any]) -> None:
        if not callable(oracle):
            raise TypeError(
                f"oracle must be a function from u to an atom, got {type(oracle).__name__}. "
                "For a list of atoms, use AtomicNorm(atoms)."
            )
        self.oracle = oracle

    def __repr__(self) -> str:
        name = getattr(self.oracle, "__name__", type(self.oracle).__name__)
        return f"AtomicNorm.from_oracle({name})"

    def conic_form(self, x: cp.Expression) -> Form:
        return self.make_blocks(x.shape).full_form()

    def _cones(self, shape: Shape) -> frozenset[int]:
        return frozenset({NONNEG})

    def make_blocks(self, shape: Shape) -> OracleRays:
        return OracleRays(self.oracle, shape)

    def _surface(self, reading: PrimalDual) -> Surface:
        """Newton's method, started from a solution on flat cuts."""
        rays = self.make_blocks(reading.x.shape)
        return Surface(rays, reading.u, np.asarray(reading.chosen), reading.latent)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        """The method of multipliers: u is a subgradient at x when prox(x + t·u, t) is x."""
        rays, flat = self.make_blocks(x.shape), x.ravel()
        surface, pull = Surface(rays, flat, rays.none, np.zeros(0)), 0 * flat
        # Each entry of x must be rebuilt in its own unit: the largest that any atom has there.
        units = np.array([max(rays.polar(e), rays.polar(-e)) for e in np.eye(x.size)])
        first = t = rays.polar(flat) / 20
        miss = flat
        for _ in range(NEWTON_STEPS if t else 0):
            if not surface.step(flat + t * pull, budget, linear=t):
                break
            # Shorter steps converge sooner, but leave fewer digits in the multiplier.
            pull, t = surface.u / t, max(t / (10 if surface.drift < 0.01 else 2), first / 1000)
            u = pull / max(rays.polar(pull), 1)
            lower, upper = float(u @ flat), float(surface.weights.sum())
            last, miss = miss, flat - surface.weights @ surface.atoms
            error = tol * upper / 10
            if abs(upper - lower) <= error and np.all(np.abs(miss) <= error / 10 * units):
                terms = rays.decompose(x, surface.atoms, surface.weights)
                return Bounds(min(lower, upper), upper, u.reshape(x.shape), terms)
            # A faint part of x pushes the multiplier the same way at every step. Skip ahead.
            if length(miss - last) < length(miss) / 10 < t * length(pull):
                pull += miss * (length(pull) / length(miss))
        return conic_bounds(self, x, budget, tol)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        return self._nearest(v, linear=t)

    def _prox_squared(self, v: Array, t: float) -> Array:
        return self._nearest(v, quadratic=t)

    def _project(self, v: Array, radius: float) -> Array:
        return self._nearest(v, radius=radius) if radius else np.zeros_like(v)

    def _nearest(self, v: Array, **penalty: Any) -> Array:
        x = next(self._answers(v, Budget(), **penalty), None)
        if x is None:
            raise AccuracyError(
                f"Could not certify this operator of {self!r}. Check that the oracle is exact to "
                "rounding, or state a problem for cvxnorms.solve, which returns bounds."
            )
        return np.where(np.abs(x) > ROUNDING * inf_norm(v), x, 0.0)

    def _answers(self, v: Array, budget: Budget, **penalty: Any) -> Iterator[Array]:
        """Rechecked minimisers of `nearest`, from ever dearer starts."""
        rays = self.make_blocks(v.shape)

        def newton(surface: Surface) -> Iterator[Array]:
            for _ in range(NEWTON_STEPS):
                if not surface.step(v.ravel(), budget, **penalty):
                    return
                if surface.settled:
                    yield (surface.weights @ surface.atoms).reshape(v.shape)

        if rays.polar(v.ravel()) <= penalty.get("linear", 0) * (1 + ROUNDING):
            yield np.zeros_like(v)
        yield from newton(Surface(rays, v, rays.none, np.zeros(0)))
        # Where the answer is v or nearly, v's own atoms are the better start.
        own = self.compute_bounds(v, budget, VALUE_TOLERANCE)
        if own.upper < math.inf:
            if _barely_moves(v, own, **penalty):
                yield v * min(1, penalty.get("radius", math.inf) / own.upper)
            atoms, weights = own.upper_witness.atoms.matrix.toarray(), own.upper_witness.weights
            yield from newton(Surface(rays, own.lower_witness, atoms, weights))
        for start in nearest(self, v, budget, **penalty).primal_duals:
            yield from newton(self._surface(start))


def _barely_moves(
    v: Array, own: Bounds, linear: float = 0.0, quadratic: float = 0.0, radius: float = math.inf
) -> bool:
    """A prox moves v by at most its step times any subgradient; a projection, as far as scaling."""
    move = (linear + 2 * quadratic * own.upper) * length(own.lower_witness)
    near = move <= TINY * length(v) and own.upper <= radius * (1 + TINY)
    return bool(near and own.gap <= VALUE_TOLERANCE)
