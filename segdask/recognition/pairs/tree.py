"""An image as a tree of regions, with their attributes and their pairs (the paper's section 3)."""

from typing import Any, NamedTuple

import numpy as np

from segdask.core.imaging.filters import blur, gradient_magnitude
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.graphs import region_graph
from segdask.core.types import (
    Counts,
    Doubles,
    Floats,
    Intersections,
    Labels,
    Partition,
    RegionGraph,
)
from segdask.features import Backbone
from segdask.features.colours import count_colours
from segdask.features.map_pooling import MapPooler
from segdask.features.pooling import Membership
from segdask.recognition.pairs.attributes import Moments, describe_tree
from segdask.segmentation import Hierarchy

# The relations that two regions can have.
PARENT, SIBLING = range(2)
N_RELATIONS = 2


class Parts(NamedTuple):
    """One image's tree of regions. Its leaves are the superpixels."""

    superpixels: Partition
    graph: RegionGraph  # of the superpixels
    regions: Labels  # (levels, superpixels), from the leaves up
    frames: Doubles  # (regions, 4) x, y, log size (the root of the area), and the long axis's angle
    attributes: Floats  # (regions, attributes)
    pairs: Counts  # (pairs, 3) the two regions, and their relation
    colours: np.ndarray  # (superpixels, bins)
    network_features: Floats  # (superpixels, d); d is 0 without a backbone

    @classmethod
    def from_lists(cls, fields: list[Any]) -> "Parts":
        """Rebuild the record from the nested lists that the work store gives back."""
        superpixels, graph, *arrays = fields
        return cls(Partition(*superpixels), RegionGraph(*graph), *arrays)

    @property
    def leaves(self) -> Labels:
        """The region that each superpixel is."""
        return self.regions[0]

    @property
    def areas(self) -> Doubles:
        """Each region's number of pixels."""
        return np.exp(2 * self.frames[:, 2])

    def mean(self, values: np.ndarray) -> Doubles:
        """Return each region's mean of a value of its superpixels, weighted by their areas."""
        n_levels = len(self.regions)
        regions = self.regions.ravel()
        areas = np.tile(self.areas[self.leaves], n_levels)
        sums = np.bincount(regions, areas * np.tile(values, n_levels))
        return sums / np.bincount(regions, areas)

    def appearance(self) -> Floats:
        """Return each superpixel's attributes, followed by its features from the network."""
        return np.hstack([self.attributes[self.leaves], self.network_features])


def find_parts(picture: Picture, levels: tuple[int, ...], backbone: Backbone | None) -> Parts:
    """Cut a hierarchy at several levels. A region that lasts through more than one is one node."""
    tree = Hierarchy(sigma=0.9, levels=levels).intersections(picture)
    superpixels = tree.superpixels
    graph = region_graph(superpixels, gradient_magnitude(blur(picture.lab(), 1.0)))
    moments = Moments(tree, grey=picture.lab()[0] / np.float32(100))
    frames = moments.frames()

    parents = _parents(tree)
    children = np.flatnonzero(parents != np.arange(tree.n_regions))
    siblings = _siblings(tree.regions, graph.pairs, parents, moments.areas)
    parent_pairs = np.column_stack([parents[children], children, np.full(len(children), PARENT)])
    sibling_pairs = np.column_stack([siblings, np.full(len(siblings), SIBLING)])

    return Parts(
        superpixels,
        graph,
        tree.regions,
        frames,
        describe_tree(tree, moments, frames, parents, siblings),
        np.vstack([parent_pairs, sibling_pairs]),
        count_colours(picture, superpixels).counts,
        _network_features(picture, backbone, superpixels, graph),
    )


def _parents(tree: Intersections) -> Counts:
    """Return each region's parent. A root is its own."""
    parents = np.arange(tree.n_regions)
    lower = tree.regions[:-1]
    upper = tree.regions[1:]
    is_merged = lower != upper
    parents[lower[is_merged]] = upper[is_merged]
    return parents


def _siblings(regions: Labels, borders: Labels, parents: Counts, areas: Doubles) -> Counts:
    """Return the pairs of regions that touch and have one parent, the larger first."""
    first, second = regions[:, borders].reshape(-1, 2).astype(np.int64).T
    are_siblings = (first != second) & (parents[first] == parents[second])
    ordered = np.where(areas[first] >= areas[second], [first, second], [second, first])
    larger, smaller = ordered[:, are_siblings]
    n_regions = len(areas)
    distinct = np.unique(larger * n_regions + smaller)
    return np.column_stack(np.divmod(distinct, n_regions))


def _network_features(
    picture: Picture, backbone: Backbone | None, superpixels: Partition, graph: RegionGraph
) -> Floats:
    n = superpixels.n_regions
    if backbone is None:
        return np.zeros((n, 0), np.float32)
    each_alone = Intersections(superpixels, np.arange(n, dtype=np.int32)[None], n)
    pool = MapPooler(Membership(each_alone, graph.pairs))
    return pool(backbone.features(picture).maps[-1])
