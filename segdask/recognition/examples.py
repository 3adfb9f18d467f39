"""A training image, reduced to what a classifier learns from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.graphs import sum_rows
from segdask.core.resampling import overlaps
from segdask.core.types import VOID, Bytes, Floats
from segdask.recognition.description import Described


class Example(NamedTuple):
    """The regions of one image that hold any labelled pixel. A row is its codes times its scale."""

    codes: NDArray[np.int8]  # (regions, D): a byte a feature costs no accuracy, and a quarter of the memory
    scales: Floats  # (regions,)
    context: Floats  # (G,)
    classes: Bytes  # (c,) those in this image
    truth: Floats  # (regions, c) the area of each
    areas: Floats  # (regions,) void included


def make_example(described: Described, mask: Bytes) -> Example:
    """Attach a mask of class values, of any size, to an image's description."""
    cells, regions, n_regions = described.intersections
    in_cells = overlaps(cells, mask)
    values = np.flatnonzero(in_cells.any(0))
    members = np.tile(np.arange(cells.n_regions, dtype=np.int32), len(regions))
    sums = sum_rows(np.ascontiguousarray(in_cells[:, values]), members, regions.ravel(), n_regions)
    sums /= np.sum([np.bincount(row, minlength=n_regions) > 0 for row in regions], 0)[
        :, None
    ]  # once for each partition
    truth = sums[:, values != VOID]
    labelled = truth.any(1)
    rows = described.table.rows[labelled]
    scales = np.maximum(rows.max(1, initial=0), -rows.min(1, initial=0)) / 127
    rows /= scales[:, None]
    codes, classes = np.rint(rows, out=rows).astype(np.int8), values[values != VOID].astype(np.uint8)
    return Example(codes, scales, described.table.context, classes, truth[labelled], sums[labelled].sum(1))
