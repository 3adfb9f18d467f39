"""From a picture to its regions and their rows: the part of a recogniser that needs no labels."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace

from segdask.core.filters import blur, gradient_magnitude
from segdask.core.graphs import region_graph, sum_rows
from segdask.core.limits import MAX_PIXELS
from segdask.core.picture import Picture
from segdask.core.settings import Settings
from segdask.core.stopwatch import timed
from segdask.core.types import Floats, Labels, Partition, RegionGraph, Vocabulary
from segdask.features import AnyDescriptor, Backbone, Colours, Gradients, Planes, Surfaces, Textons
from segdask.features.colours import count_colours
from segdask.features.geometry import centroids, describe_geometry, sum_positions
from segdask.features.pooling import Membership
from segdask.features.region_table import Table, describe_regions
from segdask.features.words import Words
from segdask.segmentation import AnySegmenter, Hierarchy
from segdask.segmentation.intersections import intersect


class Layout(NamedTuple):
    """What the steps after the classifier know of an image's superpixels. It is small, and holds no pixels."""

    graph: RegionGraph
    regions: Labels  # (partitions, superpixels)
    places: Floats  # (superpixels, 3) the area in pixels, then that times the centroid's y and x in a frame of 1 × 1
    colours: np.ndarray  # (superpixels, bins) counts of the image's own coarse colours
    histograms: (
        np.ndarray
    )  # (descriptors, 2) the columns of each one's counts, or else its values, in a region's row

    @property
    def shares(self) -> Floats:
        """Each superpixel's share of the frame."""
        return self.places[:, 0] / self.places[:, 0].sum()

    def sum(self, table: Floats) -> Floats:
        """Return the sum of the superpixels' rows over each region."""
        n_regions, superpixels = (
            self.regions.max() + 1,
            np.tile(np.arange(len(table), dtype=np.int32), len(self.regions)),
        )
        repeats = np.array(
            [np.bincount(row, minlength=n_regions) > 0 for row in self.regions], np.float32
        ).sum(0)
        return (
            sum_rows(np.ascontiguousarray(table), superpixels, self.regions.ravel(), n_regions)
            / repeats[:, None]
        )


class RegionFeatures(NamedTuple):
    superpixels: Partition
    layout: Layout
    table: Table


class FeatureExtractor(Settings, frozen=True):
    max_pixels: Annotated[int, Meta(ge=64, le=MAX_PIXELS)] = 200_000
    """Larger images are shrunk to this first."""
    segmenters: Annotated[tuple[AnySegmenter, ...], Meta(min_length=1)] = (Hierarchy(),)
    descriptors: Annotated[tuple[AnyDescriptor, ...], Meta(min_length=1)] = field(
        name="words",
        default=(
            Colours(),
            Textons(),
            Surfaces(),
            Gradients(),
            Gradients(octave=1, size=16),
        ),
    )

    geometry: Literal["full", "centroid"] = "full"

    @property
    def backbone(self) -> Backbone | None:
        return next((kind for kind in self.descriptors if isinstance(kind, Backbone)), None)

    @property
    def uses_scans(self) -> bool:
        return any(isinstance(kind, Planes) for kind in self.descriptors)

    @property
    def learned(self) -> list[Words]:
        """The descriptors that need a vocabulary."""
        return [kind for kind in self.descriptors if isinstance(kind, Words)]

    def pinned(self, like: "FeatureExtractor | None" = None) -> "FeatureExtractor":
        """Return the settings with the identity of each outside file filled in, from the file or from `like`."""
        others = chain(like.descriptors if like else (), repeat(None))
        return replace(
            self,
            descriptors=tuple(
                kind.pinned(other) for kind, other in zip(self.descriptors, others, strict=False)
            ),
        )

    def suited(self, thickness: Callable[[], float]) -> "FeatureExtractor":
        return replace(self, descriptors=tuple(kind.suited(thickness) for kind in self.descriptors))

    def essence(self) -> "FeatureExtractor":
        return replace(self, descriptors=tuple(kind.essence() for kind in self.descriptors))

    def sample(self, picture: Picture, count: int, seed: int) -> list[Floats]:
        """Return `count` random local descriptors for each kind of word."""
        rng = picture.random(seed)
        samples = []
        for kind in self.learned:
            points = [
                grid.descriptors.reshape(-1, grid.descriptors.shape[2])
                for grid in kind.grids(picture)
            ]
            every = np.concatenate(points) if len(points) > 1 else points[0]
            samples.append(every[rng.integers(len(every), size=count)])
        return samples

    def __call__(self, picture: Picture, vocabularies: Sequence[Vocabulary]) -> RegionFeatures:
        if self.backbone:
            self.backbone.tokens(picture)  # now, so that its time is not counted twice
        with timed("segment"):
            intersections = intersect(
                [p for segmenter in self.segmenters for p in segmenter.partitions(picture)]
            )
            graph = region_graph(
                intersections.superpixels, gradient_magnitude(blur(picture.lab(), 1.0))
            )
        with timed("describe"):
            superpixels, members = intersections.superpixels, Membership(intersections, graph.pairs)
            positions = sum_positions(*superpixels)
            geometry = (describe_geometry if self.geometry == "full" else centroids)(
                members.inside(positions)
            )
            table, histograms = describe_regions(
                picture, members, self.descriptors, vocabularies, geometry
            )
            places = positions[:, :3] * np.float32(superpixels.labels.size)
            return RegionFeatures(
                superpixels,
                Layout(
                    graph,
                    intersections.regions,
                    places,
                    count_colours(picture, superpixels),
                    histograms,
                ),
                table,
            )
