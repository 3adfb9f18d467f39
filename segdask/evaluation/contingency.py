"""How two partitions of the same pixels overlap. The measures of regions all start from this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.errors import UsageError
from segdask.core.types import Counts

Truths = Sequence[np.ndarray] | np.ndarray
"""One true segmentation of an image, or several."""

# Chosen by hand: labels up to this many times the number of pixels are counted, and not sorted.
_MAX_BINS_PER_VALUE = 4


class Contingency(NamedTuple):
    """The non-empty cells of a contingency table: overlaps of our regions with a truth's."""

    counts: Counts  # for each cell, its pixels
    our_sizes: Counts  # for each cell, the size of our region
    true_sizes: Counts  # for each cell, the size of the true region
    true_regions: Counts  # for each cell, the number of the true region
    cells: Counts  # for each pixel, its cell


def contingencies(labels: np.ndarray, truths: Truths) -> list[Contingency]:
    """Return the table of `labels` against each truth. An array of their shape is one truth."""
    labels = np.asarray(labels)
    if isinstance(truths, np.ndarray) and truths.shape == labels.shape:
        truths = [truths]
    truths = list(truths)
    shapes = [np.shape(truth) for truth in truths]
    if not labels.size or set(shapes) != {labels.shape}:
        raise UsageError(f"Labels of shape {labels.shape} need truths of that shape, not {shapes}.")

    _, our_regions, our_sizes = _distinct(labels.ravel())
    tables = []
    for truth in truths:
        _, true_regions, true_sizes = _distinct(np.ravel(truth))
        codes, cells, counts = _distinct(our_regions * len(true_sizes) + true_regions)
        rows, columns = np.divmod(codes, len(true_sizes))
        tables.append(Contingency(counts, our_sizes[rows], true_sizes[columns], columns, cells))
    return tables


def _distinct(values: np.ndarray) -> tuple[Counts, Counts, Counts]:
    """Return `np.unique` with its inverse and counts, without sorting if the values are small."""
    max_bins = _MAX_BINS_PER_VALUE * len(values)
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > max_bins:
        return np.unique(values, return_inverse=True, return_counts=True)
    values = values.astype(np.intp, copy=False)
    counts = np.bincount(values)
    occurs = counts > 0
    ranks = np.cumsum(occurs) - 1
    return np.flatnonzero(occurs), ranks.take(values), counts[occurs]
