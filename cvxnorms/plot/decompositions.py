"""The terms of a decomposition: groups in rows, or sparse factors over their matrix."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import CenteredNorm, ListedColormap
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from cvxnorms.arrays import Array, Indices
from cvxnorms.plot.common import COLOURS, LITERAL, expect, given_or_new
from cvxnorms.results import Decomposition

# White is for exact zeros alone, so the colours leave out the pale middle of their scale.
SIGNED = ListedColormap(colormaps["RdBu_r"](np.r_[0:0.38:128j, 0.62:1:128j]), bad="white")
MAX_ROWS = 20


def decomposition(decomposition: Decomposition, ax: Any = None) -> Any:
    """The terms of a decomposition, heaviest first.

    Sparse factors are outlined over the matrix, seven at most. Other terms get a row each, over
    the entries that any of them touches; past twenty, the lightest share a row. Zeros are white.
    """
    expect(decomposition, Decomposition, "decomposition", "such as norm.decompose(x)")
    ax = given_or_new(ax)
    factored = decomposition.left is not None
    values = (_factors if factored else _terms)(decomposition, ax)
    scale = CenteredNorm(halfrange=np.abs(values).max() or 1)
    image = ax.imshow(np.ma.masked_equal(values, 0), cmap=SIGNED, norm=scale, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="value (white: zero)")
    return ax


def _terms(found: Decomposition, ax: Any) -> Array:
    """Label one row for each term, and return the rows."""
    matrix, remainder, weights = found.atoms.matrix, found.remainder.ravel(), found.weights
    touched = np.union1d(matrix.indices, remainder.nonzero()[0])
    shown = len(found) if len(found) <= MAX_ROWS else MAX_ROWS - 1
    rows = list(weights[:shown, None] * matrix[:shown][:, touched].toarray())
    names = found.names or [f"term {i}" for i in range(shown)]
    labels = [f"{names[i]} ({weights[i]:.3g})" for i in range(shown)]
    if shown < len(found):
        rows.append((weights[shown:] @ matrix[shown:])[touched])
        labels.append(f"{len(found) - shown} more ({weights[shown:].sum():.3g})")
    if remainder.any():
        rows.append(remainder[touched])
        labels.append("unpenalised")
    ax.set_yticks(range(len(rows)), labels, **LITERAL)
    ticks = np.arange(touched.size)[:: -(-touched.size // 8) or 1]
    where = np.transpose(np.unravel_index(touched[ticks], found.remainder.shape or (1,)))
    ax.set_xticks(ticks, [",".join(map(str, index)) for index in where])
    ax.set(xlabel="entry, of those in use", ylabel="term (weight)")
    return np.array(rows) if rows else np.zeros((1, 1))


def _factors(found: Decomposition, ax: Any) -> Array:
    """Outline the block of each term, and return the matrix."""
    for i, ((rows, columns), colour) in enumerate(zip(found.supports, COLOURS, strict=False)):
        # Each outline sits a little further in, so that shared edges show.
        inset, boxes = 0.04 + 0.06 * i, []
        for top, bottom in _runs(rows, inset):
            for left, right in _runs(columns, inset):
                boxes += [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
                boxes.append((math.nan, math.nan))
        (line,) = ax.plot(*np.transpose(boxes), c=colour, lw=1.6, label=f"{found.weights[i]:.3g}")
        line.set_path_effects([withStroke(linewidth=3, foreground="white")])
    if len(found):
        title = "weights" if len(found) <= 7 else f"weights of the first 7 of {len(found)} terms"
        style = {"frameon": False, "fontsize": "small", "handlelength": 1, "columnspacing": 1}
        ax.legend(title=title, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=4, **style)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel="column", ylabel="row")
    return found.rebuild()


def _runs(indices: Indices, inset: float) -> list[tuple[float, float]]:
    """The two edges of each run of consecutive cells."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return [(run[0] - 0.5 + inset, run[-1] + 0.5 - inset) for run in runs]
