"""Which tags an image has, going by its neighbours' (thesis, section 9.2.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Floats

# These constants are all chosen by hand.
_INVERSE_TEMPERATURE = np.float32(2)  # the kernel is exp(this · (similarity − 1))
_RIDGE_PENALTY = np.float32(0.1)
_N_GROUPED = 24  # the nearest neighbours, whose tags are split into sets
_OUTSIDE_DISCOUNT = 0.8  # what is left of the score of a tag outside the chosen set

Flags = NDArray[np.bool_]


class TagLists(NamedTuple):
    """Each image's tags, by number: image i has `tags[starts[i] : starts[i + 1]]`."""

    starts: Counts
    tags: Counts

    def of(self, image: int) -> Counts:
        return self.tags[self.starts[image] : self.starts[image + 1]]

    def table(self, images: Sequence[int] | Counts) -> tuple[Counts, Flags]:
        """Return the tags that these images have, and which has which, (images, tags)."""
        lists = [self.of(image) for image in images]
        # The empty slice gives the type, should there be no images.
        occurrences = np.concatenate([self.tags[:0], *lists])
        tags, columns = np.unique(occurrences, return_inverse=True)
        rows = np.repeat(np.arange(len(lists)), [len(own) for own in lists])
        table = np.zeros((len(lists), len(tags)), bool)
        table[rows, columns] = True
        return tags, table

    def shared(self, tags: Sequence[int] | Counts) -> Counts:
        """Return how many of these tags each image has."""
        running_total = np.r_[0, np.isin(self.tags, tags).cumsum()]
        return np.diff(running_total[self.starts])


def transfer(point: Floats, neighbours: Floats, table: Flags) -> Floats:
    """Return each tag's score from 0 to 1, by kernel ridge regression on just the neighbours.

    Unlike a plain vote, it counts several neighbours that are alike for little more than one.
    """
    penalty = _RIDGE_PENALTY * np.eye(len(table), dtype=np.float32)
    gram = _kernel(neighbours @ neighbours.T) + penalty
    weights = np.linalg.solve(gram, _kernel(neighbours @ point))
    # The floor keeps the scores low where no neighbour is near.
    total = max(float(weights.sum()), 0.5)
    return (weights @ table / total).clip(0, 1)


def _kernel(similarities: Floats) -> Floats:
    return np.exp(_INVERSE_TEMPERATURE * (similarities - 1))


def exclusive_sets(table: Flags) -> list[Flags]:
    """Split the nearest neighbours' tags into sets, each of one kind of scene.

    A neighbour joins the first set with which it shares a tag, if most pairs of their tags have
    been seen together.
    """
    seen_together = table.T.astype(np.float32) @ table > 0
    sets: list[Flags] = []
    for own in table[:_N_GROUPED]:
        for tags in sets:
            if (tags & own).any() and seen_together[np.ix_(own, tags)].mean() > 0.5:
                tags |= own
                break
        else:
            sets.append(own.copy())
    return sets


def choose(scores: Floats, table: Flags) -> Floats:
    """Return the scores, lowered outside the likeliest of the exclusive sets."""

    def log_likelihood(tags: Flags) -> float:
        # That of every tag outside the set being absent.
        return np.log(1.001 - scores[~tags]).sum()

    likeliest = max(exclusive_sets(table), key=log_likelihood)
    return np.where(likeliest, scores, _OUTSIDE_DISCOUNT * scores)
