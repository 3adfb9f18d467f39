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
    """Equations 4.1 to 4.4. For regions in place of pixels, give their `areas`, and as `truth` their true pixels."""
    from sklearn.metrics import precision_recall_curve

    scores, truth = np.ravel(scores), np.ravel(truth).astype(np.float64)
    if scores.shape != truth.shape or not truth.any():
        raise UsageError(
            "Precision and recall need a truth for each score, and at least one true pixel."
        )
    weights = np.r_[
        truth, (1 if areas is None else np.ravel(areas)) - truth
    ]  # each is part true and part false
    some, is_true = weights > 0, np.arange(len(weights)) < len(truth)
    found = precision_recall_curve(
        is_true[some], np.tile(scores, 2)[some], sample_weight=weights[some]
    )
    return Curve(found[0][-2::-1], found[1][-2::-1], found[2][::-1])


@takes_arrays
def average_precision(
    scores: np.ndarray, truth: np.ndarray, areas: np.ndarray | None = None
) -> float:
    curve = precision_recall(scores, truth, areas)
    return float(np.diff(curve.recall, prepend=0) @ curve.precision)


@takes_arrays
def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection of two sets of pixels over their union (equation 3.7); 1 if both are empty."""
    union = np.count_nonzero(np.logical_or(first, second))
    return float(np.count_nonzero(np.logical_and(first, second)) / union) if union else 1.0
