"""`export`: the checkers' inputs with their certified answers, as JSON for other languages."""

import json
import math
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from cvxnorms.arrays import Array
from cvxnorms.errors import AccuracyError
from cvxnorms.inputs import as_count
from cvxnorms.norms.atomic import AtomicNorm
from cvxnorms.norms.base import Norm
from cvxnorms.norms.columns.disjoint import DisjointNorm
from cvxnorms.norms.columns.orthogonal_atomic import OrthogonalAtomicNorm
from cvxnorms.norms.columns.orthogonality import OrthogonalityNorm
from cvxnorms.norms.factors.kq import KQTraceNorm
from cvxnorms.norms.factors.psd import SparsePSDTrace
from cvxnorms.norms.groups.group import GroupNorm
from cvxnorms.norms.groups.k_support import KSupportNorm
from cvxnorms.norms.groups.latent import LatentGroupNorm
from cvxnorms.solving.names import Grouped
from cvxnorms.tolerances import VALUE_TOLERANCE
from cvxnorms.verify.functions import MAX_UNCHECKED
from cvxnorms.verify.samples import (
    SCALES,
    checked_scales,
    checked_shape,
    points,
    radii,
    steps,
    with_scales,
)
from cvxnorms.verify.trials import PROX_ACCURACY

# Keys may be added to a version. One that changes its meaning calls for the next.
VERSION = 1

# Each norm's name in a file, and the attributes that define it. A subclass may be any other norm.
_DEFINITIONS: dict[type[Norm], tuple[str, ...]] = {
    GroupNorm: ("group", "groups", "weights", "p"),
    LatentGroupNorm: ("latent_group", "groups", "weights"),
    KSupportNorm: ("k_support", "k"),
    AtomicNorm: ("atomic", "atoms", "symmetric"),
    OrthogonalityNorm: ("orthogonality", "K"),
    DisjointNorm: ("disjoint", "K"),
    OrthogonalAtomicNorm: ("orthogonal_atomic",),
    KQTraceNorm: ("kq_trace", "k", "q"),
    SparsePSDTrace: ("sparse_psd_trace", "k"),
}


def export(
    norm: Norm,
    shape: Any,
    path: str | os.PathLike[str],
    seed: int = 0,
    scales: Iterable[float] = SCALES,
) -> None:
    """Write inputs like those of `check_prox`, with their values, duals, proxes and projections.

    The file is strict JSON, in the format of docs/verifying.md. It is replaced in one step, so a
    failure leaves what was there.

    Parameters
    ----------
    norm : Norm
    shape : int or tuple of int
    path : str or path
    seed, scales
        As for `check_prox`.
    """
    shape, scales = checked_shape(norm, shape), checked_scales(scales)
    rng, target = np.random.default_rng(as_count(seed, "seed", 0)), Path(path).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"path must name a file in a folder that exists, got {str(path)!r}.")
    inputs, cases = list(points(norm, shape, rng)), []
    for v in inputs:
        with suppress(AccuracyError):
            cases.append(_case(norm, v, rng))
    if (left_out := len(inputs) - len(cases)) > MAX_UNCHECKED:
        raise AccuracyError(
            f"Could not certify {norm!r} on {left_out} of {len(inputs)} inputs. Lower the shape."
        )
    content = {
        "version": VERSION,
        "norm": _plain(_definition(norm)),
        "shape": shape,
        "tolerances": dict.fromkeys(["value", "dual"], VALUE_TOLERANCE)
        | dict.fromkeys(["prox", "projection"], PROX_ACCURACY),
        "cases": [_plain(case, scale) for case, scale in with_scales(cases, scales)],
    }
    _replace(target, json.dumps(content, allow_nan=False) + "\n")


def _case(norm: Norm, v: Array, rng: Generator) -> dict[str, Any]:
    """Every number in it grows in proportion to v."""
    return {
        "input": v.ravel(),
        "value": norm.value(v),
        "dual": norm.dual.value(v),
        "prox": [
            {"step": t, "output": norm.prox(v, t).ravel()} for t in steps(norm, v, rng, False)
        ],
        "projection": [
            {"radius": r, "output": norm.project(v, r).ravel()} for r in radii(norm, v, rng)
        ],
    }


def _definition(norm: Norm) -> dict[str, Any]:
    if type(norm) in _DEFINITIONS:
        name, *attributes = _DEFINITIONS[type(norm)]
        if isinstance(norm, Grouped) and norm.axis != 0:
            attributes.append("axis")
        return {"type": name} | {attribute: getattr(norm, attribute) for attribute in attributes}
    if type(norm.dual) in _DEFINITIONS:
        return {"type": "dual", "of": _definition(norm.dual)}
    return {"type": "other", "description": repr(norm)}


def _plain(item: Any, scale: float = 1.0) -> Any:
    """Nested lists and dicts, with each float multiplied by `scale`, and "inf" for infinity."""
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, float):
        return "inf" if item == math.inf else item * scale
    if isinstance(item, str | int | None):
        return item
    if isinstance(item, dict):
        return {key: _plain(value, scale) for key, value in item.items()}
    return [_plain(part, scale) for part in item]


def _replace(target: Path, text: str) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
