"""Efficient graph-based segmentation (Felzenszwalb and Huttenlocher, 2004; thesis, section 2.2)."""

from typing import Literal

import numpy as np

from segdask.core.imaging.filters import blur
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.disjoint_sets import find, number_sets
from segdask.core.numerics.ordering import sorted_keys
from segdask.core.process.jit import kernel
from segdask.core.settings import Deviation, Size, Weight
from segdask.core.types import Counts, Floats, Labels, Partition
from segdask.segmentation.segmenter import Segmenter

# The steps (dy, dx) to the neighbours that come later in the image: two sides, then two corners.
_STEPS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])
_TRUNCATE = 4.0  # deviations of the Gaussian, as in scikit-image
_BATCH_SIZE = 512  # edges; chosen by hand


class Felzenszwalb(Segmenter, tag="felzenszwalb", frozen=True):
    """The first three settings mean what they do in scikit-image."""

    scale: Weight = 300.0
    """This is the paper's k: a higher value gives larger regions."""
    sigma: Deviation = 0.8
    """The image is first smoothed by a Gaussian of this deviation, in pixels."""
    min_size: Size = 100
    """A region with fewer pixels than this joins a neighbour."""
    neighbours: Literal[4, 8] = 8
    """Each pixel has an edge to this many neighbours."""
    colour: Literal["rgb", "luv"] = "rgb"
    """Distances are taken in this colour space. The thesis has L*u*v*."""

    def __call__(self, picture: Picture) -> Partition:
        if self.colour == "luv":
            planes = picture.luv()
        else:
            planes = picture.pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        planes = blur(planes, self.sigma, _TRUNCATE)
        return cluster_pixels(planes, self.scale, self.min_size, self.neighbours)


def cluster_pixels(planes: Floats, scale: float, min_size: int, neighbours: int) -> Partition:
    """Grow a minimum spanning forest over the pixels, (C, H, W), with the adaptive threshold."""
    height, width = planes.shape[1:]
    steps = _STEPS[: neighbours // 2]
    costs = _edge_costs(planes, steps).ravel()
    # The edges that leave the image are infinite, so they come last.
    n_edges = sum((height - dy) * (width - abs(dx)) for dy, dx in steps)
    edges = sorted_keys(costs)[:n_edges]
    offsets = steps @ (width, 1)
    parents = _merge(edges, offsets, height * width, float(scale), min_size)
    labels, n_regions = number_sets(parents, len(parents))
    return Partition(labels.reshape(height, width), n_regions)


@kernel
def _edge_costs(planes: Floats, steps: Counts) -> Floats:
    """Return each pixel's distances to its neighbours, (H, W, steps), infinite past the edge."""
    height, width = planes.shape[1:]
    costs = np.empty((height, width, len(steps)), np.float32)
    squares = np.empty(width, np.float32)
    for y in range(height):
        for s in range(len(steps)):
            dy = steps[s, 0]
            dx = steps[s, 1]
            # In this row, `count` pixels from `first` on have such a neighbour.
            first = max(0, -dx)
            count = width - abs(dx) if y + dy < height else 0
            inside = squares[first : first + count]
            for x in range(width):
                squares[x] = 0 if first <= x < first + count else np.inf
            if count:
                for c in range(len(planes)):
                    here = planes[c, y, first:]
                    there = planes[c, y + dy, first + dx :]
                    for x in range(count):
                        inside[x] += (here[x] - there[x]) * (here[x] - there[x])
            for x in range(width):
                squares[x] = np.sqrt(squares[x])
            for x in range(width):
                costs[y, x, s] = squares[x]
    return costs


@kernel
def _merge(edges: Counts, offsets: Counts, n_pixels: int, scale: float, min_size: int) -> Labels:
    """Run Kruskal's algorithm on `sorted_keys` of the edges; return each pixel's parent."""
    # A node's three values lie side by side, so that one fetch from memory brings them all.
    nodes = np.empty((n_pixels, 3), np.int32)
    parents = nodes[:, 0]
    sizes = nodes[:, 1]
    thresholds = nodes.view(np.float32)[:, 2]
    for node in range(n_pixels):
        parents[node] = node
        sizes[node] = 1
        thresholds[node] = scale

    # An edge's index is its pixel's, followed by one bit for two steps, or two bits for four.
    step_bits = len(offsets) // 2
    step_mask = len(offsets) - 1
    ends = np.empty((_BATCH_SIZE, 2), np.int32)
    cost_bits = np.empty(_BATCH_SIZE, np.int32)
    costs = cost_bits.view(np.float32)
    # Only the edges that were refused beside a small region can matter to the last pass.
    refused = np.empty((len(edges), 2), np.int32)
    n_refused = 0
    for start in range(0, len(edges), _BATCH_SIZE):
        # Sorted edges lie all over the image. So the ends of a whole batch first climb towards
        # their roots without branches, which lets their waits for memory overlap.
        batch = edges[start : start + _BATCH_SIZE]
        for i in range(len(batch)):
            key = batch[i]
            pixel = np.uint32((key & 0xFFFFFFFF) >> step_bits)
            neighbour = np.uint32(pixel + offsets[key & step_mask])
            ends[i, 0] = parents[pixel]
            ends[i, 1] = parents[neighbour]
            cost_bits[i] = key >> 32
        for _ in range(2):
            for i in range(len(batch)):
                ends[i, 0] = parents[np.uint32(ends[i, 0])]
                ends[i, 1] = parents[np.uint32(ends[i, 1])]

        for i in range(len(batch)):
            a = find(parents, ends[i, 0])
            b = find(parents, ends[i, 1])
            if a == b:
                continue
            if costs[i] < min(thresholds[a], thresholds[b]):
                root = _unite(parents, sizes, a, b)
                thresholds[root] = costs[i] + scale / np.float32(sizes[root])
            elif min(sizes[a], sizes[b]) < min_size:
                refused[n_refused, 0] = a
                refused[n_refused, 1] = b
                n_refused += 1

    # Each region that is still small joins a neighbour, by its cheapest edge.
    for i in range(n_refused):
        a = find(parents, refused[i, 0])
        b = find(parents, refused[i, 1])
        if a != b and min(sizes[a], sizes[b]) < min_size:
            _unite(parents, sizes, a, b)
    return parents.copy()


@kernel
def _unite(parents: Labels, sizes: Labels, a: int, b: int) -> int:
    """Hang the smaller of two trees under the larger one's root, and return that root."""
    if sizes[a] < sizes[b]:
        a, b = b, a
    parents[b] = a
    sizes[a] += sizes[b]
    return a
