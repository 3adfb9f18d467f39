"""A training image, reduced to what is learned from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.imaging.resampling import overlaps
from segdask.core.types import Floats, Mask, Partition, RegionGraph, RegionTable, void_of
from segdask.recognition.feature_extraction import Layout, RegionFeatures
from segdask.recognition.weak_labels.constraints import WeakLabels

MAX_CODE = np.iinfo(np.int8).max


class Example(NamedTuple):
    """A region's row is its codes times its scale.

    A byte a feature costs no accuracy, and takes a quarter of the memory.
    """

    codes: NDArray[np.int8]  # (regions, features)
    scales: Floats  # (regions,)
    context: Floats  # the features of the whole image
    layout: Layout
    classes: Mask  # (c,) those in this image
    truth: Floats  # (superpixels, c) the area of each
    weak_labels: WeakLabels | None = None  # in place of those two, if the image has no mask

    @classmethod
    def from_lists(cls, fields: list[Any]) -> "Example":
        """Rebuild one that was stored, which turns its named tuples into lists."""
        codes, scales, context, (graph, *rest_of_layout), classes, truth, weak_labels = fields
        layout = Layout(RegionGraph(*graph), *rest_of_layout)
        if weak_labels is not None:
            weak_labels = WeakLabels(*weak_labels)
        return cls(codes, scales, context, layout, classes, truth, weak_labels)

    def table(self) -> RegionTable:
        return RegionTable(self.codes * self.scales[:, None], self.context)

    def superpixel_truth(self, n_classes: int) -> Floats:
        """Return the area of every class in each superpixel."""
        truth = np.zeros((len(self.truth), n_classes), np.float32)
        truth[:, self.classes] = self.truth
        return truth

    def region_truth(self, n_classes: int) -> tuple[Floats, Floats]:
        """Return each class's share of each region's labelled pixels, and each region's weight."""
        truth = self.layout.sum_over_regions(self.superpixel_truth(n_classes))
        areas = self.layout.sum_over_regions(self.layout.places)[:, 0]
        labelled = truth.sum(1)
        shares = truth / np.maximum(labelled, 1e-9)[:, None]
        # Large regions count more, but not in proportion. One that is mostly void says little.
        weights = np.sqrt(labelled) * labelled / areas
        return shares, weights


def make_example(features: RegionFeatures, rows: Floats, labels: Mask | WeakLabels) -> Example:
    """Join an image's regions and their rows to its mask, of any size, or to its weak labels."""
    codes, scales = quantise(rows)
    described = (codes, scales, features.table.context, features.layout)
    if isinstance(labels, WeakLabels):
        no_classes = np.zeros(0, np.uint8)
        no_truth = np.zeros((features.superpixels.n_regions, 0), np.float32)
        return Example(*described, no_classes, no_truth, labels)
    return Example(*described, *_class_areas(features.superpixels, labels))


def sample_rows(
    examples: Sequence[Example], n_images: int, n_rows: int, rng: np.random.Generator
) -> Floats:
    """Return about `n_rows` random rows of up to `n_images` random examples."""
    chosen = np.sort(rng.permutation(len(examples))[:n_images])
    rows_per_image = math.ceil(n_rows / len(chosen))
    codes = []
    scales = []
    for i in chosen:
        example = examples[i]
        drawn = rng.integers(len(example.codes), size=rows_per_image)
        codes.append(example.codes[drawn])
        scales.append(example.scales[drawn, None])
    return np.multiply(np.concatenate(codes), np.concatenate(scales), dtype=np.float32)


def quantise(rows: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Return the rows as bytes, and the scale of each row."""
    scales = np.maximum(rows.max(1), -rows.min(1)) / MAX_CODE
    scaled = rows / scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


def _class_areas(superpixels: Partition, mask: Mask) -> tuple[Mask, Floats]:
    """Return the classes in a mask, and the area of each in each superpixel."""
    values: Mask = np.arange(256, dtype=np.uint8)
    columns = mask
    if mask.dtype != np.uint8:
        # A column for each of 65,536 values would fill the memory.
        values = np.unique(mask)
        columns = np.searchsorted(values, mask).astype(np.uint16)
    areas = overlaps(superpixels, columns, len(values))
    present = areas.any(0) & (values != void_of(mask))
    return values[present], areas[:, present]
