"""Visual words, counted into regions.

Each point is visited once, for its superpixel. A region's counts are sums of its superpixels'.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.numerics.graphs import sum_rows
from segdask.core.numerics.nearest import nearest, project
from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Floats, Intersections, Labels, Partition, Vocabulary

# The weight of a word's count beside its moments; chosen by hand.
_COUNT_GAIN = np.float32(2)
# About 1 / √2, which gives the second moment of a Gaussian the variance of the first.
_VARIANCE_GAIN = np.float32(0.7)
# Partial sums in a fixed order vectorise without fastmath. Their number is chosen by hand.
_N_LANES = 64


class Grid(NamedTuple):
    """Local descriptors at regular points of an image."""

    descriptors: Floats  # (rows, columns, d)
    step: int  # pixels between points; each describes the middle of its step × step block


class FeatureMap(NamedTuple):
    """A map of features that stands for its mean over each region, and is not pooled yet."""

    features: Floats  # (rows, columns, d)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape after pooling, with −1 for the number of regions."""
        return -1, self.features.shape[2]


class Pooled(NamedTuple):
    """What one descriptor says of an image's regions, as blocks of columns."""

    regions: Sequence[Floats | FeatureMap]  # each (regions, width)
    image: list[Floats]  # each (1, width), of the whole image
    weights: list[float]  # of each block
    surround: Floats | None = None  # counts in the superpixels that border each region
    counted: bool = True  # the blocks start with counts, and are to be normalised by `write_roots`


class Membership:
    """Which superpixels lie in each region, and which border it.

    `pairs` lists the superpixels that touch, each pair once.
    """

    def __init__(self, intersections: Intersections, pairs: Labels) -> None:
        self.intersections = intersections
        self._inside = _list_inside(intersections.regions, intersections.n_regions)
        self._around = _list_around(intersections.regions, intersections.n_regions, pairs)

    def inside(self, table: Floats) -> Floats:
        """Return, for each region, the sum of its superpixels' rows."""
        return sum_rows(table, *self._inside, self.intersections.n_regions)

    def around(self, table: Floats) -> Floats:
        """Return, for each region, the sum of the rows of the superpixels that border it."""
        return sum_rows(np.ascontiguousarray(table), *self._around, self.intersections.n_regions)


@kernel
def _list_inside(owners: Labels, n_regions: int) -> tuple[Labels, Labels]:
    """Return each superpixel with each distinct region that it lies in, as two lists."""
    superpixels = np.empty(owners.size, np.int32)
    regions = np.empty(owners.size, np.int32)
    latest = np.full(n_regions, -1, np.int32)  # the last superpixel listed with each region
    n = 0
    for superpixel in range(owners.shape[1]):
        for region in owners[:, superpixel]:
            superpixels[n] = superpixel
            regions[n] = region
            n += latest[region] != superpixel
            latest[region] = superpixel
    return superpixels[:n], regions[:n]


@kernel
def _list_around(owners: Labels, n_regions: int, pairs: Labels) -> tuple[Labels, Labels]:
    """Return each superpixel with each distinct region that it borders, as two lists."""
    # Each superpixel's ends of borders form a linked list.
    ends = pairs.ravel()
    first_end = np.full(owners.shape[1], -1, np.int32)
    next_end = np.empty(len(ends), np.int32)
    for end in range(len(ends)):
        next_end[end] = first_end[ends[end]]
        first_end[ends[end]] = end

    superpixels = np.empty(len(owners) * len(ends), np.int32)
    regions = np.empty(len(superpixels), np.int32)
    latest = np.full(n_regions, -1, np.int32)
    n = 0
    for superpixel in range(owners.shape[1]):
        for own_region in owners[:, superpixel]:
            latest[own_region] = superpixel
        end = first_end[superpixel]
        while end >= 0:
            neighbour = ends[end ^ 1]
            for region in owners[:, neighbour]:
                superpixels[n] = superpixel
                regions[n] = region
                n += latest[region] != superpixel
                latest[region] = superpixel
            end = next_end[end]
    return superpixels[:n], regions[:n]


def quantise(grid: Grid, vocabulary: Vocabulary) -> tuple[Floats, Labels]:
    """Return the grid's descriptors in the vocabulary's space, and the nearest word of each."""
    descriptors = grid.descriptors.reshape(-1, grid.descriptors.shape[2])
    points = project(descriptors, vocabulary.mean, vocabulary.projection)
    return points, nearest(points, vocabulary.centres)


def count_words(
    grid: Grid, vocabulary: Vocabulary, superpixels: Partition, moments: bool
) -> Floats:
    """Return each superpixel's count of each word.

    With `moments`, the counts are followed by each word's first and second moments.
    """
    points, words = quantise(grid, vocabulary)
    owners = owners_of(grid, superpixels).ravel()
    if not moments:
        return count_pairs(owners, words, superpixels.n_regions, len(vocabulary.centres))
    points = np.ascontiguousarray(points)
    scales = np.reciprocal(vocabulary.spreads)
    return _sum_moments(points, words, owners, superpixels.n_regions, vocabulary.centres, scales)


def grid_points(grid: Grid, superpixels: Partition) -> tuple[Counts, Counts]:
    """Return the rows and the columns of pixels that the grid's points lie on."""
    n_rows, n_columns = grid.descriptors.shape[:2]
    height, width = superpixels.labels.shape
    ys = np.arange(n_rows) * grid.step + grid.step // 2
    xs = np.arange(n_columns) * grid.step + grid.step // 2
    return np.minimum(ys, height - 1), np.minimum(xs, width - 1)


def owners_of(grid: Grid, superpixels: Partition) -> Labels:
    """Return the superpixel that each of the grid's points lies in, (rows, columns)."""
    ys, xs = grid_points(grid, superpixels)
    return superpixels.labels.take(ys, axis=0).take(xs, axis=1)


@kernel
def count_pairs(rows: Labels, columns: Labels, n_rows: int, n_columns: int) -> Floats:
    """Return the table of how often each row occurs with each column."""
    counts = np.zeros((n_rows, n_columns), np.float32)
    for i in range(len(rows)):
        counts[rows[i], columns[i]] += 1
    return counts


@kernel
def _sum_moments(
    points: Floats,
    words: Labels,
    owners: Labels,
    n_superpixels: int,
    centres: Floats,
    scales: Floats,
) -> Floats:
    """Sum Fisher vectors, with diagonal covariances and each point given wholly to its word."""
    n_words, depth = centres.shape
    sums = np.zeros((n_superpixels, n_words * (1 + 2 * depth)), np.float32)
    for i in range(len(points)):
        # Unsigned indices spare Numba its check for negative ones.
        superpixel = np.uint32(owners[i])
        word = np.uint32(words[i])
        first = np.uint64(n_words + 2 * depth * word)
        second = first + np.uint64(depth)
        sums[superpixel, word] += _COUNT_GAIN
        for d in range(np.uint64(depth)):
            deviation = (points[i, d] - centres[word, d]) * scales[word, d]
            sums[superpixel, first + d] += deviation
            sums[superpixel, second + d] += _VARIANCE_GAIN * (deviation * deviation - np.float32(1))
    return sums


@kernel
def write_roots(sums: Floats, weight: float, table: Floats, start: int) -> None:
    """Write each row's signed square roots, at the length `weight`, from the column `start` on.

    On counts this is the Hellinger map, under which a linear classifier compares histograms well.
    """
    lanes = np.empty(_N_LANES, np.float32)
    for row in range(len(sums)):
        source = sums[row]
        target = table[row, start:]
        lanes[:] = 0
        for offset in range(0, len(source), len(lanes)):
            piece = source[offset : offset + len(lanes)]
            for i in range(len(piece)):
                lanes[i] += abs(piece[i])
        total = np.float32(0)
        for i in range(len(lanes)):
            total += lanes[i]
        scale = np.float32(weight / math.sqrt(max(float(total), 1e-6)))
        for i in range(len(source)):
            target[i] = np.copysign(np.sqrt(abs(source[i])) * scale, source[i])
