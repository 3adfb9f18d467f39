"""Print the rows of docs/benchmarks.md: python -m tests.benchmarks [NAME...]

The function `bench_kmeans` in bench_main.py is named main.kmeans. With names, only the benchmarks
whose names start with one of them are run.
"""

import importlib
import inspect
import os
import sys
import tempfile
from pathlib import Path


def benchmarks():
    """Yield each benchmark's name and function."""
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        module = importlib.import_module(f"tests.benchmarks.{path.stem}")
        group = path.stem.removeprefix("bench_")
        for name, function in list(vars(module).items()):
            if name.startswith("bench_") and inspect.isfunction(function):
                yield f"{group}.{name.removeprefix('bench_')}", function


def main(*prefixes):
    # These are read when the libraries load, so they are set before any benchmark is imported.
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", HF_HUB_DISABLE_TELEMETRY="1")
    print("| | Peer | segdask | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, function in benchmarks():
            if not prefixes or name.startswith(prefixes):
                function(Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
