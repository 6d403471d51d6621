"""Where a solve starts, given the values that the variables hold."""

from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from cvxnorms.arrays import Array
from cvxnorms.bridge.atom import atoms_in
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.bridge.recognition import NormModel
from cvxnorms.budget import Budget
from cvxnorms.linear import LinearMap
from cvxnorms.solving.blocks import Chosen, ListedBlocks
from cvxnorms.solving.pieces import VectorPieces
from cvxnorms.solving.proximal.problem import ProximalProblem, Start
from cvxnorms.solving.routes import Router
from cvxnorms.solving.working_set import IDLE

# Finding the blocks of a point can take longer than a solve, so the last ones are kept.
_last: WeakKeyDictionary[cp.Problem, tuple[Start | None, list[Chosen | None]]] = WeakKeyDictionary()


def remember(router: Router, problem: cp.Problem) -> None:
    # With other weights, or other shares of several norms, the blocks may be numbered anew.
    atoms = atoms_in(problem)
    if not any(atom.args[1:] for atom in atoms):
        _last[problem] = router.start if len(atoms) == 1 else None, router.starts


def start_from_values(router: Router, problem: cp.Problem, budget: Budget) -> None:
    """Start at the variables' values, if a closed form splits them, or else at the last solve."""
    if all(variable.value is None for variable in problem.variables()):
        return
    router.start, router.starts = _last.get(problem, (None, []))
    if recognised := router.recognise(problem):
        with np.errstate(all="ignore"):
            router.start = _start_at(recognised.model, recognised.point(), budget) or router.start


def _start_at(model: NormModel, z: Array, budget: Budget) -> Start | None:
    restricted, problem = ProximalProblem(model), model.problem
    eta = problem.A.apply(z) + problem.offset
    # A point that is worse than 0 is no head start.
    if not (restricted.usable and problem.loss.value(eta) <= problem.loss.value(problem.offset)):
        return None
    x, beta = z[: problem.size], eta @ restricted.basis.weighted
    if restricted.blocks is None:
        return Start(None, [x[restricted.penalised]], beta, 1.0)
    if isinstance(restricted.blocks, ListedBlocks) and model.norm.has_fast_prox(model.shape):
        split = _pieces(model.norm, restricted.blocks, x.reshape(model.shape), budget)
        return split and Start(*split, beta, 1.0)
    return None


def _pieces(
    norm: Gauge, blocks: ListedBlocks, x: Array, budget: Budget
) -> tuple[Chosen, list[Array]] | None:
    """The blocks that x uses, and its piece on each: a multiple of a subgradient there."""
    u = norm.bounds(x, budget.search_remaining).lower_witness
    chosen = np.flatnonzero(blocks.values(u) >= 1 - IDLE)
    pieces = blocks.pieces(chosen)
    if not (chosen.size and isinstance(pieces, VectorPieces)):
        return None
    owner, total = (
        pieces.owner,
        LinearMap((pieces.steps,), (pieces.support.size, pieces.owner.size)),
    )
    directions = total.adjoint(u.ravel()[pieces.support])
    directions /= np.sqrt(np.bincount(owner, directions**2))[owner]
    atoms = LinearOperator(
        (pieces.support.size, chosen.size),
        lambda lengths: total.apply(directions * lengths[owner]),
        lambda v: np.bincount(owner, directions * total.adjoint(v)),
        dtype=float,
    )
    lengths = lsqr(atoms, x.ravel()[pieces.support], atol=0, btol=0)[0]
    parts = np.split(directions * lengths[owner], np.cumsum(np.bincount(owner))[:-1])
    used = np.flatnonzero(lengths > IDLE * lengths.max())
    return chosen[used], [parts[i] for i in used]
