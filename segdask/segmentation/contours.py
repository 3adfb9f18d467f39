"""Our default: the watershed of a learned boundary map, merged by a small learned model.

It is of the gPb-owt-ucm kind (Arbeláez, Maire, Fowlkes and Malik, 2011), built for speed.
"""

from functools import partial

import numpy as np

from segdask.core.filters import blur, gradient_magnitude
from segdask.core.graphs import region_graph, sum_planes
from segdask.core.picture import Picture
from segdask.core.resampling import stretch
from segdask.core.settings import Count, Share, Size
from segdask.core.types import Floats, Partition, RegionGraph, RegionTree
from segdask.segmentation.agglomeration import agglomerate, cut, cut_at, joint_sizes
from segdask.segmentation.boundary_network import LAB_GAINS, detect, load_weights
from segdask.segmentation.segmenter import TreeSegmenter
from segdask.segmentation.watershed import watershed

N_SUPERPIXELS = 400  # the leaves; the boundary map alone is good enough to find these


class Contours(TreeSegmenter, tag="contours", frozen=True):
    threshold: Share = 0.5
    """Regions merge while the chance that people would part them is below this."""
    n_regions: Size = 0
    """If not 0, this many regions instead."""
    max_pixels: Count = 250_000
    """Larger images are shrunk to about the size of those that it learned from."""

    def __call__(self, picture: Picture) -> Partition:
        tree = self.tree(picture)
        return cut(tree, self.n_regions) if self.n_regions else cut_at(tree, self.threshold)

    def tree(self, picture: Picture, least: int = 1) -> RegionTree:
        superpixels = find_superpixels(picture, max(N_SUPERPIXELS, self.n_regions, *self.levels))
        return agglomerate(
            *superpixels,
            partial(chance_of_parting, load_weights("merging")),
            pace=0.015,
            least=least,
        )


def find_superpixels(picture: Picture, count: int) -> tuple[Partition, RegionGraph, Floats]:
    """Return small regions that respect the boundary map, their graph, and their sums of colour and embedding."""
    probability, embedding = picture.derive(detect)
    # The map is soft; a little of the image's own gradient puts the watershed's lines on the right pixel.
    relief = blur(probability[None], 0.7)[0] + np.float32(0.002) * gradient_magnitude(
        blur(picture.lab(), 1.0)
    )
    basins = watershed(relief)
    areas = sum_planes(np.empty((0, 1, 1), np.float32), *basins)
    superpixels = cut(
        agglomerate(basins, region_graph(basins, probability), areas, _weak_and_small), count
    )
    points = np.stack([stretch(plane, picture.shape) for plane in embedding])
    return (
        superpixels,
        region_graph(superpixels, probability),
        sum_planes(np.concatenate([picture.lab() * LAB_GAINS, points]), *superpixels),
    )


def _weak_and_small(graph: RegionGraph, sums: Floats) -> Floats:
    return ((graph.strength / graph.length + 0.01) * np.sqrt(joint_sizes(graph, sums))).astype(
        np.float32, copy=False
    )


def describe_borders(graph: RegionGraph, sums: Floats) -> Floats:
    """Return a column of features for each border. Sizes are relative to the image's."""
    areas, total = sums[:, 0].take(graph.pairs.T), sums[:, 0].sum()
    small, large = areas.min(0), areas.max(0)
    means = sums[:, 1:] / sums[:, :1]
    squares = np.square(means[graph.pairs[:, 0]] - means[graph.pairs[:, 1]]).T
    strength = graph.strength / graph.length
    # How this border compares with the other borders of its regions.
    around, perimeters = (
        np.bincount(graph.pairs.ravel(), w.repeat(2), graph.n_regions) for w in graph[:1:-1]
    )
    usual, shares = (
        (around / perimeters).take(graph.pairs.T),
        graph.length / perimeters.take(graph.pairs.T),
    )
    features = [
        *(3 * strength, np.log(strength + 0.01) / 2, 3 * usual.min(0), 3 * usual.max(0)),
        *(np.sqrt(squares[0]), np.sqrt(squares[1:3].sum(0)), np.sqrt(squares[3:].sum(0))),
        *(
            np.log(small / total) / 2 + 3,
            np.log(large / total) / 2 + 2,
            np.log(graph.length**2 / total) / 4 + 1,
        ),
        *(2 * shares.min(0), 2 * shares.max(0), np.log(graph.length**2 / small) / 3),
    ]
    return np.array(features, np.float32)


def chance_of_parting(weights: dict[str, Floats], graph: RegionGraph, sums: Floats) -> Floats:
    values = describe_borders(graph, sums)
    for name in sorted(weights):
        logits = weights[name][:, :-1] @ values + weights[name][:, -1:]
        values = np.maximum(logits, 0)
    return np.reciprocal(1 + np.exp(-logits[0].clip(-30, 30)))
