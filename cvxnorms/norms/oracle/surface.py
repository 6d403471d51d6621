"""Newton's method on a curved set of atoms.

Flat cuts leave an error in x of the square root of the gap. So each step solves on patches in
place of the norm, and is then rechecked on true atoms.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.linalg import norm as length

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.cones import SOC, Cones
from cvxnorms.conic.form import Form
from cvxnorms.norms.oracle.patches import Patch, refitted
from cvxnorms.norms.oracle.rays import OracleRays
from cvxnorms.solving.operators import nearest
from cvxnorms.solving.working_set import PrimalDual

# Relative to x: atoms that moved less than this in a step have stopped.
STILL = 1e-8


class Surface:
    """The state of the method: x = weights @ atoms, and a dual point u that prices them at `level`.

    Once `settled`, these satisfy the optimality conditions of the true norm.
    """

    def __init__(self, rays: OracleRays, u: Array, atoms: Array, weights: Array) -> None:
        used = weights > 1e-9 * weights.sum()
        self.rays, self.u, self.atoms, self.weights = rays, u.ravel(), atoms[used], weights[used]
        self.patches = list(map(Patch.flat, self.atoms))
        self.drift, self.settled = 1.0, False
        # Without a start, a low level lets many atoms in at once.
        self.level = rays.polar(self.u) * (1 if used.any() else 0.05)

    def step(self, v: Array, budget: Budget, **penalty: Any) -> bool:
        """One step towards a prox of v, unless none can be taken."""
        if len(self.patches) > 10 * (v.size + 2):  # no smooth piece fits, and cuts only pile up
            return False
        outcome = nearest(self.form(budget), v, budget, **penalty)
        if budget.exhausted() or not outcome.primal_duals or outcome.upper == math.inf:
            return False
        if length(outcome.primal_duals[0].u) <= 1e-14 * length(v):
            return False
        self.move(outcome.primal_duals[0], float(length(v)))
        self.settled &= bool(
            outcome.candidate and outcome.candidate.polished and outcome.gap <= 1e-11
        )
        return True

    def form(self, budget: Budget) -> Form:
        """Each patch has the variables (c, s, w) with ‖w‖² ≤ 2cs, and the price c."""
        if self.u.any():
            self._refit(budget)
        columns = [np.column_stack([p.atom, -p.inward, p.tangents]) for p in self.patches]
        total, cones = np.hstack(columns), Cones.of(SOC, [len(part.T) for part in columns])
        self._prices = c = cones.starts
        cost, rows = np.zeros(len(total.T)), sp.eye_array(len(total.T), format="lil")
        cost[c] = 1
        # The rotated cone is ‖((c − s)/√2, w)‖ ≤ (c + s)/√2.
        rows[c, c] = rows[c, c + 1] = rows[c + 1, c] = math.sqrt(0.5)
        rows[c + 1, c + 1] = -math.sqrt(0.5)
        return Form.of_pieces(sp.eye_array(len(total)), total, rows, cost, cones)

    def move(self, reading: PrimalDual, size: float = 0.0) -> PrimalDual:
        """A solution on `form()`, on true atoms. Errors are relative to `size`, or to x and u."""
        x, u = reading.x.ravel(), reading.u.ravel()
        self.u, self.level = u, reading.multiplier
        self.weights = np.maximum(reading.latent[self._prices], 0)
        self.atoms, drift = np.array([patch.atom for patch in self.patches]), 0.0
        for i in np.flatnonzero(self.weights):
            atom, tilt, _, _ = self.patches[i]
            if tilt is not None and u.any():
                self.atoms[i] = self.rays.ask(u + length(u) * tilt)
            # A flat cut in use counts in full: it has yet to be fitted.
            drift += self.weights[i] * length(atom if tilt is None else self.atoms[i] - atom)
        x_size = size or float(max(length(x), length(self.weights @ np.abs(self.atoms)))) or 1
        self.drift, best = drift / x_size, self.rays.ask(u)
        self.settled = bool(
            self.drift <= STILL
            and length(self.weights @ self.atoms - x) <= 1e-11 * x_size
            and best @ u - self.level <= 1e-12 * size * length(best) + 1e-11 * (abs(best) @ abs(u))
        )
        return reading._replace(latent=self.weights, chosen=self.atoms)

    def _refit(self, budget: Budget) -> None:
        """Fresh patches for the atoms in use, and flat cuts for the others and for better ones."""
        u, leaders = self.u, self.rays.leaders(self.u)
        used = [self.patches[i] for i in np.argsort(-self.weights) if self.weights[i] > 0]
        # While the atoms still drift, that alone lifts their neighbours above the level.
        margin = min(self.drift, 1e-3) if self.drift > STILL else 1e-12
        better = leaders[leaders @ u > self.level + margin * (np.abs(leaders) @ np.abs(u))]
        fresh = refitted(self.rays, u, used or [Patch.flat(leaders[0])], budget)
        for atom in [*better, *(old.atom for old in self.patches)]:
            if not any(patch.covers(atom) for patch in fresh):
                fresh.append(Patch.flat(atom))
        self.patches = fresh
