"""An image on its way into another tool's dataset, and the objects in it."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.connected_components import box_of, true_instances
from segdask.core.imaging.drawing import PALETTE
from segdask.core.imaging.pixels import Shape
from segdask.core.names import plain_name
from segdask.core.types import Bytes, Mask, void_of
from segdask.evaluation.instances import box_fits
from segdask.formats.labels.annotations import BoxRow, ImageLabels
from segdask.formats.labels.masks import count_classes, encode_levels, encode_mask
from segdask.formats.tools.objects.outlines import one_ring
from segdask.formats.tools.objects.shapes import AnnotatedObject, rasterise

MODEL_LABELLED = "model-labelled by segdask"

_SCORE_DECIMALS = 4  # chosen by hand


class Thing(NamedTuple):
    """One object that is being written: a "thing", as COCO calls what can be counted."""

    label: str
    box: Sequence[float]  # x0, y0, x1, y1
    mask: Callable[[], np.ndarray] | None  # made when it is asked for: an image may have thousands
    score: float | None = None
    polygons: Sequence[Sequence[float]] = ()  # as they were drawn, if they were
    crowd: bool = False
    difficult: bool = False

    @property
    def is_ordinary(self) -> bool:
        return not (self.crowd or self.difficult)

    def ring(self) -> np.ndarray:
        """Return its outline as one polygon, (points, 2), with no points if it has only a box."""
        if len(self.polygons) == 1:
            return np.reshape(self.polygons[0], (-1, 2))
        return one_ring(self.mask()) if self.mask else np.zeros((0, 2))


@dataclass
class Item:
    """One image that is being written, with all its labels."""

    name: str  # of its files, less their suffixes
    suffix: str
    image: bytes
    shape: Shape
    split: str | None
    classes: tuple[str, ...]
    background: int | None  # the class that is no object
    labels: ImageLabels
    mask: Mask | None = None
    model_labelled: bool = False
    objects: list[AnnotatedObject] | None = None  # as another tool gave them
    instances: np.ndarray | None = None  # each pixel's object, from 1
    detections: list[BoxRow] | None = None  # a scored box for each of those objects
    confidence: Bytes | None = None  # of each pixel, from 0 to 255
    # An image has these if it is among a run's results, whether or not its mask was corrected.
    class_confidences: dict[str, float] | None = None

    @property
    def path(self) -> str:
        return f"{self.name}.{self.suffix}"

    @property
    def is_labelled(self) -> bool:
        """Tell whether its objects are known, though there may be none.

        An image of which they are not must never be written so that it passes for an empty scene.
        """
        has_boxes = "boxes" in self.labels or "ignored" in self.labels
        return self.mask is not None or has_boxes or self.labels.get("tags") == []

    @property
    def has_outlines(self) -> bool:
        """Tell whether another tool gave the outline of some object."""
        return any(shaped.is_outlined for shaped in self.objects or ())

    @property
    def void(self) -> np.ndarray | None:
        """Its void pixels, if it has any."""
        if self.mask is None:
            return None
        pixels = self.mask == void_of(self.mask)
        return pixels if pixels.any() else None

    def keep_only(self, classes: Container[str], tags_too: bool) -> None:
        """Drop the boxes and objects of all classes but those that have these plain names."""

        def is_kept(name: str) -> bool:
            return plain_name(name) in classes

        labels = self.labels
        if labels.get("boxes"):
            labels["boxes"] = [box for box in labels["boxes"] if is_kept(box[0])]
            if not labels["boxes"]:
                labels.setdefault("tags", [])  # the image is known to hold none of the classes
        if "ignored" in labels:
            labels["ignored"] = [box for box in labels["ignored"] if is_kept(box[0])]
        if tags_too and "tags" in labels:
            labels["tags"] = [tag for tag in labels["tags"] if is_kept(tag)]
        if self.objects:
            self.objects = [shaped for shaped in self.objects if is_kept(shaped.label)]

    def mask_file(self, palette: Bytes = PALETTE) -> bytes:
        assert self.mask is not None
        return encode_mask(self.mask, palette, self.model_labelled)

    def instances_file(self) -> bytes | None:
        """Return a 16-bit PNG file of the objects, if more is known of them than the mask shows."""
        if self.instances is None and not self.has_outlines:
            return None
        return encode_levels(self.instance_map(np.uint16), self.model_labelled)

    def instance_map(self, dtype: type[np.unsignedinteger]) -> np.ndarray:
        """Return each pixel's place in `things`, from 1, or 0."""
        numbers = np.zeros(self.shape, dtype)
        for number, thing in enumerate(self.things, 1):
            if thing.mask:
                numbers[thing.mask()] = number
        return numbers

    @cached_property
    def things(self) -> list[Thing]:
        """Its objects, from the best source that it has: detections, shapes, a mask, or boxes."""
        if self.detections is not None and self.instances is not None:
            return list(self._from_detections(self.detections, self.instances))
        if self.objects and (self.mask is None or self.has_outlines):
            return list(self._from_shapes(self.objects))
        boxed = list(self._from_boxes())
        if self.mask is None:
            return boxed

        things = self._from_mask(self.mask, boxed)
        if self.model_labelled:
            return [thing._replace(score=self._score(thing)) for thing in things]
        if self.class_confidences is not None:
            # This result has been corrected, but COCO's scoring needs a score for every one.
            return [thing._replace(score=1.0) for thing in things]
        return things

    def _from_detections(self, detections: list[BoxRow], instances: np.ndarray) -> Iterator[Thing]:
        for number, (label, x0, y0, x1, y1, score, *_) in enumerate(detections, 1):
            if label in self.classes:
                yield Thing(label, [x0, y0, x1, y1], partial(np.equal, instances, number), score)

    def _from_shapes(self, objects: list[AnnotatedObject]) -> Iterator[Thing]:
        for shaped in objects:
            mask = partial(rasterise, shaped, self.shape, self.name) if shaped.is_outlined else None
            box: Sequence[float] | None = shaped.box
            if not box and mask:
                pixels = mask()
                box = box_of(pixels) if pixels.any() else None
            if box:
                yield Thing(
                    shaped.label,
                    box,
                    mask,
                    score=shaped.score,
                    polygons=shaped.polygons,
                    crowd=shaped.crowd,
                    difficult=shaped.difficult,
                )

    def _from_boxes(self) -> Iterator[Thing]:
        for label, *box in self.labels.get("boxes", ()):
            yield Thing(label, box, mask=None)
        for label, *box in self.labels.get("ignored", ()):
            yield Thing(label, box, mask=None, difficult=True)

    def _from_mask(self, mask: Mask, boxed: list[Thing]) -> list[Thing]:
        """Return the objects in the map of instances, then those of the classes that it lacks."""
        things = []
        if self.instances is not None:
            for thing in self._from_instances(self.instances, mask):
                things.append(_with_difficulty_of_box(thing, boxed))
        done = {plain_name(thing.label) for thing in things}
        in_mask = set()
        for label in count_classes(mask):
            name = self.classes[label]
            in_mask.add(plain_name(name))
            if label != self.background and plain_name(name) not in done:
                things.extend(_split_class(name, mask == label, boxed))
        things.extend(thing for thing in boxed if plain_name(thing.label) not in in_mask)
        return things

    def _from_instances(self, instances: np.ndarray, mask: Mask) -> Iterator[Thing]:
        """Yield the objects in a map of instances. Each has the class of most of its pixels."""
        from scipy.ndimage import find_objects

        # Number the map's values from 1 without gaps, and keep 0 for the void pixels.
        values, ranks = np.unique(instances, return_inverse=True)
        numbers = np.where(mask == void_of(mask), 0, ranks.reshape(self.shape) + 1)
        for number, window in enumerate(find_objects(numbers), 1):
            is_object = values[number - 1] != 0
            if window is None or not is_object:
                continue
            pixel_classes = mask[window][numbers[window] == number]
            label = int(np.bincount(pixel_classes).argmax())
            if label != self.background:
                rows, columns = window
                box = [columns.start, rows.start, columns.stop, rows.stop]
                yield Thing(self.classes[label], box, partial(np.equal, numbers, number))

    def _score(self, thing: Thing) -> float:
        """Return the model's confidence in an object, less for a speck beside a larger piece."""
        if not thing.mask:
            return 0.0
        pixels = thing.mask()
        if self.confidence is not None:
            confidence = float(self.confidence[pixels].mean()) / 255
        else:
            confidence = (self.class_confidences or {}).get(thing.label, 1.0)
        share_of_class = float(min(1, pixels.sum() / self._class_areas[thing.label]))
        return round(confidence * share_of_class**0.5, _SCORE_DECIMALS)

    @cached_property
    def _class_areas(self) -> dict[str, int]:
        assert self.mask is not None
        return {self.classes[label]: area for label, area in count_classes(self.mask).items()}


def _split_class(name: str, pixels: np.ndarray, boxed: list[Thing]) -> Iterator[Thing]:
    """Yield a class's objects: as its boxes divide its pixels, or else as connected components."""
    of_class = _of_class(name, boxed)
    numbers, boxes = true_instances(
        pixels, [list(thing.box) for thing in of_class], min_area_share=0
    )
    areas = np.bincount(numbers.ravel(), minlength=len(boxes) + 1)
    for number, box in enumerate(boxes, 1):
        mask = partial(np.equal, numbers, number) if areas[number] else None
        is_difficult = of_class[number - 1].difficult if of_class else False
        yield Thing(name, box, mask, difficult=is_difficult)


def _with_difficulty_of_box(thing: Thing, boxed: list[Thing]) -> Thing:
    """Mark an object as difficult if the box that overlaps it best is."""
    of_class = _of_class(thing.label, boxed)
    overlaps = box_fits([thing.box], [other.box for other in of_class])[0]
    if not overlaps.any():
        return thing
    best = of_class[int(overlaps.argmax())]
    return thing._replace(difficult=best.difficult)


def _of_class(name: str, things: list[Thing]) -> list[Thing]:
    return [thing for thing in things if plain_name(thing.label) == plain_name(name)]
