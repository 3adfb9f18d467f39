"""Histograms of edge orientation around blocks of an image (thesis, section 9.1.1).

They tell built things from grown ones.
"""

import math

import numpy as np

from segdask.core.imaging.filters import blur, derivatives
from segdask.core.imaging.picture import Picture
from segdask.core.types import Doubles, Floats

BLOCK = 16  # pixels along each side, as in the thesis
_WINDOW_SIDES = (1, 2, 4)  # in blocks, as in the thesis
_BINS = 48  # over 180°; chosen by hand
_SMOOTHING = (1, 2, 3, 2, 1)  # the weights of neighbouring bins; chosen by hand


def orientograms(picture: Picture) -> Floats:
    """Return the edge strength at each orientation, in three windows around each block.

    The shape is (windows, rows, columns, bins).
    """
    table = _sum_half_blocks(picture)
    windows = []
    for side in _WINDOW_SIDES:
        over_rows = _sum_windows(table, side)
        windows.append(_sum_windows(over_rows.swapaxes(0, 1), side).swapaxes(0, 1))
    sums = np.array(windows)
    histograms = sums[..., :-1] / sums[..., -1:]
    shifted = [
        weight / sum(_SMOOTHING) * np.roll(histograms, shift, -1)
        for shift, weight in enumerate(_SMOOTHING, start=-2)
    ]
    return np.sum(shifted, axis=0, dtype=np.float32)


def _sum_half_blocks(picture: Picture) -> Doubles:
    """Return each half block's histogram and then its area. Windows start at half blocks."""
    height, width = picture.shape
    n_rows = 2 * math.ceil(height / BLOCK)
    n_columns = 2 * math.ceil(width / BLOCK)
    ys = np.arange(height) // (BLOCK // 2)
    xs = np.arange(width) // (BLOCK // 2)
    half_blocks = (ys[:, None] * n_columns + xs).ravel()

    dx, dy, _ = derivatives(blur(picture.lab()[:1], 0.7)[0])
    bins = np.rint(np.arctan2(dy, dx) * np.float32(_BINS / np.pi)).astype(np.int64) % _BINS
    strengths = np.hypot(dx, dy).ravel()
    sums = np.bincount(half_blocks * _BINS + bins.ravel(), strengths, n_rows * n_columns * _BINS)
    areas = np.bincount(half_blocks, minlength=n_rows * n_columns)
    return np.column_stack([sums.reshape(-1, _BINS), areas]).reshape(n_rows, n_columns, -1)


def _sum_windows(half_blocks: Doubles, side: int) -> Doubles:
    """Sum along the first axis, over a window of `side` blocks around each block."""
    totals = np.concatenate([np.zeros_like(half_blocks[:1]), half_blocks.cumsum(0)])
    centres = np.arange(1, len(half_blocks), 2)
    starts = np.maximum(centres - side, 0)
    stops = np.minimum(centres + side, len(half_blocks))
    return totals[stops] - totals[starts]


def describe_blocks(picture: Picture) -> Floats:
    """Return the thesis's features of each block, (rows, columns, 14).

    The thesis says that there are fourteen features, nine of them within one orientogram, but lists
    twelve of those: four at each of three scales. With the two between scales these make the
    fourteen, and with a block's place and colour its nineteen, so we take the list.
    """
    histograms = orientograms(picture)
    first = _log_heaved_moment(histograms, 1)
    third = _log_heaved_moment(histograms, 3)
    strongest, second = _peak_angles(histograms)
    features = [
        first,
        third - first,
        # An orientation wraps around, so it enters as its closeness to the vertical or horizontal.
        np.cos(4 * strongest),
        abs(np.sin(strongest - second)),
        # These two say how well the scales agree.
        abs(np.cos(np.diff(strongest, axis=0))),
    ]
    return np.moveaxis(np.concatenate(features, dtype=np.float32), 0, -1)


def _log_heaved_moment(histograms: Floats, order: int) -> Floats:
    """Kumar and Hebert's heaved central-shift moment.

    It grows with a power of the contrast, hence the logarithm.
    """
    excess = np.maximum(histograms - histograms.mean(-1, keepdims=True), 0) + np.float32(1e-4)
    return np.log((excess ** (order + 1)).sum(-1) / excess.sum(-1)) / order


def _peak_angles(histograms: Floats) -> Doubles:
    """Return the angles of each histogram's highest peak, and then those of its second."""
    rises = histograms >= np.roll(histograms, 1, -1)
    falls = histograms > np.roll(histograms, -1, -1)
    heights = np.where(rises & falls, histograms, 0)
    highest = np.argsort(-heights, -1, kind="stable")[..., :2]
    return np.moveaxis(highest, -1, 0) * np.float64(np.pi / _BINS)
