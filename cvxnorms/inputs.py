"""Turn what users pass into clean numbers, or say what is wrong with it."""

import math
import operator
from collections.abc import Collection
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from cvxnorms.arrays import Array, Shape


def as_array(value: Any, name: str, infinite: bool = False) -> Array:
    """A float64 array, finite unless `infinite`. Never write to it: it may be `value` itself."""
    if sp.issparse(value):
        value = value.toarray()
    elif isinstance(value, list | tuple) and value and sp.issparse(value[0]):
        value = [as_array(part, name) for part in value]
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill or remove them.")
    rule = f"{name} must be a rectangular array of real numbers, got {type(value).__name__}"
    if isinstance(value, cp.Expression):
        raise TypeError(f"{rule}. Pass the expression's .value.")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufO":
            array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{rule}.") from error
    if array.dtype != np.float64:
        raise TypeError(f"{rule} of {array.dtype}.")
    if math.isfinite(np.vdot(array, array)):
        return array
    if (wrong := np.isnan(array) if infinite else ~np.isfinite(array)).any():
        where = np.argwhere(np.atleast_1d(wrong))[0].tolist()
        found = np.atleast_1d(array)[tuple(where)]
        place = f" at {where}" if array.ndim else ""
        rule = "finite or inf" if infinite else "finite"
        raise ValueError(f"{name} must be {rule}, got {found}{place}. Remove or replace it.")
    return array


def is_complex(value: Any) -> bool:
    """Whether `value` is an array, or could be made one, of a complex type."""
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype.kind == "c"
    try:
        return not isinstance(value, cp.Expression) and np.iscomplexobj(value)
    except TypeError, ValueError:  # `as_array` says what is wrong with it
        return False


def as_complex(value: Any, name: str) -> NDArray[np.complex128]:
    """A finite complex128 array, under the rules of `as_array`."""
    array = np.asanyarray(value.toarray() if sp.issparse(value) else value, dtype=np.complex128)
    as_array(np.abs(array), name)
    return np.asarray(array)


def is_single(value: Any) -> bool:
    """Whether `value` was rounded to single precision, which is worth `SINGLE_ROUNDING`."""
    return bool(np.all(getattr(value, "dtypes", getattr(value, "dtype", None)) == np.float32))


def same_up_to_ones(shape: Shape, other: Shape) -> bool:
    """Whether two shapes differ only as a vector does from a column."""
    return [n for n in shape if n != 1] == [n for n in other if n != 1]


def as_expression(value: Any, name: str) -> cp.Expression:
    """A non-empty CVXPY expression."""
    if not isinstance(value, cp.Expression):
        value = cp.Constant((as_complex if is_complex(value) else as_array)(value, name))
    if not value.size:
        raise ValueError(f"{name} must not be empty, got shape {value.shape}.")
    for constant in value.constants():
        data = constant.value
        as_array(np.abs(data.data if sp.issparse(data) else data), f"{name}'s constant")
    return value


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only copy, for an immutable object to keep."""
    array = np.array(array)
    array.flags.writeable = False
    return array


def as_integer(value: Any, name: str) -> int:
    """An integer, and no bool."""
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    return operator.index(value)


def as_count(value: Any, name: str, least: int = 1) -> int:
    """An integer that is at least `least`."""
    count = as_integer(value, name)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, got {count}.")
    return count


def as_nonnegative(value: Any, name: str) -> float:
    """A finite number that is not negative."""
    if isinstance(value, float) and 0 <= value < math.inf:
        return float(value)
    array = as_array(value, name)
    if array.size != 1:
        raise ValueError(f"{name} must be one number, got shape {array.shape}.")
    if array.item() < 0:
        raise ValueError(f"{name} must not be negative, got {array.item()}.")
    return float(array.item())


def as_shape(value: Any) -> Shape:
    """A shape, from one size or several."""
    return tuple(as_count(size, "each size in shape") for size in np.atleast_1d(value).tolist())


def as_choice[T](value: T, name: str, options: Collection[T]) -> T:
    """One of `options`."""
    if np.ndim(np.asarray(value, dtype=object)) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")
    return value
