"""Learning from tags as the thesis does: clusters of regions, scored by likelihood ratios (chapter 6, section 8.2)."""

from collections.abc import Sequence
from functools import reduce
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.centres import rough_kmeans
from segdask.core.graphs import contract
from segdask.core.nearest import nearest
from segdask.core.settings import Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats, Labels
from segdask.inference.cuts import level_sets
from segdask.recognition.examples import Example, sample_rows
from segdask.recognition.feature_extraction import Layout

_CLUSTERED_ROWS, _CLUSTERED_IMAGES = 6000, 400
_LEVELS = np.linspace(0.025, 0.975, 39)  # the values of β at which the field is cut


class Ratios(Settings, tag_field="name", tag="ratios", frozen=True):
    clusters: Annotated[int, Meta(ge=2, le=1000)] = 50
    """Of each description."""
    combination: Literal["independent", "joint"] = "independent"
    """Of descriptions: equation 6.3, or 6.5 on two."""
    field: Weight = 5.0
    """α of equation 8.1; 0 for no random field."""
    threshold: Share = 0.55
    """The score below which a pixel is background, if there is such a class."""

    def learns_as(self, other: "Ratios") -> bool:
        """Return whether the two differ only in how they label."""
        return self.clusters == other.clusters and self.combination == other.combination


class Tallies(NamedTuple):
    """Counts of regions. Those of a collection are the sum of those of its shards."""

    tagged: Counts  # (features, classes) in images with each tag
    total: Counts  # (features,)
    adjacent: Counts  # (clusters, clusters) of the first description

    def plus(self, other: "Tallies") -> "Tallies":
        return Tallies(*map(np.add, self, other))


class RatioScores(NamedTuple):
    centres: Floats  # (clusters, D): each description has its own clusters, in its own columns
    beliefs: Floats  # (features, classes), equation 6.2
    affinities: Floats  # (clusters, clusters), equation 8.4
    background: NDArray[np.bool_]  # (classes,) true for at most one

    def __call__(self, settings: Ratios, rows: Floats, layout: Layout) -> Floats:
        """Return each superpixel's belief in each class against the rest.

        The products of equations 6.3 and 6.6 are taken to their roots, so that one half still says nothing.
        """
        clusters = _clusters(self.centres, rows, layout)
        beliefs = np.exp(np.log(self.beliefs[_features(clusters, settings)]).mean(0))
        maps = []
        for regions in layout.regions:
            own, members = np.unique(regions, return_inverse=True)
            scores = beliefs[own]
            if settings.field:
                pairs = contract(layout.graph, members.astype(np.int32), len(own)).pairs
                weights = (
                    2 * settings.field * self.affinities[*clusters[0][own[pairs.T]]]
                )  # 8.1 counts a pair twice
                for label in np.flatnonzero(scores.max(0) > 0.5):
                    scores[:, label] = level_sets(
                        scores[:, label], pairs, weights.astype(np.float64), _LEVELS
                    )
            maps.append(np.log(scores[members]))
        return np.exp(np.mean(maps, 0))


def log_ratios(inside: np.ndarray, outside: np.ndarray, smoothing: float) -> Doubles:
    """Equation 6.1, from each feature's mass with and without each class, (features, classes)."""
    likely, unlikely = (
        (counts + smoothing) / (counts + smoothing).sum(0) for counts in (inside, outside)
    )
    return np.log(likely / unlikely)


def learn_centres(examples: Sequence[Example], settings: Ratios, seed: int) -> Floats:
    spans, rng = examples[0].layout.histograms, np.random.default_rng(seed)
    rows, width = sample_rows(examples, _CLUSTERED_IMAGES, _CLUSTERED_ROWS, rng), spans.max()
    centres = np.zeros((settings.clusters, width), np.float32)
    for start, stop in spans:
        centres[:, start:stop] = rough_kmeans(rows[:, start:stop], settings.clusters, seed)
    return centres


def tally(example: Example, tags: NDArray[np.bool_], centres: Floats, settings: Ratios) -> Tallies:
    layout, k = example.layout, settings.clusters
    clusters = _clusters(centres, example.table().rows, layout)
    features = _features(clusters, settings)
    total = np.bincount(
        features.ravel(), minlength=k * (k if settings.combination == "joint" else len(clusters))
    )
    adjacent = np.zeros((k, k), np.int64)
    for regions in layout.regions:
        np.add.at(
            adjacent,
            tuple(clusters[0][contract(layout.graph, regions, len(example.codes)).pairs.T]),
            1,
        )
    return Tallies(np.outer(total, tags), total, adjacent)


def tally_all(
    examples: Sequence[Example], presence: NDArray[np.bool_], centres: Floats, settings: Ratios
) -> Tallies:
    return reduce(
        Tallies.plus,
        (tally(examples[i], tags, centres, settings) for i, tags in enumerate(presence)),
    )


def score(tallies: Tallies, centres: Floats, background: NDArray[np.bool_]) -> RatioScores:
    ratios = log_ratios(tallies.tagged, tallies.total[:, None] - tallies.tagged, smoothing=1)
    both = tallies.adjacent + tallies.adjacent.T
    either = both.sum(0) + both.sum(1, keepdims=True) - both
    beliefs = np.where(tallies.tagged.any(0) & ~background, 1 / (1 + np.exp(-ratios)), 1e-6)
    affinities = np.log1p(both / np.maximum(either, 1))
    return RatioScores(
        centres, beliefs.astype(np.float32), affinities.astype(np.float32), background
    )


def _clusters(centres: Floats, rows: Floats, layout: Layout) -> Labels:
    return np.array(
        [nearest(rows[:, start:stop], centres[:, start:stop]) for start, stop in layout.histograms]
    )


def _features(clusters: Labels, settings: Ratios) -> Counts:
    """Return each region's rows in the table of beliefs."""
    if settings.combination == "joint":
        return clusters[:1].astype(np.int64) * settings.clusters + clusters[-1]
    return clusters + settings.clusters * np.arange(len(clusters))[:, None]
