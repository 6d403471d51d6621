"""Finish a program that pays for, or limits, the lengths ‖s_g‖ of overlapping groups.

Its solution has groups of every size, down to 1e-50 on an image, and the polish cannot tell those
from zeros. With a dual y_g, a length ω_g and a slack w_g for each group, the central path is

    s_g = ω_g·y_g,    w_g = (1 − ‖y_g‖²)/2,    ω_g·w_g = μ

(after Andersen, Christiansen, Conn & Overton, SIAM J. Sci. Comput. 2000). Newton's method on these
treats each group in its own scale, so it can follow μ to 0, where ω_g or w_g vanishes.
A bound on a variable joins in with its slack as ω and its dual as w. Where a length is in an
equation, as in a ball, its cost is an unknown too, and it is read as ‖s_g‖²/2ω_g + ω_g/2.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Mask, entry_rows, inf_norm, only_entries, selection
from cvxnorms.budget import Budget
from cvxnorms.checks.residuals import affine
from cvxnorms.cones import CURVED, NONNEG, SOC, ZERO
from cvxnorms.conic.absolute import AbsoluteValues
from cvxnorms.conic.lifting import Lifted
from cvxnorms.conic.newton import PIVOTED, UNPIVOTED, QuasiDefinite
from cvxnorms.conic.quadratic_model import QuadraticModel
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
# At a tie each step halves ω, and so moves it by all that is left. This is well short of that.
TIED = 0.5
# A cone is slack if its cost ends below this share of the solver's, and so fell with μ.
SLACK = 1e-6
# Each quadratic model doubles the digits, so this many lead from one digit to rounding.
MOST_MODELS = 5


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


def smoothed(program: Program, start: Point, near: Point, budget: Budget) -> Iterator[Point]:
    """A point whose groups below rounding are 0, and then one with them all.

    `start` is an interior point. Exponential and power cones are first modelled at `near`.
    """
    if program.cones.present.isdisjoint(CURVED):
        yield from _ends(program, start, budget)
        return
    for _ in range(MOST_MODELS):
        model = QuadraticModel(program, near)
        if not (ends := [*map(model.leave, _ends(model.program, model.enter(start), budget))]):
            return
        moved = inf_norm((ends[-1].s - ends[-1].z - near.s + near.z)[model.rows])
        near = ends[-1]
        if moved <= SHORT_STEP:
            yield from ends
            return


def _ends(program: Program, start: Point, budget: Budget) -> Iterator[Point]:
    absolute = AbsoluteValues(program)
    lifted = Lifted(absolute.program)
    for end in _CentralPath(lifted.program, lifted.enter(absolute.enter(start))).ends(budget):
        yield absolute.leave(lifted.leave(end))


class _CentralPath:
    """The cost of a group is that of its t_g, less the duals of the equations that hold t_g."""

    def __init__(self, program: Program, start: Point) -> None:
        A, b, cones = program.A, program.b, program.cones
        self.program, self.start, self.heads = program, start, cones.starts[cones.kinds == SOC]
        in_tail = cones.row_kinds == SOC
        in_tail[self.heads] = False
        self.tails = np.flatnonzero(in_tail)
        self.equations = np.flatnonzero(cones.row_kinds == ZERO)
        self.group = np.searchsorted(self.heads, self.tails) - 1
        self.epigraphs, self.pivots = only_entries(A, self.heads)
        self.entries, self.slopes = only_entries(A, self.tails)
        self.origin = np.zeros(program.q.size)
        self.origin[self.entries] = -b[self.tails] / self.slopes
        self.origin[self.epigraphs] = -b[self.heads] / self.pivots
        # The equations are E·x + H·(the lengths of the groups) + constants = 0.
        E, others = A[self.equations], np.arange(program.q.size)
        others[self.epigraphs] = -1
        self.constants = E @ self.origin + b[self.equations]
        self.E = E @ selection(others, others.size)
        self.H = E @ selection(self.epigraphs, others.size, 1 / self.pivots).T
        self.H_by_tail = sp.coo_array(self.H @ selection(self.group, self.heads.size).T)
        self.first_costs = self._costs(start.z[self.equations])
        # Each bound is scaled to the largest weight, so that its slack compares with the lengths.
        self.bounds = np.flatnonzero(cones.row_kinds == NONNEG)
        self.bounded, sides = only_entries(A, self.bounds)
        self.sides = np.sign(sides) * inf_norm(self.first_costs[self.group] * self.slopes)
        self.limits = -b[self.bounds] / sides - self.origin[self.bounded]
        self.multipliers = self.sides / sides

    def ends(self, budget: Budget) -> Iterator[Point]:
        start, costs = self.start, self.first_costs
        if not np.all(costs > 0):
            return
        x, y = start.x - self.origin, -start.z[self.tails] / costs[self.group]
        lengths = costs * self._lengths(self.slopes * x[self.entries])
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
                    yield self._point(_without_noise(now, last), lost)
                else:
                    factor = 1  # only the steps back to the path remain
            zero = (now.omega <= ZERO_BELOW * mu) | lost & (turns > TIED)
            if rounded and np.all(alive | zero) and inf_norm(turns[~zero]) <= SHORT_STEP:
                yield self._point(_without_noise(now, last), zero)
                return

    @np.errstate(over="raise", invalid="raise", divide="raise")
    def _step(self, system: QuasiDefinite, now: _Iterate, mu: float, least: float) -> _Iterate:
        """With dy and dw eliminated, the system in dx, −dν and dω is symmetric.

        No ω, w or cost is multiplied by less than `least`.
        """
        (x, nu, y, *_), P, H, group = now, self.program.P, self.H, self.group
        costs = self._costs(nu)
        weights, E = costs[group] * self.slopes, self._linearised(y)
        (omega, room), (w, prices) = (np.split(v, [self.heads.size]) for v in (now.omega, now.w))
        (m, n), s, squares = E.shape, weights * x[self.entries], self._sums(y * y)
        gradient = P @ (x + self.origin) + self.program.q - nu @ self.E
        gradient[self.epigraphs] = 0
        gradient += np.bincount(self.entries, weights * s / omega[group], n)
        pushes = (mu + prices * (room - now.slacks)) / room
        gradient -= np.bincount(self.bounded, self.sides * pushes, n)
        primal = affine(self.constants, (E, x), (H, omega * (1 - squares) / 2 / costs)).values
        radial = (1 + squares) / 2 - (mu + self._sums(y * s)) / omega

        # Each unknown is in the unit that makes its diagonal entry 1, so the damping is relative.
        curvature = P.diagonal() + np.bincount(self.entries, weights**2 / omega[group], n)
        curvature += np.bincount(self.bounded, self.sides**2 * prices / room, n)
        x_units = 1 / np.sqrt(np.where(curvature, curvature, 1))
        omega_units, rates = np.sqrt(omega / (squares + w)), H.data * (w / costs)[H.indices]
        in_units = np.append(E.data * x_units[E.indices], rates * omega_units[H.indices])
        row_squares = np.bincount(np.append(entry_rows(E), entry_rows(H)), in_units**2, m)
        units = np.concatenate([x_units, 1 / np.sqrt(row_squares), omega_units])
        above = entry_rows(P) < P.indices
        rows = np.r_[entry_rows(P)[above], E.indices, self.entries, n + entry_rows(H)]
        columns = np.r_[P.indices[above], n + entry_rows(E), n + m + group, n + m + H.indices]
        values = np.r_[P.data[above], E.data, -weights * y / omega[group], rates]
        diagonal = np.concatenate([curvature > 0, np.zeros(m), np.ones(w.size)])
        damping = np.where(diagonal, PIVOTED, UNPIVOTED) * np.repeat([1, -1, 0], [n, m, w.size])
        upper = values * units[rows] * units[columns], rows, columns
        system.factor(diagonal, damping, upper, pivoted=False)
        step = units * system.solve(-units * np.concatenate([gradient, primal, radial]))

        dx, dnu, domega = np.split(step, [n, n + m])
        x, moves = x + dx, self.sides * dx[self.bounded]
        y = (weights * x[self.entries] - y * domega[group]) / omega[group]
        slacks = np.where(self.limits, now.slacks + moves, self.sides * x[self.bounded])
        prices = pushes - prices * moves / room
        omega = np.maximum(np.append(omega + domega, slacks), least * now.omega)
        growth = dnu @ H / costs  # of each cost, relative
        w = np.append((mu - w * domega) / now.omega[: w.size] - w * growth, prices)
        w = np.maximum(w, least * now.w)
        clipped = inf_norm(w[domega.size :] - prices)

        lengths = self._sums(y * weights * x[self.entries])
        lengths += omega[: costs.size] * (1 - self._sums(y * y)) / 2
        x[self.epigraphs] = lengths / costs / self.pivots
        share = (1 - least) / max(-growth.min(), 1 - least)
        omega[: costs.size] *= 1 + share * growth  # a length is in units of its cost
        return _Iterate(x, nu - share * dnu, y, omega, w, slacks, clipped)

    def _point(self, now: _Iterate, zero: Mask) -> Point:
        """With these groups at 0, and these bounds tight."""
        x, (s, z) = now.x.copy(), np.zeros((2, self.program.b.size))
        costs, tight = self._costs(now.nu), zero[self.heads.size :]
        slack = costs < SLACK * self.first_costs
        costs[slack] = 0
        x[self.bounded[tight]] = self.limits[tight]
        x[self.entries[(zero[: costs.size] & ~slack)[self.group]]] = 0
        s[self.bounds] = (
            np.maximum(self.sides * (x[self.bounded] - self.limits), 0) / self.multipliers
        )
        z[self.bounds] = now.w[self.heads.size :] * self.multipliers * tight
        s[self.tails] = self.slopes * x[self.entries]
        s[self.heads] = np.maximum(
            self._lengths(s[self.tails]), slack * self.pivots * x[self.epigraphs]
        )
        x[self.epigraphs] = s[self.heads] / self.pivots
        z[self.equations], z[self.heads] = now.nu, costs
        z[self.tails] = -now.y * (costs / np.maximum(self._lengths(now.y), 1))[self.group]
        return Point(x + self.origin, s, z)

    def _costs(self, nu: Array) -> Array:
        return self.program.q[self.epigraphs] / self.pivots - nu @ self.H

    def _linearised(self, y: Array) -> sp.csr_array:
        """The matrix of the equations, with ⟨y_g, s_g⟩ for each length. Its pattern is fixed."""
        E, H = self.E, self.H_by_tail
        if not H.nnz:
            return E
        where = np.append(entry_rows(E), H.row), np.append(E.indices, self.entries[H.col])
        return sp.csr_array((np.append(E.data, H.data * (y * self.slopes)[H.col]), where), E.shape)

    def _sums(self, values: Array) -> Array:
        """Over each group. These sums are pairwise, so a long one keeps its digits."""
        by_row = np.zeros(self.program.b.size)
        by_row[self.tails] = values
        return np.add.reduceat(by_row, self.heads)

    def _lengths(self, values: Array) -> Array:
        return np.sqrt(self._sums(values * values))


def _without_noise(now: _Iterate, last: _Iterate) -> _Iterate:
    """A tiny entry that the last step changed by about its own size is on its way to 0."""

    def cleaned(new: Array, old: Array) -> Array:
        return new * (np.abs(new) > np.minimum(2 * np.abs(new - old), ROUNDING))

    x, nu, y, _, w = map(cleaned, now[:5], last[:5], strict=True)
    return now._replace(x=x, nu=nu, y=y, w=w)
