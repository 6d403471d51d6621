"""Finish a quadratic program that pays for the lengths ‖s_g‖ of overlapping groups of variables.

Its solution has groups of every size, down to 1e-50 on an image, and the polish cannot tell those
from zeros. With a dual y_g, a length ω_g and a slack w_g for each group, the central path is

    s_g = ω_g·y_g,    w_g = (1 − ‖y_g‖²)/2,    ω_g·w_g = μ

(after Andersen, Christiansen, Conn & Overton, SIAM J. Sci. Comput. 2000). Newton's method on these
treats each group in its own scale, so it can follow μ to 0, where ω_g or w_g vanishes.
A bound on a variable joins in with its slack as ω and its dual as w.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices, Mask, entry_rows, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, SOC, ZERO
from cvxnorms.conic.absolute import AbsoluteValues
from cvxnorms.conic.newton import PIVOTED, UNPIVOTED, QuasiDefinite
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE, ROUNDING

# A step multiplies μ by the most that any ‖y_g‖ exceeds 1, but by no less than this.
FASTEST = 0.03
# In place of a line search, no ω or w is multiplied by less than this share of μ's factor.
LEAD = 0.3
# Enough for a tie, where each step only halves ω and w. The last μ is still far from underflow.
MOST_STEPS = 90
# A slack, or a relative length, below this is lost in rounding.
LOST = ROUNDING / 8
# A group is zero if its length is at most this many times μ, and so falls with it.
ZERO_BELOW = 1e5
# After a step of this relative length, the error is its square: rounding.
SHORT_STEP = 1e-9


class _Iterate(NamedTuple):
    """x is measured from the origin of the groups, and `nu` holds the duals of the equations.

    `omega` and `w` hold the groups and then the bounds. `slacks` are those that x leaves in the
    bounds, summed from the steps so that they keep their digits.
    """

    x: Array
    nu: Array
    y: Array
    omega: Array
    w: Array
    slacks: Array
    clipped: float = 0.0  # the most that a dual of a bound was raised by, after the step


class SumOfLengths:
    """A program of equations, bounds and cones ‖s_g‖ ≤ t_g. Each t_g is only paid for, and each
    entry of s_g is a multiple of one entry of x − origin."""

    def __init__(self, program: Program, absolute: AbsoluteValues | None) -> None:
        self.absolute = absolute
        A, b, cones = program.A, program.b, program.cones
        self.program, self.heads = program, cones.starts[cones.kinds == SOC]
        in_tail = cones.row_kinds == SOC
        in_tail[self.heads] = False
        self.tails = np.flatnonzero(in_tail)
        self.equations = np.flatnonzero(cones.row_kinds == ZERO)
        self.group = np.searchsorted(self.heads, self.tails) - 1
        self.epigraphs, self.pivots = _only_entries(program, self.heads)
        self.entries, self.slopes = _only_entries(program, self.tails)
        self.costs = program.q[self.epigraphs] / self.pivots
        self.weights = self.costs[self.group] * self.slopes
        self.origin = np.zeros(program.q.size)
        self.origin[self.entries] = -b[self.tails] / self.slopes
        self.E = A[self.equations]
        # Each bound is scaled to the largest weight, so that its slack compares with the lengths.
        self.bounds = np.flatnonzero(cones.row_kinds == NONNEG)
        self.bounded, sides = _only_entries(program, self.bounds)
        self.sides = np.sign(sides) * inf_norm(self.weights)
        self.limits = -b[self.bounds] / sides - self.origin[self.bounded]
        self.multipliers = self.sides / sides

    @classmethod
    def of(cls, program: Program) -> SumOfLengths | None:
        """None unless the program has this form, once ℓ1 norms are cones, and groups overlap."""
        A, cones = program.A, program.cones
        counts, in_cone = np.diff(A.indptr), cones.row_kinds == SOC
        if cones.present - {ZERO, NONNEG} != {SOC} or np.any(counts[in_cone] != 1):
            return None
        absolute = (
            AbsoluteValues(program) if np.any(counts[cones.row_kinds == NONNEG] > 1) else None
        )
        program = absolute.program if absolute else program
        A, cones = program.A, program.cones
        rows = np.flatnonzero(cones.row_kinds != ZERO)
        if np.any(np.diff(A.indptr)[rows] != 1):
            return None
        columns, values = _only_entries(program, rows)
        if not values.all() or np.bincount(columns[cones.row_kinds[rows] == SOC]).max() == 1:
            return None
        found = cls(program, absolute)
        t, origins = found.epigraphs, -program.b[found.tails] / found.slopes
        private = np.all(np.bincount(A.indices)[t] == 1) and not program.P.diagonal()[t].any()
        one_origin = np.allclose(found.origin[found.entries], origins, rtol=ROUNDING, atol=0)
        return found if private and one_origin and np.all(found.costs > 0) else None

    def solutions(self, start: Point, budget: Budget) -> Iterator[Point]:
        """From an interior point: one whose groups below rounding are 0, then one with them all."""
        start = self.absolute.enter(start) if self.absolute else start
        x, y = start.x - self.origin, -start.z[self.tails] / self.costs[self.group]
        lengths = self._lengths(self.weights * x[self.entries])
        slacks = self.sides * (x[self.bounded] - self.limits)
        omega = np.append(lengths, start.s[self.bounds] * self.multipliers)
        mu = max(float(start.s @ start.z) / omega.size, NOISE * inf_norm(lengths))
        omega, size, system = omega + mu, inf_norm(lengths) + mu, QuasiDefinite()
        now = _Iterate(x, start.z[self.equations], y, omega, mu / omega, slacks)
        factor, rounded = FASTEST, False
        for _ in range(MOST_STEPS):
            if not budget.remaining:
                return
            mu *= factor
            try:
                last, now = now, self._step(system, now, mu, LEAD * factor)
            except RuntimeError, FloatingPointError:  # a zero pivot, or a step that overflows
                return
            alive, lost = now.w <= LOST, now.omega <= LOST * size
            # By how much the step left the dual cones, and how far it moved what is not 0.
            excess = max(inf_norm(self._lengths(now.y)) - 1, now.clipped)
            moves = np.abs(now.slacks - last.slacks) / now.omega[lengths.size :]
            turns = np.append(self._lengths(now.y - last.y), moves) * alive
            factor = min(max(excess, FASTEST), 1)
            if not rounded and np.all(alive | lost):
                rounded = excess <= NOISE and inf_norm(turns * now.omega) <= SHORT_STEP * size
                if rounded:
                    yield self._point(now, lost)
                else:
                    factor = 1  # only the steps back to the path remain
            zero = now.omega <= ZERO_BELOW * mu
            if rounded and np.all(alive | zero) and inf_norm(turns) <= SHORT_STEP:
                yield self._point(now, zero)
                return

    @np.errstate(over="raise", invalid="raise", divide="raise")
    def _step(self, system: QuasiDefinite, now: _Iterate, mu: float, least: float) -> _Iterate:
        """With dy and dw eliminated, the system in dx, −dν and dω is symmetric.

        No ω or w is multiplied by less than `least`.
        """
        (x, nu, y, *_), P, E, group = now, self.program.P, self.E, self.group
        (omega, room), (w, prices) = (np.split(v, [self.heads.size]) for v in (now.omega, now.w))
        (m, n), s, squares = E.shape, self.weights * x[self.entries], self._sums(y * y)
        gradient = P @ (x + self.origin) + self.program.q - nu @ E
        gradient[self.epigraphs] = 0
        gradient += np.bincount(self.entries, self.weights * s / omega[group], n)
        pushes = (mu + prices * (room - now.slacks)) / room
        gradient -= np.bincount(self.bounded, self.sides * pushes, n)
        primal = E @ (x + self.origin) + self.program.b[self.equations]
        radial = (1 + squares) / 2 - (mu + self._sums(y * s)) / omega

        # Each unknown is in the unit that makes its diagonal entry 1, so the damping is relative.
        curvature = P.diagonal() + np.bincount(self.entries, self.weights**2 / omega[group], n)
        curvature += np.bincount(self.bounded, self.sides**2 * prices / room, n)
        x_units = 1 / np.sqrt(np.where(curvature, curvature, 1))
        nu_units = 1 / np.sqrt(np.bincount(entry_rows(E), (E.data * x_units[E.indices]) ** 2, m))
        units = np.concatenate([x_units, nu_units, np.sqrt(omega / (squares + w))])
        above = entry_rows(P) < P.indices
        rows = np.concatenate([entry_rows(P)[above], E.indices, self.entries])
        columns = np.concatenate([P.indices[above], n + entry_rows(E), n + m + group])
        values = np.concatenate([P.data[above], E.data, -self.weights * y / omega[group]])
        diagonal = np.concatenate([curvature > 0, np.zeros(m), np.ones(w.size)])
        damping = np.where(diagonal, PIVOTED, UNPIVOTED) * np.repeat([1, -1, 0], [n, m, w.size])
        upper = values * units[rows] * units[columns], rows, columns
        system.factor(diagonal, damping, upper, pivoted=False)
        step = units * system.solve(-units * np.concatenate([gradient, primal, radial]))

        dx, dnu, domega = np.split(step, [n, n + m])
        x, moves = x + dx, self.sides * dx[self.bounded]
        y = (self.weights * x[self.entries] - y * domega[group]) / omega[group]
        slacks = np.where(self.limits, now.slacks + moves, self.sides * x[self.bounded])
        prices = pushes - prices * moves / room
        omega = np.maximum(np.append(omega + domega, slacks), least * now.omega)
        w = np.maximum(np.append((mu - w * domega) / now.omega[: w.size], prices), least * now.w)
        clipped = inf_norm(w[domega.size :] - prices)
        return _Iterate(x, nu - dnu, y, omega, w, slacks, clipped)

    def _point(self, now: _Iterate, zero: Mask) -> Point:
        """With these groups at 0, and these bounds tight."""
        x, (s, z) = now.x.copy(), np.zeros((2, self.program.b.size))
        tight = zero[self.heads.size :]
        x[self.bounded[tight]] = self.limits[tight]
        x[self.entries[zero[self.group]]] = 0
        s[self.bounds] = (
            np.maximum(self.sides * (x[self.bounded] - self.limits), 0) / self.multipliers
        )
        z[self.bounds] = now.w[self.heads.size :] * self.multipliers * tight
        s[self.tails] = self.slopes * x[self.entries]
        s[self.heads] = self._lengths(s[self.tails])
        x[self.epigraphs] = (s[self.heads] - self.program.b[self.heads]) / self.pivots
        z[self.equations], z[self.heads] = now.nu, self.costs
        z[self.tails] = -now.y * (self.costs / np.maximum(self._lengths(now.y), 1))[self.group]
        point = Point(x + self.origin, s, z)
        return self.absolute.leave(point) if self.absolute else point

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.group, values, self.heads.size).astype(float, copy=False)

    def _lengths(self, values: Array) -> Array:
        return np.sqrt(self._sums(values * values))


def _only_entries(program: Program, rows: Indices) -> tuple[Indices, Array]:
    """The column and the value in each of these rows of A."""
    A = program.A
    return A.indices[A.indptr[rows]], A.data[A.indptr[rows]]
