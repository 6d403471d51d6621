"""Calls from one member of a norm to a subclass's own version of another."""

from contextvars import ContextVar
from typing import Any

from cvxnorms.arrays import Array

# An override may itself be written with members that depend on it, such as a prox with the dual's
# projection. While it runs, those members use the inherited version.
_running: ContextVar[frozenset[tuple[int, str]]] = ContextVar("running", default=frozenset())


def is_running(norm: object, member: str) -> bool:
    return (id(norm), member) in _running.get()


def call_override(norm: object, member: str, x: Array, *arguments: float) -> Any:
    """norm.member(x, *arguments), on a copy of x."""
    token = _running.set(_running.get() | {(id(norm), member)})
    try:
        return getattr(norm, member)(x.copy(), *arguments)
    finally:
        _running.reset(token)
