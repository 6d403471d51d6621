"""Regularisation paths, and the convergence of bounds and of iterates."""

import math
from typing import Any

import cvxpy as cp
import numpy as np
from matplotlib.ticker import MaxNLocator

from cvxnorms.arrays import Array
from cvxnorms.plot.common import COLOURS, LITERAL, expect, given_or_new
from cvxnorms.solving.certificate import Certificate
from cvxnorms.solving.path import Path
from cvxnorms.verify.solutions import IteratesReport

# Bounds are drawn down to this share of the value: the default tolerance of a solve.
FINEST = 1e-8


def path(path: Path, variable: cp.Variable, ax: Any = None) -> Any:
    """Each entry of `variable` that is ever non-zero, along a path.

    A parameter that is not a number is shown by position. Points not proved optimal get a cross.
    """
    expect(path, Path, "path", "as cvxnorms.path returns")
    entries = path.solutions(variable).reshape(len(path), -1)
    scalar = path.values.size == len(path)
    where = path.values.ravel() if scalar else np.arange(len(path))
    order = np.argsort(where, kind="stable")
    ax = given_or_new(ax)
    ax.axhline(0, color="0.7", lw=0.6)
    live = entries[order][:, np.nan_to_num(entries).any(axis=0)]
    for i, entry in enumerate(live.T):
        _curve(ax, where[order], entry, c=COLOURS[i % len(COLOURS)], lw=1)
    if (unproved := where[[c.status != cp.OPTIMAL for c in path]]).size:
        ax.plot(unproved, 0 * unproved, "kx", label="not proved optimal")
        ax.legend()
    if where.min() > 0 and where.max() >= 10 * where.min():
        ax.set_xscale("log")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set_xlabel("parameter" if scalar else "position along the path")
    ax.set_ylabel(f"entries of {variable.name()}", **LITERAL)
    return ax


def bounds(certificate: Certificate, ax: Any = None) -> Any:
    """How far a solve's bounds were from its final value, after each round.

    The scale is logarithmic on both sides of the value, down to the gap that is left. Infinite
    bounds are left out.
    """
    expect(certificate, Certificate, "certificate", "as cvxnorms.solve returns")
    if not (certificate.history and math.isfinite(certificate.value)):
        raise ValueError(
            f"certificate must have a finite value, got {certificate.value} with the status "
            f"{certificate.status!r}. There are no bounds to draw."
        )
    ax = given_or_new(ax)
    rounds = 1 + np.arange(len(certificate.history))
    goal = "optimum" if certificate.status == cp.OPTIMAL else "best value found"
    ax.axhline(0, color="0.5", lw=0.8, label=f"{goal}, {certificate.value:.8g}")
    for side, style, colour in ("upper", "v-", COLOURS[1]), ("lower", "^-", COLOURS[0]):
        offsets = np.array([getattr(r, side) for r in certificate.history]) - certificate.value
        offsets[np.isinf(offsets)] = np.nan
        ax.plot(rounds, offsets, style, color=colour, label=f"{side} bound")
    least, left = FINEST * (abs(certificate.value) or 1), certificate.upper - certificate.lower
    linear = max(least, left) if math.isfinite(left) else least
    ax.set_yscale("symlog", linthresh=10.0 ** math.floor(math.log10(linear)))
    ax.yaxis.get_major_locator().set_params(numticks=9)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="round", ylabel=f"bound − {goal}")
    ax.legend()
    return ax


def iterates(report: IteratesReport, ax: Any = None) -> Any:
    """The errors of a solver's iterates, from `cvxnorms.verify.check_iterates`, on a log scale.

    In the grey band the reference's own uncertainty hides the suboptimality.
    """
    expect(report, IteratesReport, "report", "as cvxnorms.verify.check_iterates returns")
    ax = given_or_new(ax)
    ax.set_yscale("log")
    names = "suboptimality", "infeasibility", "distance"
    for name, style, colour in zip(names, ("-", ":", "--"), COLOURS, strict=False):
        errors = np.asarray(getattr(report, name), dtype=float)
        shown = np.isfinite(errors) & (errors > 0)
        if shown.any():
            errors = np.where(shown, errors, np.nan)
            _curve(ax, np.arange(errors.size), errors, ls=style, c=colour, label=name)
    if (bottom := ax.get_ylim()[0]) < report.uncertainty < 1 and ax.lines:
        ax.axhspan(bottom, report.uncertainty, color="0.9", label="reference's uncertainty")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel="iteration", ylabel="relative error")
    if ax.lines:
        ax.legend()
    return ax


def _curve(ax: Any, x: Any, y: Array, **style: Any) -> None:
    """A line broken at NaNs, with a dot on each point that has no neighbour to join."""
    known = ~np.isnan(y)
    alone = known & (np.convolve(known, [1, 0, 1])[1:-1] == 0)
    ax.plot(x, y, marker="." if alone.any() else "", markevery=alone, **style)
