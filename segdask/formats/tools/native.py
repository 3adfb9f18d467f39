"""Writing the two layouts that `formats.folder` and `formats.webdataset` read."""

import io
import json
import tarfile
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from segdask.formats.layouts.webdataset import OTHER_PARTS
from segdask.formats.text import format_table
from segdask.formats.tools.format import Files, Format, Notes
from segdask.formats.tools.objects.items import Item

_BOX_COLUMNS = ("image", "label", "x0", "y0", "x1", "y1")


class Folder(Format):
    holds = frozenset(["tags", "ignored", "void"])
    heeds_orientation = True

    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image
        if item.mask is not None:
            yield f"masks/{item.name}.png", item.mask_file()
            if instances := item.instances_file():
                yield f"instances/{item.name}.png", instances

    def note(self, item: Item) -> Any:
        return boxes_of(item)

    def finish(self, notes: Notes) -> Files:
        yield from super().finish(notes)
        if any("tags" in note.labels for note in notes()):
            rows = (
                (note.path, "|".join(note.labels["tags"]))
                for note in notes()
                if "tags" in note.labels
            )
            yield "tags.csv", format_table(("image", "tags"), rows)
        if any(note.labels.get("ignored") for note in notes()):
            ordinary = ([note.path, *box, 0] for note in notes() for box in note.own)
            ignored = (
                [note.path, *box, 1] for note in notes() for box in note.labels.get("ignored", ())
            )
            yield "boxes.csv", format_table((*_BOX_COLUMNS, "difficult"), chain(ordinary, ignored))
        elif any(note.own for note in notes()):
            yield (
                "boxes.csv",
                format_table(
                    _BOX_COLUMNS, ([note.path, *box] for note in notes() for box in note.own)
                ),
            )


class WebDataset(Format):
    holds = frozenset(["splits", "captions", "tags", "ignored", "void"])

    def write_shard(self, items: Iterable[Item], number: int, split: str | None) -> Files:
        file = io.BytesIO()
        with tarfile.open(fileobj=file, mode="w") as archive:
            for i, item in enumerate(items):
                labels = item.labels | {"boxes": boxes_of(item), "segdask_name": item.name}
                members = {item.suffix.lower(): item.image, "json": json.dumps(labels).encode()}
                if item.mask is not None:
                    members["mask.png"] = item.mask_file()
                members |= {OTHER_PARTS[part]: data for part, data in other_parts(item).items()}
                for field, data in members.items():
                    member = tarfile.TarInfo(f"{number:05}{i:04}.{field}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
        yield shard_name(number, split, "tar"), file.getvalue()


def shard_name(number: int, split: str | None, suffix: str) -> str:
    return f"{split}-{number:05}.{suffix}" if split else f"{number:05}.{suffix}"


def boxes_of(item: Item) -> list[list[Any]]:
    return (
        [[one.label, *one.box] for one in item.things]
        if item.detections
        else item.labels.get("boxes", [])
    )


def other_parts(item: Item) -> dict[str, bytes]:
    """Return what tells an image's objects apart: another tool's shapes as JSON, or else a map of instances."""
    if any(one.is_outlined for one in item.objects or ()):
        return {"objects": msgspec.json.encode(item.objects)}
    instances = item.instances_file()
    return {"instances": instances} if instances else {}
