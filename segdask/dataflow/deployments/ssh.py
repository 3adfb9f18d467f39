"""Machines that SSH reaches, through Dask's `SSHCluster`."""

import logging
from contextlib import ExitStack
from os.path import expanduser

from segdask.core.errors import UsageError
from segdask.core.extras import require
from segdask.core.settings import Count
from segdask.dataflow.deployments.deployment import WORKER_OPTIONS, Deployment, Port, Started

_DASHBOARD_PORT = 8787  # Dask's default
_CONNECT_SECONDS = 30  # chosen by hand


class Ssh(Deployment, tag="ssh", frozen=True):
    hosts: tuple[str, ...] = ()
    """The workers run on these hosts, named as ~/.ssh/config and ~/.ssh/known_hosts know them."""
    scheduler: str = ""
    """The scheduler runs on this host; by default on the first of the workers' hosts."""
    workers_per_host: Count = 1
    """Each host runs this many workers, of one thread each."""
    python: str = ""
    """Every host has a Python with segdask at this path; by default it is the path of this one."""
    port: Port = 8786
    """The scheduler listens on this port."""
    ssh_config: str = ""
    """This file is read in place of ~/.ssh/config."""

    def start(self, owned: ExitStack) -> Started:
        if not self.hosts:
            raise UsageError("cluster.hosts must name at least one machine.")
        require("asyncssh", "cluster")
        from distributed import SSHCluster

        # This logger repeats all that the hosts log, so it is quiet while the cluster runs.
        logger = logging.getLogger("distributed.deploy.ssh")
        owned.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.WARNING)

        head = self.scheduler or self.hosts[0]
        dashboard = f"127.0.0.1:{_DASHBOARD_PORT}"
        connect_options: dict[str, object] = {"connect_timeout": _CONNECT_SECONDS}
        if self.ssh_config:
            connect_options["config"] = [expanduser(self.ssh_config)]
        cluster = SSHCluster(
            [head, *self.hosts],
            connect_options=connect_options,
            scheduler_options={
                "host": head,
                "port": self.port,
                "dashboard": True,
                "dashboard_address": dashboard,
            },
            worker_options={
                "n_workers": self.workers_per_host,
                "nthreads": 1,
                "memory_limit": 0,
                **WORKER_OPTIONS,
            },
            remote_python=self.python or None,
        )
        owned.enter_context(cluster)
        n_workers = len(self.hosts) * self.workers_per_host
        tunnel = f"ssh -L {_DASHBOARD_PORT}:{dashboard} {head}"
        return Started(cluster, n_workers, n_workers, tunnel)
