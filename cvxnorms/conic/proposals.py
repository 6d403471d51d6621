"""Presolve, rescale, solve, polish, refine; and while the judge is not content, try another way."""

import math
from collections.abc import Generator, Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import inf_norm
from cvxnorms.budget import Budget
from cvxnorms.checks.optimality import Verdict, judge
from cvxnorms.checks.rays import proves_descent, proves_infeasible
from cvxnorms.cones import CURVED
from cvxnorms.conic import farkas
from cvxnorms.conic.attempts import Attempt, attempts, before_smoothing
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED, USABLE, Aim, Candidate, Goal
from cvxnorms.conic.estimates import Estimate, estimate
from cvxnorms.conic.feasibility import feasible_pair
from cvxnorms.conic.lifting import overlapping_groups
from cvxnorms.conic.newton import Newton
from cvxnorms.conic.polish import UNPIVOTED_NOISE, polish
from cvxnorms.conic.presolve import Presolved
from cvxnorms.conic.projection import project, split
from cvxnorms.conic.refinement import best_of, refinements
from cvxnorms.conic.scaling import fit_to_data, fit_to_entries, in_powers_of_two
from cvxnorms.conic.smoothing import smoothed
from cvxnorms.conic.units import Scaled
from cvxnorms.conic.zoom import zoom
from cvxnorms.program import Point, Program

# An iterate of this size, in the units of the data, has diverged.
DIVERGED = 1e38
# Points with a larger error than this are too poor to compare.
COMPARABLE = 1e-4
# But one whose error is this many times that of another poor point is worse.
WILD = 1000
# A point with a larger residual than the first is not polished, and one with a larger error than
# the second is not zoomed in on.
FAR, NEAR = 0.1, 1e-3
# The number of the last quick attempt. A search for rays follows, if a bound is still infinite.
QUICK = 2
# From this many overlapping groups some are too small for the polish, so smoothing comes first.
MANY_GROUPS = 200
# Near a tie x has fewer digits than the residuals, so the first attempt must be this much better.
TIE_MARGIN = 500


class Iterate(NamedTuple):
    """A point of a scaled program, and its estimated error."""

    scaled: Scaled
    point: Point
    error: float


class Proposer:
    """Proposes points from `data`, which is `program` or nearly, to be judged on `program`."""

    def __init__(self, program: Program, data: Program, budget: Budget, goal: Goal) -> None:
        self.program, self.budget, self.goal = program, budget, goal
        self.presolved = Presolved(data)
        self.done = False
        self.lower, self.upper = -math.inf, math.inf
        self.guess: Iterate | None = None  # the point that new units are fitted to
        self.best: dict[bool, Iterate] = {}  # the best point that is polished, and that is not
        self.mended: list[Point] = []  # the points that were made feasible

    def run(self, phase_one: bool = True) -> Iterator[Candidate]:
        """`phase_one` is a search for rays, once the quick attempts have failed."""
        for found in self._proposals(phase_one):
            yield found
            self.lower = max(self.lower, found.verdict.lower)
            self.upper = min(self.upper, found.verdict.upper)
            if self.done or (found.status != OPTIMAL and found.meets(self.goal)):
                return

    def _proposals(self, phase_one: bool) -> Iterator[Candidate]:
        if self.presolved.ray:
            yield self._ray(INFEASIBLE, self.presolved.ray, math.inf if self.goal.judged else 0.0)
        program, goal = self.presolved.program, self.goal
        self.fitted = fit_to_data(program)
        smoothable = goal.solver != "SCS" and goal.aim is not Aim.ESTIMATE
        early = smoothable and self._smoothing_comes_first()
        for number, attempt in enumerate(attempts(program, goal.solver)):
            due = number == 0 if early else number == 1 and self.budget.remaining
            if smoothable and due and self._groups:
                yield from self._smoothed()
            late = not self.budget.remaining and (number or self.guess)
            if late or (number > QUICK and not goal.patient):
                break
            if scaled := self._units(attempt):
                yield from self._try(attempt, scaled, first=not number)
            if number == QUICK and goal.judged:
                yield from self._all_made_feasible(until_bounded=True)
                yield from self._phase_one() if phase_one else ()
        if goal.judged:
            yield from self._all_made_feasible(until_bounded=not goal.patient)

    def _smoothing_comes_first(self) -> bool:
        """With exponential or power cones it takes several runs, so the polish is tried before."""
        cones = self.presolved.program.cones
        quadratic = cones.present.isdisjoint(CURVED)
        return quadratic and cones.kinds.size >= MANY_GROUPS and self._groups >= MANY_GROUPS

    @cached_property
    def _groups(self) -> int:
        return overlapping_groups(self.fitted.program)

    def _all_made_feasible(self, until_bounded: bool) -> Iterator[Candidate]:
        for polished, iterate in sorted(self.best.items(), reverse=True):
            if not (until_bounded and math.isfinite(self.upper - self.lower)):
                yield from self._made_feasible(iterate, polished)

    @np.errstate(all="ignore")
    def _units(self, attempt: Attempt) -> Scaled | None:
        if not attempt.refit:
            scaled = attempt.fit(self.presolved.program) if attempt.fit else self.fitted
        # A guess from a ray has no duals, and only one way of fitting does without them.
        elif self.guess and (self.guess.point.z.any() or attempt.refit is fit_to_entries):
            last, point, _ = self.guess
            scaled = attempt.refit(last if last.fitted else self.fitted, last.leave(point))
        else:
            return None
        return scaled if scaled is self.fitted or scaled.finite else None

    def _solved(
        self, attempt: Attempt, scaled: Scaled
    ) -> Generator[Candidate, None, Iterate | None]:
        """The solver's rays, or else its point. That is returned too, if it is worth finishing."""
        start = None
        if attempt.warm and self.guess:
            start = scaled.enter(self.guess.scaled.leave(self.guess.point))
        claim, point = attempt.run(scaled.program, attempt.request, self.budget.remaining, start)
        if point is None or claim != OPTIMAL:
            yield from self._rays(scaled, claim, point) if point else ()
            return None
        cones = scaled.program.cones
        inside = Point(point.x, project(cones, point.s), split(cones, -point.z)[1])
        yield (raw := self._unjudged(scaled, inside, polished=False))
        self._remember(Iterate(scaled, inside, raw.estimate.error), polished=False)
        return Iterate(scaled, point, raw.estimate.error) if raw.estimate.residual <= FAR else None

    def _smoothed(self) -> Iterator[Candidate]:
        """The ends of the central path, and then the last of them refined."""
        if not (raw := (yield from self._solved(before_smoothing(), self.fitted))):
            return
        start, end = self.fitted.leave(raw.point), None
        scaled = in_powers_of_two(self.fitted, start)
        near = self.guess.scaled.leave(self.guess.point) if self.guess else start
        for end in smoothed(scaled.program, scaled.enter(start), scaled.enter(near), self.budget):
            found = self._unjudged(scaled, end, polished=True)
            self._remember(Iterate(scaled, end, found.estimate.error), polished=True)
            if self.goal.judged:
                point, verdict = self._judged(scaled.leave(end), None, has_lower=False)
                found = found._replace(point=point, verdict=verdict)
            self.done = found.meets(self.goal)
            yield found
        if end:
            yield self._refined(scaled, Newton(scaled.program), end)

    def _try(self, attempt: Attempt, scaled: Scaled, first: bool) -> Iterator[Candidate]:
        """The solver's point, then that polished, then that mended where the judge finds fault."""
        goal, raw = self.goal, (yield from self._solved(attempt, scaled))
        # For an estimate, a second solve is quicker than a polish.
        if not raw or (goal.aim is Aim.ESTIMATE and first and raw.point.x.size):
            return
        newton = Newton(scaled.program, patient=not first)
        if not (newton.small or self.budget.remaining):
            return
        point = polish(newton, raw.point, self.budget, attempt.damping)
        if not goal.judged or raw.error > NEAR:
            found = self._unjudged(scaled, point, polished=True)
            tol = _first_tolerance(goal.tol) if first else goal.tol
            self.done = not goal.judged and found.estimate.error <= tol
            yield found
        if goal.judged or not (first or self.done):
            yield (found := self._refined(scaled, newton, point))
        iterate = Iterate(
            scaled, point, min(found.estimate.error, estimate(scaled.program, point).error)
        )
        self._remember(iterate, polished=True)
        lacks_only_bounds = goal.aim is Aim.BOUNDS or found.verdict.residual <= goal.tol
        if goal.judged and lacks_only_bounds and iterate.error <= goal.tol:
            yield from self._made_feasible(iterate, polished=True)
        if iterate.error <= NEAR and newton.affordable(self.budget):
            for part in attempt.zooms:
                yield from self._zoomed(iterate, newton, part)

    def _zoomed(self, start: Iterate, newton: Newton, part: str) -> Iterator[Candidate]:
        """For as long as that halves the error."""
        scaled, point, error = start
        while self.budget.remaining and (moved := zoom(scaled, point, part, self.budget)):
            point = polish(newton, moved, self.budget)
            yield (found := self._refined(scaled, newton, point))
            self._remember(Iterate(scaled, point, found.estimate.error), polished=True)
            if not found.estimate.error < error / 2:
                break
            error = found.estimate.error

    def _remember(self, iterate: Iterate, polished: bool) -> None:
        scaled, point, error = iterate
        if max(map(inf_norm, self.fitted.enter(scaled.leave(point)))) > DIVERGED:
            return
        if polished not in self.best or error < self.best[polished].error:
            self.best[polished] = iterate
        if not self.guess or error < self.guess.error:
            self.guess = iterate
        elif not polished and (error < COMPARABLE or COMPARABLE < self.guess.error >= error / WILD):
            self.guess = iterate  # the latest had the best units, and no dual of it is 0

    def _estimate(self, scaled: Scaled, point: Point) -> Estimate:
        found = estimate(scaled.program, point)
        if scaled is not self.fitted and not self.goal.judged:
            # Units that are fitted to a wild point can hide any error. The data's own cannot.
            own = estimate(self.fitted.program, self.fitted.enter(scaled.leave(point)))
            found = found._replace(error=max(found.error, own.error))
        return found.over(scaled.weight)

    def _unjudged(self, scaled: Scaled, point: Point, polished: bool) -> Candidate:
        guess = self._estimate(scaled, point)
        point = self.presolved.restore(scaled.leave(point))
        verdict = Verdict(guess.value, -math.inf, math.inf, math.inf, guess.magnitude, 0.0)
        return Candidate(OPTIMAL, point, guess, verdict, polished)

    def _refined(self, scaled: Scaled, newton: Newton, polished: Point) -> Candidate:
        points, tol = refinements(scaled, newton, polished, self.budget), self.goal.tol
        point, verdict = self._judged(*(first := next(points)), has_lower=False)
        self.done = verdict.error <= tol
        if not self.done:
            point, low, verdict = best_of(scaled.original, chain([first], points), tol)
            # If the judge refuses the answer to the presolved program, no other attempt can help.
            self.done = verdict.error <= tol
            point, verdict = self._judged(point, low, has_lower=verdict.lower > -math.inf)
        guess = self._estimate(scaled, polished)
        # The estimate is of the point before refinement, so it may steer but not accept.
        error = min(guess.error, verdict.error) if self.goal.judged else verdict.error
        error_bound = min(guess.error_bound, verdict.upper - verdict.lower)
        guess = guess._replace(value=verdict.value, error_bound=error_bound, error=error)
        return Candidate(OPTIMAL, point, guess, verdict, True)

    def _judged(self, point: Point, low: Point | None, has_lower: bool) -> tuple[Point, Verdict]:
        """A point of the presolved program, restored. Plain sums mostly do for its duals."""
        for exact in False, True:
            restored = self.presolved.restore(point, exact=exact)
            verdict = judge(self.program, restored, low and self.presolved.embed(low))
            if verdict.lower > -math.inf or not has_lower:
                break
        return restored, verdict

    def _made_feasible(self, iterate: Iterate, polished: bool) -> Iterator[Candidate]:
        scaled, point, _ = iterate
        if any(point is other for other in self.mended):
            return
        self.mended.append(point)
        budget = self.budget if self.budget.remaining else self.grace_period
        primal, dual = feasible_pair(scaled, point, budget)
        primal, above = self._judged(primal, None, has_lower=False)
        dual, below = self._judged(dual, None, has_lower=True)
        verdict = above._replace(lower=min(below.lower, above.value), curvature=below.curvature)
        guess = self._estimate(scaled, point)._replace(value=verdict.value)
        yield Candidate(OPTIMAL, primal._replace(z=dual.z), guess, verdict, polished)

    @cached_property
    def grace_period(self) -> Budget:
        """It starts when it is first needed."""
        return self.budget.grace_period()

    def _phase_one(self) -> Iterator[Candidate]:
        searches = (self.upper, farkas.least_violation), (self.lower, farkas.steepest_descent)
        for bound, search in searches:
            if math.isinf(bound) and all(self.fitted.program.A.shape) and self.budget.remaining:
                claim, ray = search(self.fitted.program, self.budget)
                yield from self._rays(self.fitted, claim, ray) if ray else ()

    def _rays(self, scaled: Scaled, claim: str, point: Point) -> Iterator[Candidate]:
        """The solver's ray, and then one that holds to rounding."""
        if not self.goal.judged and self.guess and self.guess.error <= USABLE:
            return
        ray, error = farkas.cleaned_ray(scaled.program, claim, point)
        yield self._ray(claim, self.presolved.restore(scaled.leave(ray), ray=True), error)
        if self.goal.judged and (exact := farkas.exact_ray(scaled, claim, point, self.budget)):
            yield self._ray(claim, self.presolved.restore(exact, ray=True, exact=True), error)
        if far := farkas.beyond_ray(scaled.program, claim, ray):
            self._remember(Iterate(scaled, far, math.inf), polished=False)

    def _ray(self, claim: str, ray: Point, error: float) -> Candidate:
        if claim == UNBOUNDED:
            value, proved = -math.inf, proves_descent(self.program, ray.x)
        else:
            value, proved = math.inf, proves_infeasible(self.program, ray.z)
        if proved:
            error, verdict = 0.0, Verdict(value, value, value, 0.0, 1.0, 0.0)
        else:
            verdict = Verdict(value, -math.inf, math.inf, math.inf, 1.0, 0.0)
        return Candidate(claim, ray, Estimate(value, 0.0, 1.0, error, error, error), verdict, True)


def _first_tolerance(tol: float) -> float:
    return max(tol / TIE_MARGIN, min(tol, UNPIVOTED_NOISE))
