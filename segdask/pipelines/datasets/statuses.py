"""`status.csv`: what became of each row of a list of URLs. It also tells a second run what not to ask for again."""

from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry
from segdask.formats.download import is_lasting
from segdask.formats.layouts.url_list import listed_rows, name_of
from segdask.formats.text import format_table, read_table
from segdask.pipelines.outputs.run_record import RunRecord

_FILE = "status.csv"
_COLUMNS = ("row", "url", "image", "status", "cause")


class Statuses:
    def __init__(self, notes: RunRecord, dataset: Dataset) -> None:
        notes.require_writable(_FILE)
        self.notes, self.dataset, self.index = notes, dataset, dataset.index
        self.index.execute("CREATE TABLE causes (name PRIMARY KEY, cause) WITHOUT ROWID")
        if files.exists(url := f"{notes.url}/{_FILE}"):
            lasting = (
                (row["image"], row["cause"])
                for _, row in read_table(url, _COLUMNS)
                if row["status"] == "failed"
            )
            self.index.executemany("INSERT OR IGNORE INTO causes VALUES (?, ?)", lasting)

    def recall(self, entry: Entry) -> Entry:
        """Return the entry, marked with the cause if it failed for good in the last run."""
        return entry._replace(error=self._cause(entry.name))

    def write(self, summary: Summary) -> None:
        self.index.execute("DELETE FROM causes")
        self.index.executemany(
            "INSERT INTO causes VALUES (?, ?)", ((f.image, f.cause) for f in summary.failures())
        )
        self.notes.write(
            _FILE, format_table(_COLUMNS, (self._status(*row) for row in listed_rows(self.dataset)))
        )

    def _cause(self, name: str) -> str | None:
        return next(
            (
                cause
                for (cause,) in self.index.execute(
                    "SELECT cause FROM causes WHERE name = ?", (name,)
                )
            ),
            None,
        )

    def _status(self, row: int, url: str) -> tuple[object, ...]:
        cause = self._cause(name := name_of(url))
        status = (
            "stored"
            if cause is None
            else "failed"
            if is_lasting(cause)
            else cause.partition(":")[0]
        )
        return row, url, name, status, cause
