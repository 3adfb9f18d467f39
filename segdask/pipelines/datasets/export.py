"""Writing a dataset, a store or a run's results in another tool's format."""

import json
import logging
import re
import reprlib
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

import msgspec

from segdask.core.errors import ImageError, UsageError
from segdask.core.names import find_background, number_names, plain_name, unite_names
from segdask.core.settings import suggest
from segdask.dataflow.job import Done, Job
from segdask.dataflow.session import Session, current_session
from segdask.dataflow.summary import Summary
from segdask.formats import files
from segdask.formats.dataset import Dataset, Entry, Record, Shard, to_bytes
from segdask.formats.images import read_shape, suffix_of, upright_copy, verify
from segdask.formats.labels.annotations import split_tags
from segdask.formats.labels.legend import (
    Legend,
    Wanted,
    choose_classes,
    read_mask,
    require_same_size,
)
from segdask.formats.labels.masks import decode_instances, decode_regions, encode_mask, is_ours
from segdask.formats.layouts.class_folders import tagged_by_folder
from segdask.formats.layouts.splits import without_split_folder
from segdask.formats.text import format_table, safe_name
from segdask.formats.tools import FORMATS
from segdask.formats.tools.format import AllExported, Exported, Files, Format
from segdask.formats.tools.objects.items import Item
from segdask.formats.tools.objects.shapes import AnnotatedObject
from segdask.pipelines import collection
from segdask.pipelines.datasets.labelled import read_names
from segdask.pipelines.datasets.new_folder import NewFolder
from segdask.pipelines.datasets.survey import read_legend
from segdask.pipelines.outputs.result_parts import CLASS_CONFIDENCES
from segdask.pipelines.outputs.run_record import failure_table
from segdask.pipelines.outputs.tables import file_suffix

_OF_THE_MODEL = (
    "found",
    "instances",
    "confidence",
)  # parts that no longer hold once a result has been corrected
_PARTS = ("image", "mask", "labels", "objects", "tags", CLASS_CONFIDENCES, *_OF_THE_MODEL)
_SHARD_SIZE = 256
_LONGEST_STEP = 240  # bytes of a file's name, which leaves room for a suffix within the usual 255
_LOSSES = {
    "tags": "tags",
    "ignored": "crowds and difficult objects, which are left out",
    "void": "void, which lies outside every object",
    "boxes": "boxes without a mask",
}

log = logging.getLogger("segdask")


def export(
    source: collection.Data,
    out: files.Where,
    format: str = "folder",
    split: str | None = None,
    classes: Wanted = None,
) -> Summary:
    """Write images with their labels, or with the results of `predict` or `mine`, to a new folder.

    All splits are written, and kept apart, unless `split` picks one. `classes` keeps only some.
    """
    kind = FORMATS.get(str(format).lower())
    if kind is None:
        raise UsageError(
            f"There is no format {reprlib.repr(format)}. {suggest(str(format), FORMATS)}"
        )
    images = collection.dataset_of(source, split)
    folder = NewFolder(files.absolute(out), images.url, f"export {kind.__name__}")
    with current_session() as session:
        dataset = images.listing(annotated=True)
        if classes is not None:
            dataset = tagged_by_folder(dataset)
        with folder.writing():
            return write_dataset(session, dataset, folder, kind, classes)


def write_dataset(
    session: Session, dataset: Dataset, folder: NewFolder, kind: type[Format], wanted: Wanted = None
) -> Summary:
    session.workers_for(len(dataset), [dataset.url], [folder.url])
    legend = _settle_classes(session, dataset, wanted)
    background = number_names(legend.classes).get(
        plain_name(dataset.background or ""), find_background(legend.classes)
    )
    has_splits = len(dataset.splits()) > 1
    splits: list[str | None] = list(dataset.splits()) if has_splits else [None]
    format = kind(legend.classes, background, splits, dataset.category_ids)
    check = partial(_checked, legend, kind.heeds_orientation)
    parts = [dataset.in_splits(split) if split else dataset for split in splits]
    jobs = [Job("export", part, _PARTS, check, shard_size=_SHARD_SIZE) for part in parts]
    namer = _Namer(with_split_folder=has_splits and kind.has_split_folders)
    numbers = count()

    def writer(shard: Shard) -> Callable[[list[Done[Record]]], list[Exported]]:
        split = shard.entries[0].split if has_splits else None
        names = {entry.name: namer.name(entry) for entry in shard.entries}
        only_listed = wanted is not None
        return _ShardWriter(format, folder, next(numbers), split, names, only_listed).write

    tasks = chain.from_iterable(job.tasks(writer) for job in jobs)
    summary = Summary()
    with tempfile.TemporaryFile("w+") as spill:

        def notes() -> Iterator[Exported]:
            spill.seek(0)
            for line in spill:
                yield Exported(*json.loads(line))

        for some in session.run(tasks, *jobs, summary=summary):
            spill.writelines(f"{json.dumps(note)}\n" for note in some)
        summary.conclude()
        failures = [("failed.csv", failure_table(summary))] if summary.n_failed else []
        folder.write("lists", [*format.finish(notes), *_side_tables(format, notes), *failures])
        _tell_of_losses(notes)
    return summary


def _settle_classes(session: Session, dataset: Dataset, wanted: Wanted) -> Legend:
    """Return the legend over the masks' classes, and after them any that only boxes name."""
    legend = read_legend(dataset, session)
    use = ["boxes"] if wanted is None else ["boxes", "tags"]
    named = filter(None, read_names(session, dataset, use))
    others = sorted(
        {name for own in named for name in (*own.names, *(box[0] for box in own.ignored))}
    )
    classes = unite_names(legend.classes, others)
    return (
        legend.within(classes)
        if wanted is None
        else legend.within(choose_classes(classes, wanted), rest=0)
    )


class _Namer:
    """Gives each image a name for its files that is valid text, and that no other image has."""

    def __init__(self, with_split_folder: bool) -> None:
        self.with_split_folder = with_split_folder
        self.taken = sqlite3.connect("")
        self.taken.execute("CREATE TABLE taken (name PRIMARY KEY) WITHOUT ROWID")

    def name(self, entry: Entry) -> str:
        path = (
            f"{entry.split}/{without_split_folder(entry)}" if self.with_split_folder else entry.name
        )
        # A byte that is no UTF-8, as in a name in Latin-1, is written as in a URL. So is a line break or a tab.
        text = re.sub(
            "[\udc80-\udcff\x00-\x1f]",
            lambda found: f"%{to_bytes(found[0])[0]:02X}",
            safe_name(path),
        )
        steps = (step.encode()[:_LONGEST_STEP].decode(errors="ignore") for step in text.split("/"))
        stem = "/".join(step.strip().lstrip(".") or "_" for step in steps)
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(filter(self._take, names))

    def _take(self, name: str) -> bool:
        key = name if sys.platform == "linux" else name.lower()
        return bool(self.taken.execute("INSERT OR IGNORE INTO taken VALUES (?)", [key]).rowcount)


def _checked(legend: Legend, heeds_orientation: bool, record: Record) -> Record:
    verify(record.parts["image"])
    shape = read_shape(record.parts["image"])
    parts = dict(record.parts)
    if not heeds_orientation and (upright := upright_copy(parts["image"])):
        parts |= {"image": upright, "suffix": suffix_of(upright).encode()}
    if "mask" not in parts:
        return record._replace(parts=parts)
    mask = legend.read(record)
    require_same_size(mask.shape, record.origins["mask"], shape, "its image")
    model_labelled = is_ours(parts["mask"])
    if not model_labelled and (CLASS_CONFIDENCES in parts or "found" in parts):
        parts = {part: data for part, data in parts.items() if part not in _OF_THE_MODEL}
    if "instances" in parts:
        try:
            instances = decode_instances(parts["instances"])
        except ImageError as error:
            raise ImageError(f"its map of instances: {error}") from None
        require_same_size(
            instances.shape, f"The map of instances of {record.name}", shape, "its image"
        )
    parts["mask"] = encode_mask(mask, model_labelled=model_labelled)
    return record._replace(parts=parts)


class _ShardWriter(NamedTuple):
    format: Format
    folder: NewFolder
    number: int
    split: str | None
    names: dict[str, str]  # of each image's files
    only_listed: bool  # tags and objects of other classes than the format's are left out

    def write(self, images: list[Done[Record]]) -> list[Exported]:
        notes = []

        def items() -> Iterator[Item]:
            for done in images:
                item = self._item(done.value)
                yield item
                notes.append(self._note(item))

        if images:
            self.folder.write(
                str(self.number), list(self.format.write_shard(items(), self.number, self.split))
            )
        return notes

    def _item(self, record: Record) -> Item:
        parts = record.parts
        image = parts["image"]
        labels = json.loads(parts.get("labels", b"{}"))
        if "tags" in parts:
            labels["tags"] = split_tags(json.loads(parts["tags"])[0][0])
        suffix = parts.get("suffix", b"").decode() or file_suffix(record) or suffix_of(image)
        classes = self.format.classes
        item = Item(
            self.names[record.name],
            suffix,
            image,
            read_shape(image),
            self.split,
            classes,
            self.format.background,
            labels,
        )
        if "mask" in parts:
            item.mask = read_mask(record._replace(origins={"mask": record.name}))
            item.model_labelled = is_ours(parts["mask"])
        item.objects = (
            msgspec.json.decode(parts["objects"], type=list[AnnotatedObject])
            if "objects" in parts
            else None
        )
        item.instances = decode_instances(parts["instances"]) if "instances" in parts else None
        item.detections = json.loads(parts["found"]) if "found" in parts else None
        item.confidence = decode_regions(parts["confidence"]) if "confidence" in parts else None
        item.class_confidences = (
            json.loads(parts[CLASS_CONFIDENCES]) if CLASS_CONFIDENCES in parts else None
        )
        item.keep_only(self.format.numbers, tags_too=self.only_listed)
        return item

    def _note(self, item: Item) -> Exported:
        has_scores = item.model_labelled or any(one.score is not None for one in item.objects or ())
        scored = item.things if has_scores and "scores" not in self.format.holds else []
        scores = [[one.label, *one.box, one.score] for one in scored if one.score is not None]
        has = {key: bool(item.labels.get(key)) for key in ("tags", "ignored")}
        has["void"] = "void" not in self.format.holds and item.void is not None
        has["boxes"] = (
            self.format.has_only_masks and item.mask is None and bool(item.labels.get("boxes"))
        )
        lost = [key for key in _LOSSES if has[key] and key not in self.format.holds]
        own = self.format.note(item)
        return Exported(
            item.name,
            item.path,
            item.split,
            item.is_labelled,
            item.model_labelled,
            lost,
            item.labels,
            scores,
            own,
        )


def _side_tables(format: Format, notes: AllExported) -> Files:
    """Yield a table of each thing that the format's own files have no place for."""
    if any(format.splits) and "splits" not in format.holds:
        yield (
            "splits.csv",
            format_table(("image", "split"), ((note.name, note.split) for note in notes())),
        )
    if "captions" not in format.holds and any(_caption_rows(note) for note in notes()):
        rows = (row for note in notes() for row in _caption_rows(note))
        yield "captions.csv", format_table(("image", "caption", "url"), rows)
    if any(note.scores for note in notes()):
        rows = ([note.path, *row] for note in notes() for row in note.scores)
        yield "scores.csv", format_table(("image", "label", "x0", "y0", "x1", "y1", "score"), rows)


def _caption_rows(note: Exported) -> list[list[Any]]:
    labels = note.labels
    captions = [labels.get("caption", ""), *labels.get("more_captions", ())]
    return [
        [note.path, text, labels.get("url", "")] for text in captions if text or "url" in labels
    ]


def _tell_of_losses(notes: AllExported) -> None:
    for key, n_images in Counter(key for note in notes() for key in note.lost).items():
        log.warning(f"{n_images:,} images have what this format has no place for: {_LOSSES[key]}.")
