"""Find the submatrices of largest norm, or prove that none exceeds a threshold."""

from cvxnorms.norms.submatrix_search.search import (
    best_principal,
    best_submatrices,
    largest_principal,
    largest_submatrix,
)

__all__ = ["best_principal", "best_submatrices", "largest_principal", "largest_submatrix"]
