"""Complex arrays. A monotone norm reads their moduli, and its results take their phases back.

With the pairing Re⟨u, x⟩, aligning the phases is best in every operator and in the dual norm.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import scipy.sparse as sp

from cvxnorms.inputs import as_complex, is_complex
from cvxnorms.results import Atoms, Bounds, Decomposition

MEMBERS = "value", "bounds", "subgradient", "decompose", "prox", "prox_squared", "project"


def take_complex(cls: type) -> None:
    """Let the public members of a class of norms, which are written for real arrays, take any."""
    for name in MEMBERS:
        member = inspect.getattr_static(cls, name)
        if inspect.isfunction(member) and not hasattr(member, "takes_complex"):
            setattr(cls, name, _on_moduli(member))


def check_monotone(norm: Any, name: str, error: type[Exception] = TypeError) -> None:
    if not norm.monotone:
        raise error(
            f"{name} must be real for {norm!r}, got complex numbers. Only a norm that depends on "
            "the moduli alone, whose `monotone` is true, is defined on them."
        )


def with_phases(result: Any, z: Any) -> Any:
    """What a member returned for |z|, turned into its result for z."""
    if isinstance(result, Bounds):
        terms = result.upper_witness
        terms = with_phases(terms, z) if isinstance(terms, Decomposition) else terms
        return Bounds(result.lower, result.upper, with_phases(result.lower_witness, z), terms)
    phases = np.sign(z) + (z == 0)
    if not isinstance(result, Decomposition):
        return result * phases
    left, right = result.left, result.right
    if left is not None and right is not None:  # each atom is one column, or one row
        column = np.count_nonzero(right, axis=0) == 1
        left, right = (
            left * np.where(column, phases @ (right != 0), 1),
            right * np.where(column, 1, phases.T @ (left != 0)),
        )
    atoms = Atoms(result.atoms.matrix @ sp.diags_array(phases.ravel()), z.shape)
    return replace(result, atoms=atoms, remainder=result.remainder * phases, left=left, right=right)


def _on_moduli(member: Callable[..., Any]) -> Callable[..., Any]:
    name = [*inspect.signature(member).parameters, "x"][1]

    @wraps(member)
    def extended(norm: Any, *arguments: Any, **keywords: Any) -> Any:
        if not arguments and name in keywords:
            arguments = (keywords.pop(name),)
        if not (arguments and is_complex(arguments[0])):
            return member(norm, *arguments, **keywords)
        check_monotone(norm, name)
        z = as_complex(arguments[0], name)
        result = member(norm, np.abs(z), *arguments[1:], **keywords)
        return result if member.__name__ == "value" else with_phases(result, z)

    vars(extended)["takes_complex"] = True
    return extended
