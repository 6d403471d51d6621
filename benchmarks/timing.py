"""Time one call in a process of its own."""

import gc
import importlib
import math
import multiprocessing
import resource
import signal
import statistics
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

SAMPLES = 3
SHORTEST_SAMPLE = 2e-3

# Loaded before any fork, so that no call is charged for an import.
for _module in "clarabel", "scs", "qdldl", "scipy.optimize", "scipy.sparse.csgraph":
    importlib.import_module(_module)


class Answer(NamedTuple):
    """What a call found. A call may also return the bare `value`.

    `fault` says why the answer does not count, and `apart` is time to be reported separately.
    """

    value: Any
    note: str = ""
    fault: str = ""
    apart: float = 0.0
    point: Any = None


class Side(NamedTuple):
    """One contender, run as ``finish(run(*setup()))``. Only `run` is timed."""

    name: str
    run: Callable[..., Any]
    setup: Callable[[], tuple[Any, ...]] = tuple
    finish: Callable[[Any], Any] = lambda result: result


@dataclass(frozen=True)
class Timing:
    """If the call was `stopped`, `seconds` is a lower bound; if it failed, NaN."""

    name: str
    seconds: float
    answer: Answer
    memory: float = math.nan
    stopped: bool = False

    @property
    def failed(self) -> bool:
        return math.isnan(self.seconds)

    def distance(self, other: Timing) -> float:
        """How far apart the two answers are, relative to the larger; NaN if one is missing."""
        if self.answer.value is None or other.answer.value is None:
            return math.nan
        a, b = np.ravel(self.answer.value), np.ravel(other.answer.value)
        if not (np.isfinite(a).all() and np.isfinite(b).all()):
            return math.inf
        return float(np.abs(a - b).max() / (max(np.abs(a).max(), np.abs(b).max()) or 1))


def clock() -> float:
    """CPU seconds. On Linux, `time.process_time` moves in whole ticks while a timer is set."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def measure(side: Side, limit: float, patience: float = 1.5) -> Timing:
    """Stop any one call after `limit` seconds, and repeat it only for `patience` seconds."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(_guarded(side, limit, patience)))
    gc.freeze()  # or the child's collector would copy every page of the parent
    child.start()
    sender.close()
    try:
        if receiver.poll(10 * limit + 120):
            return receiver.recv()
        return Timing(side.name, math.nan, Answer(None, fault="hung"))
    except EOFError:
        child.join()
        if child.exitcode == -signal.SIGPROF:
            return Timing(side.name, limit, Answer(None), stopped=True)
        return Timing(side.name, math.nan, Answer(None, fault=f"exit code {child.exitcode}"))
    finally:
        child.kill()
        child.join()


def _guarded(side: Side, limit: float, patience: float) -> Timing:
    warnings.simplefilter("ignore")  # an inaccurate answer shows in the table
    sys.stdout = sys.stderr  # what a library prints must not land in the tables
    try:
        return _repeated(side, limit, patience)
    except ModuleNotFoundError as error:
        fault = f"skipped, {error.name} is not installed"
    except Exception as error:
        fault = f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
    return Timing(side.name, math.nan, Answer(None, fault=fault))


def _repeated(side: Side, limit: float, patience: float) -> Timing:
    arguments = side.setup()

    def sample(calls: int) -> tuple[float, float, Any]:
        # Unhandled, this timer's signal ends the process even inside a solver.
        signal.setitimer(signal.ITIMER_PROF, limit)
        start = clock()
        for _ in range(calls):
            result = side.run(*arguments)
        seconds = (clock() - start) / calls
        signal.setitimer(signal.ITIMER_PROF, 0)
        apart = result.apart if isinstance(result, Answer) else 0.0
        return seconds - apart, apart, result

    before, start = _peak_memory(), clock()
    *first, result = sample(1)
    memory, warm, calls = _peak_memory() - before, [], 1
    while len(warm) < SAMPLES and clock() - start < patience:
        warm.append(sample(calls)[:2])
        calls = math.ceil(SHORTEST_SAMPLE / max(sum(warm[-1]), 1e-6))
    seconds, apart = map(statistics.median, zip(*warm or [first], strict=True))
    found = side.finish(result)
    answer = found if isinstance(found, Answer) else Answer(found)
    return Timing(side.name, seconds, answer._replace(apart=apart), memory)


def _peak_memory() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
