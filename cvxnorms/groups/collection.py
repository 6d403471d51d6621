"""Groups of features: validated once, then immutable."""

import math
import operator
import os
from collections.abc import Hashable, Iterator, Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from reprlib import repr as brief
from typing import Any, Literal, NoReturn, SupportsIndex

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from cvxnorms.arrays import Indices
from cvxnorms.errors import TooLargeError
from cvxnorms.groups.gmt import read_gmt
from cvxnorms.groups.members import (
    Dropped,
    Names,
    Positions,
    as_features,
    as_indices,
    locate,
    locate_edges,
    match_names,
    read_indices,
    split_names,
)
from cvxnorms.inputs import as_array, as_count, as_shape, frozen

MAX_MEMBERSHIPS = 10**8  # for the constructors whose output can dwarf their input


class Groups:
    """A sequence of non-empty sets of feature indices, which may overlap or repeat.

    Parameters
    ----------
    groups : Groups, list, dict, 2-D array or pandas object
        Each group (each row, for a table) holds distinct indices counted from 0, or is a
        boolean mask. The keys of a dict and the index of a pandas object name the groups.

    Attributes
    ----------
    indices, indptr : arrays
        Group g is ``indices[indptr[g]:indptr[g + 1]]``, in rising order.
    n_features : int or None
        The number of features, if the input told it.
    features : tuple or None
        Their names, if the input told them.
    dropped : Dropped
        The `members` and `sets` that `from_names` or `from_gmt` left out.

    Examples
    --------
    >>> Groups({"left": [1, 0], "right": [1, 2]})
    Groups({'left': [0, 1], 'right': [1, 2]})
    """

    indices: Indices
    indptr: Indices
    n_features: int | None
    features: Names | None
    dropped: Dropped
    _names: NDArray[Any]

    def __init__(self, groups: Any) -> None:
        if not isinstance(groups, Groups):
            groups = _parse(*split_names(groups))
        vars(self).update(vars(groups))

    @staticmethod
    def from_labels(labels: Any) -> Groups:
        """One group for each distinct label, in sorted order; feature i has `labels[i]`.

        >>> Groups.from_labels(["b", "a", "b"])
        Groups({'a': [1], 'b': [0, 2]})
        """
        array = np.asanyarray(labels, dtype=object)
        if array.size == 0 or array.size not in array.shape:
            raise ValueError(f"labels must be a vector, one for each feature, got {brief(labels)}.")
        flat = array.ravel().tolist()
        try:
            names = sorted(set(flat))
            usable = all(name is not None and name == name for name in names)
        except TypeError:
            usable = False
        if not usable:
            raise ValueError(
                f"labels must be all numbers or all text, with none missing, got {brief(flat)}."
            )
        number = {name: g for g, name in enumerate(names)}
        owner = np.fromiter(map(number.__getitem__, flat), np.intp)
        features = _labels(labels.index) if hasattr(labels, "iloc") and array.ndim == 1 else None
        members = np.argsort(owner, kind="stable")
        return _build(members, np.bincount(owner), names, len(flat), features)

    @staticmethod
    def from_sizes(sizes: Any) -> Groups:
        """Consecutive groups of the given sizes.

        >>> Groups.from_sizes([2, 1])
        Groups([[0, 1], [2]])
        """
        sizes = as_indices(sizes, "sizes", least=1)
        n = _within_limit(sizes.sum(dtype=float), "sizes")
        return _build(np.arange(n), sizes, None, n)

    @staticmethod
    def from_matrix(matrix: Any) -> Groups:
        """One group for each row of a 0/1 matrix, dense or sparse, of groups by features.

        >>> Groups.from_matrix([[1, 1, 0], [0, 1, 1]])
        Groups([[0, 1], [1, 2]])
        """
        names = list(matrix.index) if hasattr(matrix, "columns") else None
        features = _labels(matrix.columns) if hasattr(matrix, "columns") else None
        matrix = matrix if sp.issparse(matrix) else as_array(matrix, "matrix")
        if matrix.ndim != 2:
            raise ValueError(f"matrix must be groups by features, got shape {matrix.shape}.")
        rows = sp.csr_array(matrix, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        if (rows.data != 1).any():
            raise ValueError(
                f"matrix must hold only 0 and 1, got {rows.data[rows.data != 1][0]}. "
                "Pass matrix != 0 if every non-zero marks a member."
            )
        return _build(rows.indices, np.diff(rows.indptr), names, rows.shape[1], features)

    @staticmethod
    def from_names(mapping: Any, features: Any) -> Groups:
        """Groups from a dict of named members; `features` lists the features' names in order.

        Members that are not features, and sets left empty, are dropped and listed in
        `.dropped`. A repeated member counts once. A name that several features share selects
        them all. Case matters; surrounding spaces do not, and the id 7 matches "7".

        >>> groups = Groups.from_names({"a": ["y", "q"], "b": ["q"]}, features=["x", "y"])
        >>> groups.names, groups.dropped
        (('a',), Dropped(members=('q',), sets=('b',)))
        """
        features = as_features(features)
        return _from_matches(*match_names(mapping, locate(features), "mapping"), features)

    @staticmethod
    def from_gmt(
        path: str | os.PathLike[str], features: Any, encoding: str = "utf-8-sig"
    ) -> Groups:
        """Gene sets from a GMT file, matched to `features` as in `from_names`.

        Each line holds a name, a description (which may be empty) and the members, separated
        by tabs. Cells may be quoted as spreadsheets quote them. A member's weight, as in
        "TP53,1.0", is ignored. A second, different set of one name becomes "name (2)".
        """
        positions = locate(features := as_features(features))
        sets = read_gmt(path, positions, encoding)
        return _from_matches(*match_names(sets, positions, path), features)

    @staticmethod
    def from_edges(edges: Any, features: Any = None) -> Groups:
        """One group for each edge (i, j) of an undirected graph: the graph lasso.

        An edge listed again, in either direction, counts once. With `features`, the nodes are
        names from that list, and each group is named by its pair of nodes.

        >>> Groups.from_edges([(0, 1), (2, 1), (1, 0)])
        Groups([[0, 1], [1, 2]])
        >>> Groups.from_edges([("z", "x")], features=["x", "y", "z"])
        Groups({('z', 'x'): [0, 2]})
        """
        if features is not None:
            edges = locate_edges(edges, features := as_features(features))
        listable = np.iterable(edges) and not hasattr(edges, "shape")
        try:
            pairs = as_array(list(edges) if listable else edges, "edges")
        except TypeError as error:
            raise TypeError(f"{error} For nodes given by name, pass features.") from None
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(
                f"edges must be pairs of indices, got shape {pairs.shape}. "
                "For an adjacency matrix A, pass np.transpose(A.nonzero())."
            )
        ends = as_indices(pairs.ravel(), "the indices in edges").reshape(-1, 2)
        loops = ends[ends[:, 0] == ends[:, 1]]
        if len(loops):
            loop = [features[i] if features else i for i in loops[0].tolist()]
            raise ValueError(f"edges must join two features, got {loop}. Remove it.")
        ends = ends[np.sort(np.unique(np.sort(ends), axis=0, return_index=True)[1])]
        if features is None:
            return _build(ends.ravel(), np.full(len(ends), 2))
        names = [(features[i], features[j]) for i, j in ends.tolist()]
        return _build(ends.ravel(), np.full(len(ends), 2), names, len(features), features)

    @staticmethod
    def from_tree(parents: Any) -> Groups:
        """Group i is feature i with all its descendants; `parents[i]` is -1 or None at a root.

        Under the group norm a feature is then selected only along with its ancestors.
        The groups may hold 1e8 members in all.

        >>> Groups.from_tree([-1, 0, 0, 2])
        Groups([[0, 1, 2, 3], [1], [2, 3], [3]])
        """
        if hasattr(parents, "fillna"):  # pandas stores None as NaN
            parents = parents.astype(float).fillna(-1).to_numpy()
        if isinstance(parents, list | tuple):
            parents = [-1 if parent is None else parent for parent in parents]
        parents = as_indices(parents, "parents", least=-1)
        n = len(parents)
        _within_limit(_depths(parents).sum(), "parents")
        nodes, ancestors = [np.arange(n)], [np.arange(n)]
        while len(nodes[-1]):
            above = parents[ancestors[-1]]
            nodes.append(nodes[-1][above >= 0])
            ancestors.append(above[above >= 0])
        owner = np.concatenate(ancestors)
        return _build(np.concatenate(nodes)[np.argsort(owner)], np.bincount(owner), None, n)

    @staticmethod
    def windows(n: int, size: int, step: int = 1) -> Groups:
        """Runs of `size` consecutive features out of `n`, one starting every `step` features.

        They stop at the first that reaches the end, which is cut short if need be.
        The groups may hold 1e8 members in all.

        >>> Groups.windows(6, size=3, step=2)
        Groups([[0, 1, 2], [2, 3, 4], [4, 5]])
        """
        n, size, step = as_count(n, "n"), as_count(size, "size"), as_count(step, "step")
        if size > n:
            raise ValueError(f"size must be at most n = {n}, got {size}.")
        stop = min(n - size + step, n)
        _within_limit(len(range(0, stop, step)) * size, "n, size and step")
        starts = np.arange(0, stop, step)
        sizes = np.minimum(size, n - starts)
        return _build(_runs(starts, sizes), sizes, None, n)

    @staticmethod
    def patches(shape: Any, size: Any, step: Any = 1) -> Groups:
        """Sliding boxes over an image or a volume, as flat indices in row order.

        Along each axis they are the `windows` of that `size` and `step`, each of which is one
        number, or one for each axis. The groups may hold 1e8 members in all.

        >>> Groups.patches((2, 3), size=2)
        Groups([[0, 1, 3, 4], [1, 2, 4, 5]])
        """
        shape = as_shape(shape)
        sizes, steps = _for_each_axis(size, "size", shape), _for_each_axis(step, "step", shape)
        if not shape or any(map(operator.gt, sizes, shape, strict=True)):
            raise ValueError(f"size must fit in the shape {shape}, got {size}.")
        axes = list(map(Groups.windows, shape, sizes, steps, strict=True))
        _within_limit(math.prod(len(axis.indices) for axis in axes), "shape, size and step")
        boxes = sp.csr_array([[1.0]])
        for axis, n in zip(axes, shape, strict=True):
            boxes = sp.kron(boxes, axis.incidence(n).T, format="csr")
        return Groups.from_matrix(boxes)

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        """The name of each group; its position if none was given."""
        return tuple(self._names.tolist())

    @cached_property
    def sizes(self) -> Indices:
        """The number of members of each group."""
        return frozen(np.diff(self.indptr))

    @cached_property
    def owner(self) -> Indices:
        """The group number of each entry of `indices`."""
        return frozen(np.repeat(np.arange(len(self)), self.sizes))

    @cached_property
    def disjoint(self) -> bool:
        """Whether no feature is in two groups."""
        return bool(np.diff(np.sort(self.indices)).all())

    @cached_property
    def span(self) -> int:
        """The largest index plus one: the fewest features that these groups fit."""
        return int(self.indices.max(initial=-1)) + 1

    @cached_property
    def tiling(self) -> Literal["C", "F"] | None:
        """The order, if any, in which reshaping ``range(span)`` has the groups as its rows."""
        if len(self) and self.span == len(self.indices) and not np.ptp(self.sizes):
            table = self.indices.reshape(len(self), -1)
            for order in ("C", "F"):
                if (np.diff(table.ravel(order)) == 1).all():
                    return order
        return None

    def check(self, n: int) -> None:
        """Raise ValueError unless these are groups of `n` features."""
        if self.n_features not in (None, n):
            raise ValueError(
                f"groups was built for {self.n_features} features, got an argument with {n}. "
                "Build the groups from the same features as the argument."
            )
        if self.span > n:
            name = self.names[self.owner[self.indices.argmax()]]
            one_based = self.span == n + 1 and self.indices.min() > 0
            hint = " The indices look 1-based: subtract 1 from each." if one_based else ""
            raise ValueError(
                f"groups[{name!r}] holds the index {self.span - 1}, out of range for {n} "
                f"features, which are numbered 0 to {n - 1}.{hint}"
            )

    def uncovered(self, n: int) -> Indices:
        """The features, out of `n`, that are in no group."""
        self.check(n)
        return np.flatnonzero(np.bincount(self.indices, minlength=n) == 0)

    def incidence(self, n: int) -> sp.csc_array:
        """The sparse 0/1 matrix of `n` features by groups."""
        self.check(n)
        entries = np.ones(len(self.indices)), self.indices.copy(), self.indptr.copy()
        return sp.csc_array(entries, shape=(n, len(self)))

    def take(self, numbers: Any) -> Groups:
        """The groups at the given positions, or under a mask, with their names."""
        chosen = np.atleast_1d(numbers) if np.size(numbers) else np.arange(0)
        sizes = self.sizes[chosen]
        indices = self.indices[_runs(self.indptr[:-1][chosen], sizes)]
        return _assemble(
            indices, _offsets(sizes), self._names[chosen], self.n_features, None, self.features
        )

    def with_singletons(self, n: int) -> Groups:
        """These groups, then one for each of the `n` features that they leave out.

        >>> Groups({"pair": [0, 2]}).with_singletons(3)
        Groups({'pair': [0, 2], 'feature 1': [1]})
        """
        extra = self.uncovered(as_count(n, "n"))
        if self._names.dtype == object:
            labels = self.features or range(n)
            names = np.array([f"feature {labels[i]}" for i in extra.tolist()], dtype=object)
        else:
            names = self._names.max(initial=-1) + 1 + np.arange(len(extra))
        indptr = _offsets(np.r_[self.sizes, np.ones_like(extra)])
        names = np.concatenate([self._names, names])
        return _assemble(np.r_[self.indices, extra], indptr, names, n, self.dropped, self.features)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __iter__(self) -> Iterator[Indices]:
        return (self.indices[start:stop] for start, stop in pairwise(self.indptr.tolist()))

    def __getitem__(self, key: SupportsIndex | Hashable) -> Indices:
        """The group at a position, if `key` is an integer, or else the group of that name."""
        g = range(len(self))[key] if isinstance(key, SupportsIndex) else self._position(key)
        return self.indices[self.indptr[g] : self.indptr[g + 1]]

    def _position(self, name: Hashable) -> int:
        if isinstance(name, slice):
            raise TypeError(f"A group is found by its position or its name, got {name}. Use take.")
        found = self._positions.get(name, [])
        if len(found) > 1:
            raise KeyError(f"The groups at {found} are all named {name!r}. Ask by position.")
        if not found:
            close = get_close_matches(str(name), list(map(str, self.names))) or self.names[:3]
            raise KeyError(f"No group is named {name!r}. The names include {list(close)}.")
        return found[0]

    @cached_property
    def _positions(self) -> Positions:
        positions: Positions = {}
        for g, name in enumerate(self.names):
            positions.setdefault(name, []).append(g)
        return positions

    def __eq__(self, other: object) -> bool:
        """Whether the members and the names are the same, in the same order."""
        return self._key() == other._key() if isinstance(other, Groups) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> Hashable:
        return self.indices.tobytes(), self.indptr.tobytes(), self.names

    def __repr__(self) -> str:
        if any(self.dropped) or len(self.indices) > 24:
            summary = f"{len(self)} groups covering {len(np.unique(self.indices))} features"
            if any(self.dropped):
                summary += "; dropped members: {}, sets: {}".format(*map(len, self.dropped))
            return f"<{summary}>"
        lists = [group.tolist() for group in self]
        unnamed = self.names == tuple(range(len(self)))
        return f"Groups({lists if unnamed else dict(zip(self.names, lists, strict=True))})"

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self.indices, self.indptr, self._names
        return _assemble, (*arrays, self.n_features, self.dropped, self.features)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"Groups is immutable, so {name} cannot change. Build a new one.")

    __delattr__ = __setattr__


def _assemble(
    indices: Indices,
    indptr: Indices,
    names: NDArray[Any],
    n_features: int | None,
    dropped: Dropped | None = None,
    features: Names | None = None,
) -> Groups:
    """Groups that take over arrays known to be valid."""
    indices.flags.writeable = indptr.flags.writeable = False
    groups = object.__new__(Groups)
    vars(groups).update(indices=indices, indptr=indptr, _names=names, n_features=n_features)
    vars(groups).update(dropped=dropped or Dropped(), features=features)
    return groups


def _build(
    indices: NDArray[np.integer],
    sizes: NDArray[np.integer],
    names: Sequence[Hashable] | None = None,
    n_features: int | None = None,
    features: Names | None = None,
) -> Groups:
    """Groups from their members end to end, each sorted, none empty."""
    if not len(sizes):
        raise ValueError("groups must hold at least one group, got none.")
    labels = np.arange(len(sizes)) if names is None else np.fromiter(names, object)
    if not sizes.all():
        name = labels.tolist()[sizes.argmin()]
        raise ValueError(f"groups[{name!r}] is empty. Every group needs a member: remove it.")
    indptr = _offsets(sizes)
    rows = sp.csr_array((np.ones(len(indices), bool), indices, indptr))
    rows.sort_indices()
    return _assemble(rows.indices.astype(np.intp), indptr, labels, n_features, None, features)


def _parse(lists: Sequence[Any], names: Sequence[Hashable] | None) -> Groups:
    """Groups from index lists or masks, unless they could be read in two ways."""
    if not lists:
        raise ValueError("groups must hold at least one group, got none.")
    indices, sizes, n_features = read_indices(lists, names or range(len(lists)))
    groups = _build(indices.copy(), sizes, names, n_features)
    repeats = np.flatnonzero((np.diff(groups.indices) == 0) & (np.diff(groups.owner) == 0))
    # Rows of 0s and 1s always repeat an index, unless they are [1, 0] and [0, 1].
    if (
        groups.span <= 2
        and (sizes == sizes[0]).all()
        and (len(repeats) or (sizes[0] == 2 and np.ptp(indices[::2])))
    ):
        raise ValueError(
            f"groups must list distinct indices, got rows of 0s and 1s: {brief(lists)}. "
            "If they mark members, use Groups.from_matrix or boolean masks."
        )
    if len(repeats):
        name, index = groups.names[groups.owner[repeats[0]]], groups.indices[repeats[0]]
        raise ValueError(f"groups[{name!r}] repeats the index {index}. List each member once.")
    if n_features is not None:
        groups.check(n_features)
    return groups


def _from_matches(sets: Positions, dropped: Dropped, features: Names) -> Groups:
    """Groups from the positions that names were matched to."""
    groups = Groups({name: sorted(members) for name, members in sets.items()})
    return _assemble(groups.indices, groups.indptr, groups._names, len(features), dropped, features)


def _labels(index: Any) -> Names | None:
    """The labels of a pandas axis, unless they only count from 0."""
    labels = as_features(index)
    return None if labels == tuple(range(len(labels))) else labels


def _for_each_axis(value: Any, name: str, shape: tuple[int, ...]) -> list[int]:
    values = list(value) if np.ndim(value) else [value] * len(shape)
    if len(values) != len(shape):
        raise ValueError(
            f"{name} must be one number, or one for each axis of {shape}, got {value}."
        )
    return [as_count(each, name) for each in values]


def _offsets(sizes: NDArray[np.integer]) -> Indices:
    """Where each run of these sizes starts, then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)], dtype=np.intp)


def _runs(starts: Indices, sizes: Indices) -> Indices:
    """The ranges of the given starts and sizes, end to end."""
    offsets = _offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)


def _depths(parents: Indices) -> NDArray[np.float64]:
    """The number of nodes from each node to its root, by pointer doubling."""
    n = len(parents)
    if parents.max(initial=-1) >= n:
        raise ValueError(f"parents must be below {n}, got {parents.max()}. Count from 0.")
    above, depths = np.append(parents, -1), np.append(np.ones(n), 0)
    for _ in range(n.bit_length()):
        above, depths = above[above], depths + depths[above]
    if above.max() >= 0:
        raise ValueError(
            f"parents must form a forest, got a cycle through feature {above.max()}. "
            "Count from 0 and give each root the parent -1."
        )
    return depths


def _within_limit(memberships: float, source: str) -> int:
    """The number of members of all groups together, if it is small enough to store."""
    if memberships > MAX_MEMBERSHIPS:
        raise TooLargeError(
            f"The groups from {source} would hold {memberships:.3g} members in all, past the "
            f"limit of {MAX_MEMBERSHIPS:.0e}. Use fewer or smaller groups."
        )
    return int(memberships)
