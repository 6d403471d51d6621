"""Why a point is not the optimum: the groups that it gets wrong, or a penalty on another scale."""

from collections.abc import Hashable
from contextlib import suppress

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.errors import AccuracyError
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.norms.groups.latent import LatentGroupNorm
from cvxnorms.verify.evaluation import Point, number
from cvxnorms.verify.expressions import total
from cvxnorms.verify.reference import Measures, Reference

Names = tuple[Hashable, ...]
Grouped = GroupNorm | LatentGroupNorm


def wrong_groups(reference: Reference, point: Point) -> tuple[Names, Names]:
    """The groups that only the point keeps, and those that only the reference keeps."""
    atoms = [atom for atom in atoms_in(reference.problem) if isinstance(atom.norm, Grouped)]
    atoms = list({atom.memo.number: atom for atom in atoms}.values())
    if not atoms:
        return (), ()

    def arguments(at: Point) -> list[list[Array]]:
        reference.evaluator.load(at)
        return [atom.present_arguments() for atom in atoms]

    kept: list[Hashable] = []
    dropped: list[Hashable] = []
    both = zip(atoms, arguments(point), arguments(reference.point), strict=True)
    for atom, (x, *weights), (best, *_) in both:
        with suppress(AccuracyError, ValueError):
            norm = atom.norm.with_weights(*weights)
            assert isinstance(norm, Grouped)
            floor = reference.tol * (np.abs(best).max() or 1)
            theirs, ours = _group_sizes(norm, x), _group_sizes(norm, best)
            # A group that is tiny on both sides is in neither list.
            kept += [g for g, size in theirs.items() if size > floor >= 100 * ours.get(g, 0)]
            dropped += [g for g, size in ours.items() if size > floor >= 100 * theirs.get(g, 0)]
    return tuple(kept), tuple(dropped)


def penalty_scale(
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
    reference.evaluator.load(point)
    their_loss, their_penalty = number(loss), number(penalty)
    if not their_penalty:
        return None, "Its penalty is 0, as if the penalty were multiplied by a large factor."

    limit = penalty <= their_penalty
    least = _least(reference, loss, limit)
    # With c = 0 that constraint is degenerate, and the solve may fail.
    c = 0.0 if least is None else np.asarray(limit.dual_value).item()
    least = _least(reference, loss) if least is None else least
    gap = measures.suboptimality
    allowed = max(min(reference.tol, gap / 100), gap / 1e4) * reference.unit
    if least is None or abs(their_loss - least) > allowed or abs(c - 1) < 1e-4:
        return None, ""
    if c < 1e-9:
        return 0.0, "It minimises the loss alone, as if there were no penalty."
    return c, f"It solves the problem with the penalty multiplied by {c:.4g}{_named(c, loss)}."


def _least(reference: Reference, loss: cp.Expression, *limits: cp.Constraint) -> float | None:
    """The least loss under the problem's constraints and these, if it can be certified."""
    found = reference.solve(loss, *limits)
    return found.value if found and found.status == cp.OPTIMAL else None


def _group_sizes(norm: Grouped, x: Array) -> dict[Hashable, float]:
    """The largest entry of each group, or of its piece if the norm splits x into pieces."""
    if isinstance(norm, GroupNorm):
        rows, groups = np.abs(x).reshape(len(x), -1).max(axis=1), norm.groups
        sizes = np.zeros(len(groups))
        np.maximum.at(sizes, groups.owner, rows[groups.indices])
        return dict(zip(groups.names, sizes, strict=True))
    terms = norm.decompose(x)
    if not terms.names:
        return {}
    sizes = terms.weights * abs(terms.atoms.matrix).max(axis=1).toarray().ravel()
    return dict(zip(terms.names, sizes, strict=True))


def _named(c: float, loss: cp.Expression) -> str:
    """The usual reason for such a factor: a loss that is averaged over n samples, or halved."""
    factors = {"½: is the loss doubled?": 0.5, "2: is the loss halved?": 2.0}
    for n in sorted({data.shape[0] for data in loss.constants() if data.size > 1}):
        usual = {"n": n, "2n": 2 * n, "n/2": n / 2, "1/n": 1 / n, "1/2n": 0.5 / n, "2/n": 2 / n}
        for name, factor in usual.items():
            factors[f"{name} for n = {n}: is one loss a mean and the other a sum?"] = factor
    return next((f" (that is {why})" for why, f in factors.items() if abs(c / f - 1) < 2e-3), "")
