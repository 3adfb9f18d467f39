"""A local cluster's workers fork from a server that imports all they need while the client imports Dask."""

import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


def start_fork_server(modules: Iterable[str]) -> str:
    """Start it, unless it runs already, and return multiprocessing's name for the way that workers start."""
    if sys.platform != "linux":
        return "spawn"
    from multiprocessing import forkserver, resource_tracker

    forkserver.set_forkserver_preload([*modules, "segdask.dataflow.cluster"])
    resource_tracker.ensure_running()  # first, because starting it unblocks SIGINT
    with sigint_blocked():
        forkserver.ensure_running()
    return "forkserver"


@contextmanager
def sigint_blocked() -> Iterator[None]:
    """Processes that start in this block leave Ctrl-C to us from their first instruction: they inherit the mask."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
