"""Sparse components as rows of loadings, and biclusters as the matrix that they add up to."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm

from cvxnorms.arrays import Array, Indices
from cvxnorms.factors import Biclusters, SparseComponents, SparseFactors
from cvxnorms.plot.common import LITERAL, expect, given_or_new
from cvxnorms.plot.decompositions import SIGNED

MAX_LABELS = 40  # on one axis; past it, only some are written


def factors(factors: SparseComponents | Biclusters, ax: Any = None) -> Any:
    """The result of `sparse_pca` or `biclusters`, on the indices in use, factor after factor.

    Components get a row of loadings each. Biclusters are added up. Exact zeros are white.
    """
    expect(factors, SparseFactors, "factors", "such as sparse_pca and biclusters return")
    ax = given_or_new(ax)
    if isinstance(factors, SparseComponents):
        values, meaning = _loadings(factors, ax), "loading"
    else:
        values, meaning = _blocks(factors, ax), "value"
    cells = np.ma.masked_equal(values, 0)
    image = ax.imshow(cells, cmap=SIGNED, norm=CenteredNorm(), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"{meaning} (white: zero)")
    return ax


def _loadings(found: SparseComponents, ax: Any) -> Array:
    used = _in_order_of_use(found.supports)
    shares = [f"{i} ({share:.1%})" for i, share in enumerate(found.explained_variance_ratio)]
    _label(ax.xaxis, [found.features[i] for i in used], rotation=90)
    _label(ax.yaxis, shares)
    ax.set(xlabel="variable, of those in use", ylabel="component (variance explained)")
    return found.components[:, used]


def _blocks(found: Biclusters, ax: Any) -> Array:
    rows, columns = map(_in_order_of_use, zip(*found.supports, strict=True))
    _label(ax.xaxis, [found.column_labels[j] for j in columns], rotation=90)
    _label(ax.yaxis, [found.row_labels[i] for i in rows])
    ax.set(xlabel="column, of those in use", ylabel="row, of those in use")
    return found.left[rows] * found.values @ found.right[columns].T


def _in_order_of_use(supports: Iterable[Indices]) -> list[int]:
    return list(dict.fromkeys(int(index) for support in supports for index in support))


def _label(axis: Any, labels: Sequence[Hashable], rotation: float = 0) -> None:
    ticks = range(0, len(labels), -(-len(labels) // MAX_LABELS))
    texts = [str(labels[i]) for i in ticks]
    axis.set_ticks(ticks, texts, rotation=rotation, fontsize="small", **LITERAL)
