"""Region graphs: build them from pixels, contract them, and sum tables over them."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Floats, Labels, Partition, RegionGraph


def region_graph(partition: Partition, boundaries: Floats) -> RegionGraph:
    """Return which regions share a side of a pixel, with the map `boundaries` summed along each border."""
    pairs, length, strength = _pixel_borders(partition.labels, boundaries)
    identity = np.arange(partition.n_regions, dtype=np.int32)
    return contract(RegionGraph(partition.n_regions, pairs, length, strength), identity, partition.n_regions)


def renumber(labels: Labels, n_values: int) -> Partition:
    """Return the partition of a map in which some of the values below `n_values` may not occur."""
    present = sum_planes(np.empty((0, 1, 1), np.float32), labels, n_values)[:, 0] > 0
    numbers = np.cumsum(present, dtype=np.int32) - 1
    return Partition(labels if present.all() else numbers[labels], int(present.sum()))


def contract(graph: RegionGraph, groups: Labels, n_groups: int) -> RegionGraph:
    """Return the graph of the groups that the regions belong to."""
    return RegionGraph(n_groups, *_contract(graph.pairs, graph.length, graph.strength, groups, n_groups))


@kernel
def _pixel_borders(labels: Labels, boundaries: Floats) -> tuple[Labels, Floats, Floats]:
    height, width = labels.shape
    pairs = np.empty((2 * labels.size + 1, 2), np.int32)
    strength = np.empty(len(pairs), np.float32)
    n = 0
    for y in range(height):
        for x in range(width):
            for v, u in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                # Written always and kept only at a border: a branch here would often be mispredicted.
                pairs[n, 0], pairs[n, 1] = labels[y, x], labels[v, u]
                strength[n] = max(boundaries[y, x], boundaries[v, u])
                n += labels[y, x] != labels[v, u]
    return pairs[:n], np.ones(n, np.float32), strength[:n]


@kernel
def _contract(
    pairs: Labels, length: Floats, strength: Floats, groups: Labels, n_groups: int
) -> tuple[Labels, Floats, Floats]:
    # Bucket the edges by their lower end; within a bucket, `slot` finds the edge to each higher end.
    starts = np.zeros(n_groups + 1, np.int32)
    for e in range(len(pairs)):
        starts[min(groups[pairs[e, 0]], groups[pairs[e, 1]]) + 1] += 1
    for group in range(n_groups):
        starts[group + 1] += starts[group]
    order = np.empty(len(pairs), np.int32)
    for e in range(len(pairs)):
        low = min(groups[pairs[e, 0]], groups[pairs[e, 1]])
        order[starts[low]] = e
        starts[low] += 1

    new_pairs = np.empty_like(pairs)
    new_length, new_strength = np.zeros(len(pairs), np.float32), np.zeros(len(pairs), np.float32)
    slot = np.full(n_groups, -1, np.int32)
    n = 0
    for i in range(len(order)):
        e = order[i]
        a, b = groups[pairs[e, 0]], groups[pairs[e, 1]]
        low, high = min(a, b), max(a, b)
        if low == high:
            continue
        if slot[high] < 0 or new_pairs[slot[high], 0] != low:
            slot[high] = n
            new_pairs[n, 0], new_pairs[n, 1] = low, high
            n += 1
        new_length[slot[high]] += length[e]
        new_strength[slot[high]] += strength[e]
    return new_pairs[:n], new_length[:n], new_strength[:n]


@kernel
def sum_rows(table: Floats, sources: Labels, targets: Labels, n_targets: int) -> Floats:
    """Return a table in which row `sources[i]` has been added to row `targets[i]`, for every i."""
    sums = np.zeros((n_targets, table.shape[1]), np.float32)
    for i in range(len(sources)):
        source, target = table[sources[i]], sums[targets[i]]
        for column in range(len(source)):
            target[column] += source[column]
    return sums


@kernel
def sum_planes(planes: Floats, labels: Labels, n_regions: int) -> Floats:
    """Return each region's area, then its sum over each plane, as (n_regions, 1 + C)."""
    sums = np.zeros((n_regions, 1 + len(planes)), np.float64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            region = np.uint32(labels[y, x])
            sums[region, 0] += 1
            for c in range(len(planes)):
                sums[region, 1 + c] += planes[c, y, x]
    return sums.astype(np.float32)
