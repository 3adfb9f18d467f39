"""From a picture to its regions and their features: the part of a method that needs no labels."""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace

from segdask.core.errors import SegdaskError
from segdask.core.imaging.filters import blur, gradient_magnitude
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape, fit_within, shrink
from segdask.core.limits import MAX_PIXELS
from segdask.core.numerics.graphs import region_graph, sum_rows
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Settings
from segdask.core.types import (
    Bytes,
    Floats,
    Intersections,
    Labels,
    Partition,
    RegionGraph,
    Vocabulary,
)
from segdask.features import (
    AnyDescriptor,
    Backbone,
    Colours,
    Gradients,
    Palette,
    Planes,
    Surfaces,
    Textons,
)
from segdask.features.colours import count_colours
from segdask.features.geometry import centroids, describe_geometry, sum_positions
from segdask.features.network.backbone import DINOV2, MOBILENET, SMALL_NETWORKS
from segdask.features.network.checkpoint import HubError
from segdask.features.pooling import Membership
from segdask.features.region_table import Table, describe_regions
from segdask.features.words import Words
from segdask.segmentation import AnySegmenter, Hierarchy
from segdask.segmentation.intersections import intersect

# The blur, in pixels, before the gradient that gives a border its strength. Chosen by hand.
_EDGE_SIGMA = 1.0

_DEFAULT_DESCRIPTORS = (Colours(), Textons(), Surfaces(), Gradients(), Gradients(octave=1, size=16))


class Layout(NamedTuple):
    """What the steps after the classifier know of an image's superpixels. It holds no pixels."""

    graph: RegionGraph
    regions: Labels  # (partitions, superpixels) the region that each superpixel lies in
    # (superpixels, 3): the area in pixels, then the area times the centroid's y and x, in a frame
    # of 1 × 1. In that form, a region's row is the sum of its superpixels' rows.
    places: Floats
    colours: np.ndarray  # (superpixels, bins) counts of the image's own coarse colours
    colour_bins: Labels  # (bins,) which colours those are
    # (descriptors, 2): the first column of each one's histogram in a region's row, and the column
    # after its last. A descriptor that has no histogram gives the columns of its values.
    histograms: np.ndarray

    @property
    def areas(self) -> Floats:
        """Each superpixel's area, in pixels."""
        return self.places[:, 0]

    @property
    def shares(self) -> Floats:
        """Each superpixel's share of the frame."""
        return self.areas / self.areas.sum()

    def sum_over_regions(self, table: Floats) -> Floats:
        """Return, for each region, the sum of its superpixels' rows."""
        n_regions = self.regions.max() + 1
        superpixels = np.tile(np.arange(len(table), dtype=np.int32), len(self.regions))
        sums = sum_rows(np.ascontiguousarray(table), superpixels, self.regions.ravel(), n_regions)
        # A region that is in several partitions has been summed once for each.
        occurs = [np.bincount(partition, minlength=n_regions) > 0 for partition in self.regions]
        return sums / np.array(occurs, np.float32).sum(0)[:, None]


class RegionFeatures(NamedTuple):
    """What a `FeatureExtractor` makes of a picture."""

    superpixels: Partition  # the pixels that share a region in every partition
    layout: Layout
    table: Table  # a row for each region


class FeatureExtractor(Settings, frozen=True):
    max_pixels: Annotated[int, Meta(ge=64, le=MAX_PIXELS)] = 200_000
    """Larger images are first shrunk to this many pixels."""
    segmenters: Annotated[tuple[AnySegmenter, ...], Meta(min_length=1)] = (Hierarchy(),)
    """Each of these cuts the image into regions, once or at several levels."""
    descriptors: Annotated[tuple[AnyDescriptor, ...], Meta(min_length=1)] = field(
        default=_DEFAULT_DESCRIPTORS, name="words"
    )
    """Each of these descriptors adds features to every region."""
    geometry: Literal["full", "centroid"] = "full"
    """Whether a region's features hold its shape and its place, or only its centroid."""
    follow_edges: bool = False
    """Whether the labels of a shrunk image follow its own edges as they are enlarged."""

    def __post_init__(self) -> None:
        if sum(isinstance(kind, Palette) for kind in self.descriptors) > 1:
            raise ValueError("there can be only one palette")

    @property
    def backbones(self) -> list[Backbone]:
        """The descriptors that run a network."""
        return [kind for kind in self.descriptors if isinstance(kind, Backbone)]

    @property
    def transformer(self) -> Backbone | None:
        """The first network that is too large for a model file, and is worth a GPU."""
        return next((kind for kind in self.backbones if not kind.is_carried), None)

    @property
    def uses_scans(self) -> bool:
        return any(isinstance(kind, Planes) for kind in self.descriptors)

    @property
    def learned(self) -> list[Words]:
        """The descriptors that need a vocabulary."""
        return [kind for kind in self.descriptors if isinstance(kind, Words)]

    def pinned(self, like: "FeatureExtractor | None" = None) -> "FeatureExtractor":
        """Return it with the hash of each outside file filled in, from `like` or from the file."""
        counterparts = chain(like.descriptors if like else (), repeat(None))
        pinned = []
        unreachable = {}
        for number, (kind, other) in enumerate(zip(self.descriptors, counterparts, strict=False)):
            try:
                pinned.append(kind.pinned(other))
            except HubError as error:
                unreachable[f"--set description.words.{number}.model=FOLDER"] = str(error)
        if unreachable:
            remedies = (
                "Either copy each network's folder from the hub to this machine, and give "
                f"{' '.join(unreachable)}; or give --config classic, which needs no network."
            )
            raise SegdaskError("\n".join([*unreachable.values(), remedies]))
        return replace(self, descriptors=tuple(pinned))

    def without_small_networks(self) -> "FeatureExtractor":
        """Return it for a method that describes no region by them, and enlarges in its own way."""
        small = [kind for kind in self.backbones if kind.carry or kind.model in SMALL_NETWORKS]
        kept = tuple(kind for kind in self.descriptors if kind not in small)
        return replace(self, descriptors=kept or (Palette(),), follow_edges=False)

    def without_incidentals(self) -> "FeatureExtractor":
        """Return it without the settings that cannot affect a feature, such as a file's place."""
        return replace(
            self, descriptors=tuple(kind.without_incidentals() for kind in self.descriptors)
        )

    def picture(self, read: Callable[[int], tuple[Bytes, Shape]]) -> tuple[Picture, Shape]:
        """Return an image to label, at the working size, and its own size.

        `read` returns the image shrunk to some number of pixels, and its size before that.
        """
        if not self.follow_edges:
            pixels, shape = read(self.max_pixels)
            return Picture(pixels), shape
        original, shape = read(MAX_PIXELS)
        with timed("decode"):
            pixels = shrink(original, fit_within(shape, self.max_pixels))
        return Picture(pixels, original), shape

    def sample(self, picture: Picture, count: int, seed: int) -> list[Floats]:
        """Return `count` random local descriptors for each vocabulary that is to be learned."""
        rng = picture.random(seed)
        samples = []
        for kind in self.learned:
            grids = [grid.descriptors for grid in kind.grids(picture)]
            tables = [grid.reshape(-1, grid.shape[2]) for grid in grids]
            # A single grid is not copied.
            descriptors = np.concatenate(tables) if len(tables) > 1 else tables[0]
            samples.append(descriptors[rng.integers(len(descriptors), size=count)])
        return samples

    def partitions(self, picture: Picture) -> list[Partition]:
        """Return the partitions that all the segmenters give."""
        partitions: list[Partition] = []
        for segmenter in self.segmenters:
            partitions += segmenter.partitions(picture)
        return partitions

    def intersections(self, picture: Picture) -> Intersections:
        """Return the intersections of all the partitions."""
        if len(self.segmenters) == 1:
            return self.segmenters[0].intersections(picture)
        return intersect(self.partitions(picture))

    def __call__(self, picture: Picture, vocabularies: Sequence[Vocabulary]) -> RegionFeatures:
        for backbone in self.backbones:
            # The picture keeps them. Made inside a timed block, they would be counted twice.
            backbone.features(picture)
        with timed("segment"):
            intersections = self.intersections(picture)
            superpixels = intersections.superpixels
            graph = region_graph(superpixels, gradient_magnitude(blur(picture.lab(), _EDGE_SIGMA)))
        with timed("describe"):
            members = Membership(intersections, graph.pairs)
            positions = sum_positions(*superpixels)
            describe_shapes = describe_geometry if self.geometry == "full" else centroids
            geometry = describe_shapes(members.inside(positions))
            table, histograms = describe_regions(
                picture, members, self.descriptors, vocabularies, geometry
            )
            places = positions[:, :3] * np.float32(superpixels.labels.size)
            colours = count_colours(picture, superpixels)
            layout = Layout(graph, intersections.regions, places, *colours, histograms)
            return RegionFeatures(superpixels, layout, table)


# The class's own defaults are those of the config `classic`, and fill in what an older model file
# lacks. These were cross-validated on the training images of PASCAL VOC and MSRC-21.
DEFAULT_EXTRACTOR = FeatureExtractor(
    segmenters=(Hierarchy(sigma=1.0, levels=(400, 60)),),
    descriptors=(
        Backbone(model=DINOV2, carry=True, side=182, depths=(0.75, 1.0), context=0.3),
        Backbone(model=MOBILENET, side=0, strides=(8, 16), weight=2.0),
        Palette(size=64, weight=1.5, surround=1.0),
    ),
    follow_edges=True,
)
