"""A perceptron with one hidden layer, learned by AdamW (Loshchilov and Hutter, 2019)."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.process.jit import kernel
from segdask.core.settings import Count, Positive, Share, Weight
from segdask.core.types import Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import NEVER, Scorer, softmax
from segdask.recognition.classifiers.descent import (
    CentredBatches,
    Descent,
    Learner,
    logit_gradients,
)
from segdask.recognition.classifiers.region_pool import Batch, RegionPool

# Adam's usual constants (Kingma and Ba, 2015).
_MEAN_MEMORY = 0.9
_SQUARE_MEMORY = 0.999
_EPSILON = np.float32(1e-8)
_WARM_UP_STEPS = 20  # over which the learning rate rises; chosen by hand


class PerceptronScores(NamedTuple):
    weights: Floats  # (hidden units, features of a region)
    context_weights: Floats  # (hidden units, features of the whole image)
    bias: Floats  # (hidden units,)
    output_weights: Floats  # (hidden units, classes)
    output_bias: Floats  # (classes,)

    def __call__(self, table: Table) -> Floats:
        """Return each region's probability of each class."""
        hidden = table.times(self.weights)
        hidden += self.context_weights @ table.context + self.bias
        np.maximum(hidden, 0, out=hidden)
        return softmax(hidden @ self.output_weights + self.output_bias)


class Perceptron(Descent, tag="perceptron", frozen=True):
    scorer_type = PerceptronScores

    balance: Share = 0.3
    """At 0, classes are weighed by their area; at 1, they all weigh the same."""
    epochs: Positive = 0.3
    """How many times each region is drawn, on average."""
    min_steps: Count = 400
    """The fewest steps to take, since a few images need more than their few epochs."""
    hidden: Annotated[int, Meta(ge=1, le=4096)] = 96
    """The number of hidden units."""
    rate: Positive = 3.0
    """The learning rate at the start, in thousandths, from which it falls linearly to 0."""
    decay: Weight = 0.1
    """Each step shrinks the weights by this many times the learning rate."""

    def learner(self, pool: RegionPool, is_present: NDArray[np.bool_], seed: int) -> Learner:
        return _PerceptronLearner(self, pool, is_present, np.random.default_rng(seed))


class _Parameter:
    """An array, with Adam's running means of its gradient and of that gradient's square."""

    def __init__(self, values: np.ndarray, decay: float) -> None:
        self.values = values.astype(np.float32)
        self._decay = decay
        self._means = np.zeros(values.size, np.float32)
        self._squares = np.zeros(values.size, np.float32)

    def descend(self, gradient: Floats, rate: float, n_steps: int) -> None:
        # The running means start at 0, and this corrects for that.
        correction = math.sqrt(1 - _SQUARE_MEMORY**n_steps) / (1 - _MEAN_MEMORY**n_steps)
        step_size = np.float32(rate * correction)
        kept = np.float32(max(0, 1 - rate * self._decay))
        _adam(self.values.ravel(), self._means, self._squares, gradient.ravel(), step_size, kept)


class _PerceptronLearner:
    """The scorers' hidden units lie side by side, so one product serves them all."""

    def __init__(
        self,
        settings: Perceptron,
        pool: RegionPool,
        is_present: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        self.rate = settings.rate / 1000
        self.batches = CentredBatches(pool)
        self.n_scorers = pool.seen.shape[1]
        self.n_steps = 0
        n_units = self.n_scorers * settings.hidden
        n_features = len(self.batches.mean)
        outputs = (self.n_scorers, settings.hidden, len(is_present))

        def random(shape: tuple[int, ...], n_inputs: int) -> _Parameter:
            return _Parameter(rng.uniform(-1, 1, shape) / math.sqrt(n_inputs), settings.decay)

        self.weights = random((n_units, n_features), 4 * n_features)
        no_context = np.zeros((n_units, len(self.batches.context_mean)))
        self.context_weights = _Parameter(no_context, settings.decay)
        self.bias = _Parameter(np.zeros(n_units), decay=0)
        self.output_weights = random(outputs, settings.hidden)
        never_if_absent = np.where(is_present, 0, NEVER)
        self.output_bias = _Parameter(np.tile(never_if_absent, (self.n_scorers, 1, 1)), decay=0)

    def step(self, pool: RegionPool, batch: Batch, remaining: float) -> None:
        shape = batch.rows.shape  # (images, regions)
        rows, contexts = self.batches.read(pool, batch)
        hidden = (rows @ self.weights.values.T).reshape(*shape, -1)
        hidden += (contexts @ self.context_weights.values.T + self.bias.values)[:, None]
        np.maximum(hidden, 0, out=hidden)
        # The output layer works on (scorers, rows, hidden units or classes).
        by_scorer = hidden.reshape(len(rows), self.n_scorers, -1).swapaxes(0, 1)
        logits = by_scorer @ self.output_weights.values + self.output_bias.values

        errors = logit_gradients(
            logits.swapaxes(0, 1).reshape(*shape, self.n_scorers, -1), pool, batch
        )
        errors = errors.reshape(len(rows), self.n_scorers, -1).swapaxes(0, 1)
        hidden_errors = errors @ self.output_weights.values.swapaxes(1, 2)
        hidden_errors = hidden_errors.swapaxes(0, 1).reshape(hidden.shape) * (hidden > 0)

        self.n_steps += 1
        rate = self.rate * min(remaining, self.n_steps / _WARM_UP_STEPS)
        for parameter, gradient in (
            (self.weights, hidden_errors.reshape(len(rows), -1).T @ rows),
            (self.context_weights, hidden_errors.sum(1).T @ contexts),
            (self.bias, hidden_errors.sum((0, 1))),
            (self.output_weights, by_scorer.swapaxes(1, 2) @ errors),
            (self.output_bias, errors.sum(1)),
        ):
            parameter.descend(gradient, rate, self.n_steps)

    def scorers(self) -> list[Scorer]:
        weights = self.weights.values
        context_weights = self.context_weights.values
        bias = self.batches.uncentred_bias(self.bias.values, weights, context_weights)
        hidden = [np.split(array, self.n_scorers) for array in (weights, context_weights, bias)]
        outputs = (self.output_weights.values, self.output_bias.values[:, 0])
        return [PerceptronScores(*arrays) for arrays in zip(*hidden, *outputs, strict=True)]


@kernel
def _adam(
    values: Floats,
    means: Floats,
    squares: Floats,
    gradient: Floats,
    step_size: np.float32,
    kept: np.float32,
) -> None:
    for i in range(len(values)):
        # The small term keeps an idle unit's means from becoming denormal numbers, which are slow.
        own = gradient[i] + np.float32(1e-15)
        means[i] += np.float32(1 - _MEAN_MEMORY) * (own - means[i])
        squares[i] += np.float32(1 - _SQUARE_MEMORY) * (own * own - squares[i])
        values[i] = kept * values[i] - step_size * means[i] / (np.sqrt(squares[i]) + _EPSILON)
