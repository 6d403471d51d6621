"""The two routes to an answer: the proximal one where it applies, and else the conic one."""

from contextlib import suppress
from typing import NamedTuple

import cvxpy as cp

from cvxnorms.bridge.affine import Unrecognised
from cvxnorms.bridge.compiling import Compiled, Master
from cvxnorms.bridge.recognition import NormModel, Recognised
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED, Goal
from cvxnorms.errors import AccuracyError
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.curved import minimise_curved
from cvxnorms.solving.loop import Loop, Report
from cvxnorms.solving.outcome import USER_LIMIT, Outcome
from cvxnorms.solving.proximal.problem import ProximalProblem, Start, is_proximal


class Solved(NamedTuple):
    """An outcome, and the form of the problem that it refers to."""

    form: Recognised | Compiled
    outcome: Outcome

    @property
    def route(self) -> str:
        return "proximal" if isinstance(self.form, Recognised) else "conic"


class Router:
    """Solves problems in turn, each from where the last one ended."""

    def __init__(self, goal: Goal, report: Report | None = None) -> None:
        self.goal, self.report = goal, report
        self.start: Start | None = None
        self.starts: list[Chosen | None] = []

    def solve(self, problem: cp.Problem, budget: Budget) -> Solved:
        recognised = self.recognise(problem)
        first = self.proximal(recognised.model, budget) if recognised else None
        return self.finish(problem, recognised, first, budget)

    def finish(
        self,
        problem: cp.Problem,
        recognised: Recognised | None,
        first: Outcome | None,
        budget: Budget,
    ) -> Solved:
        """After the proximal route's outcome, if any: the conic route, if that can add to it."""
        if recognised and first and first.status in (OPTIMAL, USER_LIMIT):
            return Solved(recognised, first)
        compiled = Compiled(problem)
        outcome = self.conic(compiled.master, budget)
        if recognised and first:
            return _better(Solved(recognised, first), Solved(compiled, outcome))
        return Solved(compiled, outcome)

    def recognise(self, problem: cp.Problem) -> Recognised | None:
        """None for the conic route, which naming a solver asks for."""
        with suppress(Unrecognised):
            if not self.goal.solver and is_proximal((found := Recognised(problem)).model):
                return found
        return None

    def proximal(self, model: NormModel, budget: Budget) -> Outcome | None:
        """None where the route does not apply, or has no point."""
        try:
            restricted = ProximalProblem(model, self.start)
            if not restricted.usable:
                return None
            outcome = Loop(restricted, budget, self.goal, self.report).run()
        except AccuracyError:  # from one of the norm's operators
            return None
        if outcome.candidate is None:
            return None
        if not restricted.working_sets:
            outcome.primal_duals, outcome.violations = [restricted.at], [0.0]
        self.start, self.starts = restricted.start, [outcome.primal_duals[0].chosen]
        return outcome

    def conic(self, master: Master, budget: Budget) -> Outcome:
        starts = self.starts if len(self.starts) == len(master.epigraphs) else []
        outcome = minimise_curved(master, budget, self.goal, starts, self.report)
        self.starts = [at.chosen for at in outcome.primal_duals]
        return outcome


def _better(proximal: Solved, conic: Solved) -> Solved:
    """The conic route's answer if proved. Else the better point, with the higher lower bound."""
    first, second = proximal.outcome, conic.outcome
    second.history, second.at_zero = first.history + second.history, first.at_zero
    if second.status in (OPTIMAL, INFEASIBLE, UNBOUNDED):
        return conic
    point = second.candidate
    best = conic if point and point.usable and point.verdict.value <= first.upper else proximal
    best.outcome.history = second.history
    best.outcome.raise_lower(max(first.lower, second.lower))
    if second.status == USER_LIMIT:
        best.outcome.status = USER_LIMIT
    return best
