"""The norm of `AtomicNorm.from_oracle`: its value and its operators, by Newton's method."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.linalg import norm as length

from cvxnorms.arrays import Array, Shape, inf_norm
from cvxnorms.bridge.compiling import Master
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.atom_blocks import AtomBlocks, ranked
from cvxnorms.norms.base import Norm
from cvxnorms.norms.oracle.local_model import RESIDUAL, AtomModel
from cvxnorms.norms.oracle.queries import Oracle
from cvxnorms.results import Bounds
from cvxnorms.solving.blocks import Chosen, Found
from cvxnorms.solving.curved import CurvedBlocks, newton_steps
from cvxnorms.solving.loop import minimise
from cvxnorms.solving.operators import PROX_GOAL, conic_bounds, prox_problem
from cvxnorms.solving.working_set import PrimalDual
from cvxnorms.tolerances import NOISE, SUM_ROUNDING, VALUE_TOLERANCE

# Relative to v: a move this short is within the accuracy promised, and may be beyond a solver.
SHORTEST_MOVE = 4e-9
# The first and the last step of the method of multipliers, beside the dual norm of x. Shorter steps
# converge sooner, but leave fewer digits in the multiplier.
FIRST_STEP, LAST_STEP = 0.05, 5e-5
# The step falls faster once the atoms drift less than this.
SLOW_DRIFT = 0.01
# With more paraboloids than this for each entry, no smooth piece fits and cuts only pile up.
MOST_PER_ENTRY = 10
# How far u is tilted towards an atom in use, to find its near and far neighbours.
TILTS = 0.03, 0.3, 3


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

    def traits(self, shape: Shape) -> Traits:
        return Traits(fast_prox=False)

    def make_blocks(self, shape: Shape) -> OracleBlocks:
        return OracleBlocks(Oracle(self.oracle, shape))

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        """The method of multipliers: u is a subgradient at x when prox(x + t·u, t) is x."""
        blocks, flat = self.make_blocks(x.shape), x.ravel()
        oracle = blocks.oracle
        if not (dual := oracle.polar(flat)):
            return conic_bounds(self, x, budget, tol)
        # Each entry of x must be rebuilt in its own unit: the largest that any atom has there.
        units = np.array([max(oracle.polar(e), oracle.polar(-e)) for e in np.eye(x.size)])
        model = AtomModel(oracle, flat, blocks.none, np.zeros(0))
        t, multiplier, miss = FIRST_STEP * dual, 0 * flat, flat

        def problem() -> Master:
            return prox_problem(self, flat + t * multiplier, Penalty(linear=t))

        for _ in _prox_steps(problem, model, flat, budget):
            multiplier = model.u / t
            t = max(t / (10 if model.drift < SLOW_DRIFT else 2), LAST_STEP * dual)
            u = multiplier / max(oracle.polar(multiplier), 1)
            lower, upper = float(u @ flat), float(model.weights.sum())
            last, miss = miss, flat - model.weights @ model.atoms
            error = tol * upper / 10
            if abs(upper - lower) <= error and np.all(np.abs(miss) <= error / 10 * units):
                terms = blocks.decompose(x, model.atoms, model.weights)
                return Bounds(min(lower, upper), upper, u.reshape(x.shape), terms)
            # A tiny part of x pushes the multiplier the same way at every step. Skip ahead.
            if length(miss - last) < length(miss) / 10 < t * length(multiplier):
                multiplier += miss * (length(multiplier) / length(miss))
        return conic_bounds(self, x, budget, tol)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        return self.compute_composed_prox(v, Penalty(linear=t), budget)

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        x = next(self._answers(v, penalty, budget), None)
        if x is None:
            raise AccuracyError(
                f"Could not certify this operator of {self!r}. Raise time_limit, check that the "
                "oracle is exact to rounding, or state a problem for cvxnorms.solve."
            )
        return np.where(np.abs(x) > NOISE * inf_norm(v), x, 0.0)

    def _answers(self, v: Array, penalty: Penalty, budget: Budget) -> Iterator[Array]:
        """Rechecked minimisers of the prox problem, from ever dearer starts."""
        blocks, flat = self.make_blocks(v.shape), v.ravel()
        oracle = blocks.oracle

        def newton(model: AtomModel) -> Iterator[Array]:
            steps = _prox_steps(lambda: prox_problem(self, flat, penalty), model, flat, budget)
            if any(steps):
                yield (model.weights @ model.atoms).reshape(v.shape)

        if not penalty.radius or oracle.polar(flat) <= penalty.linear * (1 + NOISE):
            yield np.zeros_like(v)
        yield from newton(AtomModel(oracle, v, blocks.none, np.zeros(0)))
        # Where the answer is v or nearly, v's own atoms are the better start.
        own = self.compute_bounds(v, budget, VALUE_TOLERANCE)
        if own.upper < math.inf:
            if _barely_moves(v, own, penalty):
                yield v * min(1, penalty.radius / own.upper)
            atoms, weights = own.upper_witness.atoms.matrix.toarray(), own.upper_witness.weights
            yield from newton(AtomModel(oracle, own.lower_witness, atoms, weights))
        for start in minimise(prox_problem(self, v, penalty), budget, PROX_GOAL).primal_duals:
            yield from newton(blocks.local_model(start))


class OracleBlocks(AtomBlocks, CurvedBlocks):
    """The atoms that an oracle returns."""

    accuracy = 10 * RESIDUAL

    def __init__(self, oracle: Oracle) -> None:
        super().__init__(oracle.shape)
        self.oracle, self._seen = oracle, self.none

    def pieces(self, chosen: Chosen) -> None:
        """Flat cuts would leave the root of the gap in x."""

    def best_atoms(self, u: Array, count: int) -> Array:
        return self.oracle.ask(u.ravel()).reshape(1, *u.shape)

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        u = u.ravel()
        # One atom a round is too slow, so u is also tilted towards each good atom in use.
        near = chosen[np.argsort(-chosen @ u)[: u.size]]
        directions = near * (length(u) / length(near, axis=1, keepdims=True))
        fresh = [self.oracle.ask(u + tilt * towards) for towards in directions for tilt in TILTS]
        # An atom that left the working set must be able to return, or the duals never settle.
        self._seen = np.unique(np.vstack([self._seen, self.oracle.pursuit(u), *fresh]), axis=0)
        return ranked(self._seen, u)

    def local_model(self, at: PrimalDual) -> AtomModel:
        return AtomModel(self.oracle, at.u, np.asarray(at.chosen), at.latent)


def _prox_steps(
    problem: Callable[[], Master], model: AtomModel, v: Array, budget: Budget
) -> Iterator[bool]:
    """After each of Newton's steps on a prox near v, whether it solves that of the true norm."""
    size = float(length(v))
    for step in newton_steps(problem, {0: model}, budget, PROX_GOAL, size):
        if length(model.u) <= SUM_ROUNDING * size:
            return
        polished = step.candidate is not None and step.candidate.polished
        yield model.settled and polished and step.gap <= RESIDUAL
        if len(model.paraboloids) > MOST_PER_ENTRY * (v.size + 2):
            return


def _barely_moves(v: Array, own: Bounds, penalty: Penalty) -> bool:
    """A prox moves v by at most its step times any subgradient; a projection, as far as scaling."""
    linear, quadratic, radius = penalty
    move = (linear + 2 * quadratic * own.upper) * length(own.lower_witness)
    near = move <= SHORTEST_MOVE * length(v) and own.upper <= radius * (1 + SHORTEST_MOVE)
    return bool(near and own.gap <= VALUE_TOLERANCE)
