"""The sizes that make suboptimality and infeasibility relative.

They scale with the data, and ignore added constants and offsets that an intercept absorbs.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

from cvxnorms.bridge.atom import atoms_in
from cvxnorms.bridge.internals import Promote
from cvxnorms.bridge.trees import nodes
from cvxnorms.tolerances import ROUNDING
from cvxnorms.verify.expressions import (
    Evaluator,
    Point,
    affine_parts,
    centred,
    constant_part,
    dense,
    inf_norm,
    null_model,
    number,
    summands,
    total,
)

# A solve's point is known to about this share of its size, so what is smaller is taken for 0.
POINT_NOISE = 1e-12
# A fit that gains less than this share of the loss is the null model, to a solve's tolerance.
NO_GAIN = 1e-9
# Enough random signs that a sum is unlikely to cancel under them all.
SIGN_DRAWS = 8


class Sizes(NamedTuple):
    """Sizes of an objective at a point. `gain` and `decrease` are from the null model and 0."""

    penalty: float
    gain: float
    decrease: float
    loss: float


class Units:
    """The units of a problem with these terms in its objective, about its minimiser `point`."""

    def __init__(self, evaluator: Evaluator, terms: list[cp.Expression], point: Point) -> None:
        self._evaluator, self._terms, self._point = evaluator, terms, point
        self._nonlinear = [term for term in terms if not term.is_affine()]
        self._origin = [np.zeros_like(array) for array in point]
        evaluator.load(self._origin, terms)
        self._at_zero = number(total(terms))
        self._penalties = [term for term in self._nonlinear if _vanishes(term)]
        evaluator.load(point, terms)
        optimum = number(total(terms))
        if len(self._penalties) == len(self._nonlinear) > 1:
            # The loss is among them, as a quadratic form or on a variable for the residual.
            self._penalties = sorted(self._penalties, key=lambda term: abs(number(term)))[:-1]

        # A variable that is 0 but for rounding has no size of its own.
        peaks = [inf_norm(array) for array in point]
        largest = max(peaks, default=0.0)
        flat = not abs(self._at_zero - optimum) > POINT_NOISE * abs(optimum)
        self.at_origin = not largest or (largest < POINT_NOISE and flat)
        fallback = 1.0 if self.at_origin else largest
        self.variables = [size if size > POINT_NOISE * fallback else fallback for size in peaks]

    def objective(self, terms: list[cp.Expression]) -> float:
        """The unit of suboptimality. `terms` are the objective's, rewritten to round less."""
        self._evaluator.load(self._point, self._terms)
        sizes = self._sizes(terms)
        self._evaluator.nudge(self._moved(POINT_NOISE))
        moved = self._sizes(terms)
        # A size that noise in the point can change by half is itself noise.
        penalty, gain, decrease, loss = (
            a if abs(a - b) < a / 2 else 0.0 for a, b in zip(sizes, moved, strict=True)
        )
        if max(penalty, gain) < NO_GAIN * loss:
            return loss
        if penalty:
            return penalty
        if gain := gain or decrease:
            return loss if POINT_NOISE * gain < loss < gain else gain
        # Nothing at the minimiser has a size, so look around it.
        changes = []
        for point in self._point, self._moved(1.0), self._moved(-1.0):
            self._evaluator.load(point, self._terms)
            changes.append(number(total(terms)))
        return max(_size(value - changes[0]) for value in changes) or 1.0

    def constraint(self, constraint: cp.Constraint) -> Any:
        """The unit of a violation: one for each row, so that a large row hides no other."""
        if radius := self._radius(constraint):
            return radius
        self._evaluator.load(self._point, constraint)
        if not isinstance(constraint, Equality | Inequality):
            sides = constraint.args
            size = max(inf_norm(_magnitudes(side)) for side in sides)
            typical_size: Any = max(
                inf_norm(_magnitudes(side)) for _ in self._with_random_signs(True) for side in sides
            )
            return size if size > POINT_NOISE * typical_size else typical_size or 1.0

        value = dense(constraint.expr.value)
        slack = np.nan_to_num(np.maximum(-value.real, 0), posinf=0)
        terms = summands(constraint.expr)
        # An intercept, or a variable for a common bound, moves with the data's offset.
        rows = [term for term in terms if not _broadcast(term)] or terms
        if constraint.expr.is_affine():
            constant = np.abs(constant_part(constraint.expr))
            own, typical_size = (
                self._row_sizes(total(rows), False),
                self._row_sizes(total(rows), True),
            )
            # A row such as x ≥ 0 says nothing of size, so there a small entry counts as typical.
            unit = np.where(constant > ROUNDING * typical_size, np.maximum(own, slack), 0)
            return _first_positive(unit, np.maximum(typical_size, slack), 1.0)
        # Beside a nonlinear term, an affine one is a bound, which may carry any constant.
        rows = [term for term in rows if not term.is_affine()] or rows
        own = sum(map(_magnitudes, rows))
        if constraint.size == 1 and not all(map(_has_no_offset, rows)):
            # A loss in a constraint is measured as one in an objective is.
            own = np.minimum(own, Units(self._evaluator, rows, self._point).objective(rows))
        own = np.maximum(own, slack)
        self._evaluator.load(self._point, constraint)
        self._evaluator.nudge(self._moved(POINT_NOISE))
        if np.all(clear := own > 2 * np.abs(dense(constraint.expr.value) - value)):
            return own
        typical_size = np.max(
            [sum(map(_magnitudes, rows)) for _ in self._with_random_signs(True)], axis=0
        )
        return _first_positive(np.where(clear, own, 0), typical_size, 1.0)

    def _radius(self, constraint: cp.Constraint) -> float:
        """The radius, if the constraint is a ball of norms, or 0. It saves evaluating them."""
        if not isinstance(constraint, Inequality) or constraint.size > 1:
            return 0.0
        terms = summands(constraint.expr)
        if not all(atoms_in(term) and _has_no_offset(term) for term in terms):
            return 0.0
        self._evaluator.load(self._origin, constraint)
        return _size(number(constraint.expr)) if all(map(_vanishes, terms)) else 0.0

    def _sizes(self, terms: list[cp.Expression]) -> Sizes:
        penalty = sum(_size(number(term)) for term in self._penalties)
        decrease = _size(self._at_zero - number(total(self._terms)))
        loss = sum(_size(number(centred(term))) for term in self._nonlinear)
        whole = sum(_size(number(term)) for term in self._nonlinear)
        loss = loss if loss > POINT_NOISE**2 * whole else whole
        # The penalties are left out, as their size is known, and a norm is costly to evaluate.
        pairs = zip(terms, self._terms, strict=True)
        fit = total([new for new, old in pairs if not any(old is p for p in self._penalties)])
        gain = _size(number(fit) - number(null_model(fit))) if self._nonlinear else 0.0
        return Sizes(penalty, gain, decrease, loss)

    def _moved(self, share: float) -> Point:
        """The minimiser, with each entry raised by up to this share of its variable's size."""
        rng, pairs = np.random.default_rng(0), zip(self._point, self.variables, strict=True)
        return [array + share * size * rng.uniform(0, 1, array.shape) for array, size in pairs]

    def _with_random_signs(self, typical: bool) -> Iterator[None]:
        """Assign the minimiser with random signs; if `typical`, with no entry below the median."""
        entries = []
        for array, size in zip(self._point, self.variables, strict=True):
            magnitudes = np.where(np.abs(array) > ROUNDING * size, np.abs(array), 0)
            nonzero = np.sort(magnitudes[magnitudes > POINT_NOISE * size])
            median = nonzero[(nonzero.size - 1) // 2] if nonzero.size else size
            entries.append(np.maximum(magnitudes, median * typical))
        rng = np.random.default_rng(0)
        for signs in [[1]] + [[-1, 1]] * SIGN_DRAWS:
            self._evaluator.assign([array * rng.choice(signs, array.shape) for array in entries])
            yield

    def _row_sizes(self, rows: cp.Expression, typical: bool) -> Any:
        """The size of the terms of each linear row, less a part that all the rows share."""
        values = np.array([dense(rows.value) for _ in self._with_random_signs(typical)])
        sizes = np.abs(values).max(axis=0)
        spread = inf_norm(
            values - values.reshape(len(values), -1)[:, 0].reshape(-1, *[1] * rows.ndim)
        )
        return np.minimum(sizes, spread) if spread > POINT_NOISE * inf_norm(sizes) else sizes


def _vanishes(term: cp.Expression) -> bool:
    """Whether the term is 0 at the present point, and all that it is a function of is too."""
    return not any(inf_norm(part.value) for part in [term, *affine_parts(term)])


def _has_no_offset(term: cp.Expression) -> bool:
    """Whether no constant is added to anything that the term is a function of."""
    sums = (node for node in nodes(term) if isinstance(node, cp.AddExpression))
    return not any(part.is_constant() for node in sums for part in node.args)


def _broadcast(term: cp.Expression) -> bool:
    """Whether the term is one variable quantity, repeated in every row."""
    if isinstance(term, Promote | cp.broadcast_to):
        return True
    varying = [argument for argument in term.args if not argument.is_constant()]
    return len(varying) == 1 and varying[0].shape == term.shape and _broadcast(varying[0])


def _size(value: float) -> float:
    return abs(value) if math.isfinite(value) else 0.0


def _magnitudes(expression: cp.Expression) -> Any:
    return np.nan_to_num(np.abs(dense(expression.value)), posinf=0)


def _first_positive(first: Any, second: Any, last: float) -> Any:
    return np.where(first > 0, first, np.where(second > 0, second, last))
