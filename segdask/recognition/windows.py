"""Labelling an image that is far larger than those learned from, through windows of their size.

The windows overlap, on one grid over the whole image, and their scores are blended in whole
numbers. So any part of the image can be labelled by itself, and gets exactly the labels that it has
in the whole.
"""

from collections.abc import Callable
from itertools import product
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.imaging.picture import Picture
from segdask.core.settings import Settings
from segdask.core.types import Bytes, Floats, Mask
from segdask.recognition.prediction import Prediction

# The weight at a window's centre. A pixel lies in at most 16 windows, so their sum fits 16 bits.
_CENTRE_WEIGHT = 4000
# The weight at its edge: enough to rank the classes where the image ends. Chosen by hand.
_EDGE_WEIGHT = 50


class Tiles(Settings, frozen=True):
    always: bool = False
    """Also tile a single TIFF file that is within the limit on pixels."""
    window: Annotated[int, Meta(ge=0, le=16_384)] = 0
    """The side of a window, in pixels; 0 for the size of the training images."""
    size: Annotated[int, Meta(ge=64, le=8192)] = 2048
    """The side of one task's tile. It does not change the result."""


class Span(NamedTuple):
    """A stretch of one axis, and the windows that touch it."""

    start: int
    stop: int
    windows: list[int]  # where each starts
    window: int  # the length of each

    @classmethod
    def of(cls, start: int, stop: int, length: int, window: int) -> "Span":
        """Return a stretch of an axis of `length`, along which windows overlap by a third."""
        window = min(window, length)
        stride = max(1, 2 * window // 3)
        last = length - window
        starts = [*range(0, last, stride), last]
        touching = [at for at in starts if start < at + window and at < stop]
        return cls(start, stop, touching, window)

    @property
    def reach(self) -> slice:
        """The pixels that its labels depend on."""
        return slice(self.windows[0], self.windows[-1] + self.window)

    def own_pixels(self) -> slice:
        """Return where the stretch lies within its reach."""
        return slice(self.start - self.windows[0], self.stop - self.windows[0])

    def window_pixels(self) -> list[slice]:
        """Return where each window lies within the reach."""
        offsets = [at - self.windows[0] for at in self.windows]
        return [slice(offset, offset + self.window) for offset in offsets]


def label_tile(
    pixels: Bytes, rows: Span, columns: Span, predict: Callable[[Picture], Prediction]
) -> Mask:
    """Return the labels of a tile, given the pixels within its spans' reach."""
    weights = _window_weights(rows.window, columns.window)
    votes: dict[int, NDArray[np.uint16]] = {}
    for window in product(rows.window_pixels(), columns.window_pixels()):
        prediction = predict(Picture(np.ascontiguousarray(pixels[window])))
        for label in np.unique(prediction.superpixel_labels).tolist():
            if label not in votes:
                votes[label] = np.zeros(pixels.shape[:2], np.uint16)
            scores = prediction.superpixel_scores[:, label].take(prediction.superpixels.labels)
            votes[label][window] += (weights * scores).astype(np.uint16)

    shape = (rows.stop - rows.start, columns.stop - columns.start)
    labels = np.zeros(shape, prediction.superpixel_labels.dtype)
    most_votes = np.zeros(shape, np.uint16)
    for label in sorted(votes):
        own_votes = votes[label][rows.own_pixels(), columns.own_pixels()]
        labels[own_votes > most_votes] = label
        np.maximum(most_votes, own_votes, out=most_votes)
    return labels


def _window_weights(height: int, width: int) -> Floats:
    """Return a tent. It falls to almost nothing at the edge, so no window's edge shows."""
    down = np.bartlett(height + 2)[1:-1]
    along = np.bartlett(width + 2)[1:-1]
    return np.maximum(_CENTRE_WEIGHT * np.outer(down, along), _EDGE_WEIGHT).astype(np.float32)
