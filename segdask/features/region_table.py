"""A row for each region: its words, the words around it, its shape and its place (thesis, section 7.3)."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from segdask.core.picture import Picture
from segdask.core.types import Floats, RegionTable, Vocabulary
from segdask.features.descriptor import Descriptor, pool_map
from segdask.features.pooling import Membership, Unpooled, write_roots
from segdask.features.words import Words


class _Block(NamedTuple):
    values: Any  # (regions, width), or `Unpooled`
    weight: float
    counted: bool


class LazyTable:
    """A `RegionTable` that pools its maps only if its rows are asked for. A linear classifier never asks."""

    def __init__(self, blocks: list[_Block], members: Membership, context: Floats) -> None:
        self.blocks, self.members, self.context = blocks, members, context
        self.n_rows = members.intersections.n_regions

    @cached_property
    def rows(self) -> Floats:
        pooled = [
            b._replace(values=pool_map(b.values.features, self.members)) if _is_map(b) else b
            for b in self.blocks
        ]
        return _side_by_side(pooled, self.n_rows)

    def times(self, weights: Floats) -> Floats:
        """Pooling is linear, so a map is multiplied first: it has far fewer points than there are regions."""
        pieces = np.split(
            weights, np.cumsum([block.values.shape[1] for block in self.blocks[:-1]]), axis=1
        )
        plain = [i for i, block in enumerate(self.blocks) if not _is_map(block)]
        products = (
            _side_by_side([self.blocks[i] for i in plain], self.n_rows)
            @ np.hstack([pieces[i] for i in plain]).T
        )
        for block, own in zip(self.blocks, pieces, strict=True):
            if _is_map(block):
                products += pool_map(
                    np.tensordot(block.values.features, np.float32(block.weight) * own.T, 1),
                    self.members,
                )
        return products


Table = RegionTable | LazyTable


def describe_regions(
    picture: Picture,
    members: Membership,
    descriptors: Sequence[Descriptor],
    vocabularies: Sequence[Vocabulary],
    geometry: Floats,
) -> tuple[Table, np.ndarray]:
    """Describe the regions of every partition. Also return where each descriptor's counts or values start and stop."""
    own: list[_Block] = []
    around, whole, histograms = [], [], []
    for kind, vocabulary in zip(descriptors, vocabularies, strict=True):
        pooled, start = (
            kind.pool(picture, vocabulary, members),
            sum(block.values.shape[1] for block in own),
        )
        own += [
            _Block(*pair, pooled.counted) for pair in zip(pooled.own, pooled.weights, strict=True)
        ]
        whole += [
            _Block(v, w * kind.context, pooled.counted)
            for v, w in zip(pooled.whole, pooled.weights, strict=False)
        ]
        width = kind.size if isinstance(kind, Words) else pooled.own[0].shape[1]
        histograms.append((start, start + width * len(pooled.own)))
        if isinstance(kind, Words):
            around += [] if pooled.around is None else [_Block(pooled.around, kind.surround, True)]
    table = LazyTable(
        [*own, *around, _Block(geometry, 1, False)], members, _side_by_side(whole, 1)[0]
    )
    return table if any(map(_is_map, own)) else RegionTable(table.rows, table.context), np.array(
        histograms
    )


def _is_map(block: _Block) -> bool:
    return isinstance(block.values, Unpooled)


def _side_by_side(blocks: list[_Block], n_rows: int) -> Floats:
    starts = np.cumsum([0, *(block.values.shape[1] for block in blocks)]).tolist()
    table = np.empty((n_rows, starts[-1]), np.float32)
    for (values, weight, counted), (start, stop) in zip(blocks, pairwise(starts), strict=True):
        if counted:
            write_roots(values, float(weight), table, start)
        else:
            np.multiply(values, np.float32(weight), out=table[:, start:stop])
    return table
