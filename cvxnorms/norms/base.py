"""What every norm can do, with defaults that need only its conic form."""

import math
import warnings
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Shape, inf_norm
from cvxnorms.bridge.atom import make_atom
from cvxnorms.bridge.compiling import compile_form
from cvxnorms.bridge.models import Model, as_model
from cvxnorms.budget import Budget
from cvxnorms.conic.form import Form
from cvxnorms.errors import AccuracyError, AccuracyWarning
from cvxnorms.inputs import SINGLE_ROUNDING, as_array, as_expression, as_nonnegative, is_single
from cvxnorms.norms.steps import Spectrum, prox_where
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving.blocks import Blocks, Polar
from cvxnorms.solving.operators import conic_bounds, conic_prox, nearest, nearest_point
from cvxnorms.solving.outcome import Outcome

VALUE_TOLERANCE = 1e-9
# The middle of such an interval is right to 1e-6, even with 2e-7 of noise left out.
ESTIMATE_GAP = 1.6e-6


class Norm(ABC):
    """A norm, or more generally a gauge: a CVXPY atom when called, and its calculus on arrays.

    To define one, write `conic_form`; everything else follows. Attributes are set once.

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

    #: Whether the norm depends on |x| alone and grows with it, so that it takes convex arguments.
    monotone = False
    _name: str
    _parametric = False
    _between_l2_and_l1 = False

    def __init_subclass__(cls) -> None:
        if "_name" not in vars(cls):
            cls._name = cls.__name__

    @abstractmethod
    def conic_form(self, x: cp.Expression) -> Model | Form:
        """A convex expression and a list of constraints, whose minimum is the norm of x.

        Make fresh variables on each call, and use no constant term: the form must scale with x.
        """

    def check_shape(self, shape: Shape) -> None:  # noqa: B027
        """Raise a ValueError if the norm is not defined on arrays of this shape."""

    def __call__(self, x: Any) -> cp.Expression:
        """The norm of x, as a CVXPY expression."""
        x = self._expression(x)
        return make_atom(self, self._cones(x.shape) or self._form(x.shape).cones.present, x)

    @cached_property
    def dual(self) -> "Norm":
        """The dual norm (the polar gauge): max ⟨u, x⟩ over the unit ball."""
        return DualNorm(self)

    def bounds(self, x: Any, time_limit: float | None = None) -> Bounds:
        """True bounds on the norm of x, with their witnesses. It always returns."""
        budget = Budget(time_limit)
        bounds = self._checked_bounds(x, budget, VALUE_TOLERANCE)
        if bounds.upper == math.inf and is_single(x):
            x = as_array(x, "x")  # rounding alone may have put it outside the domain
            near = self._forgiven(x, nearest(self, x, budget), SINGLE_ROUNDING * inf_norm(x))
            return bounds if near is None else self._checked_bounds(near, budget, VALUE_TOLERANCE)
        return bounds

    def value(self, x: Any) -> float:
        """The norm of x to 1e-9, relative. Raises `AccuracyError` if that cannot be certified."""
        return self._certified(x).upper

    def subgradient(self, x: Any) -> Array:
        """An array u with ``dual(u) <= 1`` and ⟨u, x⟩ equal to the norm of x."""
        return self._inside_domain(x, "subgradient").lower_witness

    def decompose(self, x: Any) -> Decomposition:
        """x as a cheapest sum of atoms, for norms that have atoms."""
        x, unit = self._argument(x, "x")
        return self._decompose(x).scaled(unit)

    def prox(self, v: Any, t: float = 1.0) -> Array:
        """argmin ½‖x − v‖² + t·f(x), to 1e-8 or better relative to v."""
        (v, unit), t = self._argument(v, "v"), as_nonnegative(t, "t")
        return _times(self._prox(v, t / unit), unit) if t and unit else v * unit

    def prox_squared(self, v: Any, t: float = 1.0) -> Array:
        """argmin ½‖x − v‖² + t·f(x)², to 1e-8 or better relative to v."""
        (v, unit), t = self._argument(v, "v"), as_nonnegative(t, "t")
        return _times(self._prox_squared(v, t), unit) if t and unit else v * unit

    def project(self, v: Any, radius: float = 1.0) -> Array:
        """The point nearest to v whose norm is at most `radius`, to 1e-8 or better."""
        (v, unit), radius = self._argument(v, "v"), as_nonnegative(radius, "radius")
        return _times(self._project(v, radius / unit), unit) if unit else v * unit

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:
            raise AttributeError(f"A norm is immutable: build a new one with another {name}.")
        super().__setattr__(name, value)

    # A built-in norm overrides what follows with closed forms. The arrays are checked and finite.

    def _cones(self, shape: Shape) -> frozenset[int] | None:
        """The kinds of cone in the conic form, if they are known without building it."""
        return None

    def _is_finite(self, shape: Shape) -> bool:
        """Whether the norm is known to be finite everywhere."""
        return False

    def _is_definite(self, shape: Shape) -> bool:
        """Whether the norm is known to vanish only at 0, so that its dual is finite."""
        return False

    def _blocks(self, shape: Shape) -> Blocks | None:
        """The blocks, if the norm is the cheapest sum of pieces on blocks."""
        return None

    def _steps_through_prox(self, shape: Shape) -> bool:
        """Whether to project, and take squared proxes, by a search over the step of `_prox`."""
        return False

    def _spectrum(self, v: Array) -> Spectrum | None:
        """What the prox shrinks one by one, if it does; that gives the step without a search."""
        return None

    def _bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        return conic_bounds(self, x, budget, tol)

    def _dual_bounds(self, u: Array, budget: Budget, tol: float) -> Bounds:
        blocks = self._blocks(u.shape)
        return blocks.dual_bounds(u, budget) if blocks else conic_bounds(self.dual, u, budget, tol)

    def _decompose(self, x: Array) -> Decomposition:
        blocks = self._blocks(x.shape)
        if blocks is None:
            raise TypeError(f"{self!r} has no atoms to decompose into. Use subgradient instead.")
        if not x.any():
            return blocks.decompose(x, blocks.none, np.zeros(0))
        return self._inside_domain(x, "decomposition").upper_witness

    def _prox(self, v: Array, t: float) -> Array:
        try:
            x = conic_prox(self, v, linear=t)
        except AccuracyError:
            if (ray := self._prox_at_threshold(v, t)) is None:
                raise
            return ray
        if (
            0 < inf_norm(x) < 1e-5 * inf_norm(v)
            and (ray := self._prox_at_threshold(v, t)) is not None
        ):
            return ray
        return x

    def _prox_at_threshold(self, v: Array, t: float) -> Array | None:
        """The prox, if t is within 1e-8 of dual(v) or past it, where solvers do worst.

        The prox is at most (1 − t/dual(v))·‖v‖ long, and closer than that to this multiple of the
        best atom.
        """
        dual = self._dual_bounds(v, Budget(), VALUE_TOLERANCE)
        if t < dual.upper * (1 - 1.001e-8):
            return None
        if t >= dual.lower * (1 - 1e-14):
            return np.zeros_like(v)
        atom = dual.lower_witness
        return (dual.lower - t) / np.vdot(atom, atom) * atom + 0.0

    def _prox_squared(self, v: Array, t: float) -> Array:
        if not self._steps_through_prox(v.shape):
            with suppress(AccuracyError):
                return conic_prox(self, v, quadratic=t)
        return prox_where(self, v, radius=0.0, slope=1 / (2 * t))

    def _project(self, v: Array, radius: float) -> Array:
        if not self._steps_through_prox(v.shape):
            with suppress(AccuracyError):
                return conic_prox(self, v, radius=radius)
        return prox_where(self, v, radius=radius, slope=0.0)

    # What the atom and the working-set loop ask for.

    @property
    def _batches(self) -> int:
        """About how many constraints the conic form takes in CVXPY."""
        return 1

    def _reweighted(self, *weights: Array) -> "Norm":
        """The norm at these values of the atom's further arguments."""
        return self

    def _model(self, x: cp.Expression, *weights: cp.Expression) -> Model:
        # A form from elsewhere goes through matrices, which checks it and lowers exotic cones.
        written = self.conic_form(x) if self._cones(x.shape) else self._form(x.shape)
        return (
            as_model(written.in_units_of_x(), x, *weights) if isinstance(written, Form) else written
        )

    def _structure(self, shape: Shape) -> Form | Blocks | Polar:
        return self._blocks(shape) or self._form(shape)

    @cached_property
    def _compiled(self) -> dict[Shape, Form]:
        return {}

    def _form(self, shape: Shape) -> Form:
        if shape not in self._compiled:
            x = cp.Variable(shape)
            written = self.conic_form(x)
            if isinstance(written, Form):
                return written
            if not (isinstance(written, tuple) and len(written) == 2):
                raise TypeError(f"conic_form must return (value, constraints), got {written!r}.")
            self._compiled[shape] = compile_form(x, written)
        return self._compiled[shape]

    def _estimate(self, x: Array, slack: float | None) -> float:
        """The value that CVXPY reads. It never raises, and lets x miss the domain by `slack`.

        None allows what a solver would leave on data of the size of x.
        """
        if slack == 0:
            bounds = self.bounds(x)
        else:
            if self._between_l2_and_l1:  # a solver's noise is worth little, but takes many blocks
                x = np.where(np.abs(x) > 2e-7 * inf_norm(x) / x.size, x, 0)
            bounds = self._forgiving_bounds(x, Budget(), slack or solver_tolerance(x))
        if bounds.gap <= ESTIMATE_GAP:
            return bounds.lower / 2 + bounds.upper / 2
        message = f"{self!r} is only known to lie in {bounds}; its .value is the upper end."
        warnings.warn(message, AccuracyWarning, stacklevel=2)
        return bounds.upper

    def _forgiving_bounds(self, x: Array, budget: Budget, slack: float) -> Bounds:
        bounds = self._checked_bounds(x, budget, ESTIMATE_GAP)
        if bounds.upper < math.inf and bounds.gap <= ESTIMATE_GAP:
            return bounds
        near = self._forgiven(x, nearest(self, x, budget), slack)
        return bounds if near is None else self._checked_bounds(near, budget, ESTIMATE_GAP)

    def _forgiven(self, x: Array, outcome: Outcome, allowed: float) -> Array | None:
        """The point of the domain that `nearest` found, if it is within `allowed` of x."""
        if not outcome.primal_duals:
            return None
        near = nearest_point(self, x, outcome)
        return near if inf_norm(near - x) <= allowed else None

    def _expression(self, x: Any) -> cp.Expression:
        x = as_expression(x, f"The argument of {self._name}")
        self.check_shape(x.shape)
        return x

    def _argument(self, x: Any, name: str) -> tuple[Array, float]:
        """x in a unit in which its squares are safe, and that unit; 0 if x is 0."""
        if type(x) is not np.ndarray or x.dtype != np.float64:
            x = as_array(x, name)
        if 1e-60 < np.vdot(x, x) < 1e60:  # which also shows that x is finite
            self.check_shape(x.shape)
            return x, 1.0
        if not as_array(x, name).size:
            raise ValueError(f"{name} must not be empty, got shape {x.shape}.")
        self.check_shape(x.shape)
        unit = math.ldexp(0.5, math.frexp(inf_norm(x))[1])
        return x / unit, unit * bool(x.any())

    def _checked_bounds(self, x: Any, budget: Budget, tol: float) -> Bounds:
        x, unit = self._argument(x, "x")
        if not unit:
            return Bounds.exact(0.0, np.zeros_like(x))
        bounds = self._bounds(x, budget, tol)
        if unit == 1:
            return bounds
        witness = bounds.upper_witness
        witness = witness.scaled(unit) if isinstance(witness, Decomposition) else None
        lower, upper = bounds.lower * unit, bounds.upper * unit
        return replace(bounds, lower=lower, upper=upper, upper_witness=witness)

    def _certified(self, x: Any) -> Bounds:
        bounds = self.bounds(x)
        if not bounds.gap <= VALUE_TOLERANCE:
            raise AccuracyError(
                f"Could only show that {self!r} lies in [{bounds.lower:.12g}, {bounds.upper:.12g}]"
                " here. Call bounds(x, time_limit=...) to work longer, or to accept an interval.",
                bounds,
            )
        return bounds

    def _inside_domain(self, x: Any, wanted: str) -> Bounds:
        bounds = self._certified(x)
        if bounds.upper == math.inf:
            raise ValueError(
                f"{self!r} is infinite at x, so x has no {wanted}. Its prox and its projection "
                "return points where it is finite."
            )
        return bounds


class DualNorm(Norm):
    """The polar of a norm. Its operators follow from the norm's by Moreau's identity."""

    def __init__(self, primal: Norm) -> None:
        self.dual = primal
        self.monotone = primal.monotone
        self._name = f"dual_{primal._name}"

    def __call__(self, x: Any) -> cp.Expression:
        if self.dual._parametric:
            raise ValueError(
                "The dual of a norm with Parameter weights cannot be an atom. "
                "Build the norm from weights.value instead."
            )
        return super().__call__(x)

    def __repr__(self) -> str:
        return f"{self.dual!r}.dual"

    def check_shape(self, shape: Shape) -> None:
        self.dual.check_shape(shape)

    def conic_form(self, x: cp.Expression) -> Form:
        return self.dual._form(x.shape).dual()

    def _cones(self, shape: Shape) -> frozenset[int] | None:
        return self.dual._cones(shape)

    def _is_finite(self, shape: Shape) -> bool:
        return self.dual._is_definite(shape)

    @property
    def _batches(self) -> int:
        return self.dual._batches

    def _structure(self, shape: Shape) -> Form | Polar:
        blocks = self.dual._blocks(shape)
        return Polar(blocks) if blocks else self._form(shape)

    def _bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        return self.dual._dual_bounds(x, budget, tol)

    def _prox(self, v: Array, t: float) -> Array:
        return _rest(v, self.dual._project(v, t))

    def _prox_squared(self, v: Array, t: float) -> Array:
        return _rest(v, self.dual._prox_squared(v, 1 / (4 * t)))

    def _project(self, v: Array, radius: float) -> Array:
        if radius == 0:
            return conic_prox(self, v, radius=0.0)
        return _rest(v, self.dual._prox(v, radius))


def solver_tolerance(x: Array) -> float:
    """How far outside the domain a solver may leave x: ten times SCS's default tolerance."""
    return 1e-4 * max(float(np.linalg.norm(x)), 1)


def _times(x: Array, unit: float) -> Array:
    return x if unit == 1 else x * unit


def _rest(v: Array, part: Array) -> Array:
    rest = v - part
    return np.where(np.abs(rest) > 1e-14 * np.abs(v), rest, 0.0)
