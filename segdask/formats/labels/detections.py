"""A detector's boxes and scores, and mined tags, joined to the images of any source."""

import json
import logging
import sqlite3
from collections.abc import Sequence
from typing import Any

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.formats.dataset import Dataset, Entry, to_text
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import read_boxes, report_rows, spelling
from segdask.formats.text import read_table

log = logging.getLogger("segdask")


def read_detections(dataset: Dataset, url: str) -> Dataset:
    """Return the dataset with a part "found" in each record: its rows, each a label, four corners and a score."""
    boxes = _Boxes(url)
    return dataset.carrying(
        "found", (entry._replace(labels=json.dumps(boxes.of(entry.name))) for entry in dataset)
    )


def read_mined_tags(dataset: Dataset, url: str) -> Dataset:
    """Return the dataset with a part "tags" in each record: a row that starts with them."""
    rows = (
        (row["image"], json.dumps([[row["tags"]]])) for _, row in read_table(url, ("image", "tags"))
    )
    found = Dataset(url, dataset.reader).add(
        Entry(image, 0, None, None, labels=tags) for image, tags in rows
    )
    by_stem = found.relisted(entry._replace(name=without_suffix(entry.name)) for entry in found)

    def tagged(entry: Entry) -> Entry:
        name = entry.name.encode(errors="backslashreplace").decode()  # as it is written in a table
        row = by_stem.find(name) or found.find(name)
        return entry._replace(labels=row.labels if row else None)

    return dataset.carrying("tags", map(tagged, dataset))


def with_detections(dataset: Dataset, url: str, classes: Sequence[str]) -> Dataset:
    """Return the dataset with a part "detections" in each record: the classes looked for, and that image's boxes."""
    numbers, boxes = {plain_name(name): i for i, name in enumerate(classes)}, _Boxes(url)
    sought = sorted(
        {numbers[plain_name(label)] for label in boxes.labels if plain_name(label) in numbers}
    )
    unknown = sorted(label for label in boxes.labels if plain_name(label) not in numbers)
    if unknown and not sought:
        raise LabelError(
            f"{url}: none of its labels, such as {unknown[0]!r}, is among the model's classes."
        )
    if unknown:
        log.warning(
            f"{url}: the model has no class {', '.join(unknown[:10])}, so those boxes are not used."
        )

    def attach(entry: Entry) -> Entry:
        own = (
            [numbers[key], *box]
            for label, *box in boxes.of(entry.name)
            if (key := plain_name(label)) in numbers
        )
        return entry._replace(labels=json.dumps([sought, sorted(own)]))

    joined = dataset.carrying("detections", map(attach, dataset))
    unused = "SELECT line, path FROM boxes WHERE NOT used ORDER BY line"
    if boxes.labels and not boxes.index.execute("SELECT max(used) FROM boxes").fetchone()[0]:
        line, path = boxes.index.execute(unused).fetchone()
        raise LabelError(
            f"{url}: none of its rows names an image of {dataset.url}; line {line} has {to_text(path)}."
        )
    report_rows(
        url,
        "name a missing image",
        (f"line {n} ({to_text(path)})" for n, path in boxes.index.execute(unused)),
    )
    return joined


class _Boxes:
    def __init__(self, url: str) -> None:
        self.index, self.labels = sqlite3.connect(""), set[str]()
        self.index.executescript(
            "CREATE TABLE boxes (path, stem, line, box, used); CREATE INDEX by_stem ON boxes (stem)"
        )
        for line, cells, box in read_boxes(url, scored=True):
            image = cells["image"]
            if not 0 <= box[-1] <= 1:
                raise LabelError(
                    f"{url}: line {line}: the score is {box[-1]:g}, and must be from 0 to 1."
                )
            self.labels.add(box[0])
            row = spelling(image), spelling(without_suffix(image)), line, json.dumps(box)
            self.index.execute("INSERT INTO boxes VALUES (?, ?, ?, ?, 0)", row)

    def of(self, name: str) -> list[list[Any]]:
        # An image that shares its stem with another has kept its suffix, and is matched by that.
        query = "UPDATE boxes SET used = 1 WHERE stem = ?1 OR stem = ?2 AND path = ?1 RETURNING line, box"
        return [
            json.loads(box)
            for _, box in sorted(
                self.index.execute(query, (spelling(name), spelling(without_suffix(name))))
            )
        ]
