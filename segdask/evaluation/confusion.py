"""Pixel accuracy and intersection over union, from a confusion matrix."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from segdask.core.errors import takes_arrays
from segdask.core.extras import require
from segdask.core.types import Counts, Doubles, Mask, void_of

NO_CLASS = -1
"""Stands for the class of a pixel that a prediction leaves void."""

Confusion = Counter[tuple[int, int]]
"""The number of pixels for each pair of a true and a predicted class. Only pairs that occur take memory."""


@takes_arrays
def confusion(truth: Mask, predicted: Mask) -> Confusion:
    """Count the pixels that are not void in the truth."""
    true_values = truth.ravel()
    predicted_values = predicted.ravel()
    # Neighbouring pixels nearly always agree, so runs are counted, and not pixels.
    changes = (true_values[1:] != true_values[:-1]) | (
        predicted_values[1:] != predicted_values[:-1]
    )
    starts = np.r_[0, np.flatnonzero(changes) + 1]
    codes = true_values[starts].astype(np.uint32) << 16 | predicted_values[starts]
    pairs, runs = np.unique(codes, return_inverse=True)
    areas = np.bincount(runs, np.diff(starts, append=truth.size)).astype(np.int64)
    true_void = void_of(truth)
    predicted_void = void_of(predicted)
    counts: Confusion = Counter()
    for code, area in zip(pairs.tolist(), areas.tolist(), strict=True):
        true, given = divmod(code, 2**16)
        if true != true_void:
            counts[true, NO_CLASS if given == predicted_void else given] = area
    return counts


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """In percent. A class that is absent from the truth has no score, and is left out of the means."""

    classes: tuple[str, ...]
    counts: Confusion

    @cached_property
    def true_pixels(self) -> Counts:
        return self._sum_by_class([(true, count) for (true, _), count in self.counts.items()])

    @cached_property
    def predicted_pixels(self) -> Counts:
        return self._sum_by_class(
            [(given, count) for (_, given), count in self.counts.items() if given != NO_CLASS]
        )

    @cached_property
    def right_pixels(self) -> Counts:
        return self._sum_by_class(
            [(true, count) for (true, given), count in self.counts.items() if true == given]
        )

    @property
    def accuracies(self) -> Doubles:
        return self._percent(self.true_pixels)

    @property
    def ious(self) -> Doubles:
        return self._percent(self.true_pixels + self.predicted_pixels - self.right_pixels)

    @property
    def global_accuracy(self) -> float:
        return float(100 * self.right_pixels.sum() / self.true_pixels.sum())

    @property
    def class_accuracy(self) -> float:
        return float(np.nanmean(self.accuracies))

    @property
    def mean_iou(self) -> float:
        return float(np.nanmean(self.ious))

    def to_pandas(self) -> Any:
        """Return a row for each class."""
        return (
            require("pandas", "tables")
            .DataFrame.from_dict(self.as_dict()["classes"], "index")
            .rename_axis("class")
        )

    def to_dask(self) -> Any:
        table = self.to_pandas()
        return require("dask.dataframe", "tables").from_pandas(table, npartitions=1, sort=False)

    def as_dict(self) -> dict[str, Any]:
        rows = zip(
            self.classes,
            self.accuracies.tolist(),
            self.ious.tolist(),
            self.true_pixels.tolist(),
            strict=True,
        )
        return {
            "global_accuracy": self.global_accuracy,
            "class_accuracy": self.class_accuracy,
            "mean_iou": self.mean_iou,
            "classes": {
                name: {
                    "accuracy": accuracy if pixels else None,
                    "iou": iou if pixels else None,
                    "pixels": pixels,
                }
                for name, accuracy, iou, pixels in rows
            },
        }

    def __repr__(self) -> str:
        return (
            f"Global accuracy {self.global_accuracy:.1f}%, class-average accuracy {self.class_accuracy:.1f}%, "
            f"mean IoU {self.mean_iou:.1f}%"
        )

    def _percent(self, totals: Counts) -> Doubles:
        return np.where(
            self.true_pixels > 0, 100 * self.right_pixels / np.maximum(totals, 1), np.nan
        )

    def _sum_by_class(self, counts: list[tuple[int, int]]) -> Counts:
        sums = np.zeros(len(self.classes), np.int64)
        for label, count in counts:
            sums[label] += count
        return sums
