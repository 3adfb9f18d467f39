"""K-means as a Dask graph: mini-batches on a bounded sample, then Lloyd's steps on every block."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import dask
import numpy as np
from dask.delayed import Delayed, delayed
from numpy.typing import ArrayLike

from segdask.core.errors import UsageError, takes_arrays
from segdask.core.numerics.centres import centre_sums, mini_batch_kmeans, move
from segdask.core.types import Doubles, Floats
from segdask.vocabulary.graph_steps import step

if TYPE_CHECKING:
    from dask.array import Array

# These were all chosen by hand.
BLOCK_ROWS = 2**14  # fixed, so that sums do not depend on how the input was chunked
_SAMPLE_ROWS_PER_CENTRE = 400
_MIN_SAMPLE_ROWS = 2 * BLOCK_ROWS
_FAN_IN = 8  # of the tree in which the blocks' sums are added


@takes_arrays
def kmeans(points: ArrayLike, k: int, seed: int = 0, steps: int = 2) -> Floats:
    """Return the centres of `k` clusters of points.

    A NumPy array and a Dask array give the same bytes, however the Dask array is chunked.

    Parameters
    ----------
    points : NumPy or Dask array of shape (n, d)
        A row of finite numbers for each point. A Dask array need not fit in memory.
    k : int
        The number of centres, from 1 to n.
    seed : int, optional
        It fixes every random choice.
    steps : int, optional
        The number of Lloyd's steps over all rows, which follow mini-batches on a sample.

    Returns
    -------
    centres : float32 array of shape (k, d)
        The centres, in no particular order.

    Examples
    --------
    >>> from segdask.vocabulary import kmeans
    >>> centres = kmeans([[1, 1], [1, 3], [9, 1], [9, 3]], k=2)
    >>> sorted(centres.round(3).tolist())
    [[1.0, 2.0], [9.0, 2.0]]
    """
    if dask.is_dask_collection(points):
        blocks, n_rows = _blocks_of_dask_array(cast("Array", points))
        options = {}
    else:
        blocks, n_rows = _blocks_of_numpy_array(np.asarray(points))
        options = {"scheduler": "sync"}
    if not 1 <= k <= n_rows:
        raise UsageError(f"k must be from 1 to the number of rows, {n_rows}, not {k}.")

    # A pass at a time: in one graph, Dask would keep every block in memory for the next pass.
    centres = start_graph(blocks, n_rows, k, seed).compute(**options)
    for _ in range(steps):
        centres = lloyd_graph(blocks, delayed(centres)).compute(**options)
    return centres


def start_graph(blocks: Sequence[Delayed], n_rows: int, k: int, seed: int) -> Delayed:
    """Return good centres of delayed blocks of rows, found on a sample."""
    sample_rows = max(_SAMPLE_ROWS_PER_CENTRE * k, _MIN_SAMPLE_ROWS)
    share = min(1.0, sample_rows / n_rows)
    sample = step(_sample, "kmeans-sample")
    samples = [sample(block, share, [seed, i]) for i, block in enumerate(blocks)]
    return step(_start, "kmeans-start")(samples, k, seed)


def lloyd_graph(blocks: Sequence[Delayed], centres: Delayed) -> Delayed:
    """Return the centres, each moved to the mean of its rows."""
    sums = [step(_block_sums, "kmeans-sum")(block, centres) for block in blocks]
    combine = step(sum, "kmeans-combine")
    while len(sums) > 1:
        sums = [combine(sums[i : i + _FAN_IN]) for i in range(0, len(sums), _FAN_IN)]
    return step(move, "kmeans-move")(centres, sums[0])


def _blocks_of_dask_array(points: "Array") -> tuple[list[Delayed], int]:
    _require_rows(points.shape)
    if np.isnan(points.shape).any():
        points = points.copy().compute_chunk_sizes()
    blocks = points.rechunk((BLOCK_ROWS, -1)).to_delayed()
    return list(blocks.ravel()), len(points)


def _blocks_of_numpy_array(points: np.ndarray) -> tuple[list[Delayed], int]:
    _require_rows(points.shape)
    starts = range(0, len(points), BLOCK_ROWS)
    blocks = [delayed(points[start : start + BLOCK_ROWS], traverse=False) for start in starts]
    return blocks, len(points)


def _require_rows(shape: tuple[float, ...]) -> None:
    if len(shape) != 2 or not shape[1]:
        raise UsageError(f"K-means takes rows of shape (n, d), not {shape}.")


def _sample(block: np.ndarray, share: float, seed: list[int]) -> Floats:
    if not np.isfinite(block).all():
        raise UsageError("K-means takes finite numbers, and some of these are NaN or infinite.")
    if share < 1:
        order = np.random.default_rng(seed).permutation(len(block))
        block = block[order[: math.ceil(share * len(block))]]
    return np.asarray(block, np.float32)


def _start(samples: list[Floats], k: int, seed: int) -> Floats:
    return mini_batch_kmeans(np.concatenate(samples), k, seed)


def _block_sums(block: np.ndarray, centres: Floats) -> Doubles:
    # Far from the origin, float32 products lose the distances. `move` adds this mean back.
    origin = centres.mean(0)
    return centre_sums(np.subtract(block, origin, dtype=np.float32, order="C"), centres - origin)
