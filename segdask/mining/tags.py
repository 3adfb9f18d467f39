"""Which tags an image has, going by its neighbours' (thesis, section 9.2.1)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Counts, Floats

_FOCUS, _RIDGE = 2.0, 0.1  # the kernel is exp(focus · (likeness − 1))
_N_GROUPED = 24  # of the nearest neighbours
_DOUBTED = 0.8  # what is left of the score of a tag outside the chosen set


class TagLists(NamedTuple):
    """Each image's tags, by number: image i has `tags[starts[i] : starts[i + 1]]`."""

    starts: Counts
    tags: Counts

    def of(self, image: int) -> Counts:
        return self.tags[self.starts[image] : self.starts[image + 1]]

    def table(self, images: Sequence[int] | Counts) -> tuple[Counts, NDArray[np.bool_]]:
        """Return the tags that some images have, and which has which."""
        lists = [self.of(image) for image in images]
        tags, columns = np.unique(np.concatenate([self.tags[:0], *lists]), return_inverse=True)
        table = np.zeros((len(lists), len(tags)), bool)
        table[np.repeat(np.arange(len(lists)), [len(own) for own in lists]), columns] = True
        return tags, table

    def shared(self, tags: Sequence[int] | Counts) -> Counts:
        """Return how many of these tags each image has."""
        return np.diff(np.r_[0, np.isin(self.tags, tags).cumsum()][self.starts])


def transfer(point: Floats, neighbours: Floats, table: NDArray[np.bool_]) -> Floats:
    """Return each tag's score from 0 to 1, by kernel ridge regression on just the neighbours.

    Unlike a plain vote, it counts several neighbours that are like each other for little more than one.
    """
    gram = np.exp(np.float32(_FOCUS) * (neighbours @ neighbours.T - 1)) + np.float32(
        _RIDGE
    ) * np.eye(len(table), dtype=np.float32)
    weights = np.linalg.solve(gram, np.exp(np.float32(_FOCUS) * (neighbours @ point - 1)))
    return (weights @ table / max(float(weights.sum()), 0.5)).clip(0, 1)


def exclusive_sets(table: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    """Split the nearest neighbours' tags into sets, each of one kind of scene.

    A neighbour joins the first set with which it shares a tag, if most pairs of their tags have been seen together.
    """
    together, sets = table.T.astype(np.float32) @ table > 0, list[NDArray[np.bool_]]()
    for own in table[:_N_GROUPED]:
        for tags in sets:
            if (tags & own).any() and together[np.ix_(own, tags)].mean() > 0.5:
                tags |= own
                break
        else:
            sets.append(own.copy())
    return sets


def choose(scores: Floats, table: NDArray[np.bool_]) -> Floats:
    """Return the scores given the likeliest set: that under which every tag outside it is absent."""
    best = max(exclusive_sets(table), key=lambda tags: np.log(1.001 - scores[~tags]).sum())
    return np.where(best, scores, _DOUBTED * scores)
