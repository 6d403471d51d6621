"""Newton's method on a curved set of atoms.

Flat cuts leave an error in x of the square root of the gap. So each step solves on paraboloids in
place of the norm, and is then rechecked on true atoms.
"""

import numpy as np
import scipy.sparse as sp
from numpy.linalg import norm as length

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.conic.form import Form
from cvxnorms.norms.forms import rotated_cones
from cvxnorms.norms.oracle.paraboloids import Paraboloid, refitted
from cvxnorms.norms.oracle.queries import Oracle
from cvxnorms.solving.working_set import PrimalDual
from cvxnorms.tolerances import NEGLIGIBLE, VALUE_TOLERANCE

# Relative to x: atoms that moved less than this in a step have stopped.
STILL = 1e-8
# The relative residual at which the model's solution is the true norm's: that of a polished solve.
RESIDUAL = 1e-11
# Without a start, a level of this share of the dual norm lets many atoms in at once.
FIRST_LEVEL = 0.05
# The most by which moving atoms may lift their neighbours above the level.
LARGEST_MARGIN = 1e-3


class AtomModel:
    """The state of the method: x = weights @ atoms, and a dual point u that prices them at `level`.

    Once `settled`, these satisfy the optimality conditions of the true norm.
    """

    def __init__(self, oracle: Oracle, u: Array, atoms: Array, weights: Array) -> None:
        used = weights > VALUE_TOLERANCE * weights.sum()
        self.oracle, self.u, self.atoms, self.weights = (
            oracle,
            u.ravel(),
            atoms[used],
            weights[used],
        )
        self.paraboloids = list(map(Paraboloid.flat, self.atoms))
        self.drift, self.settled = 1.0, False
        self.level = oracle.polar(self.u) * (1 if used.any() else FIRST_LEVEL)

    def form(self, budget: Budget) -> Form:
        """Each paraboloid has the variables (c, s, w) with ‖w‖² ≤ cs, and the price c."""
        if self.u.any():
            self._refit(budget)
        columns = [np.column_stack([p.atom, -p.inward / 2, p.tangents]) for p in self.paraboloids]
        total, (rows, cones) = np.hstack(columns), rotated_cones([len(c.T) for c in columns])
        self._prices, cost = cones.starts, np.zeros(len(total.T))
        cost[self._prices] = 1
        return Form.of_pieces(sp.eye_array(len(total)), total, rows, cost, cones)

    def move(self, at: PrimalDual, size: float) -> PrimalDual:
        """A solution on `form()`, on true atoms. Errors are relative to `size`, or to x and u."""
        x, u = at.x.ravel(), at.u.ravel()
        self.u, self.level = u, at.multiplier
        self.weights = np.maximum(at.latent[self._prices], 0)
        self.atoms, drift = np.array([paraboloid.atom for paraboloid in self.paraboloids]), 0.0
        for i in np.flatnonzero(self.weights):
            atom, tilt, _, _ = self.paraboloids[i]
            if tilt is not None and u.any():
                self.atoms[i] = self.oracle.ask(u + length(u) * tilt)
            # A flat cut in use counts in full: it has yet to be fitted.
            drift += self.weights[i] * length(atom if tilt is None else self.atoms[i] - atom)
        x_size = size or float(max(length(x), length(self.weights @ np.abs(self.atoms)))) or 1
        self.drift, best = drift / x_size, self.oracle.ask(u)
        self.settled = bool(
            self.drift <= STILL
            and length(self.weights @ self.atoms - x) <= RESIDUAL * x_size
            and best @ u - self.level
            <= NEGLIGIBLE * size * length(best) + RESIDUAL * (abs(best) @ abs(u))
        )
        return at._replace(latent=self.weights, chosen=self.atoms)

    def _refit(self, budget: Budget) -> None:
        """Fresh paraboloids for the atoms in use, and flat cuts for the others and better ones."""
        u, pursuit = self.u, self.oracle.pursuit(self.u)
        used = [self.paraboloids[i] for i in np.argsort(-self.weights) if self.weights[i] > 0]
        # While the atoms still drift, that alone lifts their neighbours above the level.
        margin = min(self.drift, LARGEST_MARGIN) if self.drift > STILL else NEGLIGIBLE
        better = pursuit[pursuit @ u > self.level + margin * (np.abs(pursuit) @ np.abs(u))]
        fresh = refitted(self.oracle, u, used or [Paraboloid.flat(pursuit[0])], budget)
        for atom in [*better, *(old.atom for old in self.paraboloids)]:
            if not any(paraboloid.covers(atom) for paraboloid in fresh):
                fresh.append(Paraboloid.flat(atom))
        self.paraboloids = fresh
