"""What every deployment is, and the one on this machine."""

from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from segdask.core.settings import Positive, Settings

Port = Annotated[int, Meta(ge=0, le=65535)]

DASK_CONFIG = {
    # We look for the image at fault after the first crash.
    "distributed.scheduler.allowed-failures": 0,
    # A library may hold the GIL for as long as an image takes.
    "distributed.scheduler.worker-ttl": "30m",
    # The samplers and monitors take time from the work.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.low-level-log-length": 100,  # so that the scheduler's memory stays flat
}
# Each worker has a status page with no login, even without a dashboard.
WORKER_OPTIONS: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


class Started(NamedTuple):
    scheduler: Any  # an address, or a Dask cluster
    slots: int  # to keep busy, though workers may not be there yet
    at_once: int  # workers to wait for
    tunnel: str = ""  # the command that brings a remote dashboard to this machine's port 8787
    is_local: bool = False  # our own processes on this machine, with our code and our files


class Deployment(Settings, tag_field="name", frozen=True):
    certificates: str = ""
    """The folder of the TLS certificates; by default it is where `segdask certificates` writes."""
    insecure: bool = False
    """Lets --scheduler join a scheduler beyond loopback that has no TLS."""
    wait: Positive = 3600.0
    """How many seconds to wait for the first workers to arrive."""

    def start(self, owned: ExitStack) -> Started:
        """Start a scheduler and workers under the current Dask config, for `owned` to stop."""
        raise NotImplementedError


class Local(Deployment, tag="local", frozen=True):
    """The processes that --workers counts."""
