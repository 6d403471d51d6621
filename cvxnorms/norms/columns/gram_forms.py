"""The forms that the column norms are built from. In each, the first latent variable is t."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Indices, Shape, selection
from cvxnorms.cones import SOC, Cones, positions, triangle
from cvxnorms.conic.form import Form, psd_rows
from cvxnorms.norms.forms import rotated_cones


def each_row(n: int, matrix: Any) -> sp.csr_array:
    """The matrix that takes vec(x) to vec(x @ matrix.T), where x has n rows."""
    block, copies = sp.csr_array(matrix), np.arange(n)[:, None]
    columns, ends = block.indices + block.shape[1] * copies, block.indptr[1:] + block.nnz * copies
    parts = np.tile(block.data, n), columns.ravel(), np.append(0, ends)
    return sp.csr_array(parts, shape=(n * block.shape[0], n * block.shape[1]))


def sum_and_difference(n: int, p: int) -> Form:
    """The least t with ‖x_1 ± x_2‖ ≤ t, or ‖x_1‖ ≤ t for one column."""
    empty = sp.csr_array((1, n * p))
    X = [part for sign in (1, -1)[:p] for part in (empty, each_row(n, [[1, sign][:p]]))]
    W = selection(np.tile(np.append(0, np.full(n, -1)), p), 1)
    return Form.of(sp.vstack(X, "csr"), W, np.ones(1), Cones.of(SOC, [n + 1] * p))


def square_cones(parts: Indices, size: int, owners: Indices) -> Form:
    """‖x[parts[k]]‖² ≤ t·s[owners[k]] for a vector x, and the cost (t + Σs) / 2.

    The least cost is the root of a sum of squares. One long cone would do, but solvers often stall
    on it.
    """
    count, (height, length) = int(owners.max(initial=-1)) + 1, parts.shape
    rotation, cones = rotated_cones([2 + length] * height)
    entries, latent = np.full((2, height, 2 + length), -1)
    entries[:, 2:], latent[:, 0], latent[:, 1] = parts, 0, 1 + owners
    # The latent variables are t and s·√count, against t/√count: factors of about one size.
    balance = max(count, 1) ** -0.5
    W = selection(latent.ravel(), 1 + count, np.where(latent.ravel() == 0, balance, 1.0))
    cost = np.append(1, np.full(count, balance)) / 2
    return Form.of(rotation @ selection(entries.ravel(), size), rotation @ W, cost, cones)


def gram_cones(shape: Shape) -> tuple[Form, sp.csr_array]:
    """t·G ⪰ xᵀx, as [[G_c, x_cᵀ], [x_c, tI]] ⪰ 0 on chunks of rows, with G = Σ G_c.

    The cost is (t + tr G) / 2. The second result takes the latent variables to the upper triangle
    of G, row by row.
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
    i, j, _ = triangle(p)
    cost = (np.eye(1, size)[0] + (i == j) @ total) / 2
    return Form.of(both[:, :t], both[:, t:], cost, Cones.join(cones)), sp.csr_array(total)


def chunk_height(shape: Shape) -> int:
    """The most rows in one cone of `gram_cones`. Measured: times are flat around this height."""
    p = shape[1]
    return min(p, max(8, 3 * p // 4))


def constrained(form: Form, rows: sp.csr_array, kind: int, costs: Any = ()) -> Form:
    """The form with more latent variables of these `costs`, and linear rows that do not read x."""
    X = sp.vstack([form.X, sp.csr_array((rows.shape[0], form.X.shape[1]))], "csr")
    W = sp.vstack([sp.hstack([form.W, sp.csr_array((form.W.shape[0], len(costs)))]), rows], "csr")
    cones = Cones.join([form.cones, Cones.linear(kind, rows.shape[0])])
    return Form.of(X, W, np.append(form.cost, costs), cones)
