"""Paraboloids that osculate the set of atoms, with the curvature from differences of the oracle.

They only propose points. Nothing that is returned relies on their accuracy.
"""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm as length

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.norms.oracle.queries import Oracle
from cvxnorms.tolerances import NEGLIGIBLE, NOISE

# Relative to u: the tilt that singles out one of several atoms that tie, and a difference's step.
TILT, STEP = 1e-2, 1e-6
# Relative to an atom: how far its neighbours on one smooth piece may be.
NEAR = 0.1
# Two tilts that differ by less than this share are the same.
SAME_TILT = 0.01
# Differences of step 1e-6 cannot tell a smaller curvature from none, or closer directions apart.
LEAST_CURVATURE, LEAST_ANGLE = 1e-5, 1e-7


class Paraboloid(NamedTuple):
    """Near `atom`, the set of atoms is atom + tangents @ w − inward·‖w‖²/2.

    The oracle returns `atom` at u + ‖u‖·tilt. A paraboloid without a tilt is a flat cut.
    """

    atom: Array
    tilt: Array | None
    tangents: Array
    inward: Array

    @classmethod
    def flat(cls, atom: Array) -> Paraboloid:
        return cls(atom, None, np.zeros((atom.size, 0)), np.zeros(atom.size))

    def covers(self, atom: Array) -> bool:
        """Whether `atom` is a close neighbour on the same smooth piece."""
        gap, size = atom - self.atom, length(atom)
        near = length(gap) <= NEAR * size
        return bool(near and length(self.normal_part(gap)) <= 2 * NEAR * length(gap) + NOISE * size)

    def normal_part(self, vector: Array) -> Array:
        basis = self.tangents / length(self.tangents, axis=0)
        return vector - basis @ (vector @ basis)


def refitted(
    oracle: Oracle, u: Array, paraboloids: list[Paraboloid], budget: Budget
) -> list[Paraboloid]:
    """The paraboloids, moved to where u is normal to them. Those that meet there merge."""
    fresh: list[Paraboloid] = []
    for old in paraboloids:
        if budget.exhausted():
            return [*fresh, Paraboloid.flat(old.atom)]
        tilt, atom = _single_out(oracle, u, old)
        if not any(paraboloid.covers(atom) for paraboloid in fresh):
            paraboloid = _fit(oracle, u, tilt, atom)
            # The fit drops the part of the tilt that pushed the atom along its piece.
            if length(tilt - np.asarray(paraboloid.tilt)) > SAME_TILT * length(tilt):
                paraboloid = _fit(oracle, u, *_single_out(oracle, u, paraboloid))
            fresh.append(paraboloid)
    return fresh


def _single_out(oracle: Oracle, u: Array, old: Paraboloid) -> tuple[Array, Array]:
    """A tilt of u at which the oracle returns an atom near the old one, and that atom."""
    from scipy.optimize import nnls

    reach = TILT * (length(u[old.atom != 0]) / length(u) or 1)
    tilt = old.atom * (reach / (length(old.atom) or 1)) if old.tilt is None else old.tilt
    leads: list[Array] = []
    while True:
        atom = oracle.ask(u + length(u) * tilt)
        lead = old.atom - atom
        jump = length(old.normal_part(lead)) > max(NEAR * length(old.atom), length(lead) / 2)
        if not jump or len(leads) > u.size + 4:
            return tilt, atom
        # The shortest mixture of the leads over the rivals points away from them all.
        leads.append(np.append(lead / length(lead), 1))
        away = (nnls(np.transpose(leads), np.append(0 * u, 1))[0] @ leads)[:-1]
        if length(away) < STEP:
            return tilt, atom
        tilt = away * (reach / length(away))


def _fit(oracle: Oracle, u: Array, tilt: Array, atom: Array) -> Paraboloid:
    """The oracle's Jacobian at a normal is tangents @ tangents.T, up to a scale."""
    normal = u + length(u) * tilt
    scale, size = length(normal[atom != 0]) or length(normal), length(atom)
    moves = np.array(
        [oracle.ask(normal + h) - oracle.ask(normal - h) for h in STEP * scale * np.eye(u.size)]
    )
    moves[length(moves, axis=1) > TILT * size] = 0  # a jump to another piece
    moving = np.asarray(moves.any(axis=0))
    values, vectors = np.linalg.eigh((moves + moves.T) / (4 * STEP))
    curved = values > LEAST_CURVATURE * size
    tangents = vectors[:, curved] * np.sqrt(values[curved] * size) * moving[:, None]
    inward = normal * (moving | (atom != 0)) / scale
    # The differences' error must not tip a known normal. On a sphere, the atom is one too.
    radial = atom * (length(tilt) / (size or 1))
    turned = length(oracle.ask(normal + length(u) * radial) - atom)
    spherical = turned <= NEGLIGIBLE * size and length(radial - tilt) <= SAME_TILT * length(tilt)
    known = np.column_stack([inward, atom * (spherical / (size or 1))])
    tangents -= known @ np.linalg.lstsq(known, tangents, rcond=LEAST_ANGLE)[0]
    paraboloid = Paraboloid(atom, radial, tangents, inward * size * curved.any())
    return paraboloid if spherical else paraboloid._replace(tilt=paraboloid.normal_part(tilt))
