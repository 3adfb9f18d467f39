"""A session: the workers and the work store that jobs use, and the bounded window that feeds the workers."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from types import ModuleType
from typing import Any, Self

from segdask.core.errors import SegdaskError, UsageError
from segdask.core.runtime import computing
from segdask.core.startup import allow_time_to_stop
from segdask.dataflow.deployments.deployment import Deployment, Local, Started, start_local
from segdask.dataflow.executors import Executor, Processes, Threads, WorkerDied, count_cores
from segdask.dataflow.forecast import Forecast
from segdask.dataflow.forking import start_fork_server
from segdask.dataflow.gpus import local_gpus
from segdask.dataflow.security import config_to_reach, tls_config
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Task
from segdask.formats import files
from segdask.store.work import DEFAULT_WORK, WorkStore

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]
"""Given a job's name and its number of images, a context in which to report the images finished."""

_TASKS_PER_SLOT = 4
_ATTEMPTS = 5
_SECONDS_TO_STOP = 60  # after Ctrl-C, to cancel jobs and pods, which do not end with this process
_LARGE = 1000  # images; for fewer, a cluster would not earn the time that it takes to start

_current: ContextVar["Session | None"] = ContextVar("session", default=None)


class Session:
    """Inside `with Session(...)`, every job runs on these workers and keeps its results in this work store.

    `workers` is a number of processes on this machine, or "all"; `scheduler` is a cluster's address, and `cluster`
    one to start. With none of them, jobs run on the current Dask client, or else on this machine's cores.
    `timeout` is the seconds that a worker process may spend on one image.
    """

    def __init__(
        self,
        workers: int | str | None = None,
        scheduler: str | None = None,
        work: files.Where = DEFAULT_WORK,
        cluster: Deployment | None = None,
        timeout: float = 600,
        progress: Progress = lambda name, total: nullcontext(lambda count: None),
    ) -> None:
        if workers not in (None, "all") and not (isinstance(workers, int) and workers > 0):
            raise UsageError(f'workers must be "all" or a whole number from 1, not {workers!r}.')
        self.workers, self.scheduler, self.cluster = workers, scheduler, cluster or Local()
        self.work, self.timeout, self.progress = WorkStore(files.absolute(work)), timeout, progress
        self._executor: Executor | None = None
        self._specs: dict[str, object] = {}  # of the modules that workers may have loaded

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _current.reset(self._token)
        self.close()

    def close(self) -> None:
        if self._executor:
            self._executor.close()
        self._executor = None

    def prepare(self, n_images: int, read: Iterable[str] = (), written: Iterable[str] = ()) -> None:
        """Start workers for about as much work as labelling `n_images`, and make sure that they see these files."""
        specs = _module_specs()
        reloaded = any(
            specs.get(name, spec) is not spec for name, spec in self._specs.items() if spec
        )
        self._specs |= specs
        if reloaded and isinstance(self.cluster, Local):  # our workers still hold the old code
            self.close()
        self._executor = self._executor or self._start(n_images)
        self._executor.check(list(read), list(written))

    def run(
        self, tasks: Iterable[Task], name: str, total: int | None, summary: Summary
    ) -> Iterator[Any]:
        """Yield the tasks' values in order."""
        timeout = self.timeout if self.executor.expendable else None
        forecast = Forecast(name, total, self.executor.slots())
        with self.progress(name, total) as advance:
            for outcome in self._stream(
                (partial(task, self.work, timeout) for task in tasks), name
            ):
                summary.add(outcome)
                forecast.add(outcome)
                advance(outcome.n_done + len(outcome.failures))
                yield outcome.value

    def map(self, calls: Iterable[Callable[[], Any]], name: str) -> Iterator[Any]:
        """Yield the results of plain calls, in order."""
        return self._stream((partial(_call, call) for call in calls), name)

    def _stream(self, calls: Iterable[Callable[[bool], Any]], name: str) -> Iterator[Any]:
        """Yield the calls' results in order, with only a few for each worker submitted at any time.

        A call is told whether a worker has died under it before.
        """
        self._specs = _module_specs() | self._specs  # making a stage may have imported more
        window: deque[tuple[Callable[[bool], Any], Callable[[], Any]]] = deque()
        waiting, submit = iter(calls), self.executor.submit
        while True:
            room = max(0, _TASKS_PER_SLOT * self.executor.slots() - len(window))
            window.extend(
                (call, submit(partial(call, False), name)) for call in islice(waiting, room)
            )
            if not window:
                return
            call, wait = window.popleft()
            yield _persist(wait, partial(submit, partial(call, True), name), name)

    def compute(self, graph: Any, name: str) -> Any:
        """Return the value of a Dask collection."""
        start = partial(self.executor.compute, graph)
        with self.progress(name, None):
            return _persist(start(), start, name)

    @property
    def executor(self) -> Executor:
        assert self._executor is not None, "prepare comes first"
        return self._executor

    def _start(self, n_images: int) -> Executor:
        cluster, large = self.cluster, n_images >= _LARGE
        if address := self.scheduler:
            config = config_to_reach(address, cluster.certificates, cluster.insecure)
            return _cluster(
                lambda owned: Started(address, 1, 1),
                config,
                f"No scheduler answers at {address}",
                cluster.wait,
            )
        if not isinstance(cluster, Local):
            allow_time_to_stop(_SECONDS_TO_STOP)
            return _cluster(
                cluster.start,
                tls_config(cluster.certificates),
                "The cluster did not start",
                cluster.wait,
            )
        if self.workers is None:
            forks = (
                large and Processes.available and not files.has_connections()
            )  # spawning needs a __main__ guard
            forks = forks and not local_gpus()  # threads can share a GPU
            return _current_cluster() or (Processes if forks else Threads)(count_cores())
        n_workers = self.workers if isinstance(self.workers, int) else 1 + n_images // 16
        if self.workers == "all" and n_workers > 1:  # counting them imports Dask
            n_workers = min(n_workers, count_cores())
        if n_workers == 1 or (self.workers == "all" and not large and not local_gpus()):
            return (Processes if Processes.available else Threads)(n_workers)
        method = start_fork_server(
            name for name in list(sys.modules) if name.startswith("segdask.")
        )
        config = {"distributed.worker.multiprocessing-method": method}
        return _cluster(
            partial(start_local, n_workers, local_gpus()),
            config,
            "The workers did not start",
            cluster.wait,
        )


def _module_specs() -> dict[str, object]:
    """A module gets a new spec whenever it is loaded again."""
    modules = sys.modules.copy().items()
    return {
        name: vars(module).get("__spec__") for name, module in modules if type(module) is ModuleType
    }


def _call(call: Callable[[], Any], again: bool) -> Any:
    with computing():
        return call()


def _persist(wait: Callable[[], Any], restart: Callable[[], Callable[[], Any]], what: str) -> Any:
    for _ in range(_ATTEMPTS):
        try:
            return wait()
        except WorkerDied:
            wait = restart()
    raise SegdaskError(
        f"{what}: a worker died {_ATTEMPTS} times. It may be out of memory: try fewer workers."
    )


def _current_cluster() -> Executor | None:
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    from segdask.dataflow.cluster import Cluster

    try:
        return Cluster(default_client())
    except ValueError:  # there is none
        return None


def _cluster(
    start: Callable[[ExitStack], Started], config: dict[str, Any], what: str, wait: float
) -> Executor:
    from segdask.dataflow.cluster import Cluster  # Dask's scheduler takes a second to import

    return Cluster.start(start, config, what, wait)


@contextmanager
def current_session() -> Iterator[Session]:
    """Give the session that we are inside, or else one that lasts for this block."""
    if session := _current.get():
        yield session
        return
    session = Session()
    try:
        yield session
    finally:
        session.close()
