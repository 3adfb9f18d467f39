"""Trees of regions, grown by merging the neighbours that cost least. Segmenters differ in the cost.

Each region has a row of `sums`: its area, then any features summed over its pixels. The row of a
merged region is the sum of its parts' rows.
"""

from collections.abc import Callable

import numpy as np

from segdask.core.imaging.resampling import paint
from segdask.core.numerics.disjoint_sets import number_sets
from segdask.core.numerics.graphs import contract, sum_rows
from segdask.core.numerics.ordering import ascending
from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels, Partition, RegionGraph, RegionTree

MergeCost = Callable[[RegionGraph, Floats], Floats]
"""Given the regions' graph and their sums, it returns a non-negative cost for each border."""

# Both were chosen by hand. A slower pace takes more rounds, and is closer to merging one by one.
QUICK_PACE = 0.03
CAREFUL_PACE = 0.015


def agglomerate(
    leaves: Partition,
    graph: RegionGraph,
    sums: Floats,
    merge_cost: MergeCost,
    pace: float = QUICK_PACE,
    min_regions: int = 1,
) -> RegionTree:
    """Merge until no more than `min_regions` regions are left.

    A round merges many cheap pairs at once, so costs are computed as whole arrays and no queue is
    kept. It takes from the cheapest `pace` · n^1.5 borders of n regions: fewer and fewer, as the
    regions come to matter more.
    """
    parents = np.arange(2 * leaves.n_regions - 1, dtype=np.int32)
    heights = np.zeros(len(parents), np.float32)
    nodes = np.arange(leaves.n_regions, dtype=np.int32)  # each current region's node in the tree
    while graph.n_regions > min_regions:
        n = graph.n_regions
        costs = merge_cost(graph, sums)
        borders_per_region = min(1, pace * n**0.5)
        cheapest = ascending(costs, max(1, int(n * borders_per_region)))
        candidates = graph.pairs.take(cheapest, axis=0)
        groups, nodes = _merge(candidates, costs.take(cheapest), nodes, parents, heights)
        sums = sum_rows(sums, np.arange(n, dtype=np.int32), groups, len(nodes))
        graph = contract(graph, groups, len(nodes))
    return RegionTree(leaves, parents, heights)


def cut(tree: RegionTree, n_regions: int) -> Partition:
    """Undo the last merges, to leave `n_regions` regions, or all the leaves if there are fewer."""
    n_leaves = tree.leaves.n_regions
    n_merges = max(0, n_leaves - n_regions)
    return _keep_links(tree, tree.parents < n_leaves + n_merges)


def cut_at(tree: RegionTree, height: float) -> Partition:
    """Undo the merges that cost more than `height`, and all that built on them."""
    return _keep_links(tree, tree.heights[tree.parents] <= height)


def ward_weights(graph: RegionGraph, sums: Floats) -> Floats:
    """Return ab / (a + b) of each pair's areas, the weight in Ward's criterion."""
    first, second = sums[:, 0].take(graph.pairs.T)
    return first * second / (first + second)


@kernel
def mean_distances(pairs: Labels, sums: Floats) -> Floats:
    """Return the distance between the means of each pair of regions."""
    distances = np.empty(len(pairs), np.float32)
    for edge in range(len(pairs)):
        a = np.uint32(pairs[edge, 0])
        b = np.uint32(pairs[edge, 1])
        scale_a = np.float32(1) / sums[a, 0]
        scale_b = np.float32(1) / sums[b, 0]
        total = np.float32(0)
        for column in range(1, sums.shape[1]):
            difference = sums[a, column] * scale_a - sums[b, column] * scale_b
            total += difference * difference
        distances[edge] = np.sqrt(total)
    return distances


def _keep_links(tree: RegionTree, is_kept: np.ndarray) -> Partition:
    """Return the regions that are left if only some nodes keep the link to their parent."""
    parents = np.where(is_kept, tree.parents, np.arange(len(is_kept), dtype=np.int32))
    groups, count = number_sets(parents, tree.leaves.n_regions)
    return Partition(paint(groups, tree.leaves.labels), count)


@kernel
def _merge(
    pairs: Labels, costs: Floats, nodes: Labels, parents: Labels, heights: Floats
) -> tuple[Labels, Labels]:
    """Merge each pair of which neither region has merged yet, and record that in the tree.

    Return each region's group, and each group's node.
    """
    first_new_node = len(parents) + 1 - len(nodes)
    groups = np.full(len(nodes), -1, np.int32)
    new_nodes = np.empty_like(nodes)
    n_groups = 0
    for edge in range(len(pairs)):
        a = pairs[edge, 0]
        b = pairs[edge, 1]
        if groups[a] < 0 and groups[b] < 0:
            node = first_new_node + n_groups
            groups[a] = groups[b] = n_groups
            parents[nodes[a]] = parents[nodes[b]] = node
            heights[node] = max(costs[edge], heights[nodes[a]], heights[nodes[b]])
            new_nodes[n_groups] = node
            n_groups += 1
    for region in range(len(nodes)):
        if groups[region] < 0:
            groups[region] = n_groups
            new_nodes[n_groups] = nodes[region]
            n_groups += 1
    return groups, new_nodes[:n_groups]
