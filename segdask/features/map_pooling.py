"""Each region's mean of a map of features that is stretched bilinearly over the image.

The pixels are visited once, to find the runs that each superpixel has in each row. A run then adds
its weight to the few points of the map that it lies between.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels, Partition
from segdask.features.pooling import Membership


class _Runs(NamedTuple):
    """Superpixel i has the runs from `starts[i]` up to `starts[i + 1]`."""

    starts: Labels
    spans: Labels  # (runs, 3) the row, the first column, and the column after the last
    areas: Floats  # (superpixels, 1)


class MapPooler:
    """Pools maps, each (rows, columns, d), into one image's regions."""

    def __init__(self, members: Membership) -> None:
        self._members = members
        self._superpixels: Partition = members.intersections.superpixels
        self._runs = _Runs(*_find_runs(*self._superpixels))
        self._inverse_areas = np.reciprocal(members.inside(self._runs.areas))

    def __call__(self, *maps: Floats) -> Floats:
        """Return each region's mean of the sum of some maps, which may differ in resolution."""
        sums = self._members.inside(self._sum_over_superpixels(maps))
        return np.multiply(sums, self._inverse_areas, out=sums)

    def _sum_over_superpixels(self, maps: Sequence[Floats]) -> Floats:
        labels, n_superpixels = self._superpixels
        sums = np.zeros((n_superpixels, maps[0].shape[2]), np.float32)
        for features in maps:
            ys = _positions_in_map(labels.shape[0], features.shape[0])
            xs = _positions_in_map(labels.shape[1], features.shape[1])
            _add_map(self._runs.starts, self._runs.spans, ys, xs, features, sums)
        return sums


def _positions_in_map(n_pixels: int, n_points: int) -> Floats:
    """Return where each pixel's centre lies among the map's points, along one axis."""
    positions = (np.arange(n_pixels) + 0.5) * n_points / n_pixels - 0.5
    return positions.clip(0, n_points - 1).astype(np.float32)


@kernel
def _find_runs(labels: Labels, n_superpixels: int) -> tuple[Labels, Labels, Floats]:
    height, width = labels.shape
    flat = labels.ravel()
    # Each pixel is written, and kept only if it starts a run: a branch would often be mispredicted.
    firsts = np.empty(len(flat) + 1, np.uint32)
    n_runs = np.uint64(0)
    for y in range(height):
        row = labels[y]
        previous = -1
        for x in range(width):
            firsts[n_runs] = y * width + x
            n_runs += np.uint64(row[x] != previous)
            previous = row[x]
    firsts[n_runs] = len(flat)

    # A counting sort brings each superpixel's runs together.
    starts = np.zeros(n_superpixels + 1, np.int32)
    for run in range(n_runs):
        starts[flat[firsts[run]] + 1] += 1
    for superpixel in range(n_superpixels):
        starts[superpixel + 1] += starts[superpixel]
    places = starts.copy()
    spans = np.empty((np.int64(n_runs), 3), np.int32)
    areas = np.zeros((n_superpixels, 1), np.float32)
    for run in range(np.int64(n_runs)):
        superpixel = flat[firsts[run]]
        length = firsts[run + 1] - firsts[run]
        y, x = divmod(firsts[run], np.uint32(width))
        spans[places[superpixel], 0] = y
        spans[places[superpixel], 1] = x
        spans[places[superpixel], 2] = x + length
        places[superpixel] += 1
        areas[superpixel, 0] += length
    return starts, spans, areas


@kernel
def _add_map(
    starts: Labels, spans: Labels, ys: Floats, xs: Floats, features: Floats, sums: Floats
) -> None:
    """Add the map's value at each of a superpixel's pixels to that superpixel's sums."""
    n_rows, n_columns, depth = features.shape
    lefts = xs.astype(np.uint32)
    # For each column of pixels: the first that has another point to its left, and the sum of the
    # shares that the columns before it give to the points on their right.
    changes = np.searchsorted(lefts, lefts, side="right").astype(np.int32)
    right_shares = np.zeros(len(xs) + 1)
    right_shares[1:] = np.cumsum(xs - lefts)
    weights = np.zeros((n_rows + 1, n_columns + 1), np.float32)
    one = np.float32(1)
    for superpixel in range(len(sums)):
        first_run = starts[superpixel]
        last_run = starts[superpixel + 1] - 1
        leftmost = np.uint32(n_columns)
        rightmost = np.uint32(0)
        for run in range(np.uint32(first_run), np.uint32(last_run + 1)):
            y = ys[np.uint32(spans[run, 0])]
            upper = np.uint32(y)
            lower = np.uint32(upper + 1)
            down = y - np.float32(upper)
            x = spans[run, 1]
            end = spans[run, 2]
            leftmost = min(leftmost, lefts[np.uint32(x)])
            rightmost = max(rightmost, lefts[np.uint32(end - 1)])
            while x < end:
                stop = min(end, changes[np.uint32(x)])
                left = lefts[np.uint32(x)]
                right = np.uint32(left + 1)
                right_share = np.float32(right_shares[np.uint32(stop)] - right_shares[np.uint32(x)])
                left_share = np.float32(stop - x) - right_share
                weights[upper, left] += (one - down) * left_share
                weights[upper, right] += (one - down) * right_share
                weights[lower, left] += down * left_share
                weights[lower, right] += down * right_share
                x = stop

        # The runs are in the order of their rows, so the first and the last bound the weights.
        target = sums[superpixel]
        for row in range(int(ys[spans[first_run, 0]]), int(ys[spans[last_run, 0]]) + 2):
            for column in range(leftmost, rightmost + 2):
                weight = weights[np.uint32(row), np.uint32(column)]
                if weight:
                    weights[row, column] = 0
                    source = features[min(row, n_rows - 1), min(column, n_columns - 1)]
                    for channel in range(depth):
                        target[channel] += weight * source[channel]
