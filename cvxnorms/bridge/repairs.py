"""Equal expressions in place of those that CVXPY compiles wrongly, or not at all."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Shape
from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import canonical, check_perspective, register, shaped
from cvxnorms.bridge.models import Model
from cvxnorms.bridge.trees import rewritten
from cvxnorms.cones import SOC
from cvxnorms.tolerances import ROUNDING

# A matrix that is semidefinite but for single-precision rounding is definite after this shift,
# relative to its largest entry.
DEFINITE_SHIFT = 1e-5


def repaired(root: Any) -> Any:
    """The same problem, expression or list of constraints, safe to compile."""
    return rewritten(root, _repair)


def _repair(node: Any, _: Any) -> Any:
    if isinstance(node, internals.QuadForm):
        node = _symmetric_quad_form(node)
        return node if any(arg.is_complex() for arg in node.args) else _WholeQuadForm(*node.args)
    if isinstance(node, internals.Perspective):
        return _perspective(node)
    if isinstance(node, internals.SuppFuncAtom):
        function = internals.support_function(node)
        if (constraints := repaired(function.constraints)) is not function.constraints:
            return cp.suppfunc(function.x, constraints)(*node.args)
    return node


def _symmetric_quad_form(node: Any) -> cp.Expression:
    """xᵀQx depends on the symmetric part of Q alone, but CVXPY may read one triangle instead."""
    x, matrix = node.args
    Q = matrix.value
    if not abs(Q - Q.conj().T).max() > 0:
        return node
    Q, sign = (Q + Q.conj().T) / 2, 1 if matrix.is_psd() else -1
    if not _is_semidefinite(sign * Q):
        raise ValueError(
            "The matrix Q of a quad_form is not symmetric, and (Q + Q.T) / 2, which gives the same "
            f"values, is not {'positive' if sign > 0 else 'negative'} semidefinite. So the problem "
            "is not convex. Pass a symmetric, semidefinite Q."
        )
    # The wrapper keeps the sign of the entries, which the DCP rules read.
    return cp.quad_form(x, cp.psd_wrap(Q) if sign > 0 else internals.nsd_wrap(Q))


class _WholeQuadForm(internals.QuadForm):
    """In a constraint, CVXPY would drop the pivots of Q that are below 2e-10 of the largest."""

    def squares(self, args: list[cp.Expression], solver_context: Any = None, **_: Any) -> Model:
        sign = 1 if self.is_atom_convex() else -1
        root = square_root(sign * self.args[1].value)
        if not root.size:
            return cp.Constant(0.0), []
        image = root @ cp.vec(args[0], order="F")
        value, constraints = canonical((cp.sum_squares(image), []), solver_context)
        return shaped(sign * value, self.shape), constraints


def square_root(Q: Any) -> Any:
    """R with RᵀR = Q, for a symmetric and semidefinite Q, to the rounding of each row."""
    roots = np.sqrt(np.abs(Q.diagonal()))
    inverse = sp.diags_array(1 / np.where(roots, roots, np.inf))
    with warnings.catch_warnings(action="ignore"):  # of pivots that rounding made negative
        scale, factor, negative = internals.decomp_quad(inverse @ Q @ inverse, cond=ROUNDING)
    if negative.size and scale * abs(negative).max() ** 2 > DEFINITE_SHIFT:
        raise ValueError(
            "The matrix of a quad_form is not semidefinite, so the problem is not convex. "
            "Clip its negative eigenvalues."
        )
    return (
        (sp.diags_array(roots * np.sqrt(scale)) @ factor).T
        if factor.size
        else np.zeros((0, len(roots)))
    )


register(_WholeQuadForm, _WholeQuadForm.squares, frozenset({SOC}))
internals.QUAD_CANON_METHODS[_WholeQuadForm] = internals.QUAD_CANON_METHODS[internals.QuadForm]


def _is_semidefinite(Q: Any) -> bool:
    """By the signs of the pivots, in an elimination that keeps to the diagonal."""
    from scipy.sparse.linalg import splu

    shift = DEFINITE_SHIFT * (abs(Q).max() or 1)
    shifted = sp.csc_array(Q) + shift * sp.eye_array(Q.shape[0], format="csc")
    try:
        factors = splu(shifted, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:  # singular
        return False
    on_diagonal = np.array_equal(factors.perm_r, factors.perm_c)
    return on_diagonal and bool((factors.U.diagonal().real > 0).all())


class Perspective(internals.Atom):
    """s·f(x/s) for a convex f, on the arguments (s, x…). It compiles from f's own cone program.

    CVXPY's rebuilds a batch of second-order cones as one cone, which is another function.
    """

    def __init__(self, *arguments: Any) -> None:
        *expressions, self.f = arguments
        super().__init__(*expressions)

    def get_data(self) -> list[Any]:
        return [self.f]

    def shape_from_args(self) -> Shape:
        return self.f.shape

    def sign_from_args(self) -> tuple[bool, bool]:
        return self.f.is_nonneg(), self.f.is_nonpos()

    def is_atom_convex(self) -> bool:
        return True

    def is_atom_concave(self) -> bool:
        return False

    def is_incr(self, idx: int) -> bool:
        return False

    def is_decr(self, idx: int) -> bool:
        return False

    def _grad(self, values: list[Any]) -> list[None]:
        return [None] * len(values)


def _perspective(node: Any) -> cp.Expression:
    check_perspective(node)
    (s, *inputs), f = node.args, repaired(node.f)
    if f.is_affine():
        origin = [cp.Constant(np.zeros(x.shape)) for x in inputs]
        value = _at(f, inputs) + (s - 1) * _at(f, origin)
        return cp.reshape(value, node.shape, order="F")
    return Perspective(s, *inputs, f) if f.is_convex() else -Perspective(s, *inputs, -f)


def _at(f: cp.Expression, inputs: list[cp.Expression]) -> cp.Expression:
    """f with these in place of its variables."""
    given = dict(zip(map(id, f.variables()), inputs, strict=True))
    return rewritten(f, lambda node, original: given.get(id(original), node))
