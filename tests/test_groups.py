"""Groups: every accepted form gives the clean result, and every ambiguous one is refused."""

import copy
import gzip
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from public_data import data_file

from cvxnorms.errors import TooLargeError
from cvxnorms.groups import Groups

CLEAN = [[0, 1], [1, 3]]
MASKS = np.array([[True, True, False, False], [False, True, False, True]])


def lists(groups):
    return [group.tolist() for group in groups]


@pytest.mark.parametrize(
    "form",
    [
        Groups(CLEAN),
        ((1, 0), (3, 1)),
        [{0, 1}, frozenset({1, 3})],
        [range(2), range(3, 0, -2)],
        [[0.0, 1.0], np.float32([3, 1])],
        [np.uint8([1, 0]), [np.int64(1), 3]],
        [np.array([[1], [0]]), np.nonzero(MASKS[1])],
        [pd.Index([0, 1]), pd.Series([3, 1], dtype="Int64")],
        [pd.Series(MASKS[0], dtype="boolean"), {1: "a", 3: "b"}.keys()],
        [MASKS[0], [1, 3]],
        np.array([[1, 0], [3, 1]]),
        MASKS,
        MASKS.tolist(),
        pd.DataFrame(MASKS),
        pd.Series(CLEAN),
        dict(enumerate(CLEAN)),
    ],
)
def test_forms(form):
    before = pickle.dumps(form) if isinstance(form, np.ndarray) else repr(form)
    groups = Groups(form)
    assert lists(groups) == CLEAN
    assert groups == Groups(CLEAN)
    assert groups.indices.dtype == groups.indptr.dtype == np.intp
    assert before == (pickle.dumps(form) if isinstance(form, np.ndarray) else repr(form))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ([0, 0, 1], "from_labels.*from_sizes"),
        (np.array([2, 3]), "from_labels.*from_sizes"),
        (np.array([[0], [0], [2]]), "from_labels"),
        (pd.Series(["a", "b"]), "from_labels"),
        (MASKS.astype(int), "from_matrix"),
        (np.eye(2), "from_matrix"),
        (sp.csr_array(MASKS), "from_matrix"),
        ([[0, 2, 2]], r"groups\[0\] repeats the index 2"),
        ([[0, 1.5]], "whole numbers.*1.5"),
        ([[0, -1]], "from 0 up, got -1"),
        ([[10**30]], "whole numbers"),
        ([[0, np.nan]], "finite"),
        ({"a": [0], "b": []}, r"groups\['b'\] is empty"),
        ([[False, False]], "is empty"),
        ([], "at least one group"),
        ([[0, 1], 2], r"groups\[1\] must be a list"),
        ([[0, [1, 2]]], "must be a list"),
        ([np.ma.array([0, 1], mask=[0, 1])], "must be a list"),
        ([["1", "2"]], "from_names"),
        ([[True], [True, False]], "lengths"),
        ([[True, False], [2]], "out of range"),
        ("sets.gmt", "from_gmt"),
        (None, "got None"),
    ],
)
def test_refused_forms(form, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Groups(form)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (Groups.from_labels(np.array([[7], [2], [7]])), {2: [1], 7: [0, 2]}),
        (Groups.from_labels(pd.Categorical(["b", "a", "b"])), {"a": [1], "b": [0, 2]}),
        (Groups.from_sizes(np.array([1.0, 2.0])), [[0], [1, 2]]),
        (Groups.from_matrix(sp.coo_matrix(MASKS)), CLEAN),
        (Groups.from_matrix(sp.csr_array(([1, 0], [1, 0], [0, 2]))), [[1]]),
        (Groups.from_matrix(pd.DataFrame(MASKS, ["a", "b"])), {"a": [0, 1], "b": [1, 3]}),
        (Groups.from_names({"a": [7.0, " 8", 8]}, np.array([8, 9, 7])), {"a": [0, 2]}),
        (Groups.from_names({"a": {"x"}}, pd.Index(["x", "y", "x"])), {"a": [0, 2]}),
        (Groups.from_edges(iter([(3, 1), (1, 0), (1, 3)])), [[1, 3], [0, 1]]),
        (Groups.from_tree([2, None, 1, -1, 1]), [[0], [0, 1, 2, 4], [0, 2], [3], [4]]),
        (Groups.from_tree(np.arange(8) - 1), [range(i, 8) for i in range(8)]),
        (Groups.windows(4, 2), [[0, 1], [1, 2], [2, 3]]),
        (Groups.windows(5, 2, 2), [[0, 1], [2, 3], [4]]),
        (Groups.windows(6, 1, 3), [[0], [3]]),
        (Groups.windows(3, 3), [[0, 1, 2]]),
    ],
)
def test_constructors(groups, expected):
    assert groups == Groups(expected)


@pytest.mark.parametrize(
    ("constructor", "arguments", "message"),
    [
        (Groups.from_labels, [[0, np.nan]], "none missing"),
        (Groups.from_labels, [pd.Series([1, None], dtype="Int64")], "none missing"),
        (Groups.from_labels, [["1", 1]], "all numbers or all text"),
        (Groups.from_labels, [np.eye(2)], "vector"),
        (Groups.from_sizes, [[2, 0]], "from 1 up, got 0"),
        (Groups.from_sizes, [3], "vector"),
        (Groups.from_sizes, [[]], "at least one group"),
        (Groups.from_matrix, [[[1, 2]]], "only 0 and 1, got 2"),
        (Groups.from_matrix, [[[1, 0], [0, 0]]], "empty"),
        (Groups.from_matrix, [[1, 0]], "groups by features"),
        (Groups.from_names, [{"a": ["il2"]}, ["IL2"]], "'il2'.*'IL2'"),
        (Groups.from_names, [{"a": "xy"}, ["x", "y"]], "list of names"),
        (Groups.from_names, [{"a": ["x"]}, {"x", "y"}], "in order"),
        (Groups.from_names, [[["x"]], ["x"]], "must be a dict"),
        (Groups.from_edges, [[(1, 1)]], "two features"),
        (Groups.from_edges, [np.ones((3, 3))], "adjacency"),
        (Groups.from_edges, [5], "pairs"),
        (Groups.from_tree, [[1, 2, 1]], "cycle"),
        (Groups.from_tree, [[-1, 2]], "below 2"),
        (Groups.windows, [3, 4], "at most n = 3"),
        (Groups.windows, [3, 2, 0], "step"),
    ],
)
def test_refused_arguments(constructor, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        constructor(*arguments)


def test_size_limit():
    with pytest.raises(TooLargeError):
        Groups.windows(10**12, 10**6)
    with pytest.raises(TooLargeError):
        Groups.from_sizes([10**12])
    with pytest.raises(TooLargeError):
        Groups.from_tree(np.arange(50_000) - 1)


def test_members():
    groups = Groups({"a": [1, 0], "b": [1, 3, 4], "c": [5]})
    assert_array_equal(groups.sizes, [2, 3, 1])
    assert_array_equal(groups.owner, [0, 0, 1, 1, 1, 2])
    assert_array_equal(groups[-2], [1, 3, 4])
    assert_array_equal(groups.uncovered(7), [2, 6])
    assert_array_equal(Groups(CLEAN).incidence(4).toarray(), MASKS.T)
    assert not groups.disjoint
    assert groups.take([2, 0]).disjoint
    assert groups.take([2, 0]) == Groups({"c": [5], "a": [0, 1]})
    assert groups.take(groups.sizes > 1).names == ("a", "b")
    assert groups.take([]).incidence(2).shape == (2, 0)
    assert groups != Groups(lists(groups))
    assert Groups(CLEAN).take([1]).names == (1,)
    assert Groups(CLEAN).with_singletons(5) == Groups([*CLEAN, [2], [4]])
    assert repr(Groups.windows(100, 3)) == "<98 groups covering 100 features>"
    with pytest.raises(IndexError):
        groups[3]


def test_check():
    with pytest.raises(ValueError, match=r"groups\[1\] holds the index 3.*1-based"):
        Groups([[1, 2], [3]]).check(3)
    with pytest.raises(ValueError, match=r"0 to 2\.$"):
        Groups(CLEAN).check(3)
    for groups in Groups(MASKS), Groups.from_matrix(MASKS), Groups.from_labels([0, 0, 1, 1]):
        groups.check(4)
        with pytest.raises(ValueError, match="built for 4 features"):
            groups.check(5)


@pytest.mark.parametrize("clone", [Groups, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_copies_are_equal_and_immutable(clone):
    original = Groups.from_names({"a": ["x", "q"]}, ["x", "y"])
    groups = clone(original)
    assert {groups} == {original}
    assert (groups.dropped, groups.n_features) == (original.dropped, 2)
    for array in groups.indices, groups.indptr, groups.sizes, groups.owner, groups[0]:
        assert not array.flags.writeable
    with pytest.raises(AttributeError, match="immutable"):
        groups.names = ("b",)


GMT = "TGF-β, early\tna\tA\tB\tQ\nlost\tna\tQ\nlate\tna\té\tB\t7\n"
FEATURES = ["A", "B", "é", 7]


def read(tmp_path, text):
    path = tmp_path / "sets.gmt"
    path.write_bytes(text.encode())
    return Groups.from_gmt(path, FEATURES)


@pytest.mark.parametrize(
    "text",
    [
        GMT,
        GMT.rstrip(),
        "\ufeff" + GMT,
        GMT.replace("\n", "\r\n"),
        GMT.replace("\n", "\r"),
        GMT.replace("\n", "\t\t\n"),
        GMT.replace("\n", "\n\n \t\t\n"),
        GMT.replace("\tna", "\t"),
        GMT.replace("\t", "\xa0 \t "),
        GMT.replace("\tB", "\tB\tB"),
        GMT.replace("é", "e\u0301"),
        GMT.replace("TGF-β, early", '"TGF-β, early"').replace("na", '"a ""b""\tA\nc"'),
        GMT.replace("\tB", "\tB,1.0").replace("\tQ", "\tQ,-2e-3").replace("7", '"7,1"'),
        GMT + GMT,
        GMT.replace("na", "5' and 3\" ends"),
    ],
)
def test_gmt_as_it_comes(tmp_path, text):
    groups = read(tmp_path, text)
    assert groups == Groups({"TGF-β, early": [0, 1], "late": [1, 2, 3]})
    assert groups.dropped == (("Q",), ("lost",))
    assert "dropped members: 1, sets: 1" in repr(groups)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty file"),
        (GMT.replace("\t", ","), "Line 1 .*tabs"),
        (GMT + "\tna\tA", "Line 4 .*a name"),
        ("one\tA,1.0\tB,1.0\n", "description"),
        (GMT.replace("lost", '"lost'), "Line 2 .*quotation"),
        ("one\tA\tB\ntwo\tB\t7\n", "description"),
        ("one\tna\tQ", "'Q'.*'A'"),
    ],
)
def test_bad_gmt(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("name", ['"1,2-diol"-15', '"a" or "b"', 'the "best"'])
def test_gmt_keeps_quotes_that_are_part_of_a_name(tmp_path, name):
    by_spreadsheet = '"' + name.replace('"', '""') + '"'
    for written in name, by_spreadsheet:
        assert read(tmp_path, f"{written}\t\tA\n{GMT}").names == (name, "TGF-β, early", "late")


def test_gmt_keeps_commas_that_are_part_of_a_name(tmp_path):
    path = tmp_path / "sets.gmt"
    path.write_text("s\t\tA,B\tC,2\t1,2-diol,0.5\tD,nan\n")
    groups = Groups.from_gmt(path, ["A", "A,B", "C", "C,2", "1,2-diol", "D"])
    assert (lists(groups), groups.dropped.members) == ([[1, 3, 4]], ("D,nan",))


def test_gmt_tells_sets_of_one_name_apart(tmp_path):
    groups = read(tmp_path, "s\t\tA\ns\t\tB\ns (2)\t\t7\ns\t\tA\tB\n")
    assert groups == Groups({"s": [0], "s (3)": [1], "s (2)": [3], "s (4)": [0, 1]})


@pytest.mark.parametrize(
    "content", [gzip.compress(GMT.encode()), GMT.encode("utf-16"), "é\t\tA".encode("cp1252")]
)
def test_gmt_that_is_not_text_in_its_encoding(tmp_path, content):
    (path := tmp_path / "sets.gmt").write_bytes(content)
    with pytest.raises(ValueError, match=r"sets\.gmt must be plain text.*gunzip.*encoding="):
        Groups.from_gmt(path, FEATURES)


def test_groups_and_features_by_name():
    groups = Groups.from_names({"early": ["z", "x"], "late": ["x"]}, np.array(["x", "y", "z"]))
    assert groups["early"].tolist() == [0, 2]
    assert groups.with_singletons(3).names[-1] == "feature y"
    table = pd.DataFrame([[1, 0, 1]], columns=list("xyz"))
    for same in (
        *(groups.take([1]), groups.with_singletons(3), pickle.loads(pickle.dumps(groups))),
        *(Groups.from_matrix(table), Groups.from_labels(table.iloc[0])),
    ):
        assert same.features == ("x", "y", "z")
    assert Groups(CLEAN).features is Groups.from_labels(pd.Series([1, 2])).features is None
    with pytest.raises(KeyError, match=r"'erly'.*'early'"):
        groups["erly"]
    with pytest.raises(KeyError, match="by position"):
        groups.take([0, 0])["early"]


def test_edges_between_named_nodes():
    edges = [("z", "x"), ("x", "y"), ("x", "z")]
    for form in edges, iter(edges), pd.DataFrame(edges), np.array(edges):
        groups = Groups.from_edges(form, features=list("xyzw"))
        assert groups == Groups({("z", "x"): [0, 2], ("x", "y"): [0, 1]})
        assert (groups["x", "y"].tolist(), groups.n_features) == ([0, 1], 4)
    for features, message in (None, "pass features"), (["x", "y"], "'z', which names 0"):
        with pytest.raises((TypeError, ValueError), match=message):
            Groups.from_edges(edges, features)


@pytest.mark.parametrize(
    ("shape", "size", "step", "corners"),
    [
        ((3, 4), (2, 2), 1, [(0, 1), (0, 1, 2)]),
        ((5, 4), (2, 3), (2, 1), [(0, 2, 4), (0, 1)]),
        ((3, 2, 4), (2, 2, 2), 2, [(0, 2), (0,), (0, 2)]),
    ],
)
def test_patches_are_slices_of_the_image(shape, size, step, corners):
    image = np.arange(np.prod(shape)).reshape(shape)
    boxes = [
        tuple(map(slice, at, np.add(at, size), strict=True)) for at in itertools.product(*corners)
    ]
    assert lists(Groups.patches(shape, size, step)) == [image[b].ravel().tolist() for b in boxes]


def test_refused_patches():
    for size, message in (4, "fit in the shape"), ((1, 1, 1), "each axis"), (0, "at least 1"):
        with pytest.raises(ValueError, match=message):
            Groups.patches((3, 5), size)
    with pytest.raises(TooLargeError):
        Groups.patches((10**4, 10**4), 8)


def test_published_gene_sets():
    genes = pd.read_csv(data_file("p53/expression.csv.gz"), nrows=0).columns[1:]
    pathways = Groups.from_gmt(data_file("p53/pathways.gmt"), genes)
    assert (len(pathways), len(pathways.dropped.members)) == (308, 1032)
    assert len(pathways.uncovered(4301)) == 0

    path = data_file("wikipathways_20180810_human.gmt")
    rows = [line.split("\t")[2:] for line in path.read_text("utf-8").splitlines()]
    sets = [sorted(set(map(int, row))) for row in rows]
    entrez = np.unique(np.concatenate(sets))
    assert len(sets) == 462
    assert [entrez[group].tolist() for group in Groups.from_gmt(path, entrez)] == sets
