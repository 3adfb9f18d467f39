"""A session: the workers and the work store that jobs use, and the bounded window that feeds the workers."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, Self

from segdask.core.errors import SegdaskError, UsageError
from segdask.dataflow.executors import Executor, Processes, Threads, WorkerDied, count_cores
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Task
from segdask.formats import files
from segdask.store.work import DEFAULT_WORK, WorkStore

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]
"""Given a job's name and its number of images, a context in which to report the images finished."""

_TASKS_PER_SLOT = 4
_ATTEMPTS = 5
_CLUSTER_FROM = 1000  # images; fewer are done in about the time that a cluster takes to start

_current: ContextVar["Session | None"] = ContextVar("session", default=None)


class Session:
    """Inside `with Session(...)`, every job runs on these workers and keeps its results in this work store.

    `workers` is a number of processes on this machine, or "all"; `scheduler` is a cluster's address. With
    neither, jobs run on the current Dask client, or else in threads. `timeout` is the seconds that a
    worker process may spend on one image.
    """

    def __init__(
        self,
        workers: int | str | None = None,
        scheduler: str | None = None,
        work: files.Where = DEFAULT_WORK,
        timeout: float = 600,
        progress: Progress = lambda name, total: nullcontext(lambda count: None),
    ) -> None:
        if workers not in (None, "all") and not (isinstance(workers, int) and workers > 0):
            raise UsageError(f'workers must be "all" or a whole number from 1, not {workers!r}.')
        self.workers, self.scheduler, self.timeout, self.progress = workers, scheduler, timeout, progress
        self.work = WorkStore(files.absolute(work))
        self._executor: Executor | None = None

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

    def prepare(self, n_images: int, urls: Iterable[str]) -> None:
        """Start workers for about as much work as labelling `n_images`, and make sure that they see these files."""
        self._executor = self._executor or self._start(n_images)
        self._executor.check(list(urls))

    def run(self, tasks: Iterable[Task], name: str, total: int | None, summary: Summary) -> Iterator[Any]:
        """Yield the tasks' values in order, with only a few tasks for each worker submitted at any time."""
        executor, waiting = self._executor, iter(tasks)
        assert executor is not None, "prepare comes first"
        timeout = self.timeout if executor.expendable else None

        def start(task: Task, again: bool) -> Callable[[], Any]:
            return executor.submit(partial(task, self.work, timeout, again), name)

        window: deque[tuple[Task, Callable[[], Any]]] = deque()
        with self.progress(name, total) as advance:
            while True:
                room = max(0, _TASKS_PER_SLOT * executor.slots() - len(window))
                window.extend((task, start(task, False)) for task in islice(waiting, room))
                if not window:
                    return
                task, wait = window.popleft()
                outcome = _persist(wait, partial(start, task, True), f"{name}, from {task.shard.entries[0].name}")
                summary.add(outcome)
                advance(outcome.n_done + len(outcome.failures))
                yield outcome.value

    def compute(self, graph: Any, name: str) -> Any:
        """Return the value of a Dask collection."""
        assert self._executor is not None, "prepare comes first"
        start = partial(self._executor.compute, graph)
        with self.progress(name, None):
            return _persist(start(), start, name)

    def _start(self, n_images: int) -> Executor:
        if self.scheduler:
            from segdask.dataflow.cluster import Cluster

            return Cluster.join(self.scheduler)
        if self.workers is None:
            return _current_cluster() or Threads(count_cores())
        n_workers = self.workers if isinstance(self.workers, int) else min(1 + n_images // 16, count_cores())
        if n_workers == 1 or (self.workers == "all" and n_images < _CLUSTER_FROM):
            return (Processes if Processes.available else Threads)(n_workers)
        return _local_cluster(n_workers)


def _persist(wait: Callable[[], Any], restart: Callable[[], Callable[[], Any]], what: str) -> Any:
    for _ in range(_ATTEMPTS):
        try:
            return wait()
        except WorkerDied:
            wait = restart()
    raise SegdaskError(f"{what}: its worker died {_ATTEMPTS} times. It may be out of memory: try fewer workers.")


def _current_cluster() -> Executor | None:
    if "distributed" not in sys.modules:
        return None
    from distributed import default_client

    from segdask.dataflow.cluster import Cluster

    try:
        return Cluster(default_client())
    except ValueError:  # there is none
        return None


def _local_cluster(n_workers: int) -> Executor:
    if Processes.available:
        # Workers fork from a server that imports all they need while we import Dask and its dashboard.
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(["distributed", *sorted(m for m in sys.modules if m.startswith("segdask."))])
        forkserver.ensure_running()
    from segdask.dataflow.cluster import Cluster

    return Cluster.local(n_workers, "forkserver" if Processes.available else "spawn")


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
