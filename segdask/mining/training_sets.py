"""The images that teach each tag (thesis, section 9.2.2)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from segdask.core.types import Counts, Floats
from segdask.mining.tags import TagLists

N_SCENE = 8  # the nearest neighbours; a tag that all of them have is part of the scene
_MOST_COMPARED = 2000


class Lesson(NamedTuple):
    tag: int
    kind: str  # "scene" if it is on all the nearest neighbours, "object" if on some, or "part"
    positives: list[int]
    negatives: list[int]


def plan_lesson(
    tag: int,
    whole: int | None,
    retrieved: Counts,
    lists: TagLists,
    likeness: Callable[[Counts], Floats],
    sizes: tuple[int, int],
) -> Lesson:
    """`retrieved` are tagged images, the nearest first; `whole` is what the tag is a part of, if anything."""
    tags, table = lists.table(retrieved)
    has = table @ (tags == tag)
    positives = retrieved[has][: sizes[0]]
    if len(positives) < sizes[0]:
        positives = nearest_of(np.flatnonzero(lists.shared([tag])), likeness, sizes[0])
    # A negative should hold all that the positives hold but the tag, so that the tag is all that tells them apart.
    company = np.where(tags == tag, 0, table[has][: sizes[0]].mean(0) if has.any() else 0) + 2 * (
        tags == whole
    )
    shared = (table @ company)[~has]
    negatives = retrieved[~has][
        np.argsort(-np.round(3 * shared), kind="stable")[: min(sizes[1], (shared > 0.4).sum())]
    ]
    if len(negatives) < sizes[1]:
        counts = np.where(
            lists.shared([tag]) | (np.diff(lists.starts) == 0),
            -1,
            lists.shared(tags[company > 0.4]),
        )
        counts[negatives] = -1
        more = nearest_of(
            np.flatnonzero(counts == max(0, counts.max())), likeness, sizes[1] - len(negatives)
        )
        negatives = np.r_[negatives, more]
    kind = "part" if whole is not None else "scene" if has[:N_SCENE].all() else "object"
    return Lesson(tag, kind, positives.tolist(), negatives.tolist())


def nearest_of(images: Counts, likeness: Callable[[Counts], Floats], count: int) -> Counts:
    images = images[:: 1 + len(images) // max(_MOST_COMPARED, 4 * count)]
    return images[np.argsort(-likeness(images), kind="stable")[:count]]
