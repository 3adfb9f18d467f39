"""Nearest neighbours among unit points, by Faiss.

An index is a list of segments that know nothing of each other, so it grows by appending, and is built in the memory of
one. A segment is plain arrays: a byte for each coordinate and, if it is large, the inverted list that each point is in.
"""

from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.centres import rough_kmeans
from segdask.core.nearest import nearest
from segdask.core.types import Counts, Floats

SEGMENT_SIZE = 2**16
_EXACT_UP_TO = 2**18  # points in all; scanning them takes about 5 ms
_LISTED_FROM, _LIST_SIZE = 2**14, 128  # points in a segment, and in one of its lists
_PEAK = 127


class Segment(NamedTuple):
    codes: NDArray[np.int8]  # (n, d)
    steps: Floats  # (d,) a point is its codes times these
    centres: Floats  # (lists, d); none where the search is exact
    lists: NDArray[np.uint16]  # (n,)


def build_segment(points: Floats) -> Segment:
    steps = abs(points).max(0, initial=1e-6) / _PEAK
    centres, lists = points[:0], np.zeros(len(points), np.uint16)
    if len(points) > _LISTED_FROM:
        centres = rough_kmeans(points[::2], len(points) // _LIST_SIZE, seed=0)
        lists = nearest(points, centres).astype(np.uint16)
    return Segment(np.rint(points / steps).astype(np.int8), steps, centres, lists)


class Index:
    def __init__(self, segments: Sequence[Segment], probes: int) -> None:
        self.segments = segments
        self.starts = np.cumsum([0, *(len(segment.codes) for segment in segments)])
        self.probes = probes if len(self) > _EXACT_UP_TO else SEGMENT_SIZE

    def __len__(self) -> int:
        return int(self.starts[-1])

    def search(self, point: Floats, count: int) -> tuple[Counts, Floats]:
        """Return the numbers of the nearest points, and their products with this one, the greatest first."""
        found = []
        for start, segment, searcher in zip(
            self.starts, self.segments, self._searchers, strict=False
        ):
            # With these codes, Faiss takes the query for whole numbers too.
            unit = np.float32(abs(point * segment.steps).max() / _PEAK + 1e-20)
            scaled, wanted = (
                np.rint(point * segment.steps / unit)[None],
                min(count, len(segment.codes)),
            )
            if len(segment.centres):
                gaps = np.square(segment.centres).sum(1) / 2 - segment.centres @ point
                lists = np.argsort(gaps, kind="stable")[None, : searcher.nprobe]
                likeness, numbers = searcher.search_preassigned(scaled, wanted, lists, None)
            else:
                likeness, numbers = searcher.search(scaled, wanted)
            found.append((start + numbers[numbers >= 0], unit * likeness[numbers >= 0]))
        numbers, likeness = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort([numbers, -likeness])[:count]
        return numbers[order], likeness[order]

    def points(self, numbers: Counts) -> Floats:
        points = np.empty((len(numbers), len(self.segments[0].steps)), np.float32)
        for i in np.unique(owners := np.searchsorted(self.starts, numbers, "right") - 1):
            points[owners == i] = (
                self.segments[i].codes[numbers[owners == i] - self.starts[i]]
                * self.segments[i].steps
            )
        return points

    @cached_property
    def _searchers(self) -> list[Any]:
        faiss: Any = import_module("faiss")

        faiss.omp_set_num_threads(1)
        kind, metric, searchers = (
            faiss.ScalarQuantizer.QT_8bit_direct_signed,
            faiss.METRIC_INNER_PRODUCT,
            [],
        )
        for codes, steps, centres, lists in self.segments:
            stored, width = (
                codes.view(np.uint8) ^ np.uint8(128),
                len(steps),
            )  # Faiss keeps a value plus 128
            if len(centres):
                searcher = faiss.IndexIVFScalarQuantizer(
                    faiss.IndexFlatIP(width), width, len(centres), kind, metric, False
                )
                searcher.is_trained, searcher.nprobe = True, min(self.probes, len(centres))
                prefix = lists.astype("<u2")[:, None].view(np.uint8)[
                    :, : searcher.coarse_code_size()
                ]
                searcher.add_sa_codes(np.hstack([prefix, stored]), np.arange(len(codes)))
            else:
                searcher = faiss.IndexScalarQuantizer(width, kind, metric)
                searcher.add_sa_codes(stored)
            searchers.append(searcher)
        return searchers
