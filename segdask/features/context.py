"""Region-based context histograms: words near a region, where near is set by each point's scale (section 5.3)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.types import Floats, Labels, Vocabulary
from segdask.features.gradients import Gradients
from segdask.features.pooling import Grid, Membership, Pooled, grid_points, quantise
from segdask.features.words import VocabularySize, Words


class ContextWords(Words, tag="context", frozen=True):
    """The interest points are dense, at several octaves. A point's scale is half the side of its patch."""

    size: VocabularySize = 150
    octaves: Annotated[int, Meta(ge=1, le=4)] = 3
    rings: Annotated[int, Meta(ge=1, le=4)] = 2
    """The thesis's k."""

    def grids(self, picture: Picture) -> list[Grid]:
        dense = (Gradients(octave=octave).grid(picture) for octave in range(self.octaves))
        return [
            Grid(grid.descriptors[::skip, ::skip], grid.step * skip)
            for grid, skip in zip(dense, (1, 2, 2, 2), strict=False)
        ]

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        superpixels, regions, n_regions = members.intersections
        counts, whole = (
            np.zeros((self.rings, n_regions, self.size), np.float32),
            np.zeros((1, self.size), np.float32),
        )
        for octave, grid in enumerate(self.grids(picture)):
            words, scale = quantise(grid, vocabulary)[1], 8 * 2**octave
            points = np.column_stack(
                [
                    *(
                        axis.ravel()
                        for axis in np.meshgrid(*grid_points(grid, superpixels), indexing="ij")
                    ),
                    words,
                ]
            )
            _count_near(
                points,
                _rings(scale, self.rings, stride=scale // 4),
                superpixels.labels,
                regions,
                counts,
            )
            whole += np.bincount(words, minlength=self.size)
        weights = [
            self.weight * 0.5 ** (ring / 2) for ring in range(self.rings)
        ]  # halved for each ring, then rooted
        nothing = [np.zeros_like(whole)] * (self.rings - 1)  # no point lies outside the whole image
        return Pooled(list(counts), [whole, *nothing], weights, None)


def _rings(scale: int, n_rings: int, stride: int) -> Labels:
    """Return the offsets to look at around a point, nearest first, each with its ring."""
    reach = n_rings * scale // stride
    down, along = stride * (np.indices((2 * reach + 1,) * 2).reshape(2, -1) - reach)
    rings = np.maximum(np.ceil(np.hypot(down, along) / scale) - 1, 0)
    table = np.column_stack([down, along, rings]).astype(np.int32)
    return table[np.argsort(rings, kind="stable")[: np.count_nonzero(rings < n_rings)]]


@kernel
def _count_near(
    points: np.ndarray, offsets: Labels, superpixels: Labels, regions: Labels, counts: Floats
) -> None:
    """Count each point (y, x, word) once for each region, in the nearest ring that touches it (equation 5.1)."""
    superpixel_seen_by, region_seen_by = np.full(regions.shape[1], -1), np.full(counts.shape[1], -1)
    for i in range(len(points)):
        for o in range(len(offsets)):
            y, x = points[i, 0] + offsets[o, 0], points[i, 1] + offsets[o, 1]
            if (
                0 <= y < superpixels.shape[0]
                and 0 <= x < superpixels.shape[1]
                and superpixel_seen_by[superpixels[y, x]] != i
            ):
                superpixel_seen_by[superpixels[y, x]] = i
                for partition in range(len(regions)):
                    region = regions[partition, superpixels[y, x]]
                    if region_seen_by[region] != i:
                        region_seen_by[region] = i
                        counts[offsets[o, 2], region, points[i, 2]] += 1
