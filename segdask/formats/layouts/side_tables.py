"""Files that may lie beside a dataset of any format: its splits, and its captions."""

import json
import posixpath
import sqlite3
from collections.abc import Iterator

from segdask.formats.dataset import Dataset, Entry, Record
from segdask.formats.images import without_suffix
from segdask.formats.labels.annotations import report_rows, spelling
from segdask.formats.layouts.splits import (
    image_sets,
    listed_images,
    split_lists,
    split_name,
    with_listed_splits,
)
from segdask.formats.layouts.top import Top
from segdask.formats.text import read_table

_Labels = dict[str, str | list[str]]


def with_side_tables(dataset: Dataset, top: Top, annotated: bool) -> Dataset:
    """Apply `splits.csv` or lists such as `train.txt`, and if `annotated`, `captions.csv`."""
    split_table = top.find("splits.csv")
    if split_table:
        dataset = _with_split_table(dataset, split_table)
    elif not dataset.splits():
        dataset = _with_split_lists(dataset, top)
    captions = top.find("captions.csv") if annotated else None
    return _with_captions(dataset, captions) if captions else dataset


def _with_split_table(dataset: Dataset, url: str) -> Dataset:
    rows = read_table(url, ("image", "split"))
    pairs = ((row["image"], split_name(row["split"])) for _, row in rows)
    return with_listed_splits(dataset, pairs, url)


def _with_split_lists(dataset: Dataset, top: Top) -> Dataset:
    lists = split_lists(top, only_usual=True)
    if len(lists) < 2:  # a lone train.txt splits nothing
        lists = image_sets(top, has_masks=len(dataset.with_masks()) > 0)
    if not lists:
        return dataset
    folder = posixpath.dirname(next(iter(lists.values())))
    return with_listed_splits(dataset, listed_images(lists), folder)


def _with_captions(dataset: Dataset, url: str) -> Dataset:
    captions = _Captions(url)
    joined = dataset.amended(_add_labels, captions.labels_of)
    report_rows(url, "name a missing image", (f"line {line}" for line in captions.unused_lines()))
    return joined


class _Captions:
    """The rows of a `captions.csv`, in a temporary database."""

    def __init__(self, url: str) -> None:
        self.index = sqlite3.connect("")
        self.index.execute("CREATE TABLE captions (path, stem, line, caption, url, used)")
        for line, row in read_table(url, ("image", "caption")):
            image = row["image"].removeprefix("images/")
            path = spelling(image)
            stem = spelling(without_suffix(image))
            self.index.execute(
                "INSERT INTO captions VALUES (?, ?, ?, ?, ?, 0)",
                (path, stem, line, row["caption"], row.get("url")),
            )
        self.index.execute("CREATE INDEX by_path ON captions (path)")
        self.index.execute("CREATE INDEX by_stem ON captions (stem)")

    def labels_of(self, entry: Entry) -> _Labels:
        """Return an image's captions and its URL, and mark their rows as used."""
        rows = self._take("stem", entry.name) or self._take("path", entry.name)
        captions = [caption for _, caption, _ in rows if caption]
        addresses = [address for _, _, address in rows if address]
        labels: _Labels = {}
        if captions:
            labels["caption"] = captions[0]
        if len(captions) > 1:
            labels["more_captions"] = captions[1:]
        if addresses:
            labels["url"] = addresses[0]
        return labels

    def unused_lines(self) -> Iterator[int]:
        query = "SELECT line FROM captions WHERE NOT used ORDER BY line"
        return (line for (line,) in self.index.execute(query))

    def _take(self, column: str, name: str) -> list[tuple[int, str, str | None]]:
        query = f"UPDATE captions SET used = 1 WHERE {column} = ? RETURNING line, caption, url"
        return sorted(self.index.execute(query, [spelling(name)]))


def _add_labels(record: Record, more: _Labels) -> Record:
    if not more:
        return record
    labels = json.loads(record.parts.get("labels", b"{}")) | more
    encoded = json.dumps(labels, sort_keys=True).encode()
    return record._replace(parts=record.parts | {"labels": encoded})
