"""Lower bounds of polynomial size on the (k,q)-trace norm and on its PSD form.

Each is a gauge that is at most 1 on every atom, and so lies below the atomic norm.
"""

import math
from typing import Any

import cvxpy as cp
import numpy as np

from cvxnorms.arrays import Array, Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.bridge.models import Model
from cvxnorms.budget import Budget
from cvxnorms.cones import NONNEG, PSD, SOC
from cvxnorms.norms.factors.sparsity import FactorNorm, SymmetricFactorNorm
from cvxnorms.norms.forms import below_product
from cvxnorms.results import Bounds


class _Relaxation(FactorNorm):
    kind: str

    def __repr__(self) -> str:
        return f"KQTraceNorm({self.k}, {self.q}).relaxed({self.kind!r})"


class L1TraceRelaxation(_Relaxation):
    """max(‖Z‖₁/√(kq), ‖Z‖_*), the tightest mixture of the ℓ1 and trace norms."""

    kind, atom_name = "l1_trace", "kq_l1_trace"

    def conic_form(self, x: cp.Expression) -> Model:
        return cp.maximum(cp.sum(cp.abs(x)) / math.sqrt(self.k * self.q), cp.normNuc(x)), []

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({NONNEG, PSD})
        return Traits(finite=True, definite=True, cones=cones)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        left, values, right = np.linalg.svd(x, full_matrices=False)
        signs = np.sign(x) / math.sqrt(self.k * self.q)
        l1, trace = float(np.vdot(signs, x)), float(values.sum())
        return Bounds.exact(l1, signs) if l1 > trace else Bounds.exact(trace, left @ right)


class SOCPRelaxation(_Relaxation):
    """min (Σa + Σb)/2 with Z_ij² ≤ P_ij·Q_ji, where P spreads a over q columns, Q b over k rows.

    On an atom, a and b are the squares of its two factors. It is exact on matrices of rank one.
    """

    kind, atom_name = "socp", "kq_socp"
    monotone = True

    def conic_form(self, x: cp.Expression) -> Model:
        m, n = x.shape
        a, b = cp.Variable(m), cp.Variable(n)
        (P, rows), (Q, columns) = _spread(a, n, self.q), _spread(b, m, self.k)
        return (cp.sum(a) + cp.sum(b)) / 2, [below_product(x, P, Q.T), *rows, *columns]

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({NONNEG, SOC})
        return Traits(finite=True, definite=True, cones=cones)


class SDPRelaxation(_Relaxation):
    """The SOCP, with a and b the diagonals of [[A, Z], [Zᵀ, B]] ⪰ 0, and A and B lifted as well.

    It is at least the other two relaxations, and exact at full size.
    """

    kind, atom_name = "sdp", "kq_sdp"

    def conic_form(self, x: cp.Expression) -> Model:
        (m, n), k, q = x.shape, self.k, self.q
        if 1 in (k, q):  # the SOCP is already exact
            return SOCPRelaxation(k, q).conic_form(x)
        A, B = cp.Variable((m, m), symmetric=True), cp.Variable((n, n), symmetric=True)
        a, b = cp.diag(A), cp.diag(B)
        constraints = [cp.bmat([[A, x], [x.T, B]]) >> 0]
        if (m, n) != (k, q):
            P, rows = _spread(a, n, q, exactly=True)
            Q, columns = _spread(b, m, k, exactly=True)
            constraints += [below_product(x, P, Q.T), *rows, *columns]
            for gram, level, other in (A, k, Q), (B, q, P):
                if level < gram.shape[0]:
                    R, lifted = _lift(gram, level, exactly=True)
                    # On an atom, both sides are 1 on the support of this factor and 0 off it.
                    link = cp.sum(R, axis=0) + cp.diag(gram) == cp.sum(other, axis=0)
                    constraints += [*lifted, link]
        return (cp.sum(a) + cp.sum(b)) / 2, constraints

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({NONNEG, SOC} if 1 in (self.k, self.q) else {NONNEG, SOC, PSD})
        return Traits(finite=True, definite=True, cones=cones)


class PSDRelaxation(SymmetricFactorNorm):
    """tr Z on the PSD matrices that `_lift` allows. It is exact for k ≤ 2 and at full size."""

    atom_name = "sparse_psd_sdp"

    def __repr__(self) -> str:
        return f"SparsePSDTrace({self.k}).relaxed('sdp')"

    def conic_form(self, x: cp.Expression) -> Model:
        p = x.shape[0]
        if self.k == 1:
            d = cp.Variable(p)
            return cp.sum(d), [d >= 0, x == cp.diag(d)]
        A = cp.Variable((p, p), symmetric=True)
        lifted = _lift(A, self.k)[1] if self.k < p else []
        return cp.trace(A), [x == A, A >> 0, *lifted]

    def traits(self, shape: Shape) -> Traits:
        cones = frozenset({NONNEG} if self.k == 1 else {NONNEG, SOC, PSD})
        return Traits(definite=True, cones=cones)

    def compute_bounds(self, x: Array, budget: Budget, tol: float) -> Bounds:
        # With an empty row the form has no interior, so the smaller matrix goes first.
        inner = x[self._in_use(x)]
        if inner.size < x.size and super().compute_bounds(inner, budget, tol).upper < math.inf:
            return Bounds.exact(float(np.trace(x)), np.eye(len(x)))
        return super().compute_bounds(x, budget, tol)


RELAXATIONS = {r.kind: r for r in (L1TraceRelaxation, SOCPRelaxation, SDPRelaxation)}


def _spread(
    a: cp.Expression, places: int, level: int, exactly: bool = False
) -> tuple[cp.Expression, list[Any]]:
    """A matrix whose row i holds a[i] in `level` of its places, or a mixture of such rows.

    The caller's cones must keep it non-negative.
    """
    full = cp.outer(a, np.ones(places))
    if level == places:
        return full, []
    P = cp.Variable(full.shape)
    sums = cp.sum(P, axis=1)
    caps = [full >= P] if level > 1 else []
    return P, [sums == level * a if exactly else sums <= level * a, *caps]


def _lift(A: cp.Expression, k: int, exactly: bool = False) -> tuple[cp.Expression, list[Any]]:
    """A_ij² ≤ R_ij·R_ji, where row i of R spreads A_ii over k − 1 places off the diagonal."""
    p = A.shape[0]
    others, constraints = _spread(cp.diag(A), p - 1, k - 1, exactly)
    i, j = np.indices((p, p))
    R = cp.multiply(i != j, others[i, np.minimum(j - (j > i), p - 2)])
    i, j = np.triu_indices(p, 1)
    return R, [below_product(A[i, j], others[i, j - 1], others[j, i]), *constraints]
