"""One card of the page: an image, its results drawn on it, and the few numbers that it is sorted by."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from segdask.core.digests import digest
from segdask.core.drawing import THUMBNAIL_PIXELS, data_url, heat, overlay
from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.names import number_names, plain_name
from segdask.core.types import VOID, Bytes, Mask, mask_type, void_of
from segdask.dataflow.sources import list_source
from segdask.formats.dataset import Dataset, Record
from segdask.formats.images import decode
from segdask.formats.labels.legend import Legend, read_mask
from segdask.formats.labels.masks import count_classes, decode_regions
from segdask.pipelines.outputs.manifest import Manifest
from segdask.pipelines.outputs.results import result_name
from segdask.pipelines.outputs.run_record import Evaluation, Run

_PARTS = ("mask", "regions", "confidence", "found", "voters", "workings")
_SMALL_PIXELS, _N_SMALL = (
    5000,
    4,
)  # of the images that were mined, and how many of each kind are shown


class Cards:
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
        self.classes = evaluation.true_legend.classes if evaluation else results.classes or ()
        self.truth = _source(evaluation.truth) if evaluation else None
        self.manifest = Manifest(results.url, self.kind)
        self.sources = run.sources if run else []
        self.images = cache(partial(_source, labelled=False))
        self.collection = (
            self.images(self.details["collection"]) if "collection" in self.details else None
        )

    def __call__(self, name: str) -> dict[str, Any]:
        parts = _parts(self.results, name, *_PARTS)
        card = dict[str, Any](name=name, found=[])
        layers = {}
        true_name = result_name(name, self.evaluation.folders[::-1]) if self.evaluation else name
        true_parts = _parts(self.truth, true_name, "mask", "image")
        image = _decoded(
            self._image(name) or true_parts, "image", lambda data: decode(data, THUMBNAIL_PIXELS)[0]
        )
        truth = _labels(true_parts, self.evaluation.true_legend if self.evaluation else None)
        if self.kind == "regions":  # a folder lists its files as masks, whatever they hold
            if (
                regions := _decoded(
                    parts, "regions" if "regions" in parts else "mask", decode_regions
                )
            ) is not None:
                layers["regions"] = overlay(image, regions, coloured=False)
        elif (
            labels := _labels(parts, self.evaluation.predicted_legend if self.evaluation else None)
        ) is not None:
            if (steps := _decoded(parts, "workings", decode_regions)) is not None:
                layers |= {
                    "blocks": heat(image, steps[..., 0]),
                    "regions": heat(image, steps[..., 1]),
                }
                if steps[..., 2].min() < VOID:
                    layers["ground, planes and scatter"] = overlay(image, steps[..., 2])
            layers["fused" if "workings" in parts else "predicted"] = overlay(image, labels)
            if rows := json.loads(parts.get("found", b"[]")):
                layers["detections, and the regions that voted"] = _detections(
                    image, labels, parts, rows
                )
            areas = count_classes(labels)
            card["found"] = [
                label
                for label in sorted(areas, key=lambda c: -areas[c])
                if label < len(self.classes)
            ]
            card["accuracy"] = _accuracy(labels, truth)
            if (sure := _decoded(parts, "confidence", decode_regions)) is not None:
                card["confidence"] = float(sure.mean() / 2.55)
        if (labels := self._other(name)) is not None:
            layers["other run"] = overlay(image, labels)
            card["other"] = _accuracy(labels, truth)
        if truth is not None:
            layers["truth"] = overlay(image, truth)
        card |= {"mined": self._mined(name), "image": None if image is None else data_url(image)}
        return card | {"layers": {caption: data_url(pixels) for caption, pixels in layers.items()}}

    def _image(self, name: str) -> dict[str, bytes]:
        """Return the image that a result was made from, unless it has changed since."""
        history = self.manifest.history(name)
        if not self.sources:
            return {}
        parts = _parts(
            self.images(self.sources[history[-1].source if history else -1]), name, "image"
        )
        return {} if history and digest(parts.get("image", b"")) != history[-1].image else parts

    def _other(self, name: str) -> Mask | None:
        """Return the other run's mask in this one's classes, matched by name."""
        mask = _labels(_parts(self.other, name, "mask"), None)
        if mask is None or self.other is None or not self.other.classes:
            return mask
        numbers = number_names(self.classes)
        values = np.full(void_of(mask) + 1, -1)  # which wraps round to void
        values[: len(self.other.classes)] = [
            numbers.get(plain_name(name), -1) for name in self.other.classes
        ]
        return values.astype(mask_type(len(self.classes)))[mask]

    def _mined(self, name: str) -> dict[str, Any] | None:
        if not (shown := self.details.get("mined", {}).get(name)):
            return None

        def small(names: list[str], count: int = _N_SMALL) -> list[tuple[str, str]]:
            found = (
                (
                    n,
                    _decoded(
                        _parts(self.collection, n, "image"),
                        "image",
                        lambda d: decode(d, _SMALL_PIXELS)[0],
                    ),
                )
                for n in names[:count]
            )
            return [(n, data_url(pixels)) for n, pixels in found if pixels is not None]

        lessons = [
            (tag, kind, small(positives), small(negatives))
            for tag, kind, positives, negatives in shown["lessons"]
        ]
        return {
            "tags": shown["tags"],
            "neighbours": small(shown["neighbours"], 2 * _N_SMALL),
            "lessons": lessons,
        }


def _labels(parts: dict[str, bytes], legend: Legend | None) -> Mask | None:
    record = Record("", parts, {"mask": "a mask"})
    with suppress(ImageError, LabelError, KeyError):
        return legend.read(record) if legend else read_mask(record)
    return None


def _detections(
    image: Bytes | None, labels: Mask, parts: dict[str, bytes], rows: list[list[Any]]
) -> Any:
    voters = _decoded(parts, "voters", decode_regions)
    tints = (
        np.full(labels.shape, VOID, np.uint8)
        if voters is None
        else np.where(voters > 0, voters % 200, VOID).astype(np.uint8)
    )
    pen = ImageDraw.Draw(picture := Image.fromarray(overlay(image, tints)))
    for _, *box, score in rows:
        corners = [corner * picture.width / labels.shape[1] for corner in box]
        pen.rectangle(corners, outline="yellow", width=2)
        pen.text((corners[0] + 4, corners[1] + 2), f"{score:.2f}", "yellow")
    return picture


def _accuracy(labels: Mask, truth: Mask | None) -> float | None:
    if truth is None or truth.shape != labels.shape:
        return None
    known = truth != void_of(truth)
    return float(100 * (labels == truth)[known].mean()) if known.any() else None


def _source(url: str, labelled: bool = True) -> Dataset | None:
    try:
        return list_source(url, labelled=labelled)
    except SegdaskError as error:
        logging.getLogger("segdask").warning(f"The report goes without these images: {error}")
        return None


def _parts(dataset: Dataset | None, name: str, *parts: str) -> dict[str, bytes]:
    return next(
        (
            record.parts
            for record in (() if dataset is None else dataset.select([name]).read(*parts))
        ),
        {},
    )


def _decoded(parts: dict[str, bytes], part: str, decoder: Callable[[bytes], Any]) -> Any:
    """Return one part, decoded, or nothing if it has gone."""
    with suppress(ImageError, KeyError):
        return decoder(parts[part])
    return None
