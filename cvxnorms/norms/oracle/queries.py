"""The one place where the user's oracle is called, and its answers are checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import norm as length

from cvxnorms.arrays import Array, Shape
from cvxnorms.inputs import as_array
from cvxnorms.norms.atom_blocks import ranked

# An oracle whose answer loses to another of its atoms by this much is wrong, not merely inexact.
BEATEN = 1e-6
# What is left of u below this share of it is too inexact to ask about.
EXHAUSTED = 1e-9


class Oracle:
    """The user's function at one shape, on flat arrays."""

    def __init__(self, function: Callable[[Array], Any], shape: Shape) -> None:
        self.function, self.shape = function, shape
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
        atom = as_array(self.function(u.reshape(self.shape).copy()), "The oracle's atom")
        if atom.shape != self.shape:
            raise ValueError(
                f"The oracle's atom must have the shape of its argument, {self.shape}, "
                f"got {atom.shape}. Return the atom alone, reshaped like u."
            )
        return atom.flatten()

    def polar(self, u: Array) -> float:
        """The dual norm of a flat u."""
        return ranked(self.ask(u)[None], u).upper if u.any() else 0.0

    def pursuit(self, u: Array) -> Array:
        """Matching pursuit: the best atom, then the best for what it leaves of u, and so on."""
        atoms, rest = [self.ask(u)], u
        while len(atoms) < u.size and (value := atoms[-1] @ rest) > 0:
            rest = rest - atoms[-1] * (value / (atoms[-1] @ atoms[-1]))
            if length(rest) <= EXHAUSTED * length(u):
                break
            atoms.append(self.ask(rest))
        return np.array(atoms)
