"""What a solve of a cone program aims at, what it gets, and which of two results is better."""

import math
from enum import Enum, auto
from typing import NamedTuple

from cvxnorms.arrays import Array
from cvxnorms.checks.optimality import Verdict
from cvxnorms.conic.estimates import Estimate
from cvxnorms.program import Point

OPTIMAL, INFEASIBLE, UNBOUNDED = "optimal", "infeasible", "unbounded"
# A point that misses its constraints by more than this, in scaled units, is no answer.
USABLE = 1e-6
# Where no ray is claimed, one counts if it misses by less than this share of what it gains.
RAY_TOLERANCE = 1e-8


class Aim(Enum):
    """What must be within the tolerance."""

    CERTIFICATE = auto()  # the judge's gap and residual: for a solve
    BOUNDS = auto()  # the judge's gap: for the value of a norm
    POINT = auto()  # the normwise residuals of a polished point: for a prox
    ESTIMATE = auto()  # the estimated gap: for a start, or for the number that CVXPY reads


class Goal(NamedTuple):
    tol: float
    solver: str | None = None
    aim: Aim = Aim.CERTIFICATE
    patient: bool = True  # whether to go on past the first few attempts

    @property
    def judged(self) -> bool:
        return self.aim in (Aim.CERTIFICATE, Aim.BOUNDS)


class Candidate(NamedTuple):
    """A point, or a ray that would show the program infeasible (z) or unbounded (x).

    `estimate` steers the search. `verdict` is the judge's, and is all that may be claimed: for a
    point that was not judged, or a ray that failed, its bounds are infinite.
    """

    status: str
    point: Point
    estimate: Estimate
    verdict: Verdict
    polished: bool = False
    feasible: Array | None = None  # the x that proves the upper bound, if it is not the point's

    @property
    def is_ray(self) -> bool:
        """If not, its status is OPTIMAL, which here says only that it is a point."""
        return self.status != OPTIMAL

    @property
    def usable(self) -> bool:
        """Whether it is a point that is feasible, or nearly."""
        nearly = self.estimate.infeasibility <= USABLE
        return self.status == OPTIMAL and (nearly or self.verdict.upper < math.inf)

    def error(self, goal: Goal) -> float:
        """What the goal's tolerance applies to."""
        if goal.judged:
            return self.verdict.error if goal.aim is Aim.CERTIFICATE else self.verdict.gap
        return self.estimate.error

    def meets(self, goal: Goal) -> bool:
        if self.status != OPTIMAL:
            return self.error(goal) <= RAY_TOLERANCE
        return self.error(goal) <= goal.tol and (self.polished or goal.judged)

    def beats(self, other: Candidate, goal: Goal) -> bool:
        """An answer beats a usable point, and that beats the rest. Then a lower objective wins."""
        ranks = [(not c.meets(goal), goal.judged and not c.usable) for c in (self, other)]
        if ranks[0] != ranks[1]:
            return ranks[0] < ranks[1]
        if not (goal.judged and self.usable):
            return self.estimate.error < other.estimate.error
        if self._undercuts(other) or other._undercuts(self):
            return self._undercuts(other)
        return self._doubts(goal) < other._doubts(goal)

    def with_bounds(self, below: Candidate, above: Candidate) -> Candidate:
        """This point, with the bounds that two others prove where they are tighter.

        z is then the one that proves the lower bound. The residual stays that of x with its own z.
        """
        merged, verdict = self, self.verdict
        if below.verdict.lower > verdict.lower:
            lower = min(below.verdict.lower, verdict.value)
            verdict = verdict._replace(lower=lower, curvature=below.verdict.curvature)
            merged = merged._replace(point=self.point._replace(z=below.point.z))
        if above.verdict.upper < verdict.upper:
            verdict = verdict._replace(upper=max(above.verdict.upper, verdict.value))
            merged = merged._replace(feasible=above.point.x)
        return merged._replace(verdict=verdict)

    def _undercuts(self, other: Candidate) -> bool:
        """Whether it is lower in the first six digits, and not by being less feasible."""
        ours, theirs = self.estimate, other.estimate
        if ours.value >= theirs.value - USABLE * theirs.magnitude:
            return False
        if self.verdict.upper < math.inf:
            return True
        if other.verdict.upper < math.inf:
            return ours.value + ours.error_bound < theirs.value
        return ours.infeasibility <= theirs.infeasibility

    def _doubts(self, goal: Goal) -> tuple[bool, bool, float]:
        verdict = self.verdict
        return verdict.residual > goal.tol, verdict.upper == math.inf, self.estimate.error
