"""Pictures of unit balls, decompositions, paths and convergence. Each returns its axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "cvxnorms.plot needs matplotlib. Install the plot extra: pip install 'cvxnorms[plot]'."
    ) from error

from cvxnorms.plot.balls import unit_ball
from cvxnorms.plot.curves import bounds, iterates, path
from cvxnorms.plot.decompositions import decomposition
from cvxnorms.plot.sparse_factors import factors

__all__ = ["bounds", "decomposition", "factors", "iterates", "path", "unit_ball"]
