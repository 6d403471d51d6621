"""Every name that cvxnorms takes from outside CVXPY's public interface."""

import operator
from typing import Any

import cvxpy

try:
    from cvxpy.atoms import EXP_ATOMS, NONNEG_ATOMS, POWCONE_ATOMS, PSD_ATOMS, SOC_ATOMS
    from cvxpy.atoms.affine.affine_atom import AffAtom
    from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
    from cvxpy.atoms.affine.broadcast_to import broadcast_to
    from cvxpy.atoms.affine.concatenate import Concatenate
    from cvxpy.atoms.affine.hstack import Hstack
    from cvxpy.atoms.affine.index import index, special_index
    from cvxpy.atoms.affine.promote import Promote
    from cvxpy.atoms.affine.reshape import reshape
    from cvxpy.atoms.affine.sum import Sum
    from cvxpy.atoms.affine.transpose import transpose
    from cvxpy.atoms.affine.unary_operators import NegExpression
    from cvxpy.atoms.affine.vstack import Vstack
    from cvxpy.atoms.affine.wraps import nsd_wrap
    from cvxpy.atoms.atom import Atom
    from cvxpy.atoms.elementwise.huber import HuberAtom as Huber
    from cvxpy.atoms.elementwise.power import Power, PowerApprox
    from cvxpy.atoms.geo_mean import GeoMean
    from cvxpy.atoms.perspective import PerspectiveAtom as Perspective
    from cvxpy.atoms.pnorm import Pnorm, PnormApprox
    from cvxpy.atoms.quad_form import QuadForm, decomp_quad
    from cvxpy.atoms.quad_over_lin import quad_over_lin as QuadOverLin
    from cvxpy.atoms.suppfunc import SuppFuncAtom
    from cvxpy.constraints.psd import SvecPSD
    from cvxpy.problems.problem import SolverStats
    from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
    from cvxpy.reductions.dcp2cone.canonicalizers.perspective_canon import perspective_canon
    from cvxpy.reductions.dcp2cone.canonicalizers.quad import QUAD_CANON_METHODS
    from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone
    from cvxpy.reductions.solution import Solution
    from cvxpy.settings import OFFSET, PARAM_PROB, SOLVE_TIME
    from cvxpy.utilities.psd_utils import TriangleKind

    canonicalize_tree = Dcp2Cone.canonicalize_tree
    _clear_solution = cvxpy.Problem._clear_solution
    _results = operator.attrgetter(
        "_status", "_value", "_solution", "_solver_stats", "_solver_cache"
    )
    _results(cvxpy.Problem(cvxpy.Minimize(0)))
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"cvxnorms relies on an internal that CVXPY {cvxpy.__version__} lacks ({error}). "
        "Upgrade cvxnorms, or install a CVXPY that it is tested with: 'cvxpy>=1.10,<1.11'."
    ) from error

POWERS, PNORMS = (Power, PowerApprox), (Pnorm, PnormApprox)
# The atoms that only move entries about.
REARRANGING = (
    *(index, special_index, reshape, transpose, Promote, broadcast_to),
    *(Hstack, Vstack, Concatenate),
)


def clear_solution(problem: cvxpy.Problem) -> None:
    """Forget the last solve, and the derivative that `backward` would read."""
    _clear_solution(problem)
    problem._solver_stats = None
    problem._solver_cache.pop(cvxpy.DIFFCP, None)


def set_solution(
    problem: cvxpy.Problem,
    status: str,
    value: float,
    primal: dict[int, Any],
    dual: dict[int, Any],
    seconds: float,
) -> None:
    """Record a solve. `primal` and `dual` hold values by the ids of variables and constraints."""
    clear_solution(problem)
    for variable in problem.variables() if primal else []:
        variable.save_value(primal[variable.id])
    for constraint in problem.constraints:
        if constraint.id in dual:
            constraint.save_dual_value(dual[constraint.id])
    if not primal and problem.variables() and status in cvxpy.settings.SOLUTION_PRESENT:
        status = cvxpy.SOLVER_ERROR  # to CVXPY, even "user_limit" promises a point
    statistics = {SOLVE_TIME: seconds}
    problem._solver_stats = SolverStats.from_dict(statistics, "cvxnorms")
    problem._solution = Solution(status, value, primal, dual, statistics)
    problem._status, problem._value = status, value


def support_function(atom: SuppFuncAtom) -> Any:
    """The `cp.suppfunc` that made the atom."""
    return atom._parent


__all__ = [
    "CANON_METHODS",
    "EXP_ATOMS",
    "NONNEG_ATOMS",
    "OFFSET",
    "PARAM_PROB",
    "POWCONE_ATOMS",
    "PSD_ATOMS",
    "QUAD_CANON_METHODS",
    "SOC_ATOMS",
    "AffAtom",
    "Atom",
    "Dcp2Cone",
    "DivExpression",
    "GeoMean",
    "Huber",
    "MulExpression",
    "NegExpression",
    "Perspective",
    "Promote",
    "QuadForm",
    "QuadOverLin",
    "Sum",
    "SuppFuncAtom",
    "SvecPSD",
    "TriangleKind",
    "canonicalize_tree",
    "clear_solution",
    "decomp_quad",
    "nsd_wrap",
    "perspective_canon",
    "set_solution",
    "support_function",
]
