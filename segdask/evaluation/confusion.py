"""Pixel accuracy and intersection over union (IoU), from a confusion matrix."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from segdask.core.errors import takes_arrays
from segdask.core.extras import require
from segdask.core.types import Counts, Doubles, Mask, void_of

if TYPE_CHECKING:
    import dask.dataframe
    import pandas

NO_CLASS = -1
"""Stands for the class of a pixel that a prediction leaves void."""

Confusion = Counter[tuple[int, int]]
"""A sparse confusion matrix: the pixels of each pair of a true and a predicted class."""

_CLASS_BITS = 16  # a mask has at most two bytes a pixel


@takes_arrays
def confusion(truth: Mask, predicted: Mask) -> Confusion:
    """Count the pixels of each pair of a true and a predicted class.

    The highest value of a mask's type, such as 255, is void. Pixels that are void in the truth are
    not counted. Those that are void in the prediction are counted under the class -1.

    Parameters
    ----------
    truth : uint8 or uint16 array
        Each pixel's true class.
    predicted : uint8 or uint16 array of the same shape
        Each pixel's predicted class.

    Returns
    -------
    collections.Counter
        The pixels of each ``(true, predicted)`` that occurs. Those of several images can be added.

    Examples
    --------
    >>> import numpy as np
    >>> from segdask.evaluation import confusion
    >>> truth = np.array([[0, 0, 0, 1, 255]], np.uint8)
    >>> predicted = np.array([[0, 0, 1, 1, 1]], np.uint8)
    >>> confusion(truth, predicted)
    Counter({(0, 0): 2, (0, 1): 1, (1, 1): 1})
    """
    true_values = truth.ravel()
    predicted_values = predicted.ravel()

    # Neighbouring pixels nearly always agree, so runs are counted, and not pixels.
    truth_changes = true_values[1:] != true_values[:-1]
    prediction_changes = predicted_values[1:] != predicted_values[:-1]
    run_starts = np.r_[0, np.flatnonzero(truth_changes | prediction_changes) + 1]
    run_lengths = np.diff(run_starts, append=truth.size)
    run_codes = true_values[run_starts].astype(np.uint32) << _CLASS_BITS
    run_codes = run_codes | predicted_values[run_starts]
    codes, code_of_run = np.unique(run_codes, return_inverse=True)
    areas = np.bincount(code_of_run, run_lengths).astype(np.int64)

    true_void = void_of(truth)
    predicted_void = void_of(predicted)
    counts: Confusion = Counter()
    for code, area in zip(codes.tolist(), areas.tolist(), strict=True):
        true_class, predicted_class = divmod(code, 2**_CLASS_BITS)
        if predicted_class == predicted_void:
            predicted_class = NO_CLASS
        if true_class != true_void:
            counts[true_class, predicted_class] = area
    return counts


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """Pixel accuracy and intersection over union (IoU), in percent.

    A class that is absent from the truth has no score, and is left out of the means.

    Parameters
    ----------
    classes : tuple of str
        The names of the classes, in the order of their values in masks.
    counts : collections.Counter
        The result of `confusion`, or its sum over images.

    Attributes
    ----------
    global_accuracy : float
        The share of all pixels that are right.
    class_accuracy, mean_iou : float
        The means of `accuracies` and of `ious`.
    accuracies, ious : arrays of shape (classes,)
        Each class's recall and its IoU; NaN for one that is absent.

    Examples
    --------
    >>> import numpy as np
    >>> from segdask.evaluation import Scores, confusion
    >>> truth = np.array([[0, 0, 0, 1]], np.uint8)
    >>> predicted = np.array([[0, 0, 1, 1]], np.uint8)
    >>> scores = Scores(("grass", "cow"), confusion(truth, predicted))
    >>> scores
    Global accuracy 75.0%, class-average accuracy 83.3%, mean IoU 58.3%
    >>> scores.as_dict()["classes"]["cow"]
    {'accuracy': 100.0, 'iou': 50.0, 'pixels': 1}
    """

    classes: tuple[str, ...]
    counts: Confusion

    @cached_property
    def true_pixels(self) -> Counts:
        """The number of pixels that each class has in the truth."""
        pixels = np.zeros(len(self.classes), np.int64)
        for (true_class, _), count in self.counts.items():
            pixels[true_class] += count
        return pixels

    @cached_property
    def predicted_pixels(self) -> Counts:
        """The number of pixels that each class has in the prediction."""
        pixels = np.zeros(len(self.classes), np.int64)
        for (_, predicted_class), count in self.counts.items():
            if predicted_class != NO_CLASS:
                pixels[predicted_class] += count
        return pixels

    @cached_property
    def right_pixels(self) -> Counts:
        """The number of pixels that each class has in both."""
        diagonal = [self.counts.get((label, label), 0) for label in range(len(self.classes))]
        return np.array(diagonal, np.int64)

    @property
    def accuracies(self) -> Doubles:
        return self._percent_right(self.true_pixels)

    @property
    def ious(self) -> Doubles:
        return self._percent_right(self.true_pixels + self.predicted_pixels - self.right_pixels)

    @property
    def global_accuracy(self) -> float:
        return float(100 * self.right_pixels.sum() / self.true_pixels.sum())

    @property
    def class_accuracy(self) -> float:
        return float(np.nanmean(self.accuracies))

    @property
    def mean_iou(self) -> float:
        return float(np.nanmean(self.ious))

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each class."""
        pandas = require("pandas", "tables")
        return pandas.DataFrame.from_dict(self.as_dict()["classes"], "index").rename_axis("class")

    def to_dask(self) -> "dask.dataframe.DataFrame":
        """Return a row for each class, in one partition."""
        table = self.to_pandas()
        return require("dask.dataframe", "tables").from_pandas(table, npartitions=1, sort=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the three overall scores and those of each class, as JSON can hold them."""
        accuracies = self.accuracies.tolist()
        ious = self.ious.tolist()
        by_class = {}
        for label, name in enumerate(self.classes):
            pixels = int(self.true_pixels[label])
            by_class[name] = {
                "accuracy": accuracies[label] if pixels else None,
                "iou": ious[label] if pixels else None,
                "pixels": pixels,
            }
        return {
            "global_accuracy": self.global_accuracy,
            "class_accuracy": self.class_accuracy,
            "mean_iou": self.mean_iou,
            "classes": by_class,
        }

    def __repr__(self) -> str:
        return (
            f"Global accuracy {self.global_accuracy:.1f}%, "
            f"class-average accuracy {self.class_accuracy:.1f}%, "
            f"mean IoU {self.mean_iou:.1f}%"
        )

    def _percent_right(self, totals: Counts) -> Doubles:
        percent = 100 * self.right_pixels / np.maximum(totals, 1)
        return np.where(self.true_pixels > 0, percent, np.nan)
