"""A stage: a function of one record whose results are kept, and reused image by image."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from segdask.core.digests import code_version, digest, digest_of
from segdask.core.errors import DamageError
from segdask.dataflow.guard import Function
from segdask.formats.dataset import Record
from segdask.store.shards import StoredShard, write_shard
from segdask.store.work import WorkStore


def make_key(name: str, *settings: object) -> str:
    """Return the key of a result: it covers the step, the code's version, and whatever JSON values are given."""
    return f"{name}-{digest_of(code_version(), *settings)}"


class Batched(NamedTuple):
    """Work that is done for many images at once, ahead of a stage's function, which finds it in the part "batched"."""

    prepare: Function  # gives each image's input, in a part of the same name
    run: Callable[[list[bytes]], list[bytes]]
    size: int

    def __call__(
        self, records: list[Record], call: Callable[[Function, Record], Record]
    ) -> Iterator[Record]:
        for start in range(0, len(records), self.size):
            some = records[start : start + self.size]
            prepared = [call(self.prepare, record) for record in some]
            results = iter(
                self.run([record.parts["batched"] for record in prepared if not record.error])
            )
            for record, ready in zip(some, prepared, strict=True):
                yield (
                    ready
                    if ready.error
                    else record._replace(parts=record.parts | {"batched": next(results)})
                )


@dataclass(frozen=True)
class Stage:
    key: str  # from `make_key`, of all that the function depends on besides its record
    function: Function
    wanted: tuple[str, ...] | None = None  # the parts that the task itself needs, if not all
    batched: Batched | None = (
        None  # its last bits differ from the function's own, so it is part of the key
    )
    recipe: str = ""  # a digest of the model or function that the user chose, by which an output knows its own

    def run(
        self,
        records: Iterable[Record],
        work: WorkStore,
        shard_boundaries: tuple[int, ...],
        call: Callable[[Function, Record], Record],
    ) -> tuple[list[Record], int]:
        """Return a shard's results and the number that were reused.

        Results are filed under the first landmark. They are looked for under all, since new images move the
        borders between shards.
        """
        folders = [
            f"{self.key}{'-batched' * bool(self.batched)}/{shard_boundary:010x}"
            for shard_boundary in shard_boundaries
        ]
        shards = [shard for folder in folders for shard in work.finished(folder)]
        marked = [(record, "" if record.error else mark_of(record)) for record in records]
        for shard in shards:
            if list(zip(shard.names, shard.inputs, strict=True)) == [
                (record.name, mark) for record, mark in marked
            ]:
                with suppress(DamageError):
                    kept = zip(shard.read(range(len(marked)), self.wanted), marked, strict=True)
                    return [
                        result._replace(origins=record.origins) for result, (record, _) in kept
                    ], len(marked)

        earlier = _Earlier(shards)
        found = [None if record.error else earlier.get(mark) for record, mark in marked]
        fresh = [record for (record, _), parts in zip(marked, found, strict=True) if parts is None]
        computed = self._compute([record for record in fresh if not record.error], call)
        results = [
            record
            if record.error
            else next(computed)
            if parts is None
            else record._replace(parts=parts)
            for (record, _), parts in zip(marked, found, strict=True)
        ]
        inputs = [
            mark for record, (_, mark) in zip(results, marked, strict=True) if record.error is None
        ]
        done = [record for record in results if record.error is None]
        if not done:
            return results, 0
        shard = write_shard(f"{work.root}/{folders[0]}", done, inputs)
        rows = iter(range(len(done)))
        return [r if r.error else Record(*r[:4], (shard.url, next(rows))) for r in results], len(
            marked
        ) - len(fresh)

    def _compute(
        self, records: list[Record], call: Callable[[Function, Record], Record]
    ) -> Iterator[Record]:
        ready = self.batched(records, call) if self.batched else records
        return (record if record.error else call(self.function, record) for record in ready)


def mark_of(record: Record) -> str:
    """Return what tells whether any of a record's parts has changed."""
    return "".join([part[0] + digest(data) for part, data in sorted(record.parts.items())])


class _Earlier:
    """Results of earlier runs, by the digest of their input. A shard is read when it is first needed."""

    def __init__(self, shards: Iterable[StoredShard]) -> None:
        self.unread = [(shard, set(shard.inputs)) for shard in shards]
        self.results: dict[str, dict[str, bytes]] = {}

    def get(self, mark: str) -> dict[str, bytes] | None:
        for shard, marks in [] if mark in self.results else list(self.unread):
            if mark in marks:
                self.unread.remove((shard, marks))
                with suppress(DamageError):
                    for made_from, record in zip(
                        shard.inputs, shard.read(range(len(shard.names))), strict=True
                    ):
                        self.results.setdefault(made_from, record.parts)
                    break
        return self.results.get(mark)
