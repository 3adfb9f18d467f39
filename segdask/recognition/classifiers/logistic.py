"""Multinomial logistic regression on regions, by stochastic gradient descent in bounded memory.

The solver is our own because scikit-learn's need all the rows in memory as floats, or take neither
soft targets nor a multinomial loss. This one also fits the folds' classifiers on the same batches.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segdask.core.process.jit import kernel
from segdask.core.settings import Count, Positive, Weight
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import NEVER, Classifier, Scorer, softmax
from segdask.recognition.classifiers.region_pool import (
    IMAGES_PER_BATCH,
    REGIONS_PER_IMAGE,
    Batch,
    RegionPool,
)
from segdask.recognition.examples import Example

# All of these are chosen by hand.
# A pool holds at least this many rows of each of its images. If not all fit, pools take turns.
_MIN_ROWS_PER_IMAGE = 32
# A pool is sampled anew once each of its rows has been drawn this often, on average.
_DRAWS_PER_ROW = 6
# The number of regions in the training set is estimated from this many images.
_N_PROBED_IMAGES = 8
# The features' mean is estimated from about this many images.
_N_CENTRING_IMAGES = 64
_MOMENTUM = np.float32(0.9)
# The precision of the Gaussian prior on the weights of `fit_binary`.
_BINARY_PRIOR_PRECISION = 0.05


class LinearScores(NamedTuple):
    weights: Floats  # (classes, features of a region)
    context_weights: Floats  # (classes, features of the whole image)
    bias: Floats  # (classes,)

    def __call__(self, table: Table) -> Floats:
        """Return each region's probability of each class."""
        shared = self.context_weights @ table.context + self.bias
        return softmax(table.times(self.weights) + shared)


class _Schedule(NamedTuple):
    pools: list[Counts]  # the examples in each
    rows_per_image: int
    steps_per_pool: int


class Logistic(Classifier, tag="logistic", frozen=True):
    scorer_type = LinearScores

    epochs: Positive = 1.0
    """How many times each region is drawn, on average."""
    min_steps: Count = 300
    """The fewest steps to take, since a few images need more than their few epochs."""
    rate: Positive = 2.0
    """The learning rate at the start, from which it falls linearly to 0."""
    decay: Weight = 2e-4
    """The penalty on squared weights."""
    memory: Positive = 128.0
    """How many megabytes of rows to hold at once."""

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        """The scorers descend together, as reading a batch costs more than the products."""
        rng = np.random.default_rng(seed)
        schedule = self._schedule(examples, rng)
        class_weights = self.class_weights(class_areas)
        descent = None
        for number, members in enumerate(schedule.pools):
            chosen = (examples[i] for i in members)
            pool = RegionPool(chosen, schedule.rows_per_image, class_weights, seen[members], rng)
            if descent is None:
                descent = _Descent(pool, class_areas > 0)
            pools_done = np.linspace(number, number + 1, schedule.steps_per_pool, endpoint=False)
            for progress in pools_done / len(schedule.pools):
                rate = np.float32(self.rate * (1 - progress))
                descent.step(pool, pool.draw(rng), rate, np.float32(self.decay))
            del pool  # before the next is read
        assert descent is not None
        return descent.scorers()

    def _schedule(self, examples: Sequence[Example], rng: np.random.Generator) -> _Schedule:
        """Divide the examples into pools that fit the memory.

        A pool is a few rows of many images, not all the rows of a few, because descent forgets what
        its pool does not show.
        """
        n_images = len(examples)
        probed = rng.permutation(n_images)[:_N_PROBED_IMAGES]
        row_counts, widths = zip(*(examples[i].codes.shape for i in probed), strict=True)
        n_rows = n_images * np.mean(row_counts)
        capacity = self.memory * 2**20 / widths[0]  # in rows, at a byte a feature
        pools_per_pass = min(n_images, math.ceil(n_images * _MIN_ROWS_PER_IMAGE / capacity))
        n_draws = self.epochs * n_rows
        n_passes = 1
        if n_rows > capacity:
            n_passes = math.ceil(n_draws / (_DRAWS_PER_ROW * capacity * pools_per_pass))
        pools = []
        for _ in range(n_passes):
            for members in np.array_split(rng.permutation(n_images), pools_per_pass):
                pools.append(np.sort(members))
        n_steps = max(self.min_steps, n_draws / (IMAGES_PER_BATCH * REGIONS_PER_IMAGE))
        return _Schedule(
            pools,
            rows_per_image=math.ceil(capacity / len(pools[0])),
            steps_per_pool=math.ceil(n_steps / len(pools)),
        )


class _Parameter:
    """An array that descends with momentum."""

    def __init__(self, n_rows: int, n_columns: int) -> None:
        self.values = np.zeros((n_rows, n_columns), np.float32)
        self._velocity = np.zeros(self.values.size, np.float32)

    def descend(self, gradient: Floats, rate: np.float32, decay: np.float32) -> None:
        _update(self.values.ravel(), self._velocity, gradient.ravel(), rate, decay)


class _Descent:
    """Descent on centred features. A parameter has a row for each class of each scorer."""

    def __init__(self, pool: RegionPool, is_present: NDArray[np.bool_]) -> None:
        self.mean = _mean_row(pool)
        self.context_mean = pool.contexts.mean(0)
        self.n_scorers = pool.seen.shape[1]
        n_outputs = self.n_scorers * len(is_present)
        self.weights = _Parameter(n_outputs, len(self.mean))
        self.context_weights = _Parameter(n_outputs, len(self.context_mean))
        self.bias = _Parameter(n_outputs, 1)
        self.bias.values[np.tile(~is_present, self.n_scorers)] = NEVER
        self._buffer = np.empty((IMAGES_PER_BATCH, REGIONS_PER_IMAGE, len(self.mean)), np.float32)

    def step(self, pool: RegionPool, batch: Batch, rate: np.float32, decay: np.float32) -> None:
        shape = batch.rows.shape
        size = batch.rows.size
        rows = self._centred_rows(pool, batch)
        contexts = pool.contexts[batch.images] - self.context_mean
        shared = contexts @ self.context_weights.values.T + self.bias.values.T
        logits = (rows @ self.weights.values.T).reshape(*shape, -1) + shared[:, None]

        # The gradient of the cross-entropy by the logits: (images, regions, scorers, classes).
        probabilities = softmax(logits.reshape(*shape, self.n_scorers, -1))
        errors = probabilities - pool.targets[batch.rows][:, :, None]
        errors *= pool.seen[batch.images][:, None, :, None] / np.float32(size)
        errors = errors.reshape(logits.shape)

        self.weights.descend(errors.reshape(size, -1).T @ rows, rate, decay)
        self.context_weights.descend(errors.sum(1).T @ contexts, rate, decay)
        self.bias.descend(errors.sum((0, 1)), rate, decay=np.float32(0))

    def _centred_rows(self, pool: RegionPool, batch: Batch) -> Floats:
        rows_in_image = batch.rows - pool.starts[batch.images, None]
        for image, rows, out in zip(
            batch.images.tolist(), rows_in_image, self._buffer, strict=True
        ):
            _decode(pool.codes[image], pool.scales[image], rows, self.mean, out)
        return self._buffer.reshape(batch.rows.size, -1)

    def scorers(self) -> list[Scorer]:
        """Return the scorers, with the centring folded into their biases."""
        weights = self.weights.values
        context_weights = self.context_weights.values
        bias = self.bias.values[:, 0] - weights @ self.mean - context_weights @ self.context_mean
        split = [np.split(array, self.n_scorers) for array in (weights, context_weights, bias)]
        return [LinearScores(*arrays) for arrays in zip(*split, strict=True)]


def _mean_row(pool: RegionPool) -> Floats:
    n_images = len(pool.codes)
    images = range(0, n_images, max(1, n_images // _N_CENTRING_IMAGES))
    total = np.sum([pool.scales[i] @ pool.codes[i] for i in images], axis=0)
    return total / sum(len(pool.codes[i]) for i in images)


@kernel
def _decode(
    codes: NDArray[np.int8], scales: Floats, chosen: Counts, mean: Floats, rows: Floats
) -> None:
    """Write the chosen regions' features, less their mean, into `rows`."""
    for i in range(len(chosen)):
        source = codes[chosen[i]]
        scale = scales[chosen[i]]
        target = rows[i]
        for column in range(len(mean)):
            target[column] = np.float32(source[column]) * scale - mean[column]


@kernel
def _update(
    values: Floats, velocity: Floats, gradient: Floats, rate: np.float32, decay: np.float32
) -> None:
    for i in range(len(values)):
        velocity[i] = _MOMENTUM * velocity[i] + gradient[i] + decay * values[i]
        values[i] -= rate * velocity[i]


def fit_binary(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: ArrayLike = 0
) -> Doubles:
    """Return the weights of a small logistic regression that has no bias of its own.

    Labels may be fractions, and a weak Gaussian prior draws the weights towards `start`.
    scikit-learn's regression allows neither, so SciPy minimises the loss.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    prior_mean = np.zeros(rows.shape[1]) + np.asarray(start)

    def loss_and_gradient(coefficients: Doubles) -> tuple[float, Doubles]:
        logits = rows @ coefficients
        offset = coefficients - prior_mean
        loss = weights @ (np.logaddexp(0, logits) - labels * logits)
        gradient = rows.T @ (weights * (expit(logits) - labels))
        pull = _BINARY_PRIOR_PRECISION * offset
        return loss + pull @ offset / 2, gradient + pull

    def hessian(coefficients: Doubles) -> Doubles:
        probabilities = expit(rows @ coefficients)
        curvatures = weights * probabilities * (1 - probabilities)
        return (rows.T * curvatures) @ rows + _BINARY_PRIOR_PRECISION * np.eye(len(coefficients))

    zeros = np.zeros_like(prior_mean)
    return minimize(loss_and_gradient, zeros, jac=True, hess=hessian, method="trust-exact").x
