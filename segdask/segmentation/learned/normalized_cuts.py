"""Normalized cuts on a learned boundary map (Shi and Malik, 2000; thesis, section 2.4).

The graph's nodes are a few hundred superpixels, which makes the eigenproblem small.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.numerics.graphs import sum_planes
from segdask.core.settings import Positive
from segdask.core.types import Doubles, Floats, Partition, RegionGraph
from segdask.segmentation.learned.boundary_network import detect
from segdask.segmentation.learned.boundary_segmenter import BoundarySegmenter, find_superpixels
from segdask.segmentation.steps.agglomeration import (
    CAREFUL_PACE,
    agglomerate,
    cut,
    mean_distances,
    ward_weights,
)

# These were chosen by hand.
_MIN_SUPERPIXELS = 300
_SUPERPIXELS_PER_REGION = 3
_SAMPLES_ON_A_LINE = 48


class NormalizedCuts(BoundarySegmenter, tag="normalized_cuts", frozen=True):
    """Spectral clustering of superpixels, with affinities from intervening contours."""

    n_regions: Annotated[int, Meta(ge=1, le=500)] = 21
    """The image is cut into this many regions."""
    radius: Positive = 0.15
    """Superpixels have an affinity within this distance, as a share of the image's diagonal."""
    contrast: Positive = 0.1
    """A boundary of this probability between two superpixels divides their affinity by e."""

    def __call__(self, picture: Picture) -> Partition:
        n_superpixels = max(_MIN_SUPERPIXELS, _SUPERPIXELS_PER_REGION * self.n_regions)
        superpixels, graph, _ = picture.derive(find_superpixels, n_superpixels)
        degrees, vectors = picture.derive(_spectrum, n_superpixels, self.radius, self.contrast)
        # The cut is the K-means of these points, weighted by degree (Bach and Jordan, 2004).
        # Ward's merging of neighbours lowers the same sum, and keeps the regions connected.
        points = vectors[:, : self.n_regions]
        sums = np.column_stack([degrees, degrees[:, None] * points]).astype(np.float32)
        tree = agglomerate(superpixels, graph, sums, _ward_cost, CAREFUL_PACE)
        return cut(tree, self.n_regions)


def relaxed_cut(affinities: Doubles) -> tuple[Doubles, Doubles]:
    """Return the degrees, and the solutions of (D − W) y = λ D y (equation 2.1).

    The solutions are columns, the one with the smallest λ first.
    """
    degrees = affinities.sum(1)
    scales = degrees[:, None] ** -0.5
    vectors = np.linalg.eigh(scales * affinities * scales.T).eigenvectors
    return degrees, scales * vectors[:, ::-1]


def _spectrum(
    picture: Picture, n_superpixels: int, radius: float, contrast: float
) -> tuple[Doubles, Doubles]:
    """Return the relaxed cut of the superpixels. It serves any number of regions."""
    superpixels, graph, _ = picture.derive(find_superpixels, n_superpixels)
    sums = sum_planes(np.indices(picture.shape, np.float32), *superpixels)
    areas = sums[:, 0].astype(np.float64)
    centres = sums[:, 1:] / sums[:, :1]

    # Fill the upper triangle with the boundary between each two superpixels that are near.
    distances = np.linalg.norm(centres[:, None] - centres, axis=2)
    first, second = np.nonzero(np.triu(distances < radius * np.hypot(*picture.shape), 1))
    probability = picture.derive(detect).probability
    boundaries = np.full(distances.shape, np.inf)
    boundaries[first, second] = _intervening_contours(probability, centres[first], centres[second])
    boundaries[graph.pairs[:, 0], graph.pairs[:, 1]] = graph.strength / graph.length

    upper = np.exp(-boundaries / contrast)
    affinities = upper + upper.T + np.eye(len(areas))
    # A superpixel stands for all its pixels.
    return relaxed_cut(affinities * np.outer(areas, areas) / areas.sum())


def _intervening_contours(probability: Floats, starts: Floats, ends: Floats) -> Floats:
    """Return the strongest boundary on the line from each start, (n, 2), to its end."""
    fractions = np.linspace(0, 1, _SAMPLES_ON_A_LINE, dtype=np.float32)[:, None]
    ys = starts[:, 0] + fractions * (ends[:, 0] - starts[:, 0])
    xs = starts[:, 1] + fractions * (ends[:, 1] - starts[:, 1])
    return probability[(ys + 0.5).astype(np.int32), (xs + 0.5).astype(np.int32)].max(0)


def _ward_cost(graph: RegionGraph, sums: Floats) -> Floats:
    return ward_weights(graph, sums) * np.square(mean_distances(graph.pairs, sums))
