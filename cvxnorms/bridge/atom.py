"""The CVXPY atom that every norm shares, and its registration.

CVXPY picks a solver from the classes of a problem's atoms, so there is one subclass for each set
of cones that a norm may need.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, selection
from cvxnorms.bridge import internals
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.bridge.models import Model, PSDBlocks, as_model
from cvxnorms.bridge.trees import Tag, identity, nodes
from cvxnorms.cones import EXP, NONNEG, POWER, PSD, SOC, by_columns, triangle
from cvxnorms.conic.form import Form, psd_rows

_CONE_LISTS = {
    NONNEG: internals.NONNEG_ATOMS,
    SOC: internals.SOC_ATOMS,
    PSD: internals.PSD_ATOMS,
    EXP: internals.EXP_ATOMS,
    POWER: internals.POWCONE_ATOMS,
}
# CVXPY's differentiating backend keeps about 400 bytes for each entry and each constraint.
MOST_DIFFENGINE_ENTRIES = 500_000


class Memo(Tag):
    """The last value of one atom, and its arguments as the last plain solve left them."""

    def __init__(self) -> None:
        super().__init__()
        self._last: tuple[list[Array], float] | None = None
        self._solved: list[Array] = []

    def mark_solved(self, arguments: list[Array]) -> None:
        self._last, self._solved = None, arguments

    def is_solved(self, arguments: list[Array]) -> bool:
        return bool(self._solved) and all(map(np.array_equal, arguments, self._solved, strict=True))

    def keep(self, arguments: list[Array], value: float) -> None:
        self._last = [np.array(argument) for argument in arguments], value

    def recall(self, arguments: list[Array], compute: Callable[[], float]) -> float:
        last = self._last
        if last and all(map(np.array_equal, arguments, last[0], strict=True)):
            return last[1]
        self.keep(arguments, value := compute())
        return value


class NormAtom(internals.Atom):
    """norm(x). A second argument, if any, holds weights that depend on parameters."""

    cones: frozenset[int]
    norm: Gauge

    def __init__(self, *arguments: Any) -> None:
        *expressions, self.norm = arguments
        super().__init__(*expressions)
        self.memo = Memo()

    def get_data(self) -> list[Any]:
        return [self.norm]

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_atom, (self.cones,), self.__dict__

    def name(self) -> str:
        return f"{self.norm.atom_name}({self.args[0].name()})"

    def format_labeled(self) -> str:
        return self.label or f"{self.norm.atom_name}({self.args[0].format_labeled()})"

    def shape_from_args(self) -> Shape:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return idx == 0 and self.norm.monotone and self.args[0].is_nonneg()

    def is_decr(self, idx: int) -> bool:
        return idx == 0 and self.norm.monotone and self.args[0].is_nonpos()

    def is_linearizable_convex(self) -> bool:
        return False  # the nonlinear-programming path cannot convert the atom

    def _supports_diffengine(self) -> bool:
        # That backend would have to differentiate the norm of a parameter.
        if self.args[0].is_constant() and self.parameters():
            return False
        x = self.args[0]
        return self.norm.traits(x.shape).constraints * x.size < MOST_DIFFENGINE_ENTRIES

    def _domain(self) -> list[cp.Constraint]:
        return [] if self.norm.traits(self.args[0].shape).finite else [Infinite(self) <= 0]

    def present_norm(self) -> Gauge:
        """The norm at the present values of its weights."""
        return self.norm.with_weights(*(weights.value for weights in self.args[1:]))

    def present_arguments(self) -> list[Array]:
        return self._dense([argument.value for argument in self.args])

    def _dense(self, values: list[Any]) -> list[Array]:
        """The arguments' values, as arrays of the arguments' shapes."""
        arrays = (value.toarray() if sp.issparse(value) else value for value in values)
        return [
            np.reshape(a, e.shape).astype(float) for a, e in zip(arrays, self.args, strict=True)
        ]

    def numeric(self, values: list[Any]) -> np.float64:
        x, *weights = arrays = self._dense(values)
        norm = self.norm.with_weights(*weights)
        if not np.isfinite(x).all():
            return np.float64("nan")
        # A solver was told to stay in the domain, and misses it in proportion to data that the
        # atom cannot see. A constant has no excuse.
        allowance = np.inf if self.memo.is_solved(arrays) else None
        allowance = allowance if self.args[0].variables() else 0.0
        return np.float64(self.memo.recall(arrays, lambda: norm.estimate(x, allowance)))

    def _grad(self, values: list[Any]) -> list[sp.csc_array | None]:
        x, *weights = self._dense(values)
        try:
            u = self.norm.with_weights(*weights).subgradient(x)
        except ValueError:  # outside the domain, where CVXPY expects None
            return [None] * len(values)
        return [sp.csc_array(u.reshape(-1, 1, order="F"))] + [None] * len(weights)


class SquaredNormAtom(NormAtom):
    """norm(x)², where `quadratic_form(x)` is that as a quadratic program.

    Its memo holds the norm itself.
    """

    cones = frozenset({NONNEG, SOC})

    def __init__(
        self, x: cp.Expression, norm: Gauge, quadratic_form: Callable[[cp.Expression], Model]
    ) -> None:
        super().__init__(x, norm)
        self.quadratic_form = quadratic_form

    def get_data(self) -> list[Any]:
        return [self.norm, self.quadratic_form]

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (SquaredNormAtom,), self.__dict__

    def name(self) -> str:
        return f"square({super().name()})"

    def format_labeled(self) -> str:
        return self.label or f"square({super().format_labeled()})"

    def has_quadratic_term(self) -> bool:
        return True

    def is_qpwa(self) -> bool:
        return self.args[0].is_pwl()

    def numeric(self, values: list[Any]) -> np.float64:
        return super().numeric(values) ** 2

    def _grad(self, values: list[Any]) -> list[sp.csc_array | None]:
        slope = 2 * super().numeric(values)
        return [None if u is None else slope * u for u in super()._grad(values)]


class Infinite(internals.Atom):
    """+∞ where its argument is +∞, and 0 elsewhere: a constraint on it states a gauge's domain."""

    def shape_from_args(self) -> Shape:
        return ()

    def sign_from_args(self) -> tuple[bool, bool]:
        return True, False

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return True

    def is_decr(self, idx: int) -> bool:
        return False

    def numeric(self, values: list[Any]) -> np.float64:
        return np.float64(0.0 if np.isfinite(values[0]) else values[0])

    def _grad(self, values: list[Any]) -> list[sp.csc_array | None]:
        return [sp.csc_array((1, 1)) if np.isfinite(values[0]) else None]


def make_atom(norm: Gauge, cones: frozenset[int], *arguments: cp.Expression) -> NormAtom:
    identity(arguments[0])  # now, so that a problem sent to another process takes it along
    return _atom_class(cones)(*arguments, norm)


def atoms_in(expression: Any) -> list[NormAtom]:
    """Our atoms in an expression, objective or constraint, outermost first."""
    return [node for node in nodes(expression) if isinstance(node, NormAtom)]


def _lower(constraints: list[Any], context: Any) -> list[cp.Constraint]:
    """The same constraints, with batches of PSD blocks in the layout that the solver reads."""
    batches = [c for c in constraints if isinstance(c, PSDBlocks)]
    others = [c for c in constraints if not isinstance(c, PSDBlocks)]
    return others + [c for batch in batches for c in _lower_blocks(batch, context)]


def _lower_blocks(blocks: PSDBlocks, context: Any) -> list[cp.Constraint]:
    entries, side = blocks
    multipliers = triangle(side)[2]
    stored = np.arange(entries.size).reshape(-1, multipliers.size)
    if context is None or internals.SvecPSD not in context.solver_supported_constraints:
        index = np.arange(side * side).reshape(1, side, side)
        unpack = (psd_rows(index, side * side) + psd_rows(index.mT, side * side)).T / 2
        return [cp.reshape(unpack @ entries[row], (side, side), order="F") >> 0 for row in stored]
    upper = context.psd_triangle_kind == internals.TriangleKind.UPPER
    if upper or not context.psd_sqrt2_scaling:
        order = by_columns(side) if upper else np.arange(multipliers.size)
        scales = 1.0 if context.psd_sqrt2_scaling else np.tile(1 / multipliers[order], len(stored))
        entries = selection(stored[:, order].ravel(), entries.size, scales) @ entries
    return [internals.SvecPSD(entries, n=side)]


def _model(norm: Gauge, x: cp.Expression, *weights: cp.Expression) -> Model:
    """The norm's conic form in CVXPY, with each cost times its weight."""
    if weights and not weights[0].parameters():
        return _model(norm.with_weights(weights[0].value), x)
    # A form with unknown cones goes through matrices, which checks it and lowers exotic cones.
    written = norm.conic_form(x) if norm.traits(x.shape).cones else norm.matrix_form(x.shape)
    return as_model(written.in_units_of_x(), x, *weights) if isinstance(written, Form) else written


def _canonicalize(
    atom: NormAtom, args: list[cp.Expression], solver_context: Any = None, **_: Any
) -> tuple[cp.Expression, list[cp.Constraint]]:
    model = _model(atom.norm, shaped(args[0], atom.args[0].shape), *args[1:])
    return canonical(model, solver_context)


def _canonicalize_square(
    atom: NormAtom, args: list[cp.Expression], solver_context: Any = None, **_: Any
) -> tuple[cp.Expression, list[cp.Constraint]]:
    value, constraints = _model(atom.norm, shaped(args[0], atom.args[0].shape))
    return canonical((cp.square(value), constraints), solver_context)


def _canonicalize_quadratic(
    atom: SquaredNormAtom, args: list[cp.Expression], solver_context: Any = None, **_: Any
) -> tuple[cp.Expression, list[cp.Constraint]]:
    model = atom.quadratic_form(shaped(args[0], atom.args[0].shape))
    return canonical(model, solver_context, quadratic=True)


def canonical(
    model: Model, solver_context: Any, quadratic: bool = False
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """CVXPY does not reduce what a canonicaliser returns."""
    value, written = model
    reduction = internals.Dcp2Cone(quad_obj=quadratic, solver_context=solver_context)
    value, constraints = internals.canonicalize_tree(reduction, value, quadratic)
    for constraint in _lower(written, solver_context):
        reduced, auxiliary = internals.canonicalize_tree(reduction, constraint, False)
        constraints += [*auxiliary, reduced]
    return shaped(value, ()), constraints


def shaped(expression: cp.Expression, shape: Shape) -> cp.Expression:
    return expression if expression.shape == shape else cp.reshape(expression, shape, order="F")


@cache
def _atom_class(cones: frozenset[int]) -> type[NormAtom]:
    cls = type("NormAtom", (NormAtom,), {"cones": cones, "__module__": __name__})
    register(cls, _canonicalize, cones)
    return cls


def register(cls: type, canonicalizer: Callable[..., Any], cones: frozenset[int]) -> None:
    """Tell CVXPY how to compile a class of atoms, and which cones that takes."""
    internals.CANON_METHODS[cls] = canonicalizer
    for cone in cones & _CONE_LISTS.keys():
        _CONE_LISTS[cone].append(cls)


def _blank_atom(cones: frozenset[int]) -> NormAtom:
    return object.__new__(_atom_class(cones))


def check_perspective(expression: Any) -> None:
    # CVXPY rebuilds a batch of cones as one cone there, and returns a wrong optimum.
    if atoms_in(expression.f):
        raise ValueError(
            "cp.perspective cannot hold a cvxnorms atom. A norm is its own perspective, so take "
            "it outside; for a squared norm f, write cp.quad_over_lin(f(x), s)."
        )


def _guard_perspective(expression: Any, *args: Any, **keywords: Any) -> Any:
    check_perspective(expression)
    return internals.perspective_canon(expression, *args, **keywords)


_plain_unpack = cp.Problem.unpack
_atoms_of: WeakKeyDictionary[cp.Problem, list[NormAtom]] = WeakKeyDictionary()


@wraps(_plain_unpack)
def _unpack(problem: cp.Problem, solution: Any) -> None:
    """Tell the problem's atoms that their arguments are a solver's, before CVXPY reads them."""
    if problem not in _atoms_of:
        atoms = atoms_in(problem)[::-1]  # inner ones first
        _atoms_of[problem] = [a for a in atoms if not a.norm.traits(a.args[0].shape).finite]
    if _atoms_of[problem] and solution.status in cp.settings.SOLUTION_PRESENT:
        for variable in problem.variables():
            variable.save_value(solution.primal_vars[variable.id])
        for atom in _atoms_of[problem]:
            if atom.args[0].value is not None:
                atom.memo.mark_solved(atom.present_arguments())
    _plain_unpack(problem, solution)


register(SquaredNormAtom, _canonicalize_square, SquaredNormAtom.cones)
internals.QUAD_CANON_METHODS[SquaredNormAtom] = _canonicalize_quadratic
register(Infinite, lambda atom, args, **_: (0 * args[0], []), frozenset())
internals.CANON_METHODS[internals.Perspective] = _guard_perspective
cp.Problem.unpack = _unpack
