"""CVXPY's affine expressions as linear maps, without compiling them. Entries are in row order."""

from itertools import accumulate
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Indices, Shape
from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.linear import Chain, LinearMap, Product, Put, Scale, Take


class Unrecognised(Exception):
    """The expression is not of a form that is read here."""


def stacked(variables: list[cp.Variable]) -> tuple[dict[int, int], int]:
    """Where each variable starts, by its id, in one vector of them all; and that vector's size."""
    *starts, size = accumulate((variable.size for variable in variables), initial=0)
    return {variable.id: start for variable, start in zip(variables, starts, strict=True)}, size


def affine_map(node: Any, starts: dict[int, int], size: int) -> tuple[LinearMap, Array]:
    """The map and the offset, on one vector of `size` in which each variable has its start."""
    if node.is_constant():
        return LinearMap((), (node.size, size)), constant(node).ravel()
    if isinstance(node, cp.Variable):
        whole = LinearMap(((),), (size, size))
        picks = Take(starts[node.id] + np.arange(node.size), size)
        return whole.then(picks, size=node.size), np.zeros(node.size)
    chains: list[Chain] = []
    offset = np.zeros(node.size)
    for argument, steps in linear_steps(node):
        inner, inner_offset = affine_map(argument, starts, size)
        chains += inner.then(*steps, size=node.size).chains
        if inner_offset.any():
            offset += LinearMap((steps,), (node.size, argument.size)).apply(inner_offset)
    return LinearMap(tuple(chains), (node.size, size)), offset


def linear_steps(node: Any) -> list[tuple[Any, Chain]]:
    """For an atom that is linear in some arguments: each of those, and the steps from it."""
    kind, arguments = type(node), node.args
    if kind is cp.AddExpression:
        return [(a, _broadcast(a.shape, node.shape)) for a in arguments]
    if kind is internals.NegExpression:
        return [(arguments[0], (Scale(-1.0),))]
    if kind is internals.Sum:
        shape = np.sum(np.empty(arguments[0].shape, bool), node.axis, keepdims=True).shape
        return [(arguments[0], (Put(_numbers(shape, arguments[0].shape), node.size),))]
    if kind in internals.REARRANGING:
        return _rearranged(node)
    if kind is cp.multiply or kind is internals.DivExpression:
        varying, fixed = arguments if arguments[1].is_constant() else arguments[::-1]
        factors = constant(fixed) if kind is cp.multiply else 1 / constant(fixed)
        factors = (
            factors.item() if factors.size == 1 else np.broadcast_to(factors, node.shape).ravel()
        )
        return [(varying, (*_broadcast(varying.shape, node.shape), Scale(factors)))]
    if kind is internals.MulExpression and all(1 <= a.ndim <= 2 for a in arguments):
        return [_matrix_product(*arguments)]
    raise Unrecognised


def constant(node: Any, dense: bool = True) -> Any:
    """A norm of a constant is left to the conic route, which certifies its value."""
    if not node.is_constant() or node.is_complex() or (node.args and atoms_in(node)):
        raise Unrecognised
    value = node.value
    if sp.issparse(value):
        return value.toarray() if dense else sp.csc_array(value, dtype=float)
    return np.reshape(np.asarray(value, dtype=float), node.shape)


def are_same(first: Any, second: Any) -> bool:
    """Whether two expressions are written alike, on the same variables and equal constants."""
    if first is second:
        return True
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    if isinstance(first, cp.Constant):
        a, b = constant(first, dense=False), constant(second, dense=False)
        return sp.issparse(a) == sp.issparse(b) and not (a != b).sum()
    if not first.args or len(first.args) != len(second.args):
        return False
    if not all(map(are_same, first.args, second.args, strict=True)):
        return False
    if type(first) in internals.REARRANGING:
        return np.array_equal(_sources(first), _sources(second))
    return first.get_data() == second.get_data()


def _matrix_product(left: Any, right: Any) -> tuple[Any, Chain]:
    if left.is_constant():
        matrix = constant(left, dense=False)
        return right, (Product(matrix.reshape(-1, left.shape[-1]), right.size // right.shape[0]),)
    # V @ M is the transpose of Mᵀ @ Vᵀ.
    matrix, height = constant(right, dense=False), left.size // left.shape[-1]
    matrix = matrix.reshape(right.shape[0], -1).T
    steps = (
        _transposing(height, left.shape[-1]),
        Product(sp.csc_array(matrix) if sp.issparse(matrix) else matrix, height),
    )
    return left, (*steps, _transposing(matrix.shape[0], height))


def _transposing(rows: int, columns: int) -> Take:
    return Take(np.arange(rows * columns).reshape(rows, columns).T.ravel(), rows * columns)


def _numbers(shape: Shape, target: Shape) -> Indices:
    return np.broadcast_to(np.arange(np.prod(shape, dtype=int)).reshape(shape), target).ravel()


def _broadcast(shape: Shape, target: Shape) -> Chain:
    return (
        () if shape == target else (Take(_numbers(shape, target), int(np.prod(shape, dtype=int))),)
    )


def _sources(node: Any) -> Indices:
    """For each entry of an atom that only moves entries about: its number among its arguments'."""
    ends = np.cumsum([argument.size for argument in node.args])
    numbered = [
        np.arange(end - a.size, end, dtype=float).reshape(a.shape)
        for a, end in zip(node.args, ends, strict=True)
    ]
    return np.asarray(node.numeric(numbered)).reshape(node.shape).ravel().astype(np.intp)


def _rearranged(node: Any) -> list[tuple[Any, Chain]]:
    sources, first = _sources(node), 0
    found: list[tuple[Any, Chain]] = []
    for argument in node.args:
        places = np.flatnonzero((sources >= first) & (sources < first + argument.size))
        found.append(
            (argument, (Take(sources[places] - first, argument.size), Put(places, node.size)))
        )
        first += argument.size
    return found
