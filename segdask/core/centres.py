"""K-means on points in memory: seeding, mini-batches and Lloyd's step. It needs no Dask."""

import numpy as np

from segdask.core.graphs import sum_rows
from segdask.core.nearest import nearest
from segdask.core.types import Doubles, Floats

_SPARE_CENTRES = 500


def rough_kmeans(points: Floats, k: int, seed: int) -> Floats:
    """Return centres from mini-batches alone. Their inertia is within a few percent of the best."""
    rng = np.random.default_rng(seed)
    origin = points[:: max(1, len(points) // 1000)].mean(
        0
    )  # far from the origin, float32 products lose the distances
    points = points - origin
    # Spare centres find the clusters that seeding would miss, and merging then drops those least needed.
    n_seeds = min(len(points), k + min(k, _SPARE_CENTRES))
    centres = _spread(points[rng.permutation(len(points))[: max(6 * n_seeds, 2000)]], n_seeds, rng)
    centres = _merge_down(*_descend(points, centres, 12, rng), k)
    return _descend(points, centres, 100, rng)[0] + origin


def lloyd(points: Floats, k: int, steps: int) -> Floats:
    """Return centres after a few of Lloyd's steps from the first `k` points: the quickest, and the roughest."""
    centres, everyone = points[:k].copy(), np.arange(len(points), dtype=np.int32)
    for _ in range(steps):
        counts = np.bincount(words := nearest(points, centres), minlength=k)[:, None]
        np.divide(
            sum_rows(points, everyone, words, k),
            counts,
            out=centres,
            where=counts > 0,
            casting="unsafe",
        )
    return centres


def _descend(
    points: Floats, centres: Floats, n_batches: int, rng: np.random.Generator
) -> tuple[Floats, Doubles]:
    """Mini-batch K-means (Sculley, 2010); return the centres and how many points each has drawn of late."""
    counts = np.zeros(len(centres))
    size = min(len(points), max(6 * len(centres), 1000))
    for _ in range(n_batches):
        sums = centre_sums(
            points.take(rng.choice(len(points), size, replace=False), axis=0), centres
        )
        # Old batches were assigned to centres that have since moved, so they fade.
        counts = 0.8 * counts + sums[:, 0]
        centres += ((sums[:, 1:] - sums[:, :1] * centres) / np.maximum(counts, 1)[:, None]).astype(
            np.float32
        )
    return centres, counts


def _merge_down(centres: Floats, counts: Doubles, k: int) -> Floats:
    """Merge the pairs that add least to the inertia (Ward's criterion), in rounds, until `k` centres are left."""
    counts = counts + 1e-3
    while len(centres) > k:
        norms = np.einsum("kd,kd->k", centres, centres)
        costs = (norms[:, None] + norms - 2 * centres @ centres.T) / (
            1 / counts[:, None] + 1 / counts
        ).astype(np.float32)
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
        trials = np.minimum(
            gaps, np.maximum(points[candidates] @ columns + norms + norms[candidates, None], 0)
        )
        best = trials.sum(1).argmin()
        chosen.append(candidates[best])
        gaps = trials[best]
        cumulative = gaps.cumsum(dtype=np.float64)
        draws = rng.random(2 + int(np.log(k))) * cumulative[-1]
        candidates = np.searchsorted(cumulative, draws).clip(max=len(points) - 1)
    return points[chosen]


def centre_sums(points: Floats, centres: Floats) -> Doubles:
    """Return, for each centre, the number of points nearest to it, then their sum."""
    labels = nearest(points, centres)
    sums = sum_rows(points, np.arange(len(points), dtype=np.int32), labels, len(centres))
    return np.column_stack([np.bincount(labels, minlength=len(centres)), sums])


def move(centres: Floats, sums: Doubles) -> Floats:
    means = centres.mean(0) + sums[:, 1:] / np.maximum(sums[:, :1], 1)
    return np.where(sums[:, :1] > 0, means, centres).astype(np.float32)
