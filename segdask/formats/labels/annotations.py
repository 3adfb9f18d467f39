"""An image's tags and boxes, and the tables `tags.csv` and `boxes.csv` that give them."""

import json
import logging
import math
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypedDict

import msgspec

from segdask.core.errors import LabelError
from segdask.formats.dataset import Entry, Record, to_bytes, to_text
from segdask.formats.text import read_table

ABOUT_THE_IMAGE = ("caption", "more_captions", "url", "coco_id")
"""The keys of an image's labels that stay true whatever is found in the image."""

_CORNERS = ("x0", "y0", "x1", "y1")
_YES_OR_NO = {"true": True, "yes": True, "false": False, "no": False}
_MAX_ROWS_NAMED = 20  # in one warning; chosen by hand

log = logging.getLogger("segdask")

BoxRow = list[Any]
"""A box as a JSON list: its label, then x0, y0, x1, y1 in pixels, then a score if it has one."""


class ImageLabels(TypedDict, total=False):
    """The JSON in a record's part "labels"."""

    tags: list[str]
    boxes: list[BoxRow]
    ignored: list[BoxRow]  # crowds and difficult objects
    caption: str
    more_captions: list[str]
    url: str
    coco_id: int | str


class Named(NamedTuple):
    """One image's tags and boxes, with classes by their names and not yet by number."""

    tags: list[str] | None  # an empty list says that it has none
    boxes: list[BoxRow]
    ignored: list[BoxRow]  # crowds and difficult objects

    @classmethod
    def of(cls, record: Record, use: Sequence[str] = ("tags", "boxes")) -> "Named":
        labels: ImageLabels = json.loads(record.parts.get("labels", b"{}"))
        tags = labels.get("tags") if "tags" in use else None
        if "boxes" not in use:
            return cls(tags, [], [])
        return cls(tags, labels.get("boxes", []), labels.get("ignored", []))

    @property
    def names(self) -> list[str]:
        box_labels = [box[0] for box in self.boxes]
        return [*(self.tags or ()), *box_labels]

    @property
    def is_labelled(self) -> bool:
        return self.tags is not None or bool(self.boxes)


def split_tags(cell: str) -> list[str]:
    """Return the tags that are joined by bars in a table's cell."""
    return [" ".join(tag.split()) for tag in cell.split("|") if tag.strip()]


def encode_labels(fields: Mapping[str, object]) -> str | None:
    """Return an image's labels as JSON, from a row or a record of any tool.

    Tags are a list, which may be empty, or are joined by bars.
    """
    labels = {key: fields[key] for key in ABOUT_THE_IMAGE if fields.get(key)}
    captions = labels.get("caption")
    if isinstance(captions, list):
        first, *others = map(str, captions)
        labels["caption"] = first
        if others:
            labels["more_captions"] = others

    tags = _distinct_tags(fields.get("tags"))
    if tags or fields.get("tags") == []:
        labels["tags"] = tags

    for key in ("boxes", "ignored"):
        # Another tool may use the same key for something else.
        with suppress(msgspec.ValidationError):
            boxes = msgspec.convert(fields.get(key), list[tuple[str, float, float, float, float]])
            if boxes:
                labels[key] = boxes
    return json.dumps(labels, sort_keys=True) if labels else None


def _distinct_tags(value: object) -> list[str]:
    if value is None:
        return []
    cell = "|".join(map(str, value)) if isinstance(value, list) else str(value)
    return list(dict.fromkeys(split_tags(cell)))


class _Row(NamedTuple):
    line: int
    image: str
    labels: ImageLabels


class Annotations:
    """The rows of `tags.csv` and `boxes.csv`, in a database that also has the table `images`."""

    def __init__(self, index: sqlite3.Connection, tags: str | None, boxes: str | None) -> None:
        self.index = index
        self.urls = {"tags": tags, "boxes": boxes}
        index.execute("CREATE TABLE annotations (key, image, kind, line, value, used)")
        if tags:
            self._insert("tags", _tag_rows(tags))
        if boxes:
            self._insert("boxes", _box_rows(boxes))
        index.execute("CREATE INDEX annotations_by_key ON annotations (key)")
        index.execute("CREATE INDEX IF NOT EXISTS images_by_path ON images (path)")

    def attach(self, entries: Iterable[Entry], folder: str) -> Iterator[Entry]:
        """Yield the entries with their labels, then warn of the rows that name no image.

        A row may name an image with or without its suffix, in upper or lower case.
        """
        if not any(self.urls.values()):
            yield from entries
            return
        for entry in entries:
            path = str(entry.image).removeprefix(f"{folder}/")
            yield entry._replace(labels=self._take_labels(entry.name, path))
        self._report_unused_rows()

    def _insert(self, kind: str, rows: Iterable[_Row]) -> None:
        cells = (
            (spelling(image), _exact_path(image), kind, line, json.dumps(labels))
            for line, image, labels in rows
        )
        self.index.executemany("INSERT INTO annotations VALUES (?, ?, ?, ?, ?, 0)", cells)

    def _take_labels(self, name: str, path: str) -> str | None:
        """Return an image's rows, merged, as JSON, and mark them as used."""
        # A row that spells one image's path exactly is not also another's.
        query = """
            SELECT rowid, value FROM annotations
            WHERE key IN (?, ?, ?)
              AND (image = ? OR NOT EXISTS (SELECT 1 FROM images WHERE path = image))
            ORDER BY line
        """
        keys = [spelling(path), spelling(name), spelling(f"images/{path}")]
        rows = self.index.execute(query, (*keys, _exact_path(path))).fetchall()
        labels: dict[str, list[object]] = {}
        for row_id, value in rows:
            for key, more in json.loads(value).items():
                labels.setdefault(key, []).extend(more)
            self.index.execute("UPDATE annotations SET used = 1 WHERE rowid = ?", (row_id,))
        return json.dumps(labels, sort_keys=True) if labels else None

    def _report_unused_rows(self) -> None:
        query = "SELECT line, image FROM annotations WHERE NOT used AND kind = ? ORDER BY line"
        for kind, url in self.urls.items():
            if url:
                unused = self.index.execute(query, (kind,))
                places = (f"line {line} ({to_text(image)})" for line, image in unused)
                report_rows(url, "name a missing image", places)


def report_rows(url: str, fault: str, rows: Iterable[str], what: str = "rows") -> None:
    """Warn of the rows of a file that are left out, if there are any."""
    remaining = iter(rows)
    named = list(islice(remaining, _MAX_ROWS_NAMED))
    if not named:
        return
    n_unnamed = sum(1 for _ in remaining)
    examples = ", ".join(named)
    if n_unnamed:
        examples += " and more"
    log.warning(f"{url}: {len(named) + n_unnamed:,} {what} {fault}: {examples}.")


def spelling(image: str) -> bytes:
    """Return what all the ways to type one path have in common."""
    # A name from a disk need not be valid text. A table has such a name with escapes.
    escaped = image.encode(errors="backslashreplace").decode()
    return _exact_path(unicodedata.normalize("NFC", escaped).casefold())


def _exact_path(image: str) -> bytes:
    return to_bytes(image.replace("\\", "/").removeprefix("./"))


def _tag_rows(url: str) -> Iterator[_Row]:
    for line, row in read_table(url, ("image", "tags")):
        yield _Row(line, row["image"], {"tags": split_tags(row["tags"])})


def _box_rows(url: str) -> Iterator[_Row]:
    for line, row, box in read_boxes(url):
        if _read_flag(row.get("difficult", ""), f"{url}: line {line}: difficult"):
            yield _Row(line, row["image"], {"ignored": [box]})
        else:
            yield _Row(line, row["image"], {"boxes": [box]})


def _read_flag(cell: str, where: str) -> bool:
    """Read a yes, a no, or a number. An empty cell is a no."""
    word = cell.lower() or "no"
    if word in _YES_OR_NO:
        return _YES_OR_NO[word]
    return read_number(word, where) != 0


def read_boxes(url: str, scored: bool = False) -> Iterator[tuple[int, dict[str, str], BoxRow]]:
    """Yield each row's line, its cells, and its box, which ends with a score if `scored`."""
    columns = (*_CORNERS, "score") if scored else _CORNERS
    lines_without_area = []
    separators: set[str] = set()
    for line, row in read_table(url, ("image", "label", *columns)):
        numbers = [read_number(row[column], f"{url}: line {line}: {column}") for column in columns]
        characters = "".join(row[column] for column in columns)
        separators.update(mark for mark in ".," if mark in characters)
        if len(separators) > 1:
            raise LabelError(
                f"{url}: by line {line}, numbers have both points and commas. "
                "Remove those of thousands."
            )
        if not row["label"]:
            raise LabelError(f"{url}: line {line} has no label.")
        x0, y0, x1, y1 = numbers[:4]
        if x1 > x0 and y1 > y0:
            label = " ".join(row["label"].split())
            yield line, row, [label, *numbers]
        else:
            lines_without_area.append(line)
    report_rows(url, "have a box with no area", (f"line {line}" for line in lines_without_area))


def read_number(cell: str, where: str) -> float:
    """Read a finite number, with a decimal point or comma. One such as 1,234 may be either."""
    whole, comma, fraction = cell.partition(",")
    may_be_thousands = len(fraction) == 3 and 0 < len(whole) <= 2 and whole != "0"
    if comma and may_be_thousands:
        raise LabelError(
            f"{where} is {cell}, which may be {whole}{fraction} or {whole}.{fraction}. "
            "Write one of these."
        )
    with suppress(ValueError):
        number = float(cell.replace(",", "."))
        if math.isfinite(number):
            return number
    raise LabelError(f"{where} is {cell!r}, not a number.")
