"""Paraboloids that osculate the set of atoms, with the curvature from differences of the oracle.

They only propose points. Nothing that is returned relies on their accuracy.
"""

from typing import NamedTuple

import numpy as np
from numpy.linalg import norm as length

from cvxnorms.arrays import Array
from cvxnorms.budget import Budget
from cvxnorms.norms.oracle.rays import ROUNDING, OracleRays

# Relative to u: the tilt that singles out one of several atoms that tie, and a difference's step.
TILT, STEP = 1e-2, 1e-6


class Patch(NamedTuple):
    """Near `atom`, the set of atoms is atom + tangents @ w − inward·‖w‖²/2.

    The oracle returns `atom` at u + ‖u‖·tilt. A patch without a tilt is a flat cut.
    """

    atom: Array
    tilt: Array | None
    tangents: Array
    inward: Array

    @classmethod
    def flat(cls, atom: Array) -> "Patch":
        return cls(atom, None, np.zeros((atom.size, 0)), np.zeros(atom.size))

    def covers(self, atom: Array) -> bool:
        """Whether `atom` is a close neighbour on the same smooth piece."""
        gap, size = atom - self.atom, length(atom)
        near = length(gap) <= 0.1 * size
        return bool(near and length(self.normal_part(gap)) <= 0.2 * length(gap) + ROUNDING * size)

    def normal_part(self, vector: Array) -> Array:
        basis = self.tangents / length(self.tangents, axis=0)
        return vector - basis @ (vector @ basis)


def refitted(rays: OracleRays, u: Array, patches: list[Patch], budget: Budget) -> list[Patch]:
    """The patches, moved to where u is normal to them. Those that meet there merge."""
    fresh: list[Patch] = []
    for old in patches:
        if budget.exhausted():
            return [*fresh, Patch.flat(old.atom)]
        tilt, atom = _single_out(rays, u, old)
        if not any(patch.covers(atom) for patch in fresh):
            patch = _fit(rays, u, tilt, atom)
            # The fit drops the part of the tilt that pushed the atom along its piece.
            if length(tilt - np.asarray(patch.tilt)) > 0.01 * length(tilt):
                patch = _fit(rays, u, *_single_out(rays, u, patch))
            fresh.append(patch)
    return fresh


def _single_out(rays: OracleRays, u: Array, old: Patch) -> tuple[Array, Array]:
    """A tilt of u at which the oracle returns an atom near the old one, and that atom."""
    from scipy.optimize import nnls

    reach = TILT * (length(u[old.atom != 0]) / length(u) or 1)
    tilt = old.atom * (reach / (length(old.atom) or 1)) if old.tilt is None else old.tilt
    leads: list[Array] = []
    while True:
        atom = rays.ask(u + length(u) * tilt)
        lead = old.atom - atom
        jump = length(old.normal_part(lead)) > max(0.1 * length(old.atom), length(lead) / 2)
        if not jump or len(leads) > u.size + 4:
            return tilt, atom
        # The shortest mixture of the leads over the rivals points away from them all.
        leads.append(np.append(lead / length(lead), 1))
        away = (nnls(np.transpose(leads), np.append(0 * u, 1))[0] @ leads)[:-1]
        if length(away) < 1e-6:
            return tilt, atom
        tilt = away * (reach / length(away))


def _fit(rays: OracleRays, u: Array, tilt: Array, atom: Array) -> Patch:
    """The oracle's Jacobian at a normal is tangents @ tangents.T, up to a scale."""
    normal = u + length(u) * tilt
    scale, size = length(normal[atom != 0]) or length(normal), length(atom)
    moves = np.array(
        [rays.ask(normal + h) - rays.ask(normal - h) for h in STEP * scale * np.eye(u.size)]
    )
    moves[length(moves, axis=1) > TILT * size] = 0  # a jump to another piece
    moving = np.asarray(moves.any(axis=0))
    values, vectors = np.linalg.eigh((moves + moves.T) / (4 * STEP))
    curved = values > 1e-5 * size
    tangents = vectors[:, curved] * np.sqrt(values[curved] * size) * moving[:, None]
    inward = normal * (moving | (atom != 0)) / scale
    # The differences' error must not tip a known normal. On a sphere, the atom is one too.
    radial = atom * (length(tilt) / (size or 1))
    turned = length(rays.ask(normal + length(u) * radial) - atom)
    spherical = turned <= 1e-12 * size and length(radial - tilt) <= 0.01 * length(tilt)
    known = np.column_stack([inward, atom * (spherical / (size or 1))])
    tangents -= known @ np.linalg.lstsq(known, tangents, rcond=1e-7)[0]
    patch = Patch(atom, radial, tangents, inward * size * curved.any())
    return patch if spherical else patch._replace(tilt=patch.normal_part(tilt))
