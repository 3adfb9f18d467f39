"""SLURM jobs that come and go with the work, through dask-jobqueue. The scheduler runs here."""

from contextlib import ExitStack

from segdask.core.extras import require
from segdask.core.settings import Count
from segdask.dataflow.deployments.deployment import Deployment, Started

# Dask gives up a job once it has been found idle this many times in a row; chosen by hand.
_IDLE_CHECKS = 30


class Slurm(Deployment, tag="slurm", frozen=True):
    max_jobs: Count = 10
    """At most this many jobs run at once."""
    cores: Count = 8
    """Each job asks for this many cores, and runs one worker on each."""
    memory: str = "8GB"
    """Each job asks for this much memory."""
    walltime: str = "01:00:00"
    """Each job may run this long. One that runs out is replaced, and loses only unfinished work."""
    queue: str = ""
    """The jobs go to this partition; by default SLURM chooses."""
    account: str = ""
    """The jobs are charged to this account; by default SLURM chooses."""
    interface: str = ""
    """This network interface, such as ib0, joins this machine to the nodes."""
    prologue: tuple[str, ...] = ()
    """Each job runs these shell lines first."""
    directives: tuple[str, ...] = ()
    """These further options are given to sbatch."""
    logs: str = "segdask-logs"
    """The jobs write their logs in this folder."""

    def start(self, owned: ExitStack) -> Started:
        from distributed import Security

        jobqueue = require("dask_jobqueue", "cluster")
        cluster = jobqueue.SLURMCluster(
            job_name="segdask",
            cores=self.cores,
            processes=self.cores,
            memory=self.memory,
            walltime=self.walltime,
            queue=self.queue or None,
            account=self.account or None,
            interface=self.interface or None,
            job_script_prologue=list(self.prologue),
            job_extra_directives=list(self.directives),
            log_directory=self.logs,
            security=Security(),
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        )
        owned.enter_context(cluster)
        cluster.adapt(minimum_jobs=1, maximum_jobs=self.max_jobs, wait_count=_IDLE_CHECKS)
        return Started(cluster, self.max_jobs * self.cores, 1)
