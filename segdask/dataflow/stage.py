"""A stage: a step whose results are kept in the work store, and reused image by image.

Only here are values turned into bytes. All other steps hand their values on as they are.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from segdask.core.errors import DamageError, ImageError
from segdask.dataflow.reuse import IndexEntry, find_by_content, find_in_shards
from segdask.dataflow.workers.guard import Guard
from segdask.formats.dataset import Parts, Record
from segdask.store.shards import StoredShard, write_shard
from segdask.store.work import WorkStore

Value = TypeVar("Value")

BATCHED = "batched"  # the part in which a stage's function finds what `Batched` has computed
# Of the shards under one boundary, a task opens only so many. The index finds the others' results.
_MOST_NEARBY = 16


class Batched(NamedTuple):
    """Work that is done for many images at once, as on a GPU, ahead of a stage's function."""

    prepare: Callable[[Record], bytes]
    run: Callable[[list[bytes]], list[bytes]]
    size: int

    def __call__(self, records: list[Record], guard: Guard) -> Iterator[Record]:
        for start in range(0, len(records), self.size):
            batch = records[start : start + self.size]
            prepared = {}
            for i, record in enumerate(batch):
                try:
                    prepared[i] = guard.call(self.prepare, record)
                except ImageError as error:
                    batch[i] = record.failed(str(error))
            for i, result in zip(prepared, self.run(list(prepared.values())), strict=True):
                batch[i] = batch[i].with_parts({BATCHED: result})
            yield from batch


class Context(NamedTuple):
    """What a stage needs from the task that runs it."""

    work: WorkStore
    run: str  # tells this run from any other
    shard_boundaries: tuple[int, ...]  # results are filed under the first, and sought under all
    guard: Guard


class StageResults(NamedTuple):
    records: list[Record]  # one for each input, encoded, or else failed
    n_reused: int
    stored: IndexEntry | None  # unless all have failed


@dataclass(frozen=True)
class Stage(Generic[Value]):
    key: str  # from `make_key`, of all that the result depends on besides the record's parts
    function: Callable[[Record], Value]
    encode: Callable[[Value], Parts]
    wanted: tuple[str, ...] | None = None  # the parts of a result that the job reads, if not all
    batched: Batched | None = None
    is_minor: bool = False  # it only converts the last stage's result, whose reuse is reported

    def run(self, records: list[Record], inputs: list[str], context: Context) -> StageResults:
        """Return a shard's results. `inputs` has what `input_digest` gives for each record."""
        work = context.work
        # A GPU's last bits differ from the processor's, so its results are kept apart.
        key = f"{self.key}-batched" if self.batched else self.key
        folders = [f"{key}/{boundary:010x}" for boundary in context.shard_boundaries]
        nearby = [shard for folder in folders for shard in work.finished(folder, _MOST_NEARBY)]

        for shard in nearby:
            if shard.inputs == inputs and shard.names == [record.name for record in records]:
                with suppress(DamageError):
                    results = self._read_whole(shard, records)
                    return StageResults(results, len(records), IndexEntry.of(key, shard, work))

        sound = {own for own, record in zip(inputs, records, strict=True) if not record.error}
        earlier = find_in_shards(nearby, sound)
        if len(earlier) < len(sound):
            earlier |= find_by_content(work, key, context.run, sound - earlier.keys())
        results = self._complete(records, inputs, earlier, context.guard)
        n_reused = sum(own in earlier for own in inputs)

        done = [i for i, record in enumerate(results) if not record.error]
        if not done:
            return StageResults(results, 0, None)
        folder = f"{work.root}/{folders[0]}"
        shard = write_shard(folder, [results[i] for i in done], [inputs[i] for i in done])
        for row, i in enumerate(done):
            results[i] = results[i]._replace(place=shard.place(row))
        return StageResults(results, n_reused, IndexEntry.of(key, shard, work))

    def _read_whole(self, shard: StoredShard, records: list[Record]) -> list[Record]:
        results = shard.read(range(len(records)), self.wanted)
        pairs = zip(results, records, strict=True)
        return [result._replace(origins=record.origins) for result, record in pairs]

    def _complete(
        self, records: list[Record], inputs: Sequence[str], earlier: dict[str, Parts], guard: Guard
    ) -> list[Record]:
        """Return every record's result: the earlier one if there is one, and else a new one."""
        results = list(records)
        missing = []
        for i, record in enumerate(records):
            if inputs[i] in earlier:
                results[i] = Record(record.name, earlier[inputs[i]], record.origins)
            elif not record.error:
                missing.append(i)
        waiting = [records[i] for i in missing]
        ready = self.batched(waiting, guard) if self.batched else waiting
        compute = partial(_encoded, self.function, self.encode)
        for i, record in zip(missing, ready, strict=True):
            results[i] = record if record.error else _result(compute, record, guard)
        return results


def input_digest(digests: Mapping[str, str]) -> str:
    """Return what a record's result is found by, from the digests of its parts."""
    return "".join([part[0] + digests[part] for part in sorted(digests)])


def _result(compute: Callable[[Record], Parts], record: Record, guard: Guard) -> Record:
    try:
        return Record(record.name, guard.call(compute, record), record.origins)
    except ImageError as error:
        return record.failed(str(error))


def _encoded(
    function: Callable[[Record], Value], encode: Callable[[Value], Parts], record: Record
) -> Parts:
    return encode(function(record))
