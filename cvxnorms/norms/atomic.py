"""The gauge of a finite set of atoms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.form import Form
from cvxnorms.inputs import as_array, as_choice, frozen, same_up_to_ones
from cvxnorms.norms.atom_blocks import atoms_decomposition, atoms_form
from cvxnorms.norms.base import Norm
from cvxnorms.norms.oracle import OracleNorm
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Chosen, ListedBlocks
from cvxnorms.solving.pieces import AtomPieces

# The rank of N atoms on n entries takes N·n² operations. This many cost less than a small solve.
MOST_RANK_WORK = 1e7


def atomic_norm(x: Any, atoms: Any, symmetric: bool = True) -> cp.Expression:
    r"""The least :math:`\sum_i c_i` with :math:`x = \sum_i c_i a_i` and :math:`c \ge 0`.

    Favours sums of few atoms. It is +∞ where no such sum exists.

    Parameters
    ----------
    x : expression
    atoms : array
        ``atoms[i]`` has the shape of x.
    symmetric : bool
        Whether each atom's negative is an atom too.

    Notes
    -----
    Exact: a linear program with one variable for each atom.

    Examples
    --------
    >>> round(float(atomic_norm([3, -4], np.eye(2)).value), 6)  # the ℓ1 norm
    7.0

    References
    ----------
    Chandrasekaran, Recht, Parrilo & Willsky (2012), The convex geometry of linear inverse problems.
    """
    return AtomicNorm(atoms, symmetric)(x)


class AtomicNorm(Norm):
    """The norm of `atomic_norm`, as an object."""

    atom_name = "atomic_norm"

    def __init__(self, atoms: Any, symmetric: bool = True) -> None:
        self.atoms = frozen(as_array(atoms, "atoms"))
        self.symmetric = bool(as_choice(symmetric, "symmetric", (True, False)))
        if self.atoms.ndim < 2 or not self.atoms.size:
            raise ValueError(
                f"atoms must hold one or more arrays, got shape {self.atoms.shape}. "
                "Stack the atoms along the first axis."
            )
        matrix = sp.csr_array(self.atoms.reshape(len(self.atoms), -1))
        self._matrix = sp.vstack([matrix, -matrix], "csr") if self.symmetric else matrix

    @staticmethod
    def from_oracle(oracle: Callable[[Array], Any]) -> Norm:
        """The gauge of any compact set, given a function from u to the atom that maximises ⟨a, u⟩.

        The set has no finite conic form, so use the norm through `cvxnorms.solve` and its methods.
        """
        return OracleNorm(oracle)

    def __repr__(self) -> str:
        return f"AtomicNorm({len(self.atoms)} atoms, symmetric={self.symmetric})"

    def check_shape(self, shape: Shape) -> None:
        own = self.atoms.shape[1:]
        if not same_up_to_ones(shape, own):
            raise ValueError(
                f"x must have the shape of an atom, {own}, got {shape}. "
                "The first axis of atoms counts them: transpose a matrix of columns."
            )

    def conic_form(self, x: cp.Expression) -> Form:
        count = self._matrix.shape[0]
        parts = sp.eye_array(x.size), self._matrix.T, sp.eye_array(count)
        return Form.of_pieces(*parts, np.ones(count), Cones.linear(NONNEG, count))

    def traits(self, shape: Shape) -> Traits:
        return Traits(finite=self._spans, definite=True, cones=frozenset({NONNEG}))

    @cached_property
    def _spans(self) -> bool:
        """Whether the atoms are symmetric and span the space, if that is quick to show."""
        spikes = self._matrix[np.diff(self._matrix.indptr) == 1].indices
        count, rest = len(self.atoms), np.delete(np.arange(self._matrix.shape[1]), spikes)
        if not self.symmetric or rest.size > count or count * rest.size**2 > MOST_RANK_WORK:
            return False
        return bool(np.linalg.matrix_rank(self._matrix[:count, rest].toarray()) == rest.size)

    def make_blocks(self, shape: Shape) -> ListedAtoms:
        return ListedAtoms(shape, self._matrix, len(self.atoms))


class ListedAtoms(ListedBlocks):
    """One block to a row of `matrix`. Rows past `given` are the negatives of the first."""

    def __init__(self, shape: Shape, matrix: sp.csr_array, given: int) -> None:
        super().__init__(shape, matrix.shape[0])
        self.matrix, self.given = matrix, given

    def form(self, chosen: Chosen) -> Form:
        return atoms_form(self.matrix[chosen], self.matrix)

    def pieces(self, chosen: Chosen) -> AtomPieces:
        return AtomPieces(self.matrix[chosen])

    def values(self, u: Array) -> Array:
        return self.matrix @ u.ravel()

    def dual_bounds(self, u: Array, budget: Budget) -> Bounds:
        values = self.values(u)
        best = values.argmax()
        atom = self.matrix[[best]].toarray().reshape(u.shape)
        return Bounds.exact(max(values[best], 0), atom * (values[best] > 0))

    def decompose(self, x: Array, chosen: Chosen, latent: Array) -> Decomposition:
        names = np.remainder(chosen, self.given).tolist()
        return atoms_decomposition(self.matrix[chosen], latent, x.shape, names)
