"""Several partitions from one tree of regions, which cost little more than one."""

import math
from collections.abc import Callable

from segdask.core.imaging.picture import Picture
from segdask.core.types import Partition, RegionTree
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
