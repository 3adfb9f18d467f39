"""A row for each region: its features, those around it, and its geometry (thesis, section 7.3)."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.picture import Picture
from segdask.core.types import Floats, RegionTable, Vocabulary
from segdask.features.descriptor import Descriptor, pool_map
from segdask.features.pooling import FeatureMap, Membership, write_roots
from segdask.features.words import Words


class _Block(NamedTuple):
    """Some adjacent columns of the table, before they are scaled."""

    values: Floats | FeatureMap  # (regions, width)
    weight: float
    counted: bool  # as in `Pooled`

    @property
    def width(self) -> int:
        return self.values.shape[1]


class LazyTable:
    """A `RegionTable` that pools its maps of features only if its rows are asked for.

    A linear classifier never asks: it needs only `times`.
    """

    def __init__(self, blocks: list[_Block], members: Membership, context: Floats) -> None:
        self.blocks = blocks
        self.members = members
        self.context = context
        self.n_rows = members.intersections.n_regions

    @cached_property
    def rows(self) -> Floats:
        return _side_by_side(self.blocks, self.n_rows, self.members)

    def times(self, weights: Floats) -> Floats:
        """Return each row's product with each row of the weights.

        Pooling is linear, so a map is multiplied first: it has far fewer points than there are
        regions.
        """
        boundaries = np.cumsum([block.width for block in self.blocks[:-1]])
        plain_blocks = []
        plain_weights = []
        maps = []
        for block, own in zip(self.blocks, np.split(weights, boundaries, axis=1), strict=True):
            if isinstance(block.values, FeatureMap):
                scaled = np.float32(block.weight) * own.T
                maps.append(np.tensordot(block.values.features, scaled, 1))
            else:
                plain_blocks.append(block)
                plain_weights.append(own)
        plain_rows = _side_by_side(plain_blocks, self.n_rows, self.members)
        products = plain_rows @ np.hstack(plain_weights).T
        for multiplied in maps:
            products += pool_map(multiplied, self.members)
        return products


Table = RegionTable | LazyTable


def describe_regions(
    picture: Picture,
    members: Membership,
    descriptors: Sequence[Descriptor],
    vocabularies: Sequence[Vocabulary],
    geometry: Floats,
) -> tuple[Table, np.ndarray]:
    """Describe the regions of every partition.

    Also return, for each descriptor, the columns at which its counts or values start and stop.
    """
    region_blocks: list[_Block] = []
    surround_blocks = []
    image_blocks = []
    spans = []
    for descriptor, vocabulary in zip(descriptors, vocabularies, strict=True):
        pooled = descriptor.pool(picture, vocabulary, members)
        start = sum(block.width for block in region_blocks)
        width = descriptor.size if isinstance(descriptor, Words) else pooled.regions[0].shape[1]
        spans.append((start, start + width * len(pooled.regions)))
        for values, weight in zip(pooled.regions, pooled.weights, strict=True):
            region_blocks.append(_Block(values, weight, pooled.counted))
        for values, weight in zip(pooled.image, pooled.weights, strict=False):
            image_blocks.append(_Block(values, weight * descriptor.context, pooled.counted))
        if isinstance(descriptor, Words) and pooled.surround is not None:
            surround_blocks.append(_Block(pooled.surround, descriptor.surround, counted=True))

    blocks = [*region_blocks, *surround_blocks, _Block(geometry, 1, counted=False)]
    context = _side_by_side(image_blocks, 1, members)[0]
    table = LazyTable(blocks, members, context)
    if any(isinstance(block.values, FeatureMap) for block in blocks):
        return table, np.array(spans)
    return RegionTable(table.rows, context), np.array(spans)


def _side_by_side(blocks: list[_Block], n_rows: int, members: Membership) -> Floats:
    """Return the blocks as one table, with maps pooled and each block scaled."""
    table = np.empty((n_rows, sum(block.width for block in blocks)), np.float32)
    start = 0
    for block in blocks:
        values = block.values
        if isinstance(values, FeatureMap):
            values = pool_map(values.features, members)
        if block.counted:
            write_roots(values, float(block.weight), table, start)
        else:
            np.multiply(values, np.float32(block.weight), out=table[:, start : start + block.width])
        start += block.width
    return table
