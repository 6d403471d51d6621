"""check_prox and check_value pass right functions, fail wrong ones, and say why."""

import numpy as np
import pytest
from scipy.optimize import brentq

import cvxnorms as cn
from cvxnorms.verify import check_prox, check_value

GROUPS = [[0, 3], [1, 2, 5], [4]]
WEIGHTS = np.array([0.5, 2.0, 1.3])
GROUP = cn.GroupNorm(GROUPS, WEIGHTS)
L1 = cn.GroupNorm([[i] for i in range(4)])
ROWS = cn.GroupNorm([[0], [1], [2]])
CHAIN = [[0, 1], [1, 2]]
TREE = [[2], [1, 2], [0, 1, 2]]
length = np.linalg.norm


def block(v, t):
    return v * (1 - t / length(v)) if length(v) > t else np.zeros_like(v)


def group_prox(v, t, groups=GROUPS, weights=WEIGHTS, shrink=block):
    x = v.copy()
    for group, weight in zip(groups, weights, strict=False):
        x[group] = shrink(x[group], t * weight)
    return x


def with_block(shrink):
    return lambda v, t: group_prox(v, t, shrink=shrink)


def soft(v, t):
    return v - np.clip(v, -t, t)


def linf_prox(v, t):
    falling = np.sort(np.abs(v))[::-1]
    level = max(np.max((np.cumsum(falling) - t) / np.arange(1, v.size + 1)), 0)
    return np.clip(v, -level, level)


def l1_squared_prox(v, t):
    falling = np.sort(np.abs(v))[::-1]
    return soft(v, np.max(2 * t * np.cumsum(falling) / (1 + 2 * t * np.arange(1, v.size + 1))))


def trace_prox(V, t):
    left, values, right = np.linalg.svd(V, full_matrices=False)
    return left * soft(values, t) @ right


def psd_prox(V, t):
    values, vectors = np.linalg.eigh((V + V.T) / 2)
    return vectors * np.maximum(values - t, 0) @ vectors.T


def rows_prox(V, t):
    return np.array([block(row, t) for row in V])


def latent_chain_prox(v, t):
    """v less its projection on the two cylinders ‖u_g‖ ≤ t, by a search over the shared entry."""
    ends, middle = np.abs(v[[0, 2]]) / t, abs(v[1]) / t

    def slope(angle):
        excess = np.maximum(ends - np.cos(angle), 0).sum()
        return (np.sin(angle) - middle) * np.cos(angle) + excess * np.sin(angle)

    top = np.pi / 2 - 1e-9
    angle = brentq(slope, 0, top, xtol=1e-15) if slope(top) > 0 else top
    return soft(v, t * np.array([np.cos(angle), np.sin(angle), np.cos(angle)]))


RIGHT = {
    "groups": (GROUP, group_prox, 6),
    "a zero weight": (
        cn.GroupNorm(GROUPS, [0, 1, 2]),
        lambda v, t: group_prox(v, t, weights=[0, 1, 2]),
        6,
    ),
    "spread weights": (
        cn.GroupNorm(GROUPS, [1e-6, 1, 1e6]),
        lambda v, t: group_prox(v, t, weights=[1e-6, 1, 1e6]),
        6,
    ),
    "linf": (cn.GroupNorm(GROUPS, WEIGHTS, np.inf), with_block(linf_prox), 6),
    "rows": (ROWS, rows_prox, (3, 2)),
    "l1 as k-support": (cn.KSupportNorm(1), soft, 5),
    "trace": (cn.KQTraceNorm(3, 2), trace_prox, (3, 2)),
}
SLOW_AND_RIGHT = {
    "tree": (cn.GroupNorm(TREE), lambda v, t: group_prox(v, t, TREE, [1] * 3), 3),
    "latent": (cn.LatentGroupNorm(CHAIN), latent_chain_prox, 3),
    "orthant": (cn.AtomicNorm(np.eye(3), False), lambda v, t: np.maximum(v - t, 0), 3),
    "psd": (cn.SparsePSDTrace(2), psd_prox, (2, 2)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_prox_passes_on_many_seeds(name):
    for seed in range(10):
        check_prox(*RIGHT[name], seed=seed).raise_if_failed()


@pytest.mark.parametrize("name", SLOW_AND_RIGHT)
def test_a_right_prox_passes_against_an_iterative_reference(name):
    report = check_prox(*SLOW_AND_RIGHT[name])
    assert report.ok, report
    assert (report.unchecked, report.input, report.diagnosis) == (0, None, "")


def test_a_right_squared_prox_passes():
    for seed in range(5):
        check_prox(cn.KSupportNorm(1), l1_squared_prox, 5, True, seed=seed).raise_if_failed()


def in_place(v, t):
    v[:] = group_prox(v, t)
    return v


def stale(v, t, cache={}):  # noqa: B006
    return group_prox(v, cache.setdefault("t", t))


def ties_broken(v, t):
    level = np.abs(linf_prox(v, t)).max()
    x = v.copy()
    for size in np.unique(np.abs(v[np.abs(v) > level])):
        first = np.argmax(np.abs(v) == size)
        x[first] = np.sign(v[first]) * level
    return x


def on_groups(prox, says):
    return GROUP, prox, 6, says


SIZES = np.array([2, 3, 1])
WRONG = {
    "step off by 1e-4": on_groups(lambda v, t: group_prox(v, 1.0001 * t), "multiplied by 1.0001."),
    "twice the penalty": on_groups(lambda v, t: group_prox(v, 2 * t), "step multiplied by 2."),
    "step ignored": on_groups(lambda v, t: group_prox(v, 1.0), "ignores the step"),
    "first step cached": on_groups(stale, "ignores the step"),
    "step inverted": on_groups(lambda v, t: group_prox(v, 1 / t), "inverts the step"),
    "step squared": on_groups(lambda v, t: group_prox(v, t * t), "squares the step"),
    "step rounded": on_groups(lambda v, t: group_prox(v, float(f"{t:.3g}")), ""),
    "step left out of the test": on_groups(
        lambda v, t: group_prox(v, t, shrink=lambda g, s: block(g, s) * (length(g) > s / t)),
        "right when the step is 1",
    ),
    "weights ignored": on_groups(lambda v, t: group_prox(v, t, weights=[1] * 3), "all weights 1"),
    "sqrt weights": on_groups(lambda v, t: group_prox(v, t, weights=SIZES**0.5), "√size weights"),
    "weights squared": on_groups(
        lambda v, t: group_prox(v, t, weights=WEIGHTS**2), "weights squared"
    ),
    "p = inf": on_groups(with_block(linf_prox), "p = inf"),
    "signs lost": on_groups(lambda v, t: group_prox(np.abs(v), t), "negative entries"),
    "0/0 on a zero group": on_groups(
        with_block(lambda g, s: g / length(g) * max(length(g) - s, 0)),
        "returns NaN, only on inputs with exact zeros",
    ),
    "an epsilon": on_groups(
        with_block(lambda g, s: g * max(1 - s / (length(g) + 1e-12), 0)), "and below"
    ),
    "clipped": on_groups(lambda v, t: group_prox(v.clip(-1e7, 1e7), t), "1e+09 and above"),
    "dead a little early": on_groups(
        with_block(lambda g, s: block(g, s) * (length(g) > 1.001 * s)), ""
    ),
    "output off by 1e-3": on_groups(with_block(lambda g, s: block(g, s) * 1.001), ""),
    "raises on a zero group": on_groups(
        with_block(lambda g, s: g * max(1 - float(s) / float(length(g)), 0)),
        "raises ZeroDivisionError, only on inputs with exact zeros",
    ),
    "a column": on_groups(lambda v, t: group_prox(v, t)[:, None], "shape (6, 1) instead of (6,)"),
    "nothing returned": on_groups(lambda v, t: None, "returns NoneType"),
    "complex": on_groups(lambda v, t: group_prox(v, t) + 0j, "complex128"),
    "in place": on_groups(in_place, "overwrites its input"),
    "squared norm": (L1, l1_squared_prox, 4, "the square of this norm."),
    "dual norm": (L1, linf_prox, 4, "prox of the dual norm."),
    "conjugate": (L1, lambda v, t: v - soft(v, t), 4, "ball of radius 1·t of the dual norm"),
    "ties broken": (L1.dual, ties_broken, 4, "ties"),
    "rows for columns": (ROWS, lambda V, t: rows_prox(V.T, t).T, (3, 5), "rows for columns"),
    "latent for overlapping": (cn.GroupNorm(CHAIN), latent_chain_prox, 3, "the latent group norm"),
    "overlapping for latent": (
        cn.LatentGroupNorm(TREE),
        lambda v, t: group_prox(v, t, TREE, [1] * 3),
        3,
        "the overlapping group norm",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_prox_fails_with_its_reason_and_a_test_to_paste(name):
    norm, prox, shape, says = WRONG[name]
    report = check_prox(norm, prox, shape)
    assert not report.ok
    assert says in report.diagnosis
    assert says or not report.diagnosis.startswith("It is the")
    np.testing.assert_allclose(report.expected, norm.prox(report.input, report.step), atol=0)
    with pytest.raises(AssertionError, match="WRONG"):
        report.raise_if_failed()

    with pytest.raises((AssertionError, ZeroDivisionError)), np.errstate(all="ignore"):
        pasted(report, prox)
    pasted(report, norm.prox)


def pasted(report, function):
    """Run the report's test with `function` in the place of the one that it names."""
    test, called = report.test[4:].split("(")[0], report.test.split("got = ")[1].split("(")[0]
    scope = {"np": np, called: function}
    exec(report.test, scope)
    scope[test]()


def test_a_failure_is_shrunk():
    groups = np.arange(40).reshape(10, 4).tolist()
    report = check_prox(
        cn.GroupNorm(groups), lambda v, t: group_prox(v, t, groups, [1] * 9 + [1.5]), 40
    )
    (where,) = report.input.nonzero()
    assert where.tolist() in ([36], [37], [38], [39])
    assert report.input[where[0]] == float(f"{report.input[where[0]]:.2g}")
    assert report.step == float(f"{report.step:.2g}")
    assert report.got[where] != report.expected[where]


def test_the_plain_prox_is_named_when_the_squared_one_was_claimed():
    assert check_prox(L1, soft, 4, squared=True).diagnosis == "It is the prox of this norm."
    half = check_prox(cn.KSupportNorm(1), lambda v, t: l1_squared_prox(v, t / 2), 4, squared=True)
    assert half.diagnosis.endswith("square of this norm, with the step multiplied by 0.5.")


def test_tol_and_scales_admit_inexact_proxes():
    def rough(v, t):
        return group_prox(v, t) + 3e-6 * v[::-1]

    def absolute(v, t):
        return group_prox(v, t).round(10)

    assert "raise tol" in check_prox(GROUP, rough, 6).diagnosis
    assert check_prox(GROUP, rough, 6, tol=1e-5).ok
    assert check_prox(GROUP, lambda v, t: group_prox(np.float32(v), t), 6, tol=1e-6).ok
    assert not check_prox(GROUP, absolute, 6).ok
    assert check_prox(GROUP, absolute, 6, scales=()).ok


def test_a_report_claims_no_more_than_the_reference_knows():
    assert "right to 1e-08" in repr(check_prox(GROUP, GROUP.prox, 6))
    with pytest.raises(ValueError, match="at least 1e-08, the accuracy of the reference"):
        check_prox(GROUP, group_prox, 6, tol=1e-12)


def test_the_calls_depend_on_the_seed_alone():
    def calls(seed):
        seen = []
        check_prox(L1, lambda v, t: seen.append((*v, t)) or soft(v, t), 4, seed=seed)
        return seen

    assert calls(1) == calls(1) != calls(2)
    assert all(call[-1] > 0 for call in calls(1))


def test_ctrl_c_is_not_a_finding():
    def interrupted(v, t):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check_prox(L1, interrupted, 4)


def test_inputs_without_a_reference_are_counted_and_too_many_raise():
    class Doubtful(cn.KSupportNorm):
        def compute_prox(self, v, t, budget):
            if self.refuses(v):
                raise cn.AccuracyError("no")
            return super().compute_prox(v, t, budget)

    seldom, often = Doubtful(1), Doubtful(1)
    seldom.refuses, often.refuses = lambda v: (np.abs(v) == 1).all(), lambda v: not v.all()
    assert "1 inputs had no certified reference" in repr(check_prox(seldom, soft, 6))
    with pytest.raises(cn.AccuracyError):
        check_prox(often, soft, 6)


def group_value(x, groups=GROUPS, weights=WEIGHTS, p=2):
    return sum(w * length(x[g], p) for g, w in zip(groups, weights, strict=True))


def latent_chain_value(x):
    return np.hypot(x[1], abs(x[0]) + abs(x[2]))


@pytest.mark.parametrize(
    ("norm", "value", "shape", "seeds"),
    [
        (GROUP, group_value, 6, 10),
        (
            cn.GroupNorm(GROUPS, [0, 1e-6, 1e6]),
            lambda x: group_value(x, GROUPS, [0, 1e-6, 1e6]),
            6,
            10,
        ),
        (cn.KQTraceNorm(2, 3), lambda X: length(X, "nuc"), (2, 3), 10),
        (cn.LatentGroupNorm(CHAIN), latent_chain_value, 3, 2),
        (cn.AtomicNorm(np.eye(3), False), lambda x: x.sum() if x.min() >= 0 else np.inf, 3, 1),
    ],
)
def test_a_right_value_passes(norm, value, shape, seeds):
    for seed in range(seeds):
        check_value(norm, value, shape, seed=seed).raise_if_failed()


@pytest.mark.parametrize(
    ("norm", "value", "shape", "says"),
    [
        (GROUP, lambda x: 1.0001 * group_value(x), 6, "this norm, multiplied by 1.0001."),
        (GROUP, lambda x: group_value(x) ** 2 / 2, 6, "square of this norm, multiplied by 0.5."),
        (GROUP, lambda x: group_value(x, weights=SIZES**0.5), 6, "√size weights."),
        (GROUP, lambda x: group_value(x, p=np.inf), 6, "p = inf."),
        (GROUP, lambda x: group_value(x) + 1e-12, 6, "wrong only"),
        (GROUP, lambda x: np.abs(x), 6, "the shape (6,) instead of ()"),
        (GROUP, lambda x: group_value(np.abs(x, out=x)), 6, "overwrites its input"),
        (L1, lambda x: np.abs(x).max(), 4, "the dual norm."),
        (cn.GroupNorm(CHAIN), latent_chain_value, 3, "the latent group norm"),
        (ROWS, lambda X: length(X, axis=0).sum(), (3, 3), "rows for columns"),
        (
            cn.GroupNorm([[0, 1]], p=np.inf).dual,
            lambda x: abs(x[0]) + abs(x[1]),
            3,
            "only where the norm is infinite",
        ),
    ],
)
def test_a_wrong_value_fails_with_its_reason(norm, value, shape, says):
    report = check_value(norm, value, shape)
    assert not report
    assert says in report.diagnosis
    assert report.step is None
    with pytest.raises(AssertionError):
        pasted(report, value)
    pasted(report, norm.value)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"norm": cn.group_norm}, TypeError, "norm must be a Norm"),
        ({"prox": np.zeros(6)}, TypeError, "prox must be a function"),
        ({"shape": 2.5}, TypeError, "shape"),
        ({"shape": 3}, ValueError, "3"),
        ({"seed": -1}, ValueError, "seed"),
        ({"squared": "yes"}, ValueError, "squared"),
        ({"scales": [0]}, ValueError, "scales"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        check_prox(**{"norm": GROUP, "prox": group_prox, "shape": 6} | arguments)
