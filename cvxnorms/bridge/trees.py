"""Walking and rebuilding the trees of CVXPY's expressions, constraints and problems."""

import uuid
from collections.abc import Callable, Iterator
from typing import Any, Self

import cvxpy as cp


class Tag:
    """A number that no other object has, in any process. Pickling keeps it; a copy gets its own.

    CVXPY's own ids will not do: every process counts them from 1.
    """

    def __init__(self) -> None:
        self.number = uuid.uuid4().int

    def __deepcopy__(self, _: Any) -> Self:
        return type(self)()


def identity(expression: cp.Expression) -> int:
    """The number of the expression's tag, which it is given on the first call."""
    return vars(expression).setdefault("_cvxnorms_tag", Tag()).number


def nodes(root: Any) -> Iterator[Any]:
    """Every node of a tree, each before its arguments."""
    stack = [root]
    while stack:
        node = stack.pop()
        if not isinstance(node, list):
            yield node
        stack += reversed(_children(node))


def rewritten(root: Any, rule: Callable[[Any, Any], Any]) -> Any:
    """The tree with `rule(node, original)` in place of each node, from the leaves up.

    `node` is `original` with its arguments rewritten. What does not change is not copied.
    """
    done: dict[int, Any] = {}

    def visit(original: Any) -> Any:
        if id(original) not in done:
            old = _children(original)
            new = list(map(visit, old))
            same = all(a is b for a, b in zip(new, old, strict=True))
            done[id(original)] = rule(original if same else _rebuilt(original, new), original)
        return done[id(original)]

    return visit(root)


def _children(node: Any) -> list[Any]:
    return node if isinstance(node, list) else node.args


def _rebuilt(node: Any, children: list[Any]) -> Any:
    if isinstance(node, list):
        return children
    if isinstance(node, cp.Problem):
        return cp.Problem(*children)
    return node.copy(children)
