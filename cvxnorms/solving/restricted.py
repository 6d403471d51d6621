"""The restricted problem of a round: the master problem, with each norm on its working set."""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, selection
from cvxnorms.bridge.compiling import Master
from cvxnorms.budget import Budget
from cvxnorms.checks.optimality import Verdict
from cvxnorms.checks.pricing import scaled_bound
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.candidate import OPTIMAL, Aim, Candidate, Goal
from cvxnorms.conic.form import Form
from cvxnorms.conic.incumbent import candidates
from cvxnorms.program import Program
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.outcome import Outcome
from cvxnorms.solving.working_set import PrimalDual, WorkingSet
from cvxnorms.tolerances import ROUNDING, SUM_ROUNDING


class RestrictedProblem(Protocol):
    """What the working-set loop needs. It grows `working_sets` between solves."""

    working_sets: list[WorkingSet]
    #: Whether no other route will take over if this one fails.
    last_resort: bool

    def solve(self, budget: Budget, goal: Goal) -> Iterator[Candidate]:
        """Ever better candidates, on the present working sets."""

    def primal_duals(self, candidate: Candidate) -> list[PrimalDual]:
        """What a candidate says of each norm."""

    def scaled_bound(
        self, candidate: Candidate, verdict: Verdict, violations: list[float]
    ) -> float:
        """A lower bound that takes no solve, although blocks left out violate the dual point."""

    def relaxed_bound(self, outcome: Outcome, budget: Budget, goal: Goal) -> float:
        """The same, at more cost, for an outcome that is not optimal."""


class ConicProblem:
    """A restricted problem as one cone program."""

    last_resort = True

    def __init__(self, master: Master, starts: Sequence[Chosen | None] = ()) -> None:
        self.master = master
        pairs = zip(master.epigraphs, starts or [None] * len(master.epigraphs), strict=True)
        self.working_sets = [WorkingSet(e.norm, e.shape, start) for e, start in pairs]

    def solve(self, budget: Budget, goal: Goal) -> Iterator[Candidate]:
        return candidates(filled(self.master, [s.form for s in self.working_sets]), budget, goal)

    def primal_duals(self, candidate: Candidate) -> list[PrimalDual]:
        (outer, epigraphs), point = self.master, candidate.point
        row, column, found = outer.b.size, outer.q.size, []
        for epigraph, working_set in zip(epigraphs, self.working_sets, strict=True):
            # The blocks of a dual norm must hold at the point that proves the upper bound.
            x = candidate.feasible if working_set.polar else None
            x = (point.x if x is None else x)[: outer.q.size]
            form, offset = working_set.form, epigraph.offset * (candidate.status == OPTIMAL)
            argument = epigraph.matrix @ x + offset
            terms = abs(epigraph.matrix) @ np.abs(x) + np.abs(offset)
            argument[np.abs(argument) <= SUM_ROUNDING * terms] = 0
            (m, n), shape = form.W.shape, epigraph.shape
            u, multiplier = -(point.z[row : row + m] @ form.X).reshape(shape), point.z[row + m]
            t, latent = x[epigraph.column], point.x[column : column + n]
            chosen, costs = working_set.chosen, None
            if chosen is not None and len(chosen) and not working_set.polar:
                costs = (form.cost * latent)[form.cost > 0].reshape(len(chosen), -1).sum(axis=1)
            found.append(
                PrimalDual(argument.reshape(shape), t, u, multiplier, latent, chosen, costs)
            )
            row, column = row + m + 1, column + n
        return found

    def scaled_bound(
        self, candidate: Candidate, verdict: Verdict, violations: list[float]
    ) -> float:
        columns = [epigraph.column for epigraph in self.master.epigraphs]
        return scaled_bound(
            self.master.program, columns, violations, verdict.lower, verdict.curvature
        )

    def relaxed_bound(self, outcome: Outcome, budget: Budget, goal: Goal) -> float:
        """The optimum with ⟨u, ·⟩/ρ in place of each block norm, where ρ ≥ the dual norm of u."""
        outer, epigraphs = self.master
        # Skip the solve where every norm is a penalty: `scaled_bound` has given as good a bound.
        if outcome.lower > -math.inf and all(outer.q[e.column] > 0 for e in epigraphs):
            return -math.inf
        forms = [
            s.form
            if s.blocks is None or s.polar
            else _minorant(p.u / (p.multiplier + v or math.inf))
            for s, p, v in zip(
                self.working_sets, outcome.primal_duals, outcome.violations, strict=True
            )
        ]
        found = candidates(filled(self.master, forms), budget, goal._replace(aim=Aim.BOUNDS))
        return max((c.verdict.lower for c in found if c.status == OPTIMAL), default=-math.inf)


def filled(master: Master, forms: list[Form]) -> Program:
    """The program with each epigraph stated by a form: its rows, and then the row t − cᵀw ≥ 0."""
    outer, epigraphs = master
    width = outer.q.size + sum(form.cost.size for form in forms)

    def placed(matrix: sp.csr_array, first: int = 0) -> sp.csr_array:
        parts = matrix.data.copy(), matrix.indices + first, matrix.indptr
        return sp.csr_array(parts, shape=(matrix.shape[0], width))

    A, b, cones = [placed(outer.A)], [outer.b], [outer.cones]
    errors = [np.zeros(outer.b.size)]
    rows, columns, first = [outer.row_labels], [outer.column_labels], outer.q.size
    for epigraph, form in zip(epigraphs, forms, strict=True):
        paid = np.flatnonzero(form.cost)
        bound = np.append(1, -form.cost[paid]), np.append(epigraph.column, first + paid)
        A.append(placed(form.X @ epigraph.matrix) + placed(form.W, first))
        A.append(sp.csr_array((*bound, [0, 1 + paid.size]), shape=(1, width)))
        b += [form.X @ epigraph.offset, np.zeros(1)]
        errors += [abs(form.X) @ (epigraph.error + ROUNDING * np.abs(epigraph.offset)), np.zeros(1)]
        cones += [form.cones, Cones.linear(NONNEG, 1)]
        rows.append(np.append(form.row_labels + 1, 0))
        columns.append(form.column_labels)
        first += form.cost.size
    P = outer.P
    ends = np.append(P.indptr, np.full(width - outer.q.size, P.indptr[-1]))
    return Program(
        sp.csr_array((P.data, P.indices, ends), shape=(width, width)),
        np.append(outer.q, np.zeros(width - outer.q.size)),
        outer.offset,
        sp.vstack(A, "csr"),
        np.concatenate(b),
        Cones.join(cones),
        _kept_apart(rows),
        _kept_apart(columns),
        np.concatenate(errors),
    )


def _minorant(u: Array) -> Form:
    """max(0, ⟨u, x⟩), which is below every norm whose dual is at most 1 at u."""
    X = sp.csr_array(np.stack([-u.ravel(), 0 * u.ravel()]))
    return Form.of(X, selection(np.zeros(2, dtype=np.intp), 1), np.ones(1), Cones.linear(NONNEG, 2))


def _kept_apart(labels: list[Indices]) -> Indices:
    firsts = np.cumsum([0] + [part.max(initial=0) + 1 for part in labels])
    return np.concatenate([part + first for part, first in zip(labels, firsts, strict=False)])
