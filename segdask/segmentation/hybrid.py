"""Mean-shift filtering, then efficient graph-based clustering of the modes (thesis, section 2.3)."""

from segdask.core.picture import Picture
from segdask.core.settings import Weight
from segdask.core.types import Partition
from segdask.segmentation.felzenszwalb import cluster_pixels
from segdask.segmentation.mean_shift import Filtering


class Hybrid(Filtering, tag="hybrid", frozen=True):
    scale: Weight = 25.0
    """The thesis's k, in range bandwidths."""

    def __call__(self, picture: Picture) -> Partition:
        return cluster_pixels(
            self.modes(picture), self.scale * self.range_bandwidth, self.min_size, neighbours=8
        )
