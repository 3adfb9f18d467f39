"""The small files beside a job's results, and the record of which of them are ours to replace."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from segdask.core.digests import digest
from segdask.core.errors import DamageError, SegdaskError
from segdask.dataflow.summary import Failure, Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.labels.legend import Legend
from segdask.formats.layouts.walking import RECORD
from segdask.formats.text import format_table, read_table


class Run(msgspec.Struct):
    """The job that last wrote results of one kind."""

    kind: str
    source: str
    # This is a digest of what made the results. It is empty while they are replacing another's.
    model: str = ""
    classes: tuple[str, ...] | None = None
    tables: tuple[str, ...] = ()  # that lie beside the results
    details: dict[str, Any] = {}  # for the report
    background: str | None = None  # the class that is no object, if it has another name
    sources: list[str] = []  # of all the jobs that have added results; the manifest indexes them
    generation: int = 0  # of the manifest's files that it writes
    finished: bool = False
    n_done: int = 0
    n_reused: int = 0
    n_failed: int = 0
    failures: list[Failure] = []  # the first few; failed.csv has all
    seconds: dict[str, float] = {}


class Evaluation(msgspec.Struct):
    """What `evaluate` last found, for the report."""

    truth: str
    counts: list[tuple[int, int, int]]  # a true class, a predicted one, and the number of pixels
    worst: list[tuple[float, str]]  # the accuracy and the name of a result
    true_legend: Legend
    predicted_legend: Legend
    # These are what an image's name starts with: in the truth, and among the results.
    folders: tuple[str, str]
    n_missing: int
    measures: dict[str, float | None] = {}  # besides those of the counts


class RunRecord(msgspec.Struct):
    """The file `.segdask/run.json` of a folder or a store."""

    url: str = ""
    runs: dict[str, Run] = {}  # the last of each kind, the latest last
    scored: Evaluation | None = None
    written: dict[str, list[str]] = {}  # digests of what we wrote under each file name

    @classmethod
    def read(cls, url: str) -> "RunRecord":
        """Return a folder's run record, or an empty one if it has none."""
        try:
            table = json.loads(files.read_if_present(f"{url}/{RECORD}") or b"{}")
            record = msgspec.convert(table, cls, str_keys=True)
        except (ValueError, msgspec.ValidationError):
            raise DamageError(
                f"{url}/{RECORD} is damaged. Choose another output folder, or empty this one."
            ) from None
        record._follow_move(url)
        return record

    def _follow_move(self, url: str) -> None:
        """If this folder has moved, the sources that it names may have moved with it."""
        moved = partial(files.after_move, old_place=self.url, new_place=url)
        for run in self.runs.values():
            run.source = moved(run.source)
            run.sources = list(map(moved, run.sources)) or [run.source]
            if "collection" in run.details:
                run.details["collection"] = moved(run.details["collection"])
        if self.scored:
            self.scored.truth = moved(self.scored.truth)
        self.url = url

    def save(self) -> None:
        data = json.dumps(msgspec.to_builtins(self)).encode()
        files.write(f"{self.url}/{RECORD}", data, durable=True)

    def owns(self, name: str) -> bool:
        """Tell whether a file is absent, or as we wrote it."""
        data = files.read_if_present(f"{self.url}/{name}")
        return data is None or digest(data) in self.written.get(name, ())

    def require_writable(self, name: str) -> None:
        if not self.owns(name):
            raise not_ours(f"{self.url}/{name}")

    def write(self, name: str, data: bytes) -> None:
        """Write a file, and record it as ours. Refuse if the user's own is in its place."""
        if files.read_if_present(f"{self.url}/{name}") == data:
            return
        self.require_writable(name)
        # After a kill, either the last version or this one may be there.
        last = self.written.get(name, [])[-1:]
        self.written[name] = [*last, digest(data)]
        self.save()
        files.write(f"{self.url}/{name}", data)

    def remove(self, name: str) -> None:
        """Remove a file, unless it is the user's."""
        if self.owns(name):
            files.remove(f"{self.url}/{name}")

    def earlier_failures(self, dataset: Dataset) -> list[Failure]:
        """Return the failures of other files than this dataset's, if those are still there."""
        url = f"{self.url}/failed.csv"
        if not files.exists(url):
            return []
        standing = []
        for _, row in read_table(url, Failure._fields):
            failure = Failure(row["image"], row["file"], row["cause"])
            is_file = bool(failure.file) and not failure.file.startswith("http")
            if is_file and not dataset.find(failure.image) and files.exists(failure.file):
                standing.append(failure)
        return standing

    def list_failures(self, summary: Summary, earlier: Iterable[Failure] = ()) -> None:
        """Write `failed.csv`. `earlier` are the failures of other runs that still stand."""
        standing = [*earlier, *summary.failures()]
        if standing:
            self.write("failed.csv", format_table(Failure._fields, dict.fromkeys(standing)))
        else:
            self.remove("failed.csv")


def failure_table(summary: Summary) -> bytes:
    return format_table(Failure._fields, summary.failures())


def not_ours(url: str) -> SegdaskError:
    return SegdaskError(
        f"{url} was not written by segdask, or has been edited, so it is kept. "
        "Move it, or choose another output."
    )
