"""A job says what is done to each image of a dataset. A task does that for one shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from segdask.core.errors import ImageError
from segdask.core.process import stopwatch
from segdask.core.process.runtime import computing
from segdask.dataflow.reuse import IndexEntry
from segdask.dataflow.stage import Context, Stage, input_digest
from segdask.dataflow.summary import Failure, Report
from segdask.dataflow.workers.guard import Attempt, Guard, guard_for
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, Shard
from segdask.store.work import WorkStore

Value = TypeVar("Value")
Total = TypeVar("Total")

# Up to so many images, a shard holds about so many. Shards are small enough to keep many workers
# busy to the end, and large enough to keep tasks and files few. The steps are far apart, because a
# collection that grows past one is cut anew, and its stored results are then copied.
_SHARD_SIZES = {700: 16, 6000: 32, 60_000: 128}
_LARGEST_SHARD_SIZE = 512


class Done(NamedTuple, Generic[Value]):
    """An image, and what the job's step gave for it."""

    name: str
    value: Value
    image_digest: str = ""  # of its file, if the job has stages


class Outcome(NamedTuple, Generic[Total]):
    value: Total
    report: Report


@dataclass(frozen=True)
class ForEachShard(Generic[Value]):
    """A step that is made for each shard, so that a task carries only what its own images need."""

    make: Callable[[Shard], Callable[[Record], Value]]


@dataclass(frozen=True)
class Job(Generic[Value]):
    """Read some parts of each image, pass them through the stages, if any, and call the step.

    After stages, the step is given the last one's result as it is stored.
    """

    name: str  # on progress bars and on Dask's dashboard
    dataset: Dataset
    parts: tuple[str, ...]
    step: Callable[[Record], Value] | ForEachShard[Value]
    stages: tuple[Stage[Any], ...] = ()
    shard_size: int | None = None  # by default it goes by the number of images

    def tasks(
        self, finish_for: Callable[[Shard], Callable[[list[Done[Value]]], Total]]
    ) -> Iterator["Task[Value, Total]"]:
        """Yield a task for each shard. `finish_for` gives what it does with its images' values."""
        previous: tuple[int, ...] = ()
        for shard in self.dataset.shards(self.shard_size or shard_size(len(self.dataset))):
            step = self.step.make(shard) if isinstance(self.step, ForEachShard) else self.step
            # New images move the shards' ends, so a result may lie under the previous shard's too.
            boundaries = tuple(dict.fromkeys(shard.boundaries + previous))
            yield Task(shard, self.parts, step, finish_for(shard), self.stages, boundaries)
            previous = shard.boundaries


def beside_entries(
    dataset: Dataset, values: Iterator[Done[Value]]
) -> Iterator[tuple[Entry, Done[Value] | None]]:
    """Yield every entry with its result from a job over some of them, or else with None."""
    ahead = next(values, None)
    for entry in dataset:
        if ahead and ahead.name == entry.name:
            done = ahead
            ahead = next(values, None)
            yield entry, done
        else:
            yield entry, None


def sum_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Add arrays from first to last. It is the `combine` of a reduction whose values are arrays."""
    return reduce(np.add, arrays)


def shard_size(n_images: int) -> int:
    for most, size in _SHARD_SIZES.items():
        if n_images <= most:
            return size
    return _LARGEST_SHARD_SIZE


@dataclass(frozen=True)
class Task(Generic[Value, Total]):
    """One shard's work. It holds names and addresses, and no pixels."""

    shard: Shard
    parts: tuple[str, ...]
    step: Callable[[Record], Value]
    finish: Callable[[list[Done[Value]]], Total]  # is given the images that have not failed
    stages: tuple[Stage[Any], ...] = ()
    shard_boundaries: tuple[int, ...] = ()

    def __call__(self, work: WorkStore, run: str, attempt: Attempt) -> Outcome[Total]:
        written_before = files.bytes_written()
        with stopwatch.recording() as seconds, computing():
            with guard_for(attempt) as guard:
                staged = _Staged(self.shard.read(*self.parts))
                staged.run(self.stages, Context(work, run, self.shard_boundaries, guard))
                done, failures = self._step_all(staged, guard)
            total = self.finish(done)
        n_bytes = files.bytes_written() - written_before
        report = Report(len(done), staged.n_reused, failures, seconds, n_bytes, staged.stored)
        return Outcome(total, report)

    def _step_all(self, staged: "_Staged", guard: Guard) -> tuple[list[Done[Value]], list[Failure]]:
        done = []
        failures = []
        for record in staged.records:
            try:
                if record.error:
                    raise ImageError(record.error)
                value = guard.call(self.step, record)
            except ImageError as error:
                file = next(iter(record.origins.values()), "")
                failures.append(Failure(record.name, file, str(error)))
            else:
                done.append(Done(record.name, value, record.image_digest))
        return done, failures


class _Staged:
    """A shard's records on their way through the stages."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.records = records
        self.n_reused = 0
        self.stored: list[IndexEntry] = []

    def run(self, stages: Sequence[Stage[Any]], context: Context) -> None:
        if not stages:
            return  # the records are then read one at a time
        records = list(self.records)
        digests = [record.digests() for record in records]
        image_digests = [
            own.get("image", record.image_digest)
            for record, own in zip(records, digests, strict=True)
        ]
        for stage in stages:
            records, n_reused, stored = stage.run(
                records, list(map(input_digest, digests)), context
            )
            digests = [record.place.digests if record.place else {} for record in records]
            if not stage.is_minor:
                self.n_reused = n_reused
            if stored:
                self.stored.append(stored)
        self.records = [
            result._replace(image_digest=image_digest)
            for result, image_digest in zip(records, image_digests, strict=True)
        ]
