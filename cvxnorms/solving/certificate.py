"""What a certified solve returns."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import cvxpy as cp

from cvxnorms.arrays import Array
from cvxnorms.bridge.atom import NormAtom, atoms_in
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.bridge.trees import identity
from cvxnorms.results import Decomposition
from cvxnorms.solving.blocks import Chosen
from cvxnorms.solving.names import Grouped, active_groups
from cvxnorms.solving.outcome import Round
from cvxnorms.tables import html_table


class Evaluation(NamedTuple):
    """One norm at the solution. `pieces` is its (blocks, latent variables), if they are optimal."""

    atom: int
    argument: int
    norm: Gauge
    x: Array
    pieces: tuple[Chosen, Array] | None

    def decomposition(self) -> Decomposition:
        if self.pieces is not None and (blocks := self.norm.make_blocks(self.x.shape)):
            return blocks.decompose(self.x, *self.pieces)
        return self.norm.decompose(self.x)


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """The result of `cvxnorms.solve`.

    Attributes
    ----------
    status : str
        CVXPY's status string. "optimal" means that the gap and the residuals, recomputed outside
        the solver, are within the tolerance, and that every block left out was proved useless.
    value : float
        The objective at the point returned.
    lower, upper : float
        Bounds on the optimal value.
    gap : float
        Their distance, relative to the value; or to 1e-5 of the value's terms, if they cancel.
    residual : float
        The worst relative residual of the optimality conditions.
    history : tuple
        For each round, its `seconds`, `lower`, `upper` and number of `blocks`.
    route : "proximal" or "conic"
        Which of the two gave the point.
    gap_of_gain : float or None
        The bounds' distance, relative to the most that could be gained over the point at which
        the norms are 0. None if no round of the solve started there, or `lower` is infinite.
    """

    status: str
    value: float
    lower: float
    upper: float
    gap: float
    residual: float
    history: tuple[Round, ...]
    route: str
    gap_of_gain: float | None
    _evaluations: tuple[Evaluation, ...] = field(default=())

    def decomposition(self, expression: cp.Expression | None = None) -> Decomposition:
        """The active groups or the sparse factors of one norm, at the solution.

        `expression` holds the norm's atom, or is its argument. With one norm, it may be left out.
        """
        return self._one(self._matches(expression), expression).decomposition()

    def active(self, expression: cp.Expression | None = None) -> tuple[Hashable, ...]:
        """The names of the non-zero groups of a group norm or a latent one; numbers, if unnamed.

        They come by their share of the norm, largest first, and so the unpenalised ones last.
        `expression` is as for `decomposition`, and norms without groups do not count.
        """
        matches = self._matches(expression)
        found = self._one(
            [e for e in matches if isinstance(e.norm, Grouped)] or matches, expression
        )
        if not isinstance(found.norm, Grouped):
            raise TypeError(
                f"expression must name a group norm or a latent one, got {found.norm!r}, which has "
                "no groups. Use decomposition for its atoms."
            )
        return active_groups(found.norm, found.x, found.decomposition)

    def _matches(self, expression: cp.Expression | None) -> list[Evaluation]:
        if not self._evaluations:
            raise ValueError(f"There is no norm at a solution to decompose (status {self.status}).")
        found = list(self._evaluations)
        if expression is not None:
            atoms = atoms_in(expression)
            numbers = {atom.memo.number for atom in atoms}
            found = [e for e in found if e.atom in numbers or e.argument == identity(expression)]
            if not found and len(atoms) == 1:
                found = _written_again(atoms[0], self._evaluations)[:1]
        return found

    @staticmethod
    def _one(found: list[Evaluation], expression: cp.Expression | None) -> Evaluation:
        if (matches := len({evaluation.atom for evaluation in found})) != 1:
            raise ValueError(
                f"expression must name one of the problem's norms, but {expression} matches "
                f"{matches}. Keep the atom in a variable of your own, and pass that."
            )
        return found[0]

    def __repr__(self) -> str:
        lines = (f"  {label:<8}{text}" for label, text in self._rows())
        return "\n".join([f"Certificate: {self.status}", *lines])

    def _repr_html_(self) -> str:
        return html_table("Certificate", ("status", self.status), self._rows())

    def _rows(self) -> list[tuple[str, str]]:
        bounds = f"[{self.lower:.10g}, {self.upper:.10g}], gap {self.gap:.0e}"
        if self.status != "optimal" and self.gap_of_gain is not None:
            bounds += f", or {self.gap_of_gain:.0e} of the gain over 0"
        rows = [("value", f"{self.value:.10g}"), ("bounds", bounds)]
        if self.history:
            last = self.history[-1]
            effort = f"{len(self.history)} rounds, {last.blocks} blocks, {last.seconds:.2g} s"
            rows.append(("route", f"{self.route}, {effort}"))
        return rows


def _written_again(atom: NormAtom, evaluations: tuple[Evaluation, ...]) -> list[Evaluation]:
    """An atom that is not in the problem, at the solution, if one of its type has its argument."""
    norm, argument = atom.present_norm(), identity(atom.args[0])
    alike = [e for e in evaluations if e.argument == argument and type(e.norm) is type(norm)]
    equal = [e for e in alike if e.norm == norm]
    return equal or [e._replace(norm=norm, pieces=None) for e in alike]
