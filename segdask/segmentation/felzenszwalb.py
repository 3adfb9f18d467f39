"""Efficient graph-based segmentation (Felzenszwalb and Huttenlocher, 2004; thesis, section 2.2)."""

from typing import Literal

import numpy as np

from segdask.core.disjoint_sets import find, number_sets
from segdask.core.filters import blur
from segdask.core.jit import kernel
from segdask.core.ordering import sorted_keys
from segdask.core.picture import Picture
from segdask.core.settings import Deviation, Size, Weight
from segdask.core.types import Counts, Floats, Labels, Partition
from segdask.segmentation.segmenter import Segmenter

_STEPS = np.array(
    [(0, 1), (1, 0), (1, 1), (1, -1)]
)  # to the neighbours that come later in the image
_BATCH = 512


class Felzenszwalb(Segmenter, tag="felzenszwalb", frozen=True):
    """The settings mean what they do in scikit-image."""

    scale: Weight = 300.0
    sigma: Deviation = 0.8
    min_size: Size = 100
    neighbours: Literal[4, 8] = 8
    colour: Literal["rgb", "luv"] = "rgb"
    """The thesis has L*u*v*."""

    def __call__(self, picture: Picture) -> Partition:
        planes = (
            picture.luv()
            if self.colour == "luv"
            else picture.pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        )
        return cluster_pixels(
            blur(planes, self.sigma, truncate=4.0), self.scale, self.min_size, self.neighbours
        )


def cluster_pixels(planes: Floats, scale: float, min_size: int, neighbours: int) -> Partition:
    """Grow a minimum spanning forest over the pixels' values, (C, H, W), with the adaptive threshold."""
    height, width = planes.shape[1:]
    steps = _STEPS[: neighbours // 2]
    costs = _edge_costs(planes, steps).ravel()
    n_edges = sum((height - down) * (width - abs(along)) for down, along in steps)
    edges = sorted_keys(costs)[:n_edges]
    parents = _merge(edges, steps @ (width, 1), height * width, float(scale), min_size)
    labels, n_regions = number_sets(parents, len(parents))
    return Partition(labels.reshape(height, width), n_regions)


@kernel
def _edge_costs(planes: Floats, steps: Counts) -> Floats:
    """Return each pixel's distance to its neighbours, (H, W, steps), infinite where there is none."""
    height, width = planes.shape[1:]
    costs = np.empty((height, width, len(steps)), np.float32)
    squares = np.empty(width, np.float32)
    for y in range(height):
        for s in range(len(steps)):
            down, along = steps[s, 0], steps[s, 1]
            first, count = max(0, -along), (width - abs(along)) * (y + down < height)
            inside = squares[first : first + count]
            for x in range(width):
                squares[x] = 0 if first <= x < first + count else np.inf
            for c in range(len(planes) if count else 0):
                here, there = planes[c, y, first:], planes[c, y + down, first + along :]
                for x in range(count):
                    inside[x] += (here[x] - there[x]) * (here[x] - there[x])
            for x in range(width):
                squares[x] = np.sqrt(squares[x])
            for x in range(width):
                costs[y, x, s] = squares[x]
    return costs


@kernel
def _merge(edges: Counts, offsets: Counts, n_pixels: int, scale: float, min_size: int) -> Labels:
    nodes = np.empty(
        (n_pixels, 3), np.int32
    )  # side by side, so that one fetch from memory brings all three
    parents, sizes, thresholds = nodes[:, 0], nodes[:, 1], nodes.view(np.float32)[:, 2]
    for node in range(n_pixels):
        parents[node], sizes[node], thresholds[node] = node, 1, scale
    shift, last_bits = len(offsets) // 2, len(offsets) - 1
    ends, cost_bits = np.empty((_BATCH, 2), np.int32), np.empty(_BATCH, np.int32)
    costs = cost_bits.view(np.float32)
    refused = np.empty(
        (len(edges), 2), np.int32
    )  # only these can matter to the pass for small regions
    n_refused = 0
    for start in range(0, len(edges), _BATCH):
        # Sorted edges lie all over the image. Without branches, a batch's waits for memory overlap.
        batch = edges[start : start + _BATCH]
        for i in range(len(batch)):
            pixel = np.uint32((batch[i] & 0xFFFFFFFF) >> shift)
            ends[i, 0], ends[i, 1] = (
                parents[pixel],
                parents[np.uint32(pixel + offsets[batch[i] & last_bits])],
            )
            cost_bits[i] = batch[i] >> 32
        for _ in range(2):
            for i in range(len(batch)):
                ends[i, 0], ends[i, 1] = (
                    parents[np.uint32(ends[i, 0])],
                    parents[np.uint32(ends[i, 1])],
                )
        for i in range(len(batch)):
            a, b = find(parents, ends[i, 0]), find(parents, ends[i, 1])
            if a == b:
                continue
            if costs[i] < min(thresholds[a], thresholds[b]):
                root = _unite(parents, sizes, a, b)
                thresholds[root] = costs[i] + scale / np.float32(sizes[root])
            elif min(sizes[a], sizes[b]) < min_size:
                refused[n_refused, 0], refused[n_refused, 1] = a, b
                n_refused += 1
    for i in range(n_refused):
        a, b = find(parents, refused[i, 0]), find(parents, refused[i, 1])
        if a != b and min(sizes[a], sizes[b]) < min_size:
            _unite(parents, sizes, a, b)
    return parents.copy()


@kernel
def _unite(parents: Labels, sizes: Labels, a: int, b: int) -> int:
    if sizes[a] < sizes[b]:
        a, b = b, a
    parents[b] = a
    sizes[a] += sizes[b]
    return a
