"""`tags.csv` and `boxes.csv`, joined to the images that they name."""

import json
import logging
import math
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from segdask.core.errors import LabelError
from segdask.formats.dataset import Entry, Record, to_bytes, to_text
from segdask.formats.text import read_table

ABOUT_THE_IMAGE = (
    "caption",
    "more_captions",
    "url",
    "coco_id",
)  # labels that hold whatever is found in it
_CORNERS = ("x0", "y0", "x1", "y1")
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_ROWS_NAMED = 20

log = logging.getLogger("segdask")


class Named(NamedTuple):
    """One image's tags and boxes, by name."""

    tags: list[str] | None  # an empty list says that it has none
    boxes: list[list[Any]]  # label, x0, y0, x1, y1
    ignored: list[list[Any]]  # the same, of crowds and difficult objects

    @classmethod
    def of(cls, record: Record, use: Sequence[str] = ("tags", "boxes")) -> "Named":
        labels = json.loads(record.parts.get("labels", b"{}"))
        tags = labels.get("tags") if "tags" in use else None
        if "boxes" not in use:
            return cls(tags, [], [])
        return cls(tags, labels.get("boxes", []), labels.get("ignored", []))

    @property
    def names(self) -> list[str]:
        return [*(self.tags or ()), *(box[0] for box in self.boxes)]

    @property
    def is_labelled(self) -> bool:
        return self.tags is not None or bool(self.boxes)


def split_tags(cell: str) -> list[str]:
    return [" ".join(tag.split()) for tag in cell.split("|") if tag.strip()]


def encode_labels(fields: Mapping[str, Any]) -> str | None:
    """Return an image's labels as JSON, from a row or a record of any tool.

    Tags are a list, which may be empty, or are joined by bars.
    """
    labels = {key: fields[key] for key in ABOUT_THE_IMAGE if fields.get(key)}
    if isinstance(captions := labels.get("caption"), list):
        labels["caption"] = str(captions[0])
        labels |= {"more_captions": list(map(str, captions[1:]))} if captions[1:] else {}
    tags = fields.get("tags")
    names = split_tags(
        "|".join(map(str, tags)) if isinstance(tags, list) else "" if tags is None else str(tags)
    )
    if names or tags == []:
        labels["tags"] = list(dict.fromkeys(names))
    for key in ("boxes", "ignored"):
        with suppress(msgspec.ValidationError):  # another tool's key of that name
            if boxes := msgspec.convert(
                fields.get(key), list[tuple[str, float, float, float, float]]
            ):
                labels[key] = boxes
    return json.dumps(labels, sort_keys=True) if labels else None


class Annotations:
    def __init__(self, index: sqlite3.Connection, tags: str | None, boxes: str | None) -> None:
        self.index = index
        self.urls = {"tags": tags, "boxes": boxes}
        index.execute("CREATE TABLE annotations (key, image, kind, line, value, used)")
        for kind, rows in (
            ("tags", _tag_rows(tags) if tags else ()),
            ("boxes", _box_rows(boxes) if boxes else ()),
        ):
            cells = (
                (spelling(image), _path(image), kind, line, json.dumps(value))
                for line, image, value in rows
            )
            index.executemany("INSERT INTO annotations VALUES (?, ?, ?, ?, ?, 0)", cells)
        index.execute("CREATE INDEX annotations_by_key ON annotations (key)")
        index.execute("CREATE INDEX IF NOT EXISTS images_by_path ON images (path)")

    def attach(self, entries: Iterable[Entry], folder: str) -> Iterator[Entry]:
        """Yield the entries with their labels. A row may name an image with or without its suffix, in any case."""
        if not any(self.urls.values()):
            yield from entries
            return
        # A row that spells one image's path exactly is not also another's.
        query = """SELECT rowid, value FROM annotations WHERE key IN (?, ?, ?)
                   AND (image = ? OR NOT EXISTS (SELECT 1 FROM images WHERE path = image)) ORDER BY line"""
        for entry in entries:
            path = str(entry.image).removeprefix(f"{folder}/")
            labels: dict[str, list[Any]] = {}
            keys = map(spelling, (path, entry.name, f"images/{path}"))
            for row, value in self.index.execute(query, (*keys, _path(path))).fetchall():
                for key, more in json.loads(value).items():
                    labels.setdefault(key, []).extend(more)
                self.index.execute("UPDATE annotations SET used = 1 WHERE rowid = ?", (row,))
            yield entry._replace(labels=json.dumps(labels, sort_keys=True) if labels else None)
        for kind, url in self.urls.items():
            unused = "SELECT line, image FROM annotations WHERE NOT used AND kind = ? ORDER BY line"
            rows = (
                f"line {line} ({to_text(image)})"
                for line, image in self.index.execute(unused, (kind,))
            )
            report_rows(f"{url}", "name a missing image", rows)


def report_rows(url: str, fault: str, rows: Iterable[str], what: str = "rows") -> None:
    """Warn of the rows of a file that are left out, if there are any."""
    first = list(islice(rows := iter(rows), _ROWS_NAMED))
    if count := len(first) + sum(1 for _ in rows):
        log.warning(
            f"{url}: {count:,} {what} {fault}: {', '.join(first)}{' and more' * (count > len(first))}."
        )


def _path(image: str) -> bytes:
    return to_bytes(image.replace("\\", "/").removeprefix("./"))


def spelling(image: str) -> bytes:
    """Return what all the ways to type one path have in common."""
    as_in_a_table = image.encode(
        errors="backslashreplace"
    ).decode()  # a name from a disk need not be valid text
    return _path(unicodedata.normalize("NFC", as_in_a_table).casefold())


def _tag_rows(url: str) -> Iterator[tuple[int, str, dict[str, list[Any]]]]:
    for line, row in read_table(url, ("image", "tags")):
        yield line, row["image"], {"tags": split_tags(row["tags"])}


def _box_rows(url: str) -> Iterator[tuple[int, str, dict[str, list[Any]]]]:
    for line, row, box in read_boxes(url):
        mark = row.get("difficult", "").lower() or "no"
        is_difficult = (
            _TRUTHS[mark]
            if mark in _TRUTHS
            else read_number(mark, f"{url}: line {line}: difficult") != 0
        )
        yield line, row["image"], {"ignored" if is_difficult else "boxes": [box]}


def read_boxes(url: str, scored: bool = False) -> Iterator[tuple[int, dict[str, str], list[Any]]]:
    """Yield each row's line, its cells, and its box: label, corners and, if `scored`, score."""
    columns = (*_CORNERS, "score") if scored else _CORNERS
    empty = []
    marks: set[str] = set()
    for line, row in read_table(url, ("image", "label", *columns)):
        marks |= {mark for column in columns for mark in ".," if mark in row[column]}
        x0, y0, x1, y1, *score = (
            read_number(row[column], f"{url}: line {line}: {column}") for column in columns
        )
        if len(marks) > 1:
            raise LabelError(
                f"{url}: by line {line}, numbers have both points and commas. Remove those of thousands."
            )
        if not row["label"]:
            raise LabelError(f"{url}: line {line} has no label.")
        if x1 > x0 and y1 > y0:
            yield line, row, [" ".join(row["label"].split()), x0, y0, x1, y1, *score]
        else:
            empty.append(line)
    report_rows(url, "have a box with no area", (f"line {line}" for line in empty))


def read_number(cell: str, where: str) -> float:
    whole, comma, fraction = cell.partition(",")
    if comma and len(fraction) == 3 and 0 < len(whole) <= 2 and whole != "0":
        raise LabelError(
            f"{where} is {cell}, which may be {whole}{fraction} or {whole}.{fraction}. Write one of these."
        )
    try:
        if math.isfinite(number := float(cell.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise LabelError(f"{where} is {cell!r}, not a number.")
