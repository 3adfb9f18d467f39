"""LabelMe: a JSON file of shapes beside each image."""

import base64
import json
from typing import Any

import msgspec
import numpy as np

from segdask.core.errors import LabelError
from segdask.core.names import plain_name
from segdask.core.types import VOID
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.folder import walk
from segdask.formats.masks import decode_mask
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools.format import Files, Format, Item, Top, one_ring
from segdask.formats.tools.shapes import Annotated, Annotation, Shaped, with_background

_IGNORED = "__ignore__"
_MAX_BYTES = 2**28  # a file may hold its image


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_height: int | None = None
    image_width: int | None = None
    flags: dict[str, bool] | None = None


class LabelMe(Format):
    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        tops = [top, *map(Top.of, sorted(top.folders.values())[:2])]
        if not any(_is_labelme(url) for one in tops for url in one.ending(".json")[:3]):
            return None
        images = Annotated(top.url, top.folders.get("images", top.url))
        if not labelled:
            return images.dataset
        for path, _ in walk(top.url, frozenset(["json"])):
            if _is_labelme(url := f"{top.url}/{path}"):
                images.add(path[:-5].removeprefix("images/"), _read_file(url))
        listed = read_classes(url) if (url := top.find("classes.txt", "labels.txt") or "") else ()
        return images.finish(with_background([n for n in (*listed, *sorted(images.names)) if n != _IGNORED], top.url))

    def write(self, item: Item) -> Files:
        shapes = [(one.label, one_ring(one.mask()) if one.mask else np.reshape(one.box, (2, 2))) for one in item.things]
        shapes += [(_IGNORED, one_ring(item.mask == VOID))] if item.mask is not None else []
        file: dict[str, Any] = {
            "version": "5.5.0",
            "flags": dict.fromkeys(item.labels.get("tags", ()), True),
            "shapes": [
                {"label": label, "points": points.tolist(), "shape_type": "polygon" if len(points) > 2 else "rectangle"}
                | {"group_id": None, "flags": {}}
                for label, points in shapes
                if len(points)
            ],
            "imagePath": item.path.rpartition("/")[2],
            "imageData": None,
            "imageHeight": item.shape[0],
            "imageWidth": item.shape[1],
        }
        yield item.path, item.image
        yield f"{item.name}.json", json.dumps(file).encode()


def _is_labelme(url: str) -> bool:
    return b'"shapes"' in files.read_range(url, 0, 2**12).replace(b"\0", b"")


def _read_file(url: str) -> Annotation:
    try:
        file = msgspec.json.decode(read_text(url, _MAX_BYTES), type=_File, strict=False)
        shape = (file.image_height, file.image_width) if file.image_height and file.image_width else None
        objects = [_shaped(one, shape, url) for one in file.shapes]
    except (msgspec.DecodeError, ValueError, IndexError) as error:
        raise LabelError(f"{url}: this is not sound LabelMe: {error}.") from None
    return Annotation(url, objects, shape, tags=[tag for tag, on in (file.flags or {}).items() if on])


def _shaped(one: _Shape, shape: Any, url: str) -> Shaped:
    points, void, kind = (
        np.array(one.points),
        plain_name(one.label) == plain_name(_IGNORED),
        plain_name(one.shape_type or "polygon"),
    )
    if kind == "rectangle":
        return Shaped(one.label, [*points.min(0).tolist(), *points.max(0).tolist()], void=void)
    if kind == "mask" and one.mask and shape:
        from pycocotools import mask as runs

        whole, (x0, y0) = np.zeros(shape, np.uint8, "F"), points.min(0).astype(int).clip(0)
        piece = decode_mask(base64.b64decode(one.mask), url)[: shape[0] - y0, : shape[1] - x0] > 0
        whole[y0 : y0 + piece.shape[0], x0 : x0 + piece.shape[1]] = piece
        box = [int(x0), int(y0), int(x0 + piece.shape[1]), int(y0 + piece.shape[0])]
        return Shaped(
            one.label,
            list(map(float, box)),
            runs={"size": shape, "counts": runs.encode(whole)["counts"].decode()},
            void=void,
        )
    if kind == "circle":
        turns = np.linspace(0, 2 * np.pi, 64, endpoint=False)
        points = points[0] + np.linalg.norm(points[1] - points[0]) * np.column_stack([np.cos(turns), np.sin(turns)])
    elif kind in ("line", "linestrip", "point", "points"):
        return Shaped(one.label)  # it is counted among those with no area
    elif kind not in ("polygon", "oriented rectangle"):
        raise ValueError(f"a shape of the type {one.shape_type!r} cannot be drawn")
    return Shaped(one.label, None, [points.ravel().tolist()], void=void)
