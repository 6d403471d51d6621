"""Which weights K make the column penalties convex, and how to get such weights."""

import math
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Indices
from cvxnorms.errors import AccuracyError, NotConvexError
from cvxnorms.inputs import as_array, as_choice, as_count, frozen, is_single
from cvxnorms.solving.solve import solve
from cvxnorms.tolerances import NEGLIGIBLE, ROUNDING, SINGLE_ROUNDING, SUM_ROUNDING


@dataclass(frozen=True, eq=False)
class Convexity:
    """The verdict of `check_convexity`. It is true when the penalty is convex.

    Attributes
    ----------
    convex : bool
    margin : float
        The smallest eigenvalue of the matrix tested, after scaling it to a unit diagonal. It is
        −∞ when a row is zero on the diagonal but not elsewhere.
    witness : pair of matrices, or None if convex
        At their midpoint the penalty exceeds the mean of its two values.
    """

    convex: bool
    margin: float
    witness: tuple[Array, Array] | None = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.convex


def check_convexity(K: Any, disjoint: bool = False) -> Convexity:
    """Whether K makes `orthogonality_penalty`, or `disjoint_penalty`, convex.

    The first needs K̄ to be positive semidefinite, where K̄ keeps the diagonal of K and negates the
    rest. The second needs only K itself to be.

    Parameters
    ----------
    K : array
        p × p and non-negative. Only its symmetric part matters.
    disjoint : bool
        Whether to test the disjoint penalty.

    Notes
    -----
    One eigendecomposition; the verdict does not depend on the scale of K or of the columns. The
    test is exact, except that on fewer than p − 1 rows the orthogonality penalty may be convex for
    a K that fails it.

    Examples
    --------
    >>> check_convexity(np.ones((3, 3))).convex
    False
    >>> check_convexity(np.ones((3, 3)), disjoint=True).convex
    True

    References
    ----------
    Xiao, Zhou & Wu (2011), Hierarchical classification via orthogonal transfer.
    """
    # The usual weights are exactly singular, so rounding alone makes their margin negative.
    tolerance = SINGLE_ROUNDING if is_single(K) else NEGLIGIBLE
    K, disjoint = as_weights(K), as_choice(disjoint, "disjoint", (True, False))
    direction = np.zeros(len(K))
    hollow = np.argwhere((K > 0) & (K.diagonal() == 0)[:, None])
    if len(hollow):
        i, j = hollow[0]
        direction[[i, j]] = np.array([-K[j, j] - K[i, j], K[i, j]]) / K[j].max()
        return Convexity(False, -math.inf, _witness(direction, disjoint))
    if not K.any():
        return Convexity(True, 0.0)

    live, roots, unit = unit_diagonal(K)
    values, vectors = np.linalg.eigh(signed(unit, disjoint))
    if values[0] >= -tolerance * values[-1]:
        return Convexity(True, float(values[0]))
    direction[live] = vectors[:, 0] / roots
    return Convexity(False, float(values[0]), _witness(direction, disjoint))


def nearest_convex(K: Any, disjoint: bool = False) -> Array:
    """The symmetric weights nearest to K, in Frobenius norm, that pass `check_convexity`.

    Parameters
    ----------
    K : array
        p × p and non-negative.
    disjoint : bool
        Whether the weights are for the disjoint penalty.

    Notes
    -----
    A semidefinite program of side p, unless clipping eigenvalues leaves every weight non-negative.

    Examples
    --------
    >>> (9 * nearest_convex(np.ones((3, 3)))).round(9)
    array([[12.,  6.,  6.],
           [ 6., 12.,  6.],
           [ 6.,  6., 12.]])
    """
    K = as_weights(K)
    if check_convexity(K, disjoint):
        return K
    live, scale = np.ix_(K.any(axis=0), K.any(axis=0)), K.max()
    near = _projection(K[live] / scale, disjoint)
    near = np.maximum(near + near.T, 0) / 2
    if not check_convexity(near, disjoint):
        # Errors that are rounding beside the largest weight can be large beside the smallest.
        values = np.linalg.eigvalsh(signed(near, disjoint))
        near += (max(-values[0], 0) + SUM_ROUNDING * values[-1]) * np.eye(len(near))
    K[live] = near * scale
    return K


def orthogonality_weights(adjacency: Any) -> Array:
    r"""The weights with these couplings and the diagonal :math:`K_{ii} = \sum_{j \ne i} K_{ij}`.

    They are admissible for both penalties. With them,
    :math:`\Omega_K(X) = \sum_{i<j} K_{ij} ‖(x_i, x_j)‖_O^2`.

    Parameters
    ----------
    adjacency : array or int
        How strongly each pair of columns is pushed apart; its diagonal is ignored. An integer p
        means all pairs of p columns. A column with no neighbour is left unpenalised.

    Examples
    --------
    >>> orthogonality_weights(3)
    array([[2., 1., 1.],
           [1., 2., 1.],
           [1., 1., 2.]])

    References
    ----------
    Vervier, Mahé, d'Aspremont, Veyrieras & Vert (2014), On learning matrices with orthogonal
    columns or disjoint supports.
    """
    if np.isscalar(adjacency):
        adjacency = np.ones((as_count(adjacency, "adjacency, as a number of columns,"),) * 2)
    K = as_weights(adjacency, "adjacency")
    np.fill_diagonal(K, 0)
    return K + np.diag(K.sum(axis=1))


def as_weights(K: Any, name: str = "K") -> Array:
    """The symmetric part of a square, non-negative matrix, as a new array."""
    K = as_array(K, name)
    if K.ndim != 2 or K.shape[0] != K.shape[1] or not K.size:
        raise ValueError(
            f"{name} must be a square matrix with one row for each column of X, got shape "
            f"{K.shape}. orthogonality_weights(p) builds one for p columns."
        )
    if (K < 0).any():
        i, j = np.argwhere(K < 0)[0]
        raise ValueError(
            f"{name} must not be negative, got {K[i, j]:g} at [{i}, {j}]. Take absolute values."
        )
    return K / 2 + K.T / 2


def admissible(K: Any, disjoint: bool) -> Array:
    """Read-only symmetric weights that make the penalty convex."""
    verdict, single, K = check_convexity(K, disjoint), is_single(K), as_weights(K)
    if not verdict:
        tested = "K" if disjoint else "K with its off-diagonal negated"
        call = "(K, disjoint=True)" if disjoint else "(K)"
        found = f"an eigenvalue of {verdict.margin:.3g} after scaling to a unit diagonal"
        if verdict.margin == -math.inf:
            found = "a zero on the diagonal of a row that is not zero"
        raise NotConvexError(
            f"K does not make the penalty convex: {tested} must be positive semidefinite, got "
            f"{found}. Use nearest_convex{call} for the closest weights that do, or "
            f"check_convexity{call}.witness for a counterexample."
        )
    if single:  # the diagonal makes up what the rounding took
        K += np.diag(K.diagonal() * max(-verdict.margin, 0))
    return frozen(K)


def unit_diagonal(K: Array) -> tuple[Indices, Array, Array]:
    """The penalised columns, the roots of their diagonal entries, and K on them in those units."""
    live = np.flatnonzero(K.diagonal())
    roots = np.sqrt(K[live, live])
    unit = K[np.ix_(live, live)] / np.outer(roots, roots)
    np.fill_diagonal(unit, 1)
    return live, roots, unit


def signed(K: Array, disjoint: bool = False) -> Array:
    """The matrix that must be positive semidefinite."""
    return K if disjoint else K * (2 * np.eye(len(K)) - 1)


def _witness(v: Array, disjoint: bool) -> tuple[Array, Array]:
    """Two points between which the penalty bulges as much as the tested matrix dips along v."""
    if disjoint:
        return np.maximum(v, 0)[None], np.maximum(-v, 0)[None]
    # Both ends have orthogonal columns, and at the midpoint all inner products are negative.
    ends = np.diag(np.abs(v))
    return ends, ends - 2 * ends.mean(axis=0)


def _projection(K: Array, disjoint: bool) -> Array:
    values, vectors = np.linalg.eigh(signed(K, disjoint))
    clipped = signed(vectors * np.maximum(values, 0) @ vectors.T, disjoint)
    if clipped.min() >= -ROUNDING:
        return clipped
    near = cp.Variable(K.shape, symmetric=True)
    tested = cp.multiply(signed(np.ones_like(K), disjoint), near)
    constraints = [cp.upper_tri(near) >= 0, tested >> 0]
    # The constant makes the tolerance relative to K, and not to a distance that may be tiny.
    status = solve(cp.Problem(cp.Minimize(cp.sum_squares(near - K) + 1), constraints)).status
    if status != cp.OPTIMAL:
        raise AccuracyError(f"Could not certify the nearest weights: the solve ended as {status}.")
    return near.value
