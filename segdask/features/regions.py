"""A row for each region: its words, the words around it, its shape and its place (thesis, section 7.3)."""

from collections.abc import Sequence

import numpy as np

from segdask.core.graphs import sum_rows
from segdask.core.picture import Picture
from segdask.core.types import Floats, Intersections, Labels, RegionGraph, RegionTable, Vocabulary
from segdask.features.geometry import describe_geometry, sum_positions
from segdask.features.pooling import count_words, write_roots
from segdask.features.words import Words

_SURROUND_WEIGHT = 0.6
_CONTEXT_WEIGHT = 0.65


def describe_regions(
    picture: Picture,
    intersections: Intersections,
    graph: RegionGraph,
    words: Sequence[Words],
    vocabularies: Sequence[Vocabulary],
) -> RegionTable:
    """Describe every region of every partition. `graph` tells which cells touch."""
    cells, n_regions = intersections.cells, intersections.n_regions
    inside, around = _members(intersections.regions, graph.pairs)
    tables = [
        count_words(kind.grid(picture), vocabulary, cells, kind.moments)
        for kind, vocabulary in zip(words, vocabularies, strict=True)
    ]
    geometry = describe_geometry(sum_rows(sum_positions(*cells), *inside, n_regions))

    n_own = sum(table.shape[1] for table in tables)
    rows = np.empty((n_regions, n_own + sum(kind.size for kind in words) + geometry.shape[1]), np.float32)
    context = np.empty((1, n_own), np.float32)
    own, surround = 0, n_own
    for kind, table in zip(words, tables, strict=True):
        counts: Floats = np.ascontiguousarray(table[:, : kind.size])
        write_roots(sum_rows(table, *inside, n_regions), kind.weight, rows, own)
        write_roots(sum_rows(counts, *around, n_regions), _SURROUND_WEIGHT, rows, surround)
        write_roots(table.sum(0, keepdims=True), kind.weight * _CONTEXT_WEIGHT, context, own)
        own, surround = own + table.shape[1], surround + kind.size
    rows[:, surround:] = geometry
    return RegionTable(rows, context[0])


def _members(regions: Labels, pairs: Labels) -> tuple[tuple[Labels, Labels], tuple[Labels, Labels]]:
    """Return the pairs (cell, region) in which the cell lies in the region, and those in which it borders it."""
    n_cells = regions.shape[1]
    here, there = np.concatenate([pairs, pairs[:, ::-1]]).T
    owners = regions.astype(np.int64)
    inside = owners * n_cells + np.arange(n_cells)
    around = (owners[:, here] * n_cells + there)[owners[:, here] != owners[:, there]]
    return _split(inside.ravel(), n_cells), _split(around, n_cells)


def _split(codes: np.ndarray, n_cells: int) -> tuple[Labels, Labels]:
    codes = np.sort(codes)
    regions, cells = np.divmod(codes[np.diff(codes, prepend=-1) > 0], n_cells)
    return cells.astype(np.int32), regions.astype(np.int32)
