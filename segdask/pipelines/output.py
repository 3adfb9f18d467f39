"""Where results go: a folder of PNG files, or a store.

In a folder we replace and delete only what we wrote ourselves, which a stamp in each file tells.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, product
from typing import Any

from segdask.core.digests import digest_of
from segdask.core.errors import SegdaskError, UsageError
from segdask.core.stopwatch import timed
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, Shard
from segdask.formats.detections import read_detections, read_mined_tags
from segdask.formats.folder import list_results, read_files
from segdask.formats.masks import is_ours
from segdask.formats.scans import is_our_cloud
from segdask.formats.text import read_classes
from segdask.pipelines.notes import Notes, Run, not_ours
from segdask.pipelines.tables import TABLES, Row, Spill, rows_of
from segdask.store.collection import Contents, Member, Store
from segdask.store.shards import write_shard

_N_MINED = 500  # queries whose neighbours and training sets are noted for the report
_BESIDE_MASKS = ("confidence", "instances", "voters", "workings")
_FOLDERS = {
    "masks": {"mask": "masks", "cloud": "clouds"} | {p: p for p in _BESIDE_MASKS},
    "regions": {"regions": "regions"},
}  # by part


@dataclass
class Output:
    url: str
    kind: str

    def writer(self) -> Callable[[list[Record]], Any]:
        """Return the function with which a task writes its shard's results."""
        return partial(_write, self._writer())

    def begin(self, run: Run, dataset: Dataset) -> None:
        """Refuse if anything of the user's is in the way; else clear what is stale, and note the run as begun."""
        self.notes = Notes.read(self.url)
        for name in ("failed", *run.tables):
            self.notes.require_writable(f"{name}.csv")
        self._prepare(run, dataset, self.notes.runs.pop(self.kind, None))
        for stale in ("report.html", *(f"{name}.csv" for name in TABLES if self.kind == "masks")):
            self.notes.remove(stale)
        self.notes.runs[self.kind], self.notes.evaluation = run, None
        self.notes.save()

    def finish(self, written: Iterable[Any], run: Run, summary: Summary) -> None:
        """Wait for the tasks, whose writers' values are `written`, and note the run as finished."""
        spill = Spill()

        def noted() -> Iterator[Any]:
            for value, rows in written:
                spill.add(rows)
                yield value

        self._commit(noted(), run)
        for image, notice in spill.drawn("notice", 20).items():
            logging.getLogger("segdask").warning(f"{image}: {notice}.")
        if mined := spill.drawn("mined", _N_MINED):
            run.details = run.details | {"mined": mined}
        for name in run.tables:
            self.notes.write(f"{name}.csv", spill.format(name))
        self.notes.list_failures(summary)
        run.n_done, run.n_reused, run.n_failed = summary.n_done, summary.n_reused, summary.n_failed
        run.failures, run.seconds, run.finished = (list(islice(summary.failures(), 200)), dict(summary.seconds), True)
        self.notes.save()

    def _writer(self) -> Callable[[list[Record]], Any]:
        raise NotImplementedError

    def _prepare(self, run: Run, dataset: Dataset, previous: Run | None) -> None:
        raise NotImplementedError

    def _commit(self, written: Iterable[Any], run: Run) -> None:
        raise NotImplementedError


class FolderOutput(Output):
    def _writer(self) -> Callable[[list[Record]], Any]:
        return partial(_write_files, self.url, _FOLDERS[self.kind])

    def _prepare(self, run: Run, dataset: Dataset, previous: Run | None) -> None:
        # The user's own list may stay if it says the same, as where the output is the dataset's folder.
        self.keep_classes, classes = not run.classes or not self.notes.owns("classes.txt"), f"{self.url}/classes.txt"
        if run.classes and self.keep_classes and read_classes(classes) != run.classes:
            raise not_ours(classes)
        ours = []
        for folder in (f"{self.url}/{name}" for name in _FOLDERS[self.kind].values()):
            if files.lies_within(dataset.url, folder):
                raise SegdaskError(
                    f"{folder} holds the source images, and results would go there. Choose another output."
                )
            ours.append(
                Dataset(folder, dataset.reader).add(self._own_files(folder, dataset, trusted=previous is not None))
            )
        resuming = previous and (previous.source, previous.keys) == (run.source, run.keys)
        for earlier in ours:
            for entry in earlier:
                if not (resuming and dataset.find(entry.name)):
                    files.remove(f"{earlier.url}/{entry.name}{_suffix(earlier.url)}")

    def _own_files(self, folder: str, dataset: Dataset, trusted: bool) -> Iterator[Entry]:
        """Yield our earlier results. Without our record here, even stamped files were put here by the user."""
        for path in _every_file(folder):
            if path.endswith(files.PARTIAL):
                files.remove(f"{folder}/{path}")
            elif not path.lower().endswith(_suffix(folder)):
                continue
            elif trusted and _is_ours(files.read(f"{folder}/{path}")):
                yield Entry(path[:-4], 0, None, None)
            elif dataset.find(path[:-4]):
                raise not_ours(f"{folder}/{path}")

    def _commit(self, written: Iterable[Any], run: Run) -> None:
        if run.classes and not self.keep_classes:
            self.notes.write("classes.txt", "".join(f"{name}\n" for name in run.classes).encode())
        for _ in written:
            continue


class StoreOutput(Output):
    def _writer(self) -> Callable[[list[Record]], Any]:
        return partial(write_member, Store(self.url).shards)

    def _prepare(self, run: Run, dataset: Dataset, previous: Run | None) -> None:
        Store(self.url).begin(self.kind)
        Store(self.url).commit(Contents(self.kind, complete=False))

    def _commit(self, written: Iterable[Any], run: Run) -> None:
        store = Store(self.url)
        members = [Member(shard, digest_of(run.source)) for shard in written if shard]
        store.commit(Contents(self.kind, run.classes, members))
        current = {member.shard for member in members}
        for item in list(files.listing(store.shards)):
            if item.is_folder and item.name not in current and re.fullmatch("[0-9a-f]{24}", item.name):
                files.remove_tree(f"{store.shards}/{item.name}")


def open_output(url: str, kind: str) -> Output:
    if kind == "images":
        raise UsageError("These are the images themselves: `segdask.ingest` puts them in a store.")
    if files.exists(url) and not files.is_folder(url):
        raise SegdaskError(f"{url} is a file, and the output must be a folder.")
    if url.lower().endswith(".zarr"):
        return StoreOutput(url, kind)
    if kind not in _FOLDERS:
        raise UsageError(f"The results of `map` go in a store: give a path that ends in .zarr, not {url}.")
    return FolderOutput(url, kind)


def list_output(url: str, kind: str) -> Dataset:
    """List results, ours or another tool's, with their classes if those are known."""
    if (run := Notes.read(url).runs.get(kind)) and not run.finished:
        raise SegdaskError(f"{url}: the run that writes it is unfinished. Run that command again, and it will resume.")
    if contents := Store(url).contents():
        return Store(url).list(contents)
    if not files.is_folder(f"{url}/{kind}"):
        raise SegdaskError(f"{url}: there is no folder {kind}/ in it, so it holds no such results.")
    classes = read_classes(f"{url}/classes.txt") if kind == "masks" and files.exists(f"{url}/classes.txt") else None
    results = replace(list_results(f"{url}/{kind}"), classes=classes, reader=partial(_read_results, url))
    if kind == "masks" and files.exists(f"{url}/detections.csv"):
        return read_detections(results, f"{url}/detections.csv")
    mined = run and "tags" in run.tables and files.exists(f"{url}/tags.csv")
    return read_mined_tags(results, f"{url}/tags.csv") if mined else results


def _read_results(out: str, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Read each result as the part "mask", and those in the folders beside it as the parts that they are in a store."""
    for record in read_files(entries, parts):
        beside = {
            part: files.read_if_present(f"{out}/{part}/{record.name}.png") for part in _BESIDE_MASKS if part in parts
        }
        yield record._replace(parts=record.parts | {part: data for part, data in beside.items() if data})


class Counterparts:
    """The results that belong to the images of one shard, read when the first is asked for."""

    def __init__(self, results: Dataset, shard: Shard, parts: tuple[str, ...] = ("mask", "regions")) -> None:
        self.shard, self.parts = results.select(entry.name for entry in shard.entries), parts

    @cached_property
    def _by_name(self) -> dict[str, Record]:
        return {record.name: record for record in self.shard.read(*self.parts)}

    def get(self, name: str) -> Record | None:
        return self._by_name.get(name)


def write_member(folder: str, records: list[Record]) -> str | None:
    """Write the records that did not fail as a shard of a store, and return its name."""
    done = [record for record in records if record.error is None]
    return write_shard(folder, done, durable=True).url.rpartition("/")[2] if done else None


def _write(writer: Callable[[list[Record]], Any], records: list[Record]) -> tuple[Any, list[Row]]:
    return writer(records), rows_of(records)


def _write_files(out: str, folders: dict[str, str], records: list[Record]) -> None:
    with timed("write"):
        present = {folder for folder in folders.values() if files.is_folder(f"{out}/{folder}")}
        for record, (part, folder) in product(records, folders.items()):
            if ".." in record.name.replace("\\", "/").split("/"):  # a store's names may be anyone's text
                raise SegdaskError(f"The image name {record.name!r} would lead out of {out}.")
            url, new = (
                f"{out}/{folder}/{record.name}{_suffix(folder)}",
                None if record.error else record.parts.get(part),
            )
            if not new and folder not in present:
                continue
            if (old := files.read_if_present(url)) == new:
                continue
            if old and not _is_ours(old):
                raise not_ours(url)
            files.write(url, new) if new else files.remove(url)


def _suffix(folder: str) -> str:
    return ".ply" if folder.endswith("clouds") else ".png"


def _is_ours(data: bytes) -> bool:
    return is_ours(data) or is_our_cloud(data)


def _every_file(folder: str, prefix: str = "") -> Iterator[str]:
    for item in files.listing(f"{folder}/{prefix}".removesuffix("/")):
        yield from _every_file(folder, f"{prefix}{item.name}/") if item.is_folder else [prefix + item.name]
