"""The default segmenter: the watershed of a learned boundary map, merged by a small learned model.

It is of the gPb-owt-ucm kind (Arbeláez, Maire, Fowlkes and Malik, 2011), built for speed.
"""

from functools import partial

from segdask.core.imaging.picture import Picture
from segdask.core.settings import Count, Share, Size
from segdask.core.types import Partition, RegionTree
from segdask.segmentation.learned.border_classifier import boundary_probabilities
from segdask.segmentation.learned.boundary_network import load_weights
from segdask.segmentation.learned.boundary_segmenter import BoundarySegmenter, find_superpixels
from segdask.segmentation.steps.agglomeration import CAREFUL_PACE, agglomerate, cut, cut_at
from segdask.segmentation.steps.levels import DEFAULT_LEVELS, cut_into_levels

# The tree's leaves. Chosen by hand: the boundary map alone is good enough to find this many.
N_SUPERPIXELS = 400


class Contours(BoundarySegmenter, tag="contours", frozen=True):
    """The default threshold was chosen on the validation images of BSDS500."""

    levels: tuple[Count, ...] = DEFAULT_LEVELS
    """A recogniser takes a partition with each of these numbers of regions."""
    threshold: Share = 0.5
    """Regions merge while the probability of a boundary between them is below this."""
    n_regions: Size = 0
    """If this is not 0, regions merge until this many are left, whatever the threshold."""

    def __call__(self, picture: Picture) -> Partition:
        tree = self.tree(picture)
        return cut(tree, self.n_regions) if self.n_regions else cut_at(tree, self.threshold)

    def tree(self, picture: Picture, min_regions: int = 1) -> RegionTree:
        """Return a tree that can be cut into `min_regions` regions or more."""
        n_leaves = max(N_SUPERPIXELS, self.n_regions, *self.levels)
        leaves, graph, sums = find_superpixels(picture, n_leaves)
        merge_cost = partial(boundary_probabilities, load_weights("merging"))
        return agglomerate(leaves, graph, sums, merge_cost, CAREFUL_PACE, min_regions)

    def _levels(self, picture: Picture) -> list[Partition]:
        return cut_into_levels(self.tree, picture, self.levels) if self.levels else [self(picture)]
