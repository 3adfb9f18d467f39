"""From values at pixels to connected regions of a least size."""

import numpy as np

from segdask.core.numerics.disjoint_sets import find, number_sets
from segdask.core.numerics.graphs import contract, region_graph, sum_planes, sum_rows
from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels, Partition
from segdask.segmentation.steps.agglomeration import mean_distances


def connect(planes: Floats, tolerance: float) -> Partition:
    """Return the regions in which neighbouring pixels' values are at most `tolerance` apart."""
    labels, count = number_sets(_link_pixels(planes, tolerance), planes[0].size)
    return Partition(labels.reshape(planes.shape[1:]), count)


def connected_components(labels: np.ndarray) -> Partition:
    """Make a region of each piece of a label. Pixels that touch at a corner are connected."""
    from skimage.measure import label

    pieces, count = label(labels, background=-1, return_num=True, connectivity=2)
    return Partition((pieces - 1).astype(np.int32), int(count))


def merge_similar_and_small(
    partition: Partition, planes: Floats, min_size: int, tolerance: float = 0
) -> Partition:
    """Join neighbours whose means are within `tolerance`.

    Then join each region below `min_size` to its most similar neighbour.
    """
    graph = region_graph(partition, planes[0])  # only the pairs matter here, not their strength
    sums = sum_planes(planes, *partition)
    merged_into = np.arange(partition.n_regions, dtype=np.int32)
    similar_phase = (float(tolerance), 0)
    small_phase = (0.0, min_size)
    for max_distance, min_area in (similar_phase, small_phase):
        while True:
            distances = mean_distances(graph.pairs, sums)
            parents = _link_regions(graph.pairs, distances, sums[:, 0] < min_area, max_distance)
            groups, count = number_sets(parents, graph.n_regions)
            if count == graph.n_regions:
                break
            sums = sum_rows(sums, np.arange(len(groups), dtype=np.int32), groups, count)
            graph = contract(graph, groups, count)
            merged_into = groups[merged_into]
    return Partition(merged_into.take(partition.labels), graph.n_regions)


@kernel
def _link_pixels(planes: Floats, tolerance: float) -> Labels:
    height, width = planes.shape[1:]
    parents = np.arange(height * width).astype(np.int32)
    for y in range(height):
        for x in range(width):
            left = (y, max(x - 1, 0))
            above = (max(y - 1, 0), x)
            for v, u in (left, above):
                squares = 0.0
                for c in range(len(planes)):
                    squares += (planes[c, y, x] - planes[c, v, u]) ** 2
                if squares <= tolerance * tolerance:
                    a = find(parents, y * width + x)
                    b = find(parents, v * width + u)
                    parents[max(a, b)] = min(a, b)
    return parents


@kernel
def _link_regions(
    pairs: Labels, distances: Floats, is_small: np.ndarray, tolerance: float
) -> Labels:
    """Link the pairs that are within `tolerance`, and each small region by its shortest edge."""
    shortest = np.full(len(is_small), -1, np.int32)
    for edge in range(len(pairs)):
        for region in (pairs[edge, 0], pairs[edge, 1]):
            if not is_small[region]:
                continue
            if shortest[region] < 0 or distances[edge] < distances[shortest[region]]:
                shortest[region] = edge

    parents = np.arange(len(is_small)).astype(np.int32)
    for edge in range(len(pairs)):
        first = pairs[edge, 0]
        second = pairs[edge, 1]
        if distances[edge] < tolerance or shortest[first] == edge or shortest[second] == edge:
            a = find(parents, first)
            b = find(parents, second)
            parents[max(a, b)] = min(a, b)
    return parents
