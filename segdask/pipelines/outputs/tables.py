"""The tables beside masks. A result carries its rows in a part, which the manifest keeps."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from segdask.formats.dataset import Record, to_bytes, to_text
from segdask.formats.images import SUFFIXES
from segdask.formats.text import format_table
from segdask.pipelines.outputs.manifest import Line


class Table(NamedTuple):
    part: str  # JSON: the rows less their first cell, or else one number
    header: tuple[str, ...]
    ranked: bool = (
        False  # by its one number, the least first; images are then named as their masks are
    )

    def format(self, lines: Iterable[Line]) -> bytes:
        spill = sqlite3.connect("")
        spill.execute("CREATE TABLE rows (image, rank, data)")
        spill.executemany(
            "INSERT INTO rows VALUES (?, ?, ?)",
            (self._row(x) for x in lines if self.part in x.facts),
        )

        def rows() -> Iterator[list[Any]]:
            for image, data in spill.execute("SELECT image, data FROM rows ORDER BY rank, image"):
                value = json.loads(data)
                yield from (
                    [to_text(image), *cells] for cells in ([[value]] if self.ranked else value)
                )

        return format_table(self.header, rows())

    def _row(self, line: Line) -> tuple[bytes, float, str]:
        data = line.facts[self.part]
        return (
            (to_bytes(line.name), float(data), data)
            if self.ranked
            else (to_bytes(line.file), 0, data)
        )


TABLES = {
    "confidence": Table("mean_confidence", ("image", "confidence"), ranked=True),
    "detections": Table("found", ("image", "label", "x0", "y0", "x1", "y1", "score")),
    "tags": Table("tags", ("image", "tags", "scores", "status")),
}


def file_suffix(record: Record) -> str | None:
    """Return the suffix of an image's file, if it was read from a file of its own name."""
    file = record.origins.get("image", "").rpartition("/")[2]
    stem, _, suffix = file.rpartition(".")
    return (
        suffix
        if record.name.rpartition("/")[2] in (stem, file) and suffix.lower() in SUFFIXES
        else None
    )


def file_name(record: Record) -> str:
    """Return an image's name with its suffix, if its name lacks one that its file has."""
    suffix = file_suffix(record)
    has_it = record.origins.get("image", "").rpartition("/")[2] == record.name.rpartition("/")[2]
    return record.name if has_it or not suffix else f"{record.name}.{suffix}"
