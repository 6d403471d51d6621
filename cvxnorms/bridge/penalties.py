"""Read an objective as loss + parameter · penalty."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import NormAtom, SquaredNormAtom, make_atom

_SUMS = cp.AddExpression, internals.NegExpression, internals.Sum, *internals.REARRANGING
_PRODUCTS = cp.multiply, internals.MulExpression, internals.DivExpression


def split_objective(
    problem: cp.Problem, parameter: cp.Parameter
) -> tuple[cp.Expression, cp.Expression]:
    """The loss and the penalty, as an objective to minimise."""
    if parameter.size != 1:
        raise ValueError(f"parameter must be one number, got shape {parameter.shape}.")
    for constraint in problem.constraints:
        if _holds(constraint, parameter):
            raise ValueError(
                f"parameter must multiply norms in the objective, but {parameter} is in the "
                f"constraint {constraint}. For a path over it, pass the values."
            )
    objective = problem.objective.expr
    maximised = isinstance(problem.objective, cp.Maximize)
    loss, penalty = _split(-objective if maximised else objective, parameter)
    if not (penalty.variables() and penalty.is_convex() and penalty.is_nonneg()):
        raise ValueError(
            f"parameter must multiply only norms, but {parameter} multiplies {penalty}. "
            "Write the objective as loss + parameter * norms."
        )
    return cp.Constant(0.0) if loss is None else loss, penalty


def _split(node: Any, parameter: cp.Parameter) -> tuple[Any, Any]:
    """(a, b) with node = a + parameter·b. None stands for 0."""
    if node is parameter:
        return None, cp.Constant(np.ones(node.shape))
    holders = [i for i, argument in enumerate(node.args) if _holds(argument, parameter)]
    if not _holds(node, parameter):
        return node, None
    if type(node) in _SUMS:
        a, b = zip(*(_split(argument, parameter) for argument in node.args), strict=True)
        return _sum_of(node, a), _sum_of(node, b)
    is_norm = isinstance(node, NormAtom) and not isinstance(node, SquaredNormAtom)
    divides = type(node) is internals.DivExpression and holders == [1]
    if len(holders) == 1 and (is_norm or type(node) in _PRODUCTS) and not divides:
        (i,) = holders
        parts = _split(node.args[i], parameter)
        # A norm is homogeneous in its argument and in its weights, but not additive.
        if not is_norm or parts[0] is None:
            return _in_place_of(node, i, parts)
    raise ValueError(
        f"parameter must enter the objective only as a factor of norms, but {parameter} is in "
        f"{node}. Write the objective as loss + parameter * norms."
    )


def _sum_of(node: Any, parts: tuple[Any, ...]) -> Any:
    if all(part is None for part in parts):
        return None
    zeros = (cp.Constant(np.zeros(argument.shape)) for argument in node.args)
    return node.copy([z if p is None else p for p, z in zip(parts, zeros, strict=True)])


def _holds(node: Any, parameter: cp.Parameter) -> bool:
    return any(parameter is other for other in node.parameters())


def split_penalty(penalty: Any) -> tuple[Any, Any]:
    """The terms that are not squares, and norms with the same zeros as those that are.

    Higher powers and Huber's function count as squares: all have no slope at 0. None stands for 0.
    """
    kind, arguments = type(penalty), penalty.args
    if penalty.is_constant():
        return penalty, None
    if isinstance(penalty, SquaredNormAtom):
        return None, make_atom(penalty.norm, penalty.cones, arguments[0])
    if (kind in internals.POWERS and penalty.p.value > 1) or kind is internals.Huber:
        return None, arguments[0] if arguments[0].is_nonneg() else cp.abs(arguments[0])
    if kind is internals.QuadOverLin and penalty.size == 1 and arguments[1].is_constant():
        return None, cp.reshape(cp.sum(cp.abs(arguments[0])), penalty.shape, order="C")
    if kind in _SUMS:
        kinked, roots = zip(*map(split_penalty, arguments), strict=True)
        return _sum_of(penalty, kinked), _sum_of(penalty, roots)
    if kind in _PRODUCTS:
        i = int(arguments[0].is_constant())
        return _in_place_of(penalty, i, split_penalty(arguments[i]))
    return penalty, None


def _in_place_of(node: Any, i: int, parts: tuple[Any, Any]) -> tuple[Any, Any]:
    """The node with each part as its argument i."""
    a, b = (p if p is None else node.copy([*node.args[:i], p, *node.args[i + 1 :]]) for p in parts)
    return a, b
