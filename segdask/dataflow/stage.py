"""A stage: a function of one record whose results are kept, and reused image by image."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from segdask.core.digests import code_version, digest, digest_of
from segdask.core.errors import DamageError
from segdask.dataflow.guard import Function
from segdask.formats.dataset import Record
from segdask.store.shards import StoredShard, write_shard
from segdask.store.work import WorkStore


def make_key(name: str, *settings: object) -> str:
    """Return the key of a result: it covers the step, the code's version, and whatever JSON values are given."""
    return f"{name}-{digest_of(code_version(), *settings)}"


@dataclass(frozen=True)
class Stage:
    key: str  # from `make_key`, of all that the function depends on besides its record
    function: Function
    wanted: tuple[str, ...] | None = None  # the parts that the task itself needs, if not all

    def run(
        self,
        records: Iterable[Record],
        work: WorkStore,
        landmarks: tuple[int, ...],
        call: Callable[[Function, Record], Record],
    ) -> tuple[list[Record], int]:
        """Return a shard's results and the number that were reused.

        Results are filed under the first landmark. They are looked for under all, since new images move the
        borders between shards.
        """
        folders = [f"{self.key}/{landmark:010x}" for landmark in landmarks]
        shards = [shard for folder in folders for shard in work.finished(folder)]
        marked = [(record, "" if record.error else _mark(record)) for record in records]
        for shard in shards:
            if list(zip(shard.names, shard.inputs, strict=True)) == [(record.name, mark) for record, mark in marked]:
                with suppress(DamageError):
                    kept = zip(shard.read(range(len(marked)), self.wanted), marked, strict=True)
                    return [result._replace(origins=record.origins) for result, (record, _) in kept], len(marked)

        earlier, results, inputs, n_reused = _Earlier(shards), [], [], 0
        for record, mark in marked:
            if record.error is None:
                parts = earlier.get(mark)
                n_reused += parts is not None
                record = call(self.function, record) if parts is None else record._replace(parts=parts)
                inputs += [mark] * (record.error is None)
            results.append(record)
        done = [record for record in results if record.error is None]
        if not done:
            return results, 0
        shard = write_shard(f"{work.root}/{folders[0]}", done, inputs)
        rows = iter(range(len(done)))
        return [r if r.error else Record(*r[:4], (shard.url, next(rows))) for r in results], n_reused


def _mark(record: Record) -> str:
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
                    for made_from, record in zip(shard.inputs, shard.read(range(len(shard.names))), strict=True):
                        self.results.setdefault(made_from, record.parts)
                    break
        return self.results.get(mark)
