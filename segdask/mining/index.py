"""Nearest neighbours among unit vectors, by Faiss. Searching needs the extra `mining`.

An index is a list of segments that know nothing of each other, so it grows by appending, and is
built in the memory of one. A segment is plain arrays: a byte for each coordinate and, if it is
large, the inverted list that each point is in.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.extras import require
from segdask.core.numerics.centres import mini_batch_kmeans
from segdask.core.numerics.nearest import nearest
from segdask.core.types import Counts, Floats

_EXACT_UP_TO = 2**18  # points in all; scanning so many was measured at about 5 ms
# These three are numbers of points, chosen by hand.
SEGMENT_SIZE = 2**16
_LISTED_FROM = 2**14  # a larger segment gets inverted lists
_LIST_SIZE = 128
_LARGEST_CODE = 127  # of a signed byte


class Segment(NamedTuple):
    codes: NDArray[np.int8]  # (n, d)
    steps: Floats  # (d,) a point is its codes times these
    centres: Floats  # (lists, d); none where the search is exact
    lists: NDArray[np.uint16]  # (n,)


def build_segment(points: Floats) -> Segment:
    """Quantise points to a byte for each coordinate, and cluster them if they are many."""
    steps = abs(points).max(0, initial=1e-6) / _LARGEST_CODE
    codes = np.rint(points / steps).astype(np.int8)
    if len(points) <= _LISTED_FROM:
        return Segment(codes, steps, centres=points[:0], lists=np.zeros(len(points), np.uint16))
    centres = mini_batch_kmeans(points[::2], len(points) // _LIST_SIZE, seed=0)
    return Segment(codes, steps, centres, nearest(points, centres).astype(np.uint16))


class Index:
    """Segments, whose points are numbered in one sequence.

    In a large index, only the `probes` nearest lists of each segment are scanned.
    """

    def __init__(self, segments: Sequence[Segment], probes: int) -> None:
        self.segments = segments
        self.starts = np.cumsum([0, *(len(segment.codes) for segment in segments)])
        self.probes = probes if len(self) > _EXACT_UP_TO else SEGMENT_SIZE

    def __len__(self) -> int:
        return int(self.starts[-1])

    def search(self, point: Floats, count: int) -> tuple[Counts, Floats]:
        """Return the numbers of the nearest points and their similarities, the greatest first."""
        all_numbers = []
        all_similarities = []
        with _one_thread(self._faiss):
            for start, searcher in zip(self.starts[:-1], self._searchers, strict=True):
                numbers, similarities = searcher.search(point, count)
                all_numbers.append(start + numbers)
                all_similarities.append(similarities)
        numbers = np.concatenate(all_numbers)
        similarities = np.concatenate(all_similarities)
        best = np.lexsort((numbers, -similarities))[:count]
        return numbers[best], similarities[best]

    def points(self, numbers: Counts) -> Floats:
        """Return the points with these numbers, as nearly as their codes tell."""
        points = np.empty((len(numbers), len(self.segments[0].steps)), np.float32)
        owners = np.searchsorted(self.starts, numbers, "right") - 1
        for i in np.unique(owners):
            segment = self.segments[i]
            rows = numbers[owners == i] - self.starts[i]
            points[owners == i] = segment.codes[rows] * segment.steps
        return points

    @cached_property
    def _faiss(self) -> ModuleType:
        return require("faiss", "mining")

    @cached_property
    def _searchers(self) -> "list[_Searcher]":
        return [_Searcher(self._faiss, segment, self.probes) for segment in self.segments]


@contextmanager
def _one_thread(faiss: ModuleType) -> Iterator[None]:
    """Give Faiss one thread for a while. OpenMP keeps this count for each calling thread."""
    usual = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(usual)


class _Searcher:
    """One segment, loaded into Faiss."""

    def __init__(self, faiss: ModuleType, segment: Segment, probes: int) -> None:
        self.segment = segment
        width = len(segment.steps)
        n_lists = len(segment.centres)
        code_type = faiss.ScalarQuantizer.QT_8bit_direct_signed
        metric = faiss.METRIC_INNER_PRODUCT
        # Faiss keeps each value plus 128.
        codes = segment.codes.view(np.uint8) ^ np.uint8(128)
        if not n_lists:
            self.index = faiss.IndexScalarQuantizer(width, code_type, metric)
            self.index.add_sa_codes(codes)
            return
        # The coarse quantiser stays empty, since `search` picks the lists itself.
        coarse = faiss.IndexFlatIP(width)
        by_residual = False
        self.index = faiss.IndexIVFScalarQuantizer(
            coarse, width, n_lists, code_type, metric, by_residual
        )
        self.index.is_trained = True
        self.index.nprobe = min(probes, n_lists)
        # A point's code starts with the number of its list, in as few bytes as will do.
        list_bytes = segment.lists.astype("<u2")[:, None].view(np.uint8)
        prefixes = list_bytes[:, : self.index.coarse_code_size()]
        self.index.add_sa_codes(np.hstack([prefixes, codes]), np.arange(len(codes)))

    def search(self, point: Floats, count: int) -> tuple[Counts, Floats]:
        """Return the rows of at most `count` nearest points, and their similarities."""
        codes, steps, centres, _ = self.segment
        count = min(count, len(codes))
        # With these codes, Faiss takes the query for whole numbers too.
        scaled = point * steps
        unit = np.float32(abs(scaled).max() / _LARGEST_CODE + 1e-20)
        query = np.rint(scaled / unit)[None]
        if len(centres):
            # This orders the centres as their distances from the point do.
            distances = np.square(centres).sum(1) / 2 - centres @ point
            lists = np.argsort(distances, kind="stable")[None, : self.index.nprobe]
            products, rows = self.index.search_preassigned(query, count, lists, None)
        else:
            products, rows = self.index.search(query, count)
        is_found = rows >= 0
        return rows[is_found], unit * products[is_found]
