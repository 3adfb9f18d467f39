"""Enlarging a map of labels so that its outlines follow the edges of the image at its full size.

Only a pixel of the small map that touches another label is in doubt. Each label near it gets a
local mean colour. Each of the large image's pixels under it then takes the label that best combines
a likeness to that colour with the votes of the small map's nine nearest pixels.
"""

import numpy as np

from segdask.core.imaging.resampling import nearest_indices, stretch
from segdask.core.process.jit import kernel
from segdask.core.types import Bytes, Counts, Floats

# These are chosen by hand.
_RADIUS = 2  # of the window, in the small image, in which a label's colours are taken
_BORDER_WEIGHT = np.float32(0.1)  # of a pixel that touches another label, whose colour is mixed
_LEAST_VARIANCE = np.float32(100)  # of a label's colours, in squared levels over three channels
_VOTE_GAIN = np.float32(4)  # all the votes are worth as many variances of colour


def enlarge_along_edges(labels: np.ndarray, small: Bytes, large: Bytes) -> np.ndarray:
    """Return the labels of the RGB image `small` at the size of `large`, its original."""
    if labels.shape == large.shape[:2]:
        return labels
    enlarged = stretch(labels, large.shape[:2])
    row_starts, row_votes = _spline_weights(large.shape[0], labels.shape[0])
    column_starts, column_votes = _spline_weights(large.shape[1], labels.shape[1])
    # The kernel is compiled for one type of array, and some decoders' are read-only.
    small, large = (_read_only(pixels) for pixels in (small, large))
    _follow_edges(
        labels, small, large, row_starts, row_votes, column_starts, column_votes, enlarged
    )
    return enlarged


def _read_only(pixels: Bytes) -> Bytes:
    view = np.ascontiguousarray(pixels).view()
    view.flags.writeable = False
    return view


def _spline_weights(size: int, small_size: int) -> tuple[Counts, Floats]:
    """Along one axis, return the first large pixel under each small one, and each one's weights.

    They are a quadratic B-spline's, (size, 3), for its small pixel and that one's two neighbours.
    """
    owners = nearest_indices(size, small_size)
    offsets = (np.arange(size) + 0.5) * small_size / size - 0.5 - owners
    weights = np.column_stack([(0.5 - offsets) ** 2, 1.5 - 2 * offsets**2, (0.5 + offsets) ** 2])
    return np.searchsorted(owners, np.arange(small_size + 1)), (weights / 2).astype(np.float32)


@kernel
def _find_borders(labels: np.ndarray) -> np.ndarray:
    """Return which pixels share a side with one of another label."""
    height, width = labels.shape
    is_border = np.zeros((height, width), np.bool_)
    for y in range(height):
        row = labels[y]
        above = labels[max(y - 1, 0)]
        below = labels[min(y + 1, height - 1)]
        target = is_border[y]
        for x in range(width):
            target[x] = (row[x] != above[x]) | (row[x] != below[x])
        for x in range(width - 1):
            target[x] |= row[x] != row[x + 1]
        for x in range(width - 1):
            target[x + 1] |= row[x] != row[x + 1]
    return is_border


@kernel
def _follow_edges(
    labels: np.ndarray,
    small: Bytes,
    large: Bytes,
    row_starts: Counts,
    row_votes: Floats,
    column_starts: Counts,
    column_votes: Floats,
    enlarged: np.ndarray,
) -> None:
    is_border = _find_borders(labels)
    candidates = np.empty(9, labels.dtype)
    voters = np.empty((9, 3, 3), np.float32)  # for each candidate, 1 where a neighbour has it
    means = np.empty((9, 3), np.float32)
    for y, x in np.argwhere(is_border):
        n = _list_candidates(labels, y, x, candidates, voters)
        variance = _model_colours(labels, is_border, small, y, x, candidates[:n], means)
        vote_gain = _VOTE_GAIN * (variance + _LEAST_VARIANCE)
        for v in range(row_starts[y], row_starts[y + 1]):
            for u in range(column_starts[x], column_starts[x + 1]):
                best = np.float32(-np.inf)
                for k in range(n):
                    votes = np.float32(0)
                    for i in range(3):
                        for j in range(3):
                            votes += voters[k, i, j] * row_votes[v, i] * column_votes[u, j]
                    score = vote_gain * votes
                    for channel in range(3):
                        score -= (np.float32(large[v, u, channel]) - means[k, channel]) ** 2
                    if score > best:
                        best = score
                        enlarged[v, u] = candidates[k]


@kernel
def _list_candidates(
    labels: np.ndarray, y: int, x: int, candidates: np.ndarray, voters: Floats
) -> int:
    """Write the distinct labels around a pixel, and where each lies. Return their number."""
    height, width = labels.shape
    n = 0
    for i in range(3):
        for j in range(3):
            label = labels[min(max(y + i - 1, 0), height - 1), min(max(x + j - 1, 0), width - 1)]
            k = 0
            while k < n and candidates[k] != label:
                k += 1
            if k == n:
                candidates[k] = label
                voters[k] = 0
                n += 1
            voters[k, i, j] = 1
    return n


@kernel
def _model_colours(
    labels: np.ndarray,
    is_border: np.ndarray,
    small: Bytes,
    y: int,
    x: int,
    candidates: np.ndarray,
    means: Floats,
) -> np.float32:
    """Write each candidate's mean colour around a pixel, and return their mean variance."""
    height, width = labels.shape
    variance = np.float32(0)
    for k in range(len(candidates)):
        total = red = green = blue = squares = np.float32(0)
        for v in range(max(y - _RADIUS, 0), min(y + _RADIUS + 1, height)):
            for u in range(max(x - _RADIUS, 0), min(x + _RADIUS + 1, width)):
                weight = _BORDER_WEIGHT if is_border[v, u] else np.float32(1)
                weight *= np.float32(labels[v, u] == candidates[k])
                r = np.float32(small[v, u, 0])
                g = np.float32(small[v, u, 1])
                b = np.float32(small[v, u, 2])
                total += weight
                red += weight * r
                green += weight * g
                blue += weight * b
                squares += weight * (r * r + g * g + b * b)
        means[k, 0] = red / total
        means[k, 1] = green / total
        means[k, 2] = blue / total
        variance += squares / total - means[k, 0] ** 2 - means[k, 1] ** 2 - means[k, 2] ** 2
    return variance / np.float32(len(candidates))
