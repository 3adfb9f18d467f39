"""Region-based context histograms: the visual words near a region (thesis, section 5.3).

Each point's own scale sets what is near.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels, Vocabulary
from segdask.features.gradients import Gradients
from segdask.features.pooling import Grid, Membership, Pooled, grid_points, quantise
from segdask.features.words import VocabularySize, Words

_FINEST_SCALE = 8  # pixels: half the side of a default `Gradients` patch
_STRIDES = (1, 2, 2, 2)  # between the points that are kept at each octave; chosen by hand


class ContextWords(Words, tag="context", frozen=True):
    """The interest points are dense, at several octaves. A point's scale is half its patch."""

    size: VocabularySize = 150
    """The number of visual words."""
    octaves: Annotated[int, Meta(ge=1, le=4)] = 3
    """The number of octaves at which points are described."""
    rings: Annotated[int, Meta(ge=1, le=4)] = 2
    """The number of histograms, each one scale farther from the region: the thesis's k."""

    def grids(self, picture: Picture) -> list[Grid]:
        grids = []
        for octave, stride in enumerate(_STRIDES[: self.octaves]):
            dense = Gradients(octave=octave).grid(picture)
            grids.append(Grid(dense.descriptors[::stride, ::stride], dense.step * stride))
        return grids

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        superpixels, regions, n_regions = members.intersections
        counts = np.zeros((self.rings, n_regions, self.size), np.float32)
        image_counts = np.zeros((1, self.size), np.float32)
        for octave, grid in enumerate(self.grids(picture)):
            _, words = quantise(grid, vocabulary)
            ys, xs = np.meshgrid(*grid_points(grid, superpixels), indexing="ij")
            points = np.column_stack([ys.ravel(), xs.ravel(), words])
            scale = _FINEST_SCALE * 2**octave
            offsets = _rings(scale, self.rings, stride=scale // 4)
            _count_near(points, offsets, superpixels.labels, regions, counts)
            image_counts += np.bincount(words, minlength=self.size)
        # Each ring counts half as much as the one before, and the weights apply to roots.
        weights = [self.weight * 0.5 ** (ring / 2) for ring in range(self.rings)]
        # No point lies outside the whole image, so its outer rings are empty.
        outer_rings = [np.zeros_like(image_counts) for _ in range(1, self.rings)]
        return Pooled(list(counts), [image_counts, *outer_rings], weights)


def _rings(scale: int, n_rings: int, stride: int) -> Labels:
    """Return the offsets to look at around a point, as rows (dy, dx, ring), inner rings first."""
    reach = n_rings * scale // stride
    side = 2 * reach + 1
    dy, dx = stride * (np.indices((side, side)).reshape(2, -1) - reach)
    rings = np.maximum(np.ceil(np.hypot(dy, dx) / scale) - 1, 0)
    offsets = np.column_stack([dy, dx, rings]).astype(np.int32)
    order = np.argsort(rings, kind="stable")
    return offsets[order[: np.count_nonzero(rings < n_rings)]]


@kernel
def _count_near(
    points: np.ndarray, offsets: Labels, superpixels: Labels, regions: Labels, counts: Floats
) -> None:
    """Count each point (y, x, word) once for each region, in the nearest ring that touches it.

    This is the thesis's equation 5.1. `counts` is (rings, regions, words).
    """
    height, width = superpixels.shape
    superpixel_seen_by = np.full(regions.shape[1], -1)
    region_seen_by = np.full(counts.shape[1], -1)
    for point in range(len(points)):
        for offset in range(len(offsets)):
            y = points[point, 0] + offsets[offset, 0]
            x = points[point, 1] + offsets[offset, 1]
            if not (0 <= y < height and 0 <= x < width):
                continue
            superpixel = superpixels[y, x]
            if superpixel_seen_by[superpixel] == point:
                continue
            superpixel_seen_by[superpixel] = point
            for partition in range(len(regions)):
                region = regions[partition, superpixel]
                if region_seen_by[region] != point:
                    region_seen_by[region] = point
                    counts[offsets[offset, 2], region, points[point, 2]] += 1
