"""A smooth loss with one norm, as a restricted problem for the working-set loop."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices, inf_norm, inf_norm_by_label
from cvxnorms.bridge.recognition import NormModel
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Evaluated, evaluate, lower_bound, relative_residual
from cvxnorms.checks.optimality import Verdict
from cvxnorms.conic.candidate import OPTIMAL, Candidate, Goal
from cvxnorms.conic.estimates import Estimate
from cvxnorms.program import Point
from cvxnorms.solving.blocks import Chosen, block_keys
from cvxnorms.solving.outcome import Outcome
from cvxnorms.solving.proximal.descent import Descent
from cvxnorms.solving.proximal.regularisers import (
    ENDLESS_STEP,
    AtZero,
    OnNorm,
    OnPieces,
    Regulariser,
    ignored_entries,
)
from cvxnorms.solving.proximal.smooth import FreeBasis, Smooth
from cvxnorms.solving.working_set import PrimalDual, WorkingSet
from cvxnorms.tolerances import ROUNDING, SUM_ROUNDING

# The errors at which the point is priced, while blocks may still enter.
LOOSE = 1e-3, 1e-5
# The first error that is judged, over the tolerance. x then has the digits that are promised.
FIRST_JUDGED = 1e-2
# Each further try asks for this much less.
TIGHTER = 1e-2
# A conic solve costs about as much as this many products with the data, and more for each entry.
LEAST_PRODUCTS, PRODUCTS_PER_ENTRY, MOST_PRODUCTS = 3_000, 0.1, 100_000
# The rounding of η counts among the terms of the gradient, at this multiple of itself: it is then
# forgiven at the default tolerance.
ROUNDING_AS_TERM = 1e8 * ROUNDING
# Up to this size, a conic solve is quicker than a loop whose every prox is a search.
FEW_ENTRIES = 200


class Start(NamedTuple):
    """Where to start: from the pieces on `chosen` blocks, or without blocks from x; and from β."""

    chosen: Chosen | None
    pieces: list[Array]
    beta: Array
    step: float


def is_proximal(model: NormModel) -> bool:
    """Whether the norm has a fast prox, on its pieces or on the whole."""
    blocks = model.norm.make_blocks(model.shape)
    if pieces := blocks and blocks.pieces(blocks.none):
        return pieces.semidefinite or not model.symmetric
    linear, quadratic, _ = model.problem.penalty
    operator = "prox" if linear else "prox_squared" if quadratic else "project"
    if operator != model.norm.traits(model.shape).direct and model.problem.size <= FEW_ENTRIES:
        return False
    return model.norm.has_fast_prox(model.shape) and not model.symmetric


class ProximalProblem:
    """A `RestrictedProblem`, for a model that `is_proximal`. Solve it only if it is `usable`."""

    last_resort = False

    def __init__(self, model: NormModel, start: Start | None = None) -> None:
        problem, self.norm, self.shape, _ = model
        self.working_sets, self.start = [], start
        blocks = self.norm.make_blocks(self.shape)
        self.blocks = blocks if blocks and blocks.pieces(blocks.none) else None
        if self.blocks:
            self.working_sets = [
                WorkingSet(self.norm, self.shape, start and start.chosen, conic=False)
            ]
        ignored = self.blocks.ignored if self.blocks else ignored_entries(self.norm, self.shape)
        self.penalised = np.delete(np.arange(problem.size), ignored)
        self.problem = problem._replace(free=np.append(ignored, problem.free))
        self.basis = FreeBasis(self.problem)
        self.usable = self.basis.usable and self.penalised.size > 0

    def solve(self, budget: Budget, goal: Goal) -> Iterator[Candidate]:
        descent = self._descent()
        entries = descent.smooth.size * self.basis.metric.size
        most = min(LEAST_PRODUCTS + int(PRODUCTS_PER_ENTRY * entries), MOST_PRODUCTS)
        growing = not all(working_set.complete for working_set in self.working_sets)
        tolerances = [tol for tol in LOOSE if growing and tol > goal.tol]
        tol = FIRST_JUDGED * min(goal.tol, LOOSE[-1])
        while True:
            loose = bool(tolerances)
            with np.errstate(all="ignore"):
                converged = descent.run(tolerances.pop(0) if loose else tol, most, budget)
            if math.isnan(descent.error):
                return
            yield (candidate := self._judged(descent, final=not (loose and converged)))
            if not loose:
                tol = TIGHTER * min(tol, descent.error)
            if not converged or candidate.meets(goal) or tol < ROUNDING:
                return

    def primal_duals(self, candidate: Candidate) -> list[PrimalDual]:
        return [self.at] * len(self.working_sets)

    def scaled_bound(
        self, candidate: Candidate, verdict: Verdict, violations: list[float]
    ) -> float:
        if not any(violations):
            return verdict.lower
        dual_norm = max(self._dual_norm, self.at.multiplier + violations[0])
        return lower_bound(self.problem, self._evaluated, dual_norm)

    def relaxed_bound(self, outcome: Outcome, budget: Budget, goal: Goal) -> float:
        return -math.inf

    def _descent(self) -> Descent:
        """On the present working set, from the last point."""
        problem, start = self.problem, self.start
        regulariser: Regulariser
        if self.blocks:
            chosen = np.asarray(self.working_sets[0].chosen)
            pieces = self.blocks.pieces(chosen)
            assert pieces is not None
            smooth = Smooth(problem, self.basis, pieces.support, pieces.steps, pieces.owner)
            regulariser, self._owner = OnPieces(pieces, smooth.units, problem.penalty), pieces.owner
            v = _carried(start, chosen, np.bincount(pieces.owner))
        else:
            self._owner = np.zeros_like(self.penalised)
            smooth = Smooth(problem, self.basis, self.penalised, (), self._owner)
            regulariser = OnNorm(
                self.norm, self.shape, self.penalised, smooth.units[0], problem.penalty
            )
            if problem.penalty.linear == ENDLESS_STEP:
                regulariser = AtZero()
            v = _carried(start, None, np.array([self.penalised.size]))
        beta = np.zeros(self.basis.Q.shape[1])
        beta = start.beta if start and start.beta.shape == beta.shape else beta
        return Descent(
            smooth, regulariser, np.append(v / smooth.scales, beta), start.step if start else 1.0
        )

    @np.errstate(all="ignore")
    def _judged(self, descent: Descent, final: bool) -> Candidate:
        """Also sets what the loop may ask of this candidate, and the next start."""
        smooth, regulariser, problem = descent.smooth, descent.regulariser, self.problem
        v, beta = np.split(descent.w, [smooth.size])
        if (norm := regulariser.norm(v)) > problem.penalty.radius:  # by the projection's error
            v *= problem.penalty.radius / norm
            norm = regulariser.norm(v)
        z, (theta, free_gradient) = smooth.point(descent.w), smooth.dual_point(descent.eta)
        self._evaluated = at = evaluate(problem, z, norm, theta)

        x, u = z[: problem.size], np.zeros(problem.size)
        u[self.penalised] = -at.gradient[self.penalised]
        level = problem.penalty.linear or 2 * problem.penalty.quadratic * norm
        implied = max(float(u @ x) / norm, 0.0) if norm else 0.0
        if problem.penalty.radius < math.inf:
            level = regulariser.level if isinstance(regulariser, OnPieces) else implied
        guess = max(level, implied) or inf_norm(u)
        self._dual_norm = regulariser.dual_norm(smooth.total.adjoint(u[smooth.support]), guess)
        lower = lower_bound(problem, at, self._dual_norm)
        residual = self._residual(descent, at, free_gradient) if final else math.inf

        pieces, chosen, latent, costs = smooth.scales * v, None, np.zeros(0), None
        if isinstance(regulariser, OnPieces):
            chosen, costs = self.working_sets[0].chosen, regulariser.costs(v)
            latent = regulariser.pieces.latent(pieces)
        self.at = PrimalDual(
            x.reshape(self.shape), norm, u.reshape(self.shape), level, latent, chosen, costs
        )
        self.start = Start(
            chosen, np.split(pieces, np.cumsum(np.bincount(self._owner))[:-1]), beta, descent.step
        )
        verdict = Verdict(at.value, lower, at.upper, residual, at.magnitude, 0.0)
        estimate = Estimate(
            at.value, at.upper - lower, at.magnitude, 0.0, descent.error, descent.error
        )
        return Candidate(OPTIMAL, Point(z, z[:0], np.array([level])), estimate, verdict, final)

    def _residual(self, descent: Descent, at: Evaluated, free_gradient: Array) -> float:
        """How far one more proximal step moves each entry, against the terms of its gradient."""
        smooth, problem, step = descent.smooth, self.problem, descent.step
        v = descent.w[: smooth.size]
        noise = smooth.loss.curvature(descent.eta) * (np.abs(descent.eta) + np.abs(smooth.offset))
        sizes = np.abs(at.theta) + ROUNDING_AS_TERM * (noise + np.abs(smooth.loss.slopes))
        gradient = smooth.scales * smooth.total.adjoint(at.gradient[smooth.support])
        terms = smooth.scales * smooth.unscaled.entrywise(abs).adjoint(sizes) + np.abs(gradient)
        missed = np.abs(v - descent.regulariser.prox(v - step * gradient, step)) / step
        if isinstance(descent.regulariser, OnPieces):
            terms = inf_norm_by_label(self._owner, terms)
        # An entry that the loss does not read has only the norm's terms.
        terms = np.where(terms, terms, inf_norm(gradient))
        allowed = SUM_ROUNDING * inf_norm_by_label(self._owner, v) / step
        free_terms = sizes @ np.abs(self.basis.B) + np.abs(problem.linear[problem.free])
        return max(
            relative_residual(missed, terms, allowed),
            relative_residual(np.abs(free_gradient), free_terms, 0 * free_terms),
        )


def _carried(start: Start | None, chosen: Chosen | None, sizes: Indices) -> Array:
    """The start's pieces on these blocks, and zeros on the others."""
    known = {}
    if start and (start.chosen is None) == (chosen is None):
        known = dict(zip(_keys(start.chosen), start.pieces, strict=False))
    pieces = [known.get(key, ()) for key in _keys(chosen)]
    return np.concatenate(
        [
            np.zeros(0),
            *(p if len(p) == n else np.zeros(n) for p, n in zip(pieces, sizes, strict=True)),
        ]
    )


def _keys(chosen: Chosen | None) -> list[bytes]:
    return [b""] if chosen is None else block_keys(chosen)
