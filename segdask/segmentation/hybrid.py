"""Mean-shift filtering, then graph-based clustering of the modes (thesis, section 2.3)."""

from segdask.core.imaging.picture import Picture
from segdask.core.settings import Weight
from segdask.core.types import Partition
from segdask.segmentation.felzenszwalb import cluster_pixels
from segdask.segmentation.mean_shift import MeanShiftFiltering


class Hybrid(MeanShiftFiltering, tag="hybrid", frozen=True):
    """Felzenszwalb and Huttenlocher's clustering stands in for mean shift's own."""

    scale: Weight = 25.0
    """This is the thesis's k, in range bandwidths: a higher value gives larger regions."""

    def __call__(self, picture: Picture) -> Partition:
        scale = self.scale * self.range_bandwidth
        return cluster_pixels(self.modes(picture), scale, self.min_size, neighbours=8)
