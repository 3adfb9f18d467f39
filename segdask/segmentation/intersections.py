"""Intersections of regions: pixels that share a region in every partition (thesis, section 7.4)."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from segdask.core.process.jit import kernel
from segdask.core.types import Intersections, Labels, Partition


def intersect(partitions: Sequence[Partition]) -> Intersections:
    """Return the coarsest partition that refines them all, and each superpixel's region in each."""
    # Start with the whole image as one superpixel, and split it by each partition in turn.
    shape = partitions[0].labels.shape
    superpixels = np.zeros(partitions[0].labels.size, np.int32)
    n_superpixels = 1
    regions = np.empty((0, 1), np.int32)
    n_regions_so_far = 0
    for labels, n_regions in partitions:
        # A coarser level of the same tree splits nothing, which is far quicker to find out.
        own_regions = _enclosing_regions(superpixels, n_superpixels, labels.ravel())
        if not len(own_regions):
            origins = _refine(superpixels, n_superpixels, labels.ravel(), n_regions)
            old_superpixels, own_regions = origins.T
            regions = regions[:, old_superpixels]
            n_superpixels = len(origins)
        regions = np.vstack([regions, own_regions + n_regions_so_far])
        n_regions_so_far += int(n_regions)

    regions, n_distinct = _number_distinct(regions)
    return Intersections(Partition(superpixels.reshape(shape), n_superpixels), regions, n_distinct)


def _number_distinct(regions: Labels) -> tuple[Labels, int]:
    """Give one number to the regions, (partitions, superpixels), that have the same superpixels."""
    # A region's hash is the sum of a random 64-bit key for each of its superpixels.
    hashes = _sum_keys(regions, _random_keys(regions.shape[1].bit_length()))
    distinct, numbers = np.unique(hashes, return_inverse=True)
    return numbers.astype(np.int32)[regions], len(distinct)


@lru_cache(4)
def _random_keys(n_bits: int) -> NDArray[np.uint64]:
    return np.random.default_rng(0).integers(2**64, size=2**n_bits, dtype=np.uint64)


@kernel
def _sum_keys(regions: Labels, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes = np.zeros(regions.max() + 1, np.uint64)
    for partition in regions:
        for superpixel in range(len(partition)):
            hashes[partition[superpixel]] += keys[superpixel]
    return hashes


@kernel
def _enclosing_regions(superpixels: Labels, n_superpixels: int, regions: Labels) -> Labels:
    """Return the region that each superpixel lies in, or nothing if any lies in more than one."""
    enclosing = np.full(n_superpixels, -1, np.int32)
    for i in range(len(superpixels)):
        superpixel = np.uint32(superpixels[i])
        # This is so rare that the branch is predicted well, unlike those of `_refine`.
        if enclosing[superpixel] != regions[i]:
            if enclosing[superpixel] >= 0:
                return enclosing[:0]
            enclosing[superpixel] = regions[i]
    return enclosing


@kernel
def _refine(superpixels: Labels, n_superpixels: int, regions: Labels, n_regions: int) -> Labels:
    """Split `superpixels` in place by `regions`; return each piece's old superpixel and region."""
    origins = np.empty((len(superpixels), 2), np.int32)
    # The pieces of each old superpixel form a linked list, from the newest to the oldest.
    newest_piece = np.full(n_superpixels, -1, np.int32)
    older_piece = np.empty(len(superpixels), np.int32)
    latest_in_region = np.full(n_regions, -1, np.int32)
    n_pieces = 0
    superpixel = region = piece = -1
    for i in range(len(superpixels)):
        if superpixels[i] != superpixel or regions[i] != region:
            superpixel = superpixels[i]
            region = regions[i]
            # The region's latest piece is nearly always the right one, so it is tried first.
            piece = latest_in_region[region]
            if piece >= 0 and origins[piece, 0] != superpixel:
                piece = newest_piece[superpixel]
            while piece >= 0 and origins[piece, 1] != region:
                piece = older_piece[piece]
            if piece < 0:
                piece = n_pieces
                n_pieces += 1
                origins[piece, 0] = superpixel
                origins[piece, 1] = region
                older_piece[piece] = newest_piece[superpixel]
                newest_piece[superpixel] = piece
            latest_in_region[region] = piece
        superpixels[i] = piece
    return origins[:n_pieces]
