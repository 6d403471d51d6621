"""Published problems with known optima."""

import warnings

import cvxpy as cp
import numpy as np
import published
import pytest
from public_data import data_file

import cvxnorms as cn
from cvxnorms import datasets

# Without the folder each test keeps a case, which `data_file` skips.
OPTIMA = (
    published.read_optima(data_file("published/optima.csv"))
    if (datasets.folder() / "published").is_dir()
    else dict.fromkeys(["HS21.mat", "hinf1.dat-s", "infp1.dat-s"])
)
ILL_POSED = [name for name in OPTIMA if name.startswith("hinf")]
WITHOUT_OPTIMUM = [name for name in OPTIMA if name.startswith("inf")]
WELL_POSED = [name for name in OPTIMA if name not in ILL_POSED + WITHOUT_OPTIMUM]


def solved(name):
    problem = published.read(data_file(f"published/{name}"))
    with warnings.catch_warnings(action="ignore", category=cn.AccuracyWarning):
        return problem, cn.solve(problem)


@pytest.mark.parametrize("name", WELL_POSED)
@pytest.mark.slow
def test_a_well_posed_problem_is_certified_at_its_published_optimum(name):
    problem, result = solved(name)
    optimum, digit = OPTIMA[name]
    # An optimum written short, such as -4.125, is exact. Small ones have only eight decimals right:
    # QSC205 and QPCBLEND have feasible points 2e-9 below theirs.
    slack = max(min(digit, 1e-6 * abs(optimum)), 1e-8)
    assert result.lower - slack <= optimum <= result.upper + slack
    assert result.status == cp.OPTIMAL
    for value in result.lower, result.upper, result.value, problem.objective.value:
        assert value == pytest.approx(optimum, abs=slack + 1e-8 * abs(optimum))


@pytest.mark.parametrize("name", WITHOUT_OPTIMUM)
def test_an_infeasible_or_unbounded_problem_is_certified(name):
    _, result = solved(name)
    optimum, _ = OPTIMA[name]
    assert result.status == (cp.INFEASIBLE if optimum > 0 else cp.UNBOUNDED)
    assert result.lower <= result.value == optimum <= result.upper


@pytest.mark.parametrize("name", ILL_POSED)
@pytest.mark.slow
def test_an_ill_posed_problem_has_a_point_and_true_bounds(name):
    problem, result = solved(name)
    optimum, digit = OPTIMA[name]
    assert result.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
    assert result.lower - digit <= optimum <= result.upper + digit
    # Where plain Clarabel returns a point, it is within 0.2%.
    assert problem.objective.value == pytest.approx(optimum, abs=digit + 2e-3 * optimum)
    for constraint in problem.constraints:
        matrix = constraint.expr.value
        assert np.linalg.eigvalsh(matrix)[0] >= -1e-6 * max(np.abs(matrix).max(), 1)
