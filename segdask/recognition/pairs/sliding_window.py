"""A linear filter on HOG cells, scored at every place, in several rotations and mirrored."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.hog import BINS, CHANNELS
from segdask.recognition.pairs.poses import warp

_WEAK_TAP = 0.1  # a tap below this share of the mean strength is dropped; chosen by hand


class FilterBank(NamedTuple):
    """Rotated and mirrored copies of one filter. Each is a run of taps, one for each cell."""

    offsets: Counts  # (taps, 2) the rows and columns from the filter's centre
    weights: Floats  # (taps, CHANNELS)
    starts: Counts  # (copies + 1,) where each copy's taps start
    orientations: Doubles  # (copies, 2) the last two columns of a pose: the angle, and 1 or −1

    def scores(self, cells: Floats) -> Floats:
        """Return each copy's score at each of the cells, (copies, rows, columns)."""
        return _correlate(cells, self.offsets, self.weights, self.starts)


def rotated_copies(weights: Floats, max_angle: float) -> FilterBank:
    """Rotate a filter, (CHANNELS, rows, columns), in steps of one HOG bin, up to `max_angle`."""
    _, n_rows, n_columns = weights.shape
    # As bytes, the weights can be the cache's key.
    return _rotated_copies(weights.tobytes(), n_rows, n_columns, round(max_angle * BINS / np.pi))


@lru_cache(16)
def _rotated_copies(weights: bytes, n_rows: int, n_columns: int, most_bins: int) -> FilterBank:
    planes = np.frombuffer(weights, np.float32).reshape(CHANNELS, n_rows, n_columns)
    # Warping repeats a plane's edges, so they must be zero.
    planes = np.pad(planes, ((0, 0), (1, 1), (1, 1)))
    centre = np.array([n_columns + 1, n_rows + 1]) / 2
    radius = int(np.hypot(n_rows, n_columns) / 2 + 1)
    side = 2 * radius + 1
    offsets = []
    taps = []
    orientations = []
    for shift, flip in product(range(-most_bins, most_bins + 1), (1, -1)):
        angle = shift * np.pi / BINS
        cos = np.cos(angle)
        sin = np.sin(angle)
        steps = np.array([[flip * cos, flip * sin], [-sin, cos]])
        origin = centre - steps @ [radius, radius]
        # The bins of orientation turn with the filter. The other channels stay.
        channels = [*(flip * (np.arange(BINS) - shift) % BINS), *range(BINS, CHANNELS)]
        copy = np.array([warp(planes[channel], steps, origin, side, side) for channel in channels])
        strengths = abs(copy).sum(0)
        rows, columns = np.nonzero(strengths > _WEAK_TAP * strengths[strengths > 0].mean())
        offsets.append(np.column_stack([rows, columns]) - radius)
        taps.append(copy[:, rows, columns].T)
        orientations.append((angle, flip))
    starts = np.cumsum([0, *map(len, offsets)])
    all_taps = np.ascontiguousarray(np.concatenate(taps))
    return FilterBank(np.concatenate(offsets), all_taps, starts, np.array(orientations))


@kernel
def _correlate(cells: Floats, offsets: Counts, weights: Floats, starts: Counts) -> Floats:
    """Return each copy's score at each cell. Beyond the frame lie cells like its average."""
    _, n_rows, n_columns = cells.shape
    n_copies = len(starts) - 1
    # Each plane is flattened, so that a tap is one long loop. One margin of zeros serves as a row's
    # right and the next one's left. The means are taken out here, and put back as a bias.
    margin = np.abs(offsets).max()
    width = n_columns + margin
    planes = np.zeros((CHANNELS, (n_rows + 2 * margin + 1) * width), np.float32)
    means = np.empty(CHANNELS, np.float32)
    for c in range(CHANNELS):
        means[c] = cells[c].mean() if c >= BINS else cells[:BINS].mean()
        for y in range(n_rows):
            row_start = (y + margin) * width + margin
            planes[c, row_start : row_start + n_columns] = cells[c, y] - means[c]

    scores = np.zeros((n_copies, n_rows * width), np.float32)
    for copy in range(n_copies):
        target = scores[copy]
        bias = np.float32(0)
        for tap in range(starts[copy], starts[copy + 1]):
            dy, dx = offsets[tap]
            # Only these rows of scores have the tap inside the frame.
            first = max(0, -dy) * width
            last = min(n_rows, n_rows - dy) * width
            part = target[first : max(first, last)]
            at = first + (dy + margin) * width + dx + margin
            # Seven channels are added at once, which spares loads and stores of the scores.
            for c in range(0, CHANNELS, 7):
                w = weights[tap, c:]
                w0, w1, w2, w3, w4, w5, w6 = w[0], w[1], w[2], w[3], w[4], w[5], w[6]
                p0 = planes[c, at:]
                p1 = planes[c + 1, at:]
                p2 = planes[c + 2, at:]
                p3 = planes[c + 3, at:]
                p4 = planes[c + 4, at:]
                p5 = planes[c + 5, at:]
                p6 = planes[c + 6, at:]
                for i in range(len(part)):
                    first_three = w0 * p0[i] + w1 * p1[i] + w2 * p2[i]
                    last_four = w3 * p3[i] + w4 * p4[i] + w5 * p5[i] + w6 * p6[i]
                    part[i] += first_three + last_four
            for c in range(CHANNELS):
                bias += weights[tap, c] * means[c]
        target += bias
    return scores.reshape(n_copies, n_rows, width)[:, :, :n_columns].copy()
