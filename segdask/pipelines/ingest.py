"""Ingest: copy images and their labels, still encoded, into a store. It only ever adds to the store."""

import logging
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from segdask.core.digests import digest, digest_of
from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.dataflow.session import current_session
from segdask.dataflow.sources import list_source
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task
from segdask.formats import files
from segdask.formats.dataset import Dataset, Record
from segdask.formats.images import verify
from segdask.pipelines import collection
from segdask.pipelines.legend import read_mask
from segdask.pipelines.notes import Notes
from segdask.pipelines.output import write_member
from segdask.store.collection import Contents, Member, Store

_PARTS = ("image", "labels", "mask")
_SHARD_SIZE = 512

log = logging.getLogger("segdask")


class Held(NamedTuple):
    """An image that the store has already."""

    digest: str
    source: str
    shard: str
    row: int


def ingest(source: collection.Data, store: files.Where) -> Summary:
    """Add a source's images to a store. Those that it has are skipped, and changed ones take their old place."""
    dataset, target = list_source(collection.open(source).url, annotated=True), Store(files.absolute(store))
    if files.lies_within(dataset.url, target.url):
        raise SegdaskError(f"{target.url} is, or holds, the source. Choose another place for the store.")
    before, origin, summary = target.begin("images"), digest_of(dataset.url), Summary()
    classes, held = _classes(before, dataset, origin, target), _index(target, before)
    members, replaced = [], defaultdict(list)
    with current_session() as session:
        session.prepare(len(dataset) // 20 if not dataset.bundled else 1000 * len(dataset), [dataset.url, target.url])
        for shard, superseded, n_known in session.run(
            _tasks(dataset, held, origin, target), "ingest", dataset.n_images(), summary
        ):
            members += [Member(shard, origin)] if shard else []
            summary.n_reused += n_known
            for old in superseded:
                replaced[old.shard].append(old.row)
    if target.contents() != before:
        raise SegdaskError(f"{target.url} was changed by another run meanwhile. Run this command again.")
    if summary.n_done:
        earlier = [Member(m.shard, m.source, sorted(m.replaced + replaced[m.shard])) for m in before.members]
        target.commit(Contents("images", classes, earlier + members))
    if n_replaced := sum(map(len, replaced.values())):
        log.info(f"{n_replaced:,} images had changed, and take the place of their earlier versions.")
    Notes.read(target.url).list_failures(summary)
    summary.conclude()
    return summary


def _classes(before: Contents, dataset: Dataset, origin: str, target: Store) -> tuple[str, ...] | None:
    """Return the store's classes from now on. Masks are kept as they are, so no value may change its meaning."""
    old, new = before.classes or (), dataset.classes or ()
    if new and all(member.source == origin for member in before.members):
        return new
    if any(a.casefold() != b.casefold() for a, b in zip(old, new, strict=False)):
        raise LabelError(f"{dataset.url} numbers its classes otherwise than {target.url}. Give it a store of its own.")
    return max(old, new, key=len) or None


def _index(target: Store, contents: Contents) -> sqlite3.Connection:
    index = sqlite3.connect("")
    index.execute("CREATE TABLE held (name PRIMARY KEY, digest, source, shard, row) WITHOUT ROWID")
    rows = (
        (
            os.fsencode(shard.names[row]),
            _mark({p: d[row] for p, d in shard.digests.items()}),
            member.source,
            member.shard,
            row,
        )
        for member, shard, row in target.rows(contents)
    )
    index.executemany("INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?)", rows)
    return index


def _mark(digests: dict[str, str | None]) -> str:
    return "/".join(digests.get(part) or "" for part in _PARTS)


def _tasks(dataset: Dataset, index: sqlite3.Connection, origin: str, target: Store) -> Iterator[Task]:
    query = "SELECT digest, source, shard, row FROM held WHERE name = ?"
    for shard in dataset.shards(_SHARD_SIZE):
        rows = ((entry.name, index.execute(query, (os.fsencode(entry.name),)).fetchone()) for entry in shard.entries)
        held = {name: Held(*row) for name, row in rows if row}
        yield Task(
            Job("ingest", _PARTS, then=partial(_admit, held, origin), finish=partial(_append, held, target)), shard
        )


def _admit(held: dict[str, Held], origin: str, record: Record) -> dict[str, bytes]:
    """Return the parts to store: none if the store has just these."""
    if old := held.get(record.name):
        if old.digest == _mark({part: digest(data) for part, data in record.parts.items()}):
            return {}
        if old.source != origin:
            raise ImageError("the store has a different image or labels under this name, from another source")
    verify(record.parts["image"])
    try:
        if "mask" in record.parts:
            read_mask(record)
    except LabelError as error:
        raise ImageError(str(error).rstrip(".")) from None
    return record.parts


def _append(held: dict[str, Held], target: Store, records: list[Record]) -> tuple[str | None, list[Held], int]:
    new = [record for record in records if record.parts and not record.error]
    n_known = sum(not record.parts and not record.error for record in records)
    return write_member(target.shards, new), [held[r.name] for r in new if r.name in held], n_known
