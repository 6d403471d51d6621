"""The p53 data, and the latent group lasso on data of its form."""

import os
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import cvxnorms as cn
from benchmarks.problems import atom, least_squares
from cvxnorms.arrays import Array

MISSING = "p53 is skipped: set CVXNORMS_DATA to the folder that holds p53/."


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
    folder = Path(os.environ.get("CVXNORMS_DATA", "")) / "p53"
    if not folder.is_dir():
        return None
    cells = np.loadtxt(folder / "expression.csv.gz", dtype=str, delimiter=",", quotechar='"')
    y, X = cells[1:, 0].astype(float), np.log1p(cells[1:, 1:].astype(float))
    groups = cn.Groups.from_gmt(folder / "pathways.gmt", cells[0, 1:].tolist())
    return Data((X - X.mean(axis=0)) / X.std(axis=0), y - y.mean(), groups)
