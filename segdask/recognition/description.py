"""From a picture to its regions and their rows: the part of a recogniser that needs no labels."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta

from segdask.core.filters import blur, gradient_magnitude
from segdask.core.graphs import region_graph
from segdask.core.limits import MAX_PIXELS
from segdask.core.picture import Picture
from segdask.core.settings import Settings
from segdask.core.stopwatch import timed
from segdask.core.types import Floats, Intersections, RegionGraph, RegionTable, Vocabulary
from segdask.features import AnyWords, Colours, Gradients, Surfaces, Textons
from segdask.features.regions import describe_regions
from segdask.segmentation import AnySegmenter, Hierarchy
from segdask.segmentation.intersections import intersect


class Described(NamedTuple):
    intersections: Intersections
    graph: RegionGraph  # of the cells
    table: RegionTable


class Description(Settings, frozen=True):
    max_pixels: Annotated[int, Meta(ge=64, le=MAX_PIXELS)] = 200_000  # larger images are shrunk to this first
    segmenters: Annotated[tuple[AnySegmenter, ...], Meta(min_length=1)] = (Hierarchy(),)
    words: Annotated[tuple[AnyWords, ...], Meta(min_length=1)] = (
        Colours(),
        Textons(),
        Surfaces(),
        Gradients(),
        Gradients(octave=1, size=16),
    )

    def sample(self, picture: Picture, count: int, seed: int) -> list[Floats]:
        """Return `count` random local descriptors for each kind of word."""
        rng = picture.random(seed)
        grids = (kind.grid(picture).descriptors for kind in self.words)
        return [grid[rng.integers(len(grid), size=count), rng.integers(grid.shape[1], size=count)] for grid in grids]

    def __call__(self, picture: Picture, vocabularies: Sequence[Vocabulary]) -> Described:
        with timed("segment"):
            intersections = intersect([p for segmenter in self.segmenters for p in segmenter.partitions(picture)])
            graph = region_graph(intersections.cells, gradient_magnitude(blur(picture.lab(), 1.0)))
        with timed("describe"):
            return Described(
                intersections, graph, describe_regions(picture, intersections, graph, self.words, vocabularies)
            )
