"""Equal expressions in place of those that CVXPY compiles wrongly, or not at all."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import canonical, check_perspective, register, shaped
from cvxnorms.bridge.models import Model
from cvxnorms.bridge.trees import rewritten
from cvxnorms.cones import SOC
from cvxnorms.tolerances import ROUNDING

# A matrix that is semidefinite but for single-precision rounding is definite after this shift,
# relative to its largest entry.
DEFINITE_SHIFT = 1e-5
# A sparse matrix up to this side is factored as a dense one, where that keeps more of it.
DENSE_UP_TO = 3_000


def repaired(root: Any) -> Any:
    """The same problem, expression or list of constraints, safe to compile."""
    return rewritten(root, _repair)


def _repair(node: Any, original: Any) -> Any:
    if isinstance(node, internals.QuadForm):
        return _quad_form(node.args[0], original.args[1])
    if isinstance(node, cp.Constant) and node.is_imag() and abs(node.value.real).max() > 0:
        # CVXPY drops a real part below 1e-5.
        return cp.Constant(node.value.real) + 1j * cp.Constant(node.value.imag)
    if isinstance(node, internals.POWERS):
        return _power(node)
    if isinstance(node, internals.GeoMean):
        return node.copy([_OwnVariable(node.args[0])])
    if isinstance(node, internals.Perspective):
        return _perspective(node)
    if isinstance(node, internals.SuppFuncAtom):
        function = internals.support_function(node)
        if (constraints := repaired(function.constraints)) is not function.constraints:
            return cp.suppfunc(function.x, constraints)(*node.args)
    return node


def _power(node: Any) -> cp.Expression:
    """With its own exponent, which CVXPY would round to a fraction."""
    (x,), p = node.args, float(node.p.value)
    if x.is_constant():
        return node
    if 0 < p < 1 and node.p_used is not None:
        x = _OwnVariable(x)
    if node.p_used is not None and abs(node.p_used - p) > ROUNDING * abs(p):
        return cp.power(x, p, approx=False)
    return node if x is node.args[0] else node.copy([x])


class _OwnVariable(internals.AffAtom):
    """Its argument, compiled as a variable that equals it.

    In the cones of a root CVXPY adds 1 to the argument, which would round a small constant away.
    """

    def shape_from_args(self) -> Shape:
        return self.args[0].shape

    def is_incr(self, idx: int) -> bool:
        return True

    def is_decr(self, idx: int) -> bool:
        return False

    def numeric(self, values: list[Any]) -> Any:
        return values[0]

    def copied(self, args: list[cp.Expression], **_: Any) -> Model:
        if isinstance(args[0], cp.Variable):
            return args[0], []
        variable = cp.Variable(self.shape)
        return variable, [variable == args[0]]


register(_OwnVariable, _OwnVariable.copied, frozenset())


def _quad_form(x: cp.Expression, matrix: cp.Expression) -> cp.Expression:
    """xᴴQx depends on the Hermitian part of Q alone, but CVXPY may read one triangle instead."""
    Q, sign = matrix.value, 1 if matrix.is_psd() else -1
    Q = (Q + Q.conj().T) / 2
    if x.is_constant():
        return cp.quad_form(x, Q)
    # A matrix that is nearly 0 passes both of CVXPY's tests, and then its diagonal decides.
    if matrix.is_psd() and matrix.is_nsd() and Q.diagonal().real.sum() < 0:
        sign = -1
    if x.is_complex():
        x = cp.hstack([cp.vec(part(x), order="F") for part in (cp.real, cp.imag)])
        Q = sp.block_array([[sp.csr_array(Q.real), -Q.imag], [Q.imag, Q.real]], format="csc")
    check_semidefinite(sign * Q.real)
    # The wrapper keeps the sign of the entries, which the DCP rules read.
    return _WholeQuadForm(x, cp.psd_wrap(Q.real) if sign > 0 else internals.nsd_wrap(Q.real))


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
    roots, unit = _with_unit_diagonal(Q)
    for dense in False, True:
        matrix = unit.toarray() if dense else unit
        with warnings.catch_warnings(action="ignore"):  # of pivots that rounding made negative
            scale, factor, _ = internals.decomp_quad(matrix, cond=ROUNDING)
        # The sparse factorisation drops small pivots whatever it is told.
        if (
            factor.shape[1] == np.count_nonzero(roots)
            or not sp.issparse(unit)
            or len(roots) > DENSE_UP_TO
        ):
            break
    if not factor.size:
        return np.zeros((0, len(roots)))
    return (sp.diags_array(roots * np.sqrt(scale)) @ factor).T


def _with_unit_diagonal(Q: Any) -> tuple[Array, Any]:
    roots = np.sqrt(np.abs(Q.diagonal()))
    inverse = sp.diags_array(1 / np.where(roots, roots, 1))
    return roots, inverse @ Q @ inverse


register(_WholeQuadForm, _WholeQuadForm.squares, frozenset({SOC}))
internals.QUAD_CANON_METHODS[_WholeQuadForm] = internals.QUAD_CANON_METHODS[internals.QuadForm]


def check_semidefinite(Q: Any) -> None:
    """CVXPY's own test is absolute, and `psd_wrap` skips it."""
    if not _is_semidefinite(_with_unit_diagonal(Q)[1]):
        raise ValueError(
            "The matrix Q of a quad_form has a symmetric part, (Q + Q.T) / 2, that is not "
            "semidefinite, so the problem is not convex. Pass a symmetric, semidefinite Q."
        )


def _is_semidefinite(Q: Any) -> bool:
    """By the signs of the pivots, in an elimination that keeps to the diagonal."""
    from scipy.sparse.linalg import splu

    shift = DEFINITE_SHIFT * (abs(Q).max() or 1)
    if not sp.issparse(Q):
        return lapack.dpotrf(Q + shift * np.eye(len(Q)))[1] == 0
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
