"""The step t at which a prox is a projection or a squared prox, for a norm that shrinks lengths.

x = prox(v, t) is the projection on a ball when f(x) is its radius, and the prox of c·f² when
f(x) = t/2c. Both say f(x) = radius + slope·t, and the left side falls as t grows.
"""

import numpy as np

from cvxnorms.arrays import Array, running_sums
from cvxnorms.checks.duality import Penalty


def shrinkage_step(lengths: Array, weights: Array | None, penalty: Penalty) -> float:
    """The step, if the norm of the prox is Σ weights·(lengths − t·weights)₊. None means ones."""
    radius, slope = step_line(penalty)
    if weights is None:
        totals = running_sums(np.sort(lengths)[::-1])
        rates = np.arange(1.0, totals.size + 1)
    else:
        order = np.argsort(-lengths / weights)
        totals = running_sums((lengths * weights)[order])
        rates = running_sums(weights[order] ** 2)
    # The sum is the largest of the lines that keep its first terms, and so is their root.
    return float(((totals - radius) / (rates + slope)).max(initial=0))


def step_line(penalty: Penalty) -> tuple[float, float]:
    """The radius and the slope."""
    return (0.0, 0.5 / penalty.quadratic) if penalty.quadratic else (penalty.radius, 0.0)
