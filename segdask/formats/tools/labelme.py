"""LabelMe: a JSON file of shapes beside each image."""

import base64
import json
import posixpath

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from segdask.core.errors import ImageError, LabelError
from segdask.core.imaging.pixels import Shape, require_within_limit
from segdask.core.names import plain_name
from segdask.formats.dataset import Dataset
from segdask.formats.labels.masks import decode_mask
from segdask.formats.layouts.top import Top
from segdask.formats.layouts.walking import walk
from segdask.formats.text import read_classes, read_text
from segdask.formats.tools.format import Files, Format
from segdask.formats.tools.objects.annotated import AnnotatedImages
from segdask.formats.tools.objects.items import MODEL_LABELLED, Item, Thing
from segdask.formats.tools.objects.outlines import one_ring
from segdask.formats.tools.objects.shapes import (
    AnnotatedObject,
    Annotation,
    bounding_box,
    ellipse,
    place_patch,
)
from segdask.formats.tools.sniffing import FILES_SNIFFED, TEXT_HEAD_BYTES, sniff

IGNORED = "__ignore__"
"""LabelMe's label for void."""

_VERSION = "5.5.0"  # the release of LabelMe whose files we imitate
_POINTS = ("point", "points")
_SCRIBBLES = ("line", "linestrip", *_POINTS)

# These are chosen by hand.
_MAX_BYTES = 2**28  # a file may hold its image
_SUBFOLDERS_SNIFFED = 2


class _Mark(msgspec.Struct):
    """One of a file's "shapes"."""

    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None  # the polygons of one object share it
    mask: str | None = None  # a PNG file, in base64
    score: float | None = None
    flags: dict[str, object] | None = None

    @property
    def kind(self) -> str:
        return plain_name(self.shape_type or "polygon")


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Mark]
    image_path: str | None = None
    image_height: int | None = None
    image_width: int | None = None
    flags: dict[str, bool] | None = None
    description: object = None

    @property
    def image_shape(self) -> Shape | None:
        if self.image_height and self.image_width:
            return self.image_height, self.image_width
        return None


class LabelMe(Format):
    holds = frozenset(["scores", "tags", "ignored", "void"])

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        subfolders = sorted(top.folders.values())[:_SUBFOLDERS_SNIFFED]
        if not any(map(_holds_labelme, [top, *map(Top.of, subfolders)])):
            return None
        images = AnnotatedImages(top.url, top.folders.get("images", top.url))
        if not labelled:
            return images.dataset
        for path, _ in walk(top.url, frozenset(["json"])):
            url = f"{top.url}/{path}"
            if _is_labelme(url):
                _add_file(url, images)
        list_url = top.find("classes.txt", "labels.txt")
        listed = read_classes(list_url) if list_url else ()
        names = [name for name in (*listed, *sorted(images.class_names)) if name != IGNORED]
        return images.finish(images.classes(names))

    def write(self, item: Item) -> Files:
        yield item.path, item.image
        if not (item.is_labelled or item.labels.get("tags")):
            return
        marks = [_format_thing(thing) for thing in item.things]
        void = item.void
        if void is not None:
            marks.append(_format_mark(IGNORED, one_ring(void), "polygon"))
        height, width = item.shape
        file = {
            "version": _VERSION,
            "flags": dict.fromkeys(item.labels.get("tags", ()), True),
            "shapes": marks,
            "imagePath": posixpath.basename(item.path),
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        if item.model_labelled:
            file["description"] = MODEL_LABELLED
        yield f"{item.name}.json", json.dumps(file).encode()


def _format_thing(thing: Thing) -> dict[str, object]:
    ring = thing.ring()
    if len(ring):
        mark = _format_mark(thing.label, ring, "polygon")
    else:
        mark = _format_mark(thing.label, thing.box, "rectangle")
    flags = {"crowd": thing.crowd, "difficult": thing.difficult}
    mark["flags"] = {flag: True for flag, is_set in flags.items() if is_set}
    if thing.score is not None:
        mark["score"] = thing.score
    return mark


def _format_mark(label: str, points: ArrayLike, kind: str) -> dict[str, object]:
    pairs = np.reshape(points, (-1, 2)).tolist()
    return {"label": label, "points": pairs, "shape_type": kind, "group_id": None, "flags": {}}


def _holds_labelme(top: Top) -> bool:
    return any(map(_is_labelme, top.ending(".json")[:FILES_SNIFFED]))


def _is_labelme(url: str) -> bool:
    return b'"shapes"' in sniff(url, TEXT_HEAD_BYTES)


def _add_file(url: str, images: AnnotatedImages) -> None:
    """Give a file's annotation to the image of its own name, or else to the one that it names."""
    try:
        file = msgspec.json.decode(read_text(url, _MAX_BYTES), type=_File, strict=False)
        objects = _read_marks(file.shapes, file.image_shape, url)
    except (msgspec.DecodeError, ValueError, IndexError, ImageError) as error:
        raise LabelError(f"{url}: this is not sound LabelMe: {error}.") from None
    flags = file.flags or {}
    tags = [tag for tag, is_set in flags.items() if is_set and tag != IGNORED]
    annotation = Annotation(url, objects, file.image_shape, tags=tags)
    annotation.model_labelled = file.description == MODEL_LABELLED

    stem = url[: -len(".json")].removeprefix(f"{images.folder}/").removeprefix(f"{images.url}/")
    # The path in the file may be another machine's, so only its last step is used.
    file_name = posixpath.basename((file.image_path or "").replace("\\", "/"))
    path = posixpath.join(posixpath.dirname(stem), file_name) if file_name else None
    images.add(annotation, stem, path)


def _read_marks(marks: list[_Mark], shape: Shape | None, url: str) -> list[AnnotatedObject]:
    objects = []
    groups: dict[tuple[str, int | str], AnnotatedObject] = {}
    has_only_scribbles = all(mark.kind in _SCRIBBLES for mark in marks)
    for mark in marks:
        if mark.kind in _POINTS:
            if has_only_scribbles:
                objects += [
                    AnnotatedObject(mark.label, stroke=list(point)) for point in mark.points
                ]
            else:
                # Beside objects these are keypoints. With no area, they are counted and left out.
                objects.append(AnnotatedObject(mark.label))
            continue

        shaped = _read_geometry(mark, shape, url)
        flags = mark.flags or {}
        shaped.void = mark.label.strip().lower() == IGNORED
        shaped.crowd = flags.get("crowd") is True
        shaped.difficult = flags.get("difficult") is True
        shaped.score = mark.score
        if shaped.polygons and mark.group_id is not None:
            group = (mark.label, mark.group_id)
            if group in groups:
                groups[group].polygons += shaped.polygons
                continue
            groups[group] = shaped
        objects.append(shaped)
    return objects


def _read_geometry(mark: _Mark, shape: Shape | None, url: str) -> AnnotatedObject:
    points = np.array(mark.points)
    match mark.kind:
        case "polygon" | "oriented rectangle":
            return AnnotatedObject(mark.label, polygons=[points.ravel().tolist()])
        case "rectangle":
            return AnnotatedObject(mark.label, box=bounding_box(points))
        case "line" | "linestrip":
            return AnnotatedObject(mark.label, stroke=points.ravel().tolist())
        case "circle":
            centre = points[0]
            radius = float(np.linalg.norm(points[1] - centre))
            outline = ellipse(centre, (radius, radius))
            return AnnotatedObject(mark.label, polygons=[outline.ravel().tolist()])
        case "mask" if mark.mask and shape:
            require_within_limit(shape)
            x0, y0 = points.min(axis=0).astype(int).tolist()
            patch = decode_mask(base64.b64decode(mark.mask), url)
            return place_patch(mark.label, patch, (x0, y0), shape)
    raise ValueError(f"a shape of the type {mark.shape_type!r} cannot be drawn")
