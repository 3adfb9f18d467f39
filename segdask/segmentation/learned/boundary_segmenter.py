"""What the segmenters on the learned boundary map share: the size of image, and superpixels."""

from typing import NamedTuple

import numpy as np

from segdask.core.imaging.filters import blur, gradient_magnitude
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.resampling import stretch
from segdask.core.numerics.graphs import region_graph, sum_areas, sum_planes
from segdask.core.settings import Count
from segdask.core.types import Floats, Partition, RegionGraph
from segdask.segmentation.learned.boundary_network import LAB_GAINS, detect
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.steps.agglomeration import agglomerate, cut, ward_weights
from segdask.segmentation.steps.watershed import watershed

# These were chosen by hand, and the model that merges regions was trained with them.
_BOUNDARY_SIGMA = 0.7
_GRADIENT_SIGMA = 1.0
_GRADIENT_WEIGHT = np.float32(0.002)
_STRENGTH_FLOOR = 0.01


# With `kw_only`, this field comes after those of a subclass, which is where model files have it.
class BoundarySegmenter(Segmenter, frozen=True, kw_only=True):
    """Base of the segmenters that run the boundary network."""

    max_pixels: Count = 250_000
    """Larger images are shrunk to this, about the size of those that the network learned from."""

    def _working_pixels(self, picture: Picture) -> float:
        return min(super()._working_pixels(picture), self.max_pixels)


class Superpixels(NamedTuple):
    """Small regions that respect the boundary map."""

    partition: Partition
    graph: RegionGraph  # its strength is the probability of a boundary
    sums: Floats  # each one's area, then its sums of L*a*b* and of the network's embedding


def find_superpixels(picture: Picture, count: int) -> Superpixels:
    """Merge the basins of the boundary map's watershed, until `count` are left."""
    probability, embedding = picture.derive(detect)
    # The map is soft; a little of the image's gradient puts the watershed lines on the right pixel.
    gradient = gradient_magnitude(blur(picture.lab(), _GRADIENT_SIGMA))
    basins = watershed(blur(probability[None], _BOUNDARY_SIGMA)[0] + _GRADIENT_WEIGHT * gradient)
    tree = agglomerate(basins, region_graph(basins, probability), sum_areas(*basins), _basin_cost)
    partition = cut(tree, count)

    embedding = np.stack([stretch(plane, picture.shape) for plane in embedding])
    planes = np.concatenate([picture.lab() * LAB_GAINS, embedding])
    graph = region_graph(partition, probability)
    return Superpixels(partition, graph, sum_planes(planes, *partition))


def _basin_cost(graph: RegionGraph, sums: Floats) -> Floats:
    """Small basins with a weak border merge first."""
    mean_strength = graph.strength / graph.length
    costs = (mean_strength + _STRENGTH_FLOOR) * np.sqrt(ward_weights(graph, sums))
    return costs.astype(np.float32, copy=False)
