"""Solve a cone program: keep the best point and the best bounds among all that is proposed."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxnorms.arrays import inf_norm
from cvxnorms.budget import Budget
from cvxnorms.checks.products import with_rotated_cones
from cvxnorms.checks.rays import proves_infeasible
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, Candidate, Goal
from cvxnorms.conic.proposals import Proposer
from cvxnorms.program import Program
from cvxnorms.tolerances import NOISE, SUM_ROUNDING

# A bound of this size stands for infinity.
HUGE = 1e19


def candidates(program: Program, budget: Budget, goal: Goal) -> Iterator[Candidate]:
    """Ever better candidates: first the solver's own, last one that meets the goal, if any."""
    program, mix = with_rotated_cones(program)
    best = below = above = None
    for found in _with_and_without_noise(program, budget, goal):
        if mix is not None:
            found = found._replace(point=found.point._replace(z=found.point.z @ mix))
        if best is None or found.beats(best, goal):
            best = found
        if below is None or found.verdict.lower > below.verdict.lower:
            below = found
        if above is None or found.verdict.upper < above.verdict.upper:
            above = found
        if found is best or found is below or found is above:
            merged = best if best.meets(goal) or not best.usable else best.with_bounds(below, above)
            yield merged
            if merged.meets(goal) and (goal.judged or merged.status != OPTIMAL):
                return


def _with_and_without_noise(program: Program, budget: Budget, goal: Goal) -> Iterator[Candidate]:
    """If the quick attempts settle nothing, constants that may be rounding are tried as 0.

    A ray that rests on those constants alone counts only if that fails too.
    """
    sizes = np.abs(program.b)
    share = SUM_ROUNDING if goal.judged else NOISE
    noise = (sizes > 0) & (sizes <= share * inf_norm(sizes[sizes < HUGE]) + program.b_error)
    if not noise.any():
        yield from Proposer(program, program, budget, goal).run()
        return
    zeroed, rays = replace(program, b=np.where(noise, 0, program.b)), []
    lower, upper, feasible = -math.inf, math.inf, False

    def proposals(judged_on: Program, data: Program, thorough: bool) -> Iterator[Candidate]:
        nonlocal feasible
        effort = goal._replace(patient=goal.patient and thorough)
        for found in Proposer(judged_on, data, budget, effort).run(phase_one=thorough):
            if found.status == INFEASIBLE and not proves_infeasible(zeroed, found.point.z):
                rays.append(found)
            else:
                yield found
                feasible |= found.verdict.upper < math.inf if goal.judged else found.meets(goal)

    for found in proposals(program, program, thorough=False):
        yield found
        lower, upper = max(lower, found.verdict.lower), min(upper, found.verdict.upper)
    if goal.judged or not feasible:
        for found in proposals(replace(program, doubtful=noise), zeroed, thorough=True):
            if upper == math.inf:
                yield found
            elif found.verdict.upper < math.inf and not found.is_ray:
                # The data as given are feasible, so their own bounds must still be enclosed.
                ends = min(lower, found.verdict.lower), max(upper, found.verdict.upper)
                yield found._replace(verdict=found.verdict._replace(lower=ends[0], upper=ends[1]))
    if goal.patient and (goal.judged or not feasible):
        yield from proposals(program, program, thorough=True)
    if not feasible:
        yield from rays
