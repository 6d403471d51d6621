"""An oracle's atoms as blocks: the one place where the user's function is called."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import norm as length

from cvxnorms.arrays import Array, Shape
from cvxnorms.budget import Budget
from cvxnorms.conic.form import Form
from cvxnorms.errors import TooLargeError
from cvxnorms.inputs import as_array
from cvxnorms.norms.rays import ray_decomposition, ray_form
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Blocks, Chosen, Found

MAX_ATOMS = 5_000
ROUNDING = 1e-13
# An oracle whose answer loses to another of its atoms by this much is wrong, not merely inexact.
BEATEN = 1e-6


class OracleRays(Blocks):
    """A block is a flattened atom."""

    count, limit, accuracy = math.inf, MAX_ATOMS, 1e-10

    def __init__(self, oracle: Callable[[Array], Any], shape: Shape) -> None:
        self.oracle, self.shape = oracle, shape
        self.none = self._seen = np.empty((0, math.prod(shape)))
        self._rivals: list[Array] = []

    def ask(self, u: Array) -> Array:
        """The best atom for a flat u, checked against the last one."""
        u = u if u.any() else np.ones_like(u)  # at 0 any atom is best, and oracles divide by ‖u‖
        # The first rivals expose an oracle that minimises, or that does not normalise its atoms.
        rivals = self._rivals or [self._call(-u), self._call(2 * u)]
        atom = self._call(u)
        for rival in rivals:
            lead = (rival - atom) @ u
            if lead > 0 and lead > BEATEN * length(u) * max(length(rival), length(atom)):
                raise ValueError(
                    f"The oracle must return the atom a that maximises ⟨a, u⟩, got one worth "
                    f"{atom @ u:.6g} where another of its atoms is worth {rival @ u:.6g}. Check "
                    "its sign, and that the set of atoms does not depend on u."
                )
        self._rivals = [atom]
        return atom

    def _call(self, u: Array) -> Array:
        # With a copy each way, the oracle may overwrite its argument or reuse its result.
        atom = as_array(self.oracle(u.reshape(self.shape).copy()), "The oracle's atom")
        if atom.shape != self.shape:
            raise ValueError(
                f"The oracle's atom must have the shape of its argument, {self.shape}, "
                f"got {atom.shape}. Return the atom alone, reshaped like u."
            )
        return atom.flatten()

    def polar(self, u: Array) -> float:
        """The dual norm of a flat u."""
        return self.dual_bounds(u, Budget()).upper if u.any() else 0.0

    def leaders(self, u: Array) -> Array:
        """The best atom, then the best for what it leaves of u, and so on."""
        atoms, rest = [self.ask(u)], u
        while len(atoms) < u.size and (value := atoms[-1] @ rest) > 0:
            rest = rest - atoms[-1] * (value / (atoms[-1] @ atoms[-1]))
            if length(rest) <= 1e-9 * length(u):
                break
            atoms.append(self.ask(rest))
        return np.array(atoms)

    def full_form(self) -> Form:
        raise TooLargeError(
            "A norm that is given by an oracle has no list of atoms for a plain solve() to write "
            f"out. {self.ways_forward}."
        )

    def form(self, chosen: Chosen) -> Form:
        return ray_form(chosen)

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        u = u.ravel()
        # One atom a round is too slow, so u is also pulled towards each good atom in use.
        near = chosen[np.argsort(-chosen @ u)[: u.size]]
        pulls = near * (length(u) / length(near, axis=1, keepdims=True))
        fresh = [self.ask(u + share * pull) for pull in pulls for share in (0.03, 0.3, 3)]
        # An atom that left the working set must be able to return, or the duals never settle.
        self._seen = np.unique(np.vstack([self._seen, self.leaders(u), *fresh]), axis=0)
        values = _values(self._seen, u)
        best = np.argsort(-values)
        return Found(self._seen[best], values[best], float(values.max(initial=0)))

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        atom = self.ask(u.ravel())
        value = max(float(_values(atom, u.ravel())), 0.0)
        return Bounds.exact(value, atom.reshape(self.shape) * (value > 0))

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        return ray_decomposition(chosen, latent, x.shape)


def _values(atoms: Array, u: Array) -> Array:
    """⟨a, u⟩ for each atom a, or 0 where that is only rounding."""
    values = atoms @ u
    return values * (np.abs(values) > ROUNDING * (np.abs(atoms) @ np.abs(u)))
