"""What a recogniser says about one image."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segdask.core.pixels import Shape
from segdask.core.resampling import enlarge, stretch
from segdask.core.types import Bytes, Floats, Partition


@dataclass(frozen=True, repr=False, eq=False)
class Prediction:
    """Kept for each cell; the maps, at the image's own size, are made when they are asked for."""

    classes: tuple[str, ...]
    shape: Shape
    cells: Partition
    cell_labels: Bytes
    cell_scores: Floats  # (cells, classes)

    @cached_property
    def labels(self) -> Bytes:
        """Each pixel's class, as an index into `classes`: (H, W)."""
        return enlarge(self.cell_labels.take(self.cells.labels), self.shape)

    @cached_property
    def scores(self) -> Floats:
        """Each class's probability at each pixel, before the cut: (classes, H, W)."""
        return np.ascontiguousarray(self.cell_scores.T).take(stretch(self.cells.labels, self.shape), axis=1)

    @cached_property
    def confidence(self) -> Floats:
        """The probability that each pixel's label is right: (H, W). Its mean is the accuracy to expect."""
        return self.cell_confidence.take(stretch(self.cells.labels, self.shape))

    @property
    def cell_confidence(self) -> Floats:
        return self.cell_scores[np.arange(len(self.cell_labels)), self.cell_labels]

    def __repr__(self) -> str:
        found = ", ".join(self.classes[label] for label in np.unique(self.cell_labels))
        return f"<Prediction {self.shape[1]}×{self.shape[0]}: {found}>"
