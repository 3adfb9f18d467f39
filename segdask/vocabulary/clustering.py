"""K-means as a Dask graph: mini-batches on a bounded sample, then Lloyd's steps over every block."""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed, delayed

from segdask.core.errors import UsageError
from segdask.core.graphs import sum_rows
from segdask.core.nearest import nearest
from segdask.core.types import Doubles, Floats
from segdask.vocabulary.steps import step

BLOCK_ROWS = 2**14  # fixed, so that sums do not depend on how the input was chunked
_SAMPLE_ROWS_PER_CENTRE = 400
_SPARE_CENTRES = 500
_FAN_IN = 8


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
    samples = [step(_sample, "kmeans-sample")(block, share, [seed, i]) for i, block in enumerate(blocks)]
    return step(_start, "kmeans-start")(samples, k, seed)


def lloyd_graph(blocks: Sequence[Delayed], centres: Delayed) -> Delayed:
    """Return the centres, each moved to the mean of its rows."""
    sums = [step(_block_sums, "kmeans-sum")(block, centres) for block in blocks]
    while len(sums) > 1:
        sums = [step(sum, "kmeans-combine")(sums[i : i + _FAN_IN]) for i in range(0, len(sums), _FAN_IN)]
    return step(_move, "kmeans-move")(centres, sums[0])


def _sample(block: np.ndarray, share: float, seed: list[int]) -> Floats:
    if not np.isfinite(block).all():
        raise UsageError("K-means takes finite numbers, and some of these are NaN or infinite.")
    if share < 1:
        block = block[np.random.default_rng(seed).permutation(len(block))[: int(np.ceil(share * len(block)))]]
    return np.asarray(block, np.float32)


def _start(samples: list[Floats], k: int, seed: int) -> Floats:
    rng = np.random.default_rng(seed)
    points = np.concatenate(samples)
    origin = points[:: max(1, len(points) // 1000)].mean(0)  # far from the origin, float32 products lose the distances
    points -= origin
    # Spare centres find the clusters that seeding would miss, and merging then drops those least needed.
    n_seeds = min(len(points), k + min(k, _SPARE_CENTRES))
    centres = _spread(points[rng.permutation(len(points))[: max(6 * n_seeds, 2000)]], n_seeds, rng)
    centres = _merge_down(*_descend(points, centres, 12, rng), k)
    return _descend(points, centres, 100, rng)[0] + origin


def _descend(points: Floats, centres: Floats, n_batches: int, rng: np.random.Generator) -> tuple[Floats, Doubles]:
    """Mini-batch K-means (Sculley, 2010); return the centres and how many points each has drawn of late."""
    counts = np.zeros(len(centres))
    size = min(len(points), max(6 * len(centres), 1000))
    for _ in range(n_batches):
        sums = _sums(points.take(rng.choice(len(points), size, replace=False), axis=0), centres)
        # Old batches were assigned to centres that have since moved, so they fade.
        counts = 0.8 * counts + sums[:, 0]
        centres += ((sums[:, 1:] - sums[:, :1] * centres) / np.maximum(counts, 1)[:, None]).astype(np.float32)
    return centres, counts


def _merge_down(centres: Floats, counts: Doubles, k: int) -> Floats:
    """Merge the pairs that add least to the inertia (Ward's criterion), in rounds, until `k` centres are left."""
    counts = counts + 1e-3
    while len(centres) > k:
        norms = np.einsum("kd,kd->k", centres, centres)
        costs = (norms[:, None] + norms - 2 * centres @ centres.T) / (1 / counts[:, None] + 1 / counts).astype(
            np.float32
        )
        np.fill_diagonal(costs, np.inf)
        free, kept = np.ones(len(centres), bool), np.ones(len(centres), bool)
        partners = costs.argmin(1)
        for a in np.argsort(costs.min(1), kind="stable")[: (len(centres) - k + 1) // 2]:
            if free[a] and free[b := partners[a]]:
                centres[a] += (centres[b] - centres[a]) * (counts[b] / (counts[a] + counts[b]))
                counts[a] += counts[b]
                free[a] = free[b] = kept[b] = False
        centres, counts = centres[kept], counts[kept]
    return centres


def _spread(points: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): of a few distant candidates, keep the best."""
    norms = np.einsum("nd,nd->n", points, points)
    columns = np.ascontiguousarray(-2 * points.T)
    gaps = np.full(len(points), np.inf, np.float32)
    candidates, chosen = np.zeros(1, np.intp), []
    for _ in range(k):
        trials = np.minimum(gaps, np.maximum(points[candidates] @ columns + norms + norms[candidates, None], 0))
        best = trials.sum(1).argmin()
        chosen.append(candidates[best])
        gaps = trials[best]
        cumulative = gaps.cumsum(dtype=np.float64)
        draws = rng.random(2 + int(np.log(k))) * cumulative[-1]
        candidates = np.searchsorted(cumulative, draws).clip(max=len(points) - 1)
    return points[chosen]


def _sums(points: Floats, centres: Floats) -> Doubles:
    """Return, for each centre, the number of points nearest to it, then their sum."""
    labels = nearest(points, centres)
    sums = sum_rows(points, np.arange(len(points), dtype=np.int32), labels, len(centres))
    return np.column_stack([np.bincount(labels, minlength=len(centres)), sums])


def _block_sums(block: np.ndarray, centres: Floats) -> Doubles:
    origin = centres.mean(0)
    return _sums(np.subtract(block, origin, dtype=np.float32, order="C"), centres - origin)


def _move(centres: Floats, sums: Doubles) -> Floats:
    means = centres.mean(0) + sums[:, 1:] / np.maximum(sums[:, :1], 1)
    return np.where(sums[:, :1] > 0, means, centres).astype(np.float32)
