"""Blocks that are single atoms, so that x is a sum of them with non-negative weights."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norms
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.form import Form
from cvxnorms.inputs import as_array
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Blocks, Chosen, Found
from cvxnorms.solving.pieces import AtomPieces
from cvxnorms.tolerances import NEGLIGIBLE, NOISE

# Each atom is a dense column of the linear program.
MAX_ATOMS = 5_000


class AtomBlocks(Blocks):
    """The blocks of an atomic norm: each is one atom, flattened. Write `best_atoms`.

    Give `count` and write `every` if the atoms can be listed, for a plain ``solve()``.
    """

    limit = MAX_ATOMS

    def __init__(self, shape: Shape, count: float = math.inf) -> None:
        super().__init__(shape, count)
        self.none = np.empty((0, math.prod(shape)))

    @abstractmethod
    def best_atoms(self, u: Array, count: int) -> Any:
        """About `count` atoms with a large ⟨a, u⟩, shaped like u. One must be the maximiser."""

    def cones(self) -> frozenset[int]:
        return frozenset({NONNEG})

    def form(self, chosen: Chosen) -> Form:
        return atoms_form(chosen)

    def pieces(self, chosen: Chosen) -> AtomPieces | None:
        return AtomPieces(chosen)

    def search(
        self, u: Array, threshold: float, count: int, chosen: Chosen, budget: Budget, prove: bool
    ) -> Found:
        return self._best(u, count)

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        found = self._best(u, 1)
        return Bounds.exact(found.upper, found.blocks[0].reshape(u.shape) * (found.upper > 0))

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        return atoms_decomposition(chosen, latent, x.shape)

    def _best(self, u: Array, count: int) -> Found:
        atoms = as_array(self.best_atoms(u.copy(), count), "The result of best_atoms")
        if atoms.shape[1:] != u.shape or not atoms.size:
            raise ValueError(
                f"best_atoms must return one or more arrays of the shape {u.shape}, got shape "
                f"{atoms.shape}. Stack the atoms along the first axis."
            )
        # Adding 0.0 turns −0.0 into 0.0, so that equal atoms have equal bytes.
        return ranked(np.unique(atoms.reshape(len(atoms), -1) + 0.0, axis=0), u.ravel())


def ranked(atoms: Array, u: Array) -> Found:
    """Flat atoms, among them the best, by their ⟨a, u⟩. That is 0 where it is only rounding."""
    values = atoms @ u
    values *= np.abs(values) > NOISE * (np.abs(atoms) @ np.abs(u))
    best = np.argsort(-values)
    return Found(atoms[best], values[best], float(values.max(initial=0)))


def atoms_form(matrix: Any, every: sp.csr_array | None = None) -> Form:
    """min Σ c such that vec(x) = c @ matrix and c ≥ 0, for one flattened atom to a row.

    Each equation is in the unit of its largest entry among `every` atom, if they are known.
    """
    matrix = sp.csr_array(matrix)
    count, known = matrix.shape[0], matrix if every is None else every
    largest = inf_norms(known.indices, known.data, matrix.shape[1])
    link = sp.diags_array(1 / np.where(largest, largest, largest.max() or 1), format="csr")
    cones = Cones.linear(NONNEG, count)
    return Form.of_pieces(link, link @ matrix.T, sp.eye_array(count), np.ones(count), cones)


def atoms_decomposition(
    matrix: Any, weights: Array, shape: Shape, names: Any = None
) -> Decomposition:
    """The terms that matter, to the norm or to x."""
    matrix = sp.csr_array(matrix)
    lengths = weights * abs(matrix).sum(axis=1)
    used = (weights > NEGLIGIBLE * weights.sum()) | (lengths > NEGLIGIBLE * lengths.sum())
    return Decomposition.of(np.where(used, weights, 0), matrix, shape, names)
