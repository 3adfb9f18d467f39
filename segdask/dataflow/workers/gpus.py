"""GPUs: which this machine has, and running a call on a worker that holds one."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

Argument = TypeVar("Argument")
Value = TypeVar("Value")

RESOURCE = {"GPU": 1}  # that a Dask worker declares, and that the network's tasks ask for


@cache
def local_gpus() -> list[str]:
    """Return the CUDA devices, as CUDA_VISIBLE_DEVICES names them, if `deep-cuda` is installed."""
    program = shutil.which("nvidia-smi")
    if not program:
        return []
    from importlib.metadata import distributions

    if not any(distributions(name="onnxruntime-gpu")):
        return []
    listed = subprocess.run(
        [program, "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    devices = listed.stdout.split() if listed.returncode == 0 else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(devices))
    return [device for device in visible.split(",") if devices and device not in ("", "-1")]


def on_gpu(function: Callable[[Argument], Value], argument: Argument) -> Value:
    """Call a function on a worker that holds a GPU; outside a cluster, here."""
    worker = None
    if "distributed" in sys.modules:
        from distributed import get_worker, worker_client

        with suppress(ValueError):
            worker = get_worker()
    if worker is None:
        return function(argument)
    with worker_client() as client:  # the worker takes on another task while this one waits
        return client.submit(
            function, argument, resources=RESOURCE, pure=False, priority=1
        ).result()
