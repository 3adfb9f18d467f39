"""Two things that the thesis learns with boosted trees.

A region's homogeneity is the probability that it holds one class (equation 7.2). The affinity of
two neighbours is the probability that they are one object (equation 8.6).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.types import Counts, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.forest import Forest, boost
from segdask.recognition.examples import Example
from segdask.recognition.feature_extraction import Layout

# At least this share of a homogeneous region's labelled pixels are of one class. Chosen by hand.
_MIN_PURITY = 0.95
# These bound the sample that the trees are grown on. Chosen by hand.
_MAX_IMAGES = 500
_MAX_ROWS = 40_000


class _Cases(NamedTuple):
    """Regions, or pairs of regions, to learn from."""

    rows: Floats
    targets: Floats
    weights: Floats


def predict_homogeneity(forest: Forest, layout: Layout, table: Table) -> Floats:
    """Return each region's homogeneity."""
    return forest(_region_features(layout, table))


def predict_affinities(forest: Forest, layout: Layout, table: Table) -> Floats:
    """Return the affinity of neighbouring superpixels: their regions', over all the partitions."""
    pairs, pair_of_border = _region_pairs(layout)
    is_one_region = pairs[:, 0] == pairs[:, 1]
    learned = forest(_pair_features(layout, table, pairs))
    affinities = np.where(is_one_region, np.float32(1), learned)
    return affinities[pair_of_border].mean(0)


def learn_homogeneity(examples: Sequence[Example], n_classes: int, seed: int) -> Forest:
    def cases_of(example: Example) -> _Cases:
        shares, weights = example.region_truth(n_classes)
        is_pure = shares.max(1) >= _MIN_PURITY
        rows = _region_features(example.layout, example.table())
        return _Cases(rows, is_pure.astype(np.float32), weights)

    return _learn(examples, cases_of, seed)


def learn_affinity(examples: Sequence[Example], n_classes: int, seed: int) -> Forest:
    def cases_of(example: Example) -> _Cases:
        shares, weights = example.region_truth(n_classes)
        pairs, _ = _region_pairs(example.layout)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        labels = shares.argmax(1)
        is_same_class = labels[pairs[:, 0]] == labels[pairs[:, 1]]
        rows = _pair_features(example.layout, example.table(), pairs)
        return _Cases(rows, is_same_class.astype(np.float32), weights[pairs].min(1))

    return _learn(examples, cases_of, seed)


def _learn(examples: Sequence[Example], cases_of: Callable[[Example], _Cases], seed: int) -> Forest:
    rng = np.random.default_rng(seed)
    chosen = np.sort(rng.permutation(len(examples))[:_MAX_IMAGES])
    rows_per_image = _MAX_ROWS // len(chosen)
    samples = []
    for i in chosen:
        cases = cases_of(examples[i])
        drawn = rng.permutation(np.flatnonzero(cases.weights))[:rows_per_image]
        samples.append([column[drawn] for column in cases])
    rows, targets, weights = map(np.concatenate, zip(*samples, strict=True))
    return boost(rows, targets, weights)


def _histograms(layout: Layout, table: Table) -> list[Floats]:
    """Return each descriptor's histograms, which a row holds as square roots."""
    histograms = []
    for start, stop in layout.histograms:
        counts = np.square(table.rows[:, start:stop]) + np.float32(1e-6)
        histograms.append(counts / counts.sum(1, keepdims=True))
    return histograms


def _region_features(layout: Layout, table: Table) -> Floats:
    """Return the features of section 7.4: centroid, size, count of superpixels, and histograms."""
    sums = layout.sum_over_regions(np.column_stack([layout.places, np.ones_like(layout.areas)]))
    centroids = sums[:, 1:3] / sums[:, :1]
    sizes = sums[:, 0] / layout.areas.sum()
    n_superpixels = sums[:, 3]
    return np.column_stack([centroids, sizes, n_superpixels, *_histograms(layout, table)])


def _region_pairs(layout: Layout) -> tuple[Counts, Counts]:
    """Return the distinct pairs of regions that lie across the borders between superpixels.

    Also return which pair that is for each border in each partition: (partitions, borders).
    """
    n_regions = layout.regions.max() + 1
    sides = np.sort(layout.regions[:, layout.graph.pairs], axis=2).astype(np.int64)
    codes, which = np.unique(sides[..., 0] * n_regions + sides[..., 1], return_inverse=True)
    return np.column_stack(np.divmod(codes, n_regions)), which.reshape(sides.shape[:2])


def _pair_features(layout: Layout, table: Table, pairs: Counts) -> Floats:
    """Return what describes the union of each pair of regions, and how the two differ."""
    first, second = layout.sum_over_regions(layout.places)[pairs.T]
    first_area = first[:, :1]
    second_area = second[:, :1]
    union_area = first_area + second_area
    union_centroid = (first[:, 1:] + second[:, 1:]) / union_area
    area_ratio = np.minimum(first_area, second_area) / np.maximum(first_area, second_area)
    distance = np.linalg.norm(first[:, 1:] / first_area - second[:, 1:] / second_area, axis=1)
    features = [union_centroid, area_ratio, distance]
    for histogram in _histograms(layout, table):
        p, q = histogram[pairs.T]
        log_p, log_q = np.log(histogram)[pairs.T]
        union_histogram = (first_area * p + second_area * q) / union_area
        symmetric_divergence = ((p - q) * (log_p - log_q)).sum(1)  # Kullback–Leibler's, both ways
        features += [union_histogram, symmetric_divergence]
    return np.column_stack(features)
