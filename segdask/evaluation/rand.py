"""The probabilistic Rand index (thesis, section 3.2)."""

from collections.abc import Sequence

import numpy as np


def probabilistic_rand(labels: np.ndarray, truths: Sequence[np.ndarray]) -> float:
    """Return the share of pairs of pixels that `labels` joins or parts as the truths do, on average."""

    def pairs(*maps: np.ndarray) -> float:
        counts = np.unique(np.column_stack([m.ravel() for m in maps]), axis=0, return_counts=True)[1]
        return float((counts * (counts - 1)).sum())

    total = max(1, labels.size * (labels.size - 1))
    return float(np.mean([1 - (pairs(labels) + pairs(t) - 2 * pairs(labels, t)) / total for t in truths]))
