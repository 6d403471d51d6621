"""Solves with norms whose atoms form a curved set, on which flat cuts leave √gap of error in x."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxnorms.bridge.compiling import Master
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import OPTIMAL, Aim, Goal
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.loop import Report, minimise
from cvxnorms.solving.outcome import Outcome

NEWTON_STEPS = 20
# Flat cuts are solved to this gap, to start Newton's method.
START_GAP = 1e-3
# Settled patches match the true atoms to this, relatively, so the bounds are widened by it.
PATCH_ACCURACY = 2e-11


def minimise_curved(
    master: Master,
    budget: Budget,
    goal: Goal,
    starts: Sequence[Chosen | None] = (),
    report: Report | None = None,
) -> Outcome:
    """`minimise`, finished by Newton's method on each norm that has a `_surface`."""
    curved = [i for i, e in enumerate(master.epigraphs) if hasattr(e.norm, "_surface")]
    if not curved:
        return minimise(master, budget, goal, starts, report)
    start = minimise(master, budget, Goal(START_GAP, goal.solver, Aim.ESTIMATE), starts)
    if start.candidate and start.candidate.status == OPTIMAL:
        starts = [at.chosen for at in start.primal_duals]
    if start.status == OPTIMAL and not budget.exhausted():
        epigraphs = list(master.epigraphs)
        surfaces = {i: epigraphs[i].norm._surface(start.primal_duals[i]) for i in curved}
        for _ in range(NEWTON_STEPS):
            for i, surface in surfaces.items():
                epigraphs[i] = epigraphs[i]._replace(norm=surface.form(budget))
            # A patch may stick out of the ball, so these bounds count only once it has settled.
            step = minimise(
                master._replace(epigraphs=epigraphs), budget, goal._replace(aim=Aim.BOUNDS)
            )
            if step.status != OPTIMAL or budget.exhausted():
                break
            for i, surface in surfaces.items():
                step.primal_duals[i] = surface.move(step.primal_duals[i])
            if all(surface.settled for surface in surfaces.values()):
                at = [step.primal_duals[i] for i in curved]
                error = PATCH_ACCURACY * sum(np.linalg.norm(p.u) * np.linalg.norm(p.x) for p in at)
                widened = replace(step, lower=step.lower - error, upper=step.upper + error)
                if step.candidate and max(widened.gap, step.candidate.verdict.residual) <= goal.tol:
                    last = step.history[-1]._replace(lower=widened.lower, upper=widened.upper)
                    return replace(widened, history=[last])
    return minimise(master, budget, goal, starts, report)
