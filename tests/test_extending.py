"""Norms written by users: overrides, closed forms, blocks and equality."""

import itertools
import math
import pickle
import re
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from cases import CASES_AND_DUALS, BoxNorm
from scipy.optimize import linprog

import cvxnorms as cn

V = np.array([3.0, -2.0, 0.5])


@pytest.fixture(scope="module")
def manual():
    """The classes of the manual's page."""
    text = (Path(__file__).parent.parent / "docs/extending.md").read_text(encoding="utf-8")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(re.split(r"^(?:cn\.verify|print)", code, flags=re.MULTILINE)[0], names)
    return SimpleNamespace(**names)


def soft(v, t):
    return np.sign(v) * np.maximum(np.abs(v) - t, 0)


class Decoy(cn.Norm):
    """Its form is ℓ2 and its overrides are ℓ1, so a result shows which was used."""

    def conic_form(self, x):
        return cp.norm2(x), []


class Members(Decoy):
    def value(self, x):
        return float(np.abs(x).sum())

    def prox(self, v, t=1.0):
        return soft(v, t)


class Hooks(Decoy):
    def compute_bounds(self, x, budget, tol):
        return cn.Bounds.exact(np.abs(x).sum(), np.sign(x))

    def compute_prox(self, v, t, budget):
        return soft(v, t)


class OverBuiltIn(cn.KSupportNorm):
    value, prox = Members.value, Members.prox


@pytest.mark.parametrize("scale", [1, 1e-100, 1e100])
@pytest.mark.parametrize("f", [Members(), Hooks(), OverBuiltIn(3)], ids=["members", "hooks", "sub"])
def test_an_override_is_used_by_all_that_depends_on_it(f, scale):
    v, x = scale * V, cp.Variable(3)
    x.value = v
    assert f.has_fast_prox((3,))
    assert f.dual.has_fast_prox((3,))
    assert [f(x).value, f(v).value] == pytest.approx([5.5 * scale] * 2, rel=1e-12, abs=0)
    for got, expected in [
        (f.project(v, 2 * scale), [1.5, -0.5, 0]),
        (f.project(v, 0), [0, 0, 0]),
        (f.prox_squared(v, 0.5), [4 / 3, -1 / 3, 0]),
        (f.dual.project(v, scale), [1, -1, 0.5]),
        (f.dual.prox(v, 2 * scale), [1.5, -1.5, 0.5]),
        (f.dual.prox_squared(v, 0.5), [5 / 3, -5 / 3, 0.5]),
    ]:
        np.testing.assert_allclose(got / scale, expected, atol=1e-12)


def test_the_dual_uses_an_overridden_projection():
    class Boxed(Decoy):
        def project(self, v, radius=1.0):
            return np.clip(v, -radius, radius)

    np.testing.assert_allclose(Boxed().dual.prox(V, 1), soft(V, 1))


def test_an_override_may_call_what_depends_on_it():
    class Circular(Decoy):
        def value(self, x):
            return float(self(np.asarray(x)).value)

        def prox(self, v, t=1.0):
            return v - self.dual.project(v, t)

    f, v = Circular(), np.array([3.0, 4.0])
    assert f.value(v) == pytest.approx(5)
    np.testing.assert_allclose(f.prox(v, 1), [2.4, 3.2], atol=1e-8)
    np.testing.assert_allclose(f.project(v, 1), [0.6, 0.8], atol=1e-8)


def test_an_override_may_write_to_its_argument_but_not_change_its_shape():
    class InPlace(Members):
        def prox(self, v, t=1.0):
            v[:] = soft(v, t)
            return v

    class Short(Members):
        def prox(self, v, t=1.0):
            return v[:1]

    v = V.copy()
    np.testing.assert_allclose(InPlace().project(v, 2), [1.5, -0.5, 0])
    np.testing.assert_array_equal(v, V)
    with pytest.raises(ValueError, match=r"Short\.prox must have the shape"):
        Short().project(v)


def test_a_norm_needs_a_form_or_blocks():
    with pytest.raises(TypeError, match="conic_form or make_blocks"):
        cn.Norm().value(V)


def test_attributes_may_have_the_usual_names():
    class Named(Decoy):
        def __init__(self):
            self.groups = self.blocks = self.name = self.form = self.weights = [[0], [1, 2]]

    x = cp.Variable(3)
    result = cn.solve(cp.Problem(cp.Minimize(Named()(x)), [x == V]))
    assert result.value == pytest.approx(np.linalg.norm(V))


@pytest.mark.parametrize(
    ("f", "shape", "fast"),
    [
        (BoxNorm(0, 1, 2), (3,), False),
        (cn.GroupNorm([[0, 1], [1]]), (2,), True),
        (cn.GroupNorm([[0, 1], [1, 2]]), (3,), False),
        (cn.LatentGroupNorm([[0, 1], [1, 2]]), (3,), True),
        (cn.KQTraceNorm(2, 2), (2, 2), True),
        (cn.KQTraceNorm(2, 2), (3, 3), False),
        (cn.OrthogonalAtomicNorm(), (3, 3), False),
        (cn.AtomicNorm.from_oracle(np.sign), (3,), False),
    ],
)
def test_which_proxes_are_fast(f, shape, fast):
    assert f.has_fast_prox(shape) is f.dual.has_fast_prox(shape) is fast


def cut_atoms(m, n, k, q):
    left, right = (
        [a for a in itertools.product((-1, 0, 1), repeat=size) if np.count_nonzero(a) == level]
        for size, level in ((m, k), (n, q))
    )
    return np.array([np.outer(a, b).ravel() for a in left for b in right]) / math.sqrt(k * q)


@pytest.mark.parametrize("sizes", [(3, 4, 2, 2), (4, 5, 2, 3), (3, 3, 1, 2), (3, 3, 3, 3)])
def test_cut_norm_against_enumeration(manual, sizes):
    f, atoms = manual.CutNorm(*sizes[2:]), cut_atoms(*sizes)
    Y = np.random.default_rng(0).normal(size=sizes[:2])
    value = linprog(np.ones(len(atoms)), A_eq=atoms.T, b_eq=Y.ravel()).fun
    assert f.value(Y) == pytest.approx(value, rel=1e-8)
    dual = (atoms @ Y.ravel()).max()
    assert f.dual.value(Y) == pytest.approx(dual, rel=1e-12)

    lam, Z, c = 0.7 * dual, cp.Variable(Y.shape), cp.Variable(len(atoms), nonneg=True)
    listed = cp.Problem(cp.Minimize(cp.sum_squares(c @ atoms - Y.ravel()) / 2 + lam * cp.sum(c)))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(Z - Y) / 2 + lam * f(Z)))
    assert problem.solve(cp.CLARABEL) == pytest.approx(listed.solve(cp.CLARABEL), rel=1e-6)
    result = cn.solve(problem)
    assert result.status == "optimal"
    assert result.value == pytest.approx(listed.value, rel=1e-7)
    np.testing.assert_allclose(result.decomposition().rebuild(), Z.value, atol=1e-9)
    if len(atoms) > 1000:
        assert result.history[-1].blocks < 100


def test_atoms_too_many_to_list_are_refused_by_a_plain_solve(manual):
    Z = cp.Variable((10, 10))
    with pytest.raises(cn.TooLargeError, match="at most 5,000"):
        cp.Problem(cp.Minimize(manual.CutNorm(3, 3)(Z))).solve()


@pytest.mark.slow
def test_blocks_written_in_cvxpy(manual):
    f, v = manual.WindowNorm(), np.random.default_rng(0).normal(size=120)
    cn.verify.check_norm(f, 4).raise_if_failed()

    pieces, x = cp.Variable((3, 118)), cp.Variable(120)
    total = sum(np.eye(120, 118, -i) @ pieces[i] for i in range(3))
    lam, cost = 0.8 * f.dual.value(v), cp.sum(cp.max(cp.abs(pieces), axis=0))
    listed = cp.Problem(cp.Minimize(cp.sum_squares(total - v) / 2 + lam * cost))
    result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + lam * f(x))))
    assert result.status == "optimal"
    assert result.value == pytest.approx(listed.solve(cp.CLARABEL), rel=1e-7)
    assert result.history[-1].blocks < 40
    np.testing.assert_allclose(result.decomposition().rebuild(), x.value, atol=1e-9)


class Subsets(cn.Blocks):
    """The blocks of the k-support norm, as rows of indices that are never listed."""

    def piece(self, block):
        v = cp.Variable(block.size)
        return np.eye(self.shape[0])[:, block] @ v, cp.norm2(v), []

    def search(self, u, threshold, count, chosen, budget, prove):
        best = np.sort(np.argsort(-np.abs(u))[:2])
        return cn.Found(best[None], np.array([np.linalg.norm(u[best])]), np.linalg.norm(u[best]))

    def dual_bounds(self, u, budget):
        (best,), _, value = self.search(u, 0, 1, self.none, budget, True)
        return cn.Bounds.exact(value, u / value * np.isin(np.arange(u.size), best))


def test_blocks_that_are_found_by_a_search():
    class TwoSupport(cn.Norm):
        def __init__(self, count):
            self.count = count

        def make_blocks(self, shape):
            return Subsets(shape, self.count, width=2)

    v, f = np.random.default_rng(0).normal(size=8), TwoSupport(math.inf)
    np.testing.assert_allclose(f.prox(v, 0.5), cn.KSupportNorm(2).prox(v, 0.5), atol=1e-8)
    assert f(v).value == pytest.approx(cn.KSupportNorm(2).value(v), rel=1e-6)
    with pytest.raises(TypeError, match=r"must define every\(\)"):
        TwoSupport(28).value(v)


def test_malformed_blocks_are_refused(manual):
    class Flat(manual.CutAtoms):
        def best_atoms(self, u, count):
            return [u.ravel()]

    class Small(manual.Windows):
        def piece(self, block):
            return (v := cp.Variable(2)), cp.norm2(v), []

    with pytest.raises(ValueError, match="best_atoms must return"):
        Flat((2, 2), 1, 1).dual_bounds(np.eye(2), None)
    with pytest.raises(ValueError, match="A piece must"):
        Small((4,), 2).full_form()


def test_disjoint_groups_have_a_working_set():
    groups = cn.Groups.from_sizes([2] * 200)
    weights, v = np.r_[0, np.ones(199)], np.random.default_rng(0).normal(size=(403, 2))
    f, x = cn.GroupNorm(list(groups), weights), cp.Variable(v.shape)
    result = cn.solve(cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + 3.3 * f(x))))
    assert result.status == "optimal"
    assert 0 < result.history[-1].blocks < 50
    lengths = np.linalg.norm(v[:400].reshape(200, 4), axis=1)
    kept = np.append(np.repeat(np.maximum(1 - 3.3 * weights / lengths, 0), 2), np.ones(3))
    np.testing.assert_allclose(x.value, v * kept[:, None], atol=1e-9)
    for terms in result.decomposition(), f.decompose(x.value):
        assert set(terms.names) == set(np.flatnonzero(weights * lengths > 3.3))
        np.testing.assert_allclose(terms.rebuild(), x.value, atol=1e-9)


def test_norms_are_equal_when_they_are_built_alike():
    norms = [case.norm for case in CASES_AND_DUALS.values()]
    twins = pickle.loads(pickle.dumps(norms))
    assert norms == twins
    assert list(map(hash, norms)) == list(map(hash, twins))
    groups, weights = [[0, 1], [1, 2]], cp.Parameter(2, nonneg=True)
    builders = [
        lambda: cn.GroupNorm(groups),
        lambda: cn.GroupNorm(groups).dual,
        lambda: cn.GroupNorm(groups, [1, 2]),
        lambda: cn.GroupNorm(groups, p="inf"),
        lambda: cn.GroupNorm([[0], [1, 2]]),
        lambda: cn.GroupNorm(groups, weights),
        lambda: cn.LatentGroupNorm(groups),
        lambda: cn.AtomicNorm(np.eye(3)),
        lambda: cn.AtomicNorm(2 * np.eye(3)),
        lambda: cn.AtomicNorm.from_oracle(np.sign),
        lambda: cn.KQTraceNorm(2, 2).relaxed("sdp"),
        lambda: cn.KQTraceNorm(2, 2).relaxed("socp"),
        lambda: BoxNorm(0, 1, 2),
        lambda: BoxNorm(np.zeros(3), 1, 2),
    ]
    for (i, first), (j, second) in itertools.product(enumerate(builders), repeat=2):
        assert (first() == second()) is (i == j)
    assert len({build() for build in builders * 2}) == len(builders)


def test_equality_reads_slots_and_ignores_caches():
    class Slotted(Decoy):
        __slots__ = ("k",)

        def __init__(self, k):
            self.k = k

        @cached_property
        def table(self):
            return object()

    used = Slotted(1)
    assert used.table
    assert used.dual.value(V) > 0
    assert used == Slotted(1.0) != Slotted(2)
    assert hash(used) == hash(Slotted(1.0))
