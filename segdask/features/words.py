"""What every kind of visual word is: settings, and a local descriptor at each point of a grid."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.settings import Weight
from segdask.core.types import Floats, Partition, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import Grid, Membership, Pooled, count_words

VocabularySize = Annotated[int, Meta(ge=1, le=4096)]
Dimensions = Annotated[int, Meta(ge=0, le=128)]


class Words(Descriptor, frozen=True):
    size: VocabularySize = 64
    dimensions: Dimensions = 0
    """Principal components to keep; 0 takes the descriptors as they are."""
    moments: bool = False
    """Also sum how descriptors deviate from their word, as a Fisher vector does."""
    surround: Weight = 0.6
    """The length of the counts in the superpixels around it; 0 leaves them out."""

    def grid(self, picture: Picture) -> Grid:
        raise NotImplementedError

    def grids(self, picture: Picture) -> list[Grid]:
        """Return all the points that the vocabulary is learned from."""
        return [self.grid(picture)]

    def count(self, picture: Picture, vocabulary: Vocabulary, superpixels: Partition) -> Floats:
        return count_words(self.grid(picture), vocabulary, superpixels, self.moments)

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        table = self.count(picture, vocabulary, members.intersections.superpixels)
        around = members.around(table[:, : self.size]) if self.surround else None
        return Pooled([members.inside(table)], [table.sum(0, keepdims=True)], [self.weight], around)


def interleave(planes: Floats) -> Floats:
    """Return planes, (d, rows, columns), as descriptors, without copying them."""
    return planes.transpose(1, 2, 0)


def patches(planes: Floats, side: int, spacing: int, step: int) -> Floats:
    """Gather side × side samples of the planes, `spacing` apart, around every `step`-th point."""
    return interleave(_patches(planes, side, spacing, step))


@kernel
def _patches(planes: Floats, side: int, spacing: int, step: int) -> Floats:
    depth, height, width = planes.shape
    rows, columns = (height + step - 1) // step, (width + step - 1) // step
    out = np.empty((side * side * depth, rows, columns), np.float32)
    first = (step - 1 - spacing * (side - 1)) // 2
    xs = np.empty(columns, np.uint32)
    for j in range(side):
        for x in range(columns):
            xs[x] = min(max(x * step + first + j * spacing, 0), width - 1)
        for c in range(depth):
            # The samples of one column are picked once, then copied to each row of the patch.
            picked = np.empty((height, columns), np.float32)
            for y in range(height):
                for x in range(columns):
                    picked[y, x] = planes[c, y, xs[x]]
            for i in range(side):
                target = out[(i * side + j) * depth + c]
                for y in range(rows):
                    source = min(max(y * step + first + i * spacing, 0), height - 1)
                    for x in range(columns):
                        target[y, x] = picked[source, x]
    return out
