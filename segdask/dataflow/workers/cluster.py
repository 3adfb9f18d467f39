"""Tasks on a Dask cluster: one that we start, or one that we join."""

import asyncio
import concurrent.futures
import itertools
import logging
import math
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import dask
from dask.delayed import Delayed
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from segdask.core.errors import SegdaskError
from segdask.dataflow.deployments.deployment import Started
from segdask.dataflow.job import Outcome
from segdask.dataflow.summary import Report
from segdask.dataflow.workers import remote_calls
from segdask.dataflow.workers.gpus import RESOURCE
from segdask.dataflow.workers.guard import Attempt
from segdask.dataflow.workers.modes import Call, Combine, OnFinish
from segdask.dataflow.workers.window import Answer, Window, Work
from segdask.dataflow.workers.worker_check import describe_fault, make_probe
from segdask.formats import files

Value = TypeVar("Value")

# A reduction is a row of trees, each of two levels. One tree over everything would make the
# scheduler remember every task to the end. The shape is fixed, so sums have a fixed order.
FAN_IN = 16
_TASKS_PER_TREE = 4 * FAN_IN

_ATTEMPTS = 5  # at a task whose worker dies; chosen by hand
_MOST_ATTEMPTS = 100  # with those that do not count
_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 5  # of the workers, which come and go
_N_FAULTS_NAMED = 20

_SCHEDULER_LOST = (
    asyncio.CancelledError,
    concurrent.futures.CancelledError,
    ClosedClientError,
    CommClosedError,
)

log = logging.getLogger("segdask")


class Cluster:
    """`timeout` is the seconds for one image, and `wait` those for the first workers to arrive."""

    def __init__(
        self, client: Client, started: Started, timeout: float, wait: float, owned: ExitStack
    ) -> None:
        self.client = client
        self.started = started
        self.wait = wait
        self.owned = owned
        # The time limit works by ending the process, which workers in threads share with the user.
        self.timeout = None if client.scheduler.address.startswith("inproc") else timeout
        self.n_jobs_running = 0
        self._token = uuid.uuid4().hex
        self._numbers = itertools.count()
        self._n_first_failures = 0
        self._checked: set[str] = set()
        self._probe: bytes | None = None
        self._n_threads = 0
        self._counted_at = -math.inf
        if started.tunnel:
            log.info(f"Dashboard: http://127.0.0.1:8787/status, after {started.tunnel}")
        else:
            log.info(f"Dashboard: {client.dashboard_link}")

    @classmethod
    def start(
        cls,
        start: Callable[[ExitStack], Started],
        dask_config: dict[str, Any],
        if_failed: str,
        timeout: float,
        wait: float,
    ) -> "Cluster":
        """Start or join a cluster. `if_failed` begins the error's message."""
        with ExitStack() as owned:
            owned.enter_context(dask.config.set(dask_config))
            # We say in one line what these say in many.
            for logger in map(logging.getLogger, ("distributed.client", "distributed.batched")):
                owned.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            try:
                started = start(owned)
                client = Client(
                    started.scheduler,
                    timeout=_SECONDS_TO_CONNECT,
                    set_as_default=False,
                    direct_to_workers=started.is_local,
                )
            except SegdaskError:
                raise
            except Exception as error:  # the launchers raise many types, `Exception` among them
                raise SegdaskError(f"{if_failed}: {error}") from error
            owned.callback(client.close)
            return cls(client, started, timeout, wait, owned.pop_all())

    def close(self) -> None:
        self.owned.close()

    def slots(self) -> int:
        is_due = time.monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS
        if is_due and not self.started.is_local:
            with suppress(OSError, *_SCHEDULER_LOST):  # the next result tells of that
                self._n_threads = sum(self.client.nthreads().values())
                self._counted_at = time.monotonic()
        return max(self.started.slots, self._n_threads)

    def has_gpu(self) -> bool:
        return any(RESOURCE.keys() <= one["resources"].keys() for one in self._workers().values())

    def check(self, read: Sequence[str], written: Sequence[str]) -> None:
        """Raise an error that names any worker that has other code, or cannot see these places."""
        if self.started.is_local:
            return
        # Images that are not in files, such as arrays, have a label in the place of an address.
        proofs = {url: url for url in set(read) - self._checked if files.exists(url)}
        # A folder of the same name on a worker's own disk must not pass for ours, so the workers
        # are shown a fresh file.
        fresh = {
            url: f"{url}/.{self._token}{files.PARTIAL}" for url in set(written) - self._checked
        }
        if self._probe and not proofs and not fresh:
            return
        self._wait_for_workers()
        with ExitStack() as cleanup:
            for file in fresh.values():
                files.write(file, b"")
                cleanup.callback(files.remove, file)
            answers = self.client.run(make_probe(proofs | fresh), on_error="return")
        workers = self._workers()
        faults = [
            describe_fault(workers.get(address, {}).get("name"), address, fault)
            for address, fault in sorted(answers.items())
            if fault
        ]
        if faults:
            raise SegdaskError("\n".join(faults[:_N_FAULTS_NAMED]))
        self._checked.update(proofs, fresh)
        places = {url: url for url in self._checked if files.exists(url)}
        self._probe = cloudpickle.dumps(make_probe(places))

    def stream(
        self, calls: Iterable[Call[Value]], name: str, on_finish: OnFinish
    ) -> Iterator[Outcome[Value]]:
        works = (Work(1, partial(self._run_one, remote_calls.pickled(one), name)) for one in calls)
        for value, (report,) in self._answers(works, on_finish):
            yield Outcome(pickle.loads(value), report)

    def reduce(
        self, calls: Iterable[Call[Value]], combine: Combine[Value], name: str, on_finish: OnFinish
    ) -> Iterator[tuple[Value, list[Report]]]:
        run_tree = partial(self._run_tree, remote_calls.pickled(combine), name)
        groups = _in_groups(map(remote_calls.pickled, calls), _TASKS_PER_TREE)
        works = (Work(len(group), partial(run_tree, group)) for group in groups)
        for value, reports in self._answers(works, on_finish):
            yield pickle.loads(value), reports

    def compute(self, graph: Delayed, name: str) -> Any:
        with self._running():
            future = self.client.compute(graph)
            for _ in range(_ATTEMPTS):
                with suppress(KilledWorker):
                    return future.result()
                future.retry()
        raise _keeps_dying(name)

    def _answers(self, works: Iterable[Work], on_finish: OnFinish) -> Iterator[Answer]:
        with self._running():
            tornado_loop: Any = self.client.loop
            window = Window(tornado_loop.asyncio_loop, self.slots)
            yield from window.answers(works, on_finish)

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.n_jobs_running += 1
        try:
            yield
        except _SCHEDULER_LOST:
            raise SegdaskError(
                "The scheduler has gone. Run the command again, and it will resume."
            ) from None
        finally:
            self.n_jobs_running -= 1

    async def _run_one(self, call: bytes, name: str, tell: OnFinish) -> Answer:
        number = next(self._numbers)
        for attempt in self._attempts():
            with suppress(KilledWorker):
                value, report = await self._submit_call(call, name, number, isolated=attempt > 0)
                tell(report)
                return Answer(value, [report])
        raise _keeps_dying(name)

    def _attempts(self) -> Iterator[int]:
        """Yield the number of each further attempt at some work whose worker has died.

        A death fails every task that waited on that worker. So an attempt counts only if no other
        work had its first failure meanwhile, since an image of that work may have been the cause.
        """
        yield 0
        self._n_first_failures += 1
        n_counted = 1
        for attempt in range(1, _MOST_ATTEMPTS):
            before = self._n_first_failures
            yield attempt
            if self._n_first_failures == before:
                n_counted += 1
            if n_counted == _ATTEMPTS:
                return

    async def _run_tree(
        self, combine: bytes, name: str, calls: list[bytes], tell: OnFinish
    ) -> Answer:
        """The tasks' values stay on the workers. Only their reports and their total come back."""
        number = next(self._numbers)
        leaves = [self._submit_call(call, name, number, isolated=False) for call in calls]
        reports: dict[int, Report] = {}

        async def fetch_report(i: int) -> None:
            with suppress(KilledWorker):
                reports[i] = await self._submit("report", remote_calls.report_of, leaves[i])
                tell(reports[i])

        for _ in self._attempts():
            root = self._submit_tree(combine, f"{name}-combine", leaves)
            await asyncio.gather(*(fetch_report(i) for i in range(len(calls)) if i not in reports))
            with suppress(KilledWorker):
                if len(reports) == len(calls):
                    total, _ = await root
                    return Answer(total, [reports[i] for i in range(len(calls))])
            for i, call in enumerate(calls):
                if leaves[i].status == "error":
                    leaves[i] = self._submit_call(call, name, number, isolated=True)
        raise _keeps_dying(name)

    def _submit_tree(self, combine: bytes, name: str, level: list[Future]) -> Future:
        while True:
            groups = _in_groups(level, FAN_IN)
            level = [self._submit(name, remote_calls.combine_results, combine, *g) for g in groups]
            if len(level) == 1:
                return level[0]

    def _submit_call(self, call: bytes, name: str, number: int, isolated: bool) -> Future:
        key = self._new_key(name)
        arguments = (self._probe, call, Attempt(self.timeout, isolated))
        # The oldest work goes first, so that few results have to wait for their turn.
        return self.client.submit(remote_calls.run_call, *arguments, key=key, priority=-number)

    def _submit(self, name: str, function: Callable[..., object], *arguments: object) -> Future:
        """Submit a quick task, which goes ahead of the shards that have yet to start."""
        return self.client.submit(function, *arguments, key=self._new_key(name), priority=1)

    def _new_key(self, name: str) -> tuple[str, int]:
        return f"{name}-{self._token}", next(self._numbers)

    def _workers(self) -> dict[str, dict[str, Any]]:
        return self.client.scheduler_info(n_workers=-1)["workers"]

    def _wait_for_workers(self) -> None:
        if len(self.client.nthreads()) >= self.started.at_once:
            return
        log.info("Waiting for workers.")
        try:
            self.client.wait_for_workers(self.started.at_once, self.wait)
        except TimeoutError:
            raise SegdaskError(f"The workers have not arrived after {self.wait:g} s.") from None


def _in_groups(items: Iterable[Value], size: int) -> Iterator[list[Value]]:
    rest = iter(items)
    while group := list(itertools.islice(rest, size)):
        yield group


def _keeps_dying(name: str) -> SegdaskError:
    return SegdaskError(
        f"{name}: a worker died {_ATTEMPTS} times. It may be out of memory: try fewer workers."
    )
