"""Writing our own two layouts, which `layouts.folder` and `layouts.webdataset` read."""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator
from typing import cast

import msgspec

from segdask.formats.labels.annotations import BoxRow
from segdask.formats.layouts.webdataset import OTHER_PARTS
from segdask.formats.text import format_table
from segdask.formats.tools.format import AllExported, Exported, Files, Format
from segdask.formats.tools.objects.items import Item

_BOX_COLUMNS = ("image", "label", "x0", "y0", "x1", "y1")


class Folder(Format):
    """A dataset folder. An image's note is its boxes."""

    holds = frozenset(["tags", "ignored", "void"])
    heeds_orientation = True

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image
        if item.mask is None:
            return
        yield f"masks/{item.name}.png", item.mask_file()
        instances = item.instances_file()
        if instances:
            yield f"instances/{item.name}.png", instances

    def note(self, item: Item) -> list[BoxRow]:
        return boxes_of(item)

    def finish(self, notes: AllExported) -> Files:
        yield from super().finish(notes)
        if any("tags" in note.labels for note in notes()):
            yield "tags.csv", format_table(("image", "tags"), _tag_rows(notes))
        if any(note.labels.get("ignored") for note in notes()):
            columns = (*_BOX_COLUMNS, "difficult")
            yield "boxes.csv", format_table(columns, _box_rows_with_difficulty(notes))
        elif any(_noted_boxes(note) for note in notes()):
            yield "boxes.csv", format_table(_BOX_COLUMNS, _box_rows(notes))


def _noted_boxes(note: Exported) -> list[BoxRow]:
    return cast(list[BoxRow], note.own)


def _tag_rows(notes: AllExported) -> Iterator[tuple[str, str]]:
    for note in notes():
        if "tags" in note.labels:
            yield note.path, "|".join(note.labels["tags"])


def _box_rows(notes: AllExported) -> Iterator[list[object]]:
    for note in notes():
        for box in _noted_boxes(note):
            yield [note.path, *box]


def _box_rows_with_difficulty(notes: AllExported) -> Iterator[list[object]]:
    for row in _box_rows(notes):
        yield [*row, 0]
    for note in notes():
        for box in note.labels.get("ignored", ()):
            yield [note.path, *box, 1]


class WebDataset(Format):
    """A tar file for each shard. An image's files in it are named `<key>.<field>`."""

    holds = frozenset(["splits", "captions", "tags", "ignored", "void"])

    def write_shard(self, items: Iterable[Item], number: int, split: str | None) -> Files:
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w") as archive:
            for position, item in enumerate(items):
                key = f"{number:05}{position:04}"
                for field, data in _sample_of(item).items():
                    member = tarfile.TarInfo(f"{key}.{field}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
        yield shard_name(number, split, "tar"), file.getvalue()


def _sample_of(item: Item) -> dict[str, bytes]:
    """Return an image's files in a WebDataset, by field."""
    labels = {**item.labels, "boxes": boxes_of(item), "segdask_name": item.name}
    sample = {item.suffix.lower(): item.image, "json": json.dumps(labels).encode()}
    if item.mask is not None:
        sample["mask.png"] = item.mask_file()
    for part, data in instance_parts(item).items():
        sample[OTHER_PARTS[part]] = data
    return sample


def shard_name(number: int, split: str | None, suffix: str) -> str:
    name = f"{number:05}.{suffix}"
    return f"{split}-{name}" if split else name


def boxes_of(item: Item) -> list[BoxRow]:
    """Return the boxes of an image's detections, if it has any, or else those of its labels."""
    if item.detections:
        return [[thing.label, *thing.box] for thing in item.things]
    return item.labels.get("boxes", [])


def instance_parts(item: Item) -> dict[str, bytes]:
    """Return what tells an image's objects apart: its shapes as JSON, or a map of instances."""
    if item.has_outlines:
        return {"objects": msgspec.json.encode(item.objects)}
    instances = item.instances_file()
    return {"instances": instances} if instances else {}
