"""Ingest: copy images and their labels, still encoded, into a store. Unless it is told to overwrite, it only adds."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from segdask.core.digests import digest, digest_of
from segdask.core.errors import LabelError, SegdaskError
from segdask.core.names import unite_names
from segdask.dataflow.job import Done, ForEachShard, Job
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.formats import files, scans
from segdask.formats.dataset import Dataset, Entry, Reader, Record, Shard
from segdask.formats.labels.legend import Legend
from segdask.formats.layouts.url_list import is_url_list, list_urls
from segdask.formats.locks import locked
from segdask.pipelines import collection
from segdask.pipelines.config import Config, make_config
from segdask.pipelines.datasets.admission import Admission, Admitted
from segdask.pipelines.datasets.statuses import Statuses
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.outputs.run_record import RunRecord
from segdask.pipelines.sources.source import Location
from segdask.store.user_store import Held, Holdings, Member, Store, without_rows, write_member

_PARTS = ("image", "labels", "mask", "instances", "objects", *scans.PARTS)
_SHARD_SIZE = 512
_URL_SHARD_SIZE = 256
_SECONDS_BETWEEN_COMMITS = 5

log = logging.getLogger("segdask")


def ingest(
    source: collection.Data,
    store: files.Where,
    config: Config | files.Where | None = None,
    split: str | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> Summary:
    """Add a source's images and labels to a store.

    Where the store has another image or label under the same name, that stays and the new one fails, unless
    `overwrite` is given.
    """
    images = collection.dataset_of(source, split)
    target = Store(files.absolute(store))
    if files.lies_within(images.url, target.url) and files.is_folder(images.url):
        raise SegdaskError(
            f"{target.url} is, or holds, the source. Choose another place for the store."
        )
    fetching = (
        is_url_list(images.url) and isinstance(images.source, Location) and images.split is None
    )
    target.contents_for("images")
    with current_session() as session:
        download = make_config(config, changes).download
        dataset = list_urls(images.url, download) if fetching else images.listing(annotated=True)
        with locked(target.url):
            notes = RunRecord.read(target.url)
            notes.require_writable("failed.csv")
            statuses = Statuses(notes, dataset) if fetching else None
            session.workers_for(len(dataset), written=[target.url])
            summary = _Appender(session, target, dataset, overwrite).run(statuses)
            if statuses:
                statuses.write(summary)
            notes.list_failures(summary, notes.earlier_failures(dataset))
    summary.conclude()
    return summary


class _Added(NamedTuple):
    """What a task tells the client."""

    shards: list[tuple[str, str | None]]  # each with its split
    superseded: list[Held]
    n_known: int
    n_kept: int  # images that keep a label that the source no longer has


class _Appender:
    """Lists finished shards in the store every so often, so that a killed run need not fetch them again."""

    def __init__(self, session: Session, target: Store, dataset: Dataset, overwrite: bool) -> None:
        self.session = session
        self.target = target
        self.dataset = dataset
        self.overwrite = overwrite
        self.origin = digest_of(dataset.url)
        self.contents = target.contents_for("images")
        self.holdings = Holdings(target, self.contents)
        self.classes, self.legend = self._settle_classes()
        self.pending: list[_Added] = []
        target.begin("images")

    def run(self, statuses: Statuses | None) -> Summary:
        summary = Summary()
        n_kept = 0
        n_updated = 0
        committed_at = time.monotonic()
        for added in self._run_tasks(statuses, summary):
            self.pending.append(added)
            summary.n_reused += added.n_known
            n_kept += added.n_kept
            n_updated += len(added.superseded)
            if time.monotonic() > committed_at + _SECONDS_BETWEEN_COMMITS:
                self._commit()
                committed_at = time.monotonic()
        self._commit(ends=self.contents.complete or summary.n_done > 0)
        if n_updated:
            what = "replace their earlier versions" if self.overwrite else "have gained labels"
            log.info(f"{n_updated:,} images {what}.")
        if n_kept:
            log.warning(
                f"{n_kept:,} images keep labels that the source no longer has. --overwrite removes those."
            )
        return summary

    def _run_tasks(self, statuses: Statuses | None, summary: Summary) -> Iterator[_Added]:
        # Of a list of URLs, the workers need to see only the web.
        dataset = replace(self.dataset, url="<list of URLs>") if statuses else self.dataset
        size = _URL_SHARD_SIZE if statuses else _SHARD_SIZE
        splits: list[str | None] = list(dataset.splits())
        step = ForEachShard(lambda shard: self._admission(shard).admit)
        jobs = [
            Job("ingest", dataset.in_splits(split), _PARTS, step, shard_size=size)
            for split in splits or [None]
        ]

        def append(shard: Shard) -> Callable[[list[Done[Admitted]]], _Added]:
            return partial(_append, self._admission(shard))

        tasks = (task for job in jobs for task in job.tasks(append))
        if statuses:
            tasks = (replace(task, shard=self._to_fetch(task.shard, statuses)) for task in tasks)
        return self.session.run(tasks, *jobs, summary=summary)

    def _admission(self, shard: Shard) -> Admission:
        held = self.holdings.of(shard.names)
        return Admission(self.target, held, shard.entries[0].split, self.legend, self.overwrite)

    def _to_fetch(self, shard: Shard, statuses: Statuses) -> Shard:
        entries = list(map(statuses.recall, shard.entries))
        return Shard(entries, partial(_fetch_new, shard.reader, self._admission(shard)))

    def _commit(self, ends: bool = False) -> None:
        before = self.contents
        added = [
            Member(shard, self.origin, [], split, before.n_batches)
            for one in self.pending
            for shard, split in one.shards
        ]
        # A shard's name comes from its content, so one that is written again is the same one.
        rewritten = {member.shard for member in added}
        earlier = [member for member in before.members if member.shard not in rewritten]
        members = (
            without_rows(earlier, (held for one in self.pending for held in one.superseded)) + added
        )
        is_new_batch = ends and any(member.batch == before.n_batches for member in members)
        self.contents = msgspec.structs.replace(
            before,
            classes=self.classes,
            members=members,
            complete=before.complete or ends,
            n_batches=before.n_batches + is_new_batch,
            category_ids=self.dataset.category_ids | before.category_ids,
        )
        self.pending = []
        self.target.commit(self.contents)

    def _settle_classes(self) -> tuple[tuple[str, ...] | None, Legend | None]:
        """Return the store's classes from now on, and the legend of the new masks, if they have classes.

        The store's masks stay as they are, so no value may change its meaning.
        """
        old = self.contents.classes or ()
        new = self.dataset.classes or ()
        classes = unite_names(old, new)
        legend = read_legend(self.dataset, self.session).within(classes) if new else None
        if not self.contents.members:
            return classes or None, legend
        stored = self.target.list(
            msgspec.structs.replace(self.contents, complete=True)
        ).with_masks()
        masked = self.dataset.with_masks()
        if new and not old and not all(self.dataset.find(entry.name) for entry in stored):
            raise self._refusal("has a list of classes, and the masks in the store have none")
        if old and not new and not all(stored.find(entry.name) for entry in masked):
            raise self._refusal(
                "has masks with no classes.txt, and the store has a list of classes"
            )
        if len(old) == 2 < len(classes) and read_legend(stored, self.session).white is not None:
            raise self._refusal(
                "has more classes, and in the store's masks white is the second of two"
            )
        return classes or None, legend

    def _refusal(self, cause: str) -> LabelError:
        return LabelError(
            f"{self.dataset.url} {cause}. Give it another store than {self.target.url}."
        )


def _fetch_new(
    fetch: Reader, admission: Admission, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Download what the store lacks. An image that it has is read back only if its row's labels have changed."""
    fetched = fetch([entry for entry in entries if entry.name not in admission.held], parts)
    for entry in entries:
        labels = str(entry.labels).encode()
        if not (old := admission.held.get(entry.name)):
            yield next(fetched)
        elif digest(labels) == old.digests.get("labels"):
            yield Record(entry.name, {}, {})
        else:
            record = admission.stored(old)
            yield record._replace(parts=record.parts | {"labels": labels})


def _append(admission: Admission, done: list[Done[Admitted]]) -> _Added:
    n_kept = sum(one.value.keeps_more for one in done)
    new = [Record(one.name, one.value.parts, {}) for one in done if one.value.parts]
    new.sort(key=lambda record: admission.split_of(record.name) or "")
    runs = groupby(new, lambda record: admission.split_of(record.name))
    shards = [(str(write_member(admission.store.shards, list(run))), split) for split, run in runs]
    superseded = [admission.held[record.name] for record in new if record.name in admission.held]
    return _Added(shards, superseded, len(done) - len(new), n_kept)
