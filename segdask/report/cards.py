"""One card of the page: an image, its results drawn on it, and the few numbers that it is sorted by."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from segdask.core.drawing import THUMBNAIL_PIXELS, data_url, heat, overlay
from segdask.core.errors import ImageError, SegdaskError
from segdask.core.names import plain_name
from segdask.core.types import VOID, Bytes
from segdask.dataflow.sources import list_source
from segdask.formats.dataset import Dataset
from segdask.formats.images import decode
from segdask.formats.masks import count_values, decode_mask, decode_regions
from segdask.pipelines.notes import Evaluation, Run

_PARTS = ("mask", "regions", "confidence", "found", "voters", "workings")
_SMALL_PIXELS, _N_SMALL = 5000, 4  # of the images that were mined, and how many of each kind are shown


class Cards:
    def __init__(self, results: Dataset, run: Run | None, evaluation: Evaluation | None, other: Dataset | None) -> None:
        self.results, self.evaluation, self.other = results, evaluation, other
        self.kind, self.details = (run.kind, run.details) if run else ("masks", {})
        self.classes = evaluation.classes if evaluation else results.classes or ()
        self.truth = _source(evaluation.truth) if evaluation else None
        images = _source(run.source, labelled=False) if run else None
        self.images = self.truth if images is None else images
        self.collection = _source(self.details["collection"], labelled=False) if "collection" in self.details else None

    def __call__(self, name: str) -> dict[str, Any]:
        parts, card = _parts(self.results, name, *_PARTS), dict[str, Any](name=name, found=[])
        image = _decoded(_parts(self.images, name, "image"), "image", lambda data: decode(data, THUMBNAIL_PIXELS)[0])
        truth, layers = self._labels(_parts(self.truth, name, "mask"), "true_classes"), {}
        if self.kind == "regions":  # a folder lists its files as masks, whatever they hold
            if (regions := _decoded(parts, "regions" if "regions" in parts else "mask", decode_regions)) is not None:
                layers["regions"] = overlay(image, regions, coloured=False)
        elif (labels := self._labels(parts, "predicted_classes")) is not None:
            if (steps := _decoded(parts, "workings", decode_regions)) is not None:
                layers |= {"blocks": heat(image, steps[..., 0]), "regions": heat(image, steps[..., 1])}
                layers |= (
                    {"ground, planes and scatter": overlay(image, steps[..., 2])} if steps[..., 2].min() < VOID else {}
                )
            layers["fused" if "workings" in parts else "predicted"] = overlay(image, labels)
            if rows := json.loads(parts.get("found", b"[]")):
                layers["detections, and the regions that voted"] = _detections(image, labels, parts, rows)
            areas = count_values(labels)[: len(self.classes)]
            card |= {
                "found": [int(label) for label in np.argsort(-areas) if areas[label]],
                "accuracy": _accuracy(labels, truth),
            }
            if (sure := _decoded(parts, "confidence", decode_regions)) is not None:
                card["confidence"] = float(sure.mean() / 2.55)
        if (labels := self._other(name)) is not None:
            layers["other run"], card["other"] = overlay(image, labels), _accuracy(labels, truth)
        if truth is not None:
            layers["truth"] = overlay(image, truth)
        card |= {"mined": self._mined(name), "image": None if image is None else data_url(image)}
        return card | {"layers": {caption: data_url(pixels) for caption, pixels in layers.items()}}

    def _labels(self, parts: dict[str, bytes], legend: str) -> Any:
        mask = _decoded(parts, "mask", lambda data: decode_mask(data, "a mask"))
        return (
            mask
            if mask is None or not self.evaluation
            else np.array(getattr(self.evaluation, legend)).astype(np.uint8)[mask]
        )

    def _other(self, name: str) -> Any:
        """Return the other run's mask in this one's classes, matched by name."""
        mask = _decoded(_parts(self.other, name, "mask"), "mask", lambda data: decode_mask(data, name))
        if mask is None or self.other is None or not self.other.classes:
            return mask
        numbers, values = {plain_name(name): i for i, name in enumerate(self.classes)}, np.full(256, VOID, np.uint8)
        values[: len(self.other.classes)] = [numbers.get(plain_name(name), VOID) for name in self.other.classes]
        return values[mask]

    def _mined(self, name: str) -> dict[str, Any] | None:
        if not (shown := self.details.get("mined", {}).get(name)):
            return None

        def small(names: list[str], count: int = _N_SMALL) -> list[tuple[str, str]]:
            found = (
                (n, _decoded(_parts(self.collection, n, "image"), "image", lambda d: decode(d, _SMALL_PIXELS)[0]))
                for n in names[:count]
            )
            return [(n, data_url(pixels)) for n, pixels in found if pixels is not None]

        lessons = [
            (tag, kind, small(positives), small(negatives)) for tag, kind, positives, negatives in shown["lessons"]
        ]
        return {"tags": shown["tags"], "neighbours": small(shown["neighbours"], 2 * _N_SMALL), "lessons": lessons}


def _detections(image: Bytes | None, labels: Bytes, parts: dict[str, bytes], rows: list[list[Any]]) -> Any:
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


def _accuracy(labels: Bytes, truth: Bytes | None) -> float | None:
    known = truth is not None and truth.shape == labels.shape and (truth != VOID).any()
    return float(100 * (labels == truth)[truth != VOID].mean()) if known else None


def _source(url: str, labelled: bool = True) -> Dataset | None:
    try:
        return list_source(url, labelled=labelled)
    except SegdaskError as error:
        logging.getLogger("segdask").warning(f"The report goes without these images: {error}")
        return None


def _parts(dataset: Dataset | None, name: str, *parts: str) -> dict[str, bytes]:
    return next((record.parts for record in (() if dataset is None else dataset.select([name]).read(*parts))), {})


def _decoded(parts: dict[str, bytes], part: str, decoder: Callable[[bytes], Any]) -> Any:
    """Return one part, decoded, or nothing if it has gone."""
    with suppress(ImageError, KeyError):
        return decoder(parts[part])
    return None
