"""The unit of work: read one shard, run a chain of stages over it, and reduce the results to something small."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from segdask.core import stopwatch
from segdask.core.digests import digest
from segdask.core.runtime import computing
from segdask.dataflow.guard import Function, Guard, IsolatedGuard
from segdask.dataflow.stage import Stage
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record, Shard
from segdask.store.values import unpack
from segdask.store.work import WorkStore

TRACE = "image_digest"


class Failure(NamedTuple):
    image: str  # its name
    file: str
    cause: str


class Outcome(NamedTuple):
    value: Any
    n_done: int
    n_reused: int
    failures: list[Failure]
    seconds: dict[str, float]
    n_bytes: int = 0  # written


def results(records: list[Record]) -> list[Any]:
    """Return the values of the records that did not fail. It is the commonest way for a job to finish."""
    return [unpack(record.parts["value"]) for record in records if not record.error]


@dataclass(frozen=True)
class Job:
    """What is done to every shard."""

    name: str  # on progress bars and on Dask's dashboard
    parts: tuple[str, ...]  # to read
    stages: tuple[Stage, ...] = ()
    then: Function | None = None  # follows the stages; its results are not worth keeping
    finish: Callable[[list[Record]], Any] = len  # is given failed records too
    traced: bool = (
        False  # each record that `finish` is given has the digest of its image, as the part `TRACE`
    )

    def over(self, dataset: Dataset, size: int | None = None) -> Iterator["Task"]:
        before: tuple[int, ...] = ()
        for shard in dataset.shards(size or shard_size(len(dataset))):
            yield Task(self, shard, tuple(dict.fromkeys(shard.shard_boundaries + before)))
            before = shard.shard_boundaries


def shard_size(n_images: int) -> int:
    """Small enough to keep many workers busy to the end, large enough to keep tasks and files few.

    The steps are far apart, because a collection that grows past one is cut anew and partly recomputed.
    """
    return next(
        (size for most, size in ((700, 16), (6000, 32), (60_000, 128)) if n_images <= most), 512
    )


@dataclass(frozen=True)
class Task:
    job: Job
    shard: Shard
    shard_boundaries: tuple[int, ...] = ()

    def __call__(self, work: WorkStore, timeout: float | None, isolated: bool) -> Outcome:
        written = files.bytes_written()
        guard = IsolatedGuard if isolated else Guard
        with stopwatch.recording() as seconds, computing():
            records: Iterable[Record] = self.shard.read(*self.job.parts)
            n_reused = 0
            if self.job.traced:
                records = list(records)
                traces = [digest(record.parts.get("image", b"")).encode() for record in records]
            with guard(timeout) as call:
                for stage in self.job.stages:
                    records, n_reused = stage.run(records, work, self.shard_boundaries, call)
                done = [
                    r if r.error or not self.job.then else call(self.job.then, r) for r in records
                ]
            if self.job.traced:
                done = [
                    r._replace(parts=r.parts | {TRACE: trace})
                    for r, trace in zip(done, traces, strict=True)
                ]
            value = self.job.finish(done)
        failures = [
            Failure(r.name, next(iter(r.origins.values()), ""), r.error) for r in done if r.error
        ]
        return Outcome(
            value,
            len(done) - len(failures),
            n_reused,
            failures,
            seconds,
            files.bytes_written() - written,
        )
