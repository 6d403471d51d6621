"""Why a point is not the optimum: a penalty on another scale, or the condition that it breaks."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, cast

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array
from cvxnorms.bridge.atom import NormAtom, atoms_in
from cvxnorms.bridge.trees import nodes, rewritten
from cvxnorms.errors import AccuracyError
from cvxnorms.groups import Groups
from cvxnorms.norms.base import Norm
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.norms.groups.latent import LatentGroupNorm
from cvxnorms.verify.expressions import Point, dense, gradient, inf_norm, is_smooth, number, total
from cvxnorms.verify.optimality import (
    RATIO_ERROR,
    Words,
    group_maxima,
    holds,
    multiplier,
    named,
    violation,
)
from cvxnorms.verify.planting import PlantedReference
from cvxnorms.verify.reference import SOLVE_TOLERANCE, Measures, Reference
from cvxnorms.verify.reports import Names
from cvxnorms.verify.samples import inner

Grouped = GroupNorm | LatentGroupNorm

# A group is kept on one side and dropped on the other if it is this many times smaller there.
CONTRAST = 100
# Another factor on the penalty explains a point if it leaves at most these shares of its gap:
# the first always, and the second if that is within the tolerance too.
EXPLAINED = 1e-4, 1e-2
# How well a multiplier is known, and how near it must be to a usual factor to take its name.
FACTOR_ERROR = 1e-4
FACTOR_MATCH = 2e-3
# A variable is named if its gradient accounts for this share of the gap.
BLAMED = 0.1


class Penalised(NamedTuple):
    """An array under a norm, with minus the gradient of the loss in it.

    `lam` is None if the norm is bounded instead. `column_sizes` are those of matrices that
    multiply x.
    """

    norm: Norm
    x: Array
    residual: Array
    lam: float | None
    column_sizes: list[Array]


class Free(NamedTuple):
    """Unknowns under no norm or constraint, with their optimum and minus the loss's gradient."""

    name: str
    x: Any
    best: Any
    residual: Any


def explain(
    reference: Reference | PlantedReference, point: Point, measures: Measures, settled: bool
) -> tuple[float | None, str]:
    """The factor on the penalty that makes a feasible point optimal, if any; and sentences.

    A run that has not `settled` breaks every condition, so none is named for it.
    """
    scale, sentence = None, ""
    if isinstance(reference, Reference):
        scale, sentence = _penalty_scale(reference, point, measures)
    if scale is not None or not settled:
        return scale, sentence
    blocks = list(_blocks(reference, point))
    least = BLAMED * measures.suboptimality * reference.unit
    free = [b for b in blocks if isinstance(b, Free) and inner(b.residual, b.best - b.x) > least]
    # What a solver leaves in place of 0 counts as 0.
    penalised = [
        b._replace(x=b.x * (np.abs(b.x) > min(reference.tol, RATIO_ERROR) * inf_norm(b.x)))
        for b in blocks
        if isinstance(b, Penalised)
    ]
    if isinstance(reference, PlantedReference) and not free:
        norm, x, residual, lam, _ = penalised[0]
        if (
            lam
            and x.any()
            and inf_norm(residual)
            < reference.tol * inf_norm(reference.residuals([0 * a for a in point])[0])
        ):
            return _rescaled(0.0, set())
        c = multiplier(norm, x, residual) / lam if lam else 1.0
        if lam and abs(c - 1) > RATIO_ERROR and holds(norm, x, residual, c * lam):
            return _rescaled(c, {len(reference.problem.b)})
    broken = list(filter(None, map(_broken_condition, penalised)))
    alone = len(free) == 1 and not broken
    return None, " ".join([sentence, *(_not_stationary(b, alone) for b in free), *broken]).strip()


def wrong_groups(reference: Reference | PlantedReference, point: Point) -> tuple[Names, Names]:
    """The groups that only the point keeps, and those that only the reference keeps."""
    kept: list[Hashable] = []
    dropped: list[Hashable] = []
    for norm, x, best in _grouped_arguments(reference, point):
        with suppress(AccuracyError, ValueError):
            floor = reference.tol * (np.abs(best).max() or 1)
            theirs, ours = _group_sizes(norm, x), _group_sizes(norm, best)
            # A group that is tiny on both sides is in neither list.
            kept += [g for g, size in theirs.items() if size > floor >= CONTRAST * ours.get(g, 0)]
            dropped += [
                g for g, size in ours.items() if size > floor >= CONTRAST * theirs.get(g, 0)
            ]
    return tuple(kept), tuple(dropped)


def _grouped_arguments(
    reference: Reference | PlantedReference, point: Point
) -> Iterator[tuple[Grouped, Array, Array]]:
    """Each group norm, with its argument at the point and at the optimum."""
    if isinstance(reference, PlantedReference):
        if isinstance(norm := reference.problem.norm, Grouped):
            yield norm, point[0], reference.problem.x
        return
    for atom in {atom.memo.number: atom for atom in atoms_in(reference.problem)}.values():
        if isinstance(present := atom.present_norm(), Grouped):
            arguments = []
            for at in point, reference.point:
                reference.evaluator.load(at, atom.args)
                arguments.append(atom.present_arguments()[0])
            yield present, arguments[0], arguments[1]


# The optimality conditions.


def _not_stationary(free: Free, alone: bool) -> str:
    """`alone` says that no other condition fails, so that the cause lies here."""
    name, x, _, residual = free
    size = f"{-np.ravel(residual)[0]:.3g}" if np.size(x) == 1 else f"up to {inf_norm(residual):.3g}"
    cause = ""
    if alone and not np.any(x):
        cause = ", as if it were not fitted"
    elif alone and np.all(np.real(np.conj(residual) * x) > 0):
        cause = ", as if it were penalised"
    return f"The gradient in {name} is {size} instead of 0{cause}."


def _broken_condition(block: Penalised) -> str:
    norm, x, residual, lam, column_sizes = block
    t = multiplier(norm, x, residual) if lam is None else lam
    if lam is None and holds(norm, x, residual, t):
        return f"It solves the problem with the radius {norm.bounds(x).upper:.4g}."
    found = violation(norm, x, residual, t, Words("residual −∇loss")) if t > 0 else None
    if found is None:
        return ""
    for sizes in column_sizes if np.count_nonzero(x) > 2 else []:  # fewer could fit by chance
        # A penalty on S·x has the same condition, for S·x and the residual over S.
        s = sizes.reshape(x.shape if sizes.size == x.size else (-1, 1))
        if s.all() and holds(norm, s * x, residual / s, multiplier(norm, s * x, residual / s)):
            cause = "The ratios follow the columns' sizes, as if those were standardised."
            return f"{found.text} {cause}"
    return found.text


def _column_sizes(A: Any) -> list[Array]:
    """Their standard deviations and their root mean squares, without a copy of a dense A."""
    squares = A.multiply(A).sum(axis=0) if sp.issparse(A) else np.einsum("ij,ij->j", A, A)
    squares, means = np.ravel(squares) / A.shape[0], np.ravel(A.mean(axis=0))
    return [np.sqrt(np.maximum(squares - means**2, 0)), np.sqrt(squares)]


def _blocks(reference: Reference | PlantedReference, point: Point) -> Iterator[Penalised | Free]:
    """The parts of the point whose optimality conditions need no multiplier from a solve."""
    if isinstance(reference, PlantedReference):
        p, residuals = reference.problem, reference.residuals(point)
        yield Penalised(
            p.norm, point[0], residuals[0], None if p.radius else p.lam, _column_sizes(p.A)
        )
        if p.intercept is not None:
            yield Free("the intercept", point[1], p.intercept, residuals[1])
        return
    evaluator = reference.evaluator
    for variable, x, best in zip(evaluator.variables, point, reference.point, strict=True):
        evaluator.load(point, reference.terms)
        terms = [term for term in reference.terms if _holds_variable(term, variable)]
        limits = [c for c in reference.constraints if _holds_variable(c, variable)]
        smooth, rest = [t for t in terms if is_smooth(t)], [t for t in terms if not is_smooth(t)]
        if not smooth or len(rest + limits) > 1 or variable.is_complex() or variable.domain:
            continue
        if any(variable.attributes[name] for name in ("symmetric", "diag", "sparsity")):
            continue
        if (slope := gradient(total(smooth), variable)) is None:
            continue
        residual, free = -slope, np.ones(x.shape, bool)
        if rest or limits:
            found = _as_norm(rest[0] if rest else limits[0].args[0], variable)
            if found is None or (limits and not _is_upper_bound(limits[0])):
                continue
            norm, index, lam = found
            designs = [c.value for c in total(smooth).constants() if c.shape[1:] == x.shape]
            sizes = [s[index] for A in designs if A.ndim == 2 for s in _column_sizes(A)]
            yield Penalised(norm, x.flat[index], residual.flat[index], lam if rest else None, sizes)
            free.flat[index] = False
        if free.all():
            name = f"the intercept {variable}" if x.size == 1 < len(point) else str(variable)
            yield Free(name, x, best, residual)
        elif free.any():
            name = f"{named('entry', np.flatnonzero(free).tolist())} of {variable}"
            yield Free(name, x[free], best[free], residual[free])


def _as_norm(term: cp.Expression, variable: cp.Variable) -> tuple[Norm, Any, float] | None:
    """(f, index, c), if the term is c·f(the entries of the variable at these flat indices)."""
    atoms = [node for node in nodes(term) if isinstance(node, NormAtom | cp.norm1)]
    if len(atoms) != 1 or atoms[0].size > 1 or len(term.variables()) > 1:
        return None
    (atom,), t = atoms, cp.Variable(atoms[0].shape, value=np.ones(atoms[0].shape))
    outer = rewritten(term, lambda node, original: t if original is atom else node)
    if not outer.is_affine() or _holds_variable(outer, variable) or not atom.args[0].is_affine():
        return None
    # Entries with no linear relation among them come out as they went in only if they are selected.
    marks = np.sort(np.random.default_rng(0).random(variable.size))
    variable.save_value(marks.reshape(variable.shape))
    argument = dense(atom.args[0].value)
    index = np.searchsorted(marks, argument).clip(max=marks.size - 1)
    if (marks[index] != argument).any() or np.unique(index).size < index.size:
        return None
    if isinstance(atom, NormAtom):
        norm = cast(Norm, atom.present_norm())
        return None if atom.has_quadratic_term() else (norm, index, number(outer))
    return GroupNorm(Groups.from_sizes([1] * index.size)), index.ravel(), number(outer)


def _holds_variable(tree: Any, variable: cp.Variable) -> bool:
    return any(other.id == variable.id for other in tree.variables())


def _is_upper_bound(constraint: cp.Constraint) -> bool:
    return isinstance(constraint, cp.constraints.Inequality) and constraint.args[1].is_constant()


# A penalty on another scale.


def _penalty_scale(
    reference: Reference, point: Point, measures: Measures
) -> tuple[float | None, str]:
    """The c for which the point minimises loss + c·penalty, if there is one; and a sentence.

    Such a point minimises the loss among those whose penalty is no larger, and c is the multiplier
    of that constraint. So one solve decides it, with no list of factors to try.
    """
    terms = reference.terms
    penalised = [bool(atoms_in(term)) for term in terms]
    if not any(penalised):  # by custom the loss comes first
        nonlinear = [i for i, term in enumerate(terms) if not term.is_affine()]
        penalised = [i in (nonlinear[1:] or range(1, len(terms))) for i in range(len(terms))]
    if all(penalised) or not any(penalised):
        return None, ""
    loss, penalty = (
        total([t for t, p in zip(terms, penalised, strict=True) if p == side])
        for side in (False, True)
    )
    reference.evaluator.load(point, terms)
    their_loss, their_penalty = number(loss), number(penalty)
    if not their_penalty:
        return None, "Its penalty is 0, as if the penalty were multiplied by a large factor."

    limit = penalty <= their_penalty
    least = _least(reference, loss, limit)
    # With c = 0 that constraint is degenerate, and the solve may fail.
    c = 0.0 if least is None else np.asarray(limit.dual_value).item()
    least = _least(reference, loss) if least is None else least
    gap = measures.suboptimality
    allowed = max(EXPLAINED[0] * gap, min(EXPLAINED[1] * gap, reference.tol)) * reference.unit
    if least is None or abs(their_loss - least) > allowed or abs(c - 1) < FACTOR_ERROR:
        return None, ""
    return _rescaled(c, {data.shape[0] for data in loss.constants() if data.size > 1})


def _rescaled(c: float, sample_counts: set[int]) -> tuple[float, str]:
    if c < SOLVE_TOLERANCE:
        return 0.0, "It minimises the loss alone, as if there were no penalty."
    reason = _usual_reason(c, sample_counts)
    return c, f"It solves the problem with the penalty multiplied by {c:.4g}{reason}."


def _least(reference: Reference, loss: cp.Expression, *limits: cp.Constraint) -> float | None:
    """The least loss under the problem's constraints and these, if it can be certified."""
    found = reference.solve(loss, *limits)
    return found.value if found and found.status == cp.OPTIMAL else None


def _group_sizes(norm: Grouped, x: Array) -> dict[Hashable, float]:
    """The largest entry of each group, or of its piece if the norm splits x into pieces."""
    if isinstance(norm, GroupNorm):
        return dict(zip(norm.groups.names, group_maxima(norm.groups, norm.as_rows(x)), strict=True))
    terms = norm.decompose(x)
    if not terms.names:
        return {}
    sizes = terms.weights * abs(terms.atoms.matrix).max(axis=1).toarray().ravel()
    return dict(zip(terms.names, sizes, strict=True))


def _usual_reason(c: float, sample_counts: set[int]) -> str:
    """The usual reason for such a factor: a loss that is averaged over n samples, or halved."""
    factors = {"½: is the loss doubled?": 0.5, "2: is the loss halved?": 2.0}
    for n in sorted(sample_counts):
        usual = {"n": n, "2n": 2 * n, "n/2": n / 2, "1/n": 1 / n, "1/2n": 0.5 / n, "2/n": 2 / n}
        for name, factor in usual.items():
            factors[f"{name} for n = {n}: is one loss a mean and the other a sum?"] = factor
    return next(
        (f" (that is {why})" for why, f in factors.items() if abs(c / f - 1) < FACTOR_MATCH), ""
    )
