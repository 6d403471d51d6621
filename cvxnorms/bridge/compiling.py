"""From a CVXPY problem to matrices, and from a solution back to its variables and duals."""

import threading
from dataclasses import replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxnorms.arrays import Array, Shape, with_data
from cvxnorms.bridge import internals
from cvxnorms.bridge.atom import NormAtom, SquaredNormAtom, canonical, register, shaped
from cvxnorms.bridge.gauge import Gauge
from cvxnorms.bridge.models import Model, as_model
from cvxnorms.bridge.repairs import Perspective, repaired
from cvxnorms.bridge.trees import rewritten
from cvxnorms.cones import EXP, NONNEG, POWER, PSD, SOC, ZERO, Cones
from cvxnorms.conic.form import Form
from cvxnorms.program import Program

# CVXPY numbers its variables from one unguarded counter.
_LOCK = threading.RLock()


class Epigraph(NamedTuple):
    """The constraint norm(matrix @ x + offset) ≤ x[column], the argument in row order.

    `error` is how far each entry of `offset` may be from what was meant.
    """

    norm: Gauge | Form
    shape: Shape
    column: int
    matrix: sp.csr_array
    offset: Array
    number: int = 0
    error: float = 0.0


class Master(NamedTuple):
    """A cone program with its norms left out as epigraphs. It holds no CVXPY object."""

    program: Program
    epigraphs: list[Epigraph]


class _Placeholder(NamedTuple):
    """A norm left out of a compiled problem; the rows of `constraint` hold (t, vec(x))."""

    norm: Gauge
    shape: Shape
    number: int
    constraint: int


class _StandIn(NormAtom):
    """Takes the place of the atom with this `number`, and compiles to a placeholder in `found`."""

    def __init__(
        self, x: cp.Expression, norm: Gauge, number: int, found: list[_Placeholder]
    ) -> None:
        super().__init__(x, norm)
        self.number, self.found = number, found

    def get_data(self) -> list[Any]:
        return [self.norm, self.number, self.found]

    def _supports_diffengine(self) -> bool:
        return True

    def placeholder(self, args: list[cp.Expression], **_: Any) -> Model:
        x, t = shaped(args[0], self.args[0].shape), cp.Variable()
        marker = cp.SOC(t, cp.vec(x, order="C"))
        self.found.append(_Placeholder(self.norm, x.shape, self.number, marker.id))
        return t, [marker]


register(_StandIn, _StandIn.placeholder, frozenset({SOC}))


def _without_norms(problem: cp.Problem, found: list[_Placeholder]) -> cp.Problem:
    """The problem with a stand-in for each norm, or its certified value if that is constant.

    The set of a `cp.suppfunc` is no part of the tree, so a norm there is written out in full.
    """

    def rule(node: Any, original: Any) -> Any:
        if not isinstance(node, NormAtom):
            return node
        norm, x = node.present_norm(), node.args[0]
        if x.variables():
            root = _StandIn(x, norm, original.memo.number, found)
        else:
            point = node.present_arguments()[0]
            root = cp.Constant(norm.value(point) if np.isfinite(point).all() else np.nan)
        return cp.square(root) if isinstance(node, SquaredNormAtom) else root

    return rewritten(problem, rule)


class Compiled:
    """A problem at its parameters' present values."""

    def __init__(self, problem: cp.Problem) -> None:
        self._problem = problem
        found: list[_Placeholder] = []
        with _LOCK:
            # Norms go first: a repair copies the atoms above it, and a copy has another number.
            outer = repaired(_without_norms(problem, found))
        program, spans, self._chain, self._inverse = _compile(outer.objective, outer.constraints)
        self._outer = np.ones(program.b.size, dtype=bool)
        epigraphs = []
        for norm, shape, number, constraint in found:
            first, last = spans[constraint]
            self._outer[first:last] = False
            column = int(program.A[first : first + 1].nonzero()[1][0])
            rows = slice(first + 1, last)
            epigraphs.append(
                Epigraph(norm, shape, column, program.A[rows], program.b[rows], number)
            )
        if not all(np.isfinite(epigraph.offset).all() for epigraph in epigraphs):
            raise ValueError("A norm's argument holds NaN or infinity. Check its constants.")
        self._outer &= program.b < np.inf
        self.master = Master(_rows(program, self._outer), epigraphs)
        self.size, self.atom_numbers = program.q.size, [e.number for e in epigraphs]

    def unpack(
        self, status: str, value: float, x: Array | None, z: Array | None, seconds: float
    ) -> None:
        """Leave a result on the problem, as `solve()` does but without evaluating its norms.

        x and z may go on past the master problem's, to the norms' latent variables and rows.
        """
        problem, y = self._problem, np.zeros(self._outer.size)
        if z is not None:
            y[self._outer] = z[: self.master.program.b.size]
        x = None if x is None else x[: self.size]
        # CVXPY inverts its reductions from a result in SCS's format.
        info = {"status_val": -2 if x is None else 1, "pobj": 0.0}
        info |= {"solve_time": 0.0, "setup_time": 0.0, "iter": 0}
        with _LOCK:
            inverted = self._chain.invert({"x": x, "y": y, "info": info}, self._inverse)
        primal = {v.id: inverted.primal_vars[v.id] for v in problem.variables() if x is not None}
        priced = [c.id for c in problem.constraints if z is not None and c.id in inverted.dual_vars]
        dual = {key: inverted.dual_vars[key] for key in priced}
        internals.set_solution(problem, status, value, primal, dual, seconds)


def compile_form(x: cp.Variable, model: Model) -> Form:
    """The matrices of a conic form that is written in CVXPY."""
    value, constraints = model
    if any(part.parameters() for part in [value <= cp.Variable(), *constraints]):
        raise ValueError("conic_form must not hold a Parameter. Multiply the norm by it instead.")
    form, constants = _epigraph(x, model)
    if constants.any():
        raise ValueError(
            "conic_form must be homogeneous, but it holds a constant term. "
            "Multiply each constant by the variable that bounds the norm."
        )
    return form


def compile_piece(piece: cp.Expression, model: Model) -> tuple[sp.csr_array, Form]:
    """The matrix that takes latent variables to vec(piece), and their form, which reads no x."""
    x = cp.Variable(piece.shape)
    form = compile_form(x, (model[0], [*model[1], x == piece]))
    # Those equations are the only rows that read x, each with one entry of ±1.
    kept = np.diff(form.X.indptr) == 0
    rows, cones = np.flatnonzero(kept), form.cones.take(kept[form.cones.starts])
    return sp.csr_array(-form.X.T @ form.W), Form.of(form.X[rows], form.W[rows], form.cost, cones)


def _epigraph(x: cp.Variable, model: Model) -> tuple[Form, Array]:
    """A model's matrices, and the constant term of each row."""
    value, constraints = model
    t = cp.Variable()
    marker = cp.SOC(t, cp.vec(x, order="C"))
    program, spans, _, _ = _compile(cp.Minimize(t), [marker, value <= t, *constraints])
    first, last = spans[marker.id]
    arguments = program.A[first + 1 : last].nonzero()[1]
    kept = program.b < np.inf
    kept[first:last] = False
    program = _rows(program, kept)
    latent = np.setdiff1d(np.arange(program.q.size), arguments)
    X, W = program.A[:, arguments], program.A[:, latent]
    labels = program.row_labels, program.column_labels[latent]
    return Form(X, W, program.q[latent], program.cones, *labels), program.b


def _canonicalize_perspective(
    atom: Perspective, args: list[cp.Expression], solver_context: Any = None, **_: Any
) -> Model:
    """The epigraph of f, with s times each constant term."""
    inputs = _stacked(atom.f.variables())
    x = cp.Variable(inputs.size)
    form, constants = _epigraph(x, (atom.f, [x == inputs]))
    form = replace(form, X=sp.hstack([sp.csr_array(constants[:, None]), form.X], "csr"))
    value, constraints = canonical(as_model(form, _stacked(args)), solver_context)
    return shaped(value, atom.shape), constraints


register(Perspective, _canonicalize_perspective, frozenset({SOC}))


def _stacked(expressions: list[cp.Expression]) -> cp.Expression:
    return cp.hstack([cp.vec(expression, order="C") for expression in expressions])


def _compile(
    objective: Any, constraints: list[cp.Constraint]
) -> tuple[Program, dict[int, tuple[int, int]], Any, Any]:
    """The program, the rows of each constraint, and what CVXPY needs to invert its reductions."""
    with _LOCK:
        # SCS's layout is ours, and CVXPY compiles for it only when there is a constraint.
        problem = cp.Problem(objective, [*constraints, cp.Variable() == 0])
        data, chain, inverse = problem.get_problem_data(cp.SCS, ignore_dpp=True)

    dims, stuffed, q = data["dims"], data[internals.PARAM_PROB], data["c"]
    cones = Cones.join(
        [
            Cones.linear(ZERO, dims.zero),
            Cones.linear(NONNEG, dims.nonneg),
            Cones.of(SOC, dims.soc),
            Cones.of(PSD, [side * (side + 1) // 2 for side in dims.psd]),
            Cones.of(EXP, [3] * dims.exp),
            Cones.of(POWER, [3] * len(dims.p3d), dims.p3d),
        ]
    )
    A, P = sp.csr_array(data["A"]), sp.csr_array(data.get("P", (q.size, q.size)))
    A = with_data(A, -A.data)
    A.eliminate_zeros()
    offset, b = float(inverse[-1][internals.OFFSET]), data["b"]
    bounded = b[(cones.row_kinds != NONNEG) | (b != np.inf)]
    if not all(np.isfinite(part).all() for part in (A.data, P.data, q, bounded, offset)):
        raise ValueError("The problem holds NaN or infinity. Check its constants and parameters.")

    ends = np.cumsum([constraint.size for constraint in stuffed.constraints])
    spans = {c.id: (end - c.size, end) for c, end in zip(stuffed.constraints, ends, strict=True)}
    starts = sorted(stuffed.var_id_to_col.values())
    row_labels = np.searchsorted(ends, np.arange(b.size), side="right")
    column_labels = np.searchsorted(starts, np.arange(q.size), side="right") - 1
    program = Program(P, q, offset, A, b, cones, row_labels, column_labels)
    return program, spans, chain, inverse


def _rows(program: Program, kept: Any) -> Program:
    rows = np.flatnonzero(kept)
    return Program(
        program.P,
        program.q,
        program.offset,
        program.A[rows],
        program.b[rows],
        program.cones.take(kept[program.cones.starts]),
        program.row_labels[rows],
        program.column_labels,
    )
