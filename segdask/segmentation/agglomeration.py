"""Trees of regions, grown by merging the cheapest neighbours. Segmenters differ in the price."""

from collections.abc import Callable

import numpy as np

from segdask.core.disjoint_sets import number_sets
from segdask.core.graphs import contract, sum_rows
from segdask.core.jit import kernel
from segdask.core.ordering import ascending
from segdask.core.types import Floats, Labels, Partition, RegionGraph, RegionTree

Price = Callable[[RegionGraph, Floats], Floats]
"""Given the regions' graph and a row of sums for each, area first, a non-negative price for each border."""


def agglomerate(
    leaves: Partition,
    graph: RegionGraph,
    sums: Floats,
    price: Price,
    pace: float = 0.03,
    least: int = 1,
) -> RegionTree:
    """Merge until no more than `least` regions are left.

    A round merges many cheap pairs at once, so prices are computed as whole arrays and no queue is kept. It takes
    from the cheapest `pace` · n^1.5 borders of n regions: fewer and fewer, as the regions come to matter more.
    """
    parents = np.arange(2 * leaves.n_regions - 1, dtype=np.int32)
    heights, nodes = np.zeros(len(parents), np.float32), parents[: leaves.n_regions].copy()
    while (n := graph.n_regions) > least:
        prices = price(graph, sums)
        cheapest = ascending(prices, max(1, int(n * min(1, pace * n**0.5))))
        groups, nodes = _merge(
            graph.pairs.take(cheapest, axis=0), prices.take(cheapest), nodes, parents, heights
        )
        sums = sum_rows(sums, np.arange(n, dtype=np.int32), groups, len(nodes))
        graph = contract(graph, groups, len(nodes))
    return RegionTree(leaves, parents, heights)


def cut(tree: RegionTree, n_regions: int) -> Partition:
    """Undo the last merges, to leave `n_regions` regions, or all the leaves if there are fewer."""
    return _keep(
        tree, tree.parents < 2 * tree.leaves.n_regions - min(n_regions, tree.leaves.n_regions)
    )


def cut_at(tree: RegionTree, height: float) -> Partition:
    """Undo the merges that cost more than `height`, and all that built on them."""
    return _keep(tree, tree.heights[tree.parents] <= height)


def _keep(tree: RegionTree, kept: np.ndarray) -> Partition:
    parents = np.where(kept, tree.parents, np.arange(len(kept), dtype=np.int32))
    groups, count = number_sets(parents, tree.leaves.n_regions)
    return Partition(groups.take(tree.leaves.labels), count)


@kernel
def mean_distances(pairs: Labels, sums: Floats) -> Floats:
    """Return the distance between the means of each pair of regions."""
    distances = np.empty(len(pairs), np.float32)
    for e in range(len(pairs)):
        a, b, total = np.uint32(pairs[e, 0]), np.uint32(pairs[e, 1]), np.float32(0)
        scale_a, scale_b = np.float32(1) / sums[a, 0], np.float32(1) / sums[b, 0]
        for c in range(1, sums.shape[1]):
            difference = sums[a, c] * scale_a - sums[b, c] * scale_b
            total += difference * difference
        distances[e] = np.sqrt(total)
    return distances


def joint_sizes(graph: RegionGraph, sums: Floats) -> Floats:
    """Return ab / (a + b) of each pair's areas, the weight in Ward's criterion."""
    first, second = sums[:, 0].take(graph.pairs.T)
    return first * second / (first + second)


@kernel
def _merge(
    pairs: Labels, prices: Floats, nodes: Labels, parents: Labels, heights: Floats
) -> tuple[Labels, Labels]:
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
            heights[next_node + n] = max(prices[e], heights[nodes[a]], heights[nodes[b]])
            n += 1
    for region in range(len(nodes)):
        if groups[region] < 0:
            groups[region], new_nodes[n] = n, nodes[region]
            n += 1
    return groups, new_nodes[:n]
