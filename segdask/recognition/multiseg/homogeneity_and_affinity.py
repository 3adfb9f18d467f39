"""How far to trust a region's vote (equation 7.2), and whether two neighbours are one object (equation 8.6)."""

from collections.abc import Callable, Sequence

import numpy as np

from segdask.core.types import Counts, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.forest import Forest, boost
from segdask.recognition.examples import Example
from segdask.recognition.feature_extraction import Layout

_PURE = 0.95  # of a homogeneous region's labelled pixels are of one class
_MAX_IMAGES, _MAX_ROWS = 500, 40_000


def predict_homogeneity(forest: Forest, layout: Layout, table: Table) -> Floats:
    return forest(_region_features(layout, table))


def predict_affinities(forest: Forest, layout: Layout, table: Table) -> Floats:
    """Return, for each pair of neighbouring superpixels, the mean over the partitions that its regions are one object."""
    pairs, which = _neighbours(layout)
    return np.where(
        pairs[:, 0] == pairs[:, 1], np.float32(1), forest(_pair_features(layout, table, pairs))
    )[which].mean(0)


def learn_homogeneity(examples: Sequence[Example], n_classes: int, seed: int) -> Forest:
    def rows(example: Example) -> tuple[np.ndarray, ...]:
        shares, weights = example.region_truth(n_classes)
        return (
            _region_features(example.layout, example.table()),
            np.float32(1) * (shares.max(1) >= _PURE),
            weights,
        )

    return _learn(examples, rows, seed)


def learn_affinity(examples: Sequence[Example], n_classes: int, seed: int) -> Forest:
    def rows(example: Example) -> tuple[np.ndarray, ...]:
        (shares, weights), pairs = example.region_truth(n_classes), _neighbours(example.layout)[0]
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        same = np.float32(1) * np.equal(*shares.argmax(1)[pairs.T])
        return _pair_features(example.layout, example.table(), pairs), same, weights[pairs].min(1)

    return _learn(examples, rows, seed)


def _learn(
    examples: Sequence[Example], describe: Callable[[Example], tuple[np.ndarray, ...]], seed: int
) -> Forest:
    rng, samples = np.random.default_rng(seed), []
    for i in (chosen := np.sort(rng.permutation(len(examples))[:_MAX_IMAGES])):
        columns = describe(examples[i])
        some = rng.permutation(np.flatnonzero(columns[2]))[: _MAX_ROWS // len(chosen)]
        samples.append([column[some] for column in columns])
    rows, targets, weights = map(np.concatenate, zip(*samples, strict=True))
    return boost(rows, targets, weights)


def _histograms(layout: Layout, table: Table) -> list[Floats]:
    squares = (
        np.square(table.rows[:, start:stop]) + np.float32(1e-6) for start, stop in layout.histograms
    )
    return [histogram / histogram.sum(1, keepdims=True) for histogram in squares]


def _region_features(layout: Layout, table: Table) -> Floats:
    sums = layout.sum(np.column_stack([layout.places, np.ones_like(layout.places[:, 0])]))
    return np.column_stack(
        [
            sums[:, 1:3] / sums[:, :1],
            sums[:, 0] / layout.places[:, 0].sum(),
            sums[:, 3],
            *_histograms(layout, table),
        ]
    )


def _neighbours(layout: Layout) -> tuple[Counts, Counts]:
    """Return the distinct pairs of regions across the superpixels' borders, and each border's pair in each partition."""
    sides, n_regions = (
        np.sort(layout.regions[:, layout.graph.pairs], axis=2).astype(np.int64),
        layout.regions.max() + 1,
    )
    codes, which = np.unique(sides[..., 0] * n_regions + sides[..., 1], return_inverse=True)
    return np.column_stack(np.divmod(codes, n_regions)), which.reshape(sides.shape[:2])


def _pair_features(layout: Layout, table: Table, pairs: Counts) -> Floats:
    first, second = layout.sum(layout.places)[pairs.T]
    union = first + second
    gap = np.linalg.norm(first[:, 1:] / first[:, :1] - second[:, 1:] / second[:, :1], axis=1)
    features = [
        union[:, 1:] / union[:, :1],
        np.minimum(first, second)[:, 0] / np.maximum(first, second)[:, 0],
        gap,
    ]
    for histogram in _histograms(layout, table):
        (a, b), (log_a, log_b) = histogram[pairs.T], np.log(histogram)[pairs.T]
        features += [
            (first[:, :1] * a + second[:, :1] * b) / union[:, :1],
            ((a - b) * (log_a - log_b)).sum(1),
        ]
    return np.column_stack(features)
