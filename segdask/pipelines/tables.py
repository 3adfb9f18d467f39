"""The tables beside masks. A record carries its rows in a part, and they spill to disk until the end."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from segdask.formats.dataset import Record, lot, to_bytes, to_text
from segdask.formats.images import SUFFIXES
from segdask.formats.text import format_table


class Table(NamedTuple):
    part: str  # JSON: the rows less their first cell, or else one number
    header: tuple[str, ...]
    ranked: bool = False  # by its one number, the least first; images are then named as their masks are


TABLES = {
    "confidence": Table("mean_confidence", ("image", "confidence"), ranked=True),
    "detections": Table("found", ("image", "label", "x0", "y0", "x1", "y1", "score")),
    "tags": Table("tags", ("image", "tags", "scores", "status")),
}
Row = tuple[str, bytes, float, str]


def rows_of(records: Iterable[Record]) -> list[Row]:
    """Return what a task tells the client of its records."""
    rows: list[Row] = []
    for record in records:
        if "notice" in record.parts:
            rows.append(("notice", to_bytes(record.name), 0, json.dumps(record.parts["notice"].decode())))
        if "mined" in record.parts:
            rows.append(("mined", to_bytes(record.name), lot(to_bytes(record.name)), record.parts["mined"].decode()))
        for name, table in TABLES.items():
            if (data := record.parts.get(table.part)) is not None:
                image = record.name if table.ranked else file_name(record)
                rows.append((name, to_bytes(image), float(data) if table.ranked else 0, data.decode()))
    return rows


def file_name(record: Record) -> str:
    """Return an image's name with its suffix, if it was read from a file that has one."""
    stem, _, suffix = record.origins.get("image", "").rpartition(".")
    return f"{record.name}.{suffix}" if stem.endswith(record.name) and suffix.lower() in SUFFIXES else record.name


class Spill:
    def __init__(self) -> None:
        self.rows = sqlite3.connect("")
        self.rows.execute("CREATE TABLE rows (kind, image, rank, data)")

    def add(self, rows: list[Row]) -> None:
        self.rows.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)

    def drawn(self, name: str, count: int) -> dict[str, Any]:
        """Return the first images' values of one kind."""
        rows = self.rows.execute(
            "SELECT image, data FROM rows WHERE kind = ? ORDER BY rank, image LIMIT ?", (name, count)
        )
        return {to_text(image): json.loads(data) for image, data in rows}

    def format(self, name: str) -> bytes:
        def rows() -> Iterator[list[Any]]:
            query = "SELECT image, data FROM rows WHERE kind = ? ORDER BY rank, image"
            for image, data in self.rows.execute(query, (name,)):
                value = json.loads(data)
                yield from ([to_text(image), *cells] for cells in ([[value]] if TABLES[name].ranked else value))

        return format_table(TABLES[name].header, rows())
