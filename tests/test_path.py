"""Paths, in turn and on executors."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import cvxpy as cp
import numpy as np
import pytest

import cvxnorms as cn

NORM = cn.LatentGroupNorm(cn.Groups.windows(200, 3, 2))
V = np.random.default_rng(0).normal(size=200)
STEPS = [4, 2.5, 2.4, 2.3, 2]


def denoising():
    x, lam = cp.Variable(200), cp.Parameter(nonneg=True)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - V) / 2 + lam * NORM(x))), lam, x


@contextmanager
def dask():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(n_workers=2, scheduler_kwargs=scheduler, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client.get_executor()


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize(
    "pool",
    [
        nullcontext,
        ThreadPoolExecutor,
        *(pytest.param(pool, marks=pytest.mark.slow) for pool in (processes, dask)),
    ],
)
def test_path_follows_the_prox(pool):
    problem, lam, x = denoising()
    with pool() as executor:
        found = cn.path(problem, lam, STEPS, executor)
    assert [certificate.status for certificate in found] == [cp.OPTIMAL] * 5
    np.testing.assert_allclose(found.solutions(x), [NORM.prox(V, t) for t in STEPS], atol=1e-9)
    np.testing.assert_allclose(
        found[1].decomposition(x).rebuild(), found.solutions(x)[1], atol=1e-12
    )
    assert (lam.value, problem.value) == (2, found[-1].value)


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_forked_worker_does_not_wait_for_the_parents_threads():
    script = """
import multiprocessing, cvxpy as cp, numpy as np, cvxnorms as cn
Z, lam = cp.Variable((16, 16)), cp.Parameter(nonneg=True, value=1)
loss = cp.sum_squares(Z - np.random.default_rng(0).normal(size=(16, 16)))
problem = cp.Problem(cp.Minimize(loss + lam * cn.kq_trace_norm(Z, 3, 3, "sdp")))
problem.solve(cp.CLARABEL)
child = multiprocessing.get_context("fork").Process(target=cn.solve, args=[problem], daemon=True)
child.start()
child.join(60)
print(child.exitcode)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0\n"


def test_a_pickled_path_knows_its_variables():
    problem, lam, x = denoising()
    found = cn.path(problem, lam, [2])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).solutions(x), [x.value])
    with pytest.raises(ValueError, match="Variable of the problem"):
        found.solutions(copy.deepcopy(x))


@pytest.mark.slow
def test_a_path_from_another_process_gives_no_other_variables_values():
    script = """
import pickle, sys, cvxpy as cp, cvxnorms as cn
w, b, p = cp.Variable(name="w"), cp.Variable(), cp.Parameter()
path = cn.path(cp.Problem(cp.Minimize(w + b), [w >= p, b >= 2 * p]), p, [1])
sys.stdout.buffer.write(pickle.dumps((path, w.id, b.id)))
"""
    found, first, second = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert found.solutions(cp.Variable(name="w", var_id=second)) == pytest.approx([1])
    assert found.solutions("w") == pytest.approx([1])
    for number in first, second:
        with pytest.raises(ValueError, match=r"another process.*'w'"):
            found.solutions(cp.Variable(var_id=number))


def test_the_working_set_is_carried():
    first, second = cn.path(*denoising()[:2], [2.3, 2.3])
    assert len(first.history) > len(second.history) == 1


def test_a_parameter_in_the_matrix_and_an_infeasible_point():
    x, a = cp.Variable(2), cp.Parameter(2)
    problem = cp.Problem(cp.Minimize(cn.group_norm(x, [[0, 1]])), [a @ x == 25])
    found = cn.path(problem, a, [[3, 4], [0, 0], [5, 0]])
    assert found[1].status == cp.INFEASIBLE
    np.testing.assert_allclose(found.solutions(x), [[3, 4], [np.nan] * 2, [5, 0]], atol=1e-12)


@pytest.mark.parametrize("values", [[], [1, -1], [1, np.nan], [[1, 2]], 1])
def test_bad_values_change_nothing(values):
    problem, lam, x = denoising()
    lam.value = 3
    value = cn.solve(problem).value
    with pytest.raises(ValueError, match=r"(?i)value"):
        cn.path(problem, lam, values)
    assert (lam.value, problem.value) == (3, value)
    assert x.value is not None


def test_a_transposed_value_is_refused():
    P, X = cp.Parameter((2, 3)), cp.Variable((2, 3))
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        cn.path(cp.Problem(cp.Minimize(cp.sum_squares(X - P))), P, [np.ones((3, 2))])
