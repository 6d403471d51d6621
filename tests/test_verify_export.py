"""The exported file: a stored one reads back whole, and another language reads a fresh one."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

import cvxnorms as cn
from cvxnorms.verify import export

HERE = Path(__file__).parent
STORED = HERE / "data" / "export_version_1.json"
GROUPS, WEIGHTS = [[0, 2], [1]], np.array([0.5, 2.0])
NORM = cn.GroupNorm(GROUPS, WEIGHTS)
length = np.linalg.norm


def read(path):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON.")

    return json.loads(path.read_text(encoding="ascii"), parse_constant=refuse)


def lengths(v):
    return np.array([length(v[group]) for group in GROUPS])


def prox(v, t):
    x = v.copy()
    for group, size, weight in zip(GROUPS, lengths(v), WEIGHTS, strict=True):
        x[group] *= max(1 - t * weight / size, 0) if size else 0
    return x


def project(v, radius):
    def excess(share):
        return WEIGHTS @ lengths(prox(v, share * length(v))) - radius

    return v if excess(0) <= 0 else prox(v, brentq(excess, 0, 3, xtol=1e-15) * length(v))


@pytest.mark.parametrize("stored", [True, False])
def test_every_field_of_version_1_agrees_with_closed_forms(stored, tmp_path):
    path = STORED if stored else tmp_path / "cases.json"
    if not stored:
        export(NORM, 4, path)
    content = read(path)
    assert next(iter(content)) == "version"
    cases = content.pop("cases")
    assert content == {
        "version": 1,
        "norm": {"type": "group", "groups": GROUPS, "weights": [0.5, 2], "p": 2},
        "shape": [4],
        "tolerances": {"value": 1e-9, "dual": 1e-9, "prox": 1e-8, "projection": 1e-8},
    }
    assert len(cases) == (12 if stored else 36)
    assert {case["dual"] == "inf" for case in cases} == {True, False}
    for case in cases:
        v = np.array(case.pop("input"))
        assert case.pop("value") == pytest.approx(WEIGHTS @ lengths(v), rel=1e-9, abs=0)
        dual = np.inf if v[3] else max(lengths(v) / WEIGHTS)
        assert float(case.pop("dual")) == pytest.approx(dual, rel=1e-9, abs=0)
        for key, argument, right in ("prox", "step", prox), ("projection", "radius", project):
            errors = [length(right(v, a[argument]) - a["output"]) for a in case.pop(key)]
            assert max(errors) <= 1e-8 * length(v)
        assert not case


class Mine(cn.GroupNorm):
    def conic_form(self, x):
        return cp.norm1(x), []


@pytest.mark.parametrize(
    ("norm", "shape", "definition"),
    [
        (cn.KSupportNorm(2).dual, 3, {"type": "dual", "of": {"type": "k_support", "k": 2}}),
        (cn.KQTraceNorm(1, 2), (2, 3), {"type": "kq_trace", "k": 1, "q": 2}),
        (cn.DisjointNorm(np.eye(2)), (1, 2), {"type": "disjoint", "K": [[1, 0], [0, 1]]}),
        (
            cn.AtomicNorm([[1, 0], [1, 1]], False),
            2,
            {"type": "atomic", "atoms": [[1, 0], [1, 1]], "symmetric": False},
        ),
        (
            cn.GroupNorm({"a": [0, 1]}, p=np.inf),
            2,
            {"type": "group", "groups": [[0, 1]], "weights": [1], "p": "inf"},
        ),
        (Mine([[0]]), 1, {"type": "other", "description": "GroupNorm(1 groups, p=2)"}),
    ],
    ids=lambda item: item["type"] if isinstance(item, dict) else "",
)
def test_the_norm_is_defined_in_the_file(norm, shape, definition, tmp_path):
    export(norm, shape, path := tmp_path / "cases.json", scales=())
    content = read(path)
    assert content["norm"] == definition
    case = content["cases"][0]
    assert float(case["value"]) == pytest.approx(norm.value(np.reshape(case["input"], shape)))


def test_a_failed_write_leaves_what_was_there(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (path := tmp_path / "cases.json").write_text("before")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        export(NORM, 4, path)
    for bad in tmp_path, tmp_path / "missing" / "cases.json":
        with pytest.raises(ValueError, match="path must name a file"):
            export(NORM, 4, bad)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "before"


@pytest.mark.skipif(not shutil.which("node"), reason="node is not on the PATH")
def test_the_manual_s_javascript_reads_the_file_and_can_fail(tmp_path):
    manual = (HERE.parent / "docs" / "verifying.md").read_text(encoding="utf-8")
    (script,) = re.findall(r"```js\n(.*?)```", manual, re.DOTALL)
    export(NORM, 4, fresh := tmp_path / "cases.json")

    def run(code, path):
        (tmp_path / "check.js").write_text(code, encoding="utf-8")
        return subprocess.run(["node", tmp_path / "check.js", path], capture_output=True, text=True)

    assert run(script, STORED).stdout == "56 proxes agree\n"
    assert run(script, fresh).stdout == "168 proxes agree\n"
    assert "Wrong at" in run(script.replace(" * file.norm.weights[g]", ""), fresh).stderr
