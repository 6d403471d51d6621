"""The PSD form of the (k,q)-trace norm, for sparse PCA."""

from typing import Any

import cvxpy as cp

from cvxnorms.arrays import Shape
from cvxnorms.bridge.gauge import Traits
from cvxnorms.cones import PSD
from cvxnorms.inputs import as_choice
from cvxnorms.norms.base import Norm
from cvxnorms.norms.factors.relaxations import PSDRelaxation
from cvxnorms.norms.factors.sparsity import SymmetricFactorNorm
from cvxnorms.norms.factors.submatrices import Principals


def sparse_psd_trace(Z: Any, k: int, relaxation: str | None = None) -> cp.Expression:
    """tr Z where Z is a sum of PSD k × k principal blocks, and +∞ elsewhere.

    The gauge of the matrices aaᵀ, for unit a with at most k non-zeros. Favours covariances with few
    sparse principal components; its dual is the best k-sparse variance.

    Parameters
    ----------
    Z : expression
        A square matrix, which the atom forces to be symmetric.
    k : int
    relaxation : None or "sdp"
        A different gauge of polynomial size, with a larger domain. None is the exact one.

    Notes
    -----
    The exact gauge is NP-hard. A plain ``solve()`` writes one PSD cone for each block, and raises
    `TooLargeError` past 20,000 of them (fewer for k > 8); `cvxnorms.solve` needs only the useful
    ones.

    Examples
    --------
    >>> round(float(sparse_psd_trace([[1, 1, 0], [1, 2, 1], [0, 1, 1]], 2).value), 5)
    4.0
    >>> float(sparse_psd_trace([[1, 1, 1]] * 3, 2).value)
    inf

    References
    ----------
    Richard, Obozinski & Vert (2014), Tight convex relaxations for sparse matrix factorization.
    """
    return (SparsePSDTrace(k) if relaxation is None else SparsePSDTrace(k).relaxed(relaxation))(Z)


class SparsePSDTrace(SymmetricFactorNorm):
    """The gauge of `sparse_psd_trace`, as an object. `decompose` gives the sparse components."""

    atom_name = "sparse_psd_trace"

    def __repr__(self) -> str:
        return f"SparsePSDTrace({self.k})"

    def relaxed(self, kind: str) -> Norm:
        """A lower bound of polynomial size: "sdp"."""
        as_choice(kind, "relaxation", ("sdp",))
        return PSDRelaxation(self.k)

    def traits(self, shape: Shape) -> Traits:
        return Traits(definite=True, cones=frozenset({PSD}))

    def make_blocks(self, shape: Shape) -> Principals:
        return Principals(shape, self.k)
