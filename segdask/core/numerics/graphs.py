"""Region adjacency graphs: build them from pixels, contract them, and sum tables over them."""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels, Partition, RegionGraph


def region_graph(partition: Partition, boundaries: Floats) -> RegionGraph:
    """Return which regions touch, with the map `boundaries` summed along each border."""
    pairs, length, strength = _pixel_borders(partition.labels, boundaries)
    # This has an edge for each pair of pixels. Contracting it adds up the edges that are parallel.
    multigraph = RegionGraph(partition.n_regions, pairs, length, strength)
    identity = np.arange(partition.n_regions, dtype=np.int32)
    return contract(multigraph, identity, partition.n_regions)


def contract(graph: RegionGraph, groups: Labels, n_groups: int) -> RegionGraph:
    """Return the graph of the groups that the regions belong to."""
    pairs, length, strength = _contract(graph.pairs, graph.length, graph.strength, groups, n_groups)
    return RegionGraph(n_groups, pairs, length, strength)


def renumber(labels: Labels, n_values: int) -> Partition:
    """Return the partition of a map in which some of the values below `n_values` may not occur."""
    present = sum_areas(labels, n_values)[:, 0] > 0
    if not present.all():
        numbers = np.cumsum(present, dtype=np.int32) - 1
        labels = numbers[labels]
    return Partition(labels, int(present.sum()))


@kernel
def sum_areas(labels: Labels, n_regions: int) -> Floats:
    """Return each region's area, as (n_regions, 1)."""
    # Neighbouring pixels go to different counters, so that none waits for the last one's sum.
    counts = np.zeros((n_regions, 4), np.uint32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            counts[np.uint32(labels[y, x]), x & 3] += 1
    areas = np.empty((n_regions, 1), np.float32)
    for region in range(n_regions):
        own = counts[region]
        areas[region, 0] = own[0] + own[1] + own[2] + own[3]
    return areas


@kernel
def sum_rows(table: Floats, sources: Labels, targets: Labels, n_targets: int) -> Floats:
    """Return a table in which row `sources[i]` has been added to row `targets[i]`, for every i."""
    sums = np.zeros((n_targets, table.shape[1]), np.float32)
    for i in range(len(sources)):
        source = table[sources[i]]
        target = sums[targets[i]]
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


@kernel
def _pixel_borders(labels: Labels, boundaries: Floats) -> tuple[Labels, Floats, Floats]:
    """Return an edge for each two pixels that share a side and lie in different regions."""
    height, width = labels.shape
    pairs = np.empty((2 * labels.size + 1, 2), np.int32)
    strength = np.empty(len(pairs), np.float32)
    n = 0
    for y in range(height):
        for x in range(width):
            right = (y, min(x + 1, width - 1))
            below = (min(y + 1, height - 1), x)
            for v, u in (right, below):
                own = labels[y, x]
                other = labels[v, u]
                # Written always and kept only at a border: a branch would often be mispredicted.
                pairs[n, 0] = own
                pairs[n, 1] = other
                strength[n] = max(boundaries[y, x], boundaries[v, u])
                n += own != other
    return pairs[:n], np.ones(n, np.float32), strength[:n]


@kernel
def _contract(
    pairs: Labels, length: Floats, strength: Floats, groups: Labels, n_groups: int
) -> tuple[Labels, Floats, Floats]:
    # Indices are unsigned, which spares Numba's test for a negative index at each. Entries are
    # written always and kept only if they count: branches here would often be mispredicted.

    # List the edges between different groups: the lower end, the higher end, and the old edge.
    ends = np.empty((len(pairs), 3), np.uint32)
    starts = np.zeros(n_groups + 1, np.uint32)
    count = 0
    for edge in range(len(pairs)):
        a = groups[np.uint32(pairs[edge, 0])]
        b = groups[np.uint32(pairs[edge, 1])]
        ends[count, 0] = min(a, b)
        ends[count, 1] = max(a, b)
        ends[count, 2] = edge
        starts[np.uint32(min(a, b) + 1)] += a != b
        count += a != b

    # Order them by their lower end, with a counting sort.
    for group in range(n_groups):
        starts[group + 1] += starts[group]
    order = np.empty(count, np.uint32)
    for i in range(count):
        order[starts[ends[i, 0]]] = i
        starts[ends[i, 0]] += 1

    # Add up parallel edges. For each higher end, remember its latest edge and that one's lower end.
    new_pairs = np.empty((count + 1, 2), np.int32)
    new_length = np.zeros(count, np.float32)
    new_strength = np.zeros(count, np.float32)
    latest_edge = np.zeros(n_groups, np.uint32)
    latest_low = np.full(n_groups, -1, np.int32)
    n = 0
    for i in range(count):
        low = np.int32(ends[order[i], 0])
        high = ends[order[i], 1]
        edge = ends[order[i], 2]
        is_new = latest_low[high] != low
        new_pairs[n, 0] = low
        new_pairs[n, 1] = high
        # This is `n` if the edge is new, and otherwise the latest edge.
        place = np.uint32(latest_edge[high] + is_new * (n - np.int64(latest_edge[high])))
        latest_edge[high] = place
        latest_low[high] = low
        n += is_new
        new_length[place] += length[edge]
        new_strength[place] += strength[edge]
    return new_pairs[:n], new_length[:n], new_strength[:n]
