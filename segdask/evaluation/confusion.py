"""Pixel accuracy and intersection over union, from a confusion matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from segdask.core.extras import require
from segdask.core.types import Bytes, Counts, Doubles

_BLOCK = 2**20  # pixels at a time, since counting widens each to eight bytes


def confusion(truth: Bytes, predicted: Bytes) -> Counts:
    """Return the number of pixels with each true value (rows) and each predicted one (columns): (256, 256)."""
    codes = truth.ravel().astype(np.uint16) << 8 | predicted.ravel()
    counts = sum(np.bincount(codes[i : i + _BLOCK], minlength=2**16) for i in range(0, len(codes), _BLOCK))
    return np.reshape(counts, (256, 256))


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """In percent. A class that is absent from the truth has no score, and is left out of the means."""

    classes: tuple[str, ...]
    matrix: Counts  # (classes, classes + 1); the last column counts pixels that were given no class

    @property
    def accuracies(self) -> Doubles:
        return self._percent(self.matrix.sum(1))

    @property
    def ious(self) -> Doubles:
        return self._percent(self.matrix.sum(1) + self.matrix.sum(0)[:-1] - self.matrix.diagonal())

    @property
    def global_accuracy(self) -> float:
        return float(100 * self.matrix.trace() / self.matrix.sum())

    @property
    def class_accuracy(self) -> float:
        return float(np.nanmean(self.accuracies))

    @property
    def mean_iou(self) -> float:
        return float(np.nanmean(self.ious))

    def to_pandas(self) -> Any:
        """Return a row for each class."""
        return require("pandas", "tables").DataFrame.from_dict(self.as_dict()["classes"], "index").rename_axis("class")

    def to_dask(self) -> Any:
        table = self.to_pandas()
        return require("dask.dataframe", "tables").from_pandas(table, npartitions=1, sort=False)

    def as_dict(self) -> dict[str, Any]:
        rows = zip(self.classes, self.accuracies.tolist(), self.ious.tolist(), self.matrix.sum(1).tolist(), strict=True)
        return {
            "global_accuracy": self.global_accuracy,
            "class_accuracy": self.class_accuracy,
            "mean_iou": self.mean_iou,
            "classes": {
                name: {"accuracy": accuracy if pixels else None, "iou": iou if pixels else None, "pixels": pixels}
                for name, accuracy, iou, pixels in rows
            },
        }

    def __repr__(self) -> str:
        return (
            f"Global accuracy {self.global_accuracy:.1f}%, class-average accuracy {self.class_accuracy:.1f}%, "
            f"mean IoU {self.mean_iou:.1f}%"
        )

    def _percent(self, totals: Counts) -> Doubles:
        return np.where(self.matrix.any(1), 100 * self.matrix.diagonal() / np.maximum(totals, 1), np.nan)
