"""SLURM jobs that come and go with the work, through dask-jobqueue. The scheduler runs in this process."""

from contextlib import ExitStack

from segdask.core.extras import require
from segdask.core.settings import Count
from segdask.dataflow.deployments.deployment import Deployment, Started


class Slurm(Deployment, tag="slurm", frozen=True):
    max_jobs: Count = 10
    cores: Count = 8
    """Of each job, one worker to a core."""
    memory: str = "8GB"
    """Of each job."""
    walltime: str = "01:00:00"
    """A job that runs out is replaced, and loses only its unfinished shards."""
    queue: str = ""
    account: str = ""
    interface: str = ""
    """The network that joins this machine to the nodes, such as ib0."""
    prologue: tuple[str, ...] = ()
    """Shell lines that each job runs first."""
    directives: tuple[str, ...] = ()
    """More options for sbatch."""
    logs: str = "segdask-logs"

    def start(self, owned: ExitStack) -> Started:
        from distributed import Security

        cluster = require("dask_jobqueue", "cluster").SLURMCluster(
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
        owned.enter_context(cluster).adapt(
            minimum_jobs=1, maximum_jobs=self.max_jobs, wait_count=30
        )
        return Started(cluster, self.max_jobs * self.cores, 1)
