"""Each norm as an expert would write it in CVXPY, sharing no code with the library.

A model is an expression and constraints, whose minimum is the norm of x. No model loops over its
groups or blocks, except those named `*_loop`.
"""

from collections.abc import Sequence
from itertools import combinations

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices

Model = tuple[cp.Expression, list[cp.Constraint]]


def group(x: cp.Expression, groups: Sequence[Indices], weights: Array | None = None) -> Model:
    """One cone constraint for each size of group."""
    sizes = np.array([len(g) for g in groups])
    weights, total = np.ones(sizes.size) if weights is None else weights, 0
    for size in np.unique(sizes):
        which = np.flatnonzero(sizes == size)
        total += weights[which] @ cp.norm(x[np.array([groups[g] for g in which])], 2, axis=1)
    return total, []


def group_loop(x: cp.Expression, groups: Sequence[Indices]) -> Model:
    return cp.sum(cp.hstack([cp.norm(x[g]) for g in groups])), []


def group_inf(x: cp.Expression, groups: Sequence[Indices]) -> Model:
    t, members = cp.Variable(len(groups)), x[np.concatenate(groups)]
    caps = t[np.repeat(np.arange(len(groups)), [len(g) for g in groups])]
    return cp.sum(t), [members <= caps, -members <= caps]


def latent(x: cp.Expression, groups: Sequence[Indices], weights: Array | None = None) -> Model:
    members = np.concatenate(groups)
    v, ends = cp.Variable(members.size), np.cumsum([len(g) for g in groups])
    total, _ = group(v, np.split(np.arange(members.size), ends[:-1]), weights)
    return total, [x == _scatter(members, x.size) @ v]


def k_support(x: cp.Expression, k: int) -> Model:
    t, u, s = cp.Variable(), cp.Variable(x.size), cp.Variable(x.size)
    return (t + cp.sum(s)) / 2, [_below_product(x, u, s), u <= t, cp.sum(u) <= k * t]


def atomic(x: cp.Expression, atoms: Array) -> Model:
    c = cp.Variable(len(atoms))
    return cp.norm1(c), [x == sp.csr_array(atoms.T) @ c]


def orthogonality_pairs(X: cp.Expression, K: Array) -> Model:
    """A vector whose squares sum to Ω_K, where K_ii = Σ_{j≠i} K_ij."""
    i, j = np.nonzero(np.triu(K, 1))
    first, second, t = np.eye(len(K))[:, i], np.eye(len(K))[:, j], cp.Variable(i.size)
    mixes = (sp.csr_array((first + sign * second) * np.sqrt(K[i, j])) for sign in (1, -1))
    return t, [cp.SOC(t, X @ mix) for mix in mixes]


def orthogonality_sdp(X: cp.Expression, K: Array) -> Model:
    """Ω_K itself, as the least Σ K_ij·|G_ij| over G ⪰ XᵀX."""
    G = cp.Variable(K.shape, symmetric=True)
    return cp.sum(cp.multiply(K, cp.abs(G))), [cp.bmat([[G, X.T], [X, np.eye(X.shape[0])]]) >> 0]


def disjoint(X: cp.Expression, K: Array) -> Model:
    """A vector whose squares sum to Ω_K(|X|), for a definite K."""
    W = cp.Variable(X.shape)
    return cp.vec(W @ np.linalg.cholesky(K), order="F"), [X <= W, -X <= W]


def orthogonal_tall(X: cp.Expression) -> Model:
    """t·diag(w) ⪰ XᵀX, with one PSD cone to each p rows; p must divide their number."""
    (n, p), t, w = X.shape, cp.Variable(), cp.Variable(X.shape[1])
    G, grams = _symmetric_blocks(n // p, p)
    chunks = G.size + np.arange(n * p).reshape(-1, p, p)
    corner = np.broadcast_to(np.where(np.eye(p), G.size + n * p, -1), chunks.shape)
    entries = cp.hstack([G, cp.vec(X, order="C"), t])
    cones = _psd(entries, np.block([[grams, chunks.mT], [chunks, corner]]))
    i, j = np.triu_indices(p)
    total = _scatter(np.arange(G.size) % i.size, i.size) @ G
    return (t + cp.sum(w)) / 2, [cones, total == _scatter(np.flatnonzero(i == j), i.size) @ w]


def orthogonal_wide(X: cp.Expression) -> Model:
    """A sum over the sets of n columns, each with [[diag(w), Vᵀ], [V, t·I]] ⪰ 0."""
    n, p = X.shape
    columns = subsets(p, n)
    V, w, t = (cp.Variable(len(columns) * size) for size in (n * n, n, 1))
    pieces = np.arange(V.size).reshape(-1, n, n)
    first = np.where(np.eye(n), V.size + np.arange(w.size).reshape(-1, n, 1), -1)
    last = np.where(np.eye(n), V.size + w.size + np.arange(t.size).reshape(-1, 1, 1), -1)
    cones = _psd(cp.hstack([V, w, t]), np.block([[first, pieces.mT], [pieces, last]]))
    places = p * np.arange(n)[:, None] + columns[:, None, :]
    return (cp.sum(w) + cp.sum(t)) / 2, [
        cones,
        cp.vec(X, order="C") == _scatter(places, X.size) @ V,
    ]


def kq(Z: cp.Expression, k: int, q: int) -> Model:
    places = submatrices(Z.shape, k, q)
    W, blocks = _symmetric_blocks(len(places), k + q)
    total = _scatter(places, Z.size) @ W[blocks[:, :k, k:].ravel()]
    traces = cp.sum(W[blocks.diagonal(axis1=1, axis2=2).ravel()])
    return traces / 2, [_psd(W, blocks), cp.vec(Z, order="C") == total]


def kq_loop(Z: cp.Expression, k: int, q: int) -> Model:
    places = submatrices(Z.shape, k, q)
    pieces = [cp.Variable((k, q)) for _ in places]
    total = _scatter(places, Z.size) @ cp.hstack([cp.vec(V, order="C") for V in pieces])
    return cp.sum(cp.hstack([cp.normNuc(V) for V in pieces])), [cp.vec(Z, order="C") == total]


def sparse_psd(Z: cp.Expression, k: int) -> Model:
    sets = subsets(Z.shape[0], k)
    W, blocks = _symmetric_blocks(len(sets), k)
    total = _scatter(Z.shape[0] * sets[:, :, None] + sets[:, None], Z.size) @ W[blocks.ravel()]
    return cp.trace(Z), [_psd(W, blocks), cp.vec(Z, order="C") == total]


def l1_trace(Z: cp.Expression, k: int, q: int) -> Model:
    return cp.maximum(cp.sum(cp.abs(Z)) / np.sqrt(k * q), cp.normNuc(Z)), []


def kq_socp(Z: cp.Expression, k: int, q: int) -> Model:
    a, b = map(cp.Variable, Z.shape)
    return (cp.sum(a) + cp.sum(b)) / 2, _supports(Z, a, b, k, q)[2]


def kq_sdp(Z: cp.Expression, k: int, q: int) -> Model:
    A, B = (cp.Variable((size, size), symmetric=True) for size in Z.shape)
    P, Q, constraints = _supports(Z, cp.diag(A), cp.diag(B), k, q)
    for gram, level, shares in (A, k, cp.sum(Q, axis=1)), (B, q, cp.sum(P, axis=0)):
        R, lifted = _lift(gram, level)
        constraints += [*lifted, cp.sum(R, axis=0) == shares]
    return (cp.trace(A) + cp.trace(B)) / 2, [*constraints, cp.bmat([[A, Z], [Z.T, B]]) >> 0]


def sparse_psd_sdp(Z: cp.Expression, k: int) -> Model:
    A = cp.Variable(Z.shape, symmetric=True)
    return cp.trace(A), [Z == A, A >> 0, *_lift(A, k)[1]]


def subsets(n: int, k: int) -> Indices:
    return np.array(list(combinations(range(n), k)))


def submatrices(shape: tuple[int, ...], k: int, q: int) -> Indices:
    """The flat positions of every k × q submatrix."""
    rows, columns = subsets(shape[0], k), subsets(shape[1], q)
    return (shape[1] * rows[:, None, :, None] + columns[:, None, :]).reshape(-1, k, q)


def _supports(
    Z: cp.Expression, a: cp.Expression, b: cp.Expression, k: int, q: int
) -> tuple[cp.Variable, cp.Variable, list[cp.Constraint]]:
    P, Q = cp.Variable(Z.shape), cp.Variable(Z.shape)
    sums = [cp.sum(P, axis=1) == q * a, cp.sum(Q, axis=0) == k * b]
    return P, Q, [_below_product(Z, P, Q), a[:, None] >= P, b[None, :] >= Q, *sums]


def _lift(A: cp.Expression, k: int) -> tuple[cp.Variable, list[cp.Constraint]]:
    R, a, (i, j) = cp.Variable(A.shape), cp.diag(A), np.triu_indices(A.shape[0], 1)
    linear = [R[i, j] <= a[i], R[j, i] <= a[j], cp.diag(R) == a, cp.sum(R, axis=1) == k * a]
    return R, [_below_product(A[i, j], R[i, j], R[j, i]), *linear]


def _below_product(x: cp.Expression, a: cp.Expression, b: cp.Expression) -> cp.Constraint:
    x, a, b = (cp.vec(part, order="F") for part in (x, a, b))
    return cp.SOC(a + b, cp.vstack([a - b, 2 * x]))


def _scatter(places: Indices, size: int) -> sp.csr_array:
    """The matrix that adds entry e of a vector to position ``places.flat[e]``; -1 drops it."""
    kept = np.flatnonzero(places >= 0)
    entries = np.ones(kept.size), (places.ravel()[kept], kept)
    return sp.csr_array(entries, shape=(size, places.size))


def _symmetric_blocks(count: int, side: int) -> tuple[cp.Variable, Indices]:
    """A vector of upper triangles, and the position in it of each entry of each matrix."""
    (i, j), index = np.triu_indices(side), np.zeros((count, side, side), dtype=int)
    index[:, i, j] = index[:, j, i] = np.arange(count * i.size).reshape(count, -1)
    return cp.Variable(count * i.size), index


def _psd(entries: cp.Expression, index: Indices) -> cp.Constraint:
    """One batched constraint on the matrices ``entries[index[b]]``, in which -1 stands for 0."""
    return cp.reshape(_scatter(index, entries.size).T @ entries, index.shape, order="C") >> 0
