"""A hierarchy of regions, grown from watershed basins by merging the most alike neighbours."""

import numpy as np

from segdask.core.disjoint_sets import number_sets
from segdask.core.filters import blur, gains, gradient_magnitude
from segdask.core.graphs import contract, region_graph, sum_planes, sum_rows
from segdask.core.jit import kernel
from segdask.core.ordering import ascending
from segdask.core.picture import Picture
from segdask.core.settings import Count, Deviation
from segdask.core.types import Floats, Labels, Partition, RegionTree
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.watershed import watershed

_CHANNEL_WEIGHTS = gains(1, 2, 2)


class Hierarchy(Segmenter, tag="hierarchy", frozen=True):
    n_regions: Count = 20
    levels: tuple[Count, ...] = (160, 64, 26, 10, 4)  # regions in each partition that a recogniser takes
    sigma: Deviation = 1.2

    def __call__(self, picture: Picture) -> Partition:
        return cut(self.tree(picture), self.n_regions)

    def partitions(self, picture: Picture) -> list[Partition]:
        tree = self.tree(picture)
        return [cut(tree, n_regions) for n_regions in self.levels or (self.n_regions,)]

    def tree(self, picture: Picture) -> RegionTree:
        lab = picture.lab() * _CHANNEL_WEIGHTS
        relief = gradient_magnitude(blur(lab, self.sigma))
        leaves = watershed(relief)
        graph = region_graph(leaves, relief)
        roughness = 10 * blur(np.sqrt(gradient_magnitude(lab[:1]))[None], 1.5)
        sums = sum_planes(np.concatenate([lab, roughness]), *leaves)
        parents = np.arange(2 * leaves.n_regions - 1, dtype=np.int32)
        nodes = parents[: leaves.n_regions].copy()
        while graph.n_regions > 1:
            # A round merges many cheap pairs at once, and fewer as the regions come to matter more.
            share = min(1.0, 0.03 * graph.n_regions**0.5)
            cheapest = ascending(_costs(*graph[1:], sums), max(1, int(share * graph.n_regions)))
            groups, nodes = _merge(graph.pairs.take(cheapest, axis=0), nodes, parents)
            sums = sum_rows(sums, np.arange(len(groups), dtype=np.int32), groups, len(nodes))
            graph = contract(graph, groups, len(nodes))
        return RegionTree(leaves, parents)


def cut(tree: RegionTree, n_regions: int) -> Partition:
    """Undo the last merges, to leave `n_regions` regions, or all the leaves if there are fewer."""
    n_leaves = tree.leaves.n_regions
    n_nodes = 2 * n_leaves - min(n_regions, n_leaves)
    parents = tree.parents[:n_nodes]
    groups, count = number_sets(np.where(parents < n_nodes, parents, np.arange(n_nodes, dtype=np.int32)), n_leaves)
    return Partition(groups.take(tree.leaves.labels), count)


@kernel
def _costs(pairs: Labels, length: Floats, strength: Floats, sums: Floats) -> Floats:
    """Ward's criterion, softened: small regions, alike, with a long and weak border, merge first."""
    costs = np.empty(len(pairs), np.float32)
    for e in range(len(pairs)):
        a, b = pairs[e, 0], pairs[e, 1]
        distance = 0.0
        for c in range(1, sums.shape[1]):
            distance += (sums[a, c] / sums[a, 0] - sums[b, c] / sums[b, 0]) ** 2
        size = sums[a, 0] * sums[b, 0] / (sums[a, 0] + sums[b, 0])
        costs[e] = (np.sqrt(distance) + 1.5 * strength[e] / length[e] + 1) * size / np.sqrt(np.sqrt(size * length[e]))
    return costs


@kernel
def _merge(pairs: Labels, nodes: Labels, parents: Labels) -> tuple[Labels, Labels]:
    """Merge each pair whose regions are both still free; return the regions' groups and the groups' nodes."""
    next_node = len(parents) + 1 - len(nodes)
    groups = np.full(len(nodes), -1, np.int32)
    new_nodes = np.empty_like(nodes)
    n = 0
    for e in range(len(pairs)):
        a, b = pairs[e, 0], pairs[e, 1]
        if groups[a] < 0 and groups[b] < 0:
            groups[a] = groups[b] = n
            parents[nodes[a]] = parents[nodes[b]] = new_nodes[n] = next_node + n
            n += 1
    for region in range(len(nodes)):
        if groups[region] < 0:
            groups[region], new_nodes[n] = n, nodes[region]
            n += 1
    return groups, new_nodes[:n]
