"""Region graphs: build them from pixels, contract them, and sum tables over them."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Floats, Labels, Partition, RegionGraph


def region_graph(partition: Partition, boundaries: Floats) -> RegionGraph:
    """Return which regions share a side of a pixel, with the map `boundaries` summed along each border."""
    pairs, length, strength = _pixel_borders(partition.labels, boundaries)
    identity = np.arange(partition.n_regions, dtype=np.int32)
    return contract(
        RegionGraph(partition.n_regions, pairs, length, strength), identity, partition.n_regions
    )


def renumber(labels: Labels, n_values: int) -> Partition:
    """Return the partition of a map in which some of the values below `n_values` may not occur."""
    present = sum_planes(np.empty((0, 1, 1), np.float32), labels, n_values)[:, 0] > 0
    numbers = np.cumsum(present, dtype=np.int32) - 1
    return Partition(labels if present.all() else numbers[labels], int(present.sum()))


def contract(graph: RegionGraph, groups: Labels, n_groups: int) -> RegionGraph:
    """Return the graph of the groups that the regions belong to."""
    return RegionGraph(
        n_groups, *_contract(graph.pairs, graph.length, graph.strength, groups, n_groups)
    )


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
    # Indices are unsigned, which spares a test for wrapping around at each.
    starts, ends = np.zeros(n_groups + 1, np.uint32), np.empty((len(pairs), 3), np.uint32)
    count = 0
    for e in range(len(pairs)):
        a, b = groups[np.uint32(pairs[e, 0])], groups[np.uint32(pairs[e, 1])]
        ends[count, 0], ends[count, 1], ends[count, 2] = min(a, b), max(a, b), e
        starts[np.uint32(min(a, b) + 1)] += a != b
        count += a != b
    for group in range(n_groups):
        starts[group + 1] += starts[group]
    order = np.empty(count, np.uint32)
    for i in range(count):
        order[starts[ends[i, 0]]] = i
        starts[ends[i, 0]] += 1
    new_pairs = np.empty((count + 1, 2), np.int32)
    new_length, new_strength = np.zeros(count, np.float32), np.zeros(count, np.float32)
    slot, owner = np.zeros(n_groups, np.uint32), np.full(n_groups, -1, np.int32)
    n = 0
    for i in range(count):
        low, high, e = np.int32(ends[order[i], 0]), ends[order[i], 1], ends[order[i], 2]
        # Written always and kept only if it is new: a branch here would often be mispredicted.
        new, new_pairs[n, 0], new_pairs[n, 1] = owner[high] != low, low, high
        place = np.uint32(slot[high] + new * (n - np.int64(slot[high])))
        slot[high], owner[high], n = place, low, n + new
        new_length[place] += length[e]
        new_strength[place] += strength[e]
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
