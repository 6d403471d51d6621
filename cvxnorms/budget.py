"""How long one call may work."""

import copy
import math
import time
from collections.abc import Callable

from cvxnorms.errors import AccuracyError
from cvxnorms.inputs import as_nonnegative

# With its grace period, a search that cannot finish then ends within a minute.
DEFAULT_SEARCH_SECONDS = 40.0
# Seconds past the limit that nobody notices, and in which a small program is solved.
MOMENT = 0.05
# The share of the limit that may follow it, to make the bounds of unfinished work worth having.
GRACE = 0.2


class Budget:
    """The clock of one call.

    Open-ended work, such as a branch and bound, stops once the budget is `exhausted`, which
    happens by default too. Other work is cut short only by the user's own `time_limit`, unless the
    budget is `capped`.
    """

    def __init__(
        self, time_limit: float | None = None, heartbeat: Callable[[], None] | None = None
    ) -> None:
        self.limited = limited = time_limit is not None and time_limit != math.inf
        self._limit = as_nonnegative(time_limit, "time_limit") if limited else math.inf
        self._search_limit = DEFAULT_SEARCH_SECONDS if time_limit is None else self._limit
        self._heartbeat = heartbeat
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def remaining(self) -> float:
        """Seconds left for conic solves, which stop at their next iteration once it is 0."""
        return max(self._limit + MOMENT - self.elapsed, 0.0)

    @property
    def search_remaining(self) -> float:
        """Seconds left for open-ended work."""
        return max(self._search_limit - self.elapsed, 0.0)

    @property
    def overtime(self) -> bool:
        """Whether the limit on all work has passed."""
        return self.elapsed > self._limit

    def capped(self) -> Budget:
        """The same clock, with the limit of open-ended work on all work."""
        capped = copy.copy(self)
        capped._limit = self._search_limit
        return capped

    def grace_period(self) -> Budget:
        """The time for bounds, once the limit has passed."""
        return Budget(GRACE * self._search_limit, self._heartbeat)

    def check(self) -> None:
        """Stop an operator, which has no use for an unfinished result, once its time is up."""
        if not self.remaining:
            raise AccuracyError("This operator ran out of time. Raise time_limit.")

    def exhausted(self) -> bool:
        """Whether open-ended work must stop. Asking also keeps the progress line moving."""
        if self._heartbeat:
            self._heartbeat()
        return self.search_remaining == 0

    def is_late(self) -> bool:
        """Whether all work must stop. It too keeps the progress line moving."""
        if self._heartbeat:
            self._heartbeat()
        return self.overtime
