"""A session: the work store and the workers that jobs use, and the ways to run a job on them.

A job of up to `HANDFUL` images runs in this process, and all else on a Dask cluster.
"""

import math
import sys
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from contextvars import ContextVar, copy_context
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar

from segdask.core import plugins
from segdask.core.errors import UsageError
from segdask.core.process.runtime import computing, count_cores
from segdask.core.process.startup import allow_time_to_stop
from segdask.dataflow.deployments.deployment import DASK_CONFIG, Deployment, Local, Started
from segdask.dataflow.forecast import Forecast
from segdask.dataflow.job import Done, Job, Outcome, Task
from segdask.dataflow.reuse import IndexUpdate
from segdask.dataflow.security import config_to_reach, tls_config
from segdask.dataflow.summary import Report, Summary
from segdask.dataflow.workers.gpus import local_gpus
from segdask.dataflow.workers.guard import Attempt
from segdask.dataflow.workers.modes import Call, Combine, OnFinish, ThisProcess, Workers
from segdask.formats import files
from segdask.store.work import DEFAULT_WORK, WorkStore

if TYPE_CHECKING:
    from dask.delayed import Delayed

    from segdask.dataflow.workers.cluster import Cluster

Value = TypeVar("Value")
Total = TypeVar("Total")

# Given a job's name and its number of images, a context in which to report the images finished.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]

HANDFUL = 16  # images: one shard, which workers could not share
_SECONDS_TO_STOP = 60  # after Ctrl-C, to cancel jobs and pods, which do not end with this process

_current: ContextVar["Session | None"] = ContextVar("session", default=None)


def _no_progress(name: str, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda count: None)


class Session:
    """Inside `with Session(...)`, every job runs on these workers and uses this work store.

    Without `workers`, `scheduler` or `cluster`, jobs run on the current Dask client. If there is
    none, a job of more than 16 images starts a cluster on this machine's cores.

    Parameters
    ----------
    workers : int or "all", optional
        How many worker processes to start on this machine. With a number, they take every job of
        more than one image.
    scheduler : str, optional
        The address of a cluster to join.
    work : path or URL
        The work store, where results are kept for reuse.
    cluster : Deployment, optional
        A cluster to start, such as a config's `cluster`.
    timeout : float
        The seconds that a worker process may spend on one image.
    progress : callable, optional
        Given a job's name and its number of images, it returns a context manager, which gives a
        function to call with each number of finished images.

    Examples
    --------
    >>> with segdask.Session(workers=2, work="scratch"):
    ...     sizes = segdask.open("photos").map(np.shape).compute()
    >>> len(sizes)
    6
    """

    def __init__(
        self,
        workers: int | str | None = None,
        scheduler: str | None = None,
        work: files.Where = DEFAULT_WORK,
        cluster: Deployment | None = None,
        timeout: float = 600,
        progress: Progress = _no_progress,
    ) -> None:
        is_count = isinstance(workers, int) and workers > 0
        if not is_count and workers not in (None, "all"):
            raise UsageError(f'workers must be "all" or a whole number from 1, not {workers!r}.')
        self.workers = workers
        self.scheduler = scheduler
        self.cluster = cluster or Local()
        self.work = WorkStore(files.absolute(work))
        self.timeout = timeout
        self.progress = progress
        self._running: Cluster | None = None
        self._retired: list[Cluster] = []  # replaced, but still at work on an earlier job
        self._plugin_versions: dict[str, str] = {}  # when the local workers were started

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)
        self.close()

    def close(self) -> None:
        """Stop the workers that this session has started."""
        if self._running:
            self._retired.append(self._running)
        self._running = None
        while self._retired:
            self._retired.pop().close()

    def map(self, *jobs: Job[Value], summary: Summary | None = None) -> Iterator[Done[Value]]:
        """Yield the value of each image that has not failed, in the order of the listing."""
        tasks = chain.from_iterable(job.tasks(lambda shard: list) for job in jobs)
        shards = self.run(tasks, *jobs, summary=summary)
        with closing(shards):
            for values in shards:
                yield from values

    def reduce(
        self, *jobs: Job[Value], combine: Combine[Value], summary: Summary | None = None
    ) -> Value | None:
        """Combine all images' values in a tree on the workers. Without any, return None."""
        finish = partial(_combine_done, combine)
        combine_any = partial(_combine_present, combine)
        tasks = chain.from_iterable(job.tasks(lambda shard: finish) for job in jobs)
        summary = summary or Summary()
        total: Value | None = None
        n_images = _count_images(jobs)
        if not n_images:
            return total
        workers = self._workers_for_jobs(jobs, n_images)
        with self._watching(jobs[0].name, n_images, workers) as on_finish:
            trees = workers.reduce(self._calls(tasks), combine_any, jobs[0].name, on_finish)
            for value, reports in trees:
                total = combine_any([total, value])
                for report in reports:
                    summary.add(report)
        return total

    def run(
        self, tasks: Iterable[Task[Any, Total]], *jobs: Job[Any], summary: Summary | None = None
    ) -> Generator[Total, None, None]:
        """Run the tasks of these jobs, and yield what each finishes with, in order."""
        n_images = _count_images(jobs)
        if not n_images:
            return
        workers = self._workers_for_jobs(jobs, n_images)
        with self._watching(jobs[0].name, n_images, workers) as on_finish:
            for value, report in workers.stream(self._calls(tasks), jobs[0].name, on_finish):
                if summary:
                    summary.add(report)
                yield value

    def call(self, functions: Iterable[Callable[[], Value]], name: str) -> Iterator[Value]:
        """Yield the results of plain calls, in order. They run where the last job has run."""
        calls = (partial(_plain_call, function) for function in functions)
        outcomes = self._workers_at_hand().stream(calls, name, lambda report: None)
        return (outcome.value for outcome in outcomes)

    def compute(self, graph: "Delayed", name: str) -> Any:
        """Return the value of a Dask graph. It runs where the last job has run."""
        workers = self._workers_at_hand()
        with self.progress(name, None):
            return workers.compute(graph, name)

    def workers_for(
        self, n_images: float, read: Sequence[str] = (), written: Sequence[str] = ()
    ) -> Workers:
        """Return the workers for so many images, having made sure that they see these places."""
        if self._running and self._running.started.is_local:
            is_too_small = self._running.slots() < self._count_local_workers(n_images)
            if is_too_small or plugins.versions != self._plugin_versions:
                self.renew_workers()
        self._running = self._running or self._given_cluster()
        most_here = 1 if isinstance(self.workers, int) else HANDFUL
        if not self._running and n_images > most_here:
            self._running = self._start_local(self._count_local_workers(n_images))
        if not self._running:
            return ThisProcess()
        self._running.check(read, written)
        return self._running

    def renew_workers(self) -> None:
        """Let the next job start new local workers, which have the user's code as it is now."""
        if self._running and self._running.started.is_local:
            self._retired.append(self._running)
            self._running = None
        for cluster in list(self._retired):
            if not cluster.n_jobs_running:
                self._retired.remove(cluster)
                cluster.close()

    def has_gpu(self) -> bool:
        """Tell whether `gpus.on_gpu` has one to run on."""
        self._workers_at_hand()
        return self._running.has_gpu() if self._running else bool(local_gpus())

    def _workers_at_hand(self) -> Workers:
        return self.workers_for(0)

    def _workers_for_jobs(self, jobs: Sequence[Job[Any]], n_images: int) -> Workers:
        written = []
        if any(job.stages for job in jobs):
            self.work.create()
            written.append(self.work.root)
        return self.workers_for(n_images, [job.dataset.url for job in jobs], written)

    def _calls(self, tasks: Iterable[Task[Any, Total]]) -> Iterator[Call[Total]]:
        run = uuid.uuid4().hex
        return (partial(task, self.work, run) for task in tasks)

    @contextmanager
    def _watching(self, name: str, n_images: int, workers: Workers) -> Iterator[OnFinish]:
        """Give the function that hears of each finished task."""
        forecast = Forecast(name, n_images, workers.slots())
        index = IndexUpdate(self.work)
        with self.progress(name, n_images) as advance:

            def on_finish(report: Report) -> None:
                advance(report.n_images)
                forecast.add(report)
                index.add(report.stored)

            yield on_finish
        index.save()

    def _count_local_workers(self, n_images: float) -> int:
        if isinstance(self.workers, int):
            return self.workers
        # A shard may hold as few as half a handful, and a worker without a shard would be idle.
        return math.ceil(min(count_cores(), 2 * n_images / HANDFUL))

    def _start_local(self, n_workers: int) -> "Cluster":
        # Here and below, Dask's scheduler is imported late: a handful of images need not wait.
        from segdask.dataflow.workers.local_cluster import start_local

        self._plugin_versions = dict(plugins.versions)
        return self._start(partial(start_local, n_workers), {}, "The workers did not start")

    def _given_cluster(self) -> "Cluster | None":
        """Join or start the cluster that the user has named, or has made the current one."""
        deployment = self.cluster
        if self.scheduler:
            address = self.scheduler
            config = config_to_reach(address, deployment.certificates, deployment.insecure)
            joined = Started(address, 1, 1)
            return self._start(lambda owned: joined, config, f"No scheduler answers at {address}")
        if not isinstance(deployment, Local):
            allow_time_to_stop(_SECONDS_TO_STOP)
            config = DASK_CONFIG | tls_config(deployment.certificates)
            return self._start(deployment.start, config, "The cluster did not start")
        if self.workers is None and "distributed" in sys.modules:
            return self._current_client()
        return None

    def _current_client(self) -> "Cluster | None":
        from distributed import default_client

        from segdask.dataflow.workers.cluster import Cluster

        try:
            client = default_client()
        except ValueError:  # there is none
            return None
        return Cluster(client, Started(None, 1, 1), self.timeout, self.cluster.wait, ExitStack())

    def _start(
        self, start: Callable[[ExitStack], Started], config: dict[str, Any], if_failed: str
    ) -> "Cluster":
        from segdask.dataflow.workers.cluster import Cluster

        return Cluster.start(start, config, if_failed, self.timeout, self.cluster.wait)


@contextmanager
def current_session() -> Iterator[Session]:
    """Give the session that we are inside, or else one that lasts for this block."""
    session = _current.get()
    if session:
        yield session
    else:
        with Session() as session:
            yield session


def in_own_context(values: Generator[Value, None, None]) -> Iterator[Value]:
    """Run a generator so that a session that it opens does not reach the code that iterates."""
    context = copy_context()
    try:
        with suppress(StopIteration):
            while True:
                yield context.run(next, values)
    finally:
        context.run(values.close)


def _count_images(jobs: Sequence[Job[Any]]) -> int:
    return sum(len(job.dataset) for job in jobs)


def _combine_done(combine: Combine[Value], done: list[Done[Value]]) -> Value | None:
    return combine([one.value for one in done]) if done else None


def _combine_present(combine: Combine[Value], values: Sequence[Value | None]) -> Value | None:
    present = [value for value in values if value is not None]
    return combine(present) if present else None


def _plain_call(function: Callable[[], Value], attempt: Attempt) -> Outcome[Value]:
    with computing():
        return Outcome(function(), Report(0, 0, [], {}, 0, []))
