"""`status.csv`: what became of each row of a list of URLs.

It also tells a second run what not to ask for again.
"""

from collections.abc import Iterator

from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.download import is_lasting
from segdask.formats.layouts.url_list import listed_rows, name_of
from segdask.formats.text import format_table, read_table
from segdask.pipelines.outputs.run_record import RunRecord
from segdask.store.disk_map import text_map

_FILE = "status.csv"
_COLUMNS = ("row", "url", "image", "status", "cause")


class Statuses:
    def __init__(self, run_record: RunRecord, dataset: Dataset) -> None:
        run_record.require_writable(_FILE)
        self.run_record = run_record
        self.dataset = dataset
        self.lasting_causes = text_map(_lasting_failures(f"{run_record.url}/{_FILE}"))

    def recall(self, entry: Entry) -> Entry:
        """Return the entry, marked with the cause if it failed for good in the last run."""
        return entry._replace(error=self.lasting_causes.get(entry.name))

    def write(self, summary: Summary) -> None:
        self.run_record.write(_FILE, format_table(_COLUMNS, self._rows(summary)))

    def _rows(self, summary: Summary) -> Iterator[tuple[object, ...]]:
        causes = text_map((failure.image, failure.cause) for failure in summary.failures())
        for row, url in listed_rows(self.dataset):
            name = name_of(url)
            cause = causes.get(name)
            yield row, url, name, _status(cause), cause


def _lasting_failures(url: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the cause of each image that the table has as failed for good."""
    if files.exists(url):
        for _, row in read_table(url, _COLUMNS):
            if row["status"] == "failed":
                yield row["image"], row["cause"]


def _status(cause: str | None) -> str:
    if cause is None:
        return "stored"
    if is_lasting(cause):
        return "failed"
    # Any other cause starts with its status.
    return cause.partition(":")[0]
