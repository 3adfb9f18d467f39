"""K-means on points in memory: seeding, mini-batches and Lloyd's step. It needs no Dask.

This is not scikit-learn's K-means for two reasons. Some of it runs on each image in `predict`,
which must not import scikit-learn. And the centres are stored in models, whose bytes would change.
"""

import numpy as np

from segdask.core.numerics.graphs import sum_rows
from segdask.core.numerics.nearest import nearest
from segdask.core.types import Doubles, Floats

# These were all chosen by hand; the tests hold the resulting inertia to scikit-learn's.
_MAX_SPARE_CENTRES = 500
_ORIGIN_SAMPLE = 1000
_POINTS_PER_CENTRE = 6  # in a mini-batch, and in the sample for seeding
_MIN_SEEDING_SAMPLE = 2000
_MIN_BATCH_SIZE = 1000
_BATCHES_BEFORE_MERGING = 12
_BATCHES_AFTER_MERGING = 100
_COUNT_DECAY = 0.8


def mini_batch_kmeans(points: Floats, k: int, seed: int) -> Floats:
    """Return centres from mini-batches alone. Their inertia is within a few percent of the best."""
    rng = np.random.default_rng(seed)
    # Far from the origin, float32 products lose the distances.
    stride = max(1, len(points) // _ORIGIN_SAMPLE)
    origin = points[::stride].mean(0)
    points = points - origin

    # Spare centres find the clusters that seeding would miss; merging drops those least needed.
    n_seeds = min(len(points), k + min(k, _MAX_SPARE_CENTRES))
    sample_size = max(_POINTS_PER_CENTRE * n_seeds, _MIN_SEEDING_SAMPLE)
    sample = points[rng.permutation(len(points))[:sample_size]]
    centres = _kmeans_plus_plus(sample, n_seeds, rng)
    centres, counts = _mini_batch_kmeans(points, centres, _BATCHES_BEFORE_MERGING, rng)
    centres = _merge_by_ward(centres, counts, k)
    centres, _ = _mini_batch_kmeans(points, centres, _BATCHES_AFTER_MERGING, rng)
    return centres + origin


def lloyd(points: Floats, k: int, steps: int) -> Floats:
    """Return centres after a few of Lloyd's steps from the first `k` points: quick and rough."""
    centres = points[:k].copy()
    all_rows = np.arange(len(points), dtype=np.int32)
    for _ in range(steps):
        labels = nearest(points, centres)
        counts = np.bincount(labels, minlength=k)[:, None]
        sums = sum_rows(points, all_rows, labels, k)
        np.divide(sums, counts, out=centres, where=counts > 0, casting="unsafe")
    return centres


def centre_sums(points: Floats, centres: Floats) -> Doubles:
    """Return a row for each centre: the number of points nearest to it, then their sum."""
    labels = nearest(points, centres)
    counts = np.bincount(labels, minlength=len(centres))
    sums = sum_rows(points, np.arange(len(points), dtype=np.int32), labels, len(centres))
    return np.column_stack([counts, sums])


def move(centres: Floats, sums: Doubles) -> Floats:
    """Move each centre to the mean of its points. One that has no points stays.

    `sums` are `centre_sums`, taken with the mean of the centres as the origin.
    """
    counts = sums[:, :1]
    means = centres.mean(0) + sums[:, 1:] / np.maximum(counts, 1)
    return np.where(counts > 0, means, centres).astype(np.float32)


def _kmeans_plus_plus(points: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): keep the best of a few candidates."""
    norms = np.einsum("nd,nd->n", points, points)
    columns = np.ascontiguousarray(-2 * points.T)
    n_candidates = 2 + int(np.log(k))  # as in scikit-learn
    # All distances are squared. `closest` is each point's to the nearest centre so far.
    closest = np.full(len(points), np.inf, np.float32)
    candidates = np.zeros(1, np.intp)
    chosen = []
    for _ in range(k):
        distances = points[candidates] @ columns + norms + norms[candidates, None]
        trials = np.minimum(closest, np.maximum(distances, 0))
        best = trials.sum(1).argmin()
        chosen.append(candidates[best])
        closest = trials[best]

        cumulative = closest.cumsum(dtype=np.float64)
        draws = rng.random(n_candidates) * cumulative[-1]
        candidates = np.searchsorted(cumulative, draws).clip(max=len(points) - 1)
    return points[chosen]


def _mini_batch_kmeans(
    points: Floats, centres: Floats, n_batches: int, rng: np.random.Generator
) -> tuple[Floats, Doubles]:
    """Return the moved centres, and how many points each has drawn of late (Sculley, 2010)."""
    counts = np.zeros(len(centres))
    batch_size = min(len(points), max(_POINTS_PER_CENTRE * len(centres), _MIN_BATCH_SIZE))
    for _ in range(n_batches):
        batch = points.take(rng.choice(len(points), batch_size, replace=False), axis=0)
        sums = centre_sums(batch, centres)
        # Old batches were assigned to centres that have since moved, so they fade.
        counts = _COUNT_DECAY * counts + sums[:, 0]
        residuals = sums[:, 1:] - sums[:, :1] * centres
        centres += (residuals / np.maximum(counts, 1)[:, None]).astype(np.float32)
    return centres, counts


def _merge_by_ward(centres: Floats, counts: Doubles, k: int) -> Floats:
    """Merge the pairs that add least to the inertia, in rounds, until `k` centres are left."""
    counts = counts + 1e-3  # a centre may have drawn no point
    while len(centres) > k:
        norms = np.einsum("kd,kd->k", centres, centres)
        distances = norms[:, None] + norms - 2 * centres @ centres.T
        costs = distances / (1 / counts[:, None] + 1 / counts).astype(np.float32)
        np.fill_diagonal(costs, np.inf)

        partners = costs.argmin(1)
        half_the_surplus = (len(centres) - k + 1) // 2
        cheapest = np.argsort(costs.min(1), kind="stable")[:half_the_surplus]
        free = np.ones(len(centres), bool)
        kept = np.ones(len(centres), bool)
        for a in cheapest:
            b = partners[a]
            if free[a] and free[b]:
                centres[a] += (centres[b] - centres[a]) * (counts[b] / (counts[a] + counts[b]))
                counts[a] += counts[b]
                free[[a, b]] = False
                kept[b] = False
        centres = centres[kept]
        counts = counts[kept]
    return centres
