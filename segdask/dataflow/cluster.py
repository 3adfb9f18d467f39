"""Tasks on a Dask cluster: one that we start, or one that we join."""

import itertools
import logging
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker, LocalCluster

from segdask.core.errors import SegdaskError
from segdask.dataflow.executors import WorkerDied, unpack_and_call

log = logging.getLogger("segdask")

_LOCAL = {
    "distributed.scheduler.allowed-failures": 0,  # we look for the image at fault after the first crash
    "distributed.worker.profile.enabled": False,  # on few cores, the samplers take time from the work
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.worker.memory.monitor-interval": "1s",
}


class Cluster:
    def __init__(self, client: Client, owned: ExitStack | None = None) -> None:
        self.client, self.owned = client, owned or ExitStack()
        self.token, self.numbers = uuid.uuid4().hex, itertools.count()
        self.expendable = not client.scheduler.address.startswith("inproc")
        self.n_threads = sum(client.nthreads().values())
        log.info(f"Dashboard: {client.dashboard_link}")

    @classmethod
    def local(cls, n_workers: int, start_method: str) -> "Cluster":
        with ExitStack() as owned:
            owned.enter_context(dask.config.set(_LOCAL | {"distributed.worker.multiprocessing-method": start_method}))
            cluster = LocalCluster(
                n_workers=n_workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                memory_limit=0,  # an equal share would refuse a large image that the machine has room for
                silence_logs=logging.CRITICAL,
            )
            owned.enter_context(cluster)
            return cls(owned.enter_context(Client(cluster, set_as_default=False)), owned.pop_all())

    @classmethod
    def join(cls, address: str) -> "Cluster":
        with ExitStack() as owned:
            try:
                client = owned.enter_context(Client(address, timeout=10, set_as_default=False))
            except (OSError, ValueError) as error:
                raise SegdaskError(f"{address}: no Dask scheduler answers there: {error}") from None
            return cls(client, owned.pop_all())

    def slots(self) -> int:
        return max(1, self.n_threads)

    def submit(self, call: Callable[[], Any], name: str) -> Callable[[], Any]:
        # Packed by us, a task is one string of bytes to the scheduler, which need not look inside.
        key = (f"{name}-{self.token}", next(self.numbers))
        return partial(_wait, self.client.submit(unpack_and_call, cloudpickle.dumps(call), key=key))

    def compute(self, graph: Any) -> Callable[[], Any]:
        return partial(_wait, self.client.compute(graph))

    def check(self, urls: list[str]) -> None:
        """Workers are trusted."""

    def close(self) -> None:
        self.owned.close()


def _wait(future: Any) -> Any:
    try:
        return future.result()
    except KilledWorker:
        raise WorkerDied from None
    except CancelledError:
        raise SegdaskError("The scheduler has gone. Run the command again, and it will resume.") from None
