"""Readers for published problems: Maros and Mészáros's QPs, and Borchers's SDPLIB.

The folder holds the first as .mat files, the second as .dat-s files, and `optima.csv`.
"""

import csv
from decimal import Decimal
from pathlib import Path

import cvxpy as cp
import numpy as np
import scipy.io
import scipy.sparse as sp

NO_BOUND = 1e20


def read(path):
    return read_qp(path) if Path(path).suffix == ".mat" else read_sdpa(path)


def read_qp(path):
    """min ½xᵀPx + qᵀx + r with l ≤ Ax ≤ u."""
    data = scipy.io.loadmat(path, spmatrix=False)
    P, A = (sp.csr_array(data[name], dtype=float) for name in "PA")
    q, r, low, high = (data[name].ravel().astype(float) for name in "qrlu")
    x = cp.Variable(q.size)
    equal = low == high
    # Some files hold the mark for "no bound" a few roundings short.
    above, below = (~equal & (bound < 0.99 * NO_BOUND) for bound in (-low, high))
    constraints = [A[equal] @ x == low[equal]] if equal.any() else []
    constraints += [A[above] @ x >= low[above]] if above.any() else []
    constraints += [A[below] @ x <= high[below]] if below.any() else []
    objective = cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x + r.item()
    return cp.Problem(cp.Minimize(objective), constraints)


def read_sdpa(path):
    """min cᵀx with Σ xᵢFᵢ ⪰ F₀, where each F is block diagonal and given by its upper triangle."""
    _, _, sides, costs, *lines = Path(path).read_text().splitlines()
    c, entries = np.array(costs.split(), float), np.loadtxt(lines)
    x, constraints = cp.Variable(c.size), []
    for block, side in enumerate(np.abs(np.array(sides.split(), int)), start=1):
        chosen = entries[entries[:, 1] == block]
        matrix, _, i, j = chosen[:, :4].astype(int).T
        F = np.zeros((c.size + 1, side, side))
        F[matrix, i - 1, j - 1] = F[matrix, j - 1, i - 1] = chosen[:, 4]
        total = sp.csr_array(F[1:].reshape(c.size, -1).T) @ x
        constraints.append(cp.reshape(total, (side, side), order="C") >> F[0])
    return cp.Problem(cp.Minimize(c @ x), constraints)


def read_optima(path):
    """For each file, its optimum and one unit in the last digit published."""
    with open(path, newline="") as table:
        optima = {row["file"]: Decimal(row["optimum"]) for row in csv.DictReader(table)}
    return {name: (float(value), last_digit(value)) for name, value in optima.items()}


def last_digit(value):
    return 10.0 ** value.as_tuple().exponent if value.is_finite() else 0.0
