"""A row for each region: its features, those around it, and its geometry (thesis, section 7.3)."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segdask.core.imaging.picture import Picture
from segdask.core.types import Floats, RegionTable, Vocabulary
from segdask.features.colours import Palette
from segdask.features.descriptor import Descriptor
from segdask.features.map_pooling import MapPooler
from segdask.features.pooling import FeatureMap, Membership, Pooled, write_roots
from segdask.features.words import Words


class Block(NamedTuple):
    """Some adjacent columns of the table, before they are scaled."""

    values: Floats | FeatureMap  # (regions, width)
    weight: float
    counted: bool  # as in `Pooled`
    from_palette: bool = False

    @property
    def width(self) -> int:
        return self.values.shape[1]


class LazyTable:
    """A `RegionTable` that pools its maps of features only if its rows are asked for.

    A classifier whose first step is linear never asks: it needs only `times`.
    """

    def __init__(self, blocks: list[Block], members: Membership, context: Floats) -> None:
        self.blocks = blocks
        self.members = members
        self.context = context

    @cached_property
    def rows(self) -> Floats:
        return self.side_by_side(self.blocks)

    @cached_property
    def _pool(self) -> MapPooler:
        return MapPooler(self.members)

    def side_by_side(self, blocks: Sequence[Block]) -> Floats:
        """Return some blocks as one table, with maps pooled and each block scaled."""
        pooled = []
        for block in blocks:
            if isinstance(block.values, FeatureMap):
                block = block._replace(values=self._pool(block.values.features))
            pooled.append(block)
        return _side_by_side(pooled, self.members.intersections.n_regions)

    def times(self, weights: Floats) -> Floats:
        """Return each row's product with each row of the weights.

        Pooling is linear, so a map is multiplied first: its product has far fewer channels.
        """
        boundaries = np.cumsum([block.width for block in self.blocks[:-1]])
        plain_blocks = []
        plain_weights = []
        maps = []
        for block, own in zip(self.blocks, np.split(weights, boundaries, axis=1), strict=True):
            if isinstance(block.values, FeatureMap):
                n_rows, n_columns, depth = block.values.features.shape
                product = block.values.features.reshape(-1, depth) @ own.T
                product *= np.float32(block.weight)
                maps.append(product.reshape(n_rows, n_columns, -1))
            else:
                plain_blocks.append(block)
                plain_weights.append(own)
        products = self.side_by_side(plain_blocks) @ np.hstack(plain_weights).T
        if maps:
            products += self._pool(*maps)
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
    region_blocks: list[Block] = []
    surround_blocks = []
    image_blocks = []
    spans = []
    for descriptor, vocabulary in zip(descriptors, vocabularies, strict=True):
        pooled = descriptor.pool(picture, vocabulary, members)
        start = sum(block.width for block in region_blocks)
        own = blocks_of(descriptor, pooled)
        widths = [descriptor.size if isinstance(descriptor, Words) else one.width for one in own]
        spans.append((start, start + sum(widths)))
        region_blocks += own
        for values, weight in zip(pooled.image, pooled.weights, strict=False):
            image_blocks.append(Block(values, weight * descriptor.context, pooled.counted))
        if isinstance(descriptor, Words) and pooled.surround is not None:
            surround_blocks.append(Block(pooled.surround, descriptor.surround, counted=True))

    blocks = [*region_blocks, *surround_blocks, Block(geometry, 1, counted=False)]
    context = _side_by_side(image_blocks, 1)[0]
    table = LazyTable(blocks, members, context)
    if any(isinstance(block.values, FeatureMap) or block.from_palette for block in blocks):
        return table, np.array(spans)
    return RegionTable(table.rows, context), np.array(spans)


def blocks_of(descriptor: Descriptor, pooled: Pooled) -> list[Block]:
    """Return the blocks in which a descriptor says what lies in each region."""
    from_palette = isinstance(descriptor, Palette)
    pairs = zip(pooled.regions, pooled.weights, strict=True)
    return [Block(values, weight, pooled.counted, from_palette) for values, weight in pairs]


def _side_by_side(blocks: list[Block], n_rows: int) -> Floats:
    table = np.empty((n_rows, sum(block.width for block in blocks)), np.float32)
    start = 0
    for block in blocks:
        values = block.values
        assert not isinstance(values, FeatureMap)
        if block.counted:
            write_roots(values, float(block.weight), table, start)
        else:
            np.multiply(values, np.float32(block.weight), out=table[:, start : start + block.width])
        start += block.width
    return table
