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
    """A dataset folder. What `finish` needs of an image is its boxes."""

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

    def keep_for_finish(self, item: Item) -> list[BoxRow]:
        return boxes_of(item)

    def finish(self, exported: AllExported) -> Files:
        yield from super().finish(exported)
        if any("tags" in image.labels for image in exported()):
            yield "tags.csv", format_table(("image", "tags"), _tag_rows(exported))
        if any(image.labels.get("ignored") for image in exported()):
            columns = (*_BOX_COLUMNS, "difficult")
            yield "boxes.csv", format_table(columns, _box_rows_with_difficulty(exported))
        elif any(_kept_boxes(image) for image in exported()):
            yield "boxes.csv", format_table(_BOX_COLUMNS, _box_rows(exported))


def _kept_boxes(image: Exported) -> list[BoxRow]:
    return cast(list[BoxRow], image.own)


def _tag_rows(exported: AllExported) -> Iterator[tuple[str, str]]:
    for image in exported():
        if "tags" in image.labels:
            yield image.path, "|".join(image.labels["tags"])


def _box_rows(exported: AllExported) -> Iterator[list[object]]:
    for image in exported():
        for box in _kept_boxes(image):
            yield [image.path, *box]


def _box_rows_with_difficulty(exported: AllExported) -> Iterator[list[object]]:
    for row in _box_rows(exported):
        yield [*row, 0]
    for image in exported():
        for box in image.labels.get("ignored", ()):
            yield [image.path, *box, 1]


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
