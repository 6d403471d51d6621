"""The main comparisons of a run, as one picture."""

import matplotlib.pyplot as plt

from benchmarks.tables import Comparison, duration

OURS, THEIRS = "#0072B2", "#D55E00"
# The rows of the tables that are drawn, and their labels.
ROWS = {
    "p53, λ_max/2": "p53 pathways, least squares",
    "p53 logistic, a path": "p53 pathways, logistic path",
    "p53, 5 tasks, λ_max/5": "p53 genes, five planted tasks",
    "MicroMass softmax, 9 genera, DisjointNorm": "MicroMass, 9 genera, disjoint",
    "MicroMass softmax, 20 species, OrthogonalityNorm": "MicroMass, 20 species, orthogonal",
    "breast cancer, k = 5, SCIP": "breast cancer, best 5 variables",
    "500×10,000 least squares, λ_max/5": "500×10,000 least squares",
    "500×10,000 logistic, a path": "500×10,000 logistic path",
    "(3,3) denoising, 7×7": "(3,3) denoising at 7×7",
    "compile 2,500 ragged overlapping groups": "compile 2,500 groups",
    "squared k-support, 1e6": "k-support prox, 10⁶ entries",
    "groups of 10, 1e6": "group prox, 10⁶ entries",
    "groups of 10, 1e3": "group prox, 10³ entries",
    "ℓ∞ tree, 1e6": "ℓ∞ tree prox, 10⁶ entries",
}


def draw(compared: dict[str, Comparison], path: str) -> None:
    rows = {label: compared[name] for name, label in ROWS.items() if name in compared}
    fig, ax = plt.subplots(figsize=(9, 1 + 0.33 * len(rows)), layout="constrained")
    places = range(len(rows))
    ours, theirs = ([getattr(c, side).seconds for c in rows.values()] for side in ("ours", "best"))
    ax.hlines(places, ours, theirs, color="0.75", zorder=1)
    ax.scatter(ours, places, color=OURS, label="cvxnorms", zorder=3)
    ax.scatter(theirs, places, color=THEIRS, marker="s", label="the best alternative")
    labels = [f"{c.speedup}  {c.best.name.replace('`', '')}" for c in rows.values()]
    ax.set(xscale="log", xlabel="time (further left is faster)")
    ax.set_yticks(places, list(rows))
    ax.secondary_yaxis("right").set_yticks(places, labels)
    ax.xaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    ax.invert_yaxis()
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    fig.legend(loc="outside upper center", ncols=2, frameon=False)
    fig.savefig(path, dpi=110)
