"""Writing a dataset, a store or a run's results in another tool's format."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from segdask.core.errors import SegdaskError, UsageError
from segdask.core.names import plain_name
from segdask.core.settings import suggest
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job, Task
from segdask.formats import files
from segdask.formats.annotations import split_tags
from segdask.formats.dataset import Dataset, Record
from segdask.formats.images import read_shape, suffix_of
from segdask.formats.masks import decode_mask, decode_regions, encode_mask, is_ours, unstamped
from segdask.formats.text import safe_name
from segdask.formats.tools import FORMATS
from segdask.formats.tools.format import Format, Item, Thing
from segdask.pipelines import collection
from segdask.pipelines.labelled import list_labelled, read_names
from segdask.pipelines.legend import Legend, plain_legend, read_legend, read_mask, require_same_size
from segdask.pipelines.notes import failure_table
from segdask.pipelines.tables import file_name

_UNFINISHED = ".segdask-export"  # holds the source and the format, while the files are being written
_PARTS = ("image", "mask", "labels", "found", "instances", "tags")
_SHARD_SIZE = 256


def export(source: collection.Data, out: files.Where, format: str = "folder") -> Summary:
    """Write images with their labels, or with the results of `predict` or `mine`, to a new folder."""
    with current_session() as session:
        return write_dataset(
            session, list_labelled(collection.open(source).url, annotated=True), files.absolute(out), format
        )


def write_dataset(session: Session, dataset: Dataset, out: str, name: str) -> Summary:
    if (name := name.lower()) not in FORMATS:
        raise UsageError(f"There is no format {name!r}. {suggest(name, FORMATS)}")
    require_empty(out, job := json.dumps([dataset.url, name]).encode())
    files.write(f"{out}/{_UNFINISHED}", job)
    session.prepare(len(dataset) // 4, [dataset.url], [out])
    legend = (
        read_legend(dataset.with_masks(), session) if len(dataset.with_masks()) else plain_legend(dataset.classes or ())
    )
    format, summary = FORMATS[name](_with_boxed(session, dataset, legend.classes)), Summary()
    checks = Job("export", _PARTS, then=partial(_checked, legend))
    shards = enumerate(dataset.shards(_SHARD_SIZE))
    tasks = (Task(replace(checks, finish=partial(_write, format, out, number)), shard) for number, shard in shards)
    with tempfile.TemporaryFile("w+") as spill:

        def notes() -> Iterator[Any]:
            spill.seek(0)
            return map(json.loads, spill)

        for some in session.run(tasks, checks.name, len(dataset), summary):
            spill.writelines(f"{json.dumps(note)}\n" for note in some)
        summary.conclude()
        for path, data in format.finish(notes):
            files.write(f"{out}/{path}", data)
    if summary.n_failed:
        files.write(f"{out}/failed.csv", failure_table(summary))
    files.remove(f"{out}/{_UNFINISHED}")
    return summary


def require_empty(out: str, job: bytes = b"") -> None:
    """A folder may also hold the unfinished work of the same job."""
    occupied = files.exists(out) and (not files.is_folder(out) or any(files.listing(out)))
    if occupied and not (files.is_folder(out) and files.read_if_present(f"{out}/{_UNFINISHED}") == job):
        raise SegdaskError(f"{out} is not empty, so it is kept. Choose a new folder.")


def _with_boxed(session: Session, dataset: Dataset, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Return the classes, and after them any that only boxes name."""
    names = {plain_name(name): name for name in classes}
    for name in sorted({name for own in read_names(session, dataset, ["boxes"]) for name in own.names}):
        names.setdefault(plain_name(name), name)
    return (*classes, *list(names.values())[len(set(map(plain_name, classes))) :])


def _checked(legend: Legend, record: Record) -> dict[str, bytes]:
    shape = read_shape(record.parts["image"])
    if "mask" not in record.parts:
        return record.parts
    mask, origin = read_mask(record), record.origins["mask"]
    require_same_size(mask.shape, origin, shape, "its image")
    data = encode_mask(legend.translate(mask, origin))
    return record.parts | {"mask": data if is_ours(record.parts["mask"]) else unstamped(data)}


def _write(format: Format, out: str, number: int, records: list[Record]) -> list[Any]:
    notes, done = [], [record for record in records if not record.error]

    def items() -> Iterator[Item]:
        for record in done:
            yield (item := _item(record, format.classes))
            notes.append(format.note(item))

    for path, data in format.write_shard(items(), number) if done else ():
        files.write(f"{out}/{path}", data)
    return notes


def _item(record: Record, classes: tuple[str, ...]) -> Item:
    parts, detections = record.parts, None
    if "found" in parts and "instances" in parts:
        numbers, rows = decode_regions(parts["instances"]), json.loads(parts["found"])
        detections = [Thing(row[0], row[1:5], partial(np.equal, numbers, i), row[5]) for i, row in enumerate(rows, 1)]
    mask = decode_mask(parts["mask"], record.name) if "mask" in parts else None
    suffix = file_name(record).removeprefix(record.name)[1:] or suffix_of(parts["image"])
    mined = {"tags": split_tags(json.loads(parts["tags"])[0][0])} if "tags" in parts else {}
    labels = json.loads(parts.get("labels", b"{}")) | mined
    return Item(
        safe_name(record.name),
        suffix,
        parts["image"],
        read_shape(parts["image"]),
        classes,
        mask,
        is_ours(parts.get("mask", b"")),
        labels,
        detections,
    )
