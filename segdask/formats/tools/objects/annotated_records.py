"""Reading images with another tool's annotations, as records with masks, boxes and objects."""

import json
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from segdask.core.errors import ImageError
from segdask.core.imaging.pixels import Shape, require_within_limit
from segdask.formats import files
from segdask.formats.dataset import Entry, Record
from segdask.formats.images import read_shape
from segdask.formats.labels.annotations import BoxRow
from segdask.formats.labels.masks import decode_instances, encode_mask
from segdask.formats.layouts.folder import read_files
from segdask.formats.tools.objects.shapes import (
    AnnotatedObject,
    Annotation,
    draw,
    encode_runs,
    in_pixels,
)

DRAWN = "drawn"
"""Stands in an entry for the address of a mask that is drawn from shapes."""

_BOX_DECIMALS = 2  # chosen by hand


def read_annotated(
    classes: tuple[str, ...], entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Read entries whose `extra` is their annotation, if they have one."""
    for entry in entries:
        yield _read_record(entry, parts, classes)


def _read_record(entry: Entry, parts: Sequence[str], classes: tuple[str, ...]) -> Record:
    from_annotation = {"labels", "objects", "instances"}
    in_files = entry._replace(labels=None)
    if entry.mask == DRAWN:
        from_annotation.add("mask")
        in_files = in_files._replace(mask=None)
    wanted = from_annotation.intersection(parts)
    if not (entry.extra and wanted):
        return next(read_files([in_files], parts))

    annotation = Annotation.from_json(entry.extra)
    needs_size_of_image = annotation.is_labelled and not annotation.shape
    record = next(read_files([in_files], [*parts, "image"] if needs_size_of_image else parts))
    found = dict(record.parts)
    if not record.error:
        try:
            found |= _make_parts(annotation, record, wanted, classes)
        except ImageError as error:
            return record.failed(str(error))
        except OSError as error:
            cause = f"{error.filename} cannot be read: {error.strerror}"
            return record.failed(cause)
    asked_for = {part: data for part, data in found.items() if part in parts}
    origins = dict(record.origins)
    origins.setdefault("mask", f"{annotation.origin}, for {entry.name}")
    return Record(entry.name, asked_for, origins, record.error)


def _make_parts(
    annotation: Annotation, record: Record, wanted: set[str], classes: tuple[str, ...]
) -> dict[str, bytes]:
    if not annotation.is_labelled:
        return {"labels": _encode(annotation.metadata)} if annotation.metadata else {}

    shape = _shape_of(annotation, record)
    if annotation.relative:
        annotation.objects = [in_pixels(shaped, shape) for shaped in annotation.objects]
    if annotation.segments and wanted & {"mask", "objects"}:
        annotation.objects = _outline_segments(annotation.objects, annotation.segments)
    _clip_boxes(annotation.objects, shape)

    parts = {"labels": _encode(_labels(annotation))}
    if "objects" in wanted:
        objects = [shaped for shaped in annotation.objects if _is_visible_object(shaped)]
        parts["objects"] = msgspec.json.encode(objects)
    if "instances" in wanted and annotation.instances:
        parts["instances"] = files.read(annotation.instances)
    if "mask" in wanted:
        # A score of 1 is no sign of a model: we export corrected results with that.
        has_scores = any(shaped.score not in (None, 1) for shaped in annotation.objects)
        mask = draw(annotation, shape, classes)
        parts["mask"] = encode_mask(mask, model_labelled=annotation.model_labelled or has_scores)
    return parts


def _shape_of(annotation: Annotation, record: Record) -> Shape:
    """Return the image's height and width, on which its file and its annotation must agree."""
    stated = annotation.shape
    shape = read_shape(record.parts["image"]) if "image" in record.parts else stated
    assert shape
    if stated and stated != shape:
        raise ImageError(
            f"it is {shape[1]}×{shape[0]} pixels, "
            f"but {stated[1]}×{stated[0]} in {annotation.origin}"
        )
    require_within_limit(shape)
    return shape


def _outline_segments(objects: list[AnnotatedObject], url: str) -> list[AnnotatedObject]:
    """Return the objects with run lengths in place of their numbers in a panoptic image."""
    numbers = decode_instances(files.read(url))
    return [
        msgspec.structs.replace(shaped, runs=encode_runs(numbers == shaped.segment), segment=None)
        for shaped in objects
    ]


def _clip_boxes(objects: list[AnnotatedObject], shape: Shape) -> None:
    height, width = shape
    for shaped in objects:
        if shaped.box:
            clipped = np.clip(shaped.box, 0, (width, height, width, height))
            shaped.box = clipped.round(_BOX_DECIMALS).tolist()


def _is_visible_object(shaped: AnnotatedObject) -> bool:
    """A box that lay wholly outside the image has no area once it is clipped."""
    return shaped.is_object and (shaped.is_outlined or shaped.has_box_with_area)


def _labels(annotation: Annotation) -> dict[str, object]:
    boxes: dict[str, list[BoxRow]] = {}
    for shaped in annotation.objects:
        if shaped.is_object and shaped.box and shaped.has_box_with_area:
            key = "ignored" if shaped.crowd or shaped.difficult else "boxes"
            boxes.setdefault(key, []).append([shaped.label, *shaped.box])
    labels = {**annotation.metadata, **boxes}
    # An empty list of tags says that the image is known to hold no object.
    is_empty_scene = "boxes" not in boxes and annotation.has_background
    if annotation.tags or is_empty_scene:
        labels["tags"] = annotation.tags
    return labels


def _encode(labels: dict[str, object]) -> bytes:
    return json.dumps(labels, sort_keys=True).encode()
