"""Groups along an axis, with weights, which may be a CVXPY parameter."""

import copy
import math
from collections.abc import Callable
from enum import Enum
from functools import cached_property, wraps
from typing import Any, Self, cast

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

from cvxnorms.arrays import Array, Indices, Mask, Shape
from cvxnorms.bridge.atom import make_atom
from cvxnorms.bridge.gauge import Traits
from cvxnorms.cones import SOC
from cvxnorms.groups import Groups
from cvxnorms.inputs import as_array, as_choice, as_integer, frozen
from cvxnorms.norms.base import Norm
from cvxnorms.norms.equality import attributes
from cvxnorms.norms.groups.layout import Arranged, Layout, as_rows, row_shape
from cvxnorms.solving.names import Grouped


class Default(Enum):
    """An axis that was left out is 0, but a matrix that looks transposed is then refused."""

    AXIS = 0


Axis = int | None | Default


def on_rows[Method: Callable[..., Any]](method: Method) -> Method:
    """For a method of an array or a shape that is written for groups of rows and finite weights."""

    @wraps(method)
    def reduced(self: WeightedGroups, x: Any, *arguments: Any, **keywords: Any) -> Any:
        if arranged := self._arranged(getattr(x, "shape", x)):
            return getattr(arranged, method.__name__)(x, *arguments, **keywords)
        return method(self, x, *arguments, **keywords)

    return cast(Method, reduced)


class WeightedGroups(Norm, Grouped):
    """A norm built on groups of features: the slices of an array along `axis`, or its entries."""

    monotone = True

    # Whether this is the norm inside an `Arranged` one, whose shape has been checked.
    _inner = False

    def __init__(self, groups: Any, weights: Any = None, axis: Axis = Default.AXIS) -> None:
        given = axis is not None and axis is not Default.AXIS
        self._axis = as_integer(axis, "axis") if given else axis
        self.axis = 0 if isinstance(self._axis, Default) else self._axis
        groups, self._mask_shape = _with_flat_masks(groups) if axis is None else (groups, None)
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

    def as_rows(self, x: NDArray[Any]) -> NDArray[Any]:
        """x as a vector or a matrix, whose rows the groups index."""
        return as_rows(x, self.axis)

    def check_shape(self, shape: Shape) -> None:
        if self._inner:
            return
        groups, axis, left_out = self.groups, self.axis, self._axis is Default.AXIS
        if not shape or (left_out and len(shape) > 2):
            raise ValueError(
                f"x must be a vector or a matrix, got shape {shape}. Reshape it, or give the axis "
                "of a larger array."
            )
        if left_out and shape[1:] == (groups.span,) and groups.span < shape[0] != groups.n_features:
            raise ValueError(
                f"x has shape {shape}, and the groups reach {groups.span} features, so x is "
                "probably transposed. Pass axis=1 to group its columns, or axis=0 to group its "
                f"first {groups.span} rows."
            )
        if axis is not None and not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis must be an axis of x, which has shape {shape}, got {axis}.")
        if self._mask_shape not in (None, shape):
            raise ValueError(
                f"x must have the shape of the groups' masks, {self._mask_shape}, got {shape}."
            )
        self._check_features(shape[axis] if axis is not None else math.prod(shape))

    def _check_features(self, count: int) -> None:
        self.groups.check(count)

    def traits(self, shape: Shape) -> Traits:
        # One constraint holds the cones of each size.
        sizes = int(np.count_nonzero(np.bincount(self.groups.sizes)))
        return Traits(finite=not self._forced.size, cones=self._cones(shape), constraints=sizes)

    def _cones(self, shape: Shape) -> frozenset[int]:
        """An atom needs only this, and the other traits take a pass over the groups."""
        return frozenset({SOC})

    def with_weights(self, *weights: Array) -> Self:
        if not weights:
            return self
        twin = copy.copy(self)
        for cache in "dual", "_known":
            twin.__dict__.pop(cache, None)
        twin.__dict__.update(has_parameters=False, _weights=self._as_weights(weights[0]))
        return twin

    def _forced_features(self, infinite: Mask) -> Indices:
        """The features that are 0 when these groups have an infinite weight."""
        raise NotImplementedError

    def _with_forced_zeros(self, x: Array) -> Array:
        if not self._forced.size:
            return x
        layout = Layout(x.shape, self.axis, self._forced)
        return layout.array(layout.rows(x))

    @property
    def _forced(self) -> Indices:
        infinite = self.weights == math.inf
        return self._forced_features(infinite) if infinite.any() else np.zeros(0, np.intp)

    def _arranged(self, shape: Shape) -> Arranged | None:
        """The norm in terms of one on rows with finite weights, unless it is such a norm."""
        if shape not in self._known or self.has_parameters:
            plain = row_shape(shape, self.axis) == shape and self.axis in (0, None, -len(shape))
            self._known[shape] = (
                None
                if plain and np.isfinite(self.weights).all()
                else Arranged(self._on_finite_rows(), Layout(shape, self.axis, self._forced))
            )
        return self._known[shape]

    @cached_property
    def _known(self) -> dict[Shape, Arranged | None]:
        return {}

    def _on_finite_rows(self) -> Self:
        inner, finite = object.__new__(type(self)), np.isfinite(self.weights)
        groups = self.groups if finite.all() else self.groups.take(finite)
        vars(inner).update(attributes(self), groups=groups, _weights=self.weights[finite])
        vars(inner).update(has_parameters=False, axis=0, _axis=0, _inner=True)
        return inner

    def _axis_repr(self) -> str:
        return "" if self._axis is Default.AXIS else f", axis={self._axis}"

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
        array = as_array(weights, "weights", infinite=True)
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


def _with_flat_masks(groups: Any) -> tuple[Any, Shape | None]:
    """The groups with each mask of several dimensions flattened, and the shape of those masks."""
    if not isinstance(groups, dict | list | tuple) and getattr(groups, "ndim", 0) < 3:
        return groups, None
    shapes = set()

    def flattened(group: Any) -> Any:
        nested = isinstance(group, list | tuple) and group and np.iterable(group[0])
        if (nested or getattr(group, "ndim", 0) > 1) and (mask := np.asarray(group)).dtype == bool:
            shapes.add(mask.shape)
            return mask.ravel()
        return group

    if isinstance(groups, dict):
        groups = {name: flattened(group) for name, group in groups.items()}
    else:
        groups = list(map(flattened, groups))
    if len(shapes) > 1:
        raise ValueError(f"The masks in groups must all have the shape of x, got {sorted(shapes)}.")
    return groups, shapes.pop() if shapes else None


def entries(groups: Groups, shape: Shape) -> tuple[Indices, Indices]:
    """The flat index of every entry of every group, group after group, and its group."""
    width = shape[1] if len(shape) == 2 else 1
    flat = np.add.outer(groups.indices * width, np.arange(width)).ravel()
    return flat, np.repeat(groups.owner, width)


def with_heads(owner: Indices, count: int) -> tuple[Indices, Indices, Indices]:
    """Lay out one cone (t_g, entries) to a group: the sizes, the heads' rows, the entries' rows."""
    sizes = np.bincount(owner, minlength=count) + 1
    return sizes, np.cumsum(sizes) - sizes, np.arange(owner.size) + owner + 1
