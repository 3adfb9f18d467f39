"""Machines that SSH reaches, through Dask's `SSHCluster`."""

import logging
from contextlib import ExitStack
from os.path import expanduser

from segdask.core.errors import UsageError
from segdask.core.extras import require
from segdask.core.settings import Count
from segdask.dataflow.deployments.deployment import WORKER_OPTIONS, Deployment, Port, Started


class Ssh(Deployment, tag="ssh", frozen=True):
    hosts: tuple[str, ...] = ()
    """Of the workers, as ~/.ssh/config and ~/.ssh/known_hosts know them."""
    scheduler: str = ""
    """Its host; by default the first of those."""
    workers_per_host: Count = 1
    python: str = ""
    """With segdask installed, on every host; by default the path of this one."""
    port: Port = 8786
    ssh_config: str = ""
    """In place of ~/.ssh/config."""

    def start(self, owned: ExitStack) -> Started:
        if not self.hosts:
            raise UsageError("cluster.hosts must name at least one machine.")
        require("asyncssh", "cluster")
        from distributed import SSHCluster

        logging.getLogger("distributed.deploy.ssh").setLevel(
            logging.WARNING
        )  # it repeats all that the hosts log
        head = self.scheduler or self.hosts[0]
        cluster = SSHCluster(
            [head, *self.hosts],
            connect_options={"connect_timeout": 30}
            | ({"config": [expanduser(self.ssh_config)]} if self.ssh_config else {}),
            scheduler_options={
                "host": head,
                "port": self.port,
                "dashboard": True,
                "dashboard_address": "127.0.0.1:8787",
            },
            worker_options={
                "n_workers": self.workers_per_host,
                "nthreads": 1,
                "memory_limit": 0,
                **WORKER_OPTIONS,
            },
            remote_python=self.python or None,
        )
        n_workers = len(self.hosts) * self.workers_per_host
        return Started(
            owned.enter_context(cluster), n_workers, n_workers, f"ssh -L 8787:127.0.0.1:8787 {head}"
        )
