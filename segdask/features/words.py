"""The base of bags of visual words: a local descriptor at each point of a grid, quantised."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.process.jit import kernel
from segdask.core.settings import Weight
from segdask.core.types import Floats, Partition, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import Grid, Membership, Pooled, count_words

VocabularySize = Annotated[int, Meta(ge=1, le=4096)]
Dimensions = Annotated[int, Meta(ge=0, le=128)]


class Words(Descriptor, frozen=True):
    """A descriptor that counts visual words. A subclass gives the local descriptors, in `grid`."""

    size: VocabularySize = 64
    """The number of visual words."""
    dimensions: Dimensions = 0
    """The number of principal components to keep; 0 takes the local descriptors as they are."""
    moments: bool = False
    """Also sum how local descriptors deviate from their word, as a Fisher vector does."""
    surround: Weight = 0.6
    """The length of the block of counts in the superpixels around a region; 0 leaves it out."""

    def grid(self, picture: Picture) -> Grid:
        """Return the picture's local descriptors."""
        raise NotImplementedError

    def grids(self, picture: Picture) -> list[Grid]:
        """Return all the local descriptors that the vocabulary is learned from."""
        return [self.grid(picture)]

    def count(self, picture: Picture, vocabulary: Vocabulary, superpixels: Partition) -> Floats:
        """Return a row of sums for each superpixel, which starts with its count of each word."""
        return count_words(self.grid(picture), vocabulary, superpixels, self.moments)

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        sums = self.count(picture, vocabulary, members.intersections.superpixels)
        surround = members.around(sums[:, : self.size]) if self.surround else None
        return Pooled([members.inside(sums)], [sums.sum(0, keepdims=True)], [self.weight], surround)


def channels_last(planes: Floats) -> Floats:
    """Return planes, (d, rows, columns), as descriptors, (rows, columns, d), without a copy."""
    return planes.transpose(1, 2, 0)


def patches(planes: Floats, side: int, spacing: int, step: int) -> Floats:
    """Gather side × side samples of the planes, `spacing` apart, around every `step`-th point."""
    return channels_last(_gather_patches(planes, side, spacing, step))


@kernel
def _gather_patches(planes: Floats, side: int, spacing: int, step: int) -> Floats:
    depth, height, width = planes.shape
    n_rows = (height + step - 1) // step
    n_columns = (width + step - 1) // step
    gathered = np.empty((side * side * depth, n_rows, n_columns), np.float32)
    first_offset = (step - 1 - spacing * (side - 1)) // 2
    xs = np.empty(n_columns, np.uint32)
    for j in range(side):
        for x in range(n_columns):
            xs[x] = min(max(x * step + first_offset + j * spacing, 0), width - 1)
        for channel in range(depth):
            # The samples of the patches' column j are picked once, then copied to each row i.
            picked = np.empty((height, n_columns), np.float32)
            for y in range(height):
                for x in range(n_columns):
                    picked[y, x] = planes[channel, y, xs[x]]
            for i in range(side):
                target = gathered[(i * side + j) * depth + channel]
                for y in range(n_rows):
                    source = min(max(y * step + first_offset + i * spacing, 0), height - 1)
                    for x in range(n_columns):
                        target[y, x] = picked[source, x]
    return gathered
