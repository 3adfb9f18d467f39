"""LabelMe: a JSON file of shapes beside each image."""

import base64
import json
import posixpath
from typing import Any

import msgspec
import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.names import plain_name
from segdask.core.pixels import Shape, require_within_limit
from segdask.formats import files
from segdask.formats.dataset import Dataset
from segdask.formats.labels.masks import decode_mask
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import walk
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools.format import Files, Format
from segdask.formats.tools.objects.annotated import Annotated
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing
from segdask.formats.tools.objects.outlines import one_ring
from segdask.formats.tools.objects.shapes import Annotation, Shaped, ellipse, place_patch

IGNORED = "__ignore__"
_MAX_BYTES = 2**28  # a file may hold its image


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None  # the polygons of one object share it
    mask: str | None = None
    score: float | None = None
    flags: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_height: int | None = None
    image_width: int | None = None
    flags: dict[str, bool] | None = None
    description: Any = None


class LabelMe(Format):
    holds = frozenset(["scores", "tags", "ignored", "void"])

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
                annotation, image_path = _read_file(url)
                stem = f"{top.url}/{path[:-5]}".removeprefix(f"{images.images}/").removeprefix(
                    f"{top.url}/"
                )
                images.add(
                    annotation,
                    stem,
                    image_path and posixpath.join(posixpath.dirname(stem), image_path),
                )
        listed = read_classes(url) if (url := top.find("classes.txt", "labels.txt") or "") else ()
        return images.finish(
            images.classes(name for name in (*listed, *sorted(images.names)) if name != IGNORED)
        )

    def write(self, item: Item) -> Files:
        yield item.path, item.image
        if not (item.is_labelled or item.labels.get("tags")):
            return
        shapes = [_shape_of(one) for one in item.things]
        if (void := item.void) is not None:
            shapes.append(_shape(IGNORED, one_ring(void), "polygon"))
        file: dict[str, Any] = {
            "version": "5.5.0",
            "flags": dict.fromkeys(item.labels.get("tags", ()), True),
            "shapes": shapes,
            "imagePath": item.path.rpartition("/")[2],
            "imageData": None,
            "imageHeight": item.shape[0],
            "imageWidth": item.shape[1],
        }
        if item.model_labelled:
            file["description"] = MODEL_LABELLED
        yield f"{item.name}.json", json.dumps(file).encode()


def _shape_of(one: Thing) -> dict[str, Any]:
    ring = one.ring()
    shape = (
        _shape(one.label, ring, "polygon") if len(ring) else _shape(one.label, one.box, "rectangle")
    )
    shape["flags"] = {
        flag: True
        for flag, is_set in (("crowd", one.crowd), ("difficult", one.difficult))
        if is_set
    }
    return shape if one.score is None else shape | {"score": one.score}


def _shape(label: str, points: Any, kind: str) -> dict[str, Any]:
    pairs = np.reshape(points, (-1, 2)).tolist()
    return {"label": label, "points": pairs, "shape_type": kind, "group_id": None, "flags": {}}


def _is_labelme(url: str) -> bool:
    return b'"shapes"' in files.read_range(url, 0, 2**16).replace(b"\0", b"")


def _read_file(url: str) -> tuple[Annotation, str]:
    """Return the annotation, and the file name of its image."""
    try:
        file = msgspec.json.decode(read_text(url, _MAX_BYTES), type=_File, strict=False)
        shape = (
            (file.image_height, file.image_width)
            if file.image_height and file.image_width
            else None
        )
        objects = _read_shapes(file.shapes, shape, url)
    except (msgspec.DecodeError, ValueError, IndexError, ImageError) as error:
        raise LabelError(f"{url}: this is not sound LabelMe: {error}.") from None
    tags = [tag for tag, is_set in (file.flags or {}).items() if is_set and tag != IGNORED]
    annotation = Annotation(
        url, objects, shape, tags=tags, model_labelled=file.description == MODEL_LABELLED
    )
    return annotation, (file.image_path or "").replace("\\", "/").rpartition("/")[2]


def _read_shapes(shapes: list[_Shape], shape: Shape | None, url: str) -> list[Shaped]:
    objects = []
    groups: dict[tuple[str, int | str], Shaped] = {}
    only_scribbles = all(_kind(one) in ("line", "linestrip", "point", "points") for one in shapes)
    for one in shapes:
        if _kind(one) in ("point", "points"):
            # Beside objects these are keypoints. With no area, they are counted and left out.
            dots = [Shaped(one.label, stroke=list(point)) for point in one.points]
            objects += dots if only_scribbles else [Shaped(one.label)]
            continue
        shaped = _shaped(one, shape, url)
        shaped.void = one.label.strip().lower() == IGNORED
        shaped.crowd = (one.flags or {}).get("crowd") is True
        shaped.difficult = (one.flags or {}).get("difficult") is True
        shaped.score = one.score
        first = shaped
        if shaped.polygons and one.group_id is not None:
            first = groups.setdefault((one.label, one.group_id), shaped)
        if first is shaped:
            objects.append(shaped)
        else:
            first.polygons += shaped.polygons
    return objects


def _kind(one: _Shape) -> str:
    return plain_name(one.shape_type or "polygon")


def _shaped(one: _Shape, shape: Shape | None, url: str) -> Shaped:
    points = np.array(one.points)
    match _kind(one):
        case "polygon" | "oriented rectangle":
            return Shaped(one.label, polygons=[points.ravel().tolist()])
        case "rectangle":
            return Shaped(one.label, [*points.min(0).tolist(), *points.max(0).tolist()])
        case "line" | "linestrip":
            return Shaped(one.label, stroke=points.ravel().tolist())
        case "circle":
            radius = float(np.linalg.norm(points[1] - points[0]))
            return Shaped(
                one.label, polygons=[ellipse(points[0], (radius, radius)).ravel().tolist()]
            )
        case "mask" if one.mask and shape:
            require_within_limit(shape)
            x0, y0 = points.min(0).astype(int).tolist()
            return place_patch(
                one.label, decode_mask(base64.b64decode(one.mask), url), (x0, y0), shape
            )
    raise ValueError(f"a shape of the type {one.shape_type!r} cannot be drawn")
