"""How two partitions of the same pixels overlap. The measures of regions all start from this."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.errors import UsageError
from segdask.core.types import Counts

Truths = Sequence[np.ndarray] | np.ndarray


class Contingency(NamedTuple):
    """The table's non-empty cells. Each is the overlap of a region of ours with one of the truth's."""

    counts: Counts
    ours: Counts  # for each cell, the size of our region
    theirs: Counts  # and of theirs
    their_regions: Counts  # and which that is
    cells: Counts  # for each pixel, its cell


def contingencies(labels: np.ndarray, truths: Truths) -> list[Contingency]:
    """Return the table of `labels` against each truth. One array of the labels' own shape is one truth."""
    labels = np.asarray(labels)
    truths = (
        [truths]
        if isinstance(truths, np.ndarray) and truths.shape == labels.shape
        else list(truths)
    )
    if not labels.size or not truths or any(np.shape(truth) != labels.shape for truth in truths):
        raise UsageError(
            f"Labels of shape {labels.shape} need truths of that shape, not {[np.shape(t) for t in truths]}."
        )
    _, ours, our_sizes = _distinct(labels.ravel())
    tables = []
    for truth in truths:
        _, theirs, their_sizes = _distinct(np.ravel(truth))
        codes, cells, counts = _distinct(ours * len(their_sizes) + theirs)
        rows, columns = np.divmod(codes, len(their_sizes))
        tables.append(Contingency(counts, our_sizes[rows], their_sizes[columns], columns, cells))
    return tables


def _distinct(values: np.ndarray) -> tuple[Counts, Counts, Counts]:
    """`np.unique` with its inverse and counts, by counting rather than sorting where the values are small."""
    if values.dtype.kind not in "iu" or values.min() < 0 or values.max() > 4 * len(values):
        return np.unique(values, return_inverse=True, return_counts=True)
    counts = np.bincount(values := values.astype(np.intp, copy=False))
    return np.flatnonzero(counts), (np.cumsum(counts > 0) - 1).take(values), counts[counts > 0]
