"""An image on its way into another tool's dataset, and the objects in it."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from segdask.core.drawing import PALETTE
from segdask.core.names import plain_name
from segdask.core.pieces import box_of, true_instances
from segdask.core.pixels import Shape
from segdask.core.types import Bytes, Mask, void_of
from segdask.evaluation.instances import box_fits
from segdask.formats.labels.masks import count_classes, encode_levels, encode_mask
from segdask.formats.tools.objects.outlines import one_ring
from segdask.formats.tools.objects.shapes import Shaped, rasterise

MODEL_LABELLED = "model-labelled by segdask"


class Thing(NamedTuple):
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
    labels: dict[str, Any]  # "tags", "boxes", "ignored", "caption", "url" and so on
    mask: Mask | None = None
    model_labelled: bool = False
    objects: list[Shaped] | None = None  # as another tool gave them
    instances: np.ndarray | None = None  # a number for each object
    detections: list[list[Any]] | None = (
        None  # a label, four corners and a score for each of those numbers
    )
    confidence: Bytes | None = None  # × 255, of each pixel
    class_confidences: dict[str, float] | None = (
        None  # if it is among a run's results, corrected or not
    )

    @property
    def path(self) -> str:
        return f"{self.name}.{self.suffix}"

    @property
    def is_labelled(self) -> bool:
        """Tell whether its objects are known, though there may be none. Else it must not pass for an empty scene."""
        has_boxes = "boxes" in self.labels or "ignored" in self.labels
        return self.mask is not None or has_boxes or self.labels.get("tags") == []

    @property
    def void(self) -> np.ndarray | None:
        """Its void pixels, if it has any."""
        pixels = None if self.mask is None else self.mask == void_of(self.mask)
        return pixels if pixels is not None and pixels.any() else None

    def keep_only(self, classes: Container[str], tags_too: bool) -> None:
        """Drop the boxes and objects of all other classes, such as the background. Classes go by their plain names."""
        had_boxes = bool(self.labels.get("boxes"))
        for key in self.labels.keys() & {"boxes", "ignored"}:
            self.labels[key] = [box for box in self.labels[key] if plain_name(box[0]) in classes]
        if had_boxes and not self.labels["boxes"]:
            self.labels.setdefault("tags", [])  # it is known to hold none
        if tags_too and "tags" in self.labels:
            self.labels["tags"] = [tag for tag in self.labels["tags"] if plain_name(tag) in classes]
        if self.objects:
            self.objects = [one for one in self.objects if plain_name(one.label) in classes]

    def mask_file(self, palette: Bytes = PALETTE) -> bytes:
        assert self.mask is not None
        return encode_mask(self.mask, palette, self.model_labelled)

    def instances_file(self) -> bytes | None:
        """Return a 16-bit PNG file with a number for each object, if more is known of them than the mask shows."""
        if self.instances is None and not any(one.is_outlined for one in self.objects or ()):
            return None
        return encode_levels(self.number_things(np.uint16), self.model_labelled)

    def number_things(self, dtype: type[np.unsignedinteger]) -> np.ndarray:
        """Return each pixel's place in `things`, from 1, or 0."""
        numbers = np.zeros(self.shape, dtype)
        for number, one in enumerate(self.things, 1):
            if one.mask:
                numbers[one.mask()] = number
        return numbers

    @cached_property
    def things(self) -> list[Thing]:
        """Its objects, by the best that is known of them."""
        if self.detections is not None and self.instances is not None:
            rows = ((i, row) for i, row in enumerate(self.detections, 1) if row[0] in self.classes)
            return [
                Thing(row[0], row[1:5], partial(np.equal, self.instances, i), row[5])
                for i, row in rows
            ]
        if self.objects and (self.mask is None or any(one.is_outlined for one in self.objects)):
            return [thing for one in self.objects if (thing := self._drawn(one))]
        boxed = [Thing(label, box, None) for label, *box in self.labels.get("boxes", ())]
        boxed += [
            Thing(label, box, None, difficult=True)
            for label, *box in self.labels.get("ignored", ())
        ]
        if self.mask is None:
            return boxed
        numbered = [_as_its_box_says(one, boxed) for one in self._numbered(self.mask)]
        done = {plain_name(one.label) for one in numbered}
        things = numbered + list(self._pieces(self.mask, boxed, done))
        if self.model_labelled:
            return [one._replace(score=self._score(one)) for one in things]
        if self.class_confidences is not None:  # COCO's scoring needs a score for every result
            return [one._replace(score=1.0) for one in things]
        return things

    def _drawn(self, one: Shaped) -> Thing | None:
        mask = partial(rasterise, one, self.shape, self.name) if one.is_outlined else None
        box = one.box or (box_of(pixels) if mask and (pixels := mask()).any() else None)
        return (
            Thing(one.label, box, mask, one.score, one.polygons, one.crowd, one.difficult)
            if box
            else None
        )

    def _numbered(self, mask: Mask) -> Iterator[Thing]:
        """Yield the objects in the map of instances. Each has the class that most of its pixels have."""
        from scipy.ndimage import find_objects

        if self.instances is None:
            return
        values, numbers = np.unique(self.instances, return_inverse=True)
        numbers = np.where(mask == void_of(mask), 0, numbers.reshape(self.shape) + 1)
        for number, window in enumerate(find_objects(numbers), 1):
            if window and values[number - 1]:
                label = int(np.bincount(mask[window][numbers[window] == number]).argmax())
                rows, columns = window
                box = [columns.start, rows.start, columns.stop, rows.stop]
                if label != self.background:
                    yield Thing(self.classes[label], box, partial(np.equal, numbers, number))

    def _pieces(self, mask: Mask, boxed: list[Thing], done: set[str]) -> Iterator[Thing]:
        """Yield the objects of the other classes: as their boxes divide them, or else as they hang together."""
        for label in count_classes(mask):
            name = self.classes[label]
            if label == self.background or plain_name(name) in done:
                continue
            own = [one for one in boxed if plain_name(one.label) == plain_name(name)]
            numbers, boxes = true_instances(mask == label, [list(one.box) for one in own], crumb=0)
            areas = np.bincount(numbers.ravel(), minlength=len(boxes) + 1)
            for number, box in enumerate(boxes, 1):
                piece = partial(np.equal, numbers, number) if areas[number] else None
                yield Thing(name, box, piece, difficult=bool(own) and own[number - 1].difficult)
        in_mask = {plain_name(self.classes[label]) for label in count_classes(mask)}
        yield from (one for one in boxed if plain_name(one.label) not in in_mask)

    def _score(self, one: Thing) -> float:
        """Return the model's confidence in an object's pixels, less for a speck beside a larger piece of its class."""
        if not one.mask:
            return 0.0
        pixels = one.mask()
        sure = (self.class_confidences or {}).get(one.label, 1.0)
        if self.confidence is not None:
            sure = float(self.confidence[pixels].mean()) / 255
        share = min(1, pixels.sum() / self._class_areas[one.label])
        return round(sure * float(share) ** 0.5, 4)

    @cached_property
    def _class_areas(self) -> dict[str, int]:
        assert self.mask is not None
        return {self.classes[label]: area for label, area in count_classes(self.mask).items()}


def _as_its_box_says(one: Thing, boxed: list[Thing]) -> Thing:
    """Mark an object as difficult if the box that fits it best is."""
    own = [other for other in boxed if plain_name(other.label) == plain_name(one.label)]
    fits = box_fits([one.box], [other.box for other in own])[0]
    return one._replace(difficult=own[int(fits.argmax())].difficult) if fits.any() else one
