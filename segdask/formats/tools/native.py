"""Writing the two layouts that `formats.folder` and `formats.webdataset` read."""

import io
import json
import tarfile
from collections.abc import Callable, Iterable
from typing import Any

from segdask.formats.text import format_table
from segdask.formats.tools.format import Files, Format, Item, lines


class Folder(Format):
    def write(self, item: Item) -> Files:
        yield f"images/{item.path}", item.image
        if item.mask is not None:
            yield f"masks/{item.name}.png", item.mask_file()

    def note(self, item: Item) -> Any:
        return item.path, item.labels.get("tags"), boxes_of(item)

    def finish(self, notes: Callable[[], Iterable[Any]]) -> Files:
        if self.classes:
            yield "classes.txt", lines(self.classes)
        if any(tags is not None for _, tags, _ in notes()):
            rows = ((path, "|".join(tags)) for path, tags, _ in notes() if tags is not None)
            yield "tags.csv", format_table(("image", "tags"), rows)
        if any(boxes for _, _, boxes in notes()):
            corners = ([path, *box] for path, _, boxes in notes() for box in boxes)
            yield "boxes.csv", format_table(("image", "label", "x0", "y0", "x1", "y1"), corners)


class WebDataset(Format):
    def write_shard(self, items: Iterable[Item], number: int) -> Files:
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
            for i, item in enumerate(items):
                labels = item.labels | {"boxes": boxes_of(item), "segdask_name": item.name}
                members = {item.suffix.lower(): item.image, "json": json.dumps(labels).encode()}
                members |= {} if item.mask is None else {"mask.png": item.mask_file()}
                for suffix, data in members.items():
                    (member := tarfile.TarInfo(f"{number:05}{i:04}.{suffix}")).size = len(data)
                    archive.addfile(member, io.BytesIO(data))
        yield f"{number:05}.tar", file.getvalue()


def boxes_of(item: Item) -> list[list[Any]]:
    return [[one.label, *one.box] for one in item.detections] if item.detections else item.labels.get("boxes", [])
