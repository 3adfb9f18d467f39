"""Each point's nearest centre, by blocks of one matrix product."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Floats, Labels

_BLOCK_SCORES = 2**16  # a block's scores stay in the second-level cache


def project(descriptors: Floats, mean: Floats, projection: Floats) -> Floats:
    """Return descriptors, (n, d), in the space of a vocabulary's centres."""
    if not projection.size:
        return descriptors
    points = descriptors @ projection
    points -= mean @ projection
    return points


def nearest(points: Floats, centres: Floats) -> Labels:
    """Return the index of the centre, (k, d), that is closest to each point, (n, d)."""
    half_norms = 0.5 * np.einsum("kd,kd->k", centres, centres)
    labels = np.empty(len(points), np.int32)
    step = max(256, _BLOCK_SCORES // len(centres) // 64 * 64)
    for start in range(0, len(points), step):
        _best_rows(
            centres @ points[start : start + step].T, half_norms, labels[start : start + step]
        )
    return labels


@kernel
def _best_rows(products: Floats, half_norms: Floats, labels: Labels) -> None:
    # Points run along the inner loop, so that it vectorises without reordering any arithmetic.
    best = np.full(len(labels), -np.inf, np.float32)
    winners = np.zeros(len(labels), np.int32)
    for k in range(len(products)):
        row, offset, index = products[k], half_norms[k], np.int32(k)
        for i in range(len(row)):
            score, leader, record = row[i] - offset, winners[i], best[i]
            winners[i] = max(leader, index * np.int32(score > record))
            best[i] = max(record, score)
    for i in range(len(labels)):
        labels[i] = winners[i]
