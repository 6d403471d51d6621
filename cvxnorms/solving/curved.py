"""Solves with norms whose atoms form a curved set, on which flat cuts leave √gap of error in x."""

from collections.abc import Sequence
from dataclasses import replace

from cvxnorms.bridge.compiling import Master
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import OPTIMAL
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.loop import Outcome, Settings, minimise

NEWTON_STEPS = 20


def minimise_curved(
    master: Master, budget: Budget, settings: Settings, starts: Sequence[Chosen | None] = ()
) -> Outcome:
    """`minimise`, finished by Newton's method on each norm that has a `_surface`."""
    curved = [
        i for i, epigraph in enumerate(master.epigraphs) if hasattr(epigraph.norm, "_surface")
    ]
    if not curved:
        return minimise(master, budget, settings, starts)
    rough = minimise(master, budget, settings._replace(tol=1e-3, rough=True), starts)
    if rough.solution and rough.solution.status == OPTIMAL:
        starts = [reading.chosen for reading in rough.primal_duals]
    if rough.status == OPTIMAL and not budget.exhausted():
        epigraphs = list(master.epigraphs)
        surfaces = {i: epigraphs[i].norm._surface(rough.primal_duals[i]) for i in curved}
        for _ in range(NEWTON_STEPS):
            for i, surface in surfaces.items():
                epigraphs[i] = epigraphs[i]._replace(norm=surface.form(budget))
            # A patch may stick out of the ball, so these bounds count only once it has settled.
            step = minimise(
                master._replace(epigraphs=epigraphs), budget, settings._replace(report=None)
            )
            if step.status != OPTIMAL or budget.exhausted():
                break
            for i, surface in surfaces.items():
                step.primal_duals[i] = surface.move(step.primal_duals[i])
            if all(surface.settled for surface in surfaces.values()):
                return replace(step, history=rough.history + step.history[-1:])
    return minimise(master, budget, settings, starts)
