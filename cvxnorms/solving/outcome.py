"""The state of a minimisation: its best point, and the bounds so far."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from cvxnorms.checks.optimality import relative_gap
from cvxnorms.conic.candidate import Candidate
from cvxnorms.solving.working_set import PrimalDual

INACCURATE, USER_LIMIT, FAILED = "optimal_inaccurate", "user_limit", "solver_error"


class Round(NamedTuple):
    """The bounds on the optimum after one restricted solve, and the blocks that it used."""

    seconds: float
    lower: float
    upper: float
    blocks: int


@dataclass
class Outcome:
    """`candidate` is the best point, or a ray, if any. The lists describe each norm there."""

    status: str = USER_LIMIT
    lower: float = -math.inf
    upper: float = math.inf
    candidate: Candidate | None = None
    primal_duals: list[PrimalDual] = field(default_factory=list)
    violations: list[float] = field(default_factory=list)
    history: list[Round] = field(default_factory=list)
    at_zero: float = math.inf  # the optimum with no block at all, if a round had none

    @property
    def gap(self) -> float:
        magnitude = self.candidate.verdict.magnitude if self.candidate else 1.0
        return relative_gap(self.lower, self.upper, magnitude)

    @property
    def gap_of_gain(self) -> float | None:
        """The gap, over the most that the blocks could gain. One over the value flatters."""
        gain = self.at_zero - self.lower
        return max(self.upper - self.lower, 0) / gain if 0 < gain < math.inf else None

    def accept(
        self, candidate: Candidate, upper: float, at: list[PrimalDual], violations: list[float]
    ) -> None:
        self.candidate, self.upper = candidate, upper
        self.primal_duals, self.violations = at, violations
        # An earlier estimate gives way to a polished point that contradicts it.
        if self.lower > min(upper, candidate.verdict.value):
            self.lower = -math.inf

    def accept_ray(self, ray: Candidate, at: list[PrimalDual]) -> None:
        self.status, self.candidate, self.primal_duals, self.violations = ray.status, ray, at, []
        self.lower = self.upper = ray.verdict.value

    def raise_lower(self, bound: float) -> None:
        self.lower = min(max(self.lower, bound), self.upper)
