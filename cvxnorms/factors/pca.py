"""Sparse principal components, one at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.budget import Budget
from cvxnorms.factors import common
from cvxnorms.factors.results import SparseComponents
from cvxnorms.inputs import is_single
from cvxnorms.norms.submatrix_search import largest_principal
from cvxnorms.tolerances import NOISE, SINGLE_ROUNDING


def sparse_pca(
    S: Any,
    k: int | Sequence[int],
    n_components: int | None = None,
    time_limit: float | None = None,
) -> SparseComponents:
    """Maximise xᵀSx over unit vectors with at most k non-zeros, then deflate S and repeat.

    Deflation is by Schur complement, S − SxxᵀS/xᵀSx. So each value is the variance of its
    component that the earlier ones do not explain, and none is counted twice.

    Parameters
    ----------
    S : array or DataFrame
        A covariance or correlation matrix.
    k : int or sequence of int
        The most variables in a component, or one such number for each.
    n_components : int, optional
        By default 1, or the length of `k`.
    time_limit : float, optional
        Seconds for the whole call; 40 by default, and `math.inf` for no limit.

    Notes
    -----
    The problem is NP-hard, and is solved by branch and bound. A component that is not proved in
    time is the best one found, and comes with a true bound and an `AccuracyWarning`. Each component
    is the best given those before it, which does not make their sum the best.

    Examples
    --------
    >>> sparse_pca([[2, 1, 0], [1, 2, 0], [0, 0, 1]], k=[2, 1])
    SparseComponents: 2 explaining 80.0% of the variance
      0: 3 (60.0%), proved best
         0, 1
      1: 1 (20.0%), proved best
         2

    References
    ----------
    Zou, Hastie & Tibshirani (2006), Sparse principal component analysis.
    Mackey (2008), Deflation methods for sparse PCA.
    """
    budget = Budget(time_limit)
    noise = SINGLE_ROUNDING if is_single(S) else common.DEFLATION_NOISE
    rest = _as_covariance(S, noise)
    p, variances = len(rest), rest.diagonal().clip(0)
    count = common.factor_count(n_components, k)
    if count > p:
        raise ValueError(f"n_components must be at most the number of variables, {p}, got {count}.")
    components, values, upper = np.zeros((count, p)), np.zeros(count), np.zeros(count)
    for i, size in enumerate(common.as_sizes(k, "k", count, p, "variables")):
        found = largest_principal(rest, size, common.time_share(budget, last=i == count - 1))
        block = found.blocks[0]
        vector = np.linalg.eigh(rest[np.ix_(block, block)])[1][:, -1]
        components[i] = common.embedded(vector * common.leading_sign(vector), block, p)
        values[i], upper[i] = found.values[0], found.upper * (1 + NOISE)
        if values[i] <= noise * (np.abs(components[i]) @ np.sqrt(variances)) ** 2:
            raise common.used_up("S", i, count)
        explained = rest @ components[i] / math.sqrt(values[i])
        rest -= np.outer(explained, explained)
    shares = values / max(variances.sum(), values.sum())  # rounding may take the sum past the trace
    result = SparseComponents(values, upper, components, shares, common.labels(S, "columns", p))
    common.warn_if_unproved(result)
    return result


def _as_covariance(value: Any, noise: float) -> Array:
    """A new array that is symmetric, and semidefinite up to `noise` times its trace."""
    S = common.as_matrix(value, "S")
    remedy = "For data X with a sample to a row, pass np.cov(X.T) or np.corrcoef(X.T)."
    if S.shape[0] != S.shape[1]:
        raise ValueError(f"S must be square, got shape {S.shape}. {remedy}")
    i, j = np.unravel_index(np.argmax(S - S.T), S.shape)
    if S[i, j] - S[j, i] > noise * inf_norm(S):
        raise ValueError(
            f"S must be symmetric, got {S[i, j]} at [{i}, {j}] and {S[j, i]} at [{j}, {i}]. "
            f"{remedy}"
        )
    S = S / 2 + S.T / 2
    shifted = S.copy()
    np.fill_diagonal(shifted, S.diagonal() + noise * np.trace(S))
    if S.any() and lapack.dpotrf(shifted.T, overwrite_a=True)[1]:
        raise ValueError(
            "S must be positive semidefinite, as a covariance is, got the eigenvalue "
            f"{np.linalg.eigvalsh(S)[0]:.3g}. Set its negative eigenvalues to 0."
        )
    return S
