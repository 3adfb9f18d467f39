"""Tasks on a Dask cluster: one that we start, or one that we join."""

import itertools
import logging
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import cloudpickle
import dask
from distributed import Client, KilledWorker, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from segdask import __version__
from segdask.core.digests import code_version
from segdask.core.errors import SegdaskError
from segdask.dataflow.deployments.deployment import DASK_CONFIG, Started
from segdask.dataflow.executors import WorkerDied, pack_call, unpack_and_call
from segdask.dataflow.gpus import RESOURCE
from segdask.dataflow.worker_check import make_probe
from segdask.formats import files

_GONE = "The scheduler has gone. Run the command again, and it will resume."
_LOST = (CancelledError, ClosedClientError, CommClosedError)

log = logging.getLogger("segdask")


class Cluster:
    def __init__(
        self,
        client: Client,
        started: Started | None = None,
        wait: float = 3600,
        owned: ExitStack | None = None,
    ) -> None:
        self.client, self.owned = client, owned or ExitStack()
        self.started, self.wait = started or Started(None, 1, 1), wait
        self.token, self.numbers = uuid.uuid4().hex, itertools.count()
        self.expendable = not client.scheduler.address.startswith("inproc")
        self.probe = make_probe(__version__, code_version(), {})
        self.n_threads, self.counted_at = 0, float("-inf")
        tunnel = self.started.tunnel
        log.info(
            f"Dashboard: {f'http://127.0.0.1:8787/status, after {tunnel}' if tunnel else client.dashboard_link}"
        )

    @classmethod
    def start(
        cls, start: Callable[[ExitStack], Started], config: dict[str, Any], what: str, wait: float
    ) -> "Cluster":
        """Start or join a cluster under some Dask settings."""
        with ExitStack() as owned:
            owned.enter_context(dask.config.set(DASK_CONFIG | config))
            for name in (
                "distributed.client",
                "distributed.batched",
            ):  # we say in one line what they say in many
                owned.callback((logger := logging.getLogger(name)).setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            try:
                started = start(owned)
                client = owned.enter_context(
                    Client(started.scheduler, timeout=10, set_as_default=False)
                )
            except SegdaskError:
                raise
            except Exception as error:  # the launchers raise many types, `Exception` among them
                raise SegdaskError(f"{what}: {error}") from error
            return cls(client, started, wait, owned.pop_all())

    def slots(self) -> int:
        if time.monotonic() > self.counted_at + 5:  # workers come and go
            with suppress(OSError, *_LOST):  # the next result tells of a lost scheduler
                self.n_threads, self.counted_at = (
                    sum(self.client.nthreads().values()),
                    time.monotonic(),
                )
        return max(self.started.slots, self.n_threads)

    def has_gpu(self) -> bool:
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return any(RESOURCE.keys() <= worker["resources"].keys() for worker in workers)

    def submit(self, call: Callable[[], Any], name: str) -> Callable[[], Any]:
        # Packed by us, a task is one string of bytes to the scheduler, which need not look inside.
        key = (f"{name}-{self.token}", next(self.numbers))
        return _future(
            partial(
                self.client.submit,
                _run_if_fit,
                cloudpickle.dumps(self.probe),
                pack_call(call),
                key=key,
            )
        )

    def compute(self, graph: Any) -> Callable[[], Any]:
        return _future(partial(self.client.compute, graph))

    def check(self, read: list[str], written: list[str]) -> None:
        if len(self.client.nthreads()) < self.started.at_once:
            log.info("Waiting for workers.")
            try:
                self.client.wait_for_workers(self.started.at_once, self.wait)
            except TimeoutError:
                raise SegdaskError(f"The workers have not arrived after {self.wait:g} s.") from None
        # A folder of the same name on a worker's own disk must not pass for ours, so we show them a fresh file.
        tokens = {url: f"{url}/.{self.token}{files.PARTIAL}" for url in written}
        with ExitStack() as cleanup:
            for token in tokens.values():
                files.write(token, b"")
                cleanup.callback(files.remove, token)
            probe = make_probe(__version__, code_version(), {url: url for url in read} | tokens)
            answers = self.client.run(probe, on_error="return")
        self.probe = make_probe(__version__, code_version(), {url: url for url in read + written})
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        faults = [
            _fault(workers.get(at, {}).get("name"), at, fault)
            for at, fault in sorted(answers.items())
            if fault
        ]
        if faults:
            raise SegdaskError("\n".join(faults[:20]))

    def close(self) -> None:
        self.owned.close()


_passed: set[bytes] = set()


def _run_if_fit(probe: bytes, call: bytes) -> Any:
    if probe not in _passed:  # a worker that joined late has not been asked yet
        if fault := cloudpickle.loads(probe)():
            raise SegdaskError(_fault(get_worker().name, get_worker().address, fault))
        _passed.add(probe)
    return unpack_and_call(call)


def _fault(name: object, address: str, fault: object) -> str:
    return f"The worker {address if name in (None, address) else f'{name} at {address}'} {fault}."


def _future(submit: Callable[[], Any]) -> Callable[[], Any]:
    try:
        return partial(_wait, submit())
    except _LOST:
        raise SegdaskError(_GONE) from None


def _wait(future: Any) -> Any:
    try:
        return future.result()
    except KilledWorker:
        raise WorkerDied from None
    except _LOST:
        raise SegdaskError(_GONE) from None
