"""Check a prox, a solver or a norm of your own against certified answers."""

from cvxnorms.verify.exporting import export
from cvxnorms.verify.functions import (
    check_oracle,
    check_projection,
    check_prox,
    check_subgradient,
    check_value,
)
from cvxnorms.verify.laws import LAWS, NotApplicable, check_norm
from cvxnorms.verify.planting import Planted, planted
from cvxnorms.verify.reports import IteratesReport, NormReport, Report, SolutionReport
from cvxnorms.verify.solutions import check_iterates, check_solution

__all__ = [
    "LAWS",
    "IteratesReport",
    "NormReport",
    "NotApplicable",
    "Planted",
    "Report",
    "SolutionReport",
    "check_iterates",
    "check_norm",
    "check_oracle",
    "check_projection",
    "check_prox",
    "check_solution",
    "check_subgradient",
    "check_value",
    "export",
    "planted",
]
