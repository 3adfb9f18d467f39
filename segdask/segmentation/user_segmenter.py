"""A user's own segmenter: a function from an RGB array to an array of labels of the same height and width."""

from typing import Any

import numpy as np

from segdask.core import plugins
from segdask.core.errors import UsageError
from segdask.core.picture import Picture
from segdask.core.types import Partition
from segdask.segmentation.segmenter import Segmenter


class PluggedSegmenter(Segmenter, tag="plugin", frozen=True):
    use: str = ""
    """Its name."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """Keywords for it."""
    version: str = ""
    """Filled in, so that results are not reused after it has changed."""

    def __call__(self, picture: Picture) -> Partition:
        labels = np.asarray(plugins.find(self.use)(picture.rgb().copy(), **self.options))
        if labels.shape != picture.shape or labels.dtype.kind not in "bui":
            raise UsageError(
                f"The segmenter {self.use} gave {labels.dtype} of {labels.shape}, not integers of {picture.shape}."
            )
        values, numbers = np.unique(labels, return_inverse=True)
        return Partition(numbers.reshape(picture.shape).astype(np.int32), len(values))
