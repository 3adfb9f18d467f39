"""One card of the page: an image, its results drawn on it, and the numbers that it is sorted by.

A file that has gone or been damaged since the job leaves a gap in its card, and is no error.
"""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from segdask.core.digests import digest
from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.imaging.drawing import THUMBNAIL_PIXELS, data_url, heat, overlay
from segdask.core.names import number_names, plain_name
from segdask.core.types import VOID, Bytes, Mask, mask_type, void_of
from segdask.formats.dataset import Dataset, Record
from segdask.formats.images import decode
from segdask.formats.labels.legend import Legend, read_mask
from segdask.formats.labels.masks import count_classes, decode_regions
from segdask.pipelines.outputs.manifest import Manifest
from segdask.pipelines.outputs.results import result_name
from segdask.pipelines.outputs.run_record import Evaluation, Run
from segdask.pipelines.sources.locations import list_source

_RESULT_PARTS = ("mask", "regions", "confidence", "found", "voters", "workings")
# The size of mined images, and how many of them are shown in a row; chosen by hand.
_MINED_PIXELS = 5000
_N_EXAMPLES = 4
_N_NEIGHBOURS = 8
_N_TINTS = 200  # for the regions that voted for each detection; any number below VOID will do

log = logging.getLogger("segdask")

Parts = dict[str, bytes]


class Thumbnail(NamedTuple):
    name: str
    url: str


class TrainingSet(NamedTuple):
    """Some of the images that were mined to learn one tag."""

    tag: str
    kind: str
    positives: list[Thumbnail]
    negatives: list[Thumbnail]


class Mined(NamedTuple):
    tags: str
    neighbours: list[Thumbnail]
    training_sets: list[TrainingSet]


@dataclass
class Card:
    """Pictures are data URLs, and numbers are percentages."""

    name: str
    image: str | None = None
    layers: dict[str, str] = field(default_factory=dict)  # by their captions
    classes: list[int] = field(default_factory=list)  # those predicted, the largest first
    accuracy: float | None = None
    other_accuracy: float | None = None  # of the run that is compared
    confidence: float | None = None
    mined: Mined | None = None


class Cards:
    """Makes the card of any result, by its name."""

    def __init__(
        self,
        results: Dataset,
        run: Run | None,
        evaluation: Evaluation | None,
        other: Dataset | None,
    ) -> None:
        self.results = results
        self.evaluation = evaluation
        self.other = other
        self.kind = run.kind if run else "masks"
        self.details = run.details if run else {}
        self.sources = run.sources if run else []
        self.classes = evaluation.true_legend.classes if evaluation else results.classes or ()
        self.truth = _list_if_present(evaluation.truth) if evaluation else None
        self.manifest = Manifest(results.url, self.kind)
        self.list_images = cache(partial(_list_if_present, labelled=False))
        collection = self.details.get("collection")
        self.collection = self.list_images(collection) if collection else None

    def __call__(self, name: str) -> Card:
        result = _read_parts(self.results, name, *_RESULT_PARTS)
        true_parts = self._true_parts(name)
        truth = _mask(true_parts, self.evaluation.true_legend if self.evaluation else None)
        image = _image(self._source_parts(name) or true_parts, THUMBNAIL_PIXELS)
        card = Card(name, mined=self._mined(name))
        if image is not None:
            card.image = data_url(image)
        if self.kind == "regions":
            _add_regions(card, image, result)
        else:
            self._add_prediction(card, image, result, truth)
        other_labels = self._other_mask(name)
        if other_labels is not None:
            card.layers["other run"] = data_url(overlay(image, other_labels))
            card.other_accuracy = _accuracy(other_labels, truth)
        if truth is not None:
            card.layers["truth"] = data_url(overlay(image, truth))
        return card

    def _add_prediction(
        self, card: Card, image: Bytes | None, result: Parts, truth: Mask | None
    ) -> None:
        labels = _mask(result, self.evaluation.predicted_legend if self.evaluation else None)
        if labels is None:
            return
        _add_building_maps(card, image, result)
        caption = "fused" if "workings" in result else "predicted"
        card.layers[caption] = data_url(overlay(image, labels))
        _add_detections(card, image, result, labels.shape)
        areas = count_classes(labels)
        largest_first = sorted(areas, key=lambda label: -areas[label])
        card.classes = [label for label in largest_first if label < len(self.classes)]
        card.accuracy = _accuracy(labels, truth)
        confidence = _decoded(result, "confidence", decode_regions)
        if confidence is not None:
            card.confidence = float(100 * confidence.mean() / 255)

    def _true_parts(self, name: str) -> Parts:
        if self.evaluation is None:
            return {}
        true_name = result_name(name, self.evaluation.folders[::-1])
        return _read_parts(self.truth, true_name, "mask", "image")

    def _source_parts(self, name: str) -> Parts:
        """Return the image that a result was made from, unless it has changed since."""
        if not self.sources:
            return {}
        history = self.manifest.history(name)
        if not history:
            return _read_parts(self.list_images(self.sources[-1]), name, "image")
        latest = history[-1]
        parts = _read_parts(self.list_images(self.sources[latest.source]), name, "image")
        return parts if digest(parts.get("image", b"")) == latest.image else {}

    def _other_mask(self, name: str) -> Mask | None:
        """Return the other run's mask in this one's classes, matched by name."""
        mask = _mask(_read_parts(self.other, name, "mask"), None)
        if mask is None or self.other is None or not self.other.classes:
            return mask
        numbers = number_names(self.classes)
        lookup = np.full(void_of(mask) + 1, -1)  # which wraps round to void
        for value, class_name in enumerate(self.other.classes):
            lookup[value] = numbers.get(plain_name(class_name), -1)
        return lookup.astype(mask_type(len(self.classes)))[mask]

    def _mined(self, name: str) -> Mined | None:
        shown = self.details.get("mined", {}).get(name)
        if not shown:
            return None
        training_sets = []
        for tag, kind, positive_names, negative_names in shown["lessons"]:
            positives = self._thumbnails(positive_names[:_N_EXAMPLES])
            negatives = self._thumbnails(negative_names[:_N_EXAMPLES])
            training_sets.append(TrainingSet(tag, kind, positives, negatives))
        neighbours = self._thumbnails(shown["neighbours"][:_N_NEIGHBOURS])
        return Mined(shown["tags"], neighbours, training_sets)

    def _thumbnails(self, names: list[str]) -> list[Thumbnail]:
        thumbnails = []
        for name in names:
            pixels = _image(_read_parts(self.collection, name, "image"), _MINED_PIXELS)
            if pixels is not None:
                thumbnails.append(Thumbnail(name, data_url(pixels)))
        return thumbnails


def _add_regions(card: Card, image: Bytes | None, result: Parts) -> None:
    # A folder lists its files as masks, whatever they hold.
    part = "regions" if "regions" in result else "mask"
    regions = _decoded(result, part, decode_regions)
    if regions is not None:
        card.layers["regions"] = data_url(overlay(image, regions, coloured=False))


def _add_building_maps(card: Card, image: Bytes | None, result: Parts) -> None:
    """Add the maps that the building detector fuses, which are the channels of one part."""
    maps = _decoded(result, "workings", decode_regions)
    if maps is None:
        return
    card.layers["blocks"] = data_url(heat(image, maps[..., 0]))
    card.layers["regions"] = data_url(heat(image, maps[..., 1]))
    point_kinds = maps[..., 2]
    if point_kinds.min() < VOID:
        card.layers["ground, planes and scatter"] = data_url(overlay(image, point_kinds))


def _add_detections(card: Card, image: Bytes | None, result: Parts, shape: tuple[int, ...]) -> None:
    detections = json.loads(result.get("found", b"[]"))
    if not detections:
        return
    voters = _decoded(result, "voters", decode_regions)
    if voters is None:
        tints = np.full(shape, VOID, np.uint8)
    else:
        tints = np.where(voters > 0, voters % _N_TINTS, VOID).astype(np.uint8)
    picture = Image.fromarray(overlay(image, tints))
    pen = ImageDraw.Draw(picture)
    for _, *box, score in detections:
        left, top, right, bottom = (side * picture.width / shape[1] for side in box)
        pen.rectangle((left, top, right, bottom), outline="yellow", width=2)
        pen.text((left + 4, top + 2), f"{score:.2f}", "yellow")
    card.layers["detections, and the regions that voted"] = data_url(picture)


def _accuracy(labels: Mask, truth: Mask | None) -> float | None:
    if truth is None or truth.shape != labels.shape:
        return None
    known = truth != void_of(truth)
    if not known.any():
        return None
    return float(100 * (labels == truth)[known].mean())


def _list_if_present(url: str, labelled: bool = True) -> Dataset | None:
    try:
        return list_source(url, labelled=labelled)
    except SegdaskError as error:
        log.warning(f"The report goes without these images: {error}")
        return None


def _read_parts(dataset: Dataset | None, name: str, *parts: str) -> Parts:
    if dataset is None:
        return {}
    record = next(dataset.select([name]).read(*parts), None)
    return record.parts if record else {}


def _image(parts: Parts, max_pixels: int) -> Bytes | None:
    return _decoded(parts, "image", lambda data: decode(data, max_pixels)[0])


def _mask(parts: Parts, legend: Legend | None) -> Mask | None:
    record = Record("", parts, {"mask": "a mask"})
    with suppress(ImageError, LabelError, KeyError):
        return legend.read(record) if legend else read_mask(record)
    return None


def _decoded(parts: Parts, part: str, decoder: Callable[[bytes], np.ndarray]) -> np.ndarray | None:
    with suppress(ImageError, KeyError):
        return decoder(parts[part])
    return None
