"""What norms return: bounds with their witnesses, and decompositions into atoms."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape
from cvxnorms.tables import html_table, import_pandas
from cvxnorms.tolerances import NEGLIGIBLE

# Atoms whose products with the probes agree to this many digits are one atom.
DIGITS = 10
# A printed decomposition shows this many terms, and this many names of a support.
SHOWN_TERMS, SHOWN_NAMES = 10, 12


@dataclass(frozen=True, eq=False)
class Bounds:
    """An interval that holds a value.

    Attributes
    ----------
    lower, upper : float
    lower_witness
        For f(x), an array u with ``f.dual(u) <= 1`` and ⟨u, x⟩ = `lower`. Where f(x) is infinite,
        a direction with ``f.dual(u) == 0`` and ⟨u, x⟩ > 0.
    upper_witness
        A `Decomposition` of cost `upper`, or the latent variables of the conic form. None where a
        closed form or a search gives the bound.
    """

    lower: float
    upper: float
    lower_witness: Any = field(default=None, repr=False)
    upper_witness: Any = field(default=None, repr=False)

    @classmethod
    def exact(cls, value: float, subgradient: Array) -> Bounds:
        return cls(float(value), float(value), subgradient)

    def __and__(self, other: Bounds) -> Bounds:
        """The intersection, with the better witness of each end."""
        low, high = max(self, other, key=lambda b: b.lower), min(self, other, key=lambda b: b.upper)
        return Bounds(low.lower, high.upper, low.lower_witness, high.upper_witness)

    @property
    def gap(self) -> float:
        """The width relative to `upper`."""
        if self.lower >= self.upper:
            return 0.0
        return 1 - self.lower / self.upper if math.isfinite(self.upper) else math.inf


class Atoms(Sequence[Array]):
    """A list of arrays of one shape, stored as the rows of a sparse `matrix`."""

    def __init__(self, matrix: Any, shape: Shape) -> None:
        self.matrix, self._shape = sp.csr_array(matrix), shape

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, which: Any) -> Any:
        rows = np.arange(len(self))[which]
        return self.matrix[np.ravel(rows)].toarray().reshape(np.shape(rows) + self._shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self[:], dtype=dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """x = remainder + Σ weights[i] · atoms[i], with each atom of norm 1.

    Attributes
    ----------
    weights : array
        Positive and falling; they sum to the norm of x.
    atoms : sequence of arrays
    supports : tuple
        Where each atom is non-zero: an index array, or (rows, columns) for a factored atom.
    remainder : array
        The part of x that zero weights leave unpenalised.
    names : tuple or None
        The group, or the position in the atom set, of each atom.
    left, right : array or None
        For factored atoms, ``atoms[i]`` is ``np.outer(left[:, i], right[:, i])``.
    features : tuple or None
        The names of the features that `supports` index, if the groups know them.
    """

    weights: Array
    atoms: Atoms
    supports: tuple[Any, ...]
    remainder: Array
    names: tuple[Hashable, ...] | None = None
    left: Array | None = None
    right: Array | None = None
    features: tuple[Hashable, ...] | None = None

    @classmethod
    def of(
        cls,
        weights: Array,
        atoms: Any,
        shape: Shape,
        names: Sequence[Hashable] | None = None,
        axis: int = 0,
    ) -> Decomposition:
        """From one flattened atom to a row. Supports are indices along `axis`."""
        atoms = sp.csr_array(atoms)
        if names is None:
            weights = _merged(weights, atoms @ _probes(atoms.shape[1]))
        order = _falling(weights)
        matrix = atoms[order]
        matrix.eliminate_zeros()
        along = np.unravel_index(matrix.indices, shape or (1,))[axis]
        supports = tuple(map(np.unique, np.split(along, matrix.indptr[1:])[:-1]))
        named = None if names is None else tuple(names[i] for i in order)
        return cls(weights[order], Atoms(matrix, shape), supports, np.zeros(shape), named)

    @classmethod
    def of_factors(cls, weights: Array, left: Array, right: Array) -> Decomposition:
        """From unit factors, one to a column."""
        for_left, for_right = np.split(_probes(len(left) + len(right)), [len(left)])
        marks = (for_left.T @ left) * (for_right.T @ right)
        weights = _merged(np.where(weights > NEGLIGIBLE * weights.sum(), weights, 0), marks.T)
        order = _falling(weights)
        left, right = (np.where(np.abs(f) > NEGLIGIBLE, f, 0)[:, order] for f in (left, right))
        m, n = len(left), len(right)
        supports = tuple(
            (a.nonzero()[0], b.nonzero()[0]) for a, b in zip(left.T, right.T, strict=True)
        )
        where = [np.add.outer(n * rows, columns).ravel() for rows, columns in supports]
        ends = np.cumsum([0, *map(len, where)])
        flat, term = (
            np.concatenate([ends[:0], *where]),
            np.repeat(np.arange(order.size), np.diff(ends)),
        )
        data = left[flat // n, term] * right[flat % n, term]
        atoms = Atoms(sp.csr_array((data, flat, ends), shape=(order.size, m * n)), (m, n))
        return cls(weights[order], atoms, supports, np.zeros((m, n)), None, left, right)

    def __len__(self) -> int:
        return self.weights.size

    def rebuild(self) -> Array:
        """The array that was decomposed."""
        return self.remainder + (self.weights @ self.atoms.matrix).reshape(self.remainder.shape)

    def scaled(self, factor: float) -> Decomposition:
        return replace(self, weights=self.weights * factor, remainder=self.remainder * factor)

    def to_frame(self) -> Any:
        """A pandas table with a row for each term, by its name: its `weight` and its `features`.

        A factored atom has `rows` and `columns` in place of `features`.
        """
        pandas = import_pandas()
        table: dict[str, Any] = {"weight": self.weights}
        if self.left is not None or any(isinstance(s, tuple) for s in self.supports):
            table["rows"] = [rows.tolist() for rows, _ in self.supports]
            table["columns"] = [columns.tolist() for _, columns in self.supports]
        else:
            table["features"] = [self._named(support) for support in self.supports]
        names = range(len(self)) if self.names is None else self.names
        return pandas.DataFrame(table, pandas.Index(names, name="term", tupleize_cols=False))

    def __repr__(self) -> str:
        lines = [self._title()]
        for i, support in enumerate(self.supports[:SHOWN_TERMS]):
            name = "" if self.names is None else f"{self.names[i]!r} "
            lines.append(f"  {self.weights[i]:<11.6g} {name}on {self._written(support)}")
        return "\n".join(lines + ["  ..."] * (len(self) > SHOWN_TERMS))

    def _repr_html_(self) -> str:
        rows = [
            (self.names[i] if self.names else i, f"{self.weights[i]:.6g}", self._written(support))
            for i, support in enumerate(self.supports[:SHOWN_TERMS])
        ]
        rows += [("...", "", "")] * (len(self) > SHOWN_TERMS)
        return html_table(self._title(), ("term", "weight", "support"), rows)

    def _title(self) -> str:
        terms = "1 term" if len(self) == 1 else f"{len(self)} terms"
        return f"Decomposition: {terms} of total weight {self.weights.sum():.6g}"

    def _named(self, support: Any) -> list[Hashable]:
        return [self.features[i] for i in support] if self.features else support.tolist()

    def _written(self, support: Any) -> str:
        if isinstance(support, tuple):
            return " x ".join(map(self._written, support))
        if not self.features:
            return np.array2string(support, threshold=SHOWN_NAMES, max_line_width=999)
        more = [f"... {len(support) - SHOWN_NAMES} more"] * (len(support) > SHOWN_NAMES)
        return f"[{', '.join(map(str, [*self._named(support[:SHOWN_NAMES]), *more]))}]"


def _falling(weights: Array) -> Any:
    return np.argsort(-weights, kind="stable")[: np.count_nonzero(weights > 0)]


def _probes(size: int) -> Array:
    """Three directions whose products with an atom tell it from every other."""
    return np.random.default_rng(0).normal(size=(size, 3))


def _merged(weights: Array, marks: Array) -> Array:
    """Several blocks may hold one atom: its first copy takes the weight of them all."""
    digits, exponents = np.frexp(marks)
    keys = np.hstack([digits.round(DIGITS), exponents])
    _, first, same = np.unique(keys, return_index=True, return_inverse=True, axis=0)
    return np.bincount(first[same.ravel()], np.maximum(weights, 0), weights.size).astype(float)
