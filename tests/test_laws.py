"""Every norm, and its dual, against every law and against its definition."""

import inspect

import cvxpy as cp
import numpy as np
import pytest
from cases import CASES, CASES_AND_DUALS

import cvxnorms as cn
from cvxnorms.verify import LAWS, NotApplicable

DEFINED = [name for name, case in CASES.items() if case.definition]
WITH_ATOMS = cn.AtomicNorm, cn.LatentGroupNorm, cn.KSupportNorm
WITH_ATOMS += cn.OrthogonalAtomicNorm, cn.KQTraceNorm, cn.SparsePSDTrace
OTHERS_WITH_ATOMS = "partition", "axis-partition", "forced-partition", "multiple"


def test_every_exported_norm_is_in_the_table():
    exported = [getattr(cn, name) for name in cn.__all__]
    classes = {c for c in exported if inspect.isclass(c) and issubclass(c, cn.Norm)} - {cn.Norm}
    assert len(classes) == 9
    assert classes <= {type(case.norm) for case in CASES.values()}


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", CASES_AND_DUALS)
def test_law(name, law):
    norm, shape, _ = CASES_AND_DUALS[name]
    check, rng = LAWS[law], np.random.default_rng(0)
    has_atoms = isinstance(norm, WITH_ATOMS) or name in OTHERS_WITH_ATOMS
    without_atoms = law == "decomposition" and not has_atoms
    if without_atoms or (law == "monotonicity" and not norm.monotone):
        with pytest.raises(NotApplicable):
            check(norm, shape, rng)
    else:
        check(norm, shape, rng)


@pytest.mark.parametrize("name", DEFINED)
def test_prox_and_value_match_the_definition(name):
    norm, shape, definition = CASES[name]
    v, x = np.random.default_rng(1).normal(size=shape), cp.Variable(shape)
    size, constraints = definition(x)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - v) / 2 + 0.4 * size), constraints)
    problem.solve(cp.CLARABEL)
    p = norm.prox(v, 0.4)
    assert p.any()
    # The model is solved plainly: five digits in x, seven in the objective.
    np.testing.assert_allclose(p, x.value, atol=3e-4)
    assert np.sum((p - v) ** 2) / 2 + 0.4 * norm.value(p) == pytest.approx(problem.value, rel=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_dual_of_dual_and_immutability(name):
    norm = CASES[name].norm
    assert norm.dual.dual is norm
    with pytest.raises(AttributeError, match="immutable"):
        norm.dual = norm
