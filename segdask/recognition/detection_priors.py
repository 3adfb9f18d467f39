"""Boxes from any detector, as a prior on where their classes are (thesis, section 7.5.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.pixels import Shape
from segdask.core.types import Doubles, Floats, Partition
from segdask.recognition.feature_extraction import RegionFeatures


class Detections(NamedTuple):
    classes: Sequence[int]  # those that the detector looks for: where it has no box, it saw none
    boxes: Sequence[
        Sequence[float]
    ]  # class, x0, y0, x1, y1 in the image's own pixels, and a score from 0 to 1
    strength: float

    def weigh(self, scores: Floats, described: RegionFeatures, shape: Shape) -> Floats:
        """Equation 7.3, softened, as detectors err: odds rise by e^strength in a sure box, and fall so outside."""
        belief = np.zeros_like(scores)
        for label, *corners, score in self.boxes:
            belief[:, int(label)] = np.maximum(
                belief[:, int(label)], score * box_cover(described.superpixels, shape, [corners])
            )
        scores = scores.copy()
        scores[:, self.classes] *= np.exp(self.strength * (2 * belief[:, self.classes] - 1))
        return scores / scores.sum(1, keepdims=True)


def box_slices(corners: Sequence[float] | Doubles) -> tuple[slice, slice]:
    """Return the rows and columns of a box, x0, y0, x1, y1, which may reach outside the image."""
    x0, y0, x1, y1 = np.rint(corners).clip(0, 2**30).astype(int)
    return slice(y0, y1), slice(x0, x1)


def box_cover(superpixels: Partition, shape: Shape, boxes: Sequence[Sequence[float]]) -> Doubles:
    """Return the share of each superpixel that lies in any of the boxes, x0, y0, x1, y1 in an image of `shape`."""
    inside, scales = (
        np.zeros(superpixels.labels.shape, bool),
        np.divide(superpixels.labels.shape, shape)[[1, 0, 1, 0]],
    )
    for corners in boxes:
        inside[box_slices(corners * scales)] = True
    return np.bincount(superpixels.labels[inside], minlength=superpixels.n_regions) / np.bincount(
        superpixels.labels.ravel()
    )
