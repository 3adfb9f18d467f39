"""What every classifier of regions is, and the steps that several of them share."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from segdask.core.settings import Settings, Share
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.examples import Example
from segdask.recognition.parts import Part

# The logit of a class with no example. Any value far below the others would do.
NEVER = -1e4
# Softmax puts no logit further than this below the largest. That keeps denormal numbers, which are
# very slow, out of the products that follow. Chosen by hand.
_LOGIT_FLOOR = -30
# The draws from this many images are held before they are thinned. It only bounds the memory.
_IMAGES_BETWEEN_THINNINGS = 16


class Scorer(Part, Protocol):
    """What a classifier learned."""

    def __call__(self, table: Table) -> Floats:
        """Return each region's probability of each class."""


class Classifier(Settings, tag_field="name", frozen=True):
    scorer_type: ClassVar[type[Scorer]]

    balance: Share = 0.75
    """At 0, classes are weighed by their area; at 1, they all weigh the same."""

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        """Learn a scorer for each column of `seen`, (examples, scorers), from the examples marked.

        An example may be read from storage each time that it is asked for.
        """
        raise NotImplementedError

    def require_extras(self) -> None:
        """Raise an error if it needs a library that is not installed."""

    def class_weights(self, class_areas: Doubles) -> Doubles:
        """Return how much a pixel of each class counts."""
        return np.where(class_areas > 0, np.maximum(class_areas, 1e-12) ** -self.balance, 0)


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return probabilities. Unlike SciPy's, it has a floor, and `predict` need not import it."""
    odds = logits - logits.max(axis, keepdims=True)
    np.maximum(odds, _LOGIT_FLOOR, out=odds)
    np.exp(odds, out=odds)
    return np.divide(odds, odds.sum(axis, keepdims=True), out=odds)


class RegionSample(NamedTuple):
    """Regions that were drawn from the training images."""

    rows: Floats  # with their images' context
    labels: Counts
    owners: Counts  # the number of each one's example
    waits: Doubles  # random; the regions with the shortest are the ones drawn


def draw_regions(
    examples: Sequence[Example], class_weights: Doubles, count: int, rng: np.random.Generator
) -> RegionSample:
    """Draw regions by weight, without replacement, in one pass over the examples.

    Each region waits for an exponential time whose rate is its weight, and the first `count` win.
    A region takes part only if one class covers more than half of its labelled pixels.
    """
    samples: list[RegionSample] = []
    for number, example in enumerate(examples):
        shares, weights = example.region_truth(len(class_weights))
        labels = shares.argmax(1)
        has_majority = shares.max(1) > 0.5
        weights = weights * class_weights[labels] * has_majority
        eligible = np.flatnonzero(weights)
        rows = with_context(example.table())[eligible]
        owners = np.full(len(eligible), number)
        waits = rng.exponential(1 / weights[eligible])
        samples.append(RegionSample(rows, labels[eligible], owners, waits))
        if len(samples) > _IMAGES_BETWEEN_THINNINGS:
            samples = [_shortest_waits(samples, count)]
    return _shortest_waits(samples, count)


def _shortest_waits(samples: Sequence[RegionSample], count: int) -> RegionSample:
    merged = RegionSample(*map(np.concatenate, zip(*samples, strict=True)))
    shortest = np.argsort(merged.waits, kind="stable")[:count]
    return RegionSample._make(column[shortest] for column in merged)


def with_context(table: Table) -> Floats:
    """Return the regions' rows, each followed by the whole image's features."""
    context = np.broadcast_to(table.context, (len(table.rows), len(table.context)))
    return np.hstack([table.rows, context])
