"""Multinomial logistic regression on regions, by stochastic gradient descent in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.jit import kernel
from segdask.core.settings import Count, Positive, Settings, Share, Weight
from segdask.core.types import Counts, Doubles, Floats, RegionTable
from segdask.recognition.examples import Example

# A batch takes several regions from each of its images, whose shared context is then multiplied once.
_IMAGES_PER_BATCH, _REGIONS_PER_IMAGE = 32, 8
_POOL_BYTES = 2**27  # of examples in memory at once
_MOMENTUM = np.float32(0.9)


class LinearScores(NamedTuple):
    weights: Floats  # (classes, D)
    context_weights: Floats  # (classes, G)
    bias: Floats  # (classes,)

    def __call__(self, table: RegionTable) -> Floats:
        """Return each region's probability of each class."""
        return softmax(table.rows @ self.weights.T + (self.context_weights @ table.context + self.bias))


class Logistic(Settings, frozen=True):
    epochs: Positive = 3.0
    min_steps: Count = 300  # a few images need more than their few epochs
    rate: Positive = 2.0
    decay: Weight = 2e-4  # the penalty on squared weights
    balance: Share = 0.75  # 0 weighs classes by their area, 1 weighs them all alike

    def fit(self, examples: Sequence[Example], class_areas: Doubles, seed: int) -> LinearScores:
        """Learn from examples that may be read from storage each time that they are asked for."""
        rng = np.random.default_rng(seed)
        present = class_areas > 0
        class_weights = np.where(present, class_areas, np.inf) ** -self.balance
        descent = None
        for pool, n_steps, progress in self._pools(examples, class_weights, rng):
            descent = descent or _Descent(pool, present)
            for fraction in np.linspace(*progress, n_steps, endpoint=False):
                descent.step(pool, pool.draw(rng), np.float32(self.rate * (1 - fraction)), np.float32(self.decay))
        assert descent is not None
        return descent.scores()

    def _pools(
        self, examples: Sequence[Example], class_weights: Doubles, rng: np.random.Generator
    ) -> Iterator[tuple["_Pool", int, tuple[float, float]]]:
        """Yield random pools of examples, each with its number of steps and its stretch of the whole descent."""
        probes = [examples[i].codes for i in rng.permutation(len(examples))[:16]]
        n_rows, n_bytes = (len(examples) * np.mean([size(codes) for codes in probes]) for size in (len, np.size))
        n_steps = max(self.min_steps, int(self.epochs * n_rows / (_IMAGES_PER_BATCH * _REGIONS_PER_IMAGE)))
        n_parts = min(len(examples), int(np.ceil(n_bytes / _POOL_BYTES)))
        n_passes = 1 if n_parts == 1 else int(np.ceil(self.epochs))
        parts = [part for _ in range(n_passes) for part in np.array_split(rng.permutation(len(examples)), n_parts)]
        for i, part in enumerate(parts):
            pool = _Pool([examples[j] for j in np.sort(part)], class_weights)
            yield pool, -(-n_steps // len(parts)), (i / len(parts), (i + 1) / len(parts))


class _Pool:
    """Examples in memory, from which regions are drawn in proportion to their weight."""

    def __init__(self, examples: list[Example], class_weights: Doubles) -> None:
        self.codes = np.concatenate([example.codes for example in examples])
        self.scales = np.concatenate([example.scales for example in examples])
        self.contexts = np.stack([example.context for example in examples])
        self.starts = np.cumsum([0, *(len(example.codes) for example in examples)])
        self.targets = np.zeros((len(self.codes), len(class_weights)), np.float32)
        for example, start in zip(examples, self.starts, strict=False):
            self.targets[start : start + len(example.codes), example.classes] = example.truth
        labelled = self.targets.sum(1)
        self.targets /= labelled[:, None]
        known = labelled / np.concatenate([example.areas for example in examples])
        self.cumulative = np.cumsum(np.r_[0, np.sqrt(labelled) * known * (self.targets @ class_weights)])

    def draw(self, rng: np.random.Generator) -> tuple[Counts, Counts]:
        """Return a batch's images, and its rows, grouped by image."""
        bounds = self.cumulative[self.starts]
        images = np.searchsorted(bounds, rng.random(_IMAGES_PER_BATCH) * bounds[-1], "right") - 1
        draws = rng.uniform(bounds[images], bounds[images + 1], (_REGIONS_PER_IMAGE, _IMAGES_PER_BATCH))
        return images, np.searchsorted(self.cumulative[:-1], draws.T.ravel(), "right") - 1


class _Descent:
    """Descent with momentum, on centred features."""

    def __init__(self, pool: _Pool, present: NDArray[np.bool_]) -> None:
        some = slice(None, None, max(1, len(pool.codes) // 2000))
        self.mean: Floats = (pool.scales[some] @ pool.codes[some] / len(pool.scales[some])).astype(np.float32)
        self.context_mean = pool.contexts.mean(0)
        shapes = [(len(present), size) for size in (len(self.mean), len(self.context_mean), 1)]
        self.values = [np.zeros(shape, np.float32) for shape in shapes]
        self.velocities = [np.zeros(shape, np.float32) for shape in shapes]
        self.values[2][~present] = -1e4  # a class with no example is never predicted
        self.rows = np.empty((_IMAGES_PER_BATCH * _REGIONS_PER_IMAGE, len(self.mean)), np.float32)

    def step(self, pool: _Pool, batch: tuple[Counts, Counts], rate: np.float32, decay: np.float32) -> None:
        (images, chosen), (weights, context_weights, bias) = batch, self.values
        _decode(pool.codes, pool.scales, chosen, self.mean, self.rows)
        contexts = pool.contexts[images] - self.context_mean
        logits = self.rows @ weights.T + np.repeat(contexts @ context_weights.T + bias.T, _REGIONS_PER_IMAGE, 0)
        errors = (softmax(logits) - pool.targets[chosen]) / np.float32(len(chosen))
        image_errors = errors.reshape(len(images), _REGIONS_PER_IMAGE, -1).sum(1)
        gradients = errors.T @ self.rows, image_errors.T @ contexts, errors.sum(0)[:, None]
        for i, gradient in enumerate(gradients):
            _update(self.values[i].ravel(), self.velocities[i].ravel(), gradient.ravel(), rate, decay * (i < 2))

    def scores(self) -> LinearScores:
        weights, context_weights, bias = self.values
        return LinearScores(
            weights, context_weights, bias[:, 0] - weights @ self.mean - context_weights @ self.context_mean
        )


def softmax(logits: Floats) -> Floats:
    # The floor keeps denormal numbers, which are very slow, out of the products that follow.
    odds = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -30))
    return odds / odds.sum(1, keepdims=True)


@kernel
def _decode(codes: NDArray[np.int8], scales: Floats, chosen: Counts, mean: Floats, rows: Floats) -> None:
    for i in range(len(chosen)):
        source, target, scale = codes[chosen[i]], rows[i], scales[chosen[i]]
        for column in range(len(mean)):
            target[column] = np.float32(source[column]) * scale - mean[column]


@kernel
def _update(values: Floats, velocity: Floats, gradient: Floats, rate: np.float32, decay: np.float32) -> None:
    for i in range(len(values)):
        velocity[i] = _MOMENTUM * velocity[i] + gradient[i] + decay * values[i]
        values[i] -= rate * velocity[i]
