"""The tables beside masks. A result carries its rows in a part, which the manifest keeps."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from segdask.formats.dataset import Record
from segdask.formats.images import SUFFIXES
from segdask.formats.text import format_table
from segdask.pipelines.outputs.manifest import Line
from segdask.store.disk_map import text_map


class Table(NamedTuple):
    # This part has, as JSON, an image's rows less their first cell; or, if ranked, one number.
    part: str
    header: tuple[str, ...]
    # A ranked table has the least number first, and names its images as their masks are named.
    # Any other is sorted by image, and names them as their files are named.
    ranked: bool = False

    def format(self, lines: Iterable[Line]) -> bytes:
        """Return the CSV file of these results."""
        present = (line for line in lines if self.part in line.facts)
        rows = self._ranked_rows(present) if self.ranked else self._rows_by_file(present)
        return format_table(self.header, rows)

    def _ranked_rows(self, lines: Iterable[Line]) -> Iterator[list[object]]:
        numbers = text_map((line.name, line.facts[self.part]) for line in lines)
        for name, number in numbers.all_items(rank=float):
            yield [name, json.loads(number)]

    def _rows_by_file(self, lines: Iterable[Line]) -> Iterator[list[object]]:
        parts = text_map((line.file, line.facts[self.part]) for line in lines)
        for file, rows in parts.all_items():
            for cells in json.loads(rows):
                yield [file, *cells]


TABLES = {
    "confidence": Table("mean_confidence", ("image", "confidence"), ranked=True),
    "detections": Table("found", ("image", "label", "x0", "y0", "x1", "y1", "score")),
    "tags": Table("tags", ("image", "tags", "scores", "status")),
}


def file_suffix(record: Record) -> str | None:
    """Return the suffix of an image's file, if it was read from a file of its own name."""
    file = _last_step(record.origins.get("image", ""))
    stem, _, suffix = file.rpartition(".")
    is_own_file = _last_step(record.name) in (stem, file)
    return suffix if is_own_file and suffix.lower() in SUFFIXES else None


def file_name(record: Record) -> str:
    """Return an image's name with its suffix, if its name lacks one that its file has."""
    suffix = file_suffix(record)
    has_suffix = _last_step(record.origins.get("image", "")) == _last_step(record.name)
    return f"{record.name}.{suffix}" if suffix and not has_suffix else record.name


def _last_step(path: str) -> str:
    return path.rpartition("/")[2]
