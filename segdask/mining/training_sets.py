"""The positive and negative images from which each tag is learned (thesis, section 9.2.2)."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from segdask.core.types import Counts, Floats
from segdask.mining.tags import Flags, TagLists

# These constants are all chosen by hand.
_N_SCENE = 8  # a tag that all of this many nearest neighbours have is part of the scene
_MOST_COMPARED = 2000  # images, when the whole collection is searched for more
_USUAL_COMPANY = 0.4  # a tag usually goes with another if more than this share of positives have it
_WHOLE_BONUS = 2  # a part's whole counts for this many other tags

Kind = Literal["scene", "object", "part"]


class MinedSet(NamedTuple):
    """One tag's training set."""

    tag: int
    kind: Kind  # "scene" if it is on all the nearest neighbours, and "object" if only on some
    positives: list[int]
    negatives: list[int]


def mine_set(
    tag: int,
    whole: int | None,
    retrieved: Counts,
    lists: TagLists,
    similarity: Callable[[Counts], Floats],
    sizes: tuple[int, int],
) -> MinedSet:
    """Choose one tag's training set, from the whole collection where the neighbours are too few.

    `retrieved` are tagged images, the nearest first. `whole` is what the tag is a part of, if
    anything. `similarity` compares images with the query. `sizes` are the numbers of positives and
    of negatives that are wanted.
    """
    n_positives, n_negatives = sizes
    tags, table = lists.table(retrieved)
    has_tag = table @ (tags == tag)
    positives = retrieved[has_tag][:n_positives]
    if len(positives) < n_positives:
        positives = _nearest_of(np.flatnonzero(lists.shared([tag])), similarity, n_positives)

    # A negative should hold all that the positives hold but the tag, so that the tag is all that
    # tells them apart. Each other tag counts by its share of the positives.
    company = np.zeros(len(tags))
    if has_tag.any():
        company = table[has_tag][:n_positives].mean(0)
    company[tags == tag] = 0
    company[tags == whole] += _WHOLE_BONUS
    overlaps = (table @ company)[~has_tag]
    # Overlaps are rounded to thirds, so that among similar ones the nearer image comes first.
    order = np.argsort(-np.round(3 * overlaps), kind="stable")
    n_suitable = min(n_negatives, (overlaps > _USUAL_COMPANY).sum())
    negatives = retrieved[~has_tag][order[:n_suitable]]
    if len(negatives) < n_negatives:
        candidates = _best_negatives(lists, tag, tags[company > _USUAL_COMPANY], negatives)
        more = _nearest_of(candidates, similarity, n_negatives - len(negatives))
        negatives = np.r_[negatives, more]
    return MinedSet(tag, _kind_of(whole, has_tag), positives.tolist(), negatives.tolist())


def _best_negatives(lists: TagLists, tag: int, company: Counts, taken: Counts) -> Counts:
    """Return the tagged images, not yet `taken`, that lack the tag and have most of its company."""
    overlaps = lists.shared(company)
    is_untagged = np.diff(lists.starts) == 0
    overlaps[is_untagged] = -1
    overlaps[lists.shared([tag]) > 0] = -1
    overlaps[taken] = -1
    return np.flatnonzero(overlaps == max(0, overlaps.max()))


def _kind_of(whole: int | None, has_tag: Flags) -> Kind:
    if whole is not None:
        return "part"
    return "scene" if has_tag[:_N_SCENE].all() else "object"


def _nearest_of(images: Counts, similarity: Callable[[Counts], Floats], count: int) -> Counts:
    """Return the `count` images most like the query, among an even sample if they are many."""
    stride = 1 + len(images) // max(_MOST_COMPARED, 4 * count)
    images = images[::stride]
    return images[np.argsort(-similarity(images), kind="stable")[:count]]
