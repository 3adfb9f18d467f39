"""A detector's boxes and scores, and mined tags, joined to the images of any source."""

import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

from segdask.core.errors import LabelError
from segdask.core.names import number_names, plain_name
from segdask.formats.dataset import Dataset, Entry, to_text
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import BoxRow, read_boxes, report_rows, spelling
from segdask.formats.text import read_table

_MAX_LABELS_NAMED = 10  # in one warning; chosen by hand

log = logging.getLogger("segdask")


def read_detections(dataset: Dataset, url: str) -> Dataset:
    """Return the dataset with a part "found" in each record: that image's scored boxes."""
    table = _DetectionTable(url)

    def with_boxes(entry: Entry) -> Entry:
        return entry._replace(labels=json.dumps(table.take(entry.name)))

    return dataset.carrying("found", map(with_boxes, dataset))


def read_mined_tags(dataset: Dataset, url: str) -> Dataset:
    """Return the dataset with a part "tags" in each record: one row, whose one cell holds them."""
    # The rows are kept in listings of their own, since those spill to disk and look up by name.
    rows = (
        Entry(row["image"], 0, None, None, labels=json.dumps([[row["tags"]]]))
        for _, row in read_table(url, ("image", "tags"))
    )
    by_path = Dataset(url, dataset.reader).add(rows)
    by_stem = by_path.relisted(row._replace(name=without_suffix(row.name)) for row in by_path)

    def with_tags(entry: Entry) -> Entry:
        name_in_table = entry.name.encode(errors="backslashreplace").decode()
        row = by_stem.find(name_in_table) or by_path.find(name_in_table)
        return entry._replace(labels=row.labels if row else None)

    return dataset.carrying("tags", map(with_tags, dataset))


def with_detections(dataset: Dataset, url: str, classes: Sequence[str]) -> Dataset:
    """Return the dataset with a part "detections" in each record.

    It holds the classes that the detector looked for, and that image's boxes. Both give a class
    as an index into `classes`.
    """
    numbers = number_names(classes)
    table = _DetectionTable(url)
    sought = _sought_classes(url, table.labels, numbers)

    def with_boxes(entry: Entry) -> Entry:
        boxes = []
        for label, *corners_and_score in table.take(entry.name):
            number = numbers.get(plain_name(label))
            if number is not None:
                boxes.append([number, *corners_and_score])
        return entry._replace(labels=json.dumps([sought, sorted(boxes)]))

    joined = dataset.carrying("detections", map(with_boxes, dataset))
    if table.labels and not table.has_taken_rows():
        line, path = next(table.rows_not_taken())
        raise LabelError(
            f"{url}: none of its rows names an image of {dataset.url}; line {line} has {path}."
        )
    places = (f"line {line} ({path})" for line, path in table.rows_not_taken())
    report_rows(url, "name a missing image", places)
    return joined


def _sought_classes(url: str, labels: set[str], numbers: Mapping[str, int]) -> list[int]:
    """Return the numbers of the classes that the table has labels of, and tell of its others."""
    known = {label for label in labels if plain_name(label) in numbers}
    unknown = sorted(labels - known)
    if unknown and not known:
        raise LabelError(
            f"{url}: none of its labels, such as {unknown[0]!r}, is among the model's classes."
        )
    if unknown:
        examples = ", ".join(unknown[:_MAX_LABELS_NAMED])
        log.warning(f"{url}: the model has no class {examples}, so those boxes are not used.")
    return sorted({numbers[plain_name(label)] for label in known})


class _DetectionTable:
    """The rows of a `detections.csv`, in a temporary database, to be looked up by image."""

    def __init__(self, url: str) -> None:
        self.labels: set[str] = set()
        self._index = sqlite3.connect("")
        self._index.execute("CREATE TABLE boxes (path, stem, line, box, taken)")
        self._index.execute("CREATE INDEX by_stem ON boxes (stem)")
        for line, cells, box in read_boxes(url, scored=True):
            label, *_, score = box
            if not 0 <= score <= 1:
                raise LabelError(
                    f"{url}: line {line}: the score is {score:g}, and must be from 0 to 1."
                )
            self.labels.add(label)
            path = spelling(cells["image"])
            stem = spelling(without_suffix(cells["image"]))
            row = (path, stem, line, json.dumps(box))
            self._index.execute("INSERT INTO boxes VALUES (?, ?, ?, ?, 0)", row)

    def take(self, name: str) -> list[BoxRow]:
        """Return an image's boxes in the file's order, and mark their rows as taken."""
        # An image that shares its stem with another has kept its suffix, and is matched by that.
        query = """
            UPDATE boxes SET taken = 1
            WHERE stem = :name OR (stem = :stem AND path = :name)
            RETURNING line, box
        """
        keys = {"name": spelling(name), "stem": spelling(without_suffix(name))}
        rows = sorted(self._index.execute(query, keys))
        return [json.loads(box) for _, box in rows]

    def has_taken_rows(self) -> bool:
        return self._index.execute("SELECT 1 FROM boxes WHERE taken").fetchone() is not None

    def rows_not_taken(self) -> Iterator[tuple[int, str]]:
        """Yield the line of each row that no image has taken, and the path on it."""
        query = "SELECT line, path FROM boxes WHERE NOT taken ORDER BY line"
        for line, path in self._index.execute(query):
            yield line, to_text(path)
