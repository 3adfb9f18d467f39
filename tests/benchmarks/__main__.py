"""python -m tests.benchmarks [NAME...]: print the rows of docs/benchmarks.md whose names start so."""

import importlib
import inspect
import os
import sys
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = os.environ[
    "HF_HUB_DISABLE_TELEMETRY"
] = "1"

if __name__ == "__main__":
    print("| | Peer | segdask | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(Path(__file__).parent.glob("bench_*.py")):
            module = importlib.import_module(f"tests.benchmarks.{path.stem}")
            for name, function in list(vars(module).items()):
                full = f"{path.stem.removeprefix('bench_')}.{name.removeprefix('bench_')}"
                if (
                    name.startswith("bench_")
                    and inspect.isfunction(function)
                    and full.startswith(tuple(sys.argv[1:]) or "")
                ):
                    function(Path(scratch))
