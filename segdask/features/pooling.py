"""Words counted into regions. Each point is visited once, for its superpixel; regions are sums of superpixels."""

import math
from typing import NamedTuple

import numpy as np

from segdask.core.graphs import sum_rows
from segdask.core.jit import kernel
from segdask.core.nearest import nearest, project
from segdask.core.types import Counts, Floats, Intersections, Labels, Partition, Vocabulary

_COUNT_GAIN = np.float32(2)  # of a word's count, beside its moments
_VARIANCE_GAIN = np.float32(0.7)  # brings the second moment's deviation to that of the first


class Grid(NamedTuple):
    descriptors: Floats  # (rows, columns, d)
    step: int  # pixels between points; each describes the middle of its step × step block


class Unpooled(NamedTuple):
    """A map of features, (rows, columns, d), that stands for its mean over each region."""

    features: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return -1, self.features.shape[2]


class Pooled(NamedTuple):
    """One descriptor, as blocks of columns."""

    own: "list[Floats] | list[Unpooled]"  # (regions, width)
    whole: list[Floats]  # (1, width), of the whole image
    weights: list[float]
    around: Floats | None  # counts in the superpixels that border each region
    counted: bool = True  # the blocks are sums that start with counts, and are normalised by roots; else they stand


class Membership:
    """Which superpixels lie in each region, and which border it."""

    def __init__(self, intersections: Intersections, pairs: Labels) -> None:
        self.intersections, owners, n_superpixels = (
            intersections,
            intersections.regions.astype(np.int64),
            intersections.superpixels.n_regions,
        )
        here, there = np.concatenate([pairs, pairs[:, ::-1]]).T
        self._inside = _distinct(
            (owners * n_superpixels + np.arange(n_superpixels)).ravel(), n_superpixels
        )
        self._around = _distinct(
            (owners[:, here] * n_superpixels + there)[owners[:, here] != owners[:, there]],
            n_superpixels,
        )

    def inside(self, table: Floats) -> Floats:
        return sum_rows(table, *self._inside, self.intersections.n_regions)

    def around(self, table: Floats) -> Floats:
        return sum_rows(np.ascontiguousarray(table), *self._around, self.intersections.n_regions)


def _distinct(codes: Counts, n_superpixels: int) -> tuple[Labels, Labels]:
    codes = np.sort(codes)
    regions, superpixels = np.divmod(codes[np.diff(codes, prepend=-1) > 0], n_superpixels)
    return superpixels.astype(np.int32), regions.astype(np.int32)


def quantise(grid: Grid, vocabulary: Vocabulary) -> tuple[Floats, Labels]:
    """Return the grid's points in the vocabulary's space, and their words."""
    points = project(grid.descriptors.reshape(-1, grid.descriptors.shape[2]), *vocabulary[:2])
    return points, nearest(points, vocabulary.centres)


def count_words(
    grid: Grid, vocabulary: Vocabulary, superpixels: Partition, moments: bool
) -> Floats:
    """Return each superpixel's count of each word, followed, if asked, by each word's first and second moments."""
    (points, words), owners = quantise(grid, vocabulary), owners_of(grid, superpixels).ravel()
    if moments:
        scales = np.reciprocal(vocabulary.spreads)
        return _sum_moments(
            np.ascontiguousarray(points),
            words,
            owners,
            superpixels.n_regions,
            vocabulary.centres,
            scales,
        )
    return count_pairs(owners, words, superpixels.n_regions, len(vocabulary.centres))


def grid_points(grid: Grid, superpixels: Partition) -> list[Counts]:
    """Return the rows and the columns of pixels that the grid's points lie on."""
    sizes = zip(grid.descriptors.shape, superpixels.labels.shape, strict=False)
    return [
        np.minimum(np.arange(n_points) * grid.step + grid.step // 2, n_pixels - 1)
        for n_points, n_pixels in sizes
    ]


def owners_of(grid: Grid, superpixels: Partition) -> Labels:
    ys, xs = grid_points(grid, superpixels)
    return superpixels.labels.take(ys, axis=0).take(xs, axis=1)


@kernel
def count_pairs(rows: Labels, columns: Labels, n_rows: int, n_columns: int) -> Floats:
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
    # The Fisher vector of a mixture with diagonal covariances, each point given wholly to its word.
    size, depth = centres.shape
    sums = np.zeros((n_superpixels, size * (1 + 2 * depth)), np.float32)
    for i in range(len(points)):
        superpixel, word = np.uint32(owners[i]), np.uint32(words[i])
        first = np.uint64(size + 2 * depth * word)
        second = first + np.uint64(depth)
        sums[superpixel, word] += _COUNT_GAIN
        for d in range(np.uint64(depth)):
            deviation = (points[i, d] - centres[word, d]) * scales[word, d]
            sums[superpixel, first + d] += deviation
            sums[superpixel, second + d] += _VARIANCE_GAIN * (deviation * deviation - np.float32(1))
    return sums


@kernel
def write_roots(sums: Floats, weight: float, table: Floats, start: int) -> None:
    """Write each row's signed square roots, scaled to the length `weight`, into `table` from column `start`.

    On counts this is the Hellinger map, under which a linear classifier compares histograms well.
    """
    lanes = np.empty(
        64, np.float32
    )  # partial sums in a fixed order, which vectorise without fastmath
    for r in range(len(sums)):
        source, target = sums[r], table[r, start:]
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
