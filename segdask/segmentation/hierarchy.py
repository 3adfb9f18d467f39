"""A quick hierarchy, with nothing learned: watershed basins, merged by colour and roughness."""

import numpy as np

from segdask.core.imaging.filters import blur, gains, gradient_magnitude
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.graphs import region_graph, sum_planes
from segdask.core.process.jit import kernel
from segdask.core.settings import Count, Deviation
from segdask.core.types import Floats, Intersections, Labels, Partition, RegionGraph, RegionTree
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.steps.agglomeration import agglomerate, cut, mean_distances
from segdask.segmentation.steps.levels import DEFAULT_LEVELS, cut_into_levels, intersect_levels
from segdask.segmentation.steps.watershed import watershed

# These were all chosen by hand.
_LAB_WEIGHTS = gains(1, 2, 2)
_ROUGHNESS_WEIGHT = 10
_ROUGHNESS_SIGMA = 1.5
_BORDER_WEIGHT = 1.5
_CONTRAST_FLOOR = 1


class Hierarchy(Segmenter, tag="hierarchy", frozen=True):
    """The segmenter of the default recogniser."""

    levels: tuple[Count, ...] = DEFAULT_LEVELS
    """A recogniser takes a partition with each of these numbers of regions."""
    n_regions: Count = 20
    """Where only one partition is wanted, it has this many regions."""
    sigma: Deviation = 1.2
    """Before the watershed, the image is smoothed by a Gaussian of this deviation, in pixels."""

    def __call__(self, picture: Picture) -> Partition:
        return cut(self.tree(picture), self.n_regions)

    def tree(self, picture: Picture, min_regions: int = 1) -> RegionTree:
        """Return a tree that can be cut into `min_regions` regions or more."""
        lab = picture.lab() * _LAB_WEIGHTS
        relief = gradient_magnitude(blur(lab, self.sigma))
        leaves = watershed(relief)

        # Roughness is the local mean of the root of the gradient of L*.
        roots = np.sqrt(gradient_magnitude(lab[:1]))
        roughness = _ROUGHNESS_WEIGHT * blur(roots[None], _ROUGHNESS_SIGMA)
        sums = sum_planes(np.concatenate([lab, roughness]), *leaves)
        graph = region_graph(leaves, relief)
        return agglomerate(leaves, graph, sums, _merge_cost, min_regions=min_regions)

    def intersections(self, picture: Picture) -> Intersections:
        if self.image_scale < 1 or not self.levels:
            return super().intersections(picture)
        return intersect_levels(self.tree, picture, self.levels)

    def _levels(self, picture: Picture) -> list[Partition]:
        return cut_into_levels(self.tree, picture, self.levels) if self.levels else [self(picture)]


def _merge_cost(graph: RegionGraph, sums: Floats) -> Floats:
    distances = mean_distances(graph.pairs, sums)
    return _softened_ward(graph.pairs, graph.length, graph.strength, distances, sums)


@kernel
def _softened_ward(
    pairs: Labels, length: Floats, strength: Floats, distances: Floats, sums: Floats
) -> Floats:
    """Small and similar regions, with a long and weak border, merge first."""
    # The first loop leaves Ward's weights in `costs`. Apart from it, the second can vectorise.
    costs = np.empty(len(pairs), np.float32)
    for edge in range(len(pairs)):
        first_area = sums[np.uint32(pairs[edge, 0]), 0]
        second_area = sums[np.uint32(pairs[edge, 1]), 0]
        costs[edge] = first_area * second_area / (first_area + second_area)
    for edge in range(len(pairs)):
        weight = costs[edge]
        contrast = distances[edge] + np.float32(_BORDER_WEIGHT) * strength[edge] / length[edge]
        softening = np.sqrt(np.sqrt(weight * length[edge]))
        costs[edge] = (contrast + np.float32(_CONTRAST_FLOOR)) * weight / softening
    return costs
