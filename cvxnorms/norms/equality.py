"""Equality of objects by the attributes that they were built with."""

from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp


def attributes(instance: object) -> dict[str, Any]:
    """The attributes in the instance's dict and slots, without those of a `cached_property`."""
    state: Any = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else (state,)
    return {
        name: value
        for part in parts
        for name, value in (part or {}).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def attribute_hash(instance: object) -> int:
    """A hash of the type and the public numbers. A private one may be a cache that is set later."""
    items = attributes(instance).items()
    numbers = {(name, v) for name, v in items if isinstance(v, Real) and not name.startswith("_")}
    return hash((type(instance), frozenset(numbers)))


def same(a: Any, b: Any) -> bool:
    """Whether two values are known to be equal. A CVXPY expression equals only itself."""
    if a is b:
        return True
    if isinstance(a, Real) and isinstance(b, Real):
        return bool(a == b)
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return same(a.tolist(), b.tolist()) if a.dtype == object else bool(np.array_equal(a, b))
    if sp.issparse(a):
        return a.shape == b.shape and not (a != b).nnz
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b, strict=True))
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    try:
        return (a == b) is True
    except ValueError:  # a type that compares entry by entry, on unlike shapes or labels
        return False
