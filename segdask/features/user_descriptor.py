"""A user's own descriptor: a function from an RGB array to a map of features, which is averaged over each region."""

from typing import Any

import numpy as np

from segdask.core import plugins
from segdask.core.errors import ImageError, UsageError
from segdask.core.picture import Picture
from segdask.core.types import Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import Membership, Pooled, Unpooled


class PluggedDescriptor(Descriptor, tag="plugin", frozen=True):
    """The map is (rows, columns, d) over the whole frame, at any resolution. Its rows should be of about length 1."""

    use: str = ""
    """Its name."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """Keywords for it."""
    version: str = ""
    """Filled in, so that results are not reused after it has changed."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        features = np.asarray(
            plugins.find(self.use)(picture.rgb().copy(), **self.options), np.float32
        )
        if features.ndim not in (2, 3) or not features.size:
            raise UsageError(
                f"The descriptor {self.use} gave the shape {features.shape}, not (rows, columns, d)."
            )
        if not np.isfinite(features := np.ascontiguousarray(np.atleast_3d(features))).all():
            raise ImageError(f"the descriptor {self.use} gave values that are not finite")
        return Pooled(
            [Unpooled(features)], [features.mean((0, 1))[None]], [self.weight], None, counted=False
        )
