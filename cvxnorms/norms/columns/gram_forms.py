"""The cones that the column norms are built from. In each, the first latent variable is t."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape, selection
from cvxnorms.cones import SOC, Cones, positions
from cvxnorms.conic.form import psd_rows


class Rows(NamedTuple):
    """X vec(x) + W w ∈ cones."""

    X: sp.csr_array
    W: sp.csr_array
    cones: Cones


def each_row(n: int, matrix: Any) -> sp.csr_array:
    """The matrix that takes vec(x) to vec(x @ matrix.T), where x has n rows."""
    block, copies = sp.csr_array(matrix), np.arange(n)[:, None]
    columns, ends = block.indices + block.shape[1] * copies, block.indptr[1:] + block.nnz * copies
    parts = np.tile(block.data, n), columns.ravel(), np.append(0, ends)
    return sp.csr_array(parts, shape=(n * block.shape[0], n * block.shape[1]))


def sum_and_difference(n: int, p: int) -> Rows:
    """‖x_1 ± x_2‖ ≤ t, or ‖x_1‖ ≤ t for one column."""
    empty = sp.csr_array((1, n * p))
    X = [part for sign in (1, -1)[:p] for part in (empty, each_row(n, [[1, sign][:p]]))]
    W = selection(np.tile(np.append(0, np.full(n, -1)), p), 1)
    return Rows(sp.vstack(X, "csr"), W, Cones.of(SOC, [n + 1] * p))


def square_cones(parts: Indices, size: int, owners: Indices) -> tuple[Rows, Array]:
    """‖x[parts[k]]‖² ≤ t·s[owners[k]] for a vector x, and the cost (t + Σs) / 2.

    The least cost is the root of a sum of squares. One long cone would do, but solvers often stall
    on it.
    """
    count, (cones, length) = owners.max(initial=-1) + 1, parts.shape
    index = np.full((cones, 2 + length), -1)
    index[:, 2:] = parts
    X = selection(index.ravel(), size, 2.0)
    # The latent variables are t and s·√count, against t/√count: factors of about one size.
    balance, heads = max(count, 1) ** -0.5, np.full_like(index, -1)
    heads[:, :2] = 0
    W = selection(heads.ravel(), 1 + count, balance)
    heads[:, :2] = 1 + owners[:, None]
    W += selection(heads.ravel(), 1 + count, np.tile(np.append([1, -1], [0] * length), cones))
    cost = np.append(1, np.full(count, balance)) / 2
    return Rows(X, W, Cones.of(SOC, [2 + length] * cones)), cost


def gram_cones(shape: Shape) -> tuple[Rows, sp.csr_array]:
    """t·G ⪰ xᵀx, as [[G_c, x_cᵀ], [x_c, tI]] ⪰ 0 on chunks of rows, with G = Σ G_c.

    The second result takes the latent variables to the upper triangle of G, row by row.
    """
    (n, p), stored = shape, shape[1] * (shape[1] + 1) // 2
    count = -(-n // chunk_height(shape))
    size, t = 1 + count * stored, n * p
    short, tall = divmod(n, count)
    rows, cones = [], []
    for chunks, m in (np.arange(tall), short + 1), (np.arange(tall, count), short):
        first = (chunks * short + np.minimum(chunks, tall))[:, None, None]
        index = np.full((chunks.size, p + m, p + m), -1)
        index[:, :p, :p] = t + 1 + stored * chunks[:, None, None] + positions(p)
        index[:, :p, p:] = (first + np.arange(m)) * p + np.arange(p)[:, None]
        index[:, range(p, p + m), range(p, p + m)] = t
        rows.append(psd_rows(index, t + size))
        cones.append(Cones.psd(p + m, chunks.size))
    both = sp.vstack(rows, "csr")
    total = selection(np.append(-1, np.tile(np.arange(stored), count)), stored).T
    return Rows(both[:, :t], both[:, t:], Cones.join(cones)), sp.csr_array(total)


def chunk_height(shape: Shape) -> int:
    """The most rows in one cone of `gram_cones`. Measured: times are flat around this height."""
    p = shape[1]
    return min(p, max(8, 3 * p // 4))


def stacked(*parts: Rows) -> Rows:
    return Rows(
        sp.vstack([part.X for part in parts], "csr"),
        sp.vstack([part.W for part in parts], "csr"),
        Cones.join([part.cones for part in parts]),
    )


def latent_rows(size: int, W: sp.csr_array, kind: int) -> Rows:
    """Linear constraints that do not read x, which has `size` entries."""
    return Rows(sp.csr_array((W.shape[0], size)), W, Cones.linear(kind, W.shape[0]))
