"""Measures of one class's score map against its true pixels (thesis, section 4.1)."""

from typing import NamedTuple

import numpy as np

from segdask.core.errors import UsageError
from segdask.core.types import Doubles


class Curve(NamedTuple):
    """For each threshold, from the highest down, over the pixels that score at least that."""

    precision: Doubles
    recall: Doubles
    thresholds: Doubles


def precision_recall(scores: np.ndarray, truth: np.ndarray, areas: np.ndarray | None = None) -> Curve:
    """Equations 4.1 to 4.4. For regions in place of pixels, give their `areas`, and as `truth` their true pixels."""
    scores, truth = np.ravel(scores), np.ravel(truth).astype(np.float64)
    if scores.shape != truth.shape or not truth.any():
        raise UsageError("Precision and recall need a truth for each score, and at least one true pixel.")
    thresholds, ranks = np.unique(scores, return_inverse=True)
    found, taken = (np.bincount(ranks, w)[::-1].cumsum() for w in (truth, None if areas is None else np.ravel(areas)))
    return Curve(found / taken, found / found[-1], thresholds[::-1])


def average_precision(scores: np.ndarray, truth: np.ndarray, areas: np.ndarray | None = None) -> float:
    curve = precision_recall(scores, truth, areas)
    return float(np.diff(curve.recall, prepend=0) @ curve.precision)


def overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection of two sets of pixels over their union (equation 3.7); 1 if both are empty."""
    union = np.count_nonzero(np.logical_or(first, second))
    return float(np.count_nonzero(np.logical_and(first, second)) / union) if union else 1.0
