"""Sparse factors by count: each is the proved best for what the earlier ones leave."""

from cvxnorms.factors.biclustering import biclusters
from cvxnorms.factors.pca import sparse_pca
from cvxnorms.factors.results import Biclusters, SparseComponents, SparseFactors

__all__ = ["Biclusters", "SparseComponents", "SparseFactors", "biclusters", "sparse_pca"]
