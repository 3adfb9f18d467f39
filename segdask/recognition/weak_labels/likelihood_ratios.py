"""Learning from tags as the thesis does (chapter 6, and section 8.2).

Regions are clustered by each descriptor. A cluster speaks for a class if it is commoner in the
images with that tag than in the others.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.numerics.centres import mini_batch_kmeans
from segdask.core.numerics.graphs import contract
from segdask.core.numerics.nearest import nearest
from segdask.core.settings import Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats, Labels
from segdask.inference.cuts import level_sets
from segdask.recognition.examples import Example, sample_rows
from segdask.recognition.feature_extraction import Layout

# All of these are chosen by hand.
# K-means sees so many rows of so many images.
_CLUSTERED_ROWS = 6000
_CLUSTERED_IMAGES = 400
# The values of β at which the field is cut.
_LEVELS = np.linspace(0.025, 0.975, 39)
# The belief in a class that has no tag to be learned from.
_NO_BELIEF = 1e-6


class Ratios(Settings, tag_field="name", tag="ratios", frozen=True):
    clusters: Annotated[int, Meta(ge=2, le=1000)] = 50
    """How many clusters of regions each descriptor has."""
    combination: Literal["independent", "joint"] = "independent"
    """How descriptors are combined: by equation 6.3, or the first and the last by equation 6.5."""
    field: Weight = 5.0
    """The strength α of the random field in equation 8.1; 0 for none."""
    threshold: Share = 0.55
    """The score below which a pixel is background, if there is such a class."""

    def learns_as(self, other: "Ratios") -> bool:
        """Return whether the two differ only in how they label."""
        return self.clusters == other.clusters and self.combination == other.combination


class Tallies(NamedTuple):
    """Counts of regions. Those of a collection are the sum of those of its shards.

    A feature is one descriptor's cluster, or a pair of clusters if the combination is joint.
    """

    tagged: Counts  # (features, classes) in images with each tag
    total: Counts  # (features,)
    adjacent: Counts  # (clusters, clusters) pairs of neighbours, by the first descriptor

    def plus(self, other: "Tallies") -> "Tallies":
        return Tallies(*map(np.add, self, other))


class RatioScores(NamedTuple):
    centres: Floats  # (clusters, columns): each descriptor has its own clusters, in its own columns
    beliefs: Floats  # (features, classes), equation 6.2
    affinities: Floats  # (clusters, clusters), equation 8.4
    background: NDArray[np.bool_]  # (classes,) true for at most one

    def __call__(self, settings: Ratios, rows: Floats, layout: Layout) -> Floats:
        """Return each superpixel's belief in each class against the rest.

        The products of equations 6.3 and 6.6 are taken as geometric means, so that a belief of one
        half still says nothing.
        """
        clusters = _assign_clusters(self.centres, rows, layout)
        beliefs = np.exp(np.log(self.beliefs[_features(clusters, settings)]).mean(0))
        log_scores = []
        for partition in layout.regions:
            regions, members = np.unique(partition, return_inverse=True)
            scores = beliefs[regions]
            if settings.field:
                pairs = contract(layout.graph, members.astype(np.int32), len(regions)).pairs
                self._smooth(scores, pairs, clusters[0][regions], settings.field)
            log_scores.append(np.log(scores[members]))
        return np.exp(np.mean(log_scores, 0))

    def _smooth(self, scores: Floats, pairs: Labels, clusters: Labels, strength: float) -> None:
        """Cut the field of equation 8.1, in place, for each class that some region speaks for."""
        first, second = clusters[pairs.T]
        # The equation counts each pair twice.
        weights = (2 * strength * self.affinities[first, second]).astype(np.float64)
        for label in np.flatnonzero(scores.max(0) > 0.5):
            scores[:, label] = level_sets(scores[:, label], pairs, weights, _LEVELS)


def log_ratios(inside: np.ndarray, outside: np.ndarray, smoothing: float) -> Doubles:
    """Equation 6.1, from each feature's mass with and without each class: (features, classes)."""
    inside = inside + smoothing
    outside = outside + smoothing
    return np.log((inside / inside.sum(0)) / (outside / outside.sum(0)))


def learn_centres(examples: Sequence[Example], settings: Ratios, seed: int) -> Floats:
    """Return the clusters' centres, as `RatioScores` holds them."""
    spans = examples[0].layout.histograms
    rows = sample_rows(examples, _CLUSTERED_IMAGES, _CLUSTERED_ROWS, np.random.default_rng(seed))
    centres = np.zeros((settings.clusters, spans.max()), np.float32)
    for start, stop in spans:
        centres[:, start:stop] = mini_batch_kmeans(rows[:, start:stop], settings.clusters, seed)
    return centres


def tally_all(
    examples: Sequence[Example], presence: NDArray[np.bool_], centres: Floats, settings: Ratios
) -> Tallies:
    """Count the regions of some images, whose tags are the rows of `presence`."""
    each = (_tally(examples[i], tags, centres, settings) for i, tags in enumerate(presence))
    return reduce(Tallies.plus, each)


def _tally(example: Example, tags: NDArray[np.bool_], centres: Floats, settings: Ratios) -> Tallies:
    layout = example.layout
    n_clusters = settings.clusters
    clusters = _assign_clusters(centres, example.table().rows, layout)
    n_features = n_clusters**2 if settings.combination == "joint" else n_clusters * len(clusters)
    total = np.bincount(_features(clusters, settings).ravel(), minlength=n_features)
    adjacent = np.zeros((n_clusters, n_clusters), np.int64)
    for partition in layout.regions:
        pairs = contract(layout.graph, partition, len(example.codes)).pairs
        first, second = clusters[0][pairs.T]
        np.add.at(adjacent, (first, second), 1)
    return Tallies(np.outer(total, tags), total, adjacent)


def score(tallies: Tallies, centres: Floats, background: NDArray[np.bool_]) -> RatioScores:
    """Turn a whole collection's counts into beliefs and affinities."""
    untagged = tallies.total[:, None] - tallies.tagged
    ratios = log_ratios(tallies.tagged, untagged, smoothing=1)
    is_learned = tallies.tagged.any(0) & ~background
    beliefs = np.where(is_learned, 1 / (1 + np.exp(-ratios)), _NO_BELIEF).astype(np.float32)
    both = tallies.adjacent + tallies.adjacent.T
    either = both.sum(0) + both.sum(1, keepdims=True) - both
    affinities = np.log1p(both / np.maximum(either, 1)).astype(np.float32)
    return RatioScores(centres, beliefs, affinities, background)


def _assign_clusters(centres: Floats, rows: Floats, layout: Layout) -> Labels:
    """Return each region's cluster by each descriptor: (descriptors, regions)."""
    spans = [slice(start, stop) for start, stop in layout.histograms]
    return np.array([nearest(rows[:, span], centres[:, span]) for span in spans])


def _features(clusters: Labels, settings: Ratios) -> Counts:
    """Return each region's rows in the table of beliefs."""
    if settings.combination == "joint":
        return clusters[:1].astype(np.int64) * settings.clusters + clusters[-1]
    return clusters + settings.clusters * np.arange(len(clusters))[:, None]
