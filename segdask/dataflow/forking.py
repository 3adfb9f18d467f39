"""A local cluster's workers fork from a server that imports all they need while the client imports Dask."""

import sys
from collections.abc import Iterable


def start_fork_server(modules: Iterable[str]) -> str:
    """Start it, unless it runs already, and return multiprocessing's name for the way that workers start."""
    if sys.platform != "linux":
        return "spawn"
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload([*modules, "segdask.dataflow.cluster"])
    forkserver.ensure_running()
    return "forkserver"
