"""Read GMT files: on each line a set's name, a description and its members, between tabs."""

import os
import re
from collections.abc import Iterator
from itertools import count
from reprlib import repr as brief

from cvxnorms.groups.members import Positions, name_key

# A cell and its end. Quotation marks are a spreadsheet's only if they enclose the whole cell.
CELL = re.compile(r'(?: *"((?:[^"]|"")*+)" *|([^\t\n]*))([\t\n])')
# Enrichr's weighted libraries write "TP53,1.0".
WEIGHTED = re.compile(r"(.*), *[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def read_gmt(
    path: str | os.PathLike[str], features: Positions, encoding: str
) -> dict[str, list[str]]:
    """The members of each set, by a name of its own."""
    sets: list[tuple[str, list[str]]] = []
    described = False
    for line, cells in _rows(path, encoding):
        if len(cells) < 2 or not cells[0]:
            raise ValueError(
                f"Line {line} of {path} must hold a name, a description and the members, "
                f"separated by tabs, got {brief(cells)}."
            )
        name, description = cells[0], _unweighted(cells[1], features)
        members = [_unweighted(cell, features) for cell in cells[2:] if cell]
        sets.append((name, members))
        # A set built around a gene may be described by that gene's name.
        described |= name_key(description) not in features or description in (name, *members)
    if not sets:
        raise ValueError(f"{path} must hold at least one set, got an empty file.")
    if not described:
        raise ValueError(
            f"The second column of {path} must describe the sets, got a feature on every line, "
            f"such as {cells[1]!r}. Insert a description column, which may be empty."
        )
    return _told_apart(sets)


def _rows(path: str | os.PathLike[str], encoding: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the trimmed cells of each row that is not blank."""
    try:
        with open(os.fspath(path), encoding=encoding) as file:
            text = file.read()
    except UnicodeError as error:
        raise ValueError(
            f"{path} must be plain text in the encoding {encoding!r} ({error}). If it is "
            "compressed, unpack it first, with gunzip for a .gz file. Otherwise pass its encoding, "
            "such as encoding='cp1252' or encoding='utf-16'."
        ) from error
    line, cells = 1, []
    for quoted, plain, end in CELL.findall(text + "\n"):
        if plain.lstrip().startswith('"') and plain.count('"') == 1:
            raise ValueError(
                f"Line {line} of {path} has a quotation mark that is never closed, in "
                f"{brief(plain)}. Remove it."
            )
        cells.append(plain or quoted.replace('""', '"'))
        if end == "\n":
            if any(trimmed := [cell.strip() for cell in cells]):
                yield line, trimmed
            line, cells = line + 1 + "".join(cells).count("\n"), []


def _unweighted(cell: str, features: Positions) -> str:
    weighted = "," in cell and name_key(cell) not in features and WEIGHTED.fullmatch(cell)
    return weighted[1].strip() if weighted else cell


def _told_apart(sets: list[tuple[str, list[str]]]) -> dict[str, list[str]]:
    """A second set of one name becomes "name (2)", unless it only repeats the first."""
    written, seen = {name for name, _ in sets}, set()
    named: dict[str, list[str]] = {}
    for name, members in sets:
        if (key := (name, frozenset(members))) in seen:
            continue
        seen.add(key)
        numbered = (f"{name} ({number})" for number in count(2))
        unused = (other for other in numbered if other not in written and other not in named)
        named[next(unused) if name in named else name] = members
    return named
