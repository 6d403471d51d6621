"""Lower bounds while blocks are still left out.

If ρ bounds the dual norm of u, then ⟨u, ·⟩/ρ is a minorant of the norm. Here ρ is a term's
multiplier plus its excess.
"""

import math

from cvxnorms.budget import Budget
from cvxnorms.conic.certify import Goal, solutions
from cvxnorms.conic.program import Program
from cvxnorms.conic.solvers import OPTIMAL
from cvxnorms.solving.terms import Reading, Term, minorant, splice


def relaxed_bound(
    outer: Program,
    terms: list[Term],
    readings: list[Reading],
    excesses: list[float],
    budget: Budget,
    solver: str | None,
) -> float:
    """The optimum with each block norm replaced by its minorant, for any problem."""
    forms = [
        term.form
        if term.blocks is None or term.polar
        else minorant(reading.u / (reading.multiplier + excess or math.inf))
        for term, reading, excess in zip(terms, readings, excesses, strict=True)
    ]
    program = splice(outer, [term.slot for term in terms], forms)
    found = solutions(program, budget, Goal(1e-8, solver))
    return max((s.verdict.lower for s in found if s.status == OPTIMAL), default=-math.inf)
