"""Self-training: label each image under its own tags or boxes, refit a linear model, and repeat.

It runs on a bounded sample of superpixels, in a few dimensions. The first labels come from the
thesis's likelihood ratios.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, field

from segdask.core.numerics.centres import lloyd
from segdask.core.numerics.graphs import sum_rows
from segdask.core.numerics.nearest import nearest, project
from segdask.core.numerics.pca import principal_components
from segdask.core.settings import Count, Positive, Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats, Labels
from segdask.recognition.classifiers.classifier import softmax
from segdask.recognition.weak_labels.constraints import Constraints, sinkhorn_scale
from segdask.recognition.weak_labels.likelihood_ratios import log_ratios

# All of these are chosen by hand.
# The first labels come from K-means on the leading axes, with one cluster for so many points.
_MAX_CLUSTERED_AXES = 48
_MAX_CLUSTERS = 300
_POINTS_PER_CLUSTER = 100
# K-means itself sees only this many points for each cluster, and takes this many steps.
_SAMPLED_PER_CLUSTER = 30
_KMEANS_STEPS = 4
# This share of the points' mass, spread over the clusters, is added to the counts of equation 6.1.
_RATIO_SMOOTHING = 0.02
# The first logits are this many times the mean of the log likelihood ratios.
_RATIO_GAIN = 2
# Axes are scaled so that this one, counted from 1, has unit variance.
_REFERENCE_AXIS = 17
# At 0, classes would be weighed by their area; at 1, they would all weigh the same.
_CLASS_BALANCE = 0.75
_STEPS_PER_REFIT = 3
_MOMENTUM = np.float32(0.7)


class SelfTraining(Settings, tag_field="name", tag="alternation", frozen=True):
    starts: Count = 8
    """The first labels are the mean likelihood ratios of this many clusterings."""
    iterations: Count = field(default=10, name="turns")
    """How many iterations of labelling and refitting there are."""
    dimensions: Annotated[int, Meta(ge=2, le=1024)] = 96
    """How many principal components of the features the linear model sees."""
    superpixels: Count = field(default=80_000, name="cells")
    """How many superpixels are sampled, over all the images."""
    decay: Positive = 0.03
    """The penalty on the linear model's squared weights."""
    sharpness: Positive = 2.2
    """The linear model's probabilities are raised to this power before they become labels."""
    share: Share = 0.65
    """A tag covers at least this much of an equal share of its image."""
    centring: Weight = 5.0
    """How strongly a tagged object is expected in the middle, if there is a background."""
    label_noise: bool = field(default=True, name="doubt")
    """Estimate how often tags are wrong, and weigh each tag by those of similar images."""


class Sample(NamedTuple):
    """Some of one image's superpixels."""

    points: Floats  # (n, dimensions + 1); the last column is 1
    areas: Floats  # (n,) the share of the frame that each stands for
    limits: Constraints


class Axes(NamedTuple):
    """The principal axes of regions' rows."""

    mean: Floats
    projection: Floats

    @classmethod
    def of(cls, rows: Floats, dimensions: int, seed: int, power: float = 0.5) -> "Axes":
        """Find the axes, and divide each by its variance to the `power`.

        At a half, all of them get unit variance. At less, only the reference axis does.
        """
        components = principal_components(rows, dimensions, seed)
        variances = components.variances
        reference = float(variances[:_REFERENCE_AXIS][-1])
        reference = max(reference, 1e-3 * float(variances[0]), 1e-8)
        scale = np.float32(reference ** (power - 0.5))
        return cls(components.mean, components.whitening(power) * scale)

    def points(self, rows: Floats) -> Floats:
        """Return the rows' coordinates, and a last column of ones."""
        coordinates = project(rows, self.mean, self.projection)
        return np.column_stack([coordinates, np.ones(len(rows), np.float32)])

    def superpixels(self, rows: Floats, regions: Labels) -> Floats:
        """Return each superpixel's point: the mean of its `regions`, (partitions, superpixels)."""
        needed, places = np.unique(regions, return_inverse=True)
        return self.points(rows[needed])[places.reshape(regions.shape)].mean(0)

    def unfold(self, weights: Floats) -> Floats:
        """Turn weights on points into weights on rows, with a last row of biases."""
        row_weights = self.projection @ weights[:-1]
        return np.vstack([row_weights, weights[-1] - self.mean @ row_weights])


def draw_superpixels(areas: Floats, count: int, rng: np.random.Generator) -> tuple[Counts, Floats]:
    """Return at most `count` superpixels, and the share of the frame that each stands for.

    This is systematic sampling, in proportion to the square root of the area.
    """
    if len(areas) <= count:
        return np.arange(len(areas)), areas
    sizes = np.sqrt(areas)
    positions = (np.arange(count) + rng.random()) * (sizes.sum() / count)
    hits = np.searchsorted(np.cumsum(sizes)[:-1], positions)
    drawn, n_hits = np.unique(hits, return_counts=True)
    shares = n_hits * sizes[drawn] / (n_hits @ sizes[drawn])
    return drawn, shares.astype(np.float32)


def self_train(
    samples: Sequence[Sample], settings: SelfTraining, seed: int = 0
) -> tuple[Floats, Doubles]:
    """Return the weights from a point to its logits, and each class's share of the sample."""
    points = np.concatenate([sample.points for sample in samples])
    areas = np.concatenate([sample.areas for sample in samples])
    least = np.array([sample.limits.least for sample in samples])
    starts = np.cumsum([0, *(len(sample.areas) for sample in samples)])
    masses = _masses(samples)
    # From here on, tables are (classes, superpixels), so sums over classes run along whole rows.
    prior = np.concatenate([sample.limits.prior for sample in samples]).T.copy()

    sharpness = np.float32(settings.sharpness)
    logits = _first_logits(points, masses, prior, range(seed, seed + settings.starts))
    model = _LinearModel(points, masses, len(prior), settings.decay)
    for _ in range(settings.iterations):
        targets = (softmax(sharpness * logits, 0) + np.float32(1e-7)) * prior
        sinkhorn_scale(targets, areas, least, starts)
        class_weights = (targets @ masses + np.float32(1e-4)) ** -_CLASS_BALANCE
        point_weights = masses * (class_weights @ targets)
        point_weights /= point_weights.sum()
        logits = model.refit(targets, point_weights)
    class_areas = (targets @ areas).astype(np.float64) / len(samples)
    return sharpness * model.weights.T, class_areas


def _masses(samples: Sequence[Sample]) -> Floats:
    """Return the points' weights: the same for each image, and by the root of the area in one."""
    sizes = [np.sqrt(sample.areas) for sample in samples]
    masses = np.concatenate([own / own.sum() for own in sizes])
    return masses / masses.sum()


class _LinearModel:
    """A multinomial logistic regression that follows its targets as they change.

    Böhning's fixed bound on the Hessian is inverted once, and makes a few steps enough for each
    refit. A library's solver would start over, and scikit-learn's takes no soft targets.
    """

    def __init__(self, points: Floats, masses: Floats, n_classes: int, decay: float) -> None:
        self._points = points
        self._columns = points.T.copy()
        self._decay = np.float32(decay)
        n_dimensions = points.shape[1]
        bound = (self._columns * masses) @ points / 4 + decay * np.eye(n_dimensions)
        self._inverse_bound = np.linalg.inv(bound).astype(np.float32)
        self.weights = np.zeros((n_classes, n_dimensions), np.float32)
        self._velocity = np.zeros_like(self.weights)
        self._logits = np.zeros((n_classes, len(points)), np.float32)

    def refit(self, targets: Floats, point_weights: Floats) -> Floats:
        """Move towards the targets, (classes, points), and return the new logits."""
        for _ in range(_STEPS_PER_REFIT):
            errors = softmax(self._logits, 0)
            errors -= targets
            errors *= point_weights
            gradient = errors @ self._points + self._decay * self.weights
            self._velocity = _MOMENTUM * self._velocity + gradient @ self._inverse_bound
            self.weights = self.weights - self._velocity
            self._logits = self.weights @ self._columns
        return self._logits


def _first_logits(points: Floats, masses: Floats, prior: Floats, seeds: range) -> Floats:
    """Return the log likelihood ratio of each point's clusters for each class: (classes, points).

    It compares where the class may be with where it may not, and is averaged over clusterings.
    """
    n_axes = min(_MAX_CLUSTERED_AXES, points.shape[1] - 1)
    # The axes are whitened, so this gives the earlier ones back some of their weight.
    leading = points[:, :n_axes] * (1 + np.arange(n_axes, dtype=np.float32)) ** -0.25
    n_clusters = min(_MAX_CLUSTERS, 1 + len(points) // _POINTS_PER_CLUSTER)
    # A point's mass, and then the part of that in which each class may be.
    table = np.ascontiguousarray(np.column_stack([masses, (masses * prior).T]))
    every_point = np.arange(len(points), dtype=np.int32)
    # A class that may be anywhere has nothing to be compared with.
    is_constrained = prior.min(1) < 1
    logits = np.zeros((len(points), len(prior)), np.float32)
    for seed in seeds:
        order = np.random.default_rng(seed).permutation(len(points))
        drawn = order[: _SAMPLED_PER_CLUSTER * n_clusters]
        clusters = nearest(leading, lloyd(leading[drawn], n_clusters, steps=_KMEANS_STEPS))
        sums = sum_rows(table, every_point, clusters, n_clusters)
        inside = sums[:, 1:]
        outside = np.maximum(sums[:, :1] - inside, 0)
        ratios = log_ratios(inside, outside, _RATIO_SMOOTHING / n_clusters)
        cluster_logits = _RATIO_GAIN / len(seeds) * ratios * is_constrained
        logits += cluster_logits.astype(np.float32).take(clusters, 0)
    return logits.T.copy()
