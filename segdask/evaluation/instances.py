"""Measures of detections: by their masks, as the region-pair paper has it, and by their boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.types import Doubles
from segdask.evaluation.ranking import precision_recall


class Matches(NamedTuple):
    """Detections' scores, and whether each is right. Those of a collection are those of its images, joined."""

    scores: list[float]
    right: list[bool]
    n_true: int

    def curve(self) -> tuple[Doubles, Doubles]:
        """Return the precision and the recall at each threshold, from the highest down."""
        if not any(self.right):
            return np.zeros(1), np.zeros(1)
        curve = precision_recall(np.array(self.scores), np.array(self.right))
        return curve.precision, curve.recall * sum(self.right) / self.n_true

    def equal_error(self) -> float:
        """Return the best rate that precision and recall both reach."""
        return float(np.minimum(*self.curve()).max(initial=0))

    def average_precision(self) -> float:
        """As PASCAL VOC has had it since 2010."""
        precision, recall = self.curve()
        return float(np.maximum.accumulate(precision[::-1])[::-1] @ np.diff(recall, prepend=0))


def join(matches: Sequence[Matches]) -> Matches:
    return Matches(
        [s for m in matches for s in m.scores],
        [r for m in matches for r in m.right],
        sum(m.n_true for m in matches),
    )


def match(scores: Sequence[float], fits: np.ndarray) -> Matches:
    """Give each true object to the best detection that fits it. `fits`, (detections, objects), is 0 for no fit."""
    right, free = [False] * len(scores), np.ones(fits.shape[1])
    for i in np.argsort(np.negative(scores), kind="stable"):
        if (fits[i] * free).any():
            right[i], free[(fits[i] * free).argmax()] = True, 0
    return Matches(list(scores), right, fits.shape[1])


def mask_fits(found: Sequence[np.ndarray], true: Sequence[np.ndarray]) -> Doubles:
    """A detection fits if it covers 75% of the object, and at most 25% of it lies outside."""
    shares = [[(a & b).sum() / max(1, a.sum(), b.sum()) for b in true] for a in found]
    return (fits := np.array(shares).reshape(len(found), len(true))) * (fits >= 0.75)


def box_fits(found: Sequence[Sequence[float]], true: Sequence[Sequence[float]]) -> Doubles:
    """A box, x0, y0, x1, y1, fits if its intersection over union is at least a half."""
    a, b = np.reshape(found, (-1, 1, 4)), np.reshape(true, (1, -1, 4))
    common = (
        (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    )
    fits = common / ((a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2) - common)
    return fits * (fits >= 0.5)


def roc_area(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """Return the chance that a positive scores above a negative; a tie counts half."""
    from sklearn.metrics import roc_auc_score

    return float(
        roc_auc_score([1] * len(positives) + [0] * len(negatives), [*positives, *negatives])
    )
