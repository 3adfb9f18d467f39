"""A row for each region: its words, the words around it, its shape and its place (thesis, section 7.3)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from segdask.core.picture import Picture
from segdask.core.types import Floats, RegionTable, Vocabulary
from segdask.features.descriptor import Descriptor
from segdask.features.pooling import Membership, write_roots
from segdask.features.words import Words


class _Block(NamedTuple):
    values: Floats
    weight: float
    counted: bool


def describe_regions(
    picture: Picture,
    members: Membership,
    descriptors: Sequence[Descriptor],
    vocabularies: Sequence[Vocabulary],
    geometry: Floats,
) -> tuple[RegionTable, np.ndarray]:
    """Describe the regions of every partition. Also return where each descriptor's counts or values start and stop."""
    own: list[_Block] = []
    around, whole, histograms = [], [], []
    for kind, vocabulary in zip(descriptors, vocabularies, strict=True):
        pooled, start = kind.pool(picture, vocabulary, members), sum(block.values.shape[1] for block in own)
        own += [_Block(*pair, pooled.counted) for pair in zip(pooled.own, pooled.weights, strict=True)]
        whole += [
            _Block(v, w * kind.context, pooled.counted) for v, w in zip(pooled.whole, pooled.weights, strict=False)
        ]
        width = kind.size if isinstance(kind, Words) else pooled.own[0].shape[1]
        histograms.append((start, start + width * len(pooled.own)))
        if isinstance(kind, Words):
            around += [] if pooled.around is None else [_Block(pooled.around, kind.surround, True)]
    rows = _side_by_side([*own, *around, _Block(geometry, 1, False)], len(geometry))
    return RegionTable(rows, _side_by_side(whole, 1)[0]), np.array(histograms)


def _side_by_side(blocks: list[_Block], n_rows: int) -> Floats:
    starts = np.cumsum([0, *(block.values.shape[1] for block in blocks)]).tolist()
    table = np.empty((n_rows, starts[-1]), np.float32)
    for (values, weight, counted), (start, stop) in zip(blocks, pairwise(starts), strict=True):
        if counted:
            write_roots(values, float(weight), table, start)
        else:
            np.multiply(values, np.float32(weight), out=table[:, start:stop])
    return table
