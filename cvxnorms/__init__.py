"""CVXPY atoms for structured norms, with certified values, proxes and solves."""

from cvxnorms import verify
from cvxnorms.bridge.gauge import Traits
from cvxnorms.errors import AccuracyError, AccuracyWarning, NotConvexError, TooLargeError
from cvxnorms.factors import Biclusters, SparseComponents, biclusters, sparse_pca
from cvxnorms.groups import Groups
from cvxnorms.norms.atom_blocks import AtomBlocks
from cvxnorms.norms.atomic import AtomicNorm, atomic_norm
from cvxnorms.norms.base import Norm
from cvxnorms.norms.columns.convexity import (
    Convexity,
    check_convexity,
    nearest_convex,
    orthogonality_weights,
)
from cvxnorms.norms.columns.disjoint import DisjointNorm, disjoint_penalty
from cvxnorms.norms.columns.orthogonal_atomic import OrthogonalAtomicNorm, orthogonal_atomic_norm
from cvxnorms.norms.columns.orthogonality import OrthogonalityNorm, orthogonality_penalty
from cvxnorms.norms.factors.kq import KQTraceNorm, kq_trace_norm
from cvxnorms.norms.factors.psd import SparsePSDTrace, sparse_psd_trace
from cvxnorms.norms.factors.rank import kq_rank_bounds
from cvxnorms.norms.groups.group import GroupNorm, group_norm
from cvxnorms.norms.groups.k_support import KSupportNorm, k_support_norm
from cvxnorms.norms.groups.latent import LatentGroupNorm, latent_group_norm
from cvxnorms.results import Bounds, Decomposition
from cvxnorms.solving import method as _method  # noqa: F401 (it registers itself with CVXPY)
from cvxnorms.solving.blocks import Blocks, Found, ListedBlocks
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.lambda_max import lambda_max
from cvxnorms.solving.path import Path, path
from cvxnorms.solving.solve import solve

__version__ = "0.1.0"

__all__ = [
    "AccuracyError",
    "AccuracyWarning",
    "AtomBlocks",
    "AtomicNorm",
    "Biclusters",
    "Blocks",
    "Bounds",
    "Certificate",
    "Convexity",
    "Decomposition",
    "DisjointNorm",
    "Found",
    "GroupNorm",
    "Groups",
    "KQTraceNorm",
    "KSupportNorm",
    "LatentGroupNorm",
    "ListedBlocks",
    "Norm",
    "NotConvexError",
    "OrthogonalAtomicNorm",
    "OrthogonalityNorm",
    "Path",
    "SparseComponents",
    "SparsePSDTrace",
    "TooLargeError",
    "Traits",
    "atomic_norm",
    "biclusters",
    "check_convexity",
    "disjoint_penalty",
    "group_norm",
    "k_support_norm",
    "kq_rank_bounds",
    "kq_trace_norm",
    "lambda_max",
    "latent_group_norm",
    "nearest_convex",
    "orthogonal_atomic_norm",
    "orthogonality_penalty",
    "orthogonality_weights",
    "path",
    "solve",
    "sparse_pca",
    "sparse_psd_trace",
    "verify",
]
