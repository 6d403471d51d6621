"""Groups with weights, which may be a CVXPY parameter."""

import copy
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Indices, Shape
from cvxnorms.bridge.atom import make_atom
from cvxnorms.bridge.gauge import Traits
from cvxnorms.cones import SOC
from cvxnorms.groups import Groups
from cvxnorms.inputs import as_array, as_choice, frozen
from cvxnorms.norms.base import Norm


class WeightedGroups(Norm):
    """A norm built on groups of the entries of a vector, or of the rows of a matrix."""

    monotone = True

    def __init__(self, groups: Any, weights: Any = None) -> None:
        self.groups = Groups(groups)
        if (
            isinstance(weights, cp.Expression)
            and weights.is_constant()
            and not weights.parameters()
        ):
            weights = weights.value
        self.has_parameters = isinstance(weights, cp.Expression)
        self._weights: Any = (
            self._as_parameter(weights) if self.has_parameters else self._as_weights(weights)
        )

    @property
    def weights(self) -> Array:
        """One weight for each group; for a parameter, its present value."""
        if not self.has_parameters:
            return self._weights
        if self._weights.value is None:
            raise ValueError("weights is a Parameter without a value. Set its .value first.")
        return self._as_weights(self._weights.value)

    def __call__(self, x: Any) -> cp.Expression:
        if not self.has_parameters:
            return super().__call__(x)
        atom = self.with_weights(np.ones(len(self.groups)))(x)
        return make_atom(atom.norm, atom.cones, atom.args[0], self._weights)

    def check_shape(self, shape: Shape) -> None:
        if len(shape) not in (1, 2):
            raise ValueError(f"x must be a vector or a matrix, got shape {shape}. Reshape it.")
        self.groups.check(shape[0])

    def traits(self, shape: Shape) -> Traits:
        # One constraint holds the cones of each size.
        sizes = int(np.count_nonzero(np.bincount(self.groups.sizes)))
        return Traits(finite=True, cones=self._cones(shape), constraints=sizes)

    def _cones(self, shape: Shape) -> frozenset[int]:
        """An atom needs only this, and the other traits take a pass over the groups."""
        return frozenset({SOC})

    def with_weights(self, *weights: Array) -> Self:
        if not weights:
            return self
        twin = copy.copy(self)
        twin.__dict__.pop("dual", None)
        twin.__dict__.update(has_parameters=False, _weights=self._as_weights(weights[0]))
        return twin

    def _as_weights(self, weights: Any) -> Array:
        groups = self.groups
        if weights is None or isinstance(weights, str):
            as_choice(weights, "weights, unless it is an array,", (None, "sqrt"))
            return frozen(np.sqrt(groups.sizes) if weights else np.ones(len(groups)))
        if hasattr(weights, "iloc") and weights.ndim == 2:  # a table of one column, or one row
            weights = weights.squeeze(axis=int(weights.shape[1] == 1))
        labels = list(weights.keys()) if hasattr(weights, "keys") else None
        if labels is not None and set(labels) == set(groups.names):
            weights = [weights[name] for name in groups.names]
        elif (
            labels is not None
            and (isinstance(weights, dict) or set(labels) & set(groups.names))
            and labels != list(range(len(labels)))
        ):
            raise ValueError(
                f"weights is labelled {labels[:3]}..., but the groups are named "
                f"{list(groups.names[:3])}.... Give one weight for each name, or a plain array."
            )
        array = as_array(weights, "weights")
        if array.size != len(groups) or np.squeeze(array).ndim > 1:
            raise ValueError(
                f"weights must hold one number for each of the {len(groups)} groups, got shape "
                f"{array.shape}. To scale the whole norm, multiply it."
            )
        if (array < 0).any():
            raise ValueError(
                f"weights must not be negative, got {array.min()} for the group "
                f"{groups.names[array.argmin()]!r}. A weight of 0 leaves a group unpenalised."
            )
        return frozen(array.ravel())

    def _as_parameter(self, weights: cp.Expression) -> cp.Expression:
        if not (weights.is_constant() and weights.is_nonneg()):
            raise ValueError(
                f"weights must hold no variable and be known to be non-negative, got {weights}. "
                "Declare it as cp.Parameter(len(groups), nonneg=True)."
            )
        self._as_weights(np.zeros(weights.shape))
        return weights if weights.ndim == 1 else cp.vec(weights, order="F")


def entries(groups: Groups, shape: Shape) -> tuple[Indices, Indices]:
    """The flat index of every entry of every group, group after group, and its group."""
    width = shape[1] if len(shape) == 2 else 1
    flat = np.add.outer(groups.indices * width, np.arange(width)).ravel()
    return flat, np.repeat(groups.owner, width)


def with_heads(owner: Indices, count: int) -> tuple[Indices, Indices, Indices]:
    """Lay out one cone (t_g, entries) to a group: the sizes, the heads' rows, the entries' rows."""
    sizes = np.bincount(owner, minlength=count) + 1
    return sizes, np.cumsum(sizes) - sizes, np.arange(owner.size) + owner + 1
