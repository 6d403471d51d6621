"""Change the units of a cone program so that its data and its solution are near 1.

Solvers' tolerances are absolute below 1, and their own equilibration is clamped. Here each
variable and each constraint first gets one unit, fitted by least squares to the logarithms of the
data: the result is the same whatever the data was multiplied by. Ruiz sweeps then even out the
rows and columns.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import qdldl
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from cvxnorms.arrays import (
    Array,
    Indices,
    binary_scale,
    entry_rows,
    inf_norm,
    inf_norm_by_label,
    inf_norms,
)
from cvxnorms.cones import NONNEG, ROTATED
from cvxnorms.conic.units import Scaled, admissible, in_units
from cvxnorms.program import Point, Program
from cvxnorms.tolerances import NOISE

FACTOR, COFACTOR, PLAIN = range(3)
# Whitening takes a dense QR factorisation, of at most this many columns and entries.
MOST_WHITENED, MOST_WHITENED_ENTRIES = 500, 20_000_000
# The ridge of whitening stops at directions that the data, within its rounding, does not determine.
RIDGE = 1e-14
# Whitening leaves a cheap constraint this large, if its price allows, so that a solver heeds it.
HEEDED = 1e-3
# And it leaves each cone this large, if its duals allow, so that the polish does not take it for 0.
VISIBLE = 1e-9
# An entry of a guess may be noise below the first share of its variable, or the second of all x.
NOISE_IN_VARIABLE, NOISE_IN_GUESS = 1e-6, 1e-9
# Duals below this share of the costs are a solver's noise, and do not set the objective's unit.
LEAST_DUAL = 1e-8
# A bound is scaled to at most this, so that a far one does not set a solver's stopping test.
FARTHEST_BOUND = 100
# The objective and slack bounds weigh little in the fit: they settle what the constraints leave
# open. The ridge settles the rest.
OBJECTIVE_WEIGHT, BOUND_WEIGHT, FIT_RIDGE = 0.1, 0.01, 1e-9
# Ruiz's sweeps end once all is within this factor of 1. Solvers mend that much themselves.
MOST_SWEEPS, EVEN = 8, 4
# A table with a place for every key is quicker than a sort, up to this many places for each entry
# and this many more.
PLACES_PER_ENTRY, SPARE_PLACES = 4, 10_000


def fit_to_data(program: Program) -> Scaled:
    return _sized(program, *_even_out(program, *_fit_units(program)))


def fit_to_matrices(program: Program) -> Scaled:
    """Units that even out P and A, whatever the sizes in q and b.

    A small part of the problem is then as small in z as in x, and Newton's steps are as good there.
    """
    steepest = inf_norm_by_label(program.column_labels, program.P.diagonal())
    columns = 1 / np.sqrt(np.where(steepest, steepest / (inf_norm(steepest) or 1), 1))
    return _sized(program, *_even_out(program, np.ones(program.b.size), columns))


def fit_to_coefficients(program: Program) -> Scaled:
    """With a unit for each entry of x and each cone (Curtis & Reid, J. Inst. Math. Appl. 1972)."""
    apart = replace(
        program, row_labels=program.cones.owner, column_labels=np.arange(program.q.size)
    )
    rows, columns = _fit_units(apart)
    return _weighted(program, rows, columns)


def as_given(program: Program) -> Scaled:
    """The user's own units, in which CVXPY would call the solver."""
    rows, first = np.ones(program.b.size), program.cones.starts[program.cones.kinds == ROTATED]
    rows[first], rows[first + 1] = 0.5**0.5, 2**0.5
    return Scaled(program, rows, np.ones(program.q.size), fitted=False)


def in_powers_of_two(last: Scaled, guess: Point) -> Scaled:
    """The nearest units that round nothing, so that a tight bound is met exactly.

    The two factors of each rotated cone become alike at the guess, or their sum would round one.
    """
    program, rows = last.original, binary_scale(last.rows)
    first = program.cones.starts[program.cones.kinds == ROTATED]
    a, b = guess.s[first], guess.s[first + 1]
    ratios = binary_scale(np.sqrt(np.divide(b, a, out=np.ones_like(a), where=(a > 0) & (b > 0))))
    rows[first], rows[first + 1] = rows[first + 2] * ratios, rows[first + 2] / ratios
    return Scaled(program, rows, binary_scale(last.columns), float(binary_scale(last.weight)))


def fit_to_entries(last: Scaled, guess: Point) -> Scaled:
    """Units in which each entry of x is near 1. They bring out what is tiny but not 0."""
    program, x = last.original, np.abs(guess.x) / last.columns
    typical = inf_norm_by_label(program.column_labels, x)
    least = np.maximum(NOISE_IN_VARIABLE * typical, NOISE_IN_GUESS * (inf_norm(x) or 1))
    columns = last.columns * np.maximum(x, least)
    return _weighted(program, _rows_for(program, columns, last.rows), columns, guess)


def fit_to_objective(last: Scaled, guess: Point) -> Scaled:
    """The least change after which the objective is 1, and no slack or dual is much larger.

    It tames costs that are huge but not paid, as with weights many decades apart.
    """
    program, x, z, objective = _magnitudes(last, guess)
    rows = np.maximum(program.cones.largest(z) / objective, 1 / max(inf_norm(x), 1))
    columns = _columns_for(program, rows, objective)
    sizes = program.cones.largest(_largest_terms(program, columns))
    rows = np.maximum(rows, 1 / np.where(sizes, sizes, 1))
    return _weighted(last.original, last.rows * rows, last.columns * columns, guess)


def fit_to_duals(last: Scaled, guess: Point) -> Scaled:
    """Units in which each constraint's terms are as large as its duals.

    A part of the problem that adds little to the objective is then small in both, as `zoom` needs.
    """
    program, x, z, objective = _magnitudes(last, guess)
    prices, sizes = _prices_and_sizes(program, x, z / objective)
    rows = np.sqrt(np.maximum(prices * sizes, NOISE**2)) / sizes
    columns = _columns_for(program, rows, objective)
    return Scaled(last.original, last.rows * rows, last.columns * columns, 1 / objective)


def whiten(last: Scaled, guess: Point) -> Scaled:
    """Variables in which the dense columns are orthonormal, with each row at the price of its
    constraint. A flat valley of the objective, which no scaling can mend, becomes round."""
    program, x, z, objective = _magnitudes(last, guess)
    prices, sizes = _prices_and_sizes(program, x, z / objective)
    # The last units may have spread a constraint's rows apart, and their duals with them.
    given = inf_norm_by_label(program.row_labels, guess.z) / last.rows / objective
    given = program.cones.largest(given)
    rows = np.maximum(
        np.minimum(prices, given), np.minimum(HEEDED / sizes, given + (given == 0) / sizes)
    )
    own = program.cones.largest(program.magnitudes[1] @ x + np.abs(program.b))
    own = np.where(own, own, np.inf)
    rows = np.maximum(rows, np.minimum(VISIBLE / own, np.sqrt(rows / own)))
    rows, columns = last.rows * rows, last.columns * _columns_for(program, rows, objective)
    basis = _orthonormalising(Scaled(last.original, rows, columns, 1 / objective).program)
    return Scaled(last.original, rows, columns, 1 / objective, basis)


def whiten_data(program: Program) -> Scaled:
    """`whiten`, where no solve has given a point worth taking prices from."""
    last = fit_to_matrices(program)
    return Scaled(program, last.rows, last.columns, last.weight, _orthonormalising(last.program))


def _magnitudes(last: Scaled, guess: Point) -> tuple[Program, Array, Array, float]:
    """The program, |x| and |z| in the last units of rows and columns; and the objective's terms."""
    program = in_units(last.original, last.rows, last.columns)
    x, z = np.abs(guess.x) / last.columns, np.abs(guess.z) / last.rows
    return program, x, z, x @ (program.magnitudes[0] @ x + np.abs(program.q)) or 1


def _prices_and_sizes(program: Program, x: Array, z: Array) -> tuple[Array, Array]:
    """For each row, the largest dual and the largest terms in its constraint."""
    sizes = program.cones.largest(program.magnitudes[1] @ x + np.abs(program.b))
    sizes = inf_norm_by_label(program.row_labels, sizes)
    return inf_norm_by_label(program.row_labels, z), np.where(sizes, sizes, 1)


def _largest_terms(program: Program, columns: Array) -> Array:
    """Of each row, for variables of these sizes."""
    A = program.A
    terms = inf_norms(entry_rows(A), A.data * columns[A.indices], A.shape[0])
    return np.maximum(terms, np.abs(program.b))


def _orthonormalising(program: Program) -> sp.csr_array | None:
    """R⁻¹ on the densest columns, where those of A stacked on √P are QR."""
    P, A, n = program.P, program.A, program.q.size
    counts = np.bincount(A.indices, minlength=n) + np.diff(P.indptr)
    dense = np.argsort(-counts, kind="stable")[: min(np.sum(counts > 2), MOST_WHITENED)]
    block = A[:, dense]
    block = block[np.flatnonzero(np.diff(block.indptr))]
    if not 0 < block.shape[0] * dense.size <= MOST_WHITENED_ENTRIES and not (dense.size and P.nnz):
        return None
    values, vectors = np.linalg.eigh(P[dense][:, dense].toarray())
    stacked = [
        block.toarray(),
        np.sqrt(values.clip(0))[:, None] * vectors.T,
        RIDGE * np.eye(dense.size),
    ]
    inverse = solve_triangular(np.linalg.qr(np.vstack(stacked), mode="r"), np.eye(dense.size))
    i, j = np.triu_indices(dense.size)
    others = np.setdiff1d(np.arange(n), dense)
    where = np.append(dense[i], others), np.append(dense[j], others)
    return sp.csr_array((np.append(inverse[i, j], np.ones(others.size)), where))


def _weighted(program: Program, rows: Array, columns: Array, guess: Point | None = None) -> Scaled:
    """With an objective whose duals at `guess`, or else whose costs, are near 1."""
    dual_size = inf_norm(guess.z / rows) if guess else 0.0
    rows = rows / np.where(_is_slack(program), np.maximum(rows * program.b / FARTHEST_BOUND, 1), 1)
    P = program.P
    cost = max(
        inf_norm(program.q * columns),
        inf_norm(P.data * columns[entry_rows(P)] * columns[P.indices]),
    )
    unit = max(dual_size, LEAST_DUAL * (cost or 1)) if dual_size else cost or 1
    return Scaled(program, rows, columns, 1 / unit)


def _rows_for(program: Program, columns: Array, otherwise: Array) -> Array:
    """Multipliers that bring each row's largest term near 1, for variables of these sizes."""
    terms = _largest_terms(program, columns)
    scaled = program.cones.largest(terms * otherwise)
    return admissible(
        program.cones, np.where(terms, terms, np.where(scaled, scaled, 1) / otherwise)
    )


def _columns_for(program: Program, rows: Array, objective: float) -> Array:
    """Units in which each variable's largest coefficient, or its curvature, is 1."""
    A = program.A
    down = inf_norms(A.indices, A.data * rows[entry_rows(A)], program.q.size)
    down = np.maximum(down, np.sqrt(np.abs(program.P.diagonal()) / objective))
    return 1 / np.where(down, down, 1)


def _is_slack(program: Program) -> NDArray[np.bool_]:
    """The inequalities that hold strictly at 0, and so may be far from the solution."""
    return (program.cones.row_kinds == NONNEG) & (program.b > 0)


def _logs(keys: Indices, values: Array) -> tuple[Indices, Array]:
    """The keys that hold a non-zero, and the logarithm of the largest magnitude under each."""
    if keys.max(initial=0) > PLACES_PER_ENTRY * keys.size + SPARE_PLACES:
        names, keys = np.unique(keys, return_inverse=True)
    else:
        names = np.arange(keys.max(initial=0) + 1)
    largest = inf_norms(keys, values, names.size)
    return names[largest > 0], np.log(largest[largest > 0])


def _fit_units(program: Program) -> tuple[Array, Array]:
    """One multiplier for each label, that brings each block's largest entry near 1."""
    A, labels = program.A, program.column_labels
    roles, first = np.full(A.shape[0], PLAIN), program.cones.starts[program.cones.kinds == ROTATED]
    roles[first], roles[first + 1] = FACTOR, COFACTOR
    classes = 3 * program.row_labels + roles
    n_labels = labels.max(initial=0) + 1
    objective = n_labels

    def unknowns(classes: Indices) -> tuple[Indices, Indices]:
        # A row's logarithm is the mean of two unknowns, which keeps ‖y‖² ≤ 2ab a cone.
        first, role = objective + 1 + classes // 3 * 2, classes % 3
        return first + (role == COFACTOR), first + (role != FACTOR)

    slack = _is_slack(program)
    blocks, in_A = _logs(classes[entry_rows(A)] * n_labels + labels[A.indices], A.data)
    firm, in_b = _logs(classes, program.b * ~slack)
    loose, in_bounds = _logs(classes, program.b * slack)
    linear, in_q = _logs(labels, program.q)
    quadratic, in_P = _logs(labels, program.P.diagonal())
    # Each line: the logarithms to cancel, their weight, three unknowns and their coefficients.
    equations: list[tuple[Array, float, tuple[Any, ...], tuple[float, ...]]] = [
        (in_A, 1.0, (*unknowns(blocks // n_labels), blocks % n_labels), (0.5, 0.5, 1)),
        (in_b, 1.0, (*unknowns(firm), objective), (0.5, 0.5, 0)),
        (in_bounds, BOUND_WEIGHT, (*unknowns(loose), objective), (0.5, 0.5, 0)),
        (in_q, OBJECTIVE_WEIGHT, (linear, linear, objective), (0.5, 0.5, 1)),
        (in_P, OBJECTIVE_WEIGHT, (quadratic, quadratic, objective), (1, 1, 1)),
    ]
    target = np.concatenate([-weight * logs for logs, weight, _, _ in equations])
    which = np.vstack(
        [np.column_stack(np.broadcast_arrays(*three)) for _, _, three, _ in equations]
    )
    coefficients = np.vstack([np.outer(np.full(logs.size, w), c) for logs, w, _, c in equations])

    size = objective + 3 + 2 * program.row_labels.max(initial=0)
    own = np.arange(size)
    products = (coefficients[:, :, None] * coefficients[:, None, :]).ravel()
    where = np.append(np.repeat(which, 3), own), np.append(np.tile(which, 3), own)
    normal = sp.csc_array(
        (np.append(products, np.full(size, FIT_RIDGE)), where), shape=(size, size)
    )
    right = np.bincount(which.ravel(), (coefficients * target[:, None]).ravel(), size)
    logs = qdldl.Solver(normal).solve(right.astype(float))
    one, other = unknowns(classes)
    return np.exp((logs[one] + logs[other]) / 2), np.exp(logs[labels])


def _even_out(program: Program, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Ruiz's sweeps, with one multiplier to a cone."""
    A = program.A
    at, magnitudes = entry_rows(A), np.abs(A.data)
    # A variable with curvature takes its unit from that alone.
    curvature, labels = program.P.diagonal(), program.column_labels
    flat = curvature <= 0
    steepest = inf_norm_by_label(labels, curvature)
    columns = columns * np.sqrt(np.where(flat, 1, steepest / np.where(flat, 1, curvature)))
    for _ in range(MOST_SWEEPS):
        entries = magnitudes * rows[at] * columns[A.indices]
        across = program.cones.largest(inf_norms(at, entries, rows.size))
        down = inf_norms(A.indices, entries, columns.size)
        across, down = np.where(across, across, 1), np.where(flat * down, down, 1)
        if max(inf_norm(np.log(across)), inf_norm(np.log(down))) < np.log(EVEN):
            break
        rows, columns = rows / np.sqrt(across), columns / np.sqrt(down)
    return rows, columns


def _sized(program: Program, rows: Array, columns: Array) -> Scaled:
    """With the common factor that should bring the solution near 1."""
    b, slack = program.b * rows, _is_slack(program)
    size = inf_norm(b[~slack]) or (float(b[slack].min()) if slack.any() else 1.0)
    return _weighted(program, rows / size, columns * size)
