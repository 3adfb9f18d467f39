"""A quick hierarchy of regions, with nothing learned: watershed basins, merged by colour and roughness."""

import numpy as np

from segdask.core.filters import blur, gains, gradient_magnitude
from segdask.core.graphs import region_graph, sum_planes
from segdask.core.picture import Picture
from segdask.core.settings import Count, Deviation
from segdask.core.types import Floats, Partition, RegionGraph, RegionTree
from segdask.segmentation.agglomeration import agglomerate, cut, joint_sizes, mean_distances
from segdask.segmentation.segmenter import TreeSegmenter
from segdask.segmentation.watershed import watershed

_CHANNEL_WEIGHTS = gains(1, 2, 2)


class Hierarchy(TreeSegmenter, tag="hierarchy", frozen=True):
    n_regions: Count = 20
    sigma: Deviation = 1.2

    def __call__(self, picture: Picture) -> Partition:
        return cut(self.tree(picture), self.n_regions)

    def tree(self, picture: Picture, least: int = 1) -> RegionTree:
        lab = picture.lab() * _CHANNEL_WEIGHTS
        relief = gradient_magnitude(blur(lab, self.sigma))
        leaves = watershed(relief)
        roughness = 10 * blur(np.sqrt(gradient_magnitude(lab[:1]))[None], 1.5)
        sums = sum_planes(np.concatenate([lab, roughness]), *leaves)
        return agglomerate(leaves, region_graph(leaves, relief), sums, _price, least=least)


def _price(graph: RegionGraph, sums: Floats) -> Floats:
    """Ward's criterion, softened: small regions, alike, with a long and weak border, merge first."""
    sizes, contrast = joint_sizes(graph, sums), mean_distances(graph.pairs, sums) + 1.5 * graph.strength / graph.length
    return ((contrast + 1) * sizes / np.sqrt(np.sqrt(sizes * graph.length))).astype(np.float32, copy=False)
