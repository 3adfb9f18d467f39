"""K-means as a Dask graph: mini-batches on a bounded sample, then Lloyd's steps over every block."""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed, delayed

from segdask.core.centres import centre_sums, move, rough_kmeans
from segdask.core.errors import UsageError, takes_arrays
from segdask.core.types import Doubles, Floats
from segdask.vocabulary.graph_steps import step

BLOCK_ROWS = 2**14  # fixed, so that sums do not depend on how the input was chunked
_SAMPLE_ROWS_PER_CENTRE = 400
_FAN_IN = 8


@takes_arrays
def kmeans(points: Any, k: int, seed: int = 0, steps: int = 2) -> Floats:
    """Return `k` centres, (k, d), of the rows of a NumPy or Dask array. Both give the same bytes.

    `steps` counts the passes over all rows that follow the mini-batches.
    """
    lazy = dask.is_dask_collection(points)
    points = points if lazy else np.asarray(points)
    if points.ndim != 2 or not points.shape[1]:
        raise UsageError(f"K-means takes rows of shape (n, d), not {points.shape}.")
    if lazy and np.isnan(points.shape).any():
        points = points.copy().compute_chunk_sizes()
    if not 1 <= k <= len(points):
        raise UsageError(f"k must be from 1 to the number of rows, {len(points)}, not {k}.")
    if lazy:
        blocks = list(points.rechunk((BLOCK_ROWS, -1)).to_delayed().ravel())
    else:
        starts = range(0, len(points), BLOCK_ROWS)
        blocks = [delayed(points[start : start + BLOCK_ROWS], traverse=False) for start in starts]
    # A pass at a time: in one graph, Dask would keep every block in memory for the next pass.
    options = {} if lazy else {"scheduler": "sync"}
    centres = start_graph(blocks, len(points), k, seed).compute(**options)
    for _ in range(steps):
        centres = lloyd_graph(blocks, delayed(centres)).compute(**options)
    return centres


def start_graph(blocks: Sequence[Delayed], n_rows: int, k: int, seed: int) -> Delayed:
    """Return good centres of delayed blocks of rows, found on a sample."""
    share = min(1.0, max(_SAMPLE_ROWS_PER_CENTRE * k, 2 * BLOCK_ROWS) / n_rows)
    samples = [
        step(_sample, "kmeans-sample")(block, share, [seed, i]) for i, block in enumerate(blocks)
    ]
    return step(_start, "kmeans-start")(samples, k, seed)


def lloyd_graph(blocks: Sequence[Delayed], centres: Delayed) -> Delayed:
    """Return the centres, each moved to the mean of its rows."""
    sums = [step(_block_sums, "kmeans-sum")(block, centres) for block in blocks]
    while len(sums) > 1:
        sums = [
            step(sum, "kmeans-combine")(sums[i : i + _FAN_IN]) for i in range(0, len(sums), _FAN_IN)
        ]
    return step(move, "kmeans-move")(centres, sums[0])


def _sample(block: np.ndarray, share: float, seed: list[int]) -> Floats:
    if not np.isfinite(block).all():
        raise UsageError("K-means takes finite numbers, and some of these are NaN or infinite.")
    if share < 1:
        block = block[
            np.random.default_rng(seed).permutation(len(block))[: int(np.ceil(share * len(block)))]
        ]
    return np.asarray(block, np.float32)


def _start(samples: list[Floats], k: int, seed: int) -> Floats:
    return rough_kmeans(np.concatenate(samples), k, seed)


def _block_sums(block: np.ndarray, centres: Floats) -> Doubles:
    origin = centres.mean(0)
    return centre_sums(np.subtract(block, origin, dtype=np.float32, order="C"), centres - origin)
