"""Several partitions from one tree of regions, which cost little more than one."""

import math
from collections.abc import Callable

import numpy as np

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.resampling import paint
from segdask.core.types import Intersections, Partition, RegionTree
from segdask.segmentation.intersections import intersect
from segdask.segmentation.steps.agglomeration import cut

# Chosen by hand: each level has about 2.5 times the regions of the next.
DEFAULT_LEVELS = (160, 64, 26, 10, 4)

# Chosen by hand: for an image between these sizes, the levels are taken as they are.
_MIN_USUAL_PIXELS = 10_000
_MAX_USUAL_PIXELS = 80_000


def cut_into_levels(
    build_tree: Callable[[Picture, int], RegionTree], picture: Picture, levels: tuple[int, ...]
) -> list[Partition]:
    """Return a partition for each level. `build_tree` is told the fewest regions that any has."""
    counts = _region_counts(levels, math.prod(picture.shape))
    tree = build_tree(picture, min(counts))
    return [cut(tree, count) for count in counts]


def intersect_levels(
    build_tree: Callable[[Picture, int], RegionTree], picture: Picture, levels: tuple[int, ...]
) -> Intersections:
    """Return the intersections of those partitions, without making each one's map."""
    counts = _region_counts(levels, math.prod(picture.shape))
    tree = build_tree(picture, min(counts))
    # The tree is cut as if its image were one row, with a pixel for each leaf.
    n_leaves = tree.leaves.n_regions
    in_a_row = tree._replace(leaves=Partition(np.arange(n_leaves, dtype=np.int32)[None], n_leaves))
    of_leaves = intersect([cut(in_a_row, count) for count in counts])
    labels, n_superpixels = of_leaves.superpixels
    superpixels = Partition(paint(labels[0], tree.leaves.labels), n_superpixels)
    return of_leaves._replace(superpixels=superpixels)


def _region_counts(levels: tuple[int, ...], n_pixels: int) -> list[int]:
    """Adapt the number of regions at each level to the size of the image."""
    nearest_usual_size = min(max(n_pixels, _MIN_USUAL_PIXELS), _MAX_USUAL_PIXELS)
    growth = n_pixels / nearest_usual_size
    counts = []
    for position, n_regions in enumerate(levels):
        # A larger image has more small things but no more large ones: the first level grows most.
        exponent = 1 - position / len(levels)
        counts.append(max(1, round(n_regions * growth**exponent)))
    return counts
