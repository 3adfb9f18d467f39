"""Measures of one class's score map against its true pixels (thesis, section 4.1)."""

from typing import NamedTuple

import numpy as np

from segdask.core.errors import UsageError, takes_arrays
from segdask.core.types import Doubles


class Curve(NamedTuple):
    """For each threshold, from the highest down, over the pixels that score at least that."""

    precision: Doubles
    recall: Doubles
    thresholds: Doubles


@takes_arrays
def precision_recall(
    scores: np.ndarray, truth: np.ndarray, areas: np.ndarray | None = None
) -> Curve:
    """Return the precision and recall of pixels at each threshold (thesis, equations 4.1 to 4.4).

    Parameters
    ----------
    scores : array
        The class's score for each pixel, or for each region.
    truth : array of the same size
        Whether each pixel is of the class, or how many pixels of each region are. Some must be.
    areas : array of the same size, optional
        The number of pixels in each region. Leave it out if the scores are of pixels.

    Returns
    -------
    Curve
        A named tuple of the arrays `precision`, `recall` and `thresholds`. They have an entry for
        each distinct score, from the highest down, about the pixels that score at least that.

    Examples
    --------
    >>> from segdask.evaluation import precision_recall
    >>> curve = precision_recall([0.9, 0.8, 0.8, 0.8], [True, False, False, True])
    >>> curve.thresholds.tolist(), curve.precision.tolist(), curve.recall.tolist()
    ([0.9, 0.8], [1.0, 0.5], [0.5, 1.0])
    """
    from sklearn.metrics import precision_recall_curve

    scores = np.ravel(scores)
    true_pixels = np.ravel(truth).astype(np.float64)
    if scores.shape != true_pixels.shape or not true_pixels.any():
        raise UsageError(
            "Precision and recall need a truth for each score, and at least one true pixel."
        )
    all_pixels = 1 if areas is None else np.ravel(areas)

    # Each region becomes two weighted samples: its true pixels, and its false ones.
    weights = np.concatenate([true_pixels, all_pixels - true_pixels])
    is_true = np.repeat([True, False], len(scores))
    kept = weights > 0
    precision, recall, thresholds = precision_recall_curve(
        is_true[kept], np.tile(scores, 2)[kept], sample_weight=weights[kept]
    )
    # scikit-learn starts at the lowest threshold, and ends with a point that has none.
    return Curve(precision[:-1][::-1], recall[:-1][::-1], thresholds[::-1])


@takes_arrays
def average_precision(
    scores: np.ndarray, truth: np.ndarray, areas: np.ndarray | None = None
) -> float:
    """Return the area under the curve of `precision_recall`, without interpolation.

    Parameters
    ----------
    scores : array
        The class's score for each pixel, or for each region.
    truth : array of the same size
        Whether each pixel is of the class, or how many pixels of each region are. Some must be.
    areas : array of the same size, optional
        The number of pixels in each region. Leave it out if the scores are of pixels.

    Returns
    -------
    float
        From 0 to 1; 1 is best.

    Examples
    --------
    Four pixels, and then the same pixels as two regions:

    >>> from segdask.evaluation import average_precision
    >>> average_precision([0.9, 0.8, 0.8, 0.8], [True, False, False, True])
    0.75
    >>> average_precision([0.9, 0.8], truth=[1, 1], areas=[1, 3])
    0.75
    """
    curve = precision_recall(scores, truth, areas)
    return float(np.diff(curve.recall, prepend=0) @ curve.precision)


@takes_arrays
def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two sets of pixels (thesis, equation 3.7).

    Parameters
    ----------
    first, second : boolean arrays of one shape
        Whether each pixel is in the set.

    Returns
    -------
    float
        From 0 to 1. It is 1 if both sets are empty.

    Examples
    --------
    >>> from segdask.evaluation import overlap
    >>> overlap([True, True, True, False], [False, True, True, True])
    0.5
    """
    intersection = np.count_nonzero(np.logical_and(first, second))
    union = np.count_nonzero(np.logical_or(first, second))
    return float(intersection / union) if union else 1.0
