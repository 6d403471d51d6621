"""Read the members of groups from index lists, masks and names."""

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from itertools import chain, islice
from reprlib import repr as brief
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from cvxnorms.arrays import Indices
from cvxnorms.inputs import as_array

Names = tuple[Hashable, ...]
Positions = dict[Hashable, list[int]]


class Dropped(NamedTuple):
    """The members that matched no feature, and the sets that were left with no member."""

    members: tuple[Hashable, ...] = ()
    sets: tuple[Hashable, ...] = ()


def is_collection(value: Any) -> bool:
    """Whether `value` holds several things. Text is one thing."""
    return np.iterable(value) and not isinstance(value, str | bytes)


def as_indices(value: Any, name: str, least: int = 0) -> Indices:
    """A new vector of whole numbers, each at least `least`. A row or a column will do."""
    numbers = as_array(value, name)
    if numbers.ndim == 0 or numbers.size not in numbers.shape:
        raise ValueError(f"{name} must be a vector, got shape {numbers.shape}.")
    wrong = (numbers != np.floor(numbers)) | (numbers < least) | (numbers >= 2**53)
    if wrong.any():
        raise ValueError(
            f"{name} must be whole numbers from {least} up, got {numbers[wrong][0]:.16g}."
        )
    return numbers.astype(np.intp).ravel()


def split_names(groups: Any) -> tuple[Sequence[Any], list[Hashable] | None]:
    """The groups in a list, dict, array or pandas object, and their names if they have any."""
    if sp.issparse(groups):
        raise TypeError(
            "groups must list the members of each group, got a sparse matrix. "
            "Use Groups.from_matrix, with one row for each group."
        )
    if not is_collection(groups):
        raise TypeError(
            f"groups must be a list of index lists, or a dict of them, got {brief(groups)}. "
            "To read a file, use Groups.from_gmt."
        )
    if getattr(groups, "ndim", None) == 2:
        rows = np.asanyarray(groups)
        if rows.shape[1] == 1 and len(np.unique(rows)) < len(rows):
            return rows.ravel().tolist(), None  # a column of labels is as ambiguous as a list
        return rows.tolist(), list(groups.index) if hasattr(groups, "columns") else None
    if hasattr(groups, "items"):
        return [group for _, group in groups.items()], list(groups.keys())
    return list(groups), None


def read_indices(
    groups: Sequence[Any], names: Sequence[Hashable]
) -> tuple[Indices, Indices, int | None]:
    """All members end to end, the size of each group, and the length of the masks if any."""
    if set(map(type, groups)) <= {list, tuple, set}:
        flat = list(chain.from_iterable(groups))
        if set(map(type, flat)) == {int}:  # the usual input needs no array for each group
            sizes = np.fromiter(map(len, groups), np.intp)
            return as_indices(flat, "the indices in groups"), sizes, None
    if not any(map(is_collection, groups)):
        raise ValueError(
            f"groups must be a list of index lists, got the flat list {brief(groups)}. "
            "Use Groups.from_labels if it labels each feature, Groups.from_sizes if it gives "
            "the size of each group, or put it in a list if it is one group."
        )
    arrays = list(map(_as_members, groups, names, strict=True))
    widths = {len(array) for array in arrays if array.dtype == bool}
    if len(widths) > 1:
        raise ValueError(
            f"The masks in groups must have one entry for each feature, got lengths "
            f"{brief(sorted(widths))}."
        )
    arrays = [array.nonzero()[0] if array.dtype == bool else array for array in arrays]
    sizes = np.fromiter(map(len, arrays), np.intp)
    indices = as_indices(np.concatenate(arrays), "the indices in groups")
    return indices, sizes, widths.pop() if widths else None


def _as_members(group: Any, name: Hashable) -> NDArray[Any]:
    """One group as a vector of numbers or of booleans."""
    if isinstance(group, np.ma.MaskedArray):
        group = np.array(group.tolist())  # masked entries become None, which is refused below
    elif not isinstance(group, np.ndarray | list) and isinstance(group, Set):
        group = list(group)
    try:
        array = np.asarray(group)
        if array.dtype == object and is_collection(group) and not isinstance(group, dict):
            array = np.array(array.tolist() if array.ndim else list(group))
    except ValueError:  # ragged
        array = np.array(None)
    if array.dtype.kind not in "biuf" or array.size not in array.shape:
        raise TypeError(
            f"groups[{name!r}] must be a list of indices or a boolean mask, got {brief(group)}. "
            "For members given by name, use Groups.from_names."
        )
    return array.ravel()


def match_names(sets: Any, positions: Positions, source: object) -> tuple[Positions, Dropped]:
    """The positions of each set's members, and what was dropped."""
    if not hasattr(sets, "items"):
        raise TypeError(f"mapping must be a dict from names to members, got {brief(sets)}.")
    matched: Positions = {}
    unknown: dict[Hashable, None] = {}
    for name, members in sets.items():
        if name in matched:
            raise ValueError(f"mapping has two sets named {name!r}. Rename or merge them.")
        if not is_collection(members):
            raise TypeError(f"mapping[{name!r}] must be a list of names, got {brief(members)}.")
        keys = {name_key(member): member for member in members}
        matched[name] = [i for key in keys for i in positions.get(key, ())]
        unknown.update((member, None) for key, member in keys.items() if key not in positions)
    if not any(matched.values()):
        raise ValueError(
            f"No member of any set in {source} is in features. Members look like "
            f"{list(islice(unknown, 5))} and features like {list(islice(positions, 5))}. "
            "Use the same identifiers in both."
        )
    dropped = Dropped(tuple(unknown), tuple(name for name in matched if not matched[name]))
    kept = {name: found for name, found in matched.items() if found}
    return kept, dropped


def as_features(features: Any) -> Names:
    """The features' names in order, as plain Python objects."""
    unordered = isinstance(features, set | frozenset)
    if not is_collection(features) or unordered or getattr(features, "ndim", 1) != 1:
        raise TypeError(
            "features must be a flat list of the features' names in order, such as a table's "
            f".columns, got {type(features).__name__} {brief(features)}."
        )
    return tuple(name.item() if isinstance(name, np.generic) else name for name in features)


def locate(features: Names) -> Positions:
    """The positions at which each name occurs in `features`."""
    positions = defaultdict(list)
    for position, feature in enumerate(features):
        positions[name_key(feature)].append(position)
    return dict(positions)


def locate_edges(edges: Any, features: Names) -> list[list[int]]:
    """Edges between named nodes, as pairs of positions."""
    positions = locate(features)

    def position(node: Any) -> int:
        found = positions.get(name_key(node), [])
        if len(found) != 1:
            raise ValueError(
                f"Each node in edges must name one feature, got {node!r}, which names "
                f"{len(found)}. Remove its edges, or list it once in features."
            )
        return found[0]

    pairs = np.asarray(edges).tolist() if hasattr(edges, "shape") else edges
    pairs = list(pairs) if is_collection(pairs) else [pairs]
    for pair in pairs:
        if not is_collection(pair) or len(pair) != 2:
            raise ValueError(f"edges must be pairs of names, got {brief(pair)}.")
    return [[position(node) for node in pair] for pair in pairs]


def name_key(name: Any) -> Hashable:
    """The form in which names are compared: 7, 7.0 and " 7" are one identifier."""
    if isinstance(name, str):
        return normalize("NFC", name.strip())
    if isinstance(name, int | float | np.integer | np.floating) and float(name).is_integer():
        return str(int(name))
    return name
