"""The records that cross layers. Each holds flat arrays that a kernel can take."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Labels = NDArray[np.int32]
Counts = NDArray[np.int64]

Mask = NDArray[np.unsignedinteger]
"""Each pixel's class: one byte for up to 255 classes, else two. The highest value is void."""

VOID = 255
"""The value in an 8-bit mask that is never trained on and never scored, as in PASCAL VOC."""


def mask_type(n_classes: int) -> type[np.unsignedinteger]:
    return np.uint8 if n_classes <= VOID else np.uint16


def void_of(mask: Mask) -> int:
    return int(np.iinfo(mask.dtype).max)


class Partition(NamedTuple):
    """An image cut into regions, numbered from 0 without gaps."""

    labels: Labels  # (H, W)
    n_regions: int


class RegionGraph(NamedTuple):
    """Which regions touch. Each pair is listed once, the lower number first."""

    n_regions: int
    pairs: Labels  # (E, 2)
    length: Floats  # (E,) pairs of pixels across the shared boundary
    strength: Floats  # (E,) a boundary map, summed along it


class RegionTree(NamedTuple):
    """A hierarchy of regions: the leaves come first, then one node for each merge, in order."""

    leaves: Partition
    parents: Labels  # the root is its own parent
    heights: Floats  # the cost of the most costly merge within each node


class Intersections(NamedTuple):
    """The superpixels that lie in one region of every partition, and those regions.

    The regions of all partitions are numbered in one sequence, and a region that several partitions
    share has one number.
    """

    superpixels: Partition
    regions: Labels  # (partitions, superpixels)
    n_regions: int


class Vocabulary(NamedTuple):
    """Visual words: centres in a space that local descriptors are first projected into."""

    mean: Floats  # (d,)
    projection: Floats  # (d, p); p is 0 where descriptors are taken as they are
    centres: Floats  # (k, p or d)
    spreads: Floats  # (k, p or d) the deviation of each word's descriptors along each axis


class RegionTable(NamedTuple):
    """The features of one image's regions, and the features that they all share."""

    rows: Floats  # (regions, D)
    context: Floats  # (G,) of the whole image

    def times(self, weights: Floats) -> Floats:
        """Return each row's product with each row of the weights."""
        return self.rows @ weights.T


class Scan(NamedTuple):
    """A laser scan that was taken with an image."""

    points: Doubles  # (n, 3) in metres
    projection: Doubles  # (3, 4) from a point to (x · depth, y · depth, depth) in the image
    origin: str
    n_dropped: int  # points that were not finite
