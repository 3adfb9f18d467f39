"""Each point's nearest centre, by blocks of one matrix product."""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels

# Chosen by hand, so that a block's scores stay in the second-level cache and fill whole vectors.
_SCORES_PER_BLOCK = 2**16
_MIN_BLOCK_SIZE = 256
_BLOCK_MULTIPLE = 64


def project(descriptors: Floats, mean: Floats, projection: Floats) -> Floats:
    """Return descriptors, (n, d), in the space of a vocabulary's centres."""
    if not projection.size:
        return descriptors
    points = descriptors @ projection
    points -= mean @ projection
    return points


def nearest(points: Floats, centres: Floats) -> Labels:
    """Return the index of the centre, (k, d), that is closest to each point, (n, d)."""
    # The centre c that is closest to p has the highest score c·p − |c|²/2.
    half_norms = 0.5 * np.einsum("kd,kd->k", centres, centres)
    labels = np.empty(len(points), np.int32)
    block_size = _SCORES_PER_BLOCK // len(centres) // _BLOCK_MULTIPLE * _BLOCK_MULTIPLE
    block_size = max(_MIN_BLOCK_SIZE, block_size)
    for start in range(0, len(points), block_size):
        block = slice(start, start + block_size)
        _best_centres(centres @ points[block].T, half_norms, labels[block])
    return labels


@kernel
def _best_centres(products: Floats, half_norms: Floats, labels: Labels) -> None:
    """Fill `labels` with the centre that scores highest for each point; the first wins a tie."""
    # Points run along the inner loop, so that it vectorises without reordering any arithmetic.
    best_scores = np.full(len(labels), -np.inf, np.float32)
    winners = np.zeros(len(labels), np.int32)
    for k in range(len(products)):
        row = products[k]
        half_norm = half_norms[k]
        centre = np.int32(k)
        for i in range(len(row)):
            score = row[i] - half_norm
            winner = winners[i]
            best = best_scores[i]
            # Centres come in rising order, so this picks a better one without a branch.
            winners[i] = max(winner, centre * np.int32(score > best))
            best_scores[i] = max(best, score)
    for i in range(len(labels)):
        labels[i] = winners[i]
