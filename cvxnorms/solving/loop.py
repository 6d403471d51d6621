"""The working-set loop, or column generation: solve on a few blocks, price the rest, grow or stop.

A restricted solution is optimal when the dual norm of its dual point is at most the multiplier of
the norm's epigraph. An infeasible restricted problem proves nothing until its Farkas ray passes
the same test. For the dual of a block norm the roles swap: leaving blocks out relaxes the problem,
and it is the primal point, or an unbounded ray, that is priced.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cvxnorms.bridge.compiling import Master
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED, USABLE, Aim, Candidate, Goal
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.outcome import FAILED, INACCURATE, USER_LIMIT, Outcome, Round
from cvxnorms.solving.restricted import ConicProblem, RestrictedProblem
from cvxnorms.solving.working_set import PrimalDual, WorkingSet

# A point with a larger estimated error than this says nothing of the blocks left out.
PRICEABLE = 1e-3
# How far above its level, relatively, a block must be to count at a point that is not polished.
UNPOLISHED_MARGIN = 1e-4
# The same at a polished point that is not judged. At one that is, only rounding is allowed.
POLISHED_MARGIN = 1e-10
# After this many seconds every round is polished and judged, so that its bounds can be shown.
QUIET_SECONDS = 1.0
MOST_WIDENINGS = 30
# A restricted solve's share of the tolerance. Pricing takes some, and an estimate errs both ways.
JUDGED_SHARE, ESTIMATED_SHARE = 2 / 3, 0.4

Report = Callable[[Round], None]


class _Priced(NamedTuple):
    """For each norm: its values at a candidate, and the blocks that would improve on that."""

    at: list[PrimalDual]
    entering: list[Chosen | None]


def minimise(
    master: Master,
    budget: Budget,
    goal: Goal,
    starts: Sequence[Chosen | None] = (),
    report: Report | None = None,
) -> Outcome:
    """`starts` may hold a first working set for each epigraph."""
    outcome = Loop(ConicProblem(master, starts), budget, goal, report).run()
    if outcome.status != UNBOUNDED:
        return outcome
    # A ray of descent shows unboundedness only if there is a point to start from.
    program = replace(master.program, P=master.program.P * 0, q=master.program.q * 0)
    start = Loop(ConicProblem(master._replace(program=program)), budget, goal).run()
    if start.status == INFEASIBLE:
        return start
    if start.upper == math.inf:
        return Outcome(
            start.status if start.status == USER_LIMIT else FAILED, history=outcome.history
        )
    return outcome


class Loop:
    def __init__(
        self, problem: RestrictedProblem, budget: Budget, goal: Goal, report: Report | None = None
    ) -> None:
        self.problem, self.goal, self.report = problem, goal, report
        self.sets: list[WorkingSet] = problem.working_sets
        self.budget = budget.capped() if any(s.open_ended for s in self.sets) else budget
        self.outcome = Outcome()
        self.last_value, self.widenings = math.inf, 0
        self.insisting = False

    def run(self) -> Outcome:
        while True:
            candidate, at, entering = self._solve_and_price()
            if self._is_close_enough():
                self.outcome.status = OPTIMAL
                return self.outcome
            if candidate and self._has_any(entering) and not self._must_stop():
                self._grow(candidate, at, entering)
            else:
                self._set_status(candidate, at)
                # With no route to fall back on, try again with more blocks, then with more effort.
                if not (self.problem.last_resort and (self._widen(candidate) or self._insist())):
                    return self.outcome

    def _solve_and_price(self) -> tuple[Candidate | None, list[PrimalDual], list[Chosen | None]]:
        """The first solution at which blocks enter, or else the last; with what `_price` says."""
        candidate, priced = None, _Priced([], [])
        for candidate, final in self._solve():
            priced = self._price(candidate, final)
            if self._has_any(priced.entering) or self._is_close_enough():
                break
        return candidate, *priced

    def _solve(self) -> Iterator[tuple[Candidate, bool]]:
        """The solutions of the restricted problem that are worth pricing; the last is `final`.

        While the objective still falls, blocks enter at the solver's own point, with no polish.
        """
        share = JUDGED_SHARE if self.goal.judged else ESTIMATED_SHARE
        goal = self.goal._replace(tol=share * self.goal.tol, patient=self._is_patient())
        bounds_each_round = goal.judged and (
            self.budget.limited or self.budget.elapsed > QUIET_SECONDS
        )
        last, falling = None, False
        for candidate in self.problem.solve(self.budget, goal):
            if last is None:
                value, _, magnitude, *_ = candidate.estimate
                falling = value < self.last_value - USABLE * magnitude
                self.last_value = value
            last = candidate
            feasible = candidate.verdict.upper < math.inf
            price_now = (falling and not bounds_each_round) or (feasible and not candidate.polished)
            price_now |= candidate.is_ray or goal.aim is Aim.ESTIMATE
            if price_now and candidate.estimate.error <= PRICEABLE and not self._must_stop():
                falling = False
                yield candidate, False
        if last:
            yield last, True

    def _price(self, candidate: Candidate, final: bool) -> _Priced:
        """Also records the bounds. A heuristic looks first, and at a final candidate a search."""
        at = self.problem.primal_duals(candidate)
        if not self._is_worth_pricing(candidate):
            return _Priced(at, [])
        margin = self._margin(candidate) if final else UNPOLISHED_MARGIN
        for prove in (False, True) if final else (False,):
            entering = [
                s.price(v, margin, self.budget, prove) for s, v in zip(self.sets, at, strict=True)
            ]
            self._record(candidate, at, final)
            if (
                self._has_any(entering)
                or self._is_close_enough()
                or all(s.within_margin for s in self.sets)
            ):
                break
        return _Priced(at, entering)

    def _grow(
        self, candidate: Candidate, at: list[PrimalDual], entering: list[Chosen | None]
    ) -> None:
        self._log()
        for working_set, values, blocks in zip(self.sets, at, entering, strict=True):
            if blocks is not None:
                working_set.grow(blocks, None if candidate.is_ray else values)

    def _set_status(self, candidate: Candidate | None, at: list[PrimalDual]) -> None:
        """Give the outcome its status, and its last bounds."""
        outcome, goal = self.outcome, self.goal
        outcome.status = FAILED if self.budget.remaining else USER_LIMIT
        if candidate and self._is_worth_pricing(candidate):
            if not all(working_set.within_margin for working_set in self.sets):
                outcome.status = USER_LIMIT
                self._tighten(candidate, at)
            elif candidate.is_ray:
                if candidate.meets(goal) and self._is_priced_out(
                    at, polar=candidate.status == UNBOUNDED
                ):
                    outcome.accept_ray(candidate, at)
            elif (
                candidate is outcome.candidate
                and max(candidate.error(goal), outcome.gap) <= goal.tol
            ):
                outcome.status = OPTIMAL
            elif outcome.candidate and not self.budget.overtime:
                outcome.status = INACCURATE
            elif self.budget.overtime:
                outcome.status = USER_LIMIT
        if goal.judged and outcome.status != OPTIMAL and any(outcome.violations):
            outcome.raise_lower(self.problem.relaxed_bound(outcome, self.budget, goal))
        self._log()

    def _widen(self, candidate: Candidate | None) -> bool:
        """After a round that settled nothing, try more blocks. False if that cannot help.

        With log(x) in the loss, say, too few blocks leave a problem with neither optimum nor ray.
        """
        poor = candidate is not None and candidate.estimate.error > UNPOLISHED_MARGIN
        stuck = self.outcome.status == FAILED or (self.outcome.status == INACCURATE and poor)
        if not stuck or self._must_stop() or self.widenings == MOST_WIDENINGS:
            return False
        at = self.problem.primal_duals(candidate) if candidate else [None] * len(self.sets)
        grown = [s.widen(values, self.budget) for s, values in zip(self.sets, at, strict=True)]
        if any(grown):
            self.outcome, self.widenings = Outcome(history=self.outcome.history), self.widenings + 1
        return any(grown)

    def _insist(self) -> bool:
        """Whether to solve the same restricted problem again, this time in every way."""
        unsettled = self.outcome.status in (FAILED, INACCURATE)
        again = unsettled and not self._is_patient() and not self._must_stop()
        self.insisting = True
        return again

    def _is_patient(self) -> bool:
        """A hard restricted problem is not worth much effort while more blocks may replace it."""
        return self.insisting or all(working_set.complete for working_set in self.sets)

    def _record(self, candidate: Candidate, at: list[PrimalDual], final: bool) -> None:
        """Take the bounds that the candidate gives, now that its blocks are priced."""
        judged, error = self.goal.judged, candidate.estimate.error
        if candidate.is_ray or not (judged or error <= self._usable_error()):
            return
        if self.sets and all(working_set.empty for working_set in self.sets):
            self.outcome.at_zero = candidate.estimate.value
        violations = [0.0 if s.polar else s.violation for s in self.sets]
        verdict = candidate.verdict if judged else candidate.estimate.as_verdict()
        lower = self.problem.scaled_bound(candidate, verdict, violations)
        # A violation within the accuracy of the pricing is charged at the present point.
        if self._is_priced_out(at, polar=False):
            charge = sum(v * abs(p.t) for v, p in zip(violations, at, strict=True))
            lower = max(lower, verdict.lower - charge)
        if self._is_priced_out(at, polar=True):
            charge = sum(
                s.violation * p.multiplier for s, p in zip(self.sets, at, strict=True) if s.polar
            )
            upper = verdict.upper + charge
            better = upper <= self.outcome.upper and (final or upper < math.inf)
            if better or candidate.meets(self.goal) or not judged:
                self.outcome.accept(candidate, upper, at, violations)
        self.outcome.raise_lower(lower)

    def _tighten(self, candidate: Candidate, at: list[PrimalDual]) -> None:
        """When no more blocks will enter, spend a little more time on the bounds."""
        if candidate is self.outcome.candidate:
            grace_period = self.budget.grace_period()
            for working_set, values in zip(self.sets, at, strict=True):
                working_set.tighten(values, grace_period)
            self._record(candidate, at, final=True)

    def _margin(self, candidate: Candidate) -> float:
        goal, error = self.goal, candidate.estimate.error
        if goal.judged:
            return 0.0 if candidate.meets(goal) else min(error, UNPOLISHED_MARGIN)
        least = USABLE / 10 if candidate.is_ray else min(POLISHED_MARGIN, goal.tol / 10)
        return max(least, goal.tol / 100, error)

    def _usable_error(self) -> float:
        return UNPOLISHED_MARGIN if self.goal.aim is Aim.ESTIMATE else USABLE

    def _is_worth_pricing(self, candidate: Candidate) -> bool:
        """Whether it is accurate; or, for a certificate, nearly feasible or the last in time."""
        reportable = self.goal.judged and (candidate.usable or self.budget.overtime)
        return candidate.estimate.error <= PRICEABLE or reportable

    def _is_priced_out(self, at: list[PrimalDual], polar: bool) -> bool:
        """Whether the blocks left out of the norms, or of the dual norms, do not matter."""
        pairs = [(s, p) for s, p in zip(self.sets, at, strict=True) if s.polar == polar]
        if self.goal.judged:
            return all(s.within_accuracy for s, _ in pairs)
        return all(
            s.within_margin or s.violation <= USABLE * abs(p.t if polar else p.multiplier)
            for s, p in pairs
        )

    def _is_close_enough(self) -> bool:
        return self.goal.aim is Aim.ESTIMATE and self.outcome.gap <= self.goal.tol

    def _must_stop(self) -> bool:
        """Whether the time has run out, or the room for more blocks."""
        return self.budget.is_late() or any(working_set.crowded for working_set in self.sets)

    @staticmethod
    def _has_any(entering: list[Chosen | None]) -> bool:
        return any(blocks is not None for blocks in entering)

    def _log(self) -> None:
        size = sum(len(s.chosen) for s in self.sets if s.chosen is not None)
        latest = Round(self.budget.elapsed, self.outcome.lower, self.outcome.upper, size)
        self.outcome.history.append(latest)
        if self.report:
            self.report(latest)
