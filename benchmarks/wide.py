"""Every norm through every interface."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks.catalogue import Case, cases
from benchmarks.models import Model
from benchmarks.problems import Penalty, certified, least_squares, plain
from benchmarks.tables import Comparison, Run, Table, duration, megabytes, time_of
from benchmarks.timing import Answer, Side, Timing, measure
from cvxnorms.arrays import Array

LIMIT, PATIENCE = 4.0, 0.12
SAMPLES = 40
PATH = np.array([0.8, 0.6, 0.4])
WEAK = 0.03
WRITTEN = "CVXPY"
# How far answers may differ: Clarabel's values, its points, and SCS's values.
VALUES, POINTS, ROUGH = 1e-6, 1e-3, 1e-3
# A cell is marked if it takes this many times the alternative's time, and this much longer.
SLOWER, NOTICEABLE = 2, 0.02

SOLVES = f"""\
A cell is our time, with the speed-up in brackets. **Bold** is over {SLOWER} times as slow, and by
more than {duration(NOTICEABLE)}. Vectors are regressions on {SAMPLES} samples and matrices are
denoising, at λ_max/2. Times include modelling.

- *Clarabel*, *SCS*: a plain `solve()` against a vectorised hand-written model.
- *evaluation*: CVXPY's reading of the norm afterwards. In brackets is the solve's time over it.
- *cn.solve*: against the faster of the atom and the model, with Clarabel. *all active* is the same
  for denoising at {WEAK:g}·λ_max.
- *cn.path*: {PATH.size} values, against the model with a `Parameter`.
- *verify*: `check_solution`, against solving the model."""
OPERATORS = """\
At a dense point, with the norm built inside the call. The alternative is the hand-written model
with Clarabel, which is less accurate; or, where marked, a NumPy formula with no checks (ᴺ) or
SPAMS (ˢ). *decompose* stands against the solve for the value."""
MARKS = {"NumPy": "ᴺ", "SPAMS": "ˢ"}


class Cell(NamedTuple):
    found: Comparison

    def __str__(self) -> str:
        found = self.found
        text = f"{time_of(found.ours)} ({found.speedup}{MARKS.get(found.best.name, '')})"
        text += " †" * bool(found.remarks())
        theirs = found.best.seconds
        slow = found.ours.seconds > max(SLOWER * theirs, theirs + NOTICEABLE)
        return f"**{text}**" if slow else text


def report(run: Run) -> None:
    solves = {
        "Clarabel": lambda row: row.plain(cp.CLARABEL),
        "evaluation": lambda row: row.evaluation(cp.CLARABEL),
        "SCS": lambda row: row.plain(cp.SCS),
        "SCS evaluation": lambda row: row.evaluation(cp.SCS),
        "cn.solve": lambda row: row.certified(weak=False),
        "all active": lambda row: row.certified(weak=True),
        "cn.path": Row.path,
        "verify": Row.verify,
    }
    operators = {
        name: getattr(Row, name) for name in ("value", "dual", "prox", "project", "decompose")
    }
    _tabulate(run, "Every norm: solves", SOLVES, solves)
    _tabulate(run, "Every norm: operators", OPERATORS, operators)


def _tabulate(run: Run, title: str, text: str, columns: dict[str, Callable[..., Any]]) -> None:
    with Table(title, text, ["Norm and size", *columns, "Memory"]) as table:
        for name, build in cases():
            if not (wanted := [column for column in columns if run.wants(f"{name}: {column}")]):
                continue
            rng = run.rng(name)
            row = Row(build(rng), rng)
            cells = {column: cell for column in wanted if (cell := columns[column](row))}
            for column, cell in cells.items():
                table.notes += [f"† {name}: {column}: {remark}" for remark in cell.found.remarks()]
            ours, best = (
                np.fmax.reduce([math.nan, *(getattr(c.found, side).memory for c in cells.values())])
                for side in ("ours", "best")
            )
            memory = f"{megabytes(ours)} against {megabytes(best)}"
            table.add(name, *(str(cells.get(column, "")) for column in columns), memory)


class Row:
    """The data of one case, and a method for each column. Shared timings are taken once."""

    def __init__(self, case: Case, rng: np.random.Generator) -> None:
        self.case, signal = case, case.signal
        noise = rng.normal(size=signal.shape)
        self.v = self.x = self.y = signal + ((noise + noise.T) / 2**0.5 if case.psd else noise)
        if case.psd:  # a dominant diagonal puts x in the domain
            self.x = self.v + np.diag(2 * np.abs(self.v).sum(axis=1))
        self.A = rng.normal(size=(SAMPLES, signal.size)) if signal.ndim == 1 else None
        if self.A is not None:
            self.y = self.A @ signal + rng.normal(size=SAMPLES)
        self._timings: dict[Any, Timing] = {}

    def plain(self, solver: str) -> Cell | None:
        if not self.case.has_conic_form:
            return None
        ours, written = (self._solved(name, solver) for name in ("ours", WRITTEN))
        return Cell(Comparison(ours, [written], ROUGH if solver == cp.SCS else VALUES))

    def evaluation(self, solver: str) -> Cell | None:
        if not self.case.has_conic_form or not (solve := self._solved("ours", solver)).answer.apart:
            return None
        solve, apart = replace(solve, answer=Answer(None), memory=math.nan), solve.answer.apart
        return Cell(Comparison(replace(solve, seconds=apart), [solve], 0))

    def certified(self, weak: bool) -> Cell | None:
        if weak and self.case.penalty:
            return None
        names = [WRITTEN] + ["plain solve"] * (self.case.has_conic_form and not weak)
        others = [self._solved(name, cp.CLARABEL, weak) for name in names]
        others = [replace(t, seconds=t.seconds + t.answer.apart) for t in others]
        return Cell(Comparison(self._solved("ours", None, weak), others, VALUES))

    def path(self) -> Cell:
        values = PATH * self._lam_max

        def ours() -> Answer:
            lam = cp.Parameter(nonneg=True)
            found = cn.path(self._problem("ours", lam), lam, values, progress=False)
            faults = {f"ended {c.status}" for c in found if c.status != cp.OPTIMAL}
            return Answer([c.value for c in found], fault=", ".join(faults))

        def written() -> list[float]:
            problem, found = self._problem(WRITTEN, lam := cp.Parameter(nonneg=True)), []
            for lam.value in values:
                found.append(plain(problem).value)
            return found

        return Cell(Comparison(_timed("ours", ours), [_timed(WRITTEN, written)], VALUES))

    def verify(self) -> Cell | None:
        if (point := self._solved("ours", None).answer.point) is None:
            return None

        def ours() -> Answer:
            problem = self._problem("ours", self._lam_max / 2)
            found = cn.verify.check_solution(problem, {problem.var_dict["x"]: point})
            return Answer(found.optimum, fault="" if found.ok else "refused a certified point")

        return Cell(Comparison(_timed("ours", ours), [self._solved(WRITTEN, cp.CLARABEL)], VALUES))

    def value(self) -> Cell:
        formula, ours = self.case.value, _timed("ours", lambda: self.case.norm().value(self.x))
        other = _timed("NumPy", lambda: formula(self.x)) if formula else self._written_value
        return Cell(Comparison(ours, [other], VALUES))

    def decompose(self) -> Cell | None:
        if not self.case.has_atoms:
            return None
        ours = _timed("ours", lambda: self.case.norm().decompose(self.x).weights.sum())
        return Cell(Comparison(ours, [self._written_value], VALUES))

    def dual(self) -> Cell:
        formula, ours = self.case.dual, _timed("ours", lambda: self.case.norm().dual.value(self.v))
        other = _timed("NumPy", lambda: formula(self.v)) if formula else self._written_dual
        return Cell(Comparison(ours, [other], VALUES))

    def prox(self) -> Cell:
        t = self._step / 2
        ours = _timed("ours", lambda: self.case.norm().prox(self.v, t))
        if self.case.prox:
            return Cell(
                Comparison(ours, [measure(self.case.prox(self.v, t), LIMIT, PATIENCE)], 1e-8)
            )
        written = _timed(WRITTEN, lambda: _point(least_squares(self._norm_model, t, self.v)))
        return Cell(Comparison(ours, [written], POINTS))

    def project(self) -> Cell:
        radius = np.vdot(self.v, self.v) / self._step / 8

        def ball(x: cp.Expression) -> Model:
            value, constraints = self._norm_model(x)
            return cp.Constant(0), [*constraints, value <= radius]

        ours = _timed("ours", lambda: self.case.norm().project(self.v, radius))
        written = _timed(WRITTEN, lambda: _point(least_squares(ball, 0, self.v)))
        return Cell(Comparison(ours, [written], POINTS))

    def _solved(self, name: str, solver: str | None, weak: bool = False) -> Timing:
        """A plain solve, or `cn.solve` if there is no solver."""
        if (key := (name == WRITTEN, solver, weak)) not in self._timings:
            lam = WEAK * self._step if weak else self._lam_max / 2
            solve = partial(plain, solver=solver) if solver else certified
            self._timings[key] = _timed(name, lambda: solve(self._problem(name, lam, weak)))
        return replace(self._timings[key], name=name)

    def _problem(self, name: str, lam: Any, denoising: bool = False) -> cp.Problem:
        penalty: Penalty = self._penalty_model if name == WRITTEN else self._atom
        return least_squares(penalty, lam, *((self.v,) if denoising else (self.y, self.A)))

    def _atom(self, x: cp.Expression) -> Model:
        return (self.case.penalty or self.case.norm())(x), []

    def _penalty_model(self, x: cp.Expression) -> Model:
        value, constraints = self.case.model(x)
        return cp.sum_squares(value) if self.case.penalty else value, constraints

    def _norm_model(self, x: cp.Expression) -> Model:
        value, constraints = self.case.model(x)
        return cp.norm(value) if self.case.penalty else value, constraints

    @cached_property
    def _written_value(self) -> Timing:
        def value() -> Answer:
            cost, constraints = self._norm_model(x := cp.Variable(self.x.shape))
            return plain(cp.Problem(cp.Minimize(cost), [*constraints, x == self.x]))

        return _timed(WRITTEN, value)

    @property
    def _written_dual(self) -> Timing:
        def dual() -> Answer:
            cost, constraints = self._norm_model(x := cp.Variable(self.v.shape))
            return plain(cp.Problem(cp.Maximize(cp.vdot(self.v, x)), [*constraints, cost <= 1]))

        return _timed(WRITTEN, dual)

    @cached_property
    def _step(self) -> float:
        """The least step at which the prox at v is 0."""
        return self._dual_norm(self.v)

    @cached_property
    def _lam_max(self) -> float:
        """A squared norm never gives 0, so there it is merely a strong weight."""
        if self.case.penalty:
            return 1 / self.v.shape[1]
        return self._step if self.A is None else self._dual_norm(self.A.T @ self.y)

    def _dual_norm(self, u: Array) -> float:
        """In another process, so that a fault there shows in the row and does not end the run."""
        side = Side("", lambda: self.case.norm().dual.bounds(u).lower)
        return measure(side, 3 * LIMIT, 0).answer.value or math.nan


def _timed(name: str, call: Callable[[], Any]) -> Timing:
    return measure(Side(name, call), LIMIT, PATIENCE)


def _point(problem: cp.Problem) -> Answer:
    return plain(problem)._replace(value=problem.var_dict["x"].value)
