"""Solve a cone program: keep the best point and the best bounds among all that is proposed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from cvxnorms.arrays import inf_norm
from cvxnorms.budget import Budget
from cvxnorms.checks.products import with_rotated_cones
from cvxnorms.checks.rays import proves_infeasible
from cvxnorms.conic.candidate import INFEASIBLE, Candidate, Goal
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
            if goal.judged and merged.meets(goal):
                return


def _with_and_without_noise(program: Program, budget: Budget, goal: Goal) -> Iterator[Candidate]:
    """Constants that may be rounding in place of 0 are tried as 0, if the first attempt fails.

    The judge still reads them. A ray that rests on those constants alone waits until the end.
    """
    sizes, exact = np.abs(program.b), Proposer(program, program, budget, goal).run()
    share = SUM_ROUNDING if goal.judged else NOISE
    noise = (sizes > 0) & (sizes <= share * inf_norm(sizes[sizes < HUGE]) + program.b_error)
    if not noise.any():
        yield from exact
        return
    quiet, waiting, feasible = replace(program, b=np.where(noise, 0, program.b)), [], False
    for found in chain(islice(exact, 2), Proposer(program, quiet, budget, goal).run(), exact):
        if found.status == INFEASIBLE and not proves_infeasible(quiet, found.point.z):
            waiting.append(found)
            continue
        yield found
        feasible |= found.verdict.upper < math.inf
        if found.meets(goal):
            return
    yield from () if feasible else waiting
