"""What every deployment is, and the one on this machine."""

import logging
from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from segdask.core.settings import Positive, Settings
from segdask.dataflow.gpus import RESOURCE

Port = Annotated[int, Meta(ge=0, le=65535)]

DASK_CONFIG = {
    "distributed.scheduler.allowed-failures": 0,  # we look for the image at fault after the first crash
    "distributed.scheduler.worker-ttl": "30m",  # a library may hold the GIL for as long as an image takes
    "distributed.worker.profile.enabled": False,  # the samplers take time from the work
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.low-level-log-length": 100,  # so that the scheduler's memory stays flat
}
# Each worker has a status page with no login, even without a dashboard.
WORKER_OPTIONS = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class Started(NamedTuple):
    scheduler: Any  # an address, or a Dask cluster
    slots: int  # to keep busy, though workers may not be there yet
    at_once: int  # workers to wait for
    tunnel: str = ""  # the command that brings a remote dashboard to this machine's port 8787


class Deployment(Settings, tag_field="name", frozen=True):
    certificates: str = ""
    """Their folder; by default the one that `segdask certificates` writes."""
    insecure: bool = False
    """Lets --scheduler join one beyond loopback that has no TLS."""
    wait: Positive = 3600.0
    """Seconds for the first workers to arrive."""

    def start(self, owned: ExitStack) -> Started:
        """Start a scheduler and workers under the current Dask config, for `owned` to stop."""
        raise NotImplementedError


class Local(Deployment, tag="local", frozen=True):
    """The processes that --workers counts."""


def start_local(n_workers: int, gpus: list[str], owned: ExitStack) -> Started:
    from distributed import Nanny, Scheduler, SpecCluster

    scheduler = {
        "host": "127.0.0.1",
        "port": 0,
        "dashboard": True,
        "dashboard_address": "127.0.0.1:0",
    }
    # An equal share of memory would refuse a large image that the machine has room for.
    worker = {
        "host": "127.0.0.1",
        "nthreads": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
        **WORKER_OPTIONS,
    }
    workers = {i: {"cls": Nanny, "options": worker} for i in range(n_workers)}
    for i, device in enumerate(gpus, n_workers):
        own = {"resources": RESOURCE, "env": {"CUDA_VISIBLE_DEVICES": device}}
        workers[i] = {"cls": Nanny, "options": worker | own}
    cluster = SpecCluster(
        workers, {"cls": Scheduler, "options": scheduler}, silence_logs=logging.CRITICAL
    )
    return Started(owned.enter_context(cluster), len(workers), len(workers))
