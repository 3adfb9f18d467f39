"""Labelling an image that is far larger than those learned from, through overlapping windows of their size.

The windows lie on one grid over the whole image, and their scores are blended in whole numbers. So any part of the
image can be labelled by itself, and gets exactly the labels that it has in the whole.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from segdask.core.picture import Picture
from segdask.core.settings import Settings
from segdask.core.types import Bytes, Mask
from segdask.recognition.prediction import Prediction

_FULL = 4000  # the score of certainty at a window's centre; a pixel lies in at most 16 windows


class Tiles(Settings, frozen=True):
    always: bool = False
    """Also for a single TIFF file that is within the limit on pixels."""
    window: Annotated[int, Meta(ge=0, le=16_384)] = 0
    """Its side, in pixels; 0 for the size of the training images."""
    size: Annotated[int, Meta(ge=64, le=8192)] = 2048
    """The side of one task's tile; it does not change the result."""


class Span(NamedTuple):
    """A stretch of one axis, and the windows that touch it."""

    start: int
    stop: int
    windows: list[int]  # where each starts
    window: int

    @classmethod
    def of(cls, start: int, stop: int, length: int, window: int) -> "Span":
        window = min(window, length)
        starts = [*range(0, length - window, max(1, 2 * window // 3)), length - window]
        return cls(start, stop, [at for at in starts if start < at + window and at < stop], window)

    @property
    def reach(self) -> slice:
        """The pixels that its labels depend on."""
        return slice(self.windows[0], self.windows[-1] + self.window)


def label_tile(
    pixels: Bytes, rows: Span, columns: Span, predict: Callable[[Picture], Prediction]
) -> Mask:
    """Return the labels of a tile, given the pixels within its spans' reach."""
    # The weight falls to almost nothing at a window's edge, so no window's edge shows in the sum.
    tent = np.outer(*(np.bartlett(span.window + 2)[1:-1] for span in (rows, columns)))
    weights = np.maximum(_FULL * tent, 50).astype(np.float32)
    votes: dict[int, np.ndarray] = {}
    for top in np.subtract(rows.windows, rows.windows[0]):
        for left in np.subtract(columns.windows, columns.windows[0]):
            window = np.s_[top : top + rows.window, left : left + columns.window]
            prediction = predict(Picture(np.ascontiguousarray(pixels[window])))
            for label in np.unique(prediction.superpixel_labels).tolist():
                if label not in votes:
                    votes[label] = np.zeros(pixels.shape[:2], np.uint16)
                scores = prediction.superpixel_scores[:, label].take(prediction.superpixels.labels)
                votes[label][window] += (weights * scores).astype(np.uint16)
    tile = tuple(
        slice(span.start - span.windows[0], span.stop - span.windows[0]) for span in (rows, columns)
    )
    labels = np.zeros(
        (rows.stop - rows.start, columns.stop - columns.start), prediction.superpixel_labels.dtype
    )
    most = np.zeros(labels.shape, np.uint16)
    for label, plane in sorted(votes.items()):
        labels[plane[tile] > most] = label
        np.maximum(most, plane[tile], out=most)
    return labels
