"""Upper bounds on all the blocks that share their leading rows.

Rank the k rows of a block by the size of their entries xᵢ in its top singular vector, or
eigenvector. If R is the first r of them, each other row has xⱼ² ≤ Σ θᵢxᵢ² over R, whichever
weights θ ≥ 0 summing to 1 we pick. This bounds the block's value (squared, if rectangular) by

    λmax(B + D C Cᵀ D),

where C is some q columns of the rows R (q = k − r if principal), and B and the diagonal D are
given with the two kinds of node below. To remove the choice of columns, note that every column c
of DC has ccᵀ ⪯ T + (1 − 1/cᵀT⁻¹c)₊ ccᵀ, for any T ≻ 0. The sum of any q of the ccᵀ is therefore
at most qT plus the second terms, the "excess", of all the columns.

Every θ and T gives a true bound. The rules that tune them, exponents included, are empirical
and affect only how much is pruned.
"""

from typing import NamedTuple

import numpy as np

from cvxnorms.arrays import Array, Indices

TUNING_STEPS = 6
TINY = 1e-32  # the square of rounding error, as the matrix is scaled to entries of about 1


def top_sum(values: Array, count: int) -> Array:
    """The sum of the `count` largest values along the last axis."""
    return np.sort(values, axis=-1)[..., values.shape[-1] - count :].sum(axis=-1)


def top_eigenvalues(matrices: Array) -> Array:
    """The largest eigenvalue of each symmetric matrix in a stack."""
    return np.asarray(np.linalg.eigvalsh(matrices)[:, -1], dtype=np.float64)


class RectangularNodes(NamedTuple):
    """Each row of R stands for itself and for its share θᵢ of the rows still missing.

    With b the right singular vector, σ² = Σ (yᵢᵀb)² over all k rows and yᵢᵀb = σxᵢ, so that B = 0
    and Dᵢ² = 1 + (k − r)θᵢ.
    """

    rows: Array
    theta: Array

    def form(self, missing: int) -> tuple[Array | float, Array]:
        return 0.0, np.sqrt(1 + missing * self.theta)


class PrincipalNodes(NamedTuple):
    """The rows R of the eigenvalue equation, λx = Ax + Cz, with A `inner` and z the rest of x.

    Multiply by xᵀΓ⁻¹, for any positive diagonal Γ, and use 2uᵀz ≤ ‖u‖² + ‖z‖² together with
    ‖z‖² ≤ (k − r) xᵀΘx. In terms of Γ^(-1/2) x, this gives D² = Γ⁻¹/2 and
    B = sym(Γ^(-1/2) A Γ^(1/2)) + (k − r)ΘΓ/2.
    """

    rows: Array
    theta: Array
    inner: Array
    rate: Array

    def _gamma(self) -> Array:
        return self.rate / (self.theta + 1 / self.theta.shape[1])

    def form(self, missing: int) -> tuple[Array | float, Array]:
        gamma = self._gamma()
        ratio = np.sqrt(gamma[:, :, None] / gamma[:, None])
        own = _diagonal(missing * self.theta * gamma)
        return (self.inner * (ratio + ratio.mT) + own) / 2, 1 / np.sqrt(2 * gamma)

    def balanced(self, missing: int, focus: Array, pull: Array) -> "PrincipalNodes":
        """With the γᵢ rescaled to make both sides of the trade equal, which minimises their sum."""
        own = (focus * missing * self.theta * self._gamma() / 2).sum(axis=1)
        ratio = (top_sum(pull, missing) + TINY) / (own + TINY)
        return self._replace(rate=self.rate * np.sqrt(ratio)[:, None])


def rectangular_bounds(
    Y: Array, k: int, q: int, energy: Array, sets: Indices, level: float
) -> Array:
    """A bound for the k × q blocks led by each set of rows, tuned until it is below `level`."""
    nodes = RectangularNodes(Y.take(sets, axis=0), _shares((energy[sets] + TINY) ** -3))
    return np.sqrt(_tuned_bounds(nodes, k - sets.shape[1], q, level**2))


def column_bounds(matrices: Array, q: Indices, level: float) -> Array:
    """For each matrix, a bound on the spectral norm of any q of its columns."""
    nodes = RectangularNodes(matrices, np.ones(matrices.shape[:2]))
    return np.sqrt(_tuned_bounds(nodes, 0, q, level**2))


def principal_bounds(S: Array, k: int, energy: Array, sets: Indices, level: float) -> Array:
    """Like `rectangular_bounds`. `energy[i, j]` sums row i's j + 1 top off-diagonal squares."""
    r, missing = sets.shape[1], k - sets.shape[1]
    inner = S[sets[:, :, None], sets[:, None]]
    if not missing:
        return top_eigenvalues(inner)
    rows = S.take(sets, axis=0)
    rows[np.arange(len(sets))[:, None], :, sets] = 0
    energy = energy[sets, missing - 1] + TINY
    theta = _shares((((level - np.diag(S)[sets]) ** 2 + TINY) / energy) ** 3)
    spread = theta + 1 / r
    rate = 1.2 * np.sqrt((energy * spread).sum(axis=1) / (missing * theta / spread).sum(axis=1))
    return _tuned_bounds(PrincipalNodes(rows, theta, inner, rate[:, None]), missing, missing, level)


def _tuned_bounds(
    nodes: RectangularNodes | PrincipalNodes, missing: int, columns: int | Indices, level: float
) -> Array:
    """The least λmax(B + qT + D excess D) over a few choices of θ and T; `level` if below it."""
    count, r, _ = nodes.rows.shape
    bounds, active = np.full(count, np.inf), np.arange(count)
    q = np.broadcast_to(columns, count)[:, None]
    offset, scale = nodes.form(missing)
    # T has eigenvectors `axes` and eigenvalues `lengths`, at first all equal. `sizes` is cᵀT⁻¹c.
    sizes = (scale[:, None] ** 2 @ nodes.rows**2)[:, 0]
    lengths = _ranked(sizes, q * (r + 1) // 2)
    sizes, T = sizes / lengths, lengths[:, :, None] * np.eye(r)
    for step in range(TUNING_STEPS + 1):
        excess = (nodes.rows * (1 - 1 / np.maximum(sizes, 1))[:, None]) @ nodes.rows.mT
        value = _heights(offset + _scaled(excess, scale) + q[:, None] * T, level)
        bounds[active] = np.minimum(bounds[active], value)
        keep = value > level
        if step == TUNING_STEPS or r == 1 or not keep.any():
            break
        nodes = type(nodes)(*(field[keep] for field in nodes))
        active, q, excess, shortest = active[keep], q[keep], excess[keep], lengths[keep, -1:]
        offset, scale = nodes.form(missing)
        heights, axes = np.linalg.eigh(offset + _scaled(excess, scale))
        squares = ((axes.mT * scale[:, None]) @ nodes.rows) ** 2
        # Along the top axis T should let q columns stick out. Along the others it may grow
        # until the bound is as high there.
        lengths = np.sqrt(shortest * _ranked(squares[:, -1], q))
        lengths = lengths + 0.95 * (heights[:, -1:] - heights) / q
        sizes = ((1 / lengths)[:, None] @ squares)[:, 0]
        T = (axes * lengths[:, None]) @ axes.mT
        # The next θ moves to the rows that matter least along the short axes.
        attention = _shares(lengths**-3)[:, :, None]
        focus = (axes**2 @ attention)[:, :, 0]
        if isinstance(nodes, PrincipalNodes):
            nodes = nodes.balanced(missing, focus, (attention.mT @ squares)[:, 0])
        theta = nodes.theta * (_shares(focus / scale**2) + 0.002) ** -0.7
        nodes = nodes._replace(theta=_shares(theta))
    return bounds


def _heights(matrices: Array, level: float) -> Array:
    """max(λmax, level) for each matrix. Elimination shows most to be below `level`, and sooner."""
    room = (level * np.eye(matrices.shape[1]) - matrices).T.copy()
    below = np.ones(len(matrices), dtype=bool)
    while len(room):
        below &= room[0, 0] > TINY
        room = room[1:, 1:] - room[1:, :1] * (room[:1, 1:] / np.where(below, room[0, 0], np.inf))
    heights = np.full(len(matrices), level, dtype=np.float64)
    heights[~below] = top_eigenvalues(matrices[~below])
    return heights


def _ranked(values: Array, rank: Indices) -> Array:
    """The largest value of each row after `rank` others, or 0 if there is none, kept positive."""
    place = values.shape[1] - 1 - rank
    return np.sort(values)[np.arange(len(values))[:, None], place.clip(0)] * (place >= 0) + TINY


def _shares(weights: Array) -> Array:
    return weights / weights.sum(axis=1, keepdims=True)


def _diagonal(vectors: Array) -> Array:
    return vectors[:, :, None] * np.eye(vectors.shape[1])


def _scaled(matrices: Array, scale: Array) -> Array:
    return matrices * scale[:, :, None] * scale[:, None]
