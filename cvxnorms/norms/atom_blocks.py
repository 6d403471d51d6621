"""Sums of atoms with non-negative weights: what finite sets and oracles have in common."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, inf_norms
from cvxnorms.cones import NONNEG, Cones
from cvxnorms.conic.form import Form
from cvxnorms.results import NEGLIGIBLE, Decomposition


def ray_form(matrix: Any, every: sp.csr_array | None = None) -> Form:
    """min Σ c such that vec(x) = c @ matrix and c ≥ 0, for one flattened atom to a row.

    Each equation is in the unit of its largest entry among `every` atom, if they are known.
    """
    matrix = sp.csr_array(matrix)
    count, known = matrix.shape[0], matrix if every is None else every
    largest = inf_norms(known.indices, known.data, matrix.shape[1])
    link = sp.diags_array(1 / np.where(largest, largest, largest.max() or 1), format="csr")
    cones = Cones.linear(NONNEG, count)
    return Form.of_pieces(link, link @ matrix.T, sp.eye_array(count), np.ones(count), cones)


def ray_decomposition(
    matrix: Any, weights: Array, shape: Shape, names: Any = None
) -> Decomposition:
    """The terms that matter, to the norm or to x."""
    matrix = sp.csr_array(matrix)
    reach = weights * abs(matrix).sum(axis=1)
    used = (weights > NEGLIGIBLE * weights.sum()) | (reach > NEGLIGIBLE * reach.sum())
    return Decomposition.of(np.where(used, weights, 0), matrix, shape, names)
