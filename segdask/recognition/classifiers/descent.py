"""Stochastic gradient descent on regions, in bounded memory: what our own classifiers share.

The solver is our own because scikit-learn's need all the rows in memory as floats, or take neither
soft targets nor a multinomial loss. This one also fits the folds' classifiers on the same batches.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from segdask.core.process.jit import kernel
from segdask.core.settings import Count, Positive
from segdask.core.types import Counts, Doubles, Floats
from segdask.recognition.classifiers.classifier import Classifier, Scorer, softmax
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


class Learner(Protocol):
    """The parameters of all the scorers, on their way down."""

    def step(self, pool: RegionPool, batch: Batch, remaining: float) -> None:
        """Take one step, at the share `remaining` of the first learning rate."""

    def scorers(self) -> list[Scorer]: ...


class _Schedule(NamedTuple):
    pools: list[Counts]  # the examples in each
    rows_per_image: int
    steps_per_pool: int


class Descent(Classifier, frozen=True):
    """A classifier that is learned by descent. A subclass gives the `learner`."""

    epochs: Positive = 1.0
    """How many times each region is drawn, on average."""
    min_steps: Count = 300
    """The fewest steps to take, since a few images need more than their few epochs."""
    memory: Positive = 128.0
    """How many megabytes of rows to hold at once."""

    def learner(self, pool: RegionPool, is_present: NDArray[np.bool_], seed: int) -> Learner:
        """Return the parameters to start from, given the first pool and the classes that occur."""
        raise NotImplementedError

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        """The scorers descend together, as reading a batch costs more than the products."""
        rng = np.random.default_rng(seed)
        schedule = self._schedule(examples, rng)
        class_weights = self.class_weights(class_areas)
        learner = None
        for number, members in enumerate(schedule.pools):
            chosen = (examples[i] for i in members)
            pool = RegionPool(chosen, schedule.rows_per_image, class_weights, seen[members], rng)
            if learner is None:
                learner = self.learner(pool, class_areas > 0, seed)
            pools_done = np.linspace(number, number + 1, schedule.steps_per_pool, endpoint=False)
            for progress in pools_done / len(schedule.pools):
                learner.step(pool, pool.draw(rng), 1 - progress)
            del pool  # before the next is read
        assert learner is not None
        return learner.scorers()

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


class CentredBatches:
    """Reads batches as floats, less the means of the first pool."""

    def __init__(self, pool: RegionPool) -> None:
        self.mean = _mean_row(pool)
        self.context_mean = pool.contexts.mean(0)
        self._buffer = np.empty((IMAGES_PER_BATCH, REGIONS_PER_IMAGE, len(self.mean)), np.float32)

    def read(self, pool: RegionPool, batch: Batch) -> tuple[Floats, Floats]:
        """Return the regions' rows, image by image, and each image's context."""
        rows_in_image = batch.rows - pool.starts[batch.images, None]
        for image, rows, out in zip(
            batch.images.tolist(), rows_in_image, self._buffer, strict=True
        ):
            _decode(pool.codes[image], pool.scales[image], rows, self.mean, out)
        contexts = pool.contexts[batch.images] - self.context_mean
        return self._buffer.reshape(batch.rows.size, -1), contexts

    def uncentred_bias(self, bias: Floats, weights: Floats, context_weights: Floats) -> Floats:
        """Return the bias with which these weights apply to features that are not centred."""
        return bias - weights @ self.mean - context_weights @ self.context_mean


def logit_gradients(logits: Floats, pool: RegionPool, batch: Batch) -> Floats:
    """Return the gradient of the mean cross-entropy by logits: (images, regions, scorers, classes).

    It is 0 for a scorer that is not to see the image.
    """
    errors = softmax(logits) - pool.targets[batch.rows][:, :, None]
    errors *= pool.seen[batch.images][:, None, :, None] / np.float32(batch.rows.size)
    return errors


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
