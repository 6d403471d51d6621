"""A conic form as CVXPY expressions."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Indices, selection
from cvxnorms.cones import EXP, NONNEG, POWER, PSD, SOC, ZERO, side_of
from cvxnorms.conic.form import Form


class PSDBlocks(NamedTuple):
    """Many PSD constraints of one side: `entries` stacks them in the layout of `cones`."""

    entries: cp.Expression
    side: int


# What a norm's `conic_form` returns when it is written in CVXPY: a value, and constraints.
Model = tuple[cp.Expression, list[Any]]


def as_model(form: Form, x: cp.Expression, weights: cp.Expression | None = None) -> Model:
    """The form in CVXPY. `weights` multiply the non-zero costs."""
    flat, w = x if x.ndim == 1 else cp.vec(x, order="C"), cp.Variable(form.cost.size)

    reads_x, reads_w = np.diff(form.X.indptr), np.diff(form.W.indptr)

    def rows(index: Indices) -> cp.Expression:
        # Each node of an expression costs CVXPY memory in proportion to the whole problem.
        index = index.ravel()
        if not reads_x[index].any():
            return form.W[index] @ w
        given = form.X[index] @ flat
        return given + form.W[index] @ w if reads_w[index].any() else given

    cones = form.cones
    constraints: list[Any] = [rows(index) == 0 for index in cones.batches(ZERO)]
    constraints += [rows(index) >= 0 for index in cones.batches(NONNEG)]
    for index in cones.batches(SOC):
        tails = cp.reshape(rows(index[:, 1:]), (index.shape[1] - 1, len(index)), order="F")
        constraints.append(cp.SOC(rows(index[:, 0]), tails))
    constraints += [PSDBlocks(rows(i), side_of(i.shape[1])) for i in cones.batches(PSD)]
    constraints += [cp.ExpCone(*map(rows, index.T)) for index in cones.batches(EXP)]
    for index in cones.batches(POWER):
        x0, x1, x2 = map(rows, index.T)
        constraints.append(cp.PowCone3D(x0, x1, x2, cones.exponents[cones.kinds == POWER]))
    if weights is None:
        return form.cost @ w, constraints
    paid = np.flatnonzero(form.cost)
    return weights @ (selection(paid, w.size, form.cost[paid]) @ w), constraints
