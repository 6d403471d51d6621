"""An upper bound from the user's own expressions, at the values that the variables hold."""

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import NormAtom, SquaredNormAtom
from cvxnorms.bridge.trees import nodes, rewritten
from cvxnorms.budget import Budget
from cvxnorms.tolerances import NOISE


def objective_if_feasible(problem: cp.Problem, budget: Budget) -> float:
    """At least the objective, as one to minimise; +∞ unless every constraint holds exactly.

    By the DCP rules, a norm's upper bound in its place errs on the safe side everywhere.
    """

    def bounded(node: Any, _: Any) -> Any:
        if not isinstance(node, NormAtom):
            return node
        x = node.present_arguments()[0]
        upper = node.present_norm().bounds(x, budget.search_remaining).upper
        return cp.Constant(upper**2 if isinstance(node, SquaredNormAtom) else upper)

    # Evaluating one of these takes a solve of CVXPY's own, or forgives a violation.
    if any(not isinstance(node, _PLAIN) or isinstance(node, _SOLVED) for node in nodes(problem)):
        return math.inf
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            plain = rewritten(problem, bounded)
        except ValueError:  # an argument that is not finite
            return math.inf
        sides = [plain.objective.expr, *(side for c in plain.constraints for side in c.args)]
        limits = [*plain.constraints, *(c for side in sides for c in side.domain)]
        if not all(map(_holds, limits)):
            return math.inf
        value = float(np.real(plain.objective.value))
    value = -value if isinstance(problem.objective, cp.Maximize) else value
    return value + NOISE * abs(value) if math.isfinite(value) else math.inf


def _holds(constraint: cp.Constraint) -> bool:
    try:
        with np.errstate(under="raise"):  # or exp(−800) would be at most 0
            return bool(np.all(constraint.residual == 0))
    except FloatingPointError:
        return False


_PLAIN = (
    *(cp.Problem, cp.Minimize, cp.Maximize, cp.Constant, cp.Variable, cp.Parameter),
    *(internals.Atom, cp.constraints.Equality, cp.constraints.Inequality),
)
_SOLVED = internals.SuppFuncAtom, internals.Perspective
