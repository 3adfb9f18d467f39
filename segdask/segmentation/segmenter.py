"""What every segmenter is: its settings, callable on a picture."""

import math
from typing import Annotated

from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.resampling import enlarge
from segdask.core.numerics.graphs import renumber
from segdask.core.settings import Seed, Settings
from segdask.core.types import Intersections, Partition
from segdask.segmentation.intersections import intersect


class Segmenter(Settings, tag_field="name", frozen=True):
    """Base of all segmenters. A subclass declares its settings and defines `__call__`."""

    image_scale: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """A copy of the image that is smaller by this factor is segmented."""
    seed: Seed = 0
    """Together with the pixels, this fixes any random choice."""

    def __call__(self, picture: Picture) -> Partition:
        """Cut the picture, at the size that it has, into connected regions."""
        raise NotImplementedError

    def segment(self, picture: Picture) -> Partition:
        """Cut a copy of the size that the settings ask for, and return it at the full size."""
        return _at_full_size(self(self._shrunk(picture)), picture)

    def partitions(self, picture: Picture) -> list[Partition]:
        """Return every partition that one run offers to a recogniser, at the full size."""
        levels = self._levels(self._shrunk(picture))
        return [_at_full_size(partition, picture) for partition in levels]

    def intersections(self, picture: Picture) -> Intersections:
        """Return the intersections of its `partitions`."""
        return intersect(self.partitions(picture))

    def _levels(self, picture: Picture) -> list[Partition]:
        """Return the partitions of one run. A segmenter that builds a tree has several."""
        return [self(picture)]

    def _working_pixels(self, picture: Picture) -> float:
        """Return the most pixels that the segmented copy may have."""
        return self.image_scale**2 * math.prod(picture.shape)

    def _shrunk(self, picture: Picture) -> Picture:
        return picture.within(self._working_pixels(picture))


def _at_full_size(partition: Partition, picture: Picture) -> Partition:
    if partition.labels.shape == picture.shape:
        return partition
    return renumber(enlarge(partition.labels, picture.shape), partition.n_regions)
