"""The base of all descriptors of regions."""

from typing import Self

from segdask.core.imaging.picture import Picture
from segdask.core.settings import Settings, Weight
from segdask.core.types import Vocabulary
from segdask.features.pooling import Membership, Pooled


class Descriptor(Settings, tag_field="name", frozen=True):
    """Settings that pool something of a picture into its regions."""

    weight: Weight = 1.0
    """The length to which a region's block of features is scaled."""
    context: Weight = 0.65
    """The length of the whole image's block, as a multiple of `weight`."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        """Describe the regions. Only `Words` learn a vocabulary; others are given an empty one."""
        raise NotImplementedError

    def pinned(self, like: "Descriptor | None" = None) -> Self:
        """Return the settings with the identity of any outside file filled in.

        It is taken from `like`, the same descriptor of a trained model, or else from the file.
        """
        return self

    def without_incidentals(self) -> Self:
        """Return the settings less those that cannot change the features."""
        return self
