"""The boundaries between the packages, read from the source."""

import ast
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "cvxnorms"
# A part may import those before it.
ORDER = [
    *("arrays", "tolerances", "errors", "inputs", "budget", "tables", "results", "groups"),
    *("cones", "program", "linear", "checks", "conic", "bridge", "solving", "norms", "factors"),
    *("verify", "plot", "datasets", "__init__", "__main__"),
]
NAMED_TUPLE = {"_replace", "_asdict", "_fields", "_make"}
FILES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def part_of(file):
    return file.parts[0].removesuffix(".py")


@cache
def tree_of(file):
    return ast.parse((PACKAGE / file).read_text(encoding="utf-8"))


def imports_of(file):
    """The dotted names that a file imports when it runs."""
    body, names = tree_of(file).body, []
    run = [n for n in body if not isinstance(n, ast.If) or ast.unparse(n.test) != "TYPE_CHECKING"]
    for node in ast.walk(ast.Module(run, [])):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name.split(".") for name in names]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE


@pytest.mark.parametrize("file", FILES, ids=str)
def test_imports_point_down(file):
    allowed = ORDER[: ORDER.index(part_of(file)) + 1]
    own = [name for name in imports_of(file) if name[0] == "cvxnorms" and name[1:]]
    assert [name for name in own if name[1] not in allowed or is_private(name[-1])] == []


def test_cone_programs_and_their_judge_import_no_cvxpy():
    files = [file for file in FILES if part_of(file) in ("conic", "checks", "cones", "program")]
    assert len(files) > 10
    assert [file for file in files if any(name[0] == "cvxpy" for name in imports_of(file))] == []


def test_only_the_bridge_imports_the_internals_of_cvxpy():
    public = ["cvxpy", "constraints"], ["cvxpy", "transforms"]
    deep = {
        name[-1]
        for file in FILES
        for name in imports_of(file)
        if part_of(file) != "bridge" and name[0] == "cvxpy" and name[2:] and name[:-1] not in public
    }
    assert deep == set()


@pytest.mark.parametrize("part", sorted({part_of(file) for file in FILES} - {"bridge"}))
def test_a_private_attribute_is_read_only_by_the_package_that_defines_it(part):
    nodes = [node for f in FILES if part_of(f) == part for node in ast.walk(tree_of(f))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    defined |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    assert {node.attr for node in attributes if is_private(node.attr)} <= defined


@pytest.mark.slow
def test_importing_the_library_leaves_out_what_is_slow_or_optional():
    code = "import sys, cvxpy; a = {*sys.modules}; import cvxnorms; print(*{*sys.modules} - a)"
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "cvxnorms.verify" in added
    assert not {"matplotlib", "pandas", "scipy.optimize", "scipy.stats"} & set(added)
