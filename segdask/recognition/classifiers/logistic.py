"""Multinomial logistic regression on regions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segdask.core.process.jit import kernel
from segdask.core.settings import Positive, Weight
from segdask.core.types import Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import NEVER, Scorer, softmax
from segdask.recognition.classifiers.descent import (
    CentredBatches,
    Descent,
    Learner,
    logit_gradients,
)
from segdask.recognition.classifiers.region_pool import Batch, RegionPool

# Both are chosen by hand.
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


class Logistic(Descent, tag="logistic", frozen=True):
    scorer_type = LinearScores

    rate: Positive = 2.0
    """The learning rate at the start, from which it falls linearly to 0."""
    decay: Weight = 2e-4
    """The penalty on squared weights."""

    def learner(self, pool: RegionPool, is_present: NDArray[np.bool_], seed: int) -> Learner:
        return _LinearLearner(self, pool, is_present)


class _Parameter:
    """An array that descends with momentum."""

    def __init__(self, n_rows: int, n_columns: int) -> None:
        self.values = np.zeros((n_rows, n_columns), np.float32)
        self._velocity = np.zeros(self.values.size, np.float32)

    def descend(self, gradient: Floats, rate: np.float32, decay: np.float32) -> None:
        _update(self.values.ravel(), self._velocity, gradient.ravel(), rate, decay)


class _LinearLearner:
    """A parameter has a row for each class of each scorer."""

    def __init__(self, settings: Logistic, pool: RegionPool, is_present: NDArray[np.bool_]) -> None:
        self.settings = settings
        self.batches = CentredBatches(pool)
        self.n_scorers = pool.seen.shape[1]
        n_outputs = self.n_scorers * len(is_present)
        self.weights = _Parameter(n_outputs, len(self.batches.mean))
        self.context_weights = _Parameter(n_outputs, len(self.batches.context_mean))
        self.bias = _Parameter(n_outputs, 1)
        self.bias.values[np.tile(~is_present, self.n_scorers)] = NEVER

    def step(self, pool: RegionPool, batch: Batch, remaining: float) -> None:
        shape = batch.rows.shape
        rows, contexts = self.batches.read(pool, batch)
        shared = contexts @ self.context_weights.values.T + self.bias.values.T
        logits = (rows @ self.weights.values.T).reshape(*shape, -1) + shared[:, None]
        by_scorer = logits.reshape(*shape, self.n_scorers, -1)
        errors = logit_gradients(by_scorer, pool, batch).reshape(logits.shape)

        rate = np.float32(self.settings.rate * remaining)
        decay = np.float32(self.settings.decay)
        self.weights.descend(errors.reshape(len(rows), -1).T @ rows, rate, decay)
        self.context_weights.descend(errors.sum(1).T @ contexts, rate, decay)
        self.bias.descend(errors.sum((0, 1)), rate, decay=np.float32(0))

    def scorers(self) -> list[Scorer]:
        weights = self.weights.values
        context_weights = self.context_weights.values
        bias = self.batches.uncentred_bias(self.bias.values[:, 0], weights, context_weights)
        split = [np.split(array, self.n_scorers) for array in (weights, context_weights, bias)]
        return [LinearScores(*arrays) for arrays in zip(*split, strict=True)]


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
