"""Polygons, run lengths, lines and boxes, from any tool, and the masks that they draw."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from segdask.core.errors import LabelError
from segdask.core.names import BACKGROUND, number_names, plain_name
from segdask.core.pixels import Shape
from segdask.core.types import Mask, mask_type, void_of

_STROKE_WIDTH = 3  # pixels; a scribble speaks only of what lies right under it
_BOX_CORNERS = [0, 1, 2, 1, 2, 3, 0, 3]


class Shaped(msgspec.Struct, omit_defaults=True):
    """One object, or one mark on an image."""

    label: str
    box: list[float] | None = None  # x0, y0, x1, y1
    polygons: list[list[float]] = []  # x, y, x, y, …
    runs: Any = None  # COCO's run lengths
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
    def is_object(self) -> bool:
        return not (self.void or self.stroke)


class Annotation(msgspec.Struct, omit_defaults=True):
    """All that a tool says of one image."""

    origin: str
    objects: list[Shaped] = []
    shape: tuple[int, int] | None = None
    relative: bool = False  # coordinates run from 0 to 1
    tags: list[str] = []
    about: dict[str, Any] = {}  # its caption, URL and id
    mask: str | None = None  # the address of a file, as are the next two
    instances: str | None = None
    segments: str | None = None  # of a panoptic image
    split: str | None = None
    is_labelled: bool = True  # else it only lists the image
    is_exhaustive: bool = True  # it has every object
    model_labelled: bool = False

    @property
    def has_background(self) -> bool:
        """Tell whether the pixels outside its shapes are background. Around scribbles nothing is known."""
        only_scribbles = any(one.stroke for one in self.objects) and not any(
            one.is_outlined for one in self.objects
        )
        return self.is_exhaustive and not (only_scribbles or self.segments)


def in_pixels(one: Shaped, shape: Shape) -> Shaped:
    """Return an object whose coordinates run from 0 to 1 with them in pixels."""

    def scaled(points: Sequence[float]) -> list[float]:
        return (np.reshape(points, (-1, 2)) * shape[::-1]).ravel().tolist()

    return msgspec.structs.replace(
        one, box=one.box and scaled(one.box), polygons=list(map(scaled, one.polygons))
    )


def draw(annotation: Annotation, shape: Shape, classes: Sequence[str]) -> Mask:
    """Later objects lie on earlier ones, and void on all. An object with only a box is void, under the others."""
    numbers = number_names(classes)
    mask = np.empty(shape, mask_type(len(classes)))
    mask[:] = numbers[BACKGROUND] if annotation.has_background else void_of(mask)

    def is_void(one: Shaped) -> bool:
        unclear = (
            one.crowd and not annotation.segments
        ) or one.difficult  # a panoptic crowd's class is certain
        return one.void or unclear or not (one.is_outlined or one.stroke)

    def layer(one: Shaped) -> int:
        return 0 if not (one.is_outlined or one.stroke) else 2 if is_void(one) else 1

    for one in sorted(annotation.objects, key=layer):
        pixels = rasterise(one, shape, annotation.origin)
        mask[pixels] = void_of(mask) if is_void(one) else numbers[plain_name(one.label)]
    return mask


def rasterise(one: Shaped, shape: Shape, origin: str) -> np.ndarray:
    from pycocotools import mask as runs

    sides = np.array(shape[::-1])

    def near_the_image(
        points: Sequence[float],
    ) -> list[float]:  # the work of drawing goes by the outline's length
        return np.reshape(points, (-1, 2)).clip(-4 * sides, 5 * sides).ravel().tolist()

    try:
        if one.runs:
            counts = one.runs["counts"]
            if tuple(one.runs["size"]) != shape or (
                isinstance(counts, list) and sum(counts) != shape[0] * shape[1]
            ):
                raise ValueError(f"its run lengths do not fill {shape[1]}×{shape[0]} pixels")
            return (
                runs.decode(
                    runs.frPyObjects(one.runs, *shape) if isinstance(counts, list) else one.runs
                )
                > 0
            )
        if one.stroke:
            return _draw_stroke(near_the_image(one.stroke), shape)
        polygons = one.polygons or [np.array(one.box)[_BOX_CORNERS].tolist()]
        return (
            runs.decode(runs.merge(runs.frPyObjects(list(map(near_the_image, polygons)), *shape)))
            > 0
        )
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise LabelError(f"{origin}: an outline of {one.label} cannot be drawn: {error}.") from None


def _draw_stroke(points: list[float], shape: Shape) -> np.ndarray:
    canvas = Image.new("1", shape[::-1])
    pen = ImageDraw.Draw(canvas)
    pen.line(points, 1, _STROKE_WIDTH)
    reach = _STROKE_WIDTH // 2
    for x, y in np.reshape(points, (-1, 2)).tolist():  # the joints, or a lone point
        pen.rectangle((x - reach, y - reach, x + reach, y + reach), 1)
    return np.asarray(canvas)


def encode_runs(mask: np.ndarray) -> dict[str, Any]:
    """Return a mask as COCO's compressed run lengths."""
    from pycocotools import mask as runs

    encoded = runs.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": encoded["counts"].decode()}


def place_patch(label: str, patch: np.ndarray, corner: tuple[int, int], shape: Shape) -> Shaped:
    """Return the object that a small mask shows, whose top left corner is at this x and y."""
    canvas = Image.new("1", shape[::-1])
    canvas.paste(Image.fromarray(patch > 0), corner)
    box = canvas.getbbox()
    return (
        Shaped(label, list(map(float, box)), runs=encode_runs(np.asarray(canvas)))
        if box
        else Shaped(label)
    )


def ellipse(centre: Sequence[float], radii: Sequence[float]) -> np.ndarray:
    """Return points around an upright ellipse, (64, 2)."""
    turns = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return np.add(centre, np.multiply(radii, np.column_stack([np.cos(turns), np.sin(turns)])))
