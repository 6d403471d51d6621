"""Leave an outcome on the user's problem, and describe it in a certificate."""

import math
import warnings
from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, inf_norm
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.bridge.evaluation import objective_if_feasible
from cvxnorms.bridge.recognition import Recognised
from cvxnorms.bridge.trees import identity
from cvxnorms.budget import Budget
from cvxnorms.conic.candidate import INFEASIBLE, OPTIMAL, UNBOUNDED
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.solving.certificate import Certificate, Evaluation
from cvxnorms.solving.outcome import FAILED, INACCURATE, USER_LIMIT, Round
from cvxnorms.solving.routes import Solved
from cvxnorms.tolerances import ESTIMATE_GAP, NEGLIGIBLE


def conclude(problem: cp.Problem, solved: Solved, budget: Budget) -> Certificate:
    form, outcome = solved
    status, candidate = outcome.status, outcome.candidate
    if status == FAILED and not (candidate and candidate.usable):
        raise AccuracyError(
            "No solver found a point that meets the constraints, or a ray that proves there is "
            "none. The problem may be infeasible, or unbounded, by no more than rounding."
        )
    status = INACCURATE if status == FAILED else status
    value, x, z = candidate.verdict.value if candidate else math.inf, None, None
    if candidate and candidate.status != UNBOUNDED:
        x, z = candidate.point.x if candidate.status == OPTIMAL else None, candidate.point.z
    tight = candidate and candidate.polished and outcome.upper < math.inf
    if status in (INACCURATE, USER_LIMIT) and not tight:
        value, x = _evaluated(problem, solved, budget.grace_period())
    value *= -1 if isinstance(problem.objective, cp.Maximize) else 1
    seconds = outcome.history[-1].seconds if outcome.history else 0.0
    form.unpack(status, value, x, None if x is None and status != INFEASIBLE else z, seconds)

    _, lower, upper, _ = signed(problem, Round(0, outcome.lower, outcome.upper, 0))
    certificate = Certificate(
        status,
        value,
        lower,
        upper,
        float(outcome.gap),
        float(candidate.verdict.residual) if candidate else math.inf,
        tuple(signed(problem, entry) for entry in outcome.history),
        solved.route,
        outcome.gap_of_gain,
        tuple(_evaluations(problem, solved)) if outcome.primal_duals and x is not None else (),
    )
    if status in (INACCURATE, USER_LIMIT):
        remedy = (
            "Raise time_limit" if status == USER_LIMIT else "Check the conditioning, or raise tol"
        )
        message = f"The solve ended {status}, with the optimum in [{lower:.9g}, {upper:.9g}]."
        if (share := outcome.gap_of_gain) is not None:
            message += f" That gap is {share:.2g} of what there was to gain over 0."
        warnings.warn(f"{message} {remedy}.", AccuracyWarning, stacklevel=3)
    return certificate


def signed(problem: cp.Problem, entry: Round) -> Round:
    """With the bounds on the problem's own objective, which may be maximised."""
    lower, upper = float(entry.lower), float(entry.upper)
    if isinstance(problem.objective, cp.Maximize):
        lower, upper = -upper, -lower
    return entry._replace(lower=lower, upper=upper)


def _evaluated(problem: cp.Problem, solved: Solved, budget: Budget) -> tuple[float, Array | None]:
    """The value and the point to return, where the judge could say little of the solver's.

    That point may be poor only in the variables that CVXPY added, so the objective is evaluated
    there too, and at 0 if the point is no answer. The outcome is brought up to date.
    """
    form, outcome = solved
    candidate = outcome.candidate
    usable = candidate is not None and candidate.usable
    points = ([candidate.point.x] if candidate else []) + [np.zeros(form.size)] * (not usable)
    values = []
    for x in points:
        form.unpack(USER_LIMIT, math.nan, x, None, 0.0)
        values.append(objective_if_feasible(problem, budget))
    best = int(np.argmin(values))
    if candidate and usable and outcome.upper <= values[best]:
        return candidate.verdict.value, points[0]
    if not candidate or best or values[best] == math.inf:
        outcome.primal_duals, outcome.violations = [], []
    outcome.upper = values[best]
    outcome.lower = min(outcome.lower, outcome.upper)
    return values[best], points[best] if values[best] < math.inf else None


def _evaluations(problem: cp.Problem, solved: Solved) -> Iterator[Evaluation]:
    """Each norm at the solution. An atom whose value the solve proved is told that value."""
    atoms, (form, outcome) = {atom.memo.number: atom for atom in atoms_in(problem)}, solved
    if isinstance(form, Recognised) and form.summands:
        x = outcome.primal_duals[0].x
        for atom in form.summands:
            yield Evaluation(atom.memo.number, identity(atom.args[0]), atom.present_norm(), x, None)
        return
    # Inner atoms come first, so that their values are known when an outer argument is read.
    for number, at, violation in zip(
        form.atom_numbers, outcome.primal_duals, outcome.violations, strict=True
    ):
        atom = atoms[number]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            arguments = atom.present_arguments()
        # The epigraph holds only a bound on an argument that is not affine, and that may be slack.
        x = at.x if atom.args[0].is_affine() else arguments[0]
        # u proves that t is the norm of x, or x is 0.
        product = float(np.vdot(at.u, at.x))
        proved = abs(product - at.t * (at.multiplier + violation)) <= ESTIMATE_GAP / 100 * product
        proved &= at.multiplier > 0 and outcome.status == OPTIMAL and atom.args[0].is_affine()
        if proved and _are_close(arguments[0], x):
            atom.memo.keep(arguments, float(at.t))
        useful = at.chosen is not None and (proved or outcome.status == USER_LIMIT)
        pieces = (np.asarray(at.chosen), at.latent) if useful and _are_close(at.x, x) else None
        yield Evaluation(number, identity(atom.args[0]), atom.present_norm(), x, pieces)


def _are_close(first: Array, second: Array) -> bool:
    return inf_norm(first - second) <= NEGLIGIBLE * inf_norm(second)
