"""Compare timings, and print them as Markdown."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.timing import Side, Timing, measure


class Run(NamedTuple):
    """`compared` collects the rows of every `Duels` table, by name."""

    seed: int
    only: str
    compared: dict[str, Comparison]

    def wants(self, name: str) -> bool:
        return self.only.lower() in name.lower()

    def rng(self, name: str) -> np.random.Generator:
        """Data for one row, the same whichever other rows are run."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])


@dataclass(frozen=True)
class Comparison:
    """Ours beside the alternatives, whose answers should lie within `tolerance` of it."""

    ours: Timing
    alternatives: Sequence[Timing]
    tolerance: float

    def differs(self, other: Timing) -> bool:
        return self.ours.distance(other) > self.tolerance

    @property
    def best(self) -> Timing:
        """The fastest alternative with the same answer, or failing that the fastest."""
        return min(self.alternatives, key=lambda t: (t.failed, self.differs(t), t.seconds))

    @property
    def speedup(self) -> str:
        ours, best = self.ours, self.best
        if ours.failed or best.failed or (ours.stopped and best.stopped):
            return "–"
        return "> " * best.stopped + "< " * ours.stopped + ratio(best.seconds / ours.seconds)

    def remarks(self) -> list[str]:
        """Every failure and every mismatch."""
        sides = self.ours, *self.alternatives
        faults = [f"{t.name}: {t.answer.fault}" for t in sides if t.answer.fault]
        return faults + [
            f"{t.name} differs by {self.ours.distance(t):.0e}"
            for t in self.alternatives
            if self.differs(t)
        ]


def race(ours: Side, alternatives: Iterable[Side], tolerance: float, limit: float) -> Comparison:
    """An alternative is stopped once it is well behind another that found our answer."""
    found = Comparison(measure(ours, limit), timings := [], tolerance)
    for side in alternatives:
        timings.append(timing := measure(side, limit))
        if found.ours.distance(timing) <= tolerance:
            limit = min(limit, 1 + 2 * timing.seconds)
    return found


class Table:
    """Prints each row as it comes, its heading before the first, and its notes on leaving."""

    def __init__(self, title: str, text: str, columns: Sequence[str]) -> None:
        self._heading = f"\n## {title}\n\n{text}\n\n{_line(columns)}\n{'|---' * len(columns)}|\n"
        self.notes: list[str] = []

    def add(self, *cells: str) -> None:
        print(self._heading + _line(cells), flush=True)
        self._heading = ""

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *_: object) -> None:
        if self.notes:
            print("", *(f"- {note}" for note in self.notes), sep="\n", flush=True)


class Duels(Table):
    """One comparison to a row."""

    def __init__(self, run: Run, title: str, text: str) -> None:
        self._compared = run.compared
        columns = "Case,Ours,Best alternative,Speed-up,Differ by,Memory,Notes"
        super().__init__(title, text, columns.split(","))

    def __enter__(self) -> Duels:
        return self

    def duel(self, name: str, found: Comparison) -> None:
        self._compared[name] = found
        ours, best = found.ours, found.best
        distance = ours.distance(best)
        others = [f"{t.name} {time_of(t)}" for t in found.alternatives if t is not best]
        self.add(
            name,
            time_of(ours),
            f"{best.name}, {time_of(best)}",
            found.speedup,
            "–" if math.isnan(distance) else f"{distance:.0e}" if distance else "0",
            f"{megabytes(ours.memory)} against {megabytes(best.memory)}",
            "; ".join(filter(None, [ours.answer.note, *others, *found.remarks()])),
        )


def time_of(timing: Timing) -> str:
    return "no result" if timing.failed else "> " * timing.stopped + duration(timing.seconds)


def duration(seconds: float) -> str:
    unit, size = (
        ("s", 1) if seconds >= 0.995 else ("ms", 1e-3) if seconds >= 995e-6 else ("µs", 1e-6)
    )
    return f"{_two_digits(seconds / size)} {unit}"


def ratio(number: float) -> str:
    return f"{_two_digits(number)}×"


def megabytes(size: float) -> str:
    return "–" if math.isnan(size) else f"{size / 1e6:,.0f} MB"


def _two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"


def _line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
