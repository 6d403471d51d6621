"""What a solve of a cone program asks for, what it gets, and which of two results is better."""

import math
from typing import NamedTuple

from cvxnorms.arrays import Array
from cvxnorms.checks.optimality import Verdict
from cvxnorms.conic.estimates import Estimate
from cvxnorms.program import Point

OPTIMAL, INFEASIBLE, UNBOUNDED = "optimal", "infeasible", "unbounded"
# A point that misses its constraints by more than this, in scaled units, is no answer.
USABLE = 1e-6
# A ray that is not judged counts if it misses by less than this share of what it gains.
RAY_TOLERANCE = 1e-8


class Goal(NamedTuple):
    """A point that is optimal to `tol`: by the judge, or if not `judged`, by its estimate.

    For a `rough` one the first point is not polished, since a second solve is the quicker way.
    """

    tol: float
    solver: str | None = None
    judged: bool = True
    rough: bool = False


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
    def usable(self) -> bool:
        """Whether it is a point that is feasible, or nearly."""
        nearly = self.estimate.infeasibility <= USABLE
        return self.status == OPTIMAL and (nearly or self.verdict.upper < math.inf)

    def meets(self, goal: Goal) -> bool:
        if goal.judged:
            return self.verdict.error <= goal.tol
        if self.status != OPTIMAL:
            return self.estimate.error <= RAY_TOLERANCE
        return self.polished and self.estimate.error <= goal.tol

    def beats(self, other: "Candidate", goal: Goal) -> bool:
        """An answer beats a usable point, and that beats the rest. Then a lower objective wins."""
        ranks = [(not s.meets(goal), goal.judged and not s.usable) for s in (self, other)]
        if ranks[0] != ranks[1]:
            return ranks[0] < ranks[1]
        if not (goal.judged and self.usable):
            return self.estimate.error < other.estimate.error
        if self._undercuts(other) or other._undercuts(self):
            return self._undercuts(other)
        return self._doubt(goal) < other._doubt(goal)

    def with_bounds(self, below: "Candidate", above: "Candidate") -> "Candidate":
        """This point, with the bounds that two others prove where they are tighter."""
        merged, verdict = self, self.verdict
        if below.verdict.lower > verdict.lower:
            lower = min(below.verdict.lower, verdict.value)
            verdict = verdict._replace(lower=lower, curvature=below.verdict.curvature)
            merged = merged._replace(point=self.point._replace(z=below.point.z))
        if above.verdict.upper < verdict.upper:
            verdict = verdict._replace(upper=max(above.verdict.upper, verdict.value))
            merged = merged._replace(feasible=above.point.x)
        return merged._replace(verdict=verdict)

    def _undercuts(self, other: "Candidate") -> bool:
        """Whether it is lower in the first six digits, and not by being less feasible."""
        ours, theirs = self.estimate, other.estimate
        lower = ours.value < theirs.value - USABLE * theirs.magnitude
        if other.verdict.upper < math.inf:
            return lower and (
                self.verdict.upper < math.inf or ours.value + ours.error_bound < theirs.value
            )
        return lower and (
            self.verdict.upper < math.inf or ours.infeasibility <= theirs.infeasibility
        )

    def _doubt(self, goal: Goal) -> tuple[bool, bool, float]:
        return self.verdict.residual > goal.tol, self.verdict.upper == math.inf, self.estimate.error
