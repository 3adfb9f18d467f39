"""A row for each region: its words, the words around it, its shape and its place (thesis, section 7.3)."""

from collections.abc import Sequence

import numpy as np

from segdask.core.picture import Picture
from segdask.core.types import Floats, RegionTable, Vocabulary
from segdask.features.pooling import Membership, write_roots
from segdask.features.words import Words


def describe_regions(
    picture: Picture, members: Membership, words: Sequence[Words], vocabularies: Sequence[Vocabulary], geometry: Floats
) -> tuple[RegionTable, np.ndarray]:
    """Describe every region of every partition. Also return the columns of each kind's own counts: (start, stop)."""
    own: list[tuple[Floats, float]] = []
    around, whole, histograms = [], [], []
    for kind, vocabulary in zip(words, vocabularies, strict=True):
        pooled, start = kind.pool(picture, vocabulary, members), sum(sums.shape[1] for sums, _ in own)
        histograms.append((start, start + kind.size * len(pooled.own)))
        own += zip(pooled.own, pooled.weights, strict=True)
        whole += [(sums, weight * kind.context) for sums, weight in zip(pooled.whole, pooled.weights, strict=True)]
        around += [] if pooled.around is None else [(pooled.around, kind.surround)]
    rows = _side_by_side(own + around, geometry.shape[1])
    rows[:, -geometry.shape[1] :] = geometry
    return RegionTable(rows, _side_by_side(whole, 0)[0]), np.array(histograms)


def _side_by_side(blocks: list[tuple[Floats, float]], n_spare: int) -> Floats:
    starts = np.cumsum([0, *(sums.shape[1] for sums, _ in blocks)]).tolist()
    table = np.empty((len(blocks[0][0]), starts[-1] + n_spare), np.float32)
    for (sums, weight), start in zip(blocks, starts, strict=False):
        write_roots(sums, float(weight), table, start)
    return table
