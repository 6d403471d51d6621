"""A norm's conic form, as matrices: f(x) = min {cᵀw : X vec(x) + W w ∈ K}, vec in row order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import (
    Array,
    Indices,
    entry_rows,
    inf_norm,
    inf_norms,
    only_entries,
    selection,
    with_data,
)
from cvxnorms.cones import NONNEG, ZERO, Cones, triangle

# Solvers mend an imbalance of this factor themselves, so units are powers of it.
UNIT_STEP = 16.0
# Units spread this many rows from x. Along a longer chain they could grow without bound.
DEPTH = 4


def psd_rows(index: Indices, size: int) -> sp.csr_array:
    """The matrix that takes a vector of `size` entries to the cones of the matrices v[index[i]].

    Only upper triangles are read, and −1 stands for 0.
    """
    rows, columns, multipliers = triangle(index.shape[-1])
    where = index[:, rows, columns].ravel()
    return selection(where, size, np.tile(multipliers, len(index)))


@dataclass(frozen=True, eq=False)
class Form:
    """Rows, or latent variables, with one label are scaled together: see `Program`."""

    X: sp.csr_array
    W: sp.csr_array
    cost: Array
    cones: Cones
    row_labels: Indices
    column_labels: Indices

    @classmethod
    def of(cls, X: Any, W: Any, cost: Array, cones: Cones) -> Form:
        """A form whose latent variables share one unit."""
        columns = np.zeros(cost.size, dtype=np.intp)
        return cls(sp.csr_array(X), sp.csr_array(W), cost, cones, cones.row_kinds, columns)

    @classmethod
    def of_pieces(cls, link: Any, total: Any, shape: Any, cost: Array, cones: Cones) -> Form:
        """x as a sum of pieces: link @ vec(x) = total @ w, with shape @ w in `cones`."""
        X = sp.vstack([sp.csr_array(link), sp.csr_array((shape.shape[0], link.shape[1]))], "csr")
        W = sp.vstack([-sp.csr_array(total), sp.csr_array(shape)], "csr")
        return cls.of(X, W, cost, Cones.join([Cones.linear(ZERO, link.shape[0]), cones]))

    def dual(self) -> Form:
        """The polar's form: min t ≥ 0 such that Xᵀz = −u and Wᵀz = t·c, for some z ∈ K*.

        An equation that alone holds some entry of z is solved for it, which leaves the form that
        one would write by hand.
        """
        n, cones = self.X.shape[1], self.cones
        G = self.cones.onto_dual().T @ sp.hstack([self.X, self.W], "csr")
        G = sp.csr_array(G)
        G.eliminate_zeros()
        # Of the rows with one entry, each column takes its largest.
        lone = np.flatnonzero(np.diff(G.indptr) == 1)
        lone = lone[np.argsort(-np.abs(only_entries(G, lone)[1]), kind="stable")]
        solved, first = np.unique(only_entries(G, lone)[0], return_index=True)
        pivots = np.full(G.shape[0], -1)
        pivots[lone[first]] = solved
        kept = np.flatnonzero(pivots < 0)

        # In the unknowns (u, t, z[kept]), `rest` is what the solved entries must make up.
        t = sp.csr_array(np.append(np.zeros(n), self.cost)[:, None])
        rest = sp.hstack([-sp.eye_array(G.shape[1], n), t, -G[kept].T], "csr")
        place = np.full(G.shape[0], -1)
        place[kept] = n + 1 + np.arange(kept.size)
        inverse = np.zeros(G.shape[0])
        inverse[lone[first]] = 1 / only_entries(G, lone[first])[1]
        z = selection(pivots, G.shape[1], inverse) @ rest + selection(place, rest.shape[1])

        unsolved = np.setdiff1d(np.arange(G.shape[1]), solved)
        bounded = np.flatnonzero(cones.row_kinds != ZERO)
        sign = selection(np.array([n]), rest.shape[1])
        rows = sp.vstack([_normalised(rest[unsolved], n), z[bounded], sign], "csr")
        parts = [Cones.linear(ZERO, unsolved.size), cones.take(cones.kinds != ZERO)]
        equation_labels = np.append(np.zeros(n, dtype=np.intp), 1 + self.column_labels)[unsolved]
        top = 2 + self.column_labels.max(initial=0)
        return Form(
            rows[:, :n],
            rows[:, n:],
            np.eye(1, 1 + kept.size)[0],
            Cones.join([*parts, Cones.linear(NONNEG, 1)]),
            np.concatenate([equation_labels, top + 1 + self.row_labels[bounded], [top]]),
            np.append(0, 1 + self.row_labels[kept]),
        )

    def in_units_of_x(self) -> Form:
        """The same norm, with each row and latent variable about as large as x.

        A solver's tolerances are absolute, so it would take tiny rows as met, and tiny costs as 0.
        Units spread from x to the rows that read it, to their latent variables, and so on.
        """
        W, owner = self.W, self.cones.owner
        cone, column = owner[entry_rows(W)], W.indices
        # The unit of each cone and the inverse unit of each latent variable; 0 until it is known.
        cones, columns = np.zeros(self.cones.sizes.size), np.zeros(self.cost.size)
        cones[owner[entry_rows(self.X)]] = _rounded(np.array(inf_norm(self.X.data)))
        for _ in range(DEPTH):
            sizes = inf_norms(column, W.data * _inverse(cones)[cone], columns.size)
            columns = np.where(columns, columns, _rounded(sizes))
            sizes = inf_norms(cone, W.data * _inverse(columns)[column], cones.size)
            cones = np.where(cones, cones, _rounded(sizes))
            if cones.all() and columns.all():
                break
        cones, columns = np.where(cones, cones, 1), np.where(columns, columns, 1)
        if (cones == 1).all() and (columns == 1).all():
            return self
        X = with_data(self.X, self.X.data / cones[owner[entry_rows(self.X)]])
        W = with_data(W, W.data / cones[cone] / columns[column])
        return replace(self, X=X, W=W, cost=self.cost / columns)


def _rounded(sizes: Array) -> Array:
    """The nearest powers of `UNIT_STEP`; 0 stays 0."""
    powers = np.round(np.log(np.where(sizes, sizes, 1)) / np.log(UNIT_STEP))
    return np.where(sizes, UNIT_STEP**powers, 0)


def _inverse(sizes: Array) -> Array:
    return 1 / np.where(sizes, sizes, np.inf)


def _normalised(equations: sp.csr_array, n: int) -> sp.csr_array:
    """Each equation divided by its largest coefficient on a latent variable."""
    latent = equations.data * (equations.indices >= n)
    largest = inf_norms(entry_rows(equations), latent, equations.shape[0])
    return sp.csr_array(sp.diags_array(1 / np.where(largest, largest, 1)) @ equations)
