"""Ingest: copy images and their labels, still encoded, into a store. It only ever adds to the store."""

import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from segdask.core.digests import digest, digest_of
from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.dataflow.session import current_session
from segdask.dataflow.sources import list_source
from segdask.dataflow.stage import join_marks, mark_of
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task
from segdask.formats import files, scans
from segdask.formats.bsds import is_bsds
from segdask.formats.dataset import Dataset, Entry, Reader, Record, Shard, to_bytes
from segdask.formats.images import verify
from segdask.formats.url_list import is_url_list, list_urls
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.legend import read_mask
from segdask.pipelines.notes import Notes
from segdask.pipelines.output import write_member
from segdask.pipelines.statuses import Statuses
from segdask.store.collection import Contents, Member, Store
from segdask.store.shards import StoredShard

_PARTS = ("image", "labels", "mask", *scans.PARTS)
_SHARD_SIZE, _URL_SHARD_SIZE = 512, 256
_SECONDS_BETWEEN_COMMITS = 5

log = logging.getLogger("segdask")


class Held(NamedTuple):
    """An image that the store has already."""

    digest: str
    source: str
    shard: str
    row: int


def ingest(
    source: collection.Data, store: files.Where, config: Config | files.Where | None = None, **changes: Any
) -> Summary:
    """Add a source's images to a store. Those that it has are skipped, and changed ones take their old place."""
    url, target = collection.open(source).url, Store(files.absolute(store))
    if files.lies_within(url, target.url) and files.is_folder(url):
        raise SegdaskError(f"{target.url} is, or holds, the source. Choose another place for the store.")
    with current_session() as session:
        fetching = is_url_list(url)
        dataset = (
            list_urls(url, make_config(config, changes).download) if fetching else list_source(url, annotated=True)
        )
        appender, summary = _Appender(target, dataset), Summary()
        (notes := Notes.read(target.url)).require_writable("failed.csv")
        statuses = Statuses(notes, dataset) if fetching else None
        session.prepare(len(dataset) // (1 if fetching else 20), [] if fetching else [url], [target.url])
        for added in session.run(appender.tasks(statuses), "ingest", len(dataset), summary):
            appender.add(added)
            summary.n_reused += added.n_known
    appender.commit(complete=appender.contents.complete or summary.n_done > 0)
    if statuses:
        statuses.write(summary)
    notes.list_failures(summary)
    summary.conclude()
    return summary


class Added(NamedTuple):
    shard: str | None
    superseded: list[Held]
    n_known: int


class _Appender:
    """Lists finished shards in the store every so often, so that a killed run need not fetch them again."""

    def __init__(self, target: Store, dataset: Dataset) -> None:
        self.target, self.dataset, self.origin = target, dataset, digest_of(dataset.url)
        self.contents = target.begin("images")
        self.classes, self.held = _classes(self.contents, dataset, self.origin, target), _index(target, self.contents)
        self.pending: list[Added] = []
        self.committed_at = time.monotonic()

    def tasks(self, statuses: Statuses | None) -> Iterator[Task]:
        query = "SELECT digest, source, shard, row FROM held WHERE name = ?"
        for shard in self.dataset.shards(_URL_SHARD_SIZE if statuses else _SHARD_SIZE):
            rows = (
                (entry.name, self.held.execute(query, (to_bytes(entry.name),)).fetchone()) for entry in shard.entries
            )
            held = {name: Held(*row) for name, row in rows if row}
            if statuses:  # nothing is fetched twice, and a name is its URL's, whichever list gives it
                held = {name: old._replace(source=self.origin) for name, old in held.items()}
                shard = Shard(
                    [statuses.recall(e) for e in shard.entries], partial(_fetch_new, shard.reader, held, self.target)
                )
            job = Job(
                "ingest", _PARTS, then=partial(_admit, held, self.origin), finish=partial(_append, held, self.target)
            )
            yield Task(job, shard)

    def add(self, added: Added) -> None:
        self.pending += [added] if added.shard else []
        if time.monotonic() > self.committed_at + _SECONDS_BETWEEN_COMMITS:
            self.commit(self.contents.complete)

    def commit(self, complete: bool) -> None:
        if self.target.contents() != self.contents:
            raise SegdaskError(f"{self.target.url} was changed by another run meanwhile. Run this command again.")
        replaced = defaultdict(list)
        for old in (old for added in self.pending for old in added.superseded):
            replaced[old.shard].append(old.row)
        if replaced:
            log.info(f"{sum(map(len, replaced.values())):,} images have changed, and replace their earlier versions.")
        members = [
            Member(m.shard, m.source, sorted(m.replaced + replaced.get(m.shard, []))) for m in self.contents.members
        ]
        members += [Member(str(added.shard), self.origin) for added in self.pending]
        self.contents, self.pending = Contents("images", self.classes, members, complete), []
        self.target.commit(self.contents)
        self.committed_at = time.monotonic()


def _classes(before: Contents, dataset: Dataset, origin: str, target: Store) -> tuple[str, ...] | None:
    """Return the store's classes from now on. Masks are kept as they are, so no value may change its meaning."""
    old, new = before.classes or (), dataset.classes or ()
    if all(a.casefold() == b.casefold() for a, b in zip(old, new, strict=False)):
        return max(new, old, key=len) or None
    if all(member.source == origin and dataset.find(shard.names[row]) for member, shard, row in target.rows(before)):
        return new  # every mask is about to be taken anew
    raise LabelError(f"{dataset.url} numbers its classes otherwise than {target.url}. Give it a store of its own.")


def _index(target: Store, contents: Contents) -> sqlite3.Connection:
    index = sqlite3.connect("")
    index.execute("CREATE TABLE held (name PRIMARY KEY, digest, source, shard, row) WITHOUT ROWID")
    rows = (
        (
            to_bytes(shard.names[row]),
            join_marks({p: d[row] for p, d in shard.digests.items()}),
            member.source,
            member.shard,
            row,
        )
        for member, shard, row in target.rows(contents)
    )
    index.executemany("INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?)", rows)
    return index


def _fetch_new(
    fetch: Reader, held: dict[str, Held], target: Store, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Download what the store lacks. An image that it has is read back only if its row's labels have changed."""
    fetched = fetch([entry for entry in entries if entry.name not in held], parts)
    for entry in entries:
        if not (old := held.get(entry.name)):
            yield next(fetched)
        elif digest(labels := str(entry.labels).encode()) in old.digest:
            yield Record(entry.name, {}, {})
        else:
            record = next(StoredShard.open(f"{target.shards}/{old.shard}").read([old.row]))
            yield record._replace(parts=record.parts | {"labels": labels})


def _admit(held: dict[str, Held], origin: str, record: Record) -> dict[str, bytes]:
    """Return the parts to store: none if the store has just these."""
    if old := held.get(record.name):
        if not record.parts or old.digest == mark_of(record):
            return {}
        if old.source != origin:
            raise ImageError("the store has a different image or labels under this name, from another source")
    verify(record.parts["image"])
    try:
        if "mask" in record.parts and not is_bsds(record.parts["mask"]):
            read_mask(record)
    except LabelError as error:
        raise ImageError(str(error).rstrip(".")) from None
    return record.parts


def _append(held: dict[str, Held], target: Store, records: list[Record]) -> Added:
    new = [record for record in records if record.parts and not record.error]
    n_known = sum(not record.parts and not record.error for record in records)
    return Added(write_member(target.shards, new), [held[r.name] for r in new if r.name in held], n_known)
