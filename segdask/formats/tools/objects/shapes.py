"""Polygons, run lengths, scribbles and boxes, from any tool, and the masks that they draw."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from segdask.core.errors import LabelError
from segdask.core.imaging.pixels import Shape
from segdask.core.names import BACKGROUND, number_names, plain_name
from segdask.core.types import Mask, mask_type, void_of

# These are chosen by hand.
_STROKE_WIDTH = 3  # pixels; a scribble speaks only of what lies right under it
_MAX_OVERHANG = 4  # image sides by which a point may lie outside; a farther one is moved in
_ELLIPSE_POINTS = 64

RunLengths = dict[str, Any]
"""A mask in COCO's run-length encoding, with "size" and "counts". It is checked when drawn."""


class AnnotatedObject(msgspec.Struct, omit_defaults=True):
    """One object, or one mark on an image. Stores hold these as JSON, by their fields' names."""

    label: str
    box: list[float] | None = None  # x0, y0, x1, y1
    polygons: list[list[float]] = []  # x, y, x, y, …
    runs: RunLengths | None = None
    stroke: list[float] = []  # x, y, x, y, … of a scribble
    segment: int | None = None  # its number in a panoptic image
    void: bool = False  # it marks pixels to ignore, and has no class
    crowd: bool = False
    difficult: bool = False
    score: float | None = None

    @property
    def is_outlined(self) -> bool:
        return bool(self.polygons or self.runs or self.segment is not None)

    @property
    def marks_pixels(self) -> bool:
        """Tell whether it says which pixels are its own, as an outline or a scribble does."""
        return self.is_outlined or bool(self.stroke)

    @property
    def has_box_with_area(self) -> bool:
        if not self.box:
            return False
        x0, y0, x1, y1 = self.box
        return x1 > x0 and y1 > y0

    @property
    def is_object(self) -> bool:
        return not (self.void or self.stroke)


class Annotation(msgspec.Struct, omit_defaults=True):
    """All that a tool says of one image."""

    origin: str  # the file that says it
    objects: list[AnnotatedObject] = []
    shape: tuple[int, int] | None = None
    relative: bool = False  # coordinates run from 0 to 1
    tags: list[str] = []
    metadata: dict[str, object] = {}  # its caption, URL and id
    mask: str | None = None  # the address of a file, as are the next two
    instances: str | None = None
    segments: str | None = None  # a panoptic image
    split: str | None = None
    is_labelled: bool = True  # else it only lists the image
    is_exhaustive: bool = True  # it has every object
    model_labelled: bool = False

    @property
    def has_background(self) -> bool:
        """Tell whether the pixels outside its shapes are background, and not unknown."""
        has_scribbles = any(shaped.stroke for shaped in self.objects)
        has_outlines = any(shaped.is_outlined for shaped in self.objects)
        if has_scribbles and not has_outlines:
            return False
        return self.is_exhaustive and not self.segments

    def to_json(self) -> str:
        # msgspec's own encoder refuses a file's name that is not valid text.
        return json.dumps(msgspec.to_builtins(self))

    @classmethod
    def from_json(cls, text: str) -> "Annotation":
        return msgspec.convert(json.loads(text), cls)


def in_pixels(shaped: AnnotatedObject, shape: Shape) -> AnnotatedObject:
    """Return an object whose coordinates run from 0 to 1 with them in pixels."""
    height, width = shape

    def scaled(points: Sequence[float]) -> list[float]:
        return (np.reshape(points, (-1, 2)) * (width, height)).ravel().tolist()

    box = scaled(shaped.box) if shaped.box else None
    polygons = [scaled(polygon) for polygon in shaped.polygons]
    return msgspec.structs.replace(shaped, box=box, polygons=polygons)


def draw(annotation: Annotation, shape: Shape, classes: Sequence[str]) -> Mask:
    """Return the mask of an image's shapes. It has three layers, in each of which later ones win.

    Lowest lie the objects that have only a box, as void. Then come outlines and scribbles, with
    their classes. On top, as void, lie the marks to ignore, crowds and difficult objects.
    """
    boxes_only = []
    with_class = []
    ignored = []
    for shaped in annotation.objects:
        # In a panoptic image, a crowd's class is certain.
        is_unclear_crowd = shaped.crowd and not annotation.segments
        if not shaped.marks_pixels:
            boxes_only.append(shaped)
        elif shaped.void or shaped.difficult or is_unclear_crowd:
            ignored.append(shaped)
        else:
            with_class.append(shaped)

    numbers = number_names(classes)
    mask = np.empty(shape, mask_type(len(classes)))
    void = void_of(mask)
    mask[:] = numbers[BACKGROUND] if annotation.has_background else void
    for shaped in boxes_only:
        mask[rasterise(shaped, shape, annotation.origin)] = void
    for shaped in with_class:
        mask[rasterise(shaped, shape, annotation.origin)] = numbers[plain_name(shaped.label)]
    for shaped in ignored:
        mask[rasterise(shaped, shape, annotation.origin)] = void
    return mask


def rasterise(shaped: AnnotatedObject, shape: Shape, origin: str) -> np.ndarray:
    """Return an object's pixels, as booleans. One with only a box fills that."""
    try:
        if shaped.runs:
            return _decode_runs(shaped.runs, shape)
        if shaped.stroke:
            return _draw_stroke(shaped.stroke, shape)
        if shaped.polygons:
            return _fill_polygons(shaped.polygons, shape)
        corners = box_corners(shaped.box or ())
        return _fill_polygons([corners.ravel().tolist()], shape)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise LabelError(
            f"{origin}: an outline of {shaped.label} cannot be drawn: {error}."
        ) from None


def _decode_runs(runs: RunLengths, shape: Shape) -> np.ndarray:
    from pycocotools import mask as coco_masks

    height, width = shape
    counts = runs["counts"]
    is_compressed = not isinstance(counts, list)
    has_right_size = tuple(runs["size"]) == shape
    if not (has_right_size and (is_compressed or sum(counts) == height * width)):
        raise ValueError(f"its run lengths do not fill {width}×{height} pixels")
    compressed = runs if is_compressed else coco_masks.frPyObjects(runs, height, width)
    return coco_masks.decode(compressed) > 0


def _fill_polygons(polygons: Sequence[Sequence[float]], shape: Shape) -> np.ndarray:
    """Fill polygons with COCO's own code, so that the pixels are those that its scoring uses."""
    from pycocotools import mask as coco_masks

    clipped = [_near_the_image(polygon, shape) for polygon in polygons]
    union = coco_masks.merge(coco_masks.frPyObjects(clipped, *shape))
    return coco_masks.decode(union) > 0


def _draw_stroke(stroke: Sequence[float], shape: Shape) -> np.ndarray:
    height, width = shape
    points = _near_the_image(stroke, shape)
    canvas = Image.new("1", (width, height))
    pen = ImageDraw.Draw(canvas)
    pen.line(points, 1, _STROKE_WIDTH)
    # A square on each point fills the joints, and draws a scribble of one point.
    reach = _STROKE_WIDTH // 2
    for x, y in np.reshape(points, (-1, 2)).tolist():
        pen.rectangle((x - reach, y - reach, x + reach, y + reach), 1)
    return np.asarray(canvas)


def _near_the_image(points: Sequence[float], shape: Shape) -> list[float]:
    """Move far points in, since the work of drawing grows with an outline's length."""
    height, width = shape
    sides = np.array([width, height])
    overhang = _MAX_OVERHANG * sides
    return np.reshape(points, (-1, 2)).clip(-overhang, sides + overhang).ravel().tolist()


def encode_runs(mask: np.ndarray) -> RunLengths:
    """Return a mask as COCO's compressed run lengths."""
    from pycocotools import mask as coco_masks

    encoded = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def place_patch(
    label: str, patch: np.ndarray, corner: tuple[int, int], shape: Shape
) -> AnnotatedObject:
    """Return the object that a small mask shows, whose top left corner is at this x and y."""
    height, width = shape
    canvas = Image.new("1", (width, height))
    canvas.paste(Image.fromarray(patch > 0), corner)
    box = canvas.getbbox()
    if not box:
        return AnnotatedObject(label)
    return AnnotatedObject(label, box=list(map(float, box)), runs=encode_runs(np.asarray(canvas)))


def box_corners(box: Sequence[float]) -> np.ndarray:
    """Return the x and y of a box's corners, (4, 2), clockwise from its top left."""
    x0, y0, x1, y1 = box
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])


def bounding_box(points: np.ndarray) -> list[float]:
    """Return x0, y0, x1, y1 around some points, (n, 2)."""
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]


def ellipse(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    """Return points around an upright ellipse, (n, 2)."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
    unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.add(centre, np.multiply(radii, unit_circle))
