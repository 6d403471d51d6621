"""What a solve of a cone program asks for, what it gets, and which of two results is better."""

import math
from typing import NamedTuple

from cvxnorms.checks.optimality import Verdict
from cvxnorms.conic.estimates import Estimate
from cvxnorms.conic.program import Point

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


class Solution(NamedTuple):
    """A point, or a ray that would show the program infeasible (z) or unbounded (x).

    `estimate` steers the search. `verdict` is the judge's, and is all that may be claimed: for a
    point that was not judged, or a ray that failed, its bounds are infinite.
    """

    status: str
    point: Point
    estimate: Estimate
    verdict: Verdict
    polished: bool = False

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

    def beats(self, other: "Solution", goal: Goal) -> bool:
        """An answer beats a usable point, and that beats the rest. Then a lower objective wins."""
        ranks = [(not s.meets(goal), goal.judged and not s.usable) for s in (self, other)]
        if ranks[0] != ranks[1]:
            return ranks[0] < ranks[1]
        if not (goal.judged and self.usable):
            return self.estimate.error < other.estimate.error
        if self._ceiling < other._floor or other._ceiling < self._floor:
            return self._ceiling < other._ceiling
        return self._doubt < other._doubt

    def with_dual_of(self, other: "Solution") -> "Solution":
        """This primal point, with the other's dual point and lower bound."""
        lower = min(other.verdict.lower, self.verdict.value)
        verdict = self.verdict._replace(lower=lower, curvature=other.verdict.curvature)
        if other.verdict.residual > verdict.residual:
            verdict = verdict._replace(residual=other.verdict.residual)
        return self._replace(point=self.point._replace(z=other.point.z), verdict=verdict)

    @property
    def _ceiling(self) -> float:
        return min(self.verdict.upper, self.estimate.value + self.estimate.error_bound)

    @property
    def _floor(self) -> float:
        """Values that agree to six digits count as equal."""
        return self.estimate.value - USABLE * self.estimate.magnitude

    @property
    def _doubt(self) -> tuple[float, bool, bool, float]:
        verdict = self.verdict
        return verdict.error, verdict.upper == math.inf, verdict.lower == -math.inf, self.estimate.error
