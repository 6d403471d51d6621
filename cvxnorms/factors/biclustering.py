"""Sparse singular vectors, one pair at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxnorms.budget import Budget
from cvxnorms.factors import common
from cvxnorms.factors.results import Biclusters
from cvxnorms.inputs import is_single
from cvxnorms.norms.submatrix_search import largest_submatrix
from cvxnorms.tolerances import NOISE, SINGLE_ROUNDING


def biclusters(
    Y: Any,
    k: int | Sequence[int],
    q: int | Sequence[int],
    n_components: int | None = None,
    time_limit: float | None = None,
) -> Biclusters:
    """Maximise σ = aᵀYb over unit vectors with k and q non-zeros, subtract σabᵀ, and repeat.

    Each factor is the k × q block of largest spectral norm, and lowers the squared Frobenius norm
    of what is left by σ². Factors may overlap. Y is not centred.

    Parameters
    ----------
    Y : array or DataFrame
    k, q : int or sequence of int
        The most rows and columns in a factor, or one such number for each.
    n_components : int, optional
        By default 1, or the length of `k` or `q`.
    time_limit : float, optional
        Seconds for the whole call; 40 by default, and `math.inf` for no limit.

    Notes
    -----
    The problem is NP-hard, and is solved by branch and bound. A factor that is not proved in time
    is the best one found, and comes with a true bound and an `AccuracyWarning`. Each factor is the
    best given those before it, which does not make their sum the best.

    Examples
    --------
    >>> biclusters([[2, 0, 2], [0, 3, 0], [2, 0, 2]], k=2, q=2, n_components=2)
    Biclusters: 2 in a 3 x 3 matrix
      0: 4, proved best
         rows 0, 2
         columns 0, 2
      1: 3, proved best
         rows 1
         columns 1
    """
    budget = Budget(time_limit)
    noise = SINGLE_ROUNDING if is_single(Y) else common.DEFLATION_NOISE
    original = common.as_matrix(Y, "Y")
    (m, n), rest = original.shape, original.copy()
    count = common.factor_count(n_components, k, q)
    heights = common.as_sizes(k, "k", count, m, "rows")
    widths = common.as_sizes(q, "q", count, n, "columns")
    left, right = np.zeros((m, count)), np.zeros((n, count))
    values, upper = np.zeros(count), np.zeros(count)
    for i, (height, width) in enumerate(zip(heights, widths, strict=True)):
        share = common.time_share(budget, last=i == count - 1)
        found = largest_submatrix(rest, height, width, share)
        rows, columns = np.split(found.blocks[0], [height])
        u, _, vt = np.linalg.svd(rest[np.ix_(rows, columns)], full_matrices=False)
        sign = common.leading_sign(u[:, 0])
        a, b = common.embedded(sign * u[:, 0], rows, m), common.embedded(sign * vt[0], columns, n)
        left[:, i], right[:, i] = a, b
        values[i], upper[i] = found.values[0], found.upper * (1 + NOISE)
        if values[i] <= noise * (np.abs(a) @ np.abs(original) @ np.abs(b)):
            raise common.used_up("Y", i, count)
        rest -= np.outer(values[i] * a, b)
    names = common.labels(Y, "index", m), common.labels(Y, "columns", n)
    result = Biclusters(values, upper, left, right, *names)
    common.warn_if_unproved(result)
    return result
