"""A bounded sample of the training regions, held in memory, from which batches are drawn."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Doubles
from segdask.recognition.examples import Example

# A batch takes several regions from each of its images, whose shared context is then multiplied
# only once. Both are chosen by hand.
IMAGES_PER_BATCH = 32
REGIONS_PER_IMAGE = 8


class Batch(NamedTuple):
    images: Counts  # (images,) their numbers in the pool
    rows: Counts  # (images, regions) their numbers in the pool


class RegionPool:
    """Rows are numbered through all the images: image i has `starts[i]` up to `starts[i + 1]`."""

    def __init__(
        self,
        examples: Iterable[Example],
        rows_per_image: int,
        class_weights: Doubles,
        seen: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        """`seen`, (examples, scorers), tells which scorers learn from each example."""
        self.seen = seen
        # These two stay as one array an image, since joining them would double the memory.
        self.codes = []
        self.scales = []
        all_targets = []
        all_weights = []
        contexts = []
        for example in examples:
            targets, weights = example.region_truth(len(class_weights))
            thinned = _thin(weights * (targets @ class_weights), rows_per_image, rng)
            kept = thinned > 0
            self.codes.append(example.codes[kept])
            self.scales.append(example.scales[kept])
            all_targets.append(targets[kept])
            all_weights.append(thinned[kept])
            contexts.append(example.context)
        self.targets = np.concatenate(all_targets)
        self.contexts = np.stack(contexts)
        self.starts = np.cumsum([0, *map(len, self.codes)])
        self._cumulative_weights = np.cumsum(np.concatenate([[0], *all_weights]))

    def draw(self, rng: np.random.Generator) -> Batch:
        """Draw images in proportion to their weight, and then rows of each in the same way."""
        bounds = self._cumulative_weights[self.starts]
        image_draws = rng.random(IMAGES_PER_BATCH) * bounds[-1]
        images = np.searchsorted(bounds[:-1], image_draws, "right") - 1
        shape = (REGIONS_PER_IMAGE, IMAGES_PER_BATCH)
        row_draws = rng.uniform(bounds[images], bounds[images + 1], shape)
        ends = np.searchsorted(self._cumulative_weights, row_draws, "right")
        # Rounding must not carry a draw into the next image.
        rows = np.minimum(ends, self.starts[images + 1]) - 1
        return Batch(images, rows.T.copy())


def _thin(weights: Doubles, count: int, rng: np.random.Generator) -> Doubles:
    """Return weights of the same expectation, of which at most `count` are not zero.

    This is priority sampling (Duffield, 2007).
    """
    if np.count_nonzero(weights) <= count:
        return weights
    priorities = weights / (1 - rng.random(len(weights)))
    threshold = np.partition(priorities, -count - 1)[-count - 1]
    return np.where(priorities > threshold, np.maximum(weights, threshold), 0)
