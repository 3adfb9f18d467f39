"""Boxes from any detector, as a prior on where their classes are (thesis, section 7.5.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.pixels import Shape
from segdask.core.types import Doubles, Floats, Partition
from segdask.recognition.feature_extraction import RegionFeatures

# Beyond the side of any image, and small enough that a corner converts to an integer.
_MAX_COORDINATE = 2**30


class Detections(NamedTuple):
    """One image's detections, as `Evidence`."""

    # The classes that the detector looks for. Where it gives no box of one, it saw none.
    classes: Sequence[int]
    # Each is a class, then x0, y0, x1, y1 in the image's own pixels, then a score from 0 to 1.
    boxes: Sequence[Sequence[float]]
    strength: float

    def weigh(self, scores: Floats, features: RegionFeatures, shape: Shape) -> Floats:
        """Multiply the odds by e^strength inside a sure box, and divide them by that outside.

        This is equation 7.3, softened because detectors err.
        """
        belief = np.zeros_like(scores)
        for label, *corners, score in self.boxes:
            column = int(label)
            cover = box_cover(features.superpixels, shape, [corners])
            belief[:, column] = np.maximum(belief[:, column], score * cover)
        scores = scores.copy()
        scores[:, self.classes] *= np.exp(self.strength * (2 * belief[:, self.classes] - 1))
        return scores / scores.sum(1, keepdims=True)


def box_slices(corners: Sequence[float] | Doubles) -> tuple[slice, slice]:
    """Return the rows and columns of a box, x0, y0, x1, y1, which may reach outside the image."""
    x0, y0, x1, y1 = np.rint(corners).clip(0, _MAX_COORDINATE).astype(int)
    return slice(y0, y1), slice(x0, x1)


def box_cover(superpixels: Partition, shape: Shape, boxes: Sequence[Sequence[float]]) -> Doubles:
    """Return the share of each superpixel that lies in any of the boxes.

    A box is x0, y0, x1, y1 in an image of `shape`, which may be larger than the superpixels' map.
    """
    labels = superpixels.labels
    y_scale, x_scale = np.divide(labels.shape, shape)
    scales = np.array([x_scale, y_scale, x_scale, y_scale])
    inside = np.zeros(labels.shape, bool)
    for corners in boxes:
        inside[box_slices(corners * scales)] = True
    covered = np.bincount(labels[inside], minlength=superpixels.n_regions)
    return covered / np.bincount(labels.ravel())
