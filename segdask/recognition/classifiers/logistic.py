"""Multinomial logistic regression on regions, by stochastic gradient descent in bounded memory."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.jit import kernel
from segdask.core.settings import Count, Positive, Weight
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import NEVER, Classifier, Scorer, softmax
from segdask.recognition.examples import Example

# A batch takes several regions from each of its images, whose shared context is then multiplied once.
_IMAGES_PER_BATCH, _REGIONS_PER_IMAGE = 32, 8
_LEAST_ROWS_PER_IMAGE = 32  # in a pool; with more images than that allows, pools take turns
_DRAWS_PER_ROW = 6  # on average, before a pool is sampled anew
_PULL = 0.05
_MOMENTUM = np.float32(0.9)


class LinearScores(NamedTuple):
    weights: Floats  # (classes, D)
    context_weights: Floats  # (classes, G)
    bias: Floats  # (classes,)

    def __call__(self, table: Table) -> Floats:
        """Return each region's probability of each class."""
        return softmax(
            table.times(self.weights) + (self.context_weights @ table.context + self.bias)
        )


class Logistic(Classifier, tag="logistic", frozen=True):
    scorer_type = LinearScores
    epochs: Positive = 1.0
    min_steps: Count = 300
    """A few images need more than their few epochs."""
    rate: Positive = 2.0
    decay: Weight = 2e-4
    """The penalty on squared weights."""
    memory: Positive = 128.0
    """Megabytes of rows to hold at once."""

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        """All the scorers descend together, on the same batches: reading those costs more than the products."""
        rng, descent = np.random.default_rng(seed), None
        parts, n_rows, n_steps = self._plan(examples, rng)
        for i, part in enumerate(parts):
            pool = _Pool(
                (examples[j] for j in part),
                n_rows,
                self.class_weights(class_areas),
                seen[part],
                rng,
            )
            descent = descent or _Descent(pool, class_areas > 0)
            for progress in np.linspace(i, i + 1, n_steps, endpoint=False) / len(parts):
                descent.step(
                    pool,
                    pool.draw(rng),
                    np.float32(self.rate * (1 - progress)),
                    np.float32(self.decay),
                )
            del pool  # before the next is read
        assert descent is not None
        return descent.scorers()

    def _plan(
        self, examples: Sequence[Example], rng: np.random.Generator
    ) -> tuple[list[Counts], int, int]:
        """Return the examples of each pool, the rows to keep of each example, and the steps to take in each pool.

        A pool is a few rows of many images, not all the rows of a few: descent forgets what its pool does not show.
        """
        probes = [examples[i].codes.shape for i in rng.permutation(len(examples))[:8]]
        n_rows, room = (
            len(examples) * np.mean([shape[0] for shape in probes]),
            self.memory * 2**20 / probes[0][1],
        )
        n_parts = min(len(examples), math.ceil(len(examples) * _LEAST_ROWS_PER_IMAGE / room))
        n_passes = (
            math.ceil(self.epochs * n_rows / (_DRAWS_PER_ROW * room * n_parts))
            if n_rows > room
            else 1
        )
        parts = [
            np.sort(part)
            for _ in range(n_passes)
            for part in np.array_split(rng.permutation(len(examples)), n_parts)
        ]
        n_steps = max(
            self.min_steps, self.epochs * n_rows / (_IMAGES_PER_BATCH * _REGIONS_PER_IMAGE)
        )
        return parts, math.ceil(room / len(parts[0])), math.ceil(n_steps / len(parts))


class _Pool:
    """Rows in memory, from which batches are drawn in proportion to their weight."""

    def __init__(
        self,
        examples: Iterable[Example],
        n_rows: int,
        class_weights: Doubles,
        seen: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        columns = []
        for example in examples:
            targets, weights = example.region_truth(len(class_weights))
            masses = _thin(weights * (targets @ class_weights), n_rows, rng)
            kept = masses > 0
            columns.append(
                (
                    example.codes[kept],
                    example.scales[kept],
                    targets[kept],
                    masses[kept],
                    example.context,
                )
            )
        self.codes, self.scales, all_targets, all_weights, contexts = zip(*columns, strict=True)
        self.targets, self.contexts, self.seen = (
            np.concatenate(all_targets),
            np.stack(contexts),
            seen,
        )
        self.starts = np.cumsum([0, *map(len, self.codes)])
        self.cumulative = np.cumsum(np.concatenate([[0], *all_weights]))

    def draw(self, rng: np.random.Generator) -> tuple[Counts, Counts]:
        """Return a batch's images, and the rows of each."""
        bounds = self.cumulative[self.starts]
        images = (
            np.searchsorted(bounds[:-1], rng.random(_IMAGES_PER_BATCH) * bounds[-1], "right") - 1
        )
        draws = rng.uniform(
            bounds[images], bounds[images + 1], (_REGIONS_PER_IMAGE, _IMAGES_PER_BATCH)
        )
        rows = (
            np.minimum(np.searchsorted(self.cumulative, draws, "right"), self.starts[images + 1])
            - 1
        )
        return images, rows.T.copy()


def _thin(weights: Doubles, count: int, rng: np.random.Generator) -> Doubles:
    """Return weights of the same expectation, at most `count` of them not zero (priority sampling; Duffield, 2007)."""
    if np.count_nonzero(weights) <= count:
        return weights
    priorities = weights / (1 - rng.random(len(weights)))
    threshold = np.partition(priorities, -count - 1)[-count - 1]
    return np.where(priorities > threshold, np.maximum(weights, threshold), 0)


class _Descent:
    """Descent with momentum, on centred features. The scorers' classes lie side by side."""

    def __init__(self, pool: _Pool, present: NDArray[np.bool_]) -> None:
        some = range(0, len(pool.codes), max(1, len(pool.codes) // 64))
        sums = np.sum([pool.scales[i] @ pool.codes[i] for i in some], axis=0)
        self.mean, self.context_mean = (
            sums / sum(len(pool.codes[i]) for i in some),
            pool.contexts.mean(0),
        )
        self.n_scorers = pool.seen.shape[1]
        shapes = [
            (self.n_scorers * len(present), size)
            for size in (len(self.mean), len(self.context_mean), 1)
        ]
        self.values = [np.zeros(shape, np.float32) for shape in shapes]
        self.velocities = [np.zeros(shape, np.float32) for shape in shapes]
        self.values[2][np.tile(~present, self.n_scorers)] = NEVER
        self.rows = np.empty((_IMAGES_PER_BATCH, _REGIONS_PER_IMAGE, len(self.mean)), np.float32)

    def step(
        self, pool: _Pool, batch: tuple[Counts, Counts], rate: np.float32, decay: np.float32
    ) -> None:
        (images, chosen), (weights, context_weights, bias) = batch, self.values
        for image, within, target in zip(
            images.tolist(), chosen - pool.starts[images, None], self.rows, strict=True
        ):
            _decode(pool.codes[image], pool.scales[image], within, self.mean, target)
        rows, contexts = (
            self.rows.reshape(chosen.size, -1),
            pool.contexts[images] - self.context_mean,
        )
        logits = (rows @ weights.T).reshape(*chosen.shape, -1) + (
            contexts @ context_weights.T + bias.T
        )[:, None]
        errors = (
            softmax(logits.reshape(*chosen.shape, self.n_scorers, -1))
            - pool.targets[chosen][:, :, None]
        )
        errors *= pool.seen[images][:, None, :, None] / np.float32(chosen.size)
        errors = errors.reshape(logits.shape)
        gradients = (
            errors.reshape(chosen.size, -1).T @ rows,
            errors.sum(1).T @ contexts,
            errors.sum((0, 1)),
        )
        for i, gradient in enumerate(gradients):
            _update(
                self.values[i].ravel(),
                self.velocities[i].ravel(),
                gradient.ravel(),
                rate,
                decay * (i < 2),
            )

    def scorers(self) -> list[Scorer]:
        weights, context_weights, bias = self.values
        arrays = (
            weights,
            context_weights,
            bias[:, 0] - weights @ self.mean - context_weights @ self.context_mean,
        )
        return [
            LinearScores(*own)
            for own in zip(*(np.split(array, self.n_scorers) for array in arrays), strict=True)
        ]


def fit_binary(
    rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, start: Any = 0
) -> Doubles:
    """Return the weights of a small logistic regression with no bias of its own, drawn a little towards `start`."""
    found = (start := np.zeros(rows.shape[1]) + start) * 0
    for _ in range(25):
        chances = 1 / (1 + np.exp(-(rows @ found).clip(-30, 30)))
        hessian = (rows.T * weights * chances * (1 - chances)) @ rows + _PULL * np.eye(len(found))
        step = np.linalg.solve(
            hessian, rows.T @ (weights * (chances - labels)) + _PULL * (found - start)
        )
        found = found - step / max(1, abs(step).max() / 3)
    return found


@kernel
def _decode(
    codes: NDArray[np.int8], scales: Floats, chosen: Counts, mean: Floats, rows: Floats
) -> None:
    for i in range(len(chosen)):
        source, target, scale = codes[chosen[i]], rows[i], scales[chosen[i]]
        for column in range(len(mean)):
            target[column] = np.float32(source[column]) * scale - mean[column]


@kernel
def _update(
    values: Floats, velocity: Floats, gradient: Floats, rate: np.float32, decay: np.float32
) -> None:
    for i in range(len(values)):
        velocity[i] = _MOMENTUM * velocity[i] + gradient[i] + decay * values[i]
        values[i] -= rate * velocity[i]
