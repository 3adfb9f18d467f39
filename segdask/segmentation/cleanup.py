"""From values at pixels to connected regions of a least size."""

import numpy as np

from segdask.core.disjoint_sets import find, number_sets
from segdask.core.graphs import contract, region_graph, sum_planes, sum_rows
from segdask.core.jit import kernel
from segdask.core.types import Floats, Labels, Partition
from segdask.segmentation.agglomeration import mean_distances


def connect(planes: Floats, tolerance: float) -> Partition:
    """Return the regions in which neighbouring pixels' values are at most `tolerance` apart."""
    labels, count = number_sets(_link_pixels(planes, tolerance), planes[0].size)
    return Partition(labels.reshape(planes.shape[1:]), count)


def tidy(partition: Partition, planes: Floats, min_size: int, tolerance: float = 0) -> Partition:
    """Join neighbours whose means are within `tolerance`, then each small region to its most alike neighbour."""
    graph, sums = region_graph(partition, planes[0]), sum_planes(planes, *partition)
    owners = np.arange(partition.n_regions, dtype=np.int32)
    for within, least in ((tolerance, 0), (0, min_size)):
        while True:
            parents = _link_regions(
                graph.pairs, mean_distances(graph.pairs, sums), sums[:, 0] < least, float(within)
            )
            groups, count = number_sets(parents, graph.n_regions)
            if count == graph.n_regions:
                break
            sums = sum_rows(sums, np.arange(len(groups), dtype=np.int32), groups, count)
            graph, owners = contract(graph, groups, count), groups[owners]
    return Partition(owners.take(partition.labels), graph.n_regions)


@kernel
def _link_pixels(planes: Floats, tolerance: float) -> Labels:
    height, width = planes.shape[1:]
    parents = np.arange(height * width).astype(np.int32)
    for y in range(height):
        for x in range(width):
            for v, u in ((y, max(x - 1, 0)), (max(y - 1, 0), x)):
                squares = 0.0
                for c in range(len(planes)):
                    squares += (planes[c, y, x] - planes[c, v, u]) ** 2
                if squares <= tolerance * tolerance:
                    a, b = find(parents, y * width + x), find(parents, v * width + u)
                    parents[max(a, b)] = min(a, b)
    return parents


@kernel
def _link_regions(pairs: Labels, distances: Floats, small: np.ndarray, tolerance: float) -> Labels:
    parents = np.arange(len(small)).astype(np.int32)
    closest = np.full(len(small), -1, np.int32)
    for e in range(len(pairs)):
        for region in (pairs[e, 0], pairs[e, 1]):
            if small[region] and (closest[region] < 0 or distances[e] < distances[closest[region]]):
                closest[region] = e
    for e in range(len(pairs)):
        if distances[e] < tolerance or closest[pairs[e, 0]] == e or closest[pairs[e, 1]] == e:
            a, b = find(parents, pairs[e, 0]), find(parents, pairs[e, 1])
            parents[max(a, b)] = min(a, b)
    return parents
