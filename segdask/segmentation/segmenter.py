"""What every segmenter is: its settings, callable on a picture."""

import math
from typing import Annotated

from msgspec import Meta

from segdask.core.graphs import renumber
from segdask.core.picture import Picture
from segdask.core.resampling import enlarge
from segdask.core.settings import Count, Seed, Settings
from segdask.core.types import Partition, RegionTree
from segdask.segmentation.agglomeration import cut

_USUAL_PIXELS = (10_000, 80_000)  # between which `levels` are taken as they are


class Segmenter(Settings, tag_field="name", frozen=True):
    image_scale: Annotated[float, Meta(gt=0, le=1)] = 1.0
    """Segment a copy that is smaller by this factor."""
    seed: Seed = 0
    """With the pixels, it fixes any random choice."""

    def __call__(self, picture: Picture) -> Partition:
        """Cut the picture, as it is, into connected regions."""
        raise NotImplementedError

    def segment(self, picture: Picture) -> Partition:
        return _restore(self(self._shrunk(picture)), picture)

    def partitions(self, picture: Picture) -> list[Partition]:
        """Return every partition that one run offers to a recogniser."""
        return [_restore(partition, picture) for partition in self._levels(self._shrunk(picture))]

    def _levels(self, picture: Picture) -> list[Partition]:
        return [self(picture)]

    def _shrunk(self, picture: Picture) -> Picture:
        """A segmenter that has a setting `max_pixels` is held to that too."""
        return picture.within(
            min(
                self.image_scale**2 * math.prod(picture.shape),
                getattr(self, "max_pixels", math.inf),
            )
        )


class TreeSegmenter(Segmenter, frozen=True):
    """One pass gives a tree, so many partitions cost little more than one."""

    levels: tuple[Count, ...] = (160, 64, 26, 10, 4)
    """Regions in each partition that a recogniser takes."""

    def tree(self, picture: Picture, least: int = 1) -> RegionTree:
        """Return a tree that can be cut into `least` regions or more."""
        raise NotImplementedError

    def _levels(self, picture: Picture) -> list[Partition]:
        if not self.levels:
            return [self(picture)]
        # A larger image has more small things in it, but no more large ones: the first level grows most.
        n_pixels = math.prod(picture.shape)
        growth = min(max(1, n_pixels / _USUAL_PIXELS[1]), n_pixels / _USUAL_PIXELS[0])
        counts = [
            max(1, round(n * growth ** (1 - i / len(self.levels))))
            for i, n in enumerate(self.levels)
        ]
        tree = self.tree(picture, min(counts))
        return [cut(tree, count) for count in counts]


def _restore(partition: Partition, picture: Picture) -> Partition:
    if partition.labels.shape == picture.shape:
        return partition
    return renumber(enlarge(partition.labels, picture.shape), partition.n_regions)
