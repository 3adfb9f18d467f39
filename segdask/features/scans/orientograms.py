"""Histograms of edge orientation around blocks, which tell built things from grown ones (thesis, section 9.1.1)."""

import numpy as np

from segdask.core.filters import blur, derivatives
from segdask.core.picture import Picture
from segdask.core.types import Floats

BLOCK = 16
_BINS, _SPANS = 48, (1, 2, 4)  # over 180°; and the sides of the windows, in blocks


def orientograms(picture: Picture) -> Floats:
    """Return the edge strength at each orientation in three windows around each block: (3, rows, columns, bins)."""
    dx, dy, _ = derivatives(blur(picture.lab()[:1], 0.7)[0])
    rows, columns = (-(-side // BLOCK) for side in picture.shape)
    ys, xs = (
        np.arange(side) // (BLOCK // 2) for side in picture.shape
    )  # windows start at half blocks
    halves = ys[:, None] * (2 * columns) + xs
    bins = np.rint(np.arctan2(dy, dx) * np.float32(_BINS / np.pi)).astype(np.int64) % _BINS
    sums = np.bincount(
        (halves * _BINS + bins).ravel(), np.hypot(dx, dy).ravel(), 4 * rows * columns * _BINS
    )
    areas = np.bincount(halves.ravel(), minlength=4 * rows * columns)
    table = np.column_stack([sums.reshape(-1, _BINS), areas]).reshape(2 * rows, 2 * columns, -1)
    windows = np.array(
        [_windows(_windows(table, span).swapaxes(0, 1), span).swapaxes(0, 1) for span in _SPANS]
    )
    histograms = windows[..., :-1] / windows[..., -1:]
    smooth = [
        weight / 9 * np.roll(histograms, shift, -1)
        for shift, weight in enumerate((1, 2, 3, 2, 1), -2)
    ]
    return np.sum(smooth, axis=0, dtype=np.float32)


def _windows(halves: np.ndarray, span: int) -> np.ndarray:
    totals, centres = (
        np.concatenate([0 * halves[:1], halves.cumsum(0)]),
        np.arange(1, len(halves), 2),
    )
    return totals[np.minimum(centres + span, len(halves))] - totals[np.maximum(centres - span, 0)]


def describe_blocks(picture: Picture) -> Floats:
    """Return (rows, columns, 14).

    The thesis says that there are fourteen features, nine of them within one orientogram, but lists twelve of those:
    four at each of three scales. With the two between scales these make the fourteen, and with a block's place and
    colour its nineteen, so we take the list.
    """
    histograms = orientograms(picture)
    means = histograms.mean(-1, keepdims=True)
    excess = np.maximum(histograms - means, 0) + np.float32(1e-4)
    # Kumar and Hebert's heaved central-shift moments, as logarithms: they grow with a power of the contrast.
    first, third = (np.log((excess ** (p + 1)).sum(-1) / excess.sum(-1)) / p for p in (1, 3))
    peaks = np.where(
        (histograms >= np.roll(histograms, 1, -1)) & (histograms > np.roll(histograms, -1, -1)),
        histograms,
        0,
    )
    strongest, second = np.moveaxis(np.argsort(-peaks, -1, kind="stable")[..., :2], -1, 0) * (
        np.pi / _BINS
    )
    # An orientation wraps around, so it enters as its closeness to the vertical or the horizontal.
    own = [first, third - first, np.cos(4 * strongest), abs(np.sin(strongest - second))]
    return np.moveaxis(
        np.concatenate([*own, abs(np.cos(np.diff(strongest, axis=0)))], dtype=np.float32), 0, -1
    )
