"""The proxes of other libraries, as sides. Each is imported and set up before the clock starts."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.timing import Side
from cvxnorms.arrays import Array, Indices


def copt(name: str, arguments: tuple[Any, ...], v: Array, t: float) -> Side:
    return _side("copt." + name, arguments, lambda operator: operator.prox(v.ravel(), t))


def pyproximal(name: str, arguments: tuple[Any, ...], v: Array, t: float) -> Side:
    return _side("pyproximal." + name, arguments, lambda operator: operator.prox(v.ravel(), t))


def modopt(name: str, arguments: tuple[Any, ...], v: Array) -> Side:
    return _side("modopt.opt.proximity." + name, arguments, lambda operator: operator.op(v))


def _side(path: str, arguments: tuple[Any, ...], call: Callable[[Any], Array]) -> Side:
    module, _, name = path.rpartition(".")
    return Side(
        path.split(".")[0], call, lambda: (getattr(import_module(module), name)(*arguments),)
    )


def spams(function: str, v: Array, *structure: Any, **options: Any) -> Side:
    columns = np.asfortranarray(v.reshape(len(v), -1))
    return Side(
        "SPAMS",
        lambda call: call(columns, *structure, numThreads=1, **options),
        lambda: (getattr(import_module("spams"), function),),
    )


def spams_partition(v: Array, t: float, groups: Sequence[Indices], p: str) -> Side:
    """For consecutive groups; p is "l2" or "linf"."""
    labels = np.repeat(np.arange(1, len(groups) + 1, dtype=np.int32), [len(g) for g in groups])
    return spams("proximalFlat", v, lambda1=t, regul=f"group-lasso-{p}", groups=labels)


def spams_tree(v: Array, t: float, parents: Indices, p: str) -> Side:
    """For a tree numbered depth first."""
    n = parents.size
    tree = {
        "eta_g": np.ones(n),
        "groups": _pattern(np.arange(1, n), parents[1:], (n, n)),
        "own_variables": np.arange(n, dtype=np.int32),
        "N_own_variables": np.ones(n, dtype=np.int32),
    }
    return spams("proximalTree", v, tree, lambda1=t, regul=f"tree-{p}")


def spams_overlapping(v: Array, t: float, groups: Sequence[Indices]) -> Side:
    """For p = inf, by network flow."""
    count = len(groups)
    owners = np.repeat(np.arange(count), [len(g) for g in groups])
    graph = {
        "eta_g": np.ones(count),
        "groups": sp.csc_matrix((count, count), dtype=bool),
        "groups_var": _pattern(np.concatenate(groups), owners, (v.size, count)),
    }
    return spams("proximalGraph", v, graph, lambda1=t, regul="graph")


def _pattern(rows: Indices, columns: Indices, shape: tuple[int, int]) -> sp.csc_matrix:
    return sp.csc_matrix((np.ones(rows.size, dtype=bool), (rows, columns)), shape=shape)
