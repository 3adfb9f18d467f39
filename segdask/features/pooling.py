"""Words counted into regions. Each point is visited once, for its cell; regions are sums of cells."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.nearest import nearest, project
from segdask.core.types import Floats, Labels, Partition, Vocabulary
from segdask.features.words import Grid

_COUNT_GAIN = np.float32(2)  # of a word's count, beside its moments
_VARIANCE_GAIN = np.float32(0.7)  # brings the second moment's deviation to that of the first


def count_words(grid: Grid, vocabulary: Vocabulary, cells: Partition, moments: bool) -> Floats:
    """Return each cell's count of each word, followed, if asked, by each word's first and second moments."""
    points = project(grid.descriptors.reshape(-1, grid.descriptors.shape[2]), *vocabulary[:2])
    words, owners = nearest(points, vocabulary.centres), owners_of(grid, cells)
    if moments:
        points = np.ascontiguousarray(points)
        return _sum_moments(
            points, words, owners, cells.n_regions, vocabulary.centres, np.reciprocal(vocabulary.spreads)
        )
    return count_pairs(owners, words, cells.n_regions, len(vocabulary.centres))


def owners_of(grid: Grid, cells: Partition) -> Labels:
    """Return the cell under each point of the grid."""
    ys, xs = (
        np.minimum(np.arange(n_points) * grid.step + grid.step // 2, n_pixels - 1)
        for n_points, n_pixels in zip(grid.descriptors.shape, cells.labels.shape, strict=False)
    )
    return cells.labels.take(ys, axis=0).take(xs, axis=1).ravel()


@kernel
def count_pairs(rows: Labels, columns: Labels, n_rows: int, n_columns: int) -> Floats:
    counts = np.zeros((n_rows, n_columns), np.float32)
    for i in range(len(rows)):
        counts[rows[i], columns[i]] += 1
    return counts


@kernel
def _sum_moments(
    points: Floats, words: Labels, owners: Labels, n_cells: int, centres: Floats, scales: Floats
) -> Floats:
    # The Fisher vector of a mixture with diagonal covariances, each point given wholly to its word.
    size, depth = centres.shape
    sums = np.zeros((n_cells, size * (1 + 2 * depth)), np.float32)
    for i in range(len(points)):
        cell, word = np.uint32(owners[i]), np.uint32(words[i])
        first = np.uint64(size + 2 * depth * word)
        second = first + np.uint64(depth)
        sums[cell, word] += _COUNT_GAIN
        for d in range(np.uint64(depth)):
            deviation = (points[i, d] - centres[word, d]) * scales[word, d]
            sums[cell, first + d] += deviation
            sums[cell, second + d] += _VARIANCE_GAIN * (deviation * deviation - np.float32(1))
    return sums


@kernel
def write_roots(sums: Floats, weight: float, table: Floats, start: int) -> None:
    """Write each row's signed square roots, scaled to the length `weight`, into `table` from column `start`.

    On counts this is the Hellinger map, under which a linear classifier compares histograms well.
    """
    lanes = np.empty(64, np.float32)  # partial sums in a fixed order, which vectorise without fastmath
    for r in range(len(sums)):
        source, target = sums[r], table[r, start:]
        lanes[:] = 0
        for offset in range(0, len(source), len(lanes)):
            piece = source[offset : offset + len(lanes)]
            for i in range(len(piece)):
                lanes[i] += abs(piece[i])
        scale = np.float32(weight / np.sqrt(max(lanes.sum(), 1e-6)))
        for i in range(len(source)):
            target[i] = np.copysign(np.sqrt(abs(source[i])) * scale, source[i])
