"""What a recogniser says about one image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from segdask.core.drawing import THUMBNAIL_PIXELS, chip, data_url, overlay
from segdask.core.extras import require
from segdask.core.pieces import box_of
from segdask.core.pixels import Shape, fit_within, shrink
from segdask.core.resampling import enlarge, stretch
from segdask.core.types import Bytes, Floats, Mask, Partition
from segdask.features.geometry import sum_positions


class Instance(NamedTuple):
    label: int
    score: float
    superpixels: np.ndarray  # (superpixels,) which are its own
    voters: list[np.ndarray]  # the same, for each of the regions that gave it most votes


class Detection(NamedTuple):
    label: str
    x0: int
    y0: int
    x1: int  # exclusive, as is y1
    y1: int
    score: float


class Workings(NamedTuple):
    """The steps towards a mask of buildings, as maps of the working size."""

    blocks: np.ndarray  # each block's probability
    regions: np.ndarray  # the confidence from the image alone
    kinds: Bytes  # of the points in each block, or void


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """Kept for each superpixel; the maps, at the image's own size, are made when they are asked for."""

    classes: tuple[str, ...]
    shape: Shape
    superpixels: Partition
    superpixel_labels: Mask
    superpixel_scores: Floats  # (superpixels, classes)
    found: tuple[Instance, ...] = ()  # by a method that tells objects apart, the best first
    workings: Workings | None = None
    pixels: Bytes | None = None  # to show it on

    @cached_property
    def labels(self) -> Mask:
        """Each pixel's class, as an index into `classes`: (H, W)."""
        return enlarge(self.superpixel_labels.take(self.superpixels.labels), self.shape)

    @cached_property
    def scores(self) -> Floats:
        """Each class's probability at each pixel, before the cut: (classes, H, W)."""
        return np.ascontiguousarray(self.superpixel_scores.T).take(
            stretch(self.superpixels.labels, self.shape), axis=1
        )

    @cached_property
    def confidence(self) -> Floats:
        """The probability that each pixel's label is right: (H, W). Its mean is the accuracy to expect."""
        return self.superpixel_confidence.take(stretch(self.superpixels.labels, self.shape))

    @cached_property
    def instances(self) -> np.ndarray:
        """Each pixel's place in `detections`, from 1, or 0: (H, W)."""
        return self._paint([instance.superpixels for instance in self.found])

    @cached_property
    def detections(self) -> list[Detection]:
        rows = (
            (self.classes[one.label], *box_of(self.instances == i), one.score)
            for i, one in enumerate(self.found, 1)
        )
        return list(map(Detection._make, rows))

    @property
    def voters(self) -> np.ndarray:
        """The regions that voted for the detections, numbered from 1, the smaller over the larger: (H, W)."""
        return self._paint(
            sorted(
                (superpixels for one in self.found for superpixels in one.voters),
                key=lambda superpixels: -superpixels.sum(),
            )
        )

    def regions(self) -> dict[str, np.ndarray]:
        """Return a row for each superpixel, by column. Areas and centres are in the image's own pixels."""
        area, y, x = sum_positions(*self.superpixels)[:, :3].T
        return {
            "region": np.arange(len(area)),
            "label": np.array(self.classes)[self.superpixel_labels],
            "confidence": self.superpixel_confidence,
            "area": area * self.shape[0] * self.shape[1],
            "x": x / area * self.shape[1],
            "y": y / area * self.shape[0],
        }

    def class_confidences(self) -> dict[str, float]:
        """Return the mean confidence of the pixels of each class that was found."""
        areas = np.bincount(self.superpixels.labels.ravel(), minlength=self.superpixels.n_regions)
        class_areas = np.bincount(self.superpixel_labels, areas)
        sums = np.bincount(self.superpixel_labels, areas * self.superpixel_confidence)
        return {
            self.classes[i]: round(float(sums[i] / class_areas[i]), 4)
            for i in np.flatnonzero(class_areas)
        }

    def to_pandas(self) -> Any:
        return require("pandas", "tables").DataFrame(self.regions())

    def _paint(self, regions: list[np.ndarray]) -> np.ndarray:
        numbers = np.zeros(self.superpixels.n_regions, np.uint16)
        for number, superpixels in enumerate(regions, 1):
            numbers[superpixels] = number
        return enlarge(numbers.take(self.superpixels.labels), self.shape)

    @property
    def superpixel_confidence(self) -> Floats:
        return self.superpixel_scores[
            np.arange(len(self.superpixel_labels)), self.superpixel_labels
        ]

    def _repr_html_(self) -> str:
        small = (
            None
            if self.pixels is None
            else shrink(self.pixels, fit_within(self.pixels.shape[:2], THUMBNAIL_PIXELS))
        )
        legend = "".join(
            chip(self.classes[label], label) for label in np.unique(self.superpixel_labels)
        )
        return f'<img src="{data_url(overlay(small, self.labels))}"><p>{legend}</p>'

    def __repr__(self) -> str:
        found = ", ".join(self.classes[label] for label in np.unique(self.superpixel_labels))
        return f"<Prediction {self.shape[1]}×{self.shape[0]}: {found}>"
