"""Ingest: copy images and their labels, still encoded, into a store.

Unless it is told to overwrite, it only adds.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec

from segdask.core.digests import digest, digest_of
from segdask.core.errors import LabelError, SegdaskError
from segdask.core.names import unite_names
from segdask.dataflow.job import Done, ForEachShard, Job, Task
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
from segdask.store.user_store import Held, Holdings, Member, Store, earlier_members, write_member

_PARTS = ("image", "labels", "mask", "instances", "objects", *scans.PARTS)

# These three are chosen by hand.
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
    **changes: object,
) -> Summary:
    """Add a source's images and labels to a store.

    Parameters
    ----------
    source : collection, a table of URLs, or whatever `segdask.open` takes
        A CSV or Parquet table with a column `url` is downloaded.
    store : path or URL
        A store of images, or a new or empty folder.
    config : name or path, optional
        Only its settings `download` are used.
    split : str, optional
        One of a dataset's splits. By default all are added, and kept apart.
    overwrite : bool
        Replace an image or a label that the store has under the same name. Otherwise that stays,
        and the new one fails.
    **changes
        Settings, as in `download={...}`.

    Returns
    -------
    Summary
        The images that failed are also listed in the store's `failed.csv`.

    Examples
    --------
    >>> segdask.ingest("scenes/test", "all.zarr")
    6 images done, 0 failed

    A second call adds to the store. Its masks are renumbered to the store's classes:

    >>> images = {"dusk": np.zeros((4, 6, 3), np.uint8)}
    >>> data = segdask.open(images, masks=[np.zeros((4, 6), np.uint8)], classes=["tree"])
    >>> segdask.ingest(data, "all.zarr")
    1 image done, 0 failed
    >>> len(segdask.open("all.zarr"))
    7
    """
    images = collection.dataset_of(source, split)
    target = Store(files.absolute(store))
    if files.lies_within(images.url, target.url) and files.is_folder(images.url):
        raise SegdaskError(
            f"{target.url} is, or holds, the source. Choose another place for the store."
        )
    is_whole_location = isinstance(images.source, Location) and images.split is None
    fetching = is_whole_location and is_url_list(images.url)
    target.contents_for("images")  # which refuses any other place, before a long listing
    with current_session() as session:
        download = make_config(config, changes).download
        dataset = list_urls(images.url, download) if fetching else images.listing(annotated=True)
        with locked(target.url):
            run_record = RunRecord.read(target.url)
            run_record.require_writable("failed.csv")
            statuses = Statuses(run_record, dataset) if fetching else None
            session.workers_for(len(dataset), written=[target.url])
            summary = _Appender(session, target, dataset, overwrite).run(statuses)
            if statuses:
                statuses.write(summary)
            run_record.list_failures(summary, run_record.earlier_failures(dataset))
    summary.conclude()
    return summary


class _Added(NamedTuple):
    """What a task tells the client."""

    shards: list[tuple[str, str | None]]  # each with its split
    superseded: list[Held]
    n_known: int  # images of which the store had everything
    n_kept: int  # images that keep a label that the source no longer has


class _Appender:
    """Runs the tasks, and lists their shards in the store.

    It does so every few seconds, so that a run that is killed need not fetch them again.
    """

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
                f"{n_kept:,} images keep labels that the source no longer has. "
                "--overwrite removes those."
            )
        return summary

    def _run_tasks(self, statuses: Statuses | None, summary: Summary) -> Iterator[_Added]:
        # Of a list of URLs, the workers need to see only the web.
        dataset = replace(self.dataset, url="<list of URLs>") if statuses else self.dataset
        size = _URL_SHARD_SIZE if statuses else _SHARD_SIZE
        splits: list[str | None] = list(dataset.splits())
        subsets = [dataset.in_splits(split) for split in splits or [None]]
        step = ForEachShard(self._admission)
        jobs = [Job("ingest", subset, _PARTS, step, shard_size=size) for subset in subsets]
        admitting = (task for job in jobs for task in job.tasks(lambda shard: list))
        tasks = (_appending(task, statuses) for task in admitting)
        return self.session.run(tasks, *jobs, summary=summary)

    def _admission(self, shard: Shard) -> Admission:
        held = self.holdings.of(shard.names)
        return Admission(self.target, held, shard.entries[0].split, self.legend, self.overwrite)

    def _commit(self, ends: bool = False) -> None:
        """List the pending shards. If this `ends` the run, the store is complete."""
        before = self.contents
        added = []
        superseded = []
        for one in self.pending:
            superseded += one.superseded
            for shard, split in one.shards:
                added.append(Member(shard, self.origin, split=split, batch=before.n_batches))
        members = earlier_members(before.members, added, superseded) + added
        n_batches = before.n_batches
        if ends and any(member.batch == before.n_batches for member in members):
            n_batches += 1
        self.contents = msgspec.structs.replace(
            before,
            classes=self.classes,
            members=members,
            complete=before.complete or ends,
            n_batches=n_batches,
            category_ids=self.dataset.category_ids | before.category_ids,
        )
        self.pending = []
        self.target.commit(self.contents)

    def _settle_classes(self) -> tuple[tuple[str, ...] | None, Legend | None]:
        """Return the store's classes from now on, and the new masks' legend if they have one."""
        old = self.contents.classes or ()
        new = self.dataset.classes or ()
        classes = unite_names(old, new)
        legend = read_legend(self.dataset, self.session).within(classes) if new else None
        if self.contents.members:
            self._require_same_meanings(old, new, classes)
        return classes or None, legend

    def _require_same_meanings(
        self, old: Sequence[str], new: Sequence[str], united: Sequence[str]
    ) -> None:
        """The store's masks stay as they are, so no value in them may change its meaning."""
        as_if_complete = msgspec.structs.replace(self.contents, complete=True)
        stored = self.target.list(as_if_complete).with_masks()
        if new and not old and not _has_all_names(self.dataset, stored):
            raise self._refusal("has a list of classes, and the masks in the store have none")
        if old and not new and not _has_all_names(stored, self.dataset.with_masks()):
            raise self._refusal(
                "has masks with no classes.txt, and the store has a list of classes"
            )
        outgrows_two = len(old) == 2 and len(united) > 2
        if outgrows_two and read_legend(stored, self.session).white is not None:
            raise self._refusal(
                "has more classes, and in the store's masks white is the second of two"
            )

    def _refusal(self, cause: str) -> LabelError:
        return LabelError(
            f"{self.dataset.url} {cause}. Give it another store than {self.target.url}."
        )


def _has_all_names(dataset: Dataset, others: Dataset) -> bool:
    return all(dataset.find(entry.name) for entry in others)


def _appending(
    task: Task[Admitted, list[Done[Admitted]]], statuses: Statuses | None
) -> Task[Admitted, _Added]:
    """Return a task that also writes what it admits, and of URLs fetches only what is new."""
    admission = task.step
    assert isinstance(admission, Admission)
    shard = task.shard
    if statuses:
        entries = list(map(statuses.recall, shard.entries))
        shard = Shard(entries, partial(_fetch_new, shard.reader, admission))
    return Task(shard, task.parts, admission, partial(_append, admission))


def _fetch_new(
    fetch: Reader, admission: Admission, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Download what the store lacks. What it has is read back only if its labels have changed."""
    fetched = fetch([entry for entry in entries if entry.name not in admission.held], parts)
    for entry in entries:
        labels = str(entry.labels).encode()
        old = admission.held.get(entry.name)
        if not old:
            yield next(fetched)
        elif digest(labels) == old.digests.get("labels"):
            yield Record(entry.name, {}, {})
        else:
            yield admission.stored(old).with_parts({"labels": labels})


def _append(admission: Admission, done: list[Done[Admitted]]) -> _Added:
    """Write what has been admitted, in a shard for each split."""
    new = [Record(one.name, one.value.parts, {}) for one in done if one.value.parts]
    new.sort(key=lambda record: admission.split_of(record.name) or "")
    shards = []
    for split, records in groupby(new, lambda record: admission.split_of(record.name)):
        shard = write_member(admission.store.shards, list(records))
        shards.append((str(shard), split))
    superseded = [admission.held[record.name] for record in new if record.name in admission.held]
    n_kept = sum(one.value.keeps_more for one in done)
    return _Added(shards, superseded, n_known=len(done) - len(new), n_kept=n_kept)
