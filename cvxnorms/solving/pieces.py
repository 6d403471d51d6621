"""The pieces on some blocks, as one vector v, for blocks whose prox is a closed form.

A piece costs its block's weight times the sum of its *lengths*: its Euclidean length, its singular
values or its eigenvalues. The prox shrinks each length, and keeps the directions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Mask
from cvxnorms.cones import pack
from cvxnorms.linear import Chain, Product, Put, Scale
from cvxnorms.tolerances import NOISE


class Spectrum(NamedTuple):
    """One row of lengths for each block, and the pieces that have other lengths in their place.

    A length is negative where the piece points out of its cone. The largest in a row, over the
    block's weight, is the block's value at v.
    """

    lengths: Array
    rebuild: Callable[[Array], Array]


class Pieces(ABC):
    """`steps` add up the pieces, to give x at its flat indices `support`, which rise.

    `owner` is the block of each entry of v, in order, and `weights` has one entry for each block.
    """

    #: Whether every piece is a symmetric, semidefinite matrix.
    semidefinite = False

    def __init__(self, places: Indices, owner: Indices, weights: Array) -> None:
        self.support, positions = np.unique(places, return_inverse=True)
        self.steps: Chain = (Put(positions, self.support.size),)
        self.owner, self.weights = owner, weights

    @abstractmethod
    def spectrum(self, v: Array) -> Spectrum: ...

    @abstractmethod
    def latent(self, v: Array) -> Array:
        """The same pieces, as the variables of the blocks' conic form."""


class VectorPieces(Pieces):
    """A piece is a vector, whose entries add to x at `places` unless they are `ignored`."""

    def __init__(self, places: Indices, owner: Indices, weights: Array, ignored: Mask) -> None:
        super().__init__(places, owner, weights)
        if ignored.any():
            self.steps = (Scale(np.where(ignored, 0.0, 1.0)), *self.steps)

    def spectrum(self, v: Array) -> Spectrum:
        lengths = np.sqrt(np.bincount(self.owner, v * v, self.weights.size))
        divisors = np.where(lengths, lengths, 1)
        return Spectrum(lengths[:, None], lambda new: v * (new[:, 0] / divisors)[self.owner])

    def latent(self, v: Array) -> Array:
        firsts = np.searchsorted(self.owner, np.arange(self.weights.size))
        return np.insert(v, firsts, self.spectrum(v).lengths[:, 0])


class AtomPieces(VectorPieces):
    """A piece is a non-negative multiple of one flattened atom, a row of `atoms`."""

    def __init__(self, atoms: Array | sp.csr_array) -> None:
        self.support = np.flatnonzero(abs(atoms).sum(axis=0))
        columns = atoms[:, self.support].T
        self.steps = (Product(columns),)
        self.owner, self.weights = np.arange(atoms.shape[0]), np.ones(atoms.shape[0])

    def spectrum(self, v: Array) -> Spectrum:
        return Spectrum(v[:, None], lambda new: new[:, 0])

    def latent(self, v: Array) -> Array:
        return v


class MatrixPieces(Pieces):
    """A piece is a matrix, at the rows and columns of its block, and costs its trace norm."""

    def __init__(self, rows: Indices, columns: Indices, width: int) -> None:
        places = rows[:, :, None] * width + columns[:, None, :]
        self.shape = count, k, q = places.shape
        super().__init__(places.ravel(), np.repeat(np.arange(count), k * q), np.ones(count))

    def spectrum(self, v: Array) -> Spectrum:
        left, values, right = np.linalg.svd(v.reshape(self.shape), full_matrices=False)
        return Spectrum(values, lambda new: (left * new[:, None] @ right).ravel())

    def latent(self, v: Array) -> Array:
        left, values, right = np.linalg.svd(v.reshape(self.shape), full_matrices=False)
        factors = np.concatenate([left, right.mT], axis=1)
        return pack(factors * values[:, None] @ factors.mT).ravel()

    def factors(self, v: Array) -> Array:
        """For each piece A Bᵀ, the columns that `split` into A and B. They are orthogonal."""
        left, values, right = np.linalg.svd(v.reshape(self.shape), full_matrices=False)
        return _weighted(self.join(left, right.mT), values)

    def split(self, factors: Array) -> tuple[Array, Array]:
        return factors[:, : self.shape[1]], factors[:, self.shape[1] :]

    def join(self, A: Array, B: Array) -> Array:
        """The adjoint of `split`."""
        return np.concatenate([A, B], axis=1)


class SemidefinitePieces(MatrixPieces):
    """A piece is a semidefinite matrix on a principal block, and costs its trace."""

    semidefinite = True

    def spectrum(self, v: Array) -> Spectrum:
        values, vectors = np.linalg.eigh(_symmetric(v.reshape(self.shape)))
        return Spectrum(values, lambda new: _symmetric(vectors * new[:, None] @ vectors.mT).ravel())

    def latent(self, v: Array) -> Array:
        return pack(v.reshape(self.shape)).ravel()

    def factors(self, v: Array) -> Array:
        values, vectors = np.linalg.eigh(_symmetric(v.reshape(self.shape)))
        return _weighted(vectors[:, :, ::-1], values[:, ::-1])

    def split(self, factors: Array) -> tuple[Array, Array]:
        return factors, factors

    def join(self, A: Array, B: Array) -> Array:
        return A + B


def _weighted(vectors: Array, lengths: Array) -> Array:
    """The vectors times the roots of their falling lengths, without those that are rounding."""
    lengths = np.where(lengths > NOISE * lengths[:, :1], lengths, 0)
    rank = np.count_nonzero(lengths.any(axis=0))
    return vectors[:, :, :rank] * np.sqrt(lengths[:, None, :rank])


def _symmetric(matrices: Array) -> Array:
    return (matrices + matrices.mT) / 2
