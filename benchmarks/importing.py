"""What importing the library adds to importing CVXPY."""

import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.tables import Run, Table, duration, megabytes

PROBE = """
import time, tracemalloc, sys
start = time.process_time()
import cvxpy
middle = time.process_time()
if sys.argv[1:]:
    tracemalloc.start()
import cvxnorms
print(middle - start, time.process_time() - middle, tracemalloc.get_traced_memory()[1])
"""


def report(run: Run) -> None:
    if not run.wants(name := "import cvxnorms"):
        return
    with tempfile.TemporaryDirectory() as cache:
        _probe(cache)  # writes the byte code, as an installer would
        cvxpy, ours, _ = np.median([_probe(cache) for _ in range(3)], axis=0)
        memory = _probe(cache, "traced")[2]
    columns = "Case", "Added", "CVXPY alone", "Memory added"
    Table("Import", "In a new interpreter, after `import cvxpy`.", columns).add(
        name, duration(ours), duration(cvxpy), megabytes(memory)
    )


def _probe(cache: str, *arguments: str) -> list[float]:
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    output = subprocess.check_output(
        [sys.executable, "-c", PROBE, *arguments], env=env, timeout=120
    )
    return list(map(float, output.split()))
