"""`check_norm`, and the laws that every norm obeys. A law raises `AssertionError` if broken."""

import math
import pickle
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from types import FunctionType, MappingProxyType
from typing import Any
from unittest import SkipTest

import cvxpy as cp
import numpy as np
from numpy.random import Generator

from cvxnorms.arrays import Array, Shape
from cvxnorms.errors import TooLargeError
from cvxnorms.inputs import as_count
from cvxnorms.norms.base import Norm
from cvxnorms.results import Decomposition
from cvxnorms.tolerances import NOISE
from cvxnorms.verify.reports import NormReport
from cvxnorms.verify.samples import (
    Sample,
    checked_shape,
    inner,
    length,
    sample,
    wants_complex,
    with_random_phases,
)

# Each law combines a few results, of which values are promised to 1e-9 and proxes to 1e-8.
VALUE_ERROR = 1e-8
POINT_ERROR = 3e-8
# What Clarabel's default tolerances leave in a value, and in a point: about the root of that.
SOLVED_VALUE_ERROR = 1e-5
SOLVED_POINT_ERROR = 2e-3
# Far enough from 1 that any absolute tolerance inside a norm shows.
EXTREME_SCALES = 1e-12, 1e12
# Seconds that let no search start.
NO_TIME = 1e-6


class NotApplicable(SkipTest):
    """The law says nothing about this norm. pytest and unittest count that as a skip."""


def homogeneity(norm: Norm, shape: Shape, rng: Generator) -> None:
    """f ≥ 0, f(s·x) = s·f(x) and prox(s·v, s·t) = s·prox(v, t), for s from 0 to 1e12."""
    v, t, x, size = sample(norm, shape, rng)
    _require(size < math.inf, "The prox returned a point where the norm is infinite.")
    for point in np.abs(v), -np.abs(v), v, -v:
        _require(norm.value(point) >= 0, f"f is negative at {point.ravel().tolist()}.")
    _equal("f(0)", norm.value(np.zeros(shape)), 0.0)
    for s in EXTREME_SCALES:
        _equal(f"f({s:g}·x) / {s:g}", norm.value(s * x) / s, size)
        _near(f"prox({s:g}·v, {s:g}·t) / {s:g}", norm.prox(s * v, s * t) / s, x, length(v))


def triangle_inequality(norm: Norm, shape: Shape, rng: Generator) -> None:
    """f(x + y) ≤ f(x) + f(y): for unrelated points, nearly parallel ones and disjoint ones."""
    (v, _, first, _), (w, _, second, _) = sample(norm, shape, rng), sample(norm, shape, rng)
    half = rng.permutation(v.size).reshape(shape) % 2
    for x, y in ((first, second), (v + w / 10, v - w / 10), (v * half, v * (1 - half))):
        total, parts = norm.value(x + y), norm.value(x) + norm.value(y)
        holds = total <= parts * (1 + VALUE_ERROR)
        _require(holds, f"f(x + y) = {total} exceeds f(x) + f(y) = {parts}.")


def hoelder(norm: Norm, shape: Shape, rng: Generator) -> None:
    """⟨u, x⟩ ≤ dual(u)·f(x), with equality for a subgradient of f, and for one of the dual."""
    v, _, x, size = sample(norm, shape, rng)
    u = norm.subgradient(x)
    _equal("⟨subgradient(x), x⟩", np.vdot(u, x), size, length(u) * length(x))
    polar = norm.dual.value(u)
    if size:
        _equal("dual(subgradient(x))", polar, 1.0)
    w = v if (reach := norm.dual.value(v)) < math.inf else u
    reach = reach if w is v else polar
    product, most = np.vdot(w, x), reach * size
    _require(
        product <= most * (1 + VALUE_ERROR), f"⟨u, x⟩ = {product} exceeds dual(u)·f(x) = {most}."
    )
    atom = norm.dual.subgradient(w)
    _equal("⟨dual.subgradient(u), u⟩", np.vdot(atom, w), reach, length(atom) * length(w))
    if reach:
        _equal("f(dual.subgradient(u))", norm.value(atom), 1.0)


def bounds(norm: Norm, shape: Shape, rng: Generator) -> None:
    """The bounds hold the value, even with no time to work, and their witnesses prove them."""
    v, _, x, size = sample(norm, shape, rng)
    for point, value, time_limit in ((v, norm.value(v), None), (x, size, NO_TIME)):
        found = norm.bounds(point, time_limit)
        holds = found.lower * (1 - VALUE_ERROR) <= value <= found.upper * (1 + VALUE_ERROR)
        _require(holds, f"{found} does not hold the value {value}.")
        u, product = found.lower_witness, np.vdot(found.lower_witness, point)
        if found.lower == math.inf:
            _require(product > 0, f"f(x) is infinite, but ⟨lower_witness, x⟩ = {product}.")
        else:
            _equal("⟨lower_witness, x⟩", product, found.lower, length(u) * length(point))
        _in_dual_ball("lower_witness", norm, u, float(found.lower < math.inf), length(u))
        if isinstance(terms := found.upper_witness, Decomposition):
            _equal("The cost of upper_witness", terms.weights.sum(), found.upper)
            _near("The sum of upper_witness", terms.rebuild(), point, length(point))


def prox_optimality(norm: Norm, shape: Shape, rng: Generator) -> None:
    """x = prox(v, t) has dual(v − x) ≤ t and ⟨v − x, x⟩ = t·f(x)."""
    first, step, _, _ = sample(norm, shape, rng)
    # Each entry takes both signs, at a step that zeroes some and at one that zeroes few.
    for v, t in (first, step), (-first, step), (first, step / 8), (-first, step / 8):
        x = norm.prox(v, t)
        _in_dual_ball("v − prox(v, t)", norm, v - x, t, length(v))
        product, paid = np.vdot(v - x, x), t * norm.value(x)
        holds = abs(product - paid) <= POINT_ERROR * length(v) ** 2
        _require(holds, f"For x = prox(v, t), ⟨v − x, x⟩ = {product} but t·f(x) = {paid}.")


def prox_squared(norm: Norm, shape: Shape, rng: Generator) -> None:
    """x = prox(v, t) is also prox_squared(v, t / 2f(x))."""
    v, t, x, size = sample(norm, shape, rng)
    if not size:
        raise NotApplicable("The norm is 0 at every prox that was drawn.")
    _near("prox_squared(v, t / 2f(x))", norm.prox_squared(v, t / (2 * size)), x, length(v))


def projection(norm: Norm, shape: Shape, rng: Generator) -> None:
    """x = prox(v, t) is also project(v, f(x)), and points of the ball stay where they are."""
    v, _, x, size = sample(norm, shape, rng)
    _near("project(v, f(prox(v, t)))", norm.project(v, size), x, length(v))
    _near("project(x, 2f(x))", norm.project(x, 2 * size), x, length(v))


def decomposition(norm: Norm, shape: Shape, rng: Generator) -> None:
    """Atoms of norm 1 rebuild x, with positive, falling weights that sum to f(x)."""
    _, _, x, size = sample(norm, shape, rng)
    try:
        terms = norm.decompose(x)
    except TypeError as error:
        if "no atoms" not in str(error):
            raise
        raise NotApplicable("The norm has no atoms.") from error
    weights, atoms = terms.weights, np.asarray(terms.atoms)
    ordered = (weights > 0).all() and (np.diff(weights) <= 0).all()
    _require(ordered, f"The weights {weights} are not positive and falling.")
    _equal("The sum of the weights", weights.sum(), size)
    _near("The sum of the terms", terms.remainder + np.tensordot(weights, atoms, 1), x, length(x))
    _equal("f(remainder)", norm.value(terms.remainder), 0.0)
    # If the heaviest and the lightest are right, the sum of the weights leaves little room.
    for i in sorted({0, len(terms) - 1}) if len(terms) else ():
        _equal(f"f(atoms[{i}])", norm.value(atoms[i]), 1.0)


def conic_form(norm: Norm, shape: Shape, rng: Generator) -> None:
    """The value, the dual and the prox agree with those that the conic form alone gives."""
    inherited = (getattr(type(norm), name) is member for name, member in _members().items())
    if all(inherited):
        raise NotApplicable("The norm has no closed form to compare with its conic form.")
    conic = _ConicOnly.of(norm, shape)
    v, t, x, size = sample(norm, shape, rng)
    _equal("Against the conic form, f(v)", norm.value(v), conic.value(v))
    _equal("Against the conic form, f(prox(v, t))", size, conic.value(x))
    _equal("Against the conic form, dual(v)", norm.dual.value(v), conic.dual.value(v))
    _near("Against the conic form, prox(v, t)", x, conic.prox(v, t), length(v))


def atom(norm: Norm, shape: Shape, rng: Generator) -> None:
    """A plain CVXPY solve with the atom finds the prox, to the solver's accuracy."""
    _ConicOnly.of(norm, shape)
    _solves_plainly(norm, sample(norm, shape, rng))


def _solves_plainly(norm: Norm, prox: Sample) -> None:
    v, t, x, size = prox
    z = cp.Variable(v.shape, complex=np.iscomplexobj(v))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(z - v) / 2 + t * norm(z)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve(cp.CLARABEL)
    _require(z.value is not None, f"A plain solve for the prox ended {problem.status}.")
    _near("The solution of a plain solve", z.value, x, length(v), SOLVED_POINT_ERROR)
    optimum = length(v - x) ** 2 / 2 + t * size
    close = abs(problem.value - optimum) <= SOLVED_VALUE_ERROR * length(v) ** 2
    _require(close, f"A plain solve has the value {problem.value}, but the prox has {optimum}.")


def monotonicity(norm: Norm, shape: Shape, rng: Generator) -> None:
    """A norm declared `monotone` ignores signs, and does not grow when entries shrink."""
    if not norm.monotone:
        raise NotApplicable("The norm is not declared monotone.")
    v, _, x, size = sample(norm, shape, rng)
    for signs in (np.sign(v), rng.choice([-1.0, 1.0], shape)):
        _equal("With other signs, f(v)", norm.value(signs * v), norm.value(v))
    smaller = norm.value(x * rng.uniform(-1, 1, shape))
    _require(smaller <= size * (1 + VALUE_ERROR), f"Shrinking x raised f from {size} to {smaller}.")


def inputs_unchanged(norm: Norm, shape: Shape, rng: Generator) -> None:
    """No member writes to its argument, or returns a view of it."""
    v, t, x, size = sample(norm, shape, rng)
    calls: dict[str, tuple[Any, ...]] = {
        "value": (x,),
        "subgradient": (x,),
        "decompose": (x,),
        "prox": (v, t),
        "prox_squared": (v, t / (size or 1)),
        "project": (x, 2 * size),
    }
    for name, (point, *rest) in calls.items():
        given, result = np.array(point), None
        with suppress(*[TypeError] * (name == "decompose")):
            result = getattr(norm, name)(given, *rest)
        _require(np.array_equal(given, point), f"{name} overwrote its argument.")
        shared = isinstance(result, np.ndarray) and np.shares_memory(result, given)
        _require(not shared, f"{name} returned a view of its argument.")


def pickling(norm: Norm, shape: Shape, rng: Generator) -> None:
    """A norm that has been used survives pickling, and so does its dual."""
    try:
        pickle.dumps(type(norm))
    except (pickle.PicklingError, AttributeError) as error:
        raise NotApplicable("The norm's class is not at the top level of a module.") from error
    v, t, x, size = sample(norm, shape, rng)
    _require(norm.dual.dual is norm, "dual.dual is not the norm itself.")
    twin = pickle.loads(pickle.dumps(norm))
    _require(twin.dual.dual is twin, "After pickling, dual.dual is not the norm itself.")
    _equal("After pickling, f(x)", twin.value(x), size)
    _near("After pickling, prox(v, t)", twin.prox(v, t), x, length(v))


def complex_data(norm: Norm, shape: Shape, rng: Generator) -> None:
    """The prox at a complex point meets its conditions in Re⟨u, x⟩, and the atom agrees with it."""
    real, t, _, size = sample(norm, shape, rng)
    x = norm.prox(v := with_random_phases(real, rng), t)
    _equal("With phases, f(prox(v, t))", norm.value(x), size)
    _in_dual_ball("v − prox(v, t)", norm, v - x, t, length(v))
    product, paid = inner(v - x, x), t * size
    holds = abs(product - paid) <= POINT_ERROR * length(v) ** 2
    _require(holds, f"For x = prox(v, t), Re⟨v − x, x⟩ = {product} but t·f(x) = {paid}.")
    _ConicOnly.of(norm, shape)
    _solves_plainly(norm, Sample(v, t, x, size))


Law = Callable[[Norm, Shape, Generator], None]

#: Each law by its name. ``law(norm, shape, rng)`` raises `AssertionError` or `NotApplicable`.
LAWS: Mapping[str, Law] = MappingProxyType(
    {
        law.__name__: law
        for law in (
            *(homogeneity, triangle_inequality, hoelder, bounds),
            *(prox_optimality, prox_squared, projection, decomposition),
            *(conic_form, atom, monotonicity, inputs_unchanged, pickling),
        )
    }
)


def check_norm(norm: Norm, shape: Any, seed: int = 0, dtype: Any = float) -> NormReport:
    """Run every law in `LAWS` on a norm, at random points of one shape.

    The laws hold for any gauge, so the norm may be asymmetric, 0 on a subspace or infinite outside
    a cone. A law fails if it is broken, or if a member that it calls raises.

    Parameters
    ----------
    norm : Norm
    shape : int or tuple of int
        Keep it small: the laws make about a hundred calls, each of which may be a conic solve.
    seed : int
    dtype : float or complex
        With complex, one more law checks the operators and the atom on complex data.

    Examples
    --------
    >>> import cvxnorms as cn
    >>> check_norm(cn.GroupNorm([[0, 1], [2]]), 3)
    GroupNorm(2 groups, p=2) on shape (3,): 13 of 13 laws hold
    """
    shape, seed = checked_shape(norm, shape), as_count(seed, "seed", 0)
    passed, failed, not_applicable = [], {}, {}
    laws = {**LAWS, "complex_data": complex_data} if wants_complex(norm, dtype) else LAWS
    for name, law in laws.items():
        try:
            law(norm, shape, np.random.default_rng(seed))
        except NotApplicable as reason:
            not_applicable[name] = str(reason)
        except AssertionError as error:
            failed[name] = str(error)
        except Exception as error:
            failed[name] = f"It raised {type(error).__name__}: {error}"
        else:
            passed.append(name)
    return NormReport(f"{norm!r} on shape {shape}", tuple(passed), failed, not_applicable)


class _ConicOnly(Norm):
    """A norm's conic form, without its closed forms."""

    def __init__(self, norm: Norm) -> None:
        self._norm = norm

    @classmethod
    def of(cls, norm: Norm, shape: Shape) -> _ConicOnly:
        try:
            norm.conic_form(cp.Variable(shape))
        except TooLargeError as error:
            raise NotApplicable(f"The conic form cannot be written out: {error}") from error
        return cls(norm)

    def conic_form(self, x: cp.Expression) -> Any:
        return self._norm.conic_form(x)


def _members() -> dict[str, Any]:
    """The members of `Norm` that a closed form could replace."""
    return {
        name: member
        for name, member in vars(Norm).items()
        if isinstance(member, FunctionType | cached_property)
        and name not in ("conic_form", "check_shape")
        and not name.startswith("__")
    }


def _require(holds: Any, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _equal(what: str, got: Any, expected: float, terms: float = 0.0) -> None:
    """`terms` is the size of what was added up to give `got`, and bounds its rounding."""
    close = expected < math.inf and abs(got - expected) <= VALUE_ERROR * expected + NOISE * terms
    _require(got == expected or close, f"{what} is {got}, but should be {expected}.")


def _near(what: str, got: Any, expected: Array, unit: float, tol: float = POINT_ERROR) -> None:
    _require(np.shape(got) == expected.shape, f"{what} has the wrong shape, {np.shape(got)}.")
    error = length(got - expected)
    _require(error <= tol * unit, f"{what} is off by {error / (unit or 1):.1e}, relative.")


def _in_dual_ball(what: str, norm: Norm, u: Array, radius: float, unit: float) -> None:
    if (reach := norm.dual.value(u)) <= radius * (1 + VALUE_ERROR):
        return
    # Small weights magnify the rounding of u in its dual norm, but not in its distance to the ball.
    # That distance must not come from the prox under test.
    judge = norm
    with suppress(NotApplicable):
        judge = _ConicOnly.of(norm, u.shape)
    distance = length(u - judge.dual.project(u, radius))
    _require(
        distance <= POINT_ERROR * unit, f"dual({what}) is {reach}, but should be at most {radius}."
    )
