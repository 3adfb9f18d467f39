"""A quick hierarchy of regions, with nothing learned: watershed basins, merged by colour and roughness."""

import numpy as np

from segdask.core.filters import blur, gains, gradient_magnitude
from segdask.core.graphs import region_graph, sum_planes
from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.settings import Count, Deviation
from segdask.core.types import Floats, Labels, Partition, RegionGraph, RegionTree
from segdask.segmentation.agglomeration import agglomerate, cut, mean_distances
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
    return _softened_ward(
        graph.pairs, graph.length, graph.strength, mean_distances(graph.pairs, sums), sums
    )


@kernel
def _softened_ward(
    pairs: Labels, length: Floats, strength: Floats, distances: Floats, sums: Floats
) -> Floats:
    """Small regions, alike, with a long and weak border, merge first."""
    prices = np.empty(len(pairs), np.float32)
    for e in range(len(pairs)):
        first, second = sums[np.uint32(pairs[e, 0]), 0], sums[np.uint32(pairs[e, 1]), 0]
        prices[e] = first * second / (first + second)
    for e in range(len(pairs)):
        contrast = distances[e] + np.float32(1.5) * strength[e] / length[e]
        prices[e] = (contrast + np.float32(1)) * prices[e] / np.sqrt(np.sqrt(prices[e] * length[e]))
    return prices
