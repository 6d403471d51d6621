"""Solves with norms whose atoms form a curved set, on which flat cuts leave √gap of error in x."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Protocol

import numpy as np

from cvxnorms.bridge.compiling import Master
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import OPTIMAL, Aim, Goal
from cvxnorms.conic.form import Form
from cvxnorms.solving.blocks import Blocks, Chosen
from cvxnorms.solving.loop import Report, minimise
from cvxnorms.solving.outcome import Outcome
from cvxnorms.solving.working_set import PrimalDual

# Newton's method settles in a few steps or not at all. A step on a whole problem is dearer.
NEWTON_STEPS, SOLVE_STEPS = 40, 20
# Flat cuts are solved to this gap, to start Newton's method.
START_GAP = 1e-3
# A settled model matches the true atoms to this, relatively, so the bounds are widened by it.
MODEL_ACCURACY = 2e-11


class LocalModel(Protocol):
    """A second-order model of a norm near a solution. Once `settled`, that solves the true norm."""

    settled: bool

    def form(self, budget: Budget) -> Form:
        """The model's conic form, fitted at the last solution."""

    def move(self, at: PrimalDual, size: float) -> PrimalDual:
        """A solution on `form()`, on true atoms. Errors are relative to `size`, or to x and u."""


class CurvedBlocks(Blocks):
    """Atoms that form a smooth set, on which Newton's method can finish a solve."""

    @abstractmethod
    def local_model(self, at: PrimalDual) -> LocalModel:
        """The model, started from a solution on flat cuts."""


def newton_steps(
    problem: Callable[[], Master],
    models: dict[int, LocalModel],
    budget: Budget,
    goal: Goal,
    size: float = 0.0,
) -> Iterator[Outcome]:
    """Solves of `problem()` with models in place of these epigraphs' norms, until one fails."""
    for _ in range(NEWTON_STEPS):
        master = problem()
        epigraphs = list(master.epigraphs)
        for i, model in models.items():
            epigraphs[i] = epigraphs[i]._replace(norm=model.form(budget))
        step = minimise(master._replace(epigraphs=epigraphs), budget, goal)
        if budget.exhausted() or not step.primal_duals or not math.isfinite(step.upper):
            return
        for i, model in models.items():
            step.primal_duals[i] = model.move(step.primal_duals[i], size)
        yield step


def minimise_curved(
    master: Master,
    budget: Budget,
    goal: Goal,
    starts: Sequence[Chosen | None] = (),
    report: Report | None = None,
) -> Outcome:
    """`minimise`, finished by Newton's method on each norm that has `CurvedBlocks`."""
    curved = {
        i: blocks
        for i, (norm, shape, *_) in enumerate(master.epigraphs)
        if not isinstance(norm, Form)
        and isinstance(blocks := norm.make_blocks(shape), CurvedBlocks)
    }
    if not curved:
        return minimise(master, budget, goal, starts, report)
    start = minimise(master, budget, Goal(START_GAP, goal.solver, Aim.ESTIMATE), starts)
    if start.candidate and start.candidate.status == OPTIMAL:
        starts = [at.chosen for at in start.primal_duals]
    if start.status == OPTIMAL and not budget.exhausted():
        models = {i: blocks.local_model(start.primal_duals[i]) for i, blocks in curved.items()}
        steps = newton_steps(lambda: master, models, budget, goal._replace(aim=Aim.BOUNDS))
        for step in islice(steps, SOLVE_STEPS):
            if step.status != OPTIMAL:
                break
            # A model may stick out of the ball, so its bounds count only once it has settled.
            if all(model.settled for model in models.values()):
                at = [step.primal_duals[i] for i in curved]
                error = MODEL_ACCURACY * sum(np.linalg.norm(p.u) * np.linalg.norm(p.x) for p in at)
                widened = replace(step, lower=step.lower - error, upper=step.upper + error)
                if step.candidate and max(widened.gap, step.candidate.verdict.residual) <= goal.tol:
                    last = step.history[-1]._replace(lower=widened.lower, upper=widened.upper)
                    return replace(widened, history=[last])
    return minimise(master, budget, goal, starts, report)
