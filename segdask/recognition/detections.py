"""Boxes from any detector, as a prior on where their classes are (thesis, section 7.5.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.pixels import Shape
from segdask.core.types import Floats, Partition


class Detections(NamedTuple):
    classes: Sequence[int]  # those that the detector looks for: where it has no box, it saw none
    boxes: Sequence[Sequence[float]]  # class, x0, y0, x1, y1 in the image's own pixels, and a score from 0 to 1

    def weigh(self, scores: Floats, cells: Partition, shape: Shape, strength: float) -> Floats:
        """Equation 7.3, softened, as detectors err: odds rise by e^strength in a sure box, and fall so outside."""
        belief, areas = np.zeros_like(scores), np.bincount(cells.labels.ravel())
        scales = np.divide(cells.labels.shape, shape)[[1, 0, 1, 0]]
        for label, *corners, score in self.boxes:
            x0, y0, x1, y1 = np.maximum(np.rint(corners * scales), 0).astype(int)
            inside = np.bincount(cells.labels[y0:y1, x0:x1].ravel(), minlength=cells.n_regions) / areas
            belief[:, int(label)] = np.maximum(belief[:, int(label)], score * inside)
        scores = scores.copy()
        scores[:, self.classes] *= np.exp(strength * (2 * belief[:, self.classes] - 1))
        return scores / scores.sum(1, keepdims=True)
