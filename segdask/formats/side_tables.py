"""`splits.csv` and `captions.csv`, which may lie beside a dataset of any format."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from segdask.formats.annotations import report_rows, spelling
from segdask.formats.dataset import Dataset, Entry, Reader, Record
from segdask.formats.images import without_suffix
from segdask.formats.splits import split_name, with_listed_splits
from segdask.formats.text import read_table
from segdask.formats.top import Top


def with_side_tables(dataset: Dataset, top: Top, annotated: bool) -> Dataset:
    """Captions are read only if `annotated`."""
    if url := top.find("splits.csv"):
        rows = ((row["image"], split_name(row["split"])) for _, row in read_table(url, ("image", "split")))
        dataset = with_listed_splits(dataset, rows, url)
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
    index.executescript("CREATE INDEX by_path ON captions (path); CREATE INDEX by_stem ON captions (stem)")

    def described(entry: Entry) -> Entry:
        query = "UPDATE captions SET used = 1 WHERE {} = ? RETURNING line, caption, url"
        key = [spelling(entry.name)]
        rows = sorted(index.execute(query.format("stem"), key)) or sorted(index.execute(query.format("path"), key))
        captions = [caption for _, caption, _ in rows if caption]
        about: dict[str, Any] = {"caption": next(iter(captions), None), "more_captions": captions[1:]}
        about["url"] = next((address for _, _, address in rows if address), None)
        return entry._replace(extra=json.dumps([entry.extra, {key: value for key, value in about.items() if value}]))

    joined = dataset.relisted(map(described, dataset), partial(_read_with_captions, dataset.reader))
    unused = index.execute("SELECT line FROM captions WHERE NOT used ORDER BY line")
    report_rows(url, "name a missing image", (f"line {line}" for (line,) in unused))
    return joined


def _read_with_captions(reader: Reader, entries: Sequence[Entry], parts: Sequence[str]) -> Iterator[Record]:
    """Each entry's `extra` holds the inner reader's own, and what the table says of the image."""
    extras = [json.loads(str(entry.extra)) for entry in entries]
    inner = [entry._replace(extra=own) for entry, (own, _) in zip(entries, extras, strict=True)]
    for record, (_, about) in zip(reader(inner, parts), extras, strict=True):
        if about and "labels" in parts and not record.error:
            labels = json.loads(record.parts.get("labels", b"{}")) | about
            yield record._replace(parts=record.parts | {"labels": json.dumps(labels, sort_keys=True).encode()})
        else:
            yield record
