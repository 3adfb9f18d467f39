"""Intersections of regions: pixels that share a region in every partition (thesis, section 7.4)."""

from collections.abc import Sequence

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Intersections, Labels, Partition


def intersect(partitions: Sequence[Partition]) -> Intersections:
    """Return the coarsest partition that refines them all, with each superpixel's region in each."""
    superpixels, n_superpixels = np.zeros(partitions[0].labels.size, np.int32), 1
    regions = np.empty((0, 1), np.int32)
    for partition in partitions:
        origins = _refine(superpixels, n_superpixels, partition.labels.ravel(), partition.n_regions)
        regions, n_superpixels = np.vstack([regions[:, origins[:, 0]], origins[:, 1]]), len(origins)
    regions += np.cumsum(
        [0, *(partition.n_regions for partition in partitions[:-1])], dtype=np.int32
    )[:, None]

    # Two regions are the same if they have the same superpixels, which a sum of random 64-bit marks tells.
    marks = np.random.default_rng(0).integers(2**64, size=n_superpixels, dtype=np.uint64)
    signatures = np.zeros(regions.max() + 1, np.uint64)
    np.add.at(signatures, regions.ravel(), np.tile(marks, len(partitions)))
    distinct, numbers = np.unique(signatures, return_inverse=True)
    shape = partitions[0].labels.shape
    return Intersections(
        Partition(superpixels.reshape(shape), n_superpixels),
        numbers.astype(np.int32)[regions],
        len(distinct),
    )


@kernel
def _refine(superpixels: Labels, n_superpixels: int, regions: Labels, n_regions: int) -> Labels:
    """Split `superpixels` in place by `regions`; return the old superpixel and the region of each new superpixel."""
    origins = np.empty((len(superpixels), 2), np.int32)
    newest, older = np.full(n_superpixels, -1, np.int32), np.empty(len(superpixels), np.int32)
    latest, n = np.full(n_regions, -1, np.int32), 0
    superpixel = region = piece = -1
    for i in range(len(superpixels)):
        if superpixels[i] != superpixel or regions[i] != region:
            superpixel, region = superpixels[i], regions[i]
            # An old superpixel's pieces form a chain, but the region's latest piece is nearly always the one that we want.
            piece = latest[region]
            if piece >= 0 and origins[piece, 0] != superpixel:
                piece = newest[superpixel]
            while piece >= 0 and origins[piece, 1] != region:
                piece = older[piece]
            if piece < 0:
                piece, n = n, n + 1
                origins[piece, 0], origins[piece, 1] = superpixel, region
                older[piece], newest[superpixel] = newest[superpixel], piece
            latest[region] = piece
        superpixels[i] = piece
    return origins[:n]
