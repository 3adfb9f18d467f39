"""Measures of detections: by their masks, as the region-pair paper has it, and by their boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.types import Doubles
from segdask.evaluation.ranking import precision_recall

_MIN_MASK_OVERLAP = 0.75  # the region-pair paper, "Evaluating Localization Accuracy"
_MIN_BOX_IOU = 0.5  # as in PASCAL VOC


class Matches(NamedTuple):
    """Detections' scores, whether each is right, and the number of true objects."""

    scores: list[float]
    right: list[bool]
    n_true: int

    def curve(self) -> tuple[Doubles, Doubles]:
        """Return the precision and the recall at each threshold, from the highest down."""
        if not any(self.right):
            return np.zeros(1), np.zeros(1)
        curve = precision_recall(np.array(self.scores), np.array(self.right))
        # That recall is of the objects that were detected at all.
        return curve.precision, curve.recall * sum(self.right) / self.n_true

    def equal_error(self) -> float:
        """Return the best rate that precision and recall both reach."""
        precision, recall = self.curve()
        return float(np.minimum(precision, recall).max(initial=0))

    def average_precision(self) -> float:
        """Return the area under the interpolated curve, as PASCAL VOC has had it since 2010."""
        precision, recall = self.curve()
        interpolated = np.maximum.accumulate(precision[::-1])[::-1]
        return float(interpolated @ np.diff(recall, prepend=0))


def join(matches: Sequence[Matches]) -> Matches:
    """Return the matches of a collection, given those of its images."""
    scores = []
    right = []
    for of_image in matches:
        scores.extend(of_image.scores)
        right.extend(of_image.right)
    return Matches(scores, right, sum(of_image.n_true for of_image in matches))


def match(scores: Sequence[float], fits: np.ndarray) -> Matches:
    """Give each true object to the best detection that fits it.

    `fits` is (detections, objects), and 0 where there is no fit.
    """
    n_true = fits.shape[1]
    right = [False] * len(scores)
    is_free = np.ones(n_true, bool)
    for detection in np.argsort(np.negative(scores), kind="stable"):
        free_fits = np.where(is_free, fits[detection], 0)
        if free_fits.any():
            right[detection] = True
            is_free[free_fits.argmax()] = False
    return Matches(list(scores), right, n_true)


def mask_fits(found: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> Doubles:
    """Return the overlap of each detection with each object, or 0 where it does not fit.

    A detection fits if it covers 75% of the object, and at most 25% of it lies outside.
    """
    overlaps = np.zeros((len(found), len(true)))
    for i, detection in enumerate(found):
        for j, target in enumerate(true):
            larger_area = max(1, detection.sum(), target.sum())
            overlaps[i, j] = (detection & target).sum() / larger_area
    return overlaps * (overlaps >= _MIN_MASK_OVERLAP)


def box_fits(found: Sequence[Sequence[float]], true: Sequence[Sequence[float]]) -> Doubles:
    """Return the IoU of each found box, x0, y0, x1, y1, with each true one, or 0 below a half."""
    found_starts, found_ends = np.split(np.reshape(found, (-1, 1, 4)), 2, axis=2)
    true_starts, true_ends = np.split(np.reshape(true, (1, -1, 4)), 2, axis=2)
    common_sides = np.minimum(found_ends, true_ends) - np.maximum(found_starts, true_starts)
    intersections = common_sides.clip(0).prod(2)
    found_areas = (found_ends - found_starts).prod(2)
    true_areas = (true_ends - true_starts).prod(2)
    ious = intersections / (found_areas + true_areas - intersections)
    return ious * (ious >= _MIN_BOX_IOU)


def roc_area(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """Return the chance that a positive scores above a negative; a tie counts half."""
    from sklearn.metrics import roc_auc_score

    truth = [1] * len(positives) + [0] * len(negatives)
    return float(roc_auc_score(truth, [*positives, *negatives]))
