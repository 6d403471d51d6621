"""Time cvxnorms beside the best alternatives, and print the tables in Markdown."""

import argparse
import importlib
import os
import platform
import secrets
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

SECTIONS = {
    "compile": "compiling",
    "prox": "proxes",
    "reach": "reach",
    "fits": "fits",
    "factors": "factors",
    "import": "importing",
    "wide": "wide",
}
PACKAGES = "cvxnorms cvxpy clarabel scs numpy scipy "
PACKAGES += "celer skglm scikit-learn spams-bin modopt pyproximal copt"
THREAD_POOLS = "OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"

LEGEND = """\
Times are CPU seconds on one thread. Each side runs in its own process: a cheap call is warmed up
and shown as a median, and a slow one is timed once. A **speed-up** is the alternative's time
divided by ours, so below 1 is a loss. "> 5 s" is a call that was stopped there. Memory is the rise
in the process's peak. "Differ by" is the relative distance between the two answers."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: fresh")
    parser.add_argument(
        "--only",
        default="",
        metavar="TEXT",
        help='the rows whose names hold TEXT; in wide, the cells, named as in "latent 300: prox"',
    )
    parser.add_argument("--chart", metavar="FILE", help="draw the main comparisons to this picture")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"section must be among {', '.join(SECTIONS)}, got {sorted(unknown)}")

    # The libraries read these when they are imported.
    os.environ.update({f"{pool}_NUM_THREADS": "1" for pool in THREAD_POOLS})
    from benchmarks.tables import Run

    run, start = Run(options.seed, options.only, {}), time.monotonic()
    print(f"Seed {run.seed}. {_hardware()}.\n{_versions()}.\n\n{LEGEND}")
    for section in options.sections or SECTIONS:
        importlib.import_module(f"benchmarks.{SECTIONS[section]}").report(run)
    if options.chart:
        importlib.import_module("benchmarks.chart").draw(run.compared, options.chart)
    cpu = sum(os.times()[:4])
    print(f"\nThe run took {time.monotonic() - start:.0f} s, with {cpu:.0f} s of CPU time.")


def _hardware() -> str:
    processor = platform.machine()
    with suppress(OSError, IndexError):
        after = Path("/proc/cpuinfo").read_text().split("model name")[1]
        processor = after.splitlines()[0].strip("\t: ")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    return f"{processor}, {os.cpu_count()} cores, {memory:.0f} GB, {platform.system()}"


def _versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for package in PACKAGES.split():
        try:
            found.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            found.append(f"{package} not installed")
    return ", ".join(found)


if __name__ == "__main__":
    main()
