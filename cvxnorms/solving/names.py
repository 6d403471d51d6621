"""The names that a solution takes from the groups of its norms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Shape, inf_norm
from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.groups import Groups
from cvxnorms.results import Decomposition
from cvxnorms.solving.blocks import Blocks
from cvxnorms.tolerances import NEGLIGIBLE

# For each axis of an array, a label for each position along it.
Labels = list[Sequence[Hashable]]

_ENTRYWISE = cp.AddExpression, cp.multiply, cp.abs, internals.NegExpression, internals.DivExpression


class Grouped(ABC):
    """A norm on the ℓ_p lengths of groups, which index its `axis`, or with None its entries."""

    groups: Groups
    axis: int | None
    p: float = 2

    @property
    @abstractmethod
    def weights(self) -> Array: ...

    @abstractmethod
    def make_blocks(self, shape: Shape) -> Blocks | None: ...


def active_groups(
    norm: Grouped, x: Array, decompose: Callable[[], Decomposition]
) -> tuple[Hashable, ...]:
    """The non-zero groups, by falling share of the norm."""
    groups, weights = norm.groups, norm.weights
    if groups.disjoint or norm.make_blocks(x.shape) is None:
        lengths = _lengths(norm, x, inf_norm(x))
        used = np.flatnonzero(lengths)
        order = np.lexsort((-lengths[used], -weights[used] * lengths[used]))
        return groups.take(used[order]).names
    # A latent group is 0 when its piece is, whatever other groups put on its features.
    terms = decompose()
    kept = terms.weights > NEGLIGIBLE * terms.weights.sum()
    free = (weights == 0) & (_lengths(norm, terms.remainder, inf_norm(x)) > 0)
    return (terms.names or ())[: kept.sum()] + groups.take(free).names


def _lengths(norm: Grouped, x: Array, scale: float) -> Array:
    """The length of x on each group, over `scale`, without the entries that are rounding error."""
    axis, groups, sizes = norm.axis, norm.groups, np.abs(x) / (scale or 1)
    sizes = np.where(sizes > NEGLIGIBLE, sizes, 0)
    rows = sizes.ravel() if axis is None else np.moveaxis(sizes, axis, 0)
    combine = np.maximum if norm.p == np.inf else np.hypot
    features = combine.reduce(rows.reshape(len(rows), -1), axis=1)
    return combine.reduceat(features[groups.indices], groups.indptr[:-1])


def axis_labels(problem: cp.Problem, variable: cp.Variable) -> Labels:
    """Positions, but feature names along an axis that some norm groups by name."""
    labels: Labels = [range(n) for n in variable.shape]
    for atom in reversed(atoms_in(problem)):
        norm = atom.present_norm()
        if isinstance(norm, Grouped) and norm.groups.features and _follows(atom.args[0], variable):
            if norm.axis is None:
                labels = [norm.groups.features]
            elif len(labels) == variable.ndim:
                labels[norm.axis] = norm.groups.features
    return labels


def _follows(node: Any, variable: cp.Variable) -> bool:
    """Whether each entry of the node reads the same entry of the variable, as in w − w0."""
    entrywise = type(node) in _ENTRYWISE and node.shape == variable.shape
    return node is variable or (entrywise and any(_follows(a, variable) for a in node.args))
