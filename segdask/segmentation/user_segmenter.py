"""A user's own segmenter: a function from an RGB array, (H, W, 3), to integer labels, (H, W)."""

import msgspec
import numpy as np

from segdask.core import plugins
from segdask.core.errors import UsageError
from segdask.core.imaging.picture import Picture
from segdask.core.types import Partition
from segdask.segmentation.segmenter import Segmenter


class PluggedSegmenter(Segmenter, tag="plugin", frozen=True):
    """Settings that name a user's function."""

    use: str = ""
    """This is the name of the plug-in."""
    options: dict[str, object] = msgspec.field(default_factory=dict)
    """These keywords are passed to the plug-in."""
    version: str = ""
    """This is filled in, so that results are not reused after the plug-in has changed."""

    def __call__(self, picture: Picture) -> Partition:
        function = plugins.find(self.use)
        labels = np.asarray(function(picture.rgb().copy(), **self.options))
        if labels.shape != picture.shape or labels.dtype.kind not in "bui":
            raise UsageError(
                f"The segmenter {self.use} gave {labels.dtype} of {labels.shape}, "
                f"not integers of {picture.shape}."
            )
        values, numbers = np.unique(labels, return_inverse=True)
        return Partition(numbers.reshape(picture.shape).astype(np.int32), len(values))
