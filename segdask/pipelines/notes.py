"""The small files beside a job's results, and the record of which of them are ours to replace."""

import json
from typing import Any

import msgspec

from segdask.core.digests import digest
from segdask.core.errors import DamageError, SegdaskError
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Failure
from segdask.formats import files
from segdask.formats.folder import RECORD
from segdask.formats.text import format_table


class Run(msgspec.Struct):
    """A job that wrote results."""

    kind: str
    source: str
    keys: list[str]  # of its stages
    classes: tuple[str, ...] | None = None
    tables: tuple[str, ...] = ()  # that it writes beside its results
    details: dict[str, Any] = {}  # for the report
    finished: bool = False
    n_done: int = 0
    n_reused: int = 0
    n_failed: int = 0
    failures: list[Failure] = []  # the first few; failed.csv has all
    seconds: dict[str, float] = {}


class Evaluation(msgspec.Struct):
    truth: str
    classes: tuple[str, ...]
    matrix: list[list[int]]
    worst: list[tuple[float, str]]  # accuracy and name
    true_classes: list[int]  # for each value in the true masks, its class, or -1
    predicted_classes: list[int]
    n_missing: int
    measures: dict[str, float | None] = {}  # besides those of the matrix


class Notes(msgspec.Struct):
    url: str = ""
    runs: dict[str, Run] = {}  # the last of each kind, the latest last
    evaluation: Evaluation | None = None
    written: dict[str, list[str]] = {}  # digests of what we wrote under each file name

    @classmethod
    def read(cls, url: str) -> "Notes":
        try:
            notes = msgspec.convert(json.loads(files.read_if_present(f"{url}/{RECORD}") or b"{}"), cls)
        except (ValueError, msgspec.ValidationError):
            raise DamageError(f"{url}/{RECORD} is damaged. Choose another output folder, or empty this one.") from None
        notes.url = url
        return notes

    def save(self) -> None:
        table = msgspec.to_builtins(self)
        del table["url"]
        files.write(f"{self.url}/{RECORD}", json.dumps(table).encode(), durable=True)

    def owns(self, name: str) -> bool:
        """Tell whether a file is absent, or as we wrote it."""
        data = files.read_if_present(f"{self.url}/{name}")
        return data is None or digest(data) in self.written.get(name, ())

    def require_writable(self, name: str) -> None:
        if not self.owns(name):
            raise not_ours(f"{self.url}/{name}")

    def write(self, name: str, data: bytes) -> None:
        if files.read_if_present(f"{self.url}/{name}") == data:
            return
        self.require_writable(name)
        self.written[name] = [*self.written.get(name, ())[-1:], digest(data)]  # either may be there after a kill
        self.save()
        files.write(f"{self.url}/{name}", data)

    def remove(self, name: str) -> None:
        if self.owns(name):
            files.remove(f"{self.url}/{name}")

    def list_failures(self, summary: Summary) -> None:
        if summary.n_failed:
            self.write("failed.csv", failure_table(summary))
        else:
            self.remove("failed.csv")


def failure_table(summary: Summary) -> bytes:
    return format_table(Failure._fields, summary.failures())


def not_ours(url: str) -> SegdaskError:
    return SegdaskError(f"{url} was not written by segdask, or has been edited, so it is kept. Choose another output.")
