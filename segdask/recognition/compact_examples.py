"""An example whose features come from maps, in the form in which it is stored.

A network's maps are far smaller than the regions' rows that are pooled from them, so the maps are
kept, and pooled again each time that the example is read.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.imaging.resampling import stretch
from segdask.core.numerics.graphs import sum_areas
from segdask.core.types import Floats, Intersections, Labels, Partition, Vocabulary
from segdask.features import Palette
from segdask.features.colours import ColourCounts
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import FeatureMap, Membership
from segdask.features.region_table import Block, LazyTable, blocks_of
from segdask.recognition.examples import MAX_CODE, Example, quantise
from segdask.recognition.feature_extraction import Layout, RegionFeatures

# Values are rounded to steps of this share of their block's root mean square. That leaves about
# four bits each after compression. Chosen by hand.
_STEP = 0.3
# A map with more points than this for each region is stored pooled. Chosen by hand.
_MOST_POINTS_PER_REGION = 8
# The superpixels are kept only to pool maps that are coarser than this anyway. Chosen by hand.
_THINNING_STEPS = (4, 3, 2)


class CodedBlock(NamedTuple):
    """Its values are its codes times its step."""

    codes: NDArray[np.int8]  # (regions, width), or a map's (rows, columns, width)
    step: float


class CompactExample(NamedTuple):
    rest: Example  # with no rows
    blocks: list[CodedBlock | None]  # a palette's are left out, as they depend on its vocabulary
    # The superpixels' map, thinned, as runs along the rows: each one's superpixel, and its length.
    run_labels: np.ndarray
    run_lengths: np.ndarray
    width: int


def compact(example: Example, features: RegionFeatures) -> CompactExample:
    """Join an example that has no rows to the blocks of its features."""
    table = features.table
    assert isinstance(table, LazyTable)
    blocks = [None if block.from_palette else _encode(block, table) for block in table.blocks]
    labels = _thinned(features.superpixels)
    firsts = np.flatnonzero(np.diff(labels.ravel(), prepend=-1))
    run_labels = _narrowest(labels.ravel()[firsts])
    run_lengths = _narrowest(np.diff(firsts, append=labels.size))
    return CompactExample(example, blocks, run_labels, run_lengths, labels.shape[1])


def expand(
    descriptors: Sequence[Descriptor], vocabularies: Sequence[Vocabulary], fields: list[Any]
) -> Example:
    """Return the example, with its rows, from the lists that a compact one is stored as."""
    rest, coded_blocks, run_labels, run_lengths, width = fields
    example = Example.from_lists(rest)
    layout = example.layout
    labels = np.repeat(run_labels.astype(np.int32), run_lengths).reshape(-1, width)
    superpixels = Partition(labels, len(layout.places))
    intersections = Intersections(superpixels, layout.regions, int(layout.regions.max()) + 1)
    members = Membership(intersections, layout.graph.pairs)
    of_palette = iter(_palette_blocks(descriptors, vocabularies, layout, members))
    blocks = [_decode(*coded) if coded else next(of_palette) for coded in coded_blocks]
    codes, scales = quantise(LazyTable(blocks, members, example.context).rows)
    return example._replace(codes=codes, scales=scales)


def _encode(block: Block, table: LazyTable) -> CodedBlock:
    most_points = _MOST_POINTS_PER_REGION * table.members.intersections.n_regions
    if isinstance(block.values, FeatureMap) and block.values.features[..., 0].size <= most_points:
        values = block.values.features * np.float32(block.weight)
    else:
        values = table.side_by_side([block])
    typical = float(np.sqrt(np.square(values).mean()))
    step = max(_STEP * typical, float(abs(values).max()) / MAX_CODE, 1e-30)
    return CodedBlock(np.rint(values / np.float32(step)).astype(np.int8), step)


def _decode(codes: NDArray[np.int8], step: float) -> Block:
    values: Floats = codes.astype(np.float32)
    return Block(FeatureMap(values) if values.ndim == 3 else values, step, counted=False)


def _palette_blocks(
    descriptors: Sequence[Descriptor],
    vocabularies: Sequence[Vocabulary],
    layout: Layout,
    members: Membership,
) -> list[Block]:
    for kind, vocabulary in zip(descriptors, vocabularies, strict=True):
        if isinstance(kind, Palette):
            colours = ColourCounts(layout.colours, layout.colour_bins)
            return blocks_of(kind, kind.pool_colours(colours, vocabulary, members))
    return []


def _thinned(superpixels: Partition) -> Labels:
    """Return the map with as few of its rows and columns as still show every superpixel."""
    height, width = superpixels.labels.shape
    for step in _THINNING_STEPS:
        thinned = stretch(superpixels.labels, (math.ceil(height / step), math.ceil(width / step)))
        if sum_areas(thinned, superpixels.n_regions).all():
            return thinned
    return superpixels.labels


def _narrowest(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max()))
