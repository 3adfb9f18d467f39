"""Label maps between the size that we work at and an image's own size."""

import numpy as np

from segdask.core.imaging.pixels import Shape
from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Doubles, Floats, Labels, Mask, Partition


def nearest_indices(size: int, source_size: int) -> Counts:
    """Return, for each of `size` pixels along an axis, the source pixel under its centre."""
    return (2 * np.arange(size) + 1) * source_size // (2 * size)


def stretch(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Return a label map at another size, by nearest-neighbour resampling."""
    if labels.shape == shape:
        return labels
    rows = nearest_indices(shape[0], labels.shape[0])
    columns = nearest_indices(shape[1], labels.shape[1])
    return labels.take(columns, axis=1).take(rows, axis=0)


def enlarge(labels: np.ndarray, shape: Shape) -> np.ndarray:
    """Return a larger label map whose outlines show no steps.

    The four nearest pixels vote, each with its bilinear weight.
    """
    if labels.shape == shape:
        return labels
    ys = _source_positions(shape[0], labels.shape[0])
    xs = _source_positions(shape[1], labels.shape[1])
    starts = np.searchsorted(xs, np.arange(labels.shape[1] + 1))
    return _enlarge(labels, ys, xs, starts)


def overlaps(partition: Partition, mask: Mask, n_values: int = 256) -> Floats:
    """Return the area of each region that has each value in a mask, as (regions, values).

    The mask may have any size. Areas are in the partition's pixels.
    """
    rows = nearest_indices(mask.shape[0], partition.labels.shape[0])
    columns = nearest_indices(mask.shape[1], partition.labels.shape[1])
    counts = np.zeros((partition.n_regions, n_values), np.int64)
    mask = np.require(mask, requirements=["C", "W"])
    _count_overlaps(partition.labels, mask, rows, columns, counts)
    return (counts * (partition.labels.size / mask.size)).astype(np.float32)


def _source_positions(size: int, source_size: int) -> Doubles:
    """Return where the centre of each of `size` pixels along an axis lies in the source."""
    return ((np.arange(size) + 0.5) * source_size / size - 0.5).clip(0, source_size - 1)


@kernel
def _count_overlaps(
    labels: Labels, mask: Mask, rows: Counts, columns: Counts, counts: Counts
) -> None:
    for y in range(len(rows)):
        for x in range(len(columns)):
            counts[labels[rows[y], columns[x]], mask[y, x]] += 1


@kernel
def _enlarge(labels: np.ndarray, ys: Doubles, xs: Doubles, starts: Counts) -> np.ndarray:
    """`starts` has, for each source column, the first new column that is not to the left of it."""
    height, width = labels.shape
    out = np.empty((len(ys), len(xs)), labels.dtype)
    for y in range(len(ys)):
        upper = labels[int(ys[y])]
        lower = labels[min(int(ys[y]) + 1, height - 1)]
        dy = ys[y] % 1
        for left in range(width):
            right = min(left + 1, width - 1)
            # These are the labels at the four corners, in reading order.
            a = upper[left]
            b = upper[right]
            c = lower[left]
            d = lower[right]
            if a == b and b == c and c == d:
                for x in range(np.uint32(starts[left]), np.uint32(starts[left + 1])):
                    out[y, x] = a
                continue
            for x in range(starts[left], starts[left + 1]):
                dx = xs[x] - left
                most_votes = -1.0
                for label in (a, b, c, d):
                    votes = (1 - dy) * ((1 - dx) * (a == label) + dx * (b == label))
                    votes += dy * ((1 - dx) * (c == label) + dx * (d == label))
                    if votes > most_votes:
                        out[y, x] = label
                        most_votes = votes
    return out


@kernel
def paint(values: np.ndarray, labels: Labels) -> np.ndarray:
    """Return the map of each pixel's region's value. NumPy's `take` first widens every index."""
    painted = np.empty(labels.shape, values.dtype)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            painted[y, x] = values[np.uint32(labels[y, x])]
    return painted
