"""Normalized cuts on a learned boundary map (Shi and Malik, 2000; thesis, section 2.4).

The graph's nodes are a few hundred small regions that respect the map, which makes the eigenproblem small.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.graphs import sum_planes
from segdask.core.picture import Picture
from segdask.core.settings import Count, Positive
from segdask.core.types import Doubles, Floats, Partition, RegionGraph
from segdask.segmentation.agglomeration import agglomerate, cut, joint_sizes, mean_distances
from segdask.segmentation.boundary_network import detect
from segdask.segmentation.contours import find_superpixels
from segdask.segmentation.segmenter import Segmenter

_N_SUPERPIXELS, _SAMPLES_ON_A_LINE = 300, 48


class NormalizedCuts(Segmenter, tag="normalized_cuts", frozen=True):
    n_regions: Annotated[int, Meta(ge=1, le=500)] = 21
    radius: Positive = 0.15
    """Of affinities, as a share of the image's diagonal."""
    contrast: Positive = 0.1
    """A boundary of this probability between two superpixels divides their affinity by e."""
    max_pixels: Count = 250_000

    def __call__(self, picture: Picture) -> Partition:
        superpixels, graph, _ = picture.derive(
            find_superpixels, max(_N_SUPERPIXELS, 3 * self.n_regions)
        )
        degrees, vectors = picture.derive(
            _spectrum, max(_N_SUPERPIXELS, 3 * self.n_regions), self.radius, self.contrast
        )
        # The cut is the K-means of these points, weighted by degree (Bach and Jordan, 2004). Ward's merging of
        # neighbours lowers the same sum, and keeps the regions connected.
        sums = np.column_stack([degrees, degrees[:, None] * vectors[:, : self.n_regions]]).astype(
            np.float32
        )
        return cut(agglomerate(superpixels, graph, sums, _ward, pace=0.015), self.n_regions)


def _spectrum(
    picture: Picture, n_superpixels: int, radius: float, contrast: float
) -> tuple[Doubles, Doubles]:
    superpixels, graph, _ = picture.derive(find_superpixels, n_superpixels)
    sums = sum_planes(np.indices(picture.shape, np.float32), *superpixels)
    areas, centres = sums[:, 0].astype(np.float64), sums[:, 1:] / sums[:, :1]
    near = np.linalg.norm(centres[:, None] - centres, axis=2) < radius * np.hypot(*picture.shape)
    first, second = np.nonzero(np.triu(near, 1))
    # The intervening contour: the strongest boundary on the line between two superpixels.
    along = np.linspace(0, 1, _SAMPLES_ON_A_LINE, dtype=np.float32)[:, None]
    ys, xs = (
        (axis[first] + along * (axis[second] - axis[first]) + 0.5).astype(np.int32)
        for axis in centres.T
    )
    between = np.full((len(areas),) * 2, np.inf)
    between[first, second] = picture.derive(detect).probability[ys, xs].max(0)
    between[*graph.pairs.T] = graph.strength / graph.length
    affinities = np.exp(-between / contrast)
    return relax(
        (affinities + affinities.T + np.eye(len(areas))) * np.outer(areas, areas) / areas.sum()
    )


def relax(affinities: Doubles) -> tuple[Doubles, Doubles]:
    """Return the degrees, and the solutions of (D − W) y = λ D y as columns, smallest λ first (equation 2.1)."""
    degrees = affinities.sum(1)
    scales = degrees[:, None] ** -0.5
    return degrees, scales * np.linalg.eigh(scales * affinities * scales.T)[1][:, ::-1]


def _ward(graph: RegionGraph, sums: Floats) -> Floats:
    return joint_sizes(graph, sums) * np.square(mean_distances(graph.pairs, sums))
