"""The working-set loop: solve on a few blocks, price the rest, and stop with a proof.

A restricted solution is optimal when the dual norm of its dual point is at most the multiplier of
the norm's epigraph. An infeasible restricted problem proves nothing until its Farkas ray passes
the same test. For the dual of a block norm the roles swap: leaving blocks out relaxes the problem,
and it is the primal point, or an unbounded ray, that is priced.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import NamedTuple

from cvxnorms.bridge.compiling import Master
from cvxnorms.budget import Budget
from cvxnorms.checks.optimality import relative_gap
from cvxnorms.checks.pricing import scaled_bound
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED, Candidate, Goal
from cvxnorms.conic.proposals import solutions
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.minorants import relaxed_bound
from cvxnorms.solving.working_set import PrimalDual, Term, read, splice

INACCURATE, USER_LIMIT, FAILED = "optimal_inaccurate", "user_limit", "solver_error"
# A point with a larger relative residual than this bounds nothing.
USABLE, ROUGHLY_USABLE = 1e-6, 1e-4
# How far above its level a block must be to count: at a rough point, a ray, a polished point.
ROUGH_MARGIN, RAY_MARGIN, MARGIN = 1e-4, 1e-7, 1e-10
MOST_WIDENINGS = 30


class Round(NamedTuple):
    """The bounds on the optimum after one restricted solve, and the blocks that it used."""

    seconds: float
    lower: float
    upper: float
    blocks: int


@dataclass
class Outcome:
    """The end of a minimisation. `solution` is the best feasible point, or a ray, if any."""

    status: str = USER_LIMIT
    lower: float = -math.inf
    upper: float = math.inf
    solution: Candidate | None = None
    primal_duals: list[PrimalDual] = field(default_factory=list)
    violations: list[float] = field(default_factory=list)
    history: list[Round] = field(default_factory=list)

    @property
    def gap(self) -> float:
        magnitude = self.solution.verdict.magnitude if self.solution else 1.0
        return relative_gap(self.lower, self.upper, magnitude)


class Settings(NamedTuple):
    """`tol` bounds the relative gap and residuals. A `rough` solve ends as soon as the gap does."""

    tol: float
    solver: str | None = None
    rough: bool = False
    report: Callable[[Round], None] | None = None
    judged: bool = True


def minimise(
    master: Master, budget: Budget, settings: Settings, starts: Sequence[Chosen | None] = ()
) -> Outcome:
    """`starts` may hold a first working set for each epigraph."""
    outcome = _Loop(master, budget, settings, starts).run()
    if outcome.status == UNBOUNDED:
        # A ray of descent shows unboundedness only if there is a point to start from.
        program = master.program
        aimless = master._replace(program=replace(program, P=program.P * 0, q=program.q * 0))
        check = _Loop(aimless, budget, settings._replace(report=None), ()).run()
        if check.status == INFEASIBLE:
            return check
        if check.upper == math.inf:
            return Outcome(
                USER_LIMIT if check.status == USER_LIMIT else FAILED, history=outcome.history
            )
    return outcome


class _Loop:
    def __init__(
        self, master: Master, budget: Budget, settings: Settings, starts: Sequence[Chosen | None]
    ) -> None:
        self.outer, self.epigraphs = master
        self.budget = budget
        self.tol, self.solver, self.rough, self.report, self.judged = settings
        self.judged &= not self.rough
        starts = starts or [None] * len(self.epigraphs)
        self.terms = [
            Term(epigraph, start) for epigraph, start in zip(self.epigraphs, starts, strict=True)
        ]
        self.outcome = Outcome()
        self.last_value = math.inf
        self.last_solution: Candidate | None = None

    def run(self) -> Outcome:
        for widenings in count():
            while self._round():
                pass
            if widenings == MOST_WIDENINGS or not self._widen():
                break
        outcome = self.outcome
        # Scaling the dual point is as good as this only where every norm is a penalty.
        penalties = all(self.outer.q[epigraph.column] > 0 for epigraph in self.epigraphs)
        weak = outcome.lower == -math.inf or not penalties
        if self.judged and weak and outcome.status != OPTIMAL and any(outcome.violations):
            bound = relaxed_bound(
                self.outer,
                self.terms,
                outcome.primal_duals,
                outcome.violations,
                self.budget,
                self.solver,
            )
            outcome.lower = min(max(outcome.lower, bound), outcome.upper)
            self._log()
        return outcome

    def _round(self) -> bool:
        """Solve the restricted problem, and return whether the working sets grew."""
        program = splice(self.outer, self.epigraphs, [term.form for term in self.terms])
        # The bounds are one slack either side of the value, and pricing takes a little more.
        tol = self.tol / (1.5 if self.judged else 2.5)
        improving = solutions(program, self.budget, Goal(tol, self.solver, self.judged, self.rough))
        solution = self.last_solution = next(improving, None)
        if solution is None:
            return self._fail()
        # While the objective still falls, the solver's own point is good enough to price.
        falling = solution.estimate.value < self.last_value - 1e-6 * solution.estimate.magnitude
        falling = falling and not (self.judged and (self.budget.limited or self.budget.elapsed > 1))
        self.last_value = solution.estimate.value
        for better in chain([solution], improving):
            early = self.rough or (falling and better is solution) or better.status != OPTIMAL
            if early and better.estimate.error <= 1e-3 and not self._out_of_time():
                primal_duals, new = self._price(better, ROUGH_MARGIN, prove=False)
                if self._close_enough() or self._grow(better, primal_duals, new):
                    return self.outcome.status != OPTIMAL

        solution = self.last_solution = better
        feasible = solution.usable or self.budget.overtime
        if solution.estimate.error > 1e-3 and not feasible:
            return self._fail()
        margin = min(MARGIN, self.tol / 10) if solution.status == OPTIMAL else RAY_MARGIN
        margin = max(margin, self.tol / 100, solution.estimate.error)
        if self.judged:
            margin = (
                0.0
                if solution.verdict.error <= self.tol
                else min(solution.estimate.error, ROUGH_MARGIN)
            )
        primal_duals, new = self._price(solution, margin, prove=False)
        if self._close_enough():
            return False
        if all(blocks is None for blocks in new) and not all(t.proved for t in self.terms):
            primal_duals, new = self._price(solution, margin, prove=True)
        if not self._out_of_time() and self._grow(solution, primal_duals, new):
            return True
        if solution is self.outcome.solution and not all(term.proved for term in self.terms):
            grace_period = self.budget.grace_period()
            for term, reading in zip(self.terms, primal_duals, strict=True):
                term.tighten(reading, grace_period)
            self._record(solution, primal_duals)
        self._log()
        if all(term.proved for term in self.terms):
            self._conclude(solution, primal_duals)
        return False

    def _widen(self) -> bool:
        """After a round that settled nothing, try more blocks.

        With log(x) in the loss, say, too few blocks leave a problem with neither optimum nor ray.
        """
        status, last = self.outcome.status, self.last_solution
        stuck = status == FAILED or (status == INACCURATE and last and last.estimate.error > 1e-4)
        if not stuck or self._out_of_time():
            return False
        primal_duals: Sequence[PrimalDual | None] = [None] * len(self.terms)
        if last:
            primal_duals = read(self.outer, self.terms, last.point, last.status != OPTIMAL)
        grown = [t.widen(r, self.budget) for t, r in zip(self.terms, primal_duals, strict=True)]
        if any(grown):
            self.outcome = Outcome(history=self.outcome.history)
        return any(grown)

    def _fail(self) -> bool:
        self.outcome.status = FAILED if self.budget.remaining else USER_LIMIT
        return False

    def _close_enough(self) -> bool:
        if self.rough and self.outcome.gap <= self.tol:
            self.outcome.status = OPTIMAL
        return self.outcome.status == OPTIMAL

    def _out_of_time(self) -> bool:
        open_ended = any(term.open_ended for term in self.terms)
        crowded = any(term.crowded for term in self.terms)
        return (self.budget.exhausted() and open_ended) or self.budget.overtime or crowded

    def _price(
        self, solution: Candidate, margin: float, prove: bool
    ) -> tuple[list[PrimalDual], list[Chosen | None]]:
        primal_duals = priced = read(
            self.outer, self.terms, solution.point, solution.status != OPTIMAL
        )
        if solution.feasible is not None:  # the blocks of a dual norm must hold at that point
            priced = read(
                self.outer, self.terms, solution.point._replace(x=solution.feasible), False
            )
        pairs = zip(self.terms, priced, strict=True)
        new = [term.price(reading, margin, self.budget, prove) for term, reading in pairs]
        usable = ROUGHLY_USABLE if self.rough else USABLE
        if solution.status == OPTIMAL and (
            solution.estimate.error <= usable
            or (self.judged and margin != ROUGH_MARGIN or solution.polished)
        ):
            self._record(solution, primal_duals)
        return primal_duals, new

    def _grow(
        self, solution: Candidate, primal_duals: list[PrimalDual], new: list[Chosen | None]
    ) -> bool:
        if all(blocks is None for blocks in new):
            return False
        self._log()
        for term, reading, blocks in zip(self.terms, primal_duals, new, strict=True):
            if blocks is not None:
                term.grow(blocks, reading if solution.status == OPTIMAL else None)
        return True

    def _settled(self, primal_duals: list[PrimalDual], polar: bool) -> bool:
        """Whether the blocks left out of the norms, or of the dual norms, barely matter."""
        return all(
            term.settled
            if self.judged
            else term.excess <= USABLE * abs(reading.t if term.polar else reading.multiplier)
            for term, reading in zip(self.terms, primal_duals, strict=True)
            if term.polar == polar
        )

    def _record(self, solution: Candidate, primal_duals: list[PrimalDual]) -> None:
        outcome, terms, verdict = self.outcome, self.terms, solution.verdict
        violations = [0 if term.polar else term.excess for term in terms]
        least, upper, curvature = verdict.lower, verdict.upper, verdict.curvature
        if not self.judged:
            value, error_bound, *_ = solution.estimate
            x = solution.point.x[: self.outer.q.size]
            least, upper, curvature = (
                value - error_bound,
                value + error_bound,
                x @ (self.outer.P @ x),
            )
        columns = [epigraph.column for epigraph in self.epigraphs]
        lower = scaled_bound(self.outer, columns, violations, least, curvature)
        if self._settled(primal_duals, polar=False):
            missed = sum(e * abs(r.t) for e, r in zip(violations, primal_duals, strict=True))
            lower = max(lower, least - missed)
        outcome.lower = max(lower, outcome.lower)
        if self._settled(primal_duals, polar=True):
            pairs = zip(terms, primal_duals, strict=True)
            upper += sum(t.excess * r.multiplier for t, r in pairs if t.polar)
            if upper <= outcome.upper or verdict.error <= self.tol or not self.judged:
                outcome.upper = upper
                outcome.solution, outcome.primal_duals, outcome.violations = (
                    solution,
                    primal_duals,
                    violations,
                )
            # A rough point's bounds give way to the polished ones that contradict them.
            if outcome.lower > min(outcome.upper, verdict.value):
                outcome.lower = min(lower, outcome.upper)

    def _conclude(self, solution: Candidate, primal_duals: list[PrimalDual]) -> None:
        outcome = self.outcome
        error = solution.verdict.error if self.judged else solution.estimate.error
        if solution.status != OPTIMAL:
            settled = (
                self._settled(primal_duals, polar=solution.status == UNBOUNDED) or not self.judged
            )
            if error > 1e-8 or not settled:
                self._fail()
                return
            outcome.status = solution.status
            outcome.solution, outcome.primal_duals, outcome.violations = solution, primal_duals, []
            outcome.lower = outcome.upper = solution.verdict.value
        elif outcome.solution is not solution:
            self._fail()
        elif max(error, outcome.gap) <= self.tol:
            outcome.status = OPTIMAL
        else:
            outcome.status = INACCURATE if self.budget.remaining else USER_LIMIT

    def _log(self) -> None:
        size = sum(len(term.chosen) for term in self.terms if term.chosen is not None)
        latest = Round(self.budget.elapsed, self.outcome.lower, self.outcome.upper, size)
        self.outcome.history.append(latest)
        if self.report:
            self.report(latest)
