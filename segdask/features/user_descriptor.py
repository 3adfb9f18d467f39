"""A user's own descriptor: a function from an RGB array to a map of features."""

from typing import Any

import numpy as np
from msgspec import field

from segdask.core import plugins
from segdask.core.errors import ImageError, UsageError
from segdask.core.imaging.picture import Picture
from segdask.core.types import Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import FeatureMap, Membership, Pooled


class PluggedDescriptor(Descriptor, tag="plugin", frozen=True):
    """The mean of a user's map of features over each region.

    The map is (rows, columns, d) over the whole frame, at any resolution. Its vectors should be of
    about length 1.
    """

    use: str = ""
    """The name of the plug-in."""
    options: dict[str, Any] = field(default_factory=dict)
    """The keywords that the plug-in is called with."""
    version: str = ""
    """Training fills it in, so that results are not reused after the plug-in has changed."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        describe = plugins.find(self.use)
        features = np.asarray(describe(picture.rgb().copy(), **self.options), np.float32)
        if features.ndim not in (2, 3) or not features.size:
            raise UsageError(
                f"The descriptor {self.use} gave the shape {features.shape}, "
                "not (rows, columns, d)."
            )
        if not np.isfinite(features).all():
            raise ImageError(f"the descriptor {self.use} gave values that are not finite")
        features = np.ascontiguousarray(np.atleast_3d(features))
        image_mean = features.mean((0, 1))[None]
        return Pooled([FeatureMap(features)], [image_mean], [self.weight], counted=False)
