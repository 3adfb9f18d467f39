"""Watershed by steepest descent: each pixel joins its lowest neighbour, so nothing is sorted."""

import numpy as np

from segdask.core.numerics.disjoint_sets import number_sets
from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels, Partition


def watershed(relief: Floats) -> Partition:
    """Return the 4-connected basins of a map. On a plateau, water runs up and to the left."""
    labels, n_basins = number_sets(_downhill(relief), relief.size)
    return Partition(labels.reshape(relief.shape), n_basins)


@kernel
def _downhill(relief: Floats) -> Labels:
    """Return the flat index of the pixel that each pixel drains to. A minimum drains to itself."""
    height, width = relief.shape
    parents = np.empty(relief.size, np.int32)
    for y in range(height):
        above = relief[max(y - 1, 0)]
        row = relief[y]
        below = relief[min(y + 1, height - 1)]
        for x in range(width):
            lowest = row[x]
            step = 0
            if x > 0 and row[x - 1] <= lowest:
                lowest = row[x - 1]
                step = -1
            if y > 0 and above[x] <= lowest:
                lowest = above[x]
                step = -width
            if x + 1 < width and row[x + 1] < lowest:
                lowest = row[x + 1]
                step = 1
            if below[x] < lowest:
                step = width
            parents[y * width + x] = y * width + x + step
    return parents
