"""The p53 data, and the latent group lasso on data of its form."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks.problems import atom, least_squares
from cvxnorms import datasets
from cvxnorms.arrays import Array

MISSING = "The rows on public data are skipped. Run: python -m cvxnorms.datasets"


class Data(NamedTuple):
    X: Array
    y: Array
    groups: cn.Groups

    @property
    def weights(self) -> Array:
        return np.sqrt(self.groups.sizes)

    def lengths(self, duplicated: Array) -> Array:
        return np.sqrt(np.bincount(self.groups.owner, duplicated**2))

    def dual_norm(self, residual: Array) -> float:
        return (self.lengths((self.X.T @ residual)[self.groups.indices]) / self.weights).max()

    def problem(self, lam: float) -> cp.Problem:
        return least_squares(atom(cn.latent_group_norm, self.groups, "sqrt"), lam, self.y, self.X)


def load() -> Data | None:
    """Logarithms of the expression levels, standardised, and the centred label."""
    try:
        expression, mutant, pathways = datasets.p53()
    except FileNotFoundError:
        return None
    X, y = np.log1p(expression.to_numpy(), order="C"), mutant.to_numpy()
    return Data((X - X.mean(axis=0)) / X.std(axis=0), y - y.mean(), pathways)
