"""Each norm as a plain CVXPY model, written from its definition and sharing no code with ours.

Every function returns an expression and constraints, whose minimum is the norm of x.
"""

from itertools import combinations, compress, product

import cvxpy as cp
import numpy as np


def atomic(x, atoms, symmetric=True):
    atoms = np.reshape(atoms, (len(atoms), -1))
    atoms = np.vstack([atoms, -atoms]) if symmetric else atoms
    c = cp.Variable(len(atoms), nonneg=True)
    return cp.sum(c), [cp.vec(x, order="C") == c @ atoms]


def _finite(groups, weights):
    finite = np.isfinite(weights)
    return list(compress(groups, finite)), np.asarray(weights)[finite]


def _features_first(x, axis):
    return cp.vec(x, order="C") if axis is None else x.T if axis else x


def group(x, groups, weights, p=2, axis=0):
    x = _features_first(x, axis)
    zeros = [x[list(g)] == 0 for g in compress(groups, np.isinf(weights))]
    groups, weights = _finite(groups, weights)
    lengths = [cp.norm(cp.vec(x[list(g)], order="C"), p) for g in groups]
    return np.asarray(weights) @ cp.hstack(lengths), zeros


def latent(x, groups, weights, axis=0):
    x, (groups, weights) = _features_first(x, axis), _finite(groups, weights)
    pieces = [cp.Variable((len(g), *x.shape[1:])) for g in groups]
    total = sum(np.eye(x.shape[0])[:, list(g)] @ v for g, v in zip(groups, pieces, strict=True))
    lengths = [cp.norm(cp.vec(v, order="C")) for v in pieces]
    return np.asarray(weights) @ cp.hstack(lengths), [x == total]


def total(x, terms):
    """Σ factor·model(x), over pairs of those."""
    models = [(factor, *model(x)) for factor, model in terms]
    return sum(c * size for c, size, _ in models), [c for _, _, held in models for c in held]


def k_support(x, k):
    subsets = list(combinations(range(x.size), k))
    return latent(x, subsets, np.ones(len(subsets)))


def kq(Z, k, q):
    m, n = Z.shape
    blocks = list(product(combinations(range(m), k), combinations(range(n), q)))
    pieces = [cp.Variable((k, q)) for _ in blocks]
    placed = zip(blocks, pieces, strict=True)
    total = sum(np.eye(m)[:, list(rows)] @ V @ np.eye(n)[list(cols)] for (rows, cols), V in placed)
    return sum(map(cp.normNuc, pieces)), [total == Z]


def sparse_psd(Z, k):
    embeddings = [np.eye(Z.shape[0])[:, list(s)] for s in combinations(range(Z.shape[0]), k)]
    total = sum(E @ cp.Variable((k, k), PSD=True) @ E.T for E in embeddings)
    return cp.trace(Z), [total == Z]


def orthogonality(X, K):
    """The root of min Σ K_ij·|G_ij| over G ⪰ XᵀX."""
    n, p = X.shape
    t, G = cp.Variable(), cp.Variable((p, p), symmetric=True)
    return t, [cp.bmat([[G, X.T], [X, t * np.eye(n)]]) >> 0, cp.sum(cp.multiply(K, cp.abs(G))) <= t]


def disjoint(X, K):
    values, vectors = np.linalg.eigh(K)
    W = cp.Variable(X.shape)
    return cp.norm(W @ (vectors * np.sqrt(values.clip(0))), "fro"), [cp.abs(X) <= W]


def orthogonal_atomic(X):
    """A sum over sets of at most n columns, each a contraction times a diagonal."""
    n, p = X.shape
    size, costs, total, constraints = min(n, p), 0, 0, []
    for columns in combinations(range(p), size):
        V, w, t = cp.Variable((n, size)), cp.Variable(size), cp.Variable()
        constraints += [cp.bmat([[cp.diag(w), V.T], [V, t * np.eye(n)]]) >> 0, cp.sum(w) <= t]
        costs, total = costs + t, total + V @ np.eye(p)[list(columns)]
    return costs, [*constraints, total == X]
