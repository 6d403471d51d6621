"""A norm as the atom and the solvers see it."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import cvxpy as cp

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.models import Model
from cvxnorms.conic.form import Form
from cvxnorms.results import Bounds, Decomposition

if TYPE_CHECKING:  # `bridge` only hands these on
    from cvxnorms.solving.blocks import Blocks, Polar


class Traits(NamedTuple):
    """What a norm knows of itself at one shape. The defaults are always safe.

    Attributes
    ----------
    finite : bool
        Whether the norm is known to be finite everywhere.
    definite : bool
        Whether it vanishes only at 0, so that its dual is finite.
    fast_prox : bool or None
        Whether `compute_prox` needs no conic solve. None means yes if it is overridden.
    cones : frozenset or None
        The kinds of cone in the conic form, from `cvxnorms.cones`. None finds them by compiling it.
    constraints : int
        About how many constraints the conic form takes in CVXPY.
    separable : bool
        Whether it is a weighted ℓ1 norm. Its sum with a monotone norm then has a closed-form prox.
    fast_dual : bool
        Whether neither the norm nor its dual needs a conic solve.
    direct : "prox", "prox_squared" or "project"
        The operator that is computed directly. The other two may search over its step.
    """

    finite: bool = False
    definite: bool = False
    fast_prox: bool | None = None
    cones: frozenset[int] | None = None
    constraints: int = 1
    separable: bool = False
    fast_dual: bool = False
    direct: str = "prox"


class Gauge(Protocol):
    """All that the packages below `norms` may ask of a norm. `Norm` documents each member."""

    atom_name: str
    monotone: bool

    @property
    def dual(self) -> Gauge: ...
    def value(self, x: Any, time_limit: float | None = None) -> float: ...
    def bounds(self, x: Any, time_limit: float | None = None) -> Bounds: ...
    def estimate(self, x: Array, allowance: float | None) -> float: ...
    def subgradient(self, x: Any) -> Array: ...
    def decompose(self, x: Any) -> Decomposition: ...
    def prox(self, v: Any, t: float = 1.0, time_limit: float | None = None) -> Array: ...
    def prox_squared(self, v: Any, t: float = 1.0, time_limit: float | None = None) -> Array: ...
    def project(self, v: Any, radius: float = 1.0, time_limit: float | None = None) -> Array: ...

    def traits(self, shape: Shape) -> Traits: ...
    def has_fast_prox(self, shape: Shape) -> bool: ...
    def with_weights(self, *weights: Array) -> Gauge: ...
    def plus_l1(self, factor: float) -> Gauge: ...
    def __add__(self, other: Any) -> Gauge: ...
    def __mul__(self, factor: Any) -> Gauge: ...

    def conic_form(self, x: cp.Expression) -> Model | Form: ...
    def matrix_form(self, shape: Shape) -> Form: ...
    def make_blocks(self, shape: Shape) -> Blocks | None: ...
    def working_form(self, shape: Shape) -> Form | Blocks | Polar: ...
