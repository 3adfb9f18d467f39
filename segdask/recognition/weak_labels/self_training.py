"""Label each image's superpixels under its own tags or boxes, refit a linear teacher, and again.

The turns are taken on a bounded sample of superpixels, in a few dimensions, starting from the thesis's likelihood ratios.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, field

from segdask.core.centres import lloyd
from segdask.core.components import principal_components
from segdask.core.graphs import sum_rows
from segdask.core.nearest import nearest
from segdask.core.settings import Count, Positive, Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats
from segdask.recognition.classifiers.classifier import softmax
from segdask.recognition.weak_labels.constraints import Limits, balance
from segdask.recognition.weak_labels.likelihood_ratios import log_ratios

_START_AXES, _START_CLUSTERS = 48, 300  # at most
_EARLY_AXIS = 17
_BALANCE = 0.75  # 0 would weigh classes by their area, 1 all alike
_STEPS, _MOMENTUM = 3, np.float32(0.7)  # of the refit in each turn


class SelfTraining(Settings, tag_field="name", tag="alternation", frozen=True):
    starts: Count = 8
    """Clusterings whose likelihood ratios are averaged."""
    turns: Count = 10
    dimensions: Annotated[int, Meta(ge=2, le=1024)] = 96
    superpixels: Count = field(default=80_000, name="cells")
    """In the sample."""
    decay: Positive = 0.03
    """The penalty on the teacher's squared weights."""
    sharpness: Positive = 2.2
    """The power to which the teacher's probabilities are raised."""
    share: Share = 0.65
    """A tag covers at least this much of an equal share of its image."""
    centring: Weight = 5.0
    """How strongly a tagged object is expected in the middle, if there is a background."""
    doubt: bool = True
    """Estimate how often tags are wrong, and weigh each by the images like its own."""


class Sample(NamedTuple):
    """Some of one image's superpixels."""

    points: Floats  # (n, dimensions + 1); the last column is 1
    areas: Floats  # (n,) the share of the frame that each stands for
    limits: Limits


class Axes(NamedTuple):
    """Principal axes of regions' rows."""

    mean: Floats
    projection: Floats

    @classmethod
    def of(cls, rows: Floats, dimensions: int, seed: int, power: float = 0.5) -> "Axes":
        """At a `power` of a half all axes have unit variance. At less, one of the early ones does."""
        found = principal_components(rows, dimensions, seed)
        early = max(
            float(found.variances[:_EARLY_AXIS][-1]), 1e-3 * float(found.variances[0]), 1e-8
        )
        return cls(found.mean, found.whitening(power) * np.float32(early ** (power - 0.5)))

    def points(self, rows: Floats) -> Floats:
        """Return the rows' coordinates, and a last column of ones."""
        return np.column_stack(
            [rows @ self.projection - self.mean @ self.projection, np.ones(len(rows), np.float32)]
        )

    def superpixels(self, rows: Floats, regions: np.ndarray) -> Floats:
        """Return a point for each superpixel: the mean of its regions', which are `regions`, (partitions, superpixels)."""
        needed, places = np.unique(regions, return_inverse=True)
        return self.points(rows[needed])[places.reshape(regions.shape)].mean(0)

    def unfold(self, weights: Floats) -> Floats:
        """Turn weights on points into weights on rows, with a last row of biases."""
        own = self.projection @ weights[:-1]
        return np.vstack([own, weights[-1] - self.mean @ own])


def draw_superpixels(areas: Floats, count: int, rng: np.random.Generator) -> tuple[Counts, Floats]:
    """Return at most `count` superpixels, the larger more likely, and the areas that they stand for."""
    if len(areas) <= count:
        return np.arange(len(areas)), areas
    sizes = np.sqrt(areas)
    marks = (np.arange(count) + rng.random()) * (sizes.sum() / count)
    superpixels, times = np.unique(
        np.searchsorted(np.cumsum(sizes)[:-1], marks), return_counts=True
    )
    return superpixels, (times * sizes[superpixels] / (times @ sizes[superpixels])).astype(
        np.float32
    )


def self_train(
    samples: Sequence[Sample], settings: SelfTraining, seed: int = 0
) -> tuple[Floats, Doubles]:
    """Return the weights from a point to its classes' logits, and the share of the sample that each class covers."""
    points, areas = (
        np.concatenate([getattr(sample, name) for sample in samples])
        for name in ("points", "areas")
    )
    masses = np.concatenate([np.sqrt(s.areas) / np.sqrt(s.areas).sum() for s in samples])
    masses /= masses.sum()
    # From here on, tables are (classes, superpixels): sums over the classes then run along whole rows.
    prior, columns = (
        np.concatenate([sample.limits.prior for sample in samples]).T.copy(),
        points.T.copy(),
    )
    least, starts = (
        np.array([s.limits.least for s in samples]),
        np.cumsum([0, *(len(s.areas) for s in samples)]),
    )
    logits = _start(points, masses, prior, range(seed, seed + settings.starts))
    # Böhning's fixed bound on the Hessian, inverted once, makes a few steps enough for each refit.
    inverse = np.linalg.inv(
        (columns * masses) @ points / 4 + settings.decay * np.eye(len(columns))
    ).astype(np.float32)
    weights = velocity = np.zeros((len(prior), len(columns)), np.float32)
    for turn in range(settings.turns):
        targets = (softmax(np.float32(settings.sharpness) * logits, 0) + np.float32(1e-7)) * prior
        balance(targets, areas, least, starts)
        pulls = masses * ((targets @ masses + np.float32(1e-4)) ** -_BALANCE @ targets)
        pulls /= pulls.sum()
        logits *= turn > 0
        for _ in range(_STEPS):
            errors = softmax(logits, 0)
            errors -= targets
            errors *= pulls
            velocity = (
                _MOMENTUM * velocity
                + (errors @ points + np.float32(settings.decay) * weights) @ inverse
            )
            weights = weights - velocity
            logits = weights @ columns
    return np.float32(settings.sharpness) * weights.T, (targets @ areas).astype(np.float64) / len(
        samples
    )


def _start(points: Floats, masses: Floats, prior: Floats, seeds: range) -> Floats:
    """Return, for each class and point, its clusters' log likelihood ratio between where the class may be and not."""
    leading = points[:, : min(_START_AXES, points.shape[1] - 1)]
    leading = leading * (1 + np.arange(leading.shape[1], dtype=np.float32)) ** -0.25
    n_clusters = min(_START_CLUSTERS, 1 + len(points) // 100)
    table, logits = (
        np.column_stack([masses, (masses * prior).T]),
        np.zeros(prior.shape[::-1], np.float32),
    )
    for seed in seeds:
        sample = leading[np.random.default_rng(seed).permutation(len(points))[: 30 * n_clusters]]
        clusters = nearest(leading, lloyd(sample, n_clusters, steps=4))
        sums = sum_rows(
            np.ascontiguousarray(table),
            np.arange(len(points), dtype=np.int32),
            clusters,
            n_clusters,
        )
        ratios = log_ratios(
            sums[:, 1:], np.maximum(sums[:, :1] - sums[:, 1:], 0), 0.02 / n_clusters
        )
        logits += (
            (2 / len(seeds) * ratios * (prior.min(1) < 1)).astype(np.float32).take(clusters, 0)
        )
    return logits.T.copy()
