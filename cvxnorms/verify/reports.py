"""What the checks return."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxnorms.arrays import Array

Names = tuple[Hashable, ...]

# No solve pins its minimiser down more closely than this, whatever its gap.
POINT_ACCURACY = 1e-8


class Verdict(ABC):
    """A report that is true when the check passed, and prints as its explanation."""

    @property
    @abstractmethod
    def ok(self) -> bool:
        """Whether the check passed."""

    def __bool__(self) -> bool:
        return self.ok

    def raise_if_failed(self) -> None:
        """Raise an `AssertionError` that holds the whole report, unless the check passed."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self.ok:
            raise AssertionError(repr(self))


@dataclass(frozen=True, eq=False, repr=False)
class Report(Verdict):
    """The result of `check_prox`, or of the check of another function.

    Attributes
    ----------
    error : float
        The largest error seen: relative as the check describes. It is
        infinite for a call that raised, returned NaN or the wrong shape, or overwrote its input.
    uncertainty : float
        The accuracy of the reference. A smaller `error` means no more than this.
    calls, failures : int
    unchecked : int
        The inputs that were left out because the reference could not be certified on them.
    input, step, expected, got
        The smallest failing call that was found, or None. `got` is the exception if it raised.
        `step` is the radius for a projection, and `expected` may be one right answer of many.
    diagnosis : str
        What the function computes instead, or which inputs break it. Empty if it passed.
    test : str
        That call, as a test to paste.
    """

    subject: str
    error: float
    tol: float
    uncertainty: float
    calls: int
    failures: int
    unchecked: int
    input: Array | None = None
    step: float | None = None
    expected: Any = None
    got: Any = None
    diagnosis: str = ""
    test: str = ""

    @property
    def ok(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        left_out = f" ({self.unchecked} inputs had no certified reference)" * bool(self.unchecked)
        if self.ok:
            error = max(self.error, self.uncertainty)
            return f"{self.subject}: right to {error:.0e} on {self.calls} calls{left_out}"
        size = f", by up to {self.error:.1e}" if self.error < math.inf else ""
        with np.printoptions(threshold=40, legacy="1.25"):
            got = repr(self.got)
        lines = [
            f"{self.subject}: WRONG on {self.failures} of {self.calls} calls{size}{left_out}",
            self.diagnosis,
            f"This test fails, with {got}:",
            "",
            self.test if len(self.test) < 4000 else "(It is long: print the report's .test.)",
        ]
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class SolutionReport(Verdict):
    """The result of `check_solution`. It is `ok` if the first two figures are within `tol`.

    Attributes
    ----------
    suboptimality : float
        The most that |value − optimum| can be, relative to the penalty at the optimum. With no
        penalty, it is relative to what the optimum gains on the null model, or to the loss if that
        is less. No constant in the objective changes it, and it is never below `uncertainty`.
    infeasibility : float
        The most that a constraint, an attribute or a domain can be violated by, each row relative
        to its own terms.
    distance : float
        From the reference's minimiser, relative to the length of that one unless it is 0. It has
        no say in `ok`, since there may be other minimisers.
    uncertainty : float
        How well value − optimum is known, in the unit of `suboptimality`. It may be infinite.
    value, optimum : float
    kept, dropped : tuple
        The names of the groups that only the point keeps, and that only the reference keeps.
    penalty_scale : float or None
        The factor on the penalty that would make a failed point optimal, if there is one.
    diagnosis : str
    undecided : bool
        Whether the bounds show neither that the point is optimal nor that it is not. It is then
        not `ok`.
    """

    suboptimality: float
    infeasibility: float
    distance: float
    uncertainty: float
    value: float
    optimum: float
    tol: float
    kept: Names = ()
    dropped: Names = ()
    penalty_scale: float | None = None
    diagnosis: str = ""
    undecided: bool = False

    @property
    def ok(self) -> bool:
        return self.suboptimality <= self.tol and self.infeasibility <= self.tol

    def __repr__(self) -> str:
        digits = int(np.clip(-math.log10(self.uncertainty), 2, 12))
        verdict = "optimal" if self.ok else "NOT shown optimal"
        lines = [
            f"{'Undecided: the' if self.undecided else 'The'} point is {verdict} to {self.tol:g}",
            f"  value          {self.value:.{digits}g}, against {self.optimum:.{digits}g}",
            f"  suboptimality  {_figure(self.suboptimality, self.uncertainty)}"
            f" (the reference is good to {self.uncertainty:.0e})",
            f"  infeasibility  {self.infeasibility:.1e}",
            f"  distance       {_figure(self.distance, POINT_ACCURACY)}",
        ]
        return "\n".join([*lines, self.diagnosis]).rstrip()


@dataclass(frozen=True, eq=False, repr=False)
class IteratesReport(Verdict):
    """The result of `check_iterates`. It is `ok` if the last iterate is.

    Attributes
    ----------
    suboptimality, infeasibility, distance : array
        The figures of `SolutionReport`, one for each iterate.
    uncertainty : float
        The level below which `suboptimality` cannot be measured.
    rate, order : float
        Two fits to the error, the larger of the first two figures: rate**k, and k**-order. They use
        the later half of the iterates before it nears `uncertainty`, and are NaN without three.
    regime : "linear", "sublinear", "stalled", "diverging" or "unknown"
        "stalled" means that the iterates are settling on a point that is not optimal, and
        "unknown" that the run is too short to tell. It is an extrapolation, not a proof.
    last : SolutionReport
    """

    suboptimality: Array
    infeasibility: Array
    distance: Array
    uncertainty: float
    rate: float
    order: float
    regime: str
    last: SolutionReport

    @property
    def ok(self) -> bool:
        return self.last.ok

    def __repr__(self) -> str:
        trend = {
            "linear": f"the error falls linearly, by a factor of {self.rate:.4g} an iterate",
            "sublinear": f"the error falls like 1/k^{self.order:.2g}",
            "stalled": "stalled, as they settle on a point that is not optimal",
            "diverging": "the error grows",
            "unknown": "the run is too short, or too uncertain, to tell where it is heading",
        }[self.regime]
        return f"{len(self.distance)} iterates: {trend}. At the last:\n{self.last!r}"


@dataclass(frozen=True, repr=False)
class NormReport(Verdict):
    """The result of `check_norm`.

    Attributes
    ----------
    passed : tuple of str
        The names of the laws that held.
    failed, not_applicable : dict
        The reason, by the name of the law.
    """

    subject: str
    passed: tuple[str, ...]
    failed: dict[str, str]
    not_applicable: dict[str, str]

    @property
    def ok(self) -> bool:
        return not self.failed

    def __repr__(self) -> str:
        tested = len(self.passed) + len(self.failed)
        lines = [f"{self.subject}: {len(self.passed)} of {tested} laws hold"]
        lines += [f"  FAILED {name}: {why}" for name, why in self.failed.items()]
        lines += [f"  not applicable, {name}: {why}" for name, why in self.not_applicable.items()]
        return "\n".join(lines)


def _figure(value: float, floor: float) -> str:
    if math.isinf(floor):
        return "unknown"
    return f"{value:.1e}" if value > floor else f"at most {floor:.0e}"
