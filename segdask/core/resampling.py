"""Label maps between the size that we work at and an image's own size."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.pixels import Shape
from segdask.core.types import Counts, Floats, Labels, Mask, Partition


def nearest_indices(size: int, source_size: int) -> Counts:
    """Return, for each of `size` pixels along an axis, the source pixel under its centre."""
    return (2 * np.arange(size) + 1) * source_size // (2 * size)


def stretch(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Return a label map at another size, each pixel taking its nearest one's label."""
    rows, columns = map(nearest_indices, shape, labels.shape)
    return labels if labels.shape == shape else labels.take(columns, axis=1).take(rows, axis=0)


def enlarge(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Like `stretch`, but the four nearest pixels vote by their bilinear weights, so outlines show no steps."""
    if labels.shape == shape:
        return labels
    ys, xs = (
        ((np.arange(n) + 0.5) * m / n - 0.5).clip(0, m - 1)
        for n, m in zip(shape, labels.shape, strict=True)
    )
    return _enlarge(labels, ys, xs, np.searchsorted(xs, np.arange(labels.shape[1] + 1)))


def overlaps(partition: Partition, mask: Mask, n_values: int = 256) -> Floats:
    """Return how much of each region, in its own pixels, has each value in a mask of any size: (regions, values)."""
    rows, columns = map(nearest_indices, mask.shape, partition.labels.shape)
    counts = np.zeros((partition.n_regions, n_values), np.int64)
    _count_overlaps(
        partition.labels, np.require(mask, requirements=["C", "W"]), rows, columns, counts
    )
    return (counts * (partition.labels.size / mask.size)).astype(np.float32)


@kernel
def _count_overlaps(
    labels: Labels, mask: Mask, rows: Counts, columns: Counts, counts: Counts
) -> None:
    for y in range(len(rows)):
        for x in range(len(columns)):
            counts[labels[rows[y], columns[x]], mask[y, x]] += 1


@kernel
def _enlarge(labels: np.ndarray, ys: np.ndarray, xs: np.ndarray, starts: Counts) -> np.ndarray:
    height, width = labels.shape
    out = np.empty((len(ys), len(xs)), labels.dtype)
    for y in range(len(ys)):
        upper, lower, down = labels[int(ys[y])], labels[min(int(ys[y]) + 1, height - 1)], ys[y] % 1
        for left in range(width):
            right = min(left + 1, width - 1)
            a, b, c, d = upper[left], upper[right], lower[left], lower[right]
            if a == b and b == c and c == d:
                for x in range(np.uint32(starts[left]), np.uint32(starts[left + 1])):
                    out[y, x] = a
                continue
            for x in range(starts[left], starts[left + 1]):
                along, most = xs[x] - left, -1.0
                for label in (a, b, c, d):
                    votes = (1 - down) * ((1 - along) * (a == label) + along * (b == label))
                    votes += down * ((1 - along) * (c == label) + along * (d == label))
                    if votes > most:
                        out[y, x], most = label, votes
    return out
