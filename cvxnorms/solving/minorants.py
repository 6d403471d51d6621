"""Lower bounds while blocks are still left out.

If ρ bounds the dual norm of u, then ⟨u, ·⟩/ρ is a minorant of the norm. Here ρ is a term's
multiplier plus its excess.
"""

import math

from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import OPTIMAL, Goal
from cvxnorms.conic.proposals import solutions
from cvxnorms.program import Program
from cvxnorms.solving.working_set import PrimalDual, Term, minorant, splice


def relaxed_bound(
    outer: Program,
    terms: list[Term],
    primal_duals: list[PrimalDual],
    violations: list[float],
    budget: Budget,
    solver: str | None,
) -> float:
    """The optimum with each block norm replaced by its minorant, for any problem."""
    forms = [
        term.form
        if term.blocks is None or term.polar
        else minorant(reading.u / (reading.multiplier + excess or math.inf))
        for term, reading, excess in zip(terms, primal_duals, violations, strict=True)
    ]
    program = splice(outer, [term.epigraph for term in terms], forms)
    found = solutions(program, budget, Goal(1e-8, solver))
    return max((s.verdict.lower for s in found if s.status == OPTIMAL), default=-math.inf)
