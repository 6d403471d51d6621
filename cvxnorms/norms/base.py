"""What every norm can do, with defaults that need only its conic form or its blocks."""

import math
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Shape, binary_scale, inf_norm
from cvxnorms.bridge.atom import make_atom
from cvxnorms.bridge.compiling import compile_form
from cvxnorms.bridge.gauge import Traits
from cvxnorms.bridge.models import Model
from cvxnorms.budget import Budget
from cvxnorms.checks.duality import Penalty
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.inputs import as_array, as_expression, as_nonnegative, is_single
from cvxnorms.norms.equality import attribute_hash, attributes, same
from cvxnorms.norms.moduli import check_monotone, take_complex
from cvxnorms.norms.overrides import call_override, is_running
from cvxnorms.norms.step_size import prox_near_threshold, search_step
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Blocks, Polar
from cvxnorms.solving.operators import conic_bounds, conic_prox, nearest_in_domain
from cvxnorms.tolerances import ESTIMATE_GAP, SINGLE_ROUNDING, SUM_ROUNDING, VALUE_TOLERANCE

# An array whose squared length is within this factor of 1 needs no rescaling.
SAFE_RANGE = 1e60
# How far outside the domain a solver may leave a point: ten times SCS's default tolerance.
SOLVER_TOLERANCE = 1e-4
# A prox this short beside its input has few digits from a solver.
SHORT_PROX = 1e-5


class Norm:
    """A norm, or more generally a gauge: a CVXPY atom when called, and its calculus on arrays.

    To define one, write `conic_form` or `make_blocks`; everything else follows. Closed forms go in
    `value` and `prox`, or in the `compute_` methods. Attributes are set once, and two norms are
    equal when their types and attributes are.

    Examples
    --------
    >>> import cvxpy as cp
    >>> class Elastic(Norm):
    ...     def conic_form(self, x):
    ...         return cp.norm1(x) + cp.norm2(x), []
    >>> round(Elastic().value([3, 4]), 9)
    12.0
    >>> Elastic().prox([4, 5, 0.5]).round(9)
    array([2.4, 3.2, 0. ])
    """

    #: Whether the norm depends on |x| alone and grows with it, so that it takes convex arguments
    #: and complex ones.
    monotone = False
    #: How the atom prints. It defaults to the name of the class.
    atom_name = "Norm"
    #: Whether the norm changes with the value of a CVXPY parameter.
    has_parameters = False

    # NumPy's numbers then leave `c * f` to the norm.
    __array_ufunc__ = None

    def __init_subclass__(cls) -> None:
        if "atom_name" not in vars(cls):
            cls.atom_name = cls.__name__
        take_complex(cls)

    # What users call.

    def __call__(self, x: Any) -> cp.Expression:
        """The norm of x, as a CVXPY expression."""
        x = as_expression(x, name := f"The argument of {self.atom_name}")
        if x.is_complex():
            check_monotone(self, name, ValueError)
            x = cp.abs(x)
        self.check_shape(x.shape)
        return make_atom(self, self._cones(x.shape) or self.matrix_form(x.shape).cones.present, x)

    @cached_property
    def dual(self) -> Norm:
        """The dual norm (the polar gauge): max ⟨u, x⟩ over the unit ball."""
        return DualNorm(self)

    def bounds(self, x: Any, time_limit: float | None = None) -> Bounds:
        """True bounds on the norm of x, with their witnesses. It always returns."""
        budget = Budget(time_limit)
        bounds = self._bounds(x, budget, VALUE_TOLERANCE)
        if bounds.upper == math.inf and is_single(x):
            x = as_array(x, "x")  # rounding alone may have put it outside the domain
            near = nearest_in_domain(self, x, budget)
            if near and near.distance <= SINGLE_ROUNDING * inf_norm(x):
                return self._bounds(near.point, budget, VALUE_TOLERANCE)
        return bounds

    def value(self, x: Any, time_limit: float | None = None) -> float:
        """The norm of x to 1e-9, relative. Raises `AccuracyError` if that cannot be certified."""
        return certified(self, self.bounds(x, time_limit)).upper

    def subgradient(self, x: Any) -> Array:
        """An array u with ``dual(u) <= 1`` and ⟨u, x⟩ equal to the norm of x."""
        return self._inside_domain(x, "subgradient").lower_witness

    def decompose(self, x: Any) -> Decomposition:
        """x as a cheapest sum of atoms, for norms that have atoms."""
        x, unit = self._argument(x, "x")
        return self.compute_decomposition(x).scaled(unit)

    def prox(self, v: Any, t: float = 1.0, time_limit: float | None = None) -> Array:
        """argmin ½‖x − v‖² + t·f(x), to 1e-8 or better relative to v.

        Like the other operators, it raises `AccuracyError` if `time_limit` seconds do not suffice.
        """
        (v, unit), t, budget = self._argument(v, "v"), as_nonnegative(t, "t"), Budget(time_limit)
        if not (t and unit):
            return self._with_forced_zeros(v) * unit
        return _times(self.compute_prox(v, t / unit, budget), unit)

    def prox_squared(self, v: Any, t: float = 1.0, time_limit: float | None = None) -> Array:
        """argmin ½‖x − v‖² + t·f(x)², to 1e-8 or better relative to v."""
        (v, unit), t, budget = self._argument(v, "v"), as_nonnegative(t, "t"), Budget(time_limit)
        if not (t and unit):
            return self._with_forced_zeros(v) * unit
        return _times(self._inherited_composed_prox(v, Penalty(quadratic=t), budget), unit)

    def project(self, v: Any, radius: float = 1.0, time_limit: float | None = None) -> Array:
        """The point nearest to v whose norm is at most `radius`, to 1e-8 or better."""
        (v, unit), radius = self._argument(v, "v"), as_nonnegative(radius, "radius")
        budget = Budget(time_limit)
        if not unit:
            return v * unit
        return _times(self._inherited_composed_prox(v, Penalty(radius=radius / unit), budget), unit)

    def __add__(self, other: Any) -> Norm:
        """The sum of two norms. Adding 0 changes nothing, so that `sum` takes norms."""
        from cvxnorms.norms.sums import total

        if isinstance(other, Norm):
            return total(self, other)
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, factor: Any) -> Norm:
        """The norm times a positive number."""
        from cvxnorms.norms.sums import multiple

        if isinstance(factor, cp.Expression | Norm):
            raise TypeError(
                f"The factor of a norm must be a number, got {factor!r}. "
                "A Parameter may multiply the atom: lam * f(x)."
            )
        return multiple(as_nonnegative(factor, "The factor of a norm"), self)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return same(attributes(self), attributes(other))

    def __hash__(self) -> int:
        return attribute_hash(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"A norm is immutable: build a new one with another {name}.")
        super().__setattr__(name, value)

    # What a subclass defines.

    def conic_form(self, x: cp.Expression) -> Model | Form:
        """A convex expression and a list of constraints, whose minimum is the norm of x.

        Make fresh variables on each call, and use no constant term: the form must scale with x.
        The default writes out every block.
        """
        if blocks := self.make_blocks(x.shape):
            return blocks.full_form()
        raise TypeError(f"{type(self).__name__} must define conic_form or make_blocks.")

    def make_blocks(self, shape: Shape) -> Blocks | None:
        """The blocks, if the norm is the cheapest sum of pieces on blocks."""
        return None

    def check_shape(self, shape: Shape) -> None:
        """Raise a ValueError if the norm is not defined on arrays of this shape."""

    def traits(self, shape: Shape) -> Traits:
        """What is known of the norm without a solve."""
        return Traits()

    # Where closed forms go. Each gets a finite float array of a checked shape and a moderate
    # size, which it must not write to. Only a decomposition is asked of 0.

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        """Bounds on the norm of x with a gap of `tol`, and a subgradient as the lower witness."""
        return conic_bounds(self, x, budget, tol)

    def compute_dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        """The same for the dual norm. The witness is the best point of the unit ball."""
        blocks = self.make_blocks(u.shape)
        return blocks.dual_bounds(u, budget) if blocks else conic_bounds(self.dual, u, budget, tol)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        """The prox, as a new array."""
        x, failure = np.zeros_like(v), None
        try:
            x = conic_prox(self, v, Penalty(linear=t), budget)
        except AccuracyError as error:
            failure = error
        if failure or 0 < inf_norm(x) < SHORT_PROX * inf_norm(v):
            dual = self.compute_dual_bounds(v, budget, VALUE_TOLERANCE)
            if (short := prox_near_threshold(t, dual)) is not None:
                return short
        if failure:
            raise failure
        return x

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        """The squared prox if `penalty.quadratic` is positive, or else the projection."""
        if not self.has_fast_prox(v.shape):
            with suppress(AccuracyError):
                return conic_prox(self, v, penalty, budget)
        return self.search_prox(v, penalty, budget)

    def compute_decomposition(self, x: Array) -> Decomposition:
        """x as a cheapest sum of atoms."""
        blocks = self.make_blocks(x.shape)
        if blocks is None:
            raise TypeError(f"{self!r} has no atoms to decompose into. Use subgradient instead.")
        if not x.any():
            return blocks.decompose(x, blocks.none, np.zeros(0))
        terms = self._inside_domain(x, "decomposition").upper_witness
        if isinstance(terms, Decomposition):
            return terms
        # A closed form gave the value, and no pieces.
        return certified(self, conic_bounds(self, x, Budget(), VALUE_TOLERANCE)).upper_witness

    def compute_estimate(self, x: Array, allowance: float, budget: Budget) -> Bounds:
        """Rough bounds at a solver's point, which may miss the domain by `allowance`, or be 0."""
        if inf_norm(x - (zeroed := self._with_forced_zeros(x))) <= allowance:
            x = zeroed
        bounds = self._bounds(x, budget, ESTIMATE_GAP)
        if bounds.upper < math.inf and bounds.gap <= ESTIMATE_GAP:
            return bounds
        near = nearest_in_domain(self, x, budget)
        if near and near.distance <= allowance:
            return self._bounds(near.point, budget, ESTIMATE_GAP)
        return bounds

    # What the atom and the solvers call, through `Gauge`.

    def has_fast_prox(self, shape: Shape) -> bool:
        """Whether the prox needs no conic solve."""
        if self._overrides("prox"):
            return True
        declared = self.traits(shape).fast_prox
        return self._overrides("compute_prox") if declared is None else declared

    def with_weights(self, *weights: Array) -> Norm:
        """The norm at these values of the atom's further arguments."""
        return self

    def plus_l1(self, factor: float) -> Norm:
        """The norm plus a multiple of the sum of all magnitudes."""
        from cvxnorms.norms.groups.k_support import L1Norm

        return self + factor * L1Norm()

    def matrix_form(self, shape: Shape) -> Form:
        """The conic form, as matrices."""
        if shape not in self._compiled:
            x = cp.Variable(shape)
            written = self.conic_form(x)
            if isinstance(written, Form):
                return written
            if not (isinstance(written, tuple) and len(written) == 2):
                raise TypeError(f"conic_form must return (value, constraints), got {written!r}.")
            self._compiled[shape] = compile_form(x, written)
        return self._compiled[shape]

    def working_form(self, shape: Shape) -> Form | Blocks | Polar:
        """What the working-set loop solves on."""
        return self.make_blocks(shape) or self.matrix_form(shape)

    def estimate(self, x: Array, allowance: float | None) -> float:
        """The value that CVXPY reads. It never raises, and lets x miss the domain by `allowance`.

        None allows what a solver would leave on data of the size of x.
        """
        if self._overrides("value"):
            with suppress(AccuracyError):
                value = float(call_override(self, "value", x))
                if value < math.inf or allowance == 0:
                    return value
        if allowance is None:
            allowance = SOLVER_TOLERANCE * max(float(np.linalg.norm(x)), 1)
        bounds = self.compute_estimate(x, allowance, Budget()) if allowance else self.bounds(x)
        if bounds.gap <= ESTIMATE_GAP:
            return bounds.lower / 2 + bounds.upper / 2
        message = f"{self!r} is only known to lie in {bounds}; its .value is the upper end."
        warnings.warn(message, AccuracyWarning, stacklevel=2)
        return bounds.upper

    def search_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        """`compute_composed_prox`, by a search over the step of the prox."""
        v = self._with_forced_zeros(v)
        inside, size = v.copy(), self._value(v, budget)
        if size == math.inf:  # a vanishing step leads to the nearest point of the domain
            inside = conic_prox(self, v, Penalty(), budget)
            size = self._value(inside, budget)

        def size_at(t: float) -> float:
            return self._value(self._prox(v, t, budget), budget)

        step = search_step(size_at, size, float(np.vdot(v, v)), penalty, budget)
        if step is None:
            return conic_prox(self, v, penalty, budget)
        return self._prox(v, step, budget) if step else inside

    # One member calls another through these, so that an override of a public member is used.

    def _overrides(self, member: str) -> bool:
        own = getattr(type(self), member) is not getattr(Norm, member)
        return own and not is_running(self, member)

    def _value(self, x: Array, budget: Budget) -> float:
        if self._overrides("value"):
            return float(call_override(self, "value", x))
        return certified(self, self._bounds(x, budget, VALUE_TOLERANCE)).upper

    def _prox(self, v: Array, t: float, budget: Budget) -> Array:
        if self._overrides("prox"):
            return self._overridden_operator("prox", v, t)
        return self.compute_prox(v, t, budget)

    def _composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        member = "prox_squared" if penalty.quadratic else "project"
        if self._overrides(member):
            return self._overridden_operator(member, v, penalty.quadratic or penalty.radius)
        return self._inherited_composed_prox(v, penalty, budget)

    def _inherited_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if self._overrides("prox"):
            return self.search_prox(v, penalty, budget)
        return self.compute_composed_prox(v, penalty, budget)

    def _overridden_operator(self, member: str, v: Array, t: float) -> Array:
        name = f"The result of {type(self).__name__}.{member}"
        x = as_array(call_override(self, member, v, t), name)
        if x.shape != v.shape:
            raise ValueError(f"{name} must have the shape of v, {v.shape}, got {x.shape}.")
        return x

    @cached_property
    def _compiled(self) -> dict[Shape, Form]:
        return {}

    def _cones(self, shape: Shape) -> frozenset[int] | None:
        """The kinds of cone in the conic form, if they are known without building it."""
        cones = self.traits(shape).cones
        if cones is None and not self._overrides("conic_form"):
            blocks = self.make_blocks(shape)
            return blocks.cones() if blocks else None
        return cones

    def _with_forced_zeros(self, x: Array) -> Array:
        """x, with 0 in the entries that are 0 wherever the norm is finite. It may be x itself."""
        return x

    def _argument(self, x: Any, name: str) -> tuple[Array, float]:
        """x in a unit in which its squares are safe, and that unit; 0 if x is 0."""
        if type(x) is not np.ndarray or x.dtype != np.float64:
            x = as_array(x, name)
        if 1 / SAFE_RANGE < np.vdot(x, x) < SAFE_RANGE:  # which also shows that x is finite
            self.check_shape(x.shape)
            return x, 1.0
        if not as_array(x, name).size:
            raise ValueError(f"{name} must not be empty, got shape {x.shape}.")
        self.check_shape(x.shape)
        unit = float(binary_scale(inf_norm(x)))
        return x / unit, unit * bool(x.any())

    def _bounds(self, x: Any, budget: Budget, tol: float) -> Bounds:
        x, unit = self._argument(x, "x")
        if not unit:
            return Bounds.exact(0.0, np.zeros_like(x))
        bounds = self.compute_bounds(x, budget, tol)
        if unit == 1:
            return bounds
        witness = bounds.upper_witness
        witness = witness.scaled(unit) if isinstance(witness, Decomposition) else None
        lower, upper = bounds.lower * unit, bounds.upper * unit
        return replace(bounds, lower=lower, upper=upper, upper_witness=witness)

    def _inside_domain(self, x: Any, wanted: str) -> Bounds:
        bounds = certified(self, self.bounds(x))
        if bounds.upper == math.inf:
            raise ValueError(
                f"{self!r} is infinite at x, so x has no {wanted}. Its prox and its projection "
                "return points where it is finite."
            )
        return bounds


take_complex(Norm)


class DualNorm(Norm):
    """The polar of a norm. Its operators follow from the norm's by Moreau's identity."""

    def __init__(self, primal: Norm) -> None:
        self.dual = primal
        self.monotone, self.has_parameters = primal.monotone, primal.has_parameters
        self.atom_name = f"dual_{primal.atom_name}"

    def __call__(self, x: Any) -> cp.Expression:
        if self.has_parameters:
            raise ValueError(
                "The dual of a norm with Parameter weights cannot be an atom. "
                "Build the norm from weights.value instead."
            )
        return super().__call__(x)

    def __repr__(self) -> str:
        return f"{self.dual!r}.dual"

    def __eq__(self, other: object) -> bool:
        return self.dual == other.dual if isinstance(other, DualNorm) else NotImplemented

    def __hash__(self) -> int:
        return hash((DualNorm, attribute_hash(self.dual)))

    def check_shape(self, shape: Shape) -> None:
        self.dual.check_shape(shape)

    def conic_form(self, x: cp.Expression) -> Form:
        return self.dual.matrix_form(x.shape).dual()

    def traits(self, shape: Shape) -> Traits:
        primal = self.dual.traits(shape)
        return primal._replace(
            finite=primal.definite,
            definite=primal.finite,
            fast_prox=self.dual.has_fast_prox(shape) or self.dual._overrides("project"),
            cones=self.dual._cones(shape),
            separable=False,
            direct={"prox": "project", "project": "prox"}.get(primal.direct, primal.direct),
        )

    def working_form(self, shape: Shape) -> Form | Polar:
        blocks = self.dual.make_blocks(shape)
        return Polar(blocks) if blocks else self.matrix_form(shape)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        return self.dual.compute_dual_bounds(x, budget, tol)

    def compute_prox(self, v: Array, t: float, budget: Budget) -> Array:
        return _remainder(v, self.dual._composed_prox(v, Penalty(radius=t), budget))

    def compute_composed_prox(self, v: Array, penalty: Penalty, budget: Budget) -> Array:
        if penalty.quadratic:
            conjugate = Penalty(quadratic=0.25 / penalty.quadratic)
            return _remainder(v, self.dual._composed_prox(v, conjugate, budget))
        if penalty.radius == 0:
            return conic_prox(self, v, penalty, budget)
        return _remainder(v, self.dual._prox(v, penalty.radius, budget))


def certified(norm: Norm, bounds: Bounds) -> Bounds:
    """The bounds, if they are close enough to be the norm's value."""
    if not bounds.gap <= VALUE_TOLERANCE:
        raise AccuracyError(
            f"Could only show that {norm!r} lies in [{bounds.lower:.12g}, {bounds.upper:.12g}]"
            " here. Call bounds(x, time_limit=...) to work longer, or to accept an interval.",
            bounds,
        )
    return bounds


def _times(x: Array, unit: float) -> Array:
    return x if unit == 1 else x * unit


def _remainder(v: Array, part: Array) -> Array:
    """v − part, with exact zeros where they cancel."""
    rest = v - part
    return np.where(np.abs(rest) > SUM_ROUNDING * np.abs(v), rest, 0.0)
