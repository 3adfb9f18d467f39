"""`splits.csv`, lists such as `train.txt`, and `captions.csv`, which may lie beside a dataset of any format."""

import json
import posixpath
import sqlite3
from typing import Any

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


def with_side_tables(dataset: Dataset, top: Top, annotated: bool) -> Dataset:
    """Captions are read only if `annotated`."""
    if url := top.find("splits.csv"):
        rows = (
            (row["image"], split_name(row["split"]))
            for _, row in read_table(url, ("image", "split"))
        )
        dataset = with_listed_splits(dataset, rows, url)
    elif not dataset.splits():
        lists = split_lists(top, only_usual=True)
        if len(lists) > 1 or (lists := image_sets(top, has_masks=bool(len(dataset.with_masks())))):
            dataset = with_listed_splits(
                dataset, listed_images(lists), posixpath.dirname(next(iter(lists.values())))
            )
    if annotated and (url := top.find("captions.csv")):
        dataset = _with_captions(dataset, url)
    return dataset


def _with_captions(dataset: Dataset, url: str) -> Dataset:
    index = sqlite3.connect("")
    index.execute("CREATE TABLE captions (path, stem, line, caption, url, used)")
    for line, row in read_table(url, ("image", "caption")):
        path = row["image"].removeprefix("images/")
        cells = spelling(path), spelling(without_suffix(path)), line, row["caption"], row.get("url")
        index.execute("INSERT INTO captions VALUES (?, ?, ?, ?, ?, 0)", cells)
    index.executescript(
        "CREATE INDEX by_path ON captions (path); CREATE INDEX by_stem ON captions (stem)"
    )

    def described(entry: Entry) -> dict[str, Any]:
        query = "UPDATE captions SET used = 1 WHERE {} = ? RETURNING line, caption, url"
        key = [spelling(entry.name)]
        rows = sorted(index.execute(query.format("stem"), key)) or sorted(
            index.execute(query.format("path"), key)
        )
        captions = [caption for _, caption, _ in rows if caption]
        about: dict[str, Any] = {
            "caption": next(iter(captions), None),
            "more_captions": captions[1:],
        }
        about["url"] = next((address for _, _, address in rows if address), None)
        return {key: value for key, value in about.items() if value}

    joined = dataset.amended(_add_labels, described)
    unused = index.execute("SELECT line FROM captions WHERE NOT used ORDER BY line")
    report_rows(url, "name a missing image", (f"line {line}" for (line,) in unused))
    return joined


def _add_labels(record: Record, more: dict[str, Any]) -> Record:
    labels = json.loads(record.parts.get("labels", b"{}")) | more
    return (
        record._replace(
            parts=record.parts | {"labels": json.dumps(labels, sort_keys=True).encode()}
        )
        if more
        else record
    )
