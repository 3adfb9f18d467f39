"""What every classifier of regions is."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from segdask.core.settings import Settings, Share
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.examples import Example
from segdask.recognition.parts import Part


class Scorer(Part, Protocol):
    """A named tuple of what was learned."""

    def __call__(self, table: Table) -> Floats:
        """Return each region's probability of each class."""


class Classifier(Settings, tag_field="name", frozen=True):
    scorer_type: ClassVar[type[Scorer]]
    balance: Share = 0.75
    """0 weighs classes by their area, 1 weighs them all alike."""

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        """Learn one scorer for each column of `seen`, (examples, scorers), from the examples that it marks.

        An example may be read from storage each time that it is asked for.
        """
        raise NotImplementedError

    def require_extras(self) -> None:
        """Raise an error if it needs a library that is not installed."""

    def class_weights(self, class_areas: Doubles) -> Doubles:
        return np.where(class_areas > 0, np.maximum(class_areas, 1e-12) ** -self.balance, 0)


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    """The floor keeps denormal numbers, which are very slow, out of the products that follow."""
    odds = logits - logits.max(axis, keepdims=True)
    np.exp(np.maximum(odds, -30, out=odds), out=odds)
    return np.divide(odds, odds.sum(axis, keepdims=True), out=odds)


NEVER = -1e4  # the logit of a class with no example


def draw_regions(
    examples: Sequence[Example], class_weights: Doubles, count: int, rng: np.random.Generator
) -> tuple[Floats, Counts, Counts]:
    """Draw by weight without replacement, in one pass: keep the lowest of each row's exponential wait.

    Return the rows, their classes, and their examples' numbers.
    """
    kept: list[tuple[np.ndarray, ...]] = []
    for i, example in enumerate(examples):
        shares, weights = example.region_truth(len(class_weights))
        weights = weights * class_weights[shares.argmax(1)] * (shares.max(1) > 0.5)
        some, rows = np.flatnonzero(weights), joined(example.table())
        kept.append(
            (
                rng.exponential(1 / weights[some]),
                rows[some],
                shares[some].argmax(1),
                np.full(len(some), i),
            )
        )
        if len(kept) > 16 or i == len(examples) - 1:
            columns = [np.concatenate(column) for column in zip(*kept, strict=True)]
            lowest = np.argsort(columns[0], kind="stable")[:count]
            kept = [tuple(column[lowest] for column in columns)]
    return kept[0][1], kept[0][2], kept[0][3]


def joined(table: Table) -> Floats:
    return np.hstack(
        [table.rows, np.broadcast_to(table.context, (len(table.rows), len(table.context)))]
    )
