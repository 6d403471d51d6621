"""Bounds on the (k,q)-rank: the fewest terms abᵀ with sparse factors that sum to a matrix."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, binary_scale
from cvxnorms.inputs import as_array
from cvxnorms.norms.factors.kq import KQTraceNorm
from cvxnorms.results import Atoms, Bounds, Decomposition
from cvxnorms.tolerances import NOISE

# For the sake of sparsity, elimination may take a term this many times larger than the matrix.
GROWTH = 100
# The dense factors of a witness may take 160 MB.
MAX_FACTOR_ENTRIES = 20_000_000
# The columns of these two, multiplied in pairs, sum to ones(3, 3) with two non-zeros in each.
THREE_LEFT = np.array([[2, 0, -1], [1, 0.5, 0], [0, 1, 1]])
THREE_RIGHT = np.array([[1, 0, 1], [0.5, 1, 0], [0, 2, -1]])


class Term(NamedTuple):
    """The matrix abᵀ, on some rows and columns."""

    rows: Indices
    a: Array
    columns: Indices
    b: Array

    @classmethod
    def of(cls, a: Array, b: Array) -> Term:
        return cls(a.nonzero()[0], a[a != 0], b.nonzero()[0], b[b != 0])


def kq_rank_bounds(Z: Any, k: int, q: int) -> Bounds:
    """Bounds on the fewest terms abᵀ that sum to Z, with at most k non-zeros in a and q in b.

    That number is the count of non-zeros for (1, 1), and the rank at full size.

    Parameters
    ----------
    Z : array
        A matrix. An entry counts as zero only if it is exactly zero.
    k, q : int

    Returns
    -------
    Bounds
        Two integers. The upper witness is a `Decomposition` with `upper` terms. It leaves out
        `left` and `right` if they would hold more than 2e7 numbers.

    Notes
    -----
    The cost is O(mn·min(m, n)). The bounds meet when k or q is 1, and when some order of the
    rows and columns makes Z block diagonal with blocks of at most k × q, as at full size.

    Ranks are numerical. Each block is scaled so that its rows and columns reach about 1; then
    singular values below max(m, n)·ε of the largest count as zero, as does an entry that
    elimination cancels to 1e-13 of its terms. The witness rebuilds Z to that accuracy.

    Examples
    --------
    >>> kq_rank_bounds(np.ones((3, 3)), 2, 2)
    Bounds(lower=3, upper=3)

    References
    ----------
    Richard, Obozinski & Vert (2014), Tight convex relaxations for sparse matrix factorization.
    """
    Z = as_array(Z, "Z")
    norm = KQTraceNorm(k, q)
    norm.check_shape(Z.shape)
    k, q = norm.k, norm.q
    terms, ranks = [], []
    for rows, columns in _components(Z):
        r, block, c = _balanced(Z[np.ix_(rows, columns)])
        ranks.append(int(np.linalg.matrix_rank(block)))
        for i, a, j, b in _fewest_terms(block, ranks[-1], k, q):
            terms.append(Term(rows[i], r[i] * a, columns[j], c[j] * b))
    lower = max(sum(ranks), _line_bound(Z, k, q))
    # The two tests of rank may differ within rounding.
    return Bounds(min(lower, len(terms)), len(terms), None, _decomposition(terms, *Z.shape))


def _components(Z: Array) -> Iterator[tuple[Indices, Indices]]:
    """The rows and columns of the blocks, when Z is ordered to be block diagonal."""
    from scipy.sparse.csgraph import connected_components

    pattern = sp.csr_array(Z != 0)
    graph = sp.block_array([[None, pattern], [pattern.T, None]])
    of_row, of_column = np.split(connected_components(graph)[1], [len(Z)])
    for label in np.intersect1d(of_row, of_column):
        yield np.flatnonzero(of_row == label), np.flatnonzero(of_column == label)


def _balanced(Z: Array) -> tuple[Array, Array, Array]:
    """Z as diag(r)·B·diag(c) without rounding, where each row and column of B reaches about 1."""
    r = binary_scale(np.abs(Z).max(axis=1))
    c = binary_scale(np.abs(Z / r[:, None]).max(axis=0))
    return r, Z / r[:, None] / c, c


def _line_bound(Z: Array, k: int, q: int) -> int:
    """A row with c non-zeros meets at least c/q terms, and a term meets at most k rows."""
    by_rows = _parts(_parts(np.count_nonzero(Z, axis=1), q).sum(), k)
    by_columns = _parts(_parts(np.count_nonzero(Z, axis=0), k).sum(), q)
    return int(max(by_rows, by_columns))


def _parts(size: Any, most: int) -> Any:
    """How many parts of at most `most` it takes to make up `size`."""
    return -(-size // most)


def _fewest_terms(Z: Array, rank: int, k: int, q: int) -> list[Term]:
    """Write Z as a sum of rank-one terms in several ways, and cut the best to size."""

    def cost(terms: list[Term]) -> int:
        sizes = [(term.a.size, term.b.size) for term in terms]
        return sum(_parts(m, k) * _parts(n, q) - _has_corner(m, n, k, q) for m, n in sizes)

    one, enough = np.ones(1), max(rank, _line_bound(Z, k, q))
    rows = [Term.of(one, row)._replace(rows=np.array([i])) for i, row in enumerate(Z)]
    columns = [Term.of(column, one)._replace(columns=np.array([j])) for j, column in enumerate(Z.T)]
    # In a tie the earlier way wins: it rounds less.
    best = min(rows, columns, key=cost)
    if cost(best) > enough:
        best = min(best, _eliminate(Z), key=cost)
    if cost(best) > enough and len(Z) <= k and len(Z.T) <= q:  # elimination missed the rank
        left, values, right = np.linalg.svd(Z, full_matrices=False)
        best = list(map(Term.of, (left * values).T[:rank], right[:rank], strict=True))
    if cost(best) > enough:
        tiles = np.pad(Z, [(0, -len(Z) % k), (0, -len(Z.T) % q)])
        tiles = tiles.reshape(-1, k, _parts(len(Z.T), q), q).swapaxes(1, 2)
        if np.linalg.matrix_rank(tiles).sum() < cost(best):
            best = min(best, _eliminate_by_tiles(tiles), key=cost)
    return [piece for term in best for piece in _cut(term, k, q)]


def _eliminate(Z: Array) -> list[Term]:
    """Gaussian elimination, with the pivots that give the sparsest terms (Markowitz's rule).

    Where blocks overlap, it peels off one that has a row and a column to itself.
    """
    rest, subtracted, terms = Z.copy(), np.zeros_like(Z), []
    most = GROWTH * np.abs(Z).max()
    while (sizes := np.abs(rest)).any():
        allowed = (sizes > 0) & (np.outer(sizes.max(axis=1), sizes.max(axis=0)) <= most * sizes)
        area = np.outer(np.count_nonzero(rest, axis=1), np.count_nonzero(rest, axis=0))
        area = np.where(allowed, area, np.inf)
        i, j = np.unravel_index(np.argmax(sizes * (area == area.min())), Z.shape)
        terms.append(Term.of(rest[:, j] / rest[i, j], rest[i]))
        piece = np.outer(rest[:, j] / rest[i, j], rest[i])
        rest -= piece
        subtracted += np.abs(piece)
        rest[np.abs(rest) <= NOISE * subtracted] = 0
    return terms


def _eliminate_by_tiles(tiles: Array) -> list[Term]:
    """The terms of each k × q matrix tiles[i, j], at its place in the whole."""
    k, q = tiles.shape[2:]
    return [
        term._replace(rows=term.rows + i * k, columns=term.columns + j * q)
        for i, j in np.argwhere(tiles.any(axis=(2, 3)))
        for term in _eliminate(tiles[i, j])
    ]


def _has_corner(m: int, n: int, k: int, q: int) -> bool:
    """Whether the last two by two tiles of an m × n term are small enough to take three terms."""
    return m > k and n > q and 0 < 2 * (m % k) <= k and 0 < 2 * (n % q) <= q


def _cut(term: Term, k: int, q: int) -> Iterator[Term]:
    """A term of any size, as terms of at most k × q."""
    rows, a, columns, b = term
    m, n = a.size, b.size
    top, first = m, n
    if _has_corner(m, n, k, q):
        top, first = m - k - m % k, n - q - n % q
        left = np.repeat(THREE_LEFT, [k - m % k, m % k, m % k], axis=0)
        right = np.repeat(THREE_RIGHT, [q - n % q, n % q, n % q], axis=0)
        for part in map(Term.of, left.T * a[top:], right.T * b[first:], strict=True):
            yield Term(rows[top + part.rows], part.a, columns[first + part.columns], part.b)
    for i in range(0, m, k):
        for j in range(0, n if i < top else first, q):
            yield Term(rows[i : i + k], a[i : i + k], columns[j : j + q], b[j : j + q])


def _decomposition(terms: list[Term], m: int, n: int) -> Decomposition:
    """Like `Decomposition.of_factors`, but no term or entry is too small to keep."""
    weights, units = np.empty(len(terms)), []
    for number, (rows, a, columns, b) in enumerate(terms):
        length_a, length_b = math.hypot(*a), math.hypot(*b)
        weights[number] = length_a * length_b
        units.append(Term(rows, a / length_a, columns, b / length_b))
    order = np.argsort(-weights, kind="stable")
    units = [units[number] for number in order]
    atoms = _stacked(
        [((n * i[:, None] + j).ravel(), np.outer(a, b).ravel()) for i, a, j, b in units], m * n
    )
    supports = tuple((term.rows, term.columns) for term in units)
    found = Decomposition(weights[order], Atoms(atoms, (m, n)), supports, np.zeros((m, n)))
    if len(units) * (m + n) > MAX_FACTOR_ENTRIES:
        return found
    left = _stacked([(term.rows, term.a) for term in units], m)
    right = _stacked([(term.columns, term.b) for term in units], n)
    return replace(found, left=left.toarray().T, right=right.toarray().T)


def _stacked(rows: list[tuple[Indices, Array]], width: int) -> sp.csr_array:
    """The matrix whose rows have these positions and values."""
    ends = np.cumsum([0, *(where.size for where, _ in rows)])
    where, values = map(np.concatenate, zip((ends[:0], np.zeros(0)), *rows, strict=True))
    return sp.csr_array((values, where, ends), shape=(len(rows), width))
