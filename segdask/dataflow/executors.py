"""Where tasks run without a cluster: in threads, or in forked processes that start at once."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Protocol

import cloudpickle

from segdask.core import plugins
from segdask.core.errors import SegdaskError
from segdask.core.runtime import computing
from segdask.dataflow.forking import sigint_blocked
from segdask.dataflow.gpus import local_gpus
from segdask.formats import files


class WorkerDied(Exception):
    """The process that ran a task has gone."""


class Executor(Protocol):
    expendable: bool  # its workers are processes of their own, which a watchdog may end

    def slots(self) -> int:
        """Return how many tasks can run at once."""

    def has_gpu(self) -> bool:
        """Tell whether `gpus.on_gpu` has one to run on."""

    def submit(self, call: Callable[[], Any], name: str) -> Callable[[], Any]:
        """Start a call, and return a function that waits for its result or raises `WorkerDied`."""

    def compute(self, graph: Any) -> Callable[[], Any]:
        """The same, for a Dask collection."""

    def check(self, read: list[str], written: list[str]) -> None:
        """Raise an error that names any worker that is unfit for a job that reads and writes these."""

    def close(self) -> None:
        """Stop whatever was started."""


def count_cores() -> int:
    from dask.system import CPU_COUNT  # heeds affinity and container limits

    return CPU_COUNT


class Threads:
    expendable = False

    def __init__(self, n_workers: int) -> None:
        self.n_workers, self.held = n_workers, ExitStack()
        # threadpoolctl heeds only the first thread that ever set a limit, which is usually this one, not the pool's.
        self.held.enter_context(computing())
        self.pool = self._start()

    def _start(self) -> ThreadPoolExecutor | ProcessPoolExecutor:
        return ThreadPoolExecutor(self.n_workers, "segdask")

    def slots(self) -> int:
        return self.n_workers

    def has_gpu(self) -> bool:
        return bool(local_gpus())

    def submit(self, call: Callable[[], Any], name: str) -> Callable[[], Any]:
        return self.pool.submit(call).result

    def compute(self, graph: Any) -> Callable[[], Any]:
        return self.submit(partial(_compute_here, graph), "graph")

    def check(self, read: list[str], written: list[str]) -> None:
        """These workers see what this process sees."""

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        self.held.close()


class Processes(Threads):
    expendable = True
    available = (
        sys.platform == "linux"
    )  # elsewhere forking is unsafe, and spawning no faster than a cluster

    def _start(self) -> ProcessPoolExecutor:
        others = multiprocessing.active_children()
        method = (
            "spawn" if files.has_connections() else "fork"
        )  # a child must not share our sockets
        pool = ProcessPoolExecutor(
            self.n_workers, multiprocessing.get_context(method), _follow_parent
        )
        # The warning is of forking beside Zarr's idle thread, which it restarts.
        with sigint_blocked(), warnings.catch_warnings(action="ignore"):
            for _ in range(self.n_workers):
                pool.submit(time.sleep, 0.001)
        self.children = [
            child for child in multiprocessing.active_children() if child not in others
        ]
        return pool

    def submit(self, call: Callable[[], Any], name: str) -> Callable[[], Any]:
        packed = pack_call(call)
        with suppress(BrokenExecutor):
            return partial(_wait, self.pool.submit(unpack_and_call, packed))
        self.pool = self._start()
        return self.submit(call, name)

    def close(self) -> None:
        for child in self.children:  # whatever they were doing can be resumed
            child.kill()
        super().close()


def _wait(future: Any) -> Any:
    try:
        return future.result()
    except BrokenExecutor:
        raise WorkerDied from None


def pack_call(call: Callable[[], Any]) -> bytes:
    """The user's plug-ins travel with every call."""
    return cloudpickle.dumps(plugins.carried(call))


def unpack_and_call(packed: bytes) -> Any:
    try:
        return cloudpickle.loads(packed)()
    except SegdaskError as error:
        bare = type(error)(
            str(error)
        )  # Dask would send its causes along, and not all of those survive the trip
    raise bare


def _compute_here(graph: Any) -> Any:
    return graph.compute(scheduler="sync")


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
