"""A training image, reduced to what is learned from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.resampling import overlaps
from segdask.core.types import Floats, Mask, Partition, RegionGraph, RegionTable, void_of
from segdask.recognition.feature_extraction import Layout, RegionFeatures
from segdask.recognition.weak_labels.constraints import WeakLabels


class Example(NamedTuple):
    """A region's row is its codes times its scale."""

    codes: NDArray[
        np.int8
    ]  # (regions, D): a byte a feature costs no accuracy, and a quarter of the memory
    scales: Floats  # (regions,)
    context: Floats  # (G,)
    layout: Layout
    classes: Mask  # (c,) those in this image
    truth: Floats  # (superpixels, c) the area of each
    weak_labels: WeakLabels | None = None  # in place of those two, if the image has no mask

    @classmethod
    def from_lists(cls, fields: list[Any]) -> "Example":
        """Rebuild one that was stored, which loses the types of its records."""
        example = cls(*fields)
        layout = Layout(RegionGraph(*example.layout[0]), *example.layout[1:])
        return example._replace(
            layout=layout, weak_labels=example.weak_labels and WeakLabels(*example.weak_labels)
        )

    def table(self) -> RegionTable:
        return RegionTable(self.codes * self.scales[:, None], self.context)

    def superpixel_truth(self, n_classes: int) -> Floats:
        truth = np.zeros((len(self.truth), n_classes), np.float32)
        truth[:, self.classes] = self.truth
        return truth

    def region_truth(self, n_classes: int) -> tuple[Floats, Floats]:
        """Return each region's share of each class among its labelled pixels, and how much it should count."""
        truth, areas = (
            self.layout.sum(self.superpixel_truth(n_classes)),
            self.layout.sum(self.layout.places)[:, 0],
        )
        labelled = truth.sum(1)
        # Large regions count more, but not in proportion; one that is mostly void says little.
        return truth / np.maximum(labelled, 1e-9)[:, None], np.sqrt(labelled) * labelled / areas


def sample_rows(
    examples: Sequence[Example], n_images: int, n_rows: int, rng: np.random.Generator
) -> Floats:
    """Return about `n_rows` random rows of up to `n_images` random examples."""
    chosen = np.sort(rng.permutation(len(examples))[:n_images])
    codes, scales = [], []
    for example in map(examples.__getitem__, chosen):
        some = rng.integers(len(example.codes), size=-(-n_rows // len(chosen)))
        codes.append(example.codes[some])
        scales.append(example.scales[some, None])
    return np.multiply(np.concatenate(codes), np.concatenate(scales), dtype=np.float32)


def make_example(described: RegionFeatures, labels: Mask | WeakLabels | None) -> Example:
    """Attach a mask of class values, of any size, or else hints, to an image's description."""
    weak_labels = labels if isinstance(labels, WeakLabels) else None
    rows = described.table.rows
    classes: Mask = np.zeros(0, np.uint8)
    truth = np.zeros((described.superpixels.n_regions, 0), np.float32)
    if isinstance(labels, np.ndarray):
        classes, truth = _class_areas(described.superpixels, labels)
    scales = np.maximum(rows.max(1), -rows.min(1)) / 127
    codes = np.rint(scaled := rows / scales[:, None], out=scaled).astype(np.int8)
    return Example(
        codes, scales, described.table.context, described.layout, classes, truth, weak_labels
    )


def _class_areas(superpixels: Partition, mask: Mask) -> tuple[Mask, Floats]:
    """Return the classes in a mask, and the area of each in each superpixel."""
    values: Mask = np.arange(256, dtype=np.uint8)
    columns = mask
    if mask.dtype != np.uint8:  # a column for each of 65,536 values would fill the memory
        values = np.unique(mask)
        columns = np.searchsorted(values, mask).astype(np.uint16)
    areas = overlaps(superpixels, columns, len(values))
    present = areas.any(0) & (values != void_of(mask))
    return values[present], areas[:, present]
