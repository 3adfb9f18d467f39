"""What tags and boxes say about an image's superpixels: which classes each may have, and how much room each class needs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.jit import kernel
from segdask.core.pixels import Shape
from segdask.core.types import Counts, Floats, Partition
from segdask.recognition.detection_priors import box_cover

_BOX_FILL = 0.35  # of its box, the least that an object covers
_BALANCING_STEPS = 8


class TagsAndBoxes(NamedTuple):
    """One image's tags and boxes, by class number."""

    tags: list[int] | None
    boxes: list[list[float]]  # class, x0, y0, x1, y1
    ignored: list[
        list[float]
    ]  # the same with any class, of crowds and difficult objects, which teach nothing

    def mirrored(self, width: int) -> "TagsAndBoxes":
        def flipped(boxes: list[list[float]]) -> list[list[float]]:
            return [[label, width - x1, y0, width - x0, y1] for label, x0, y0, x1, y1 in boxes]

        return TagsAndBoxes(self.tags, flipped(self.boxes), flipped(self.ignored))


class Limits(NamedTuple):
    prior: Floats  # (superpixels, classes), from 0 to 1
    least: Floats  # (classes,) the share of the frame that each must cover


class WeakLabels(NamedTuple):
    """An image's tags and boxes, laid on its superpixels."""

    tagged: bool  # it has a list of tags, though perhaps an empty one
    tags: Counts
    boxed: Counts  # (b,) classes
    cover: Floats  # (superpixels, b) the share of each superpixel that lies in a box of that class
    outlying: Floats  # (superpixels,) 0 in the middle of the frame, about 1 at its rim
    known: Floats  # (superpixels,) the share of each superpixel that may be learned from

    def limits(
        self,
        areas: Floats,
        unmarked: NDArray[np.bool_],
        share: float,
        centring: float,
        beliefs: Floats | None = None,
    ) -> Limits:
        """`areas` sum to 1. `unmarked`, (2, classes), are the classes that need no box, and that need no tag.

        `beliefs`, the probability that each class is present, take the place of the tags.
        """
        free = unmarked[int(self.tagged)]
        beliefs = (
            np.isin(np.arange(len(free)), self.tags).astype(np.float32)
            if beliefs is None
            else beliefs
        )
        prior, least = tag_limits(beliefs * ~free, free, self.outlying, share, centring)
        prior[:, self.boxed], least[self.boxed] = self.cover**4, _BOX_FILL * (areas @ self.cover)
        return Limits(prior, least)


def tag_limits(
    beliefs: Floats, free: NDArray[np.bool_], outlying: Floats, share: float, centring: float
) -> Limits:
    # Tags cannot tell an object from what is always around it, as a road is around cars. Photographers can.
    central = np.exp(np.float32(-centring * free.any() / max(1, beliefs.sum())) * outlying)
    least = share * np.square(beliefs) / max(1, beliefs.sum() + 1.5 * free.any())
    return Limits(np.outer(central, beliefs + np.float32(1e-12)) + free, least.astype(np.float32))


def lay_weak_labels(superpixels: Partition, shape: Shape, marks: TagsAndBoxes) -> WeakLabels:
    """The boxes are measured in an image of `shape`."""
    tags, boxes, ignored = marks
    boxed = sorted({int(box[0]) for box in boxes})
    covers = [
        box_cover(superpixels, shape, [box[1:] for box in boxes if box[0] == label])
        for label in boxed
    ]
    cover = np.array(covers, np.float32).reshape(len(boxed), superpixels.n_regions).T
    numbers = np.array(sorted(set(tags or ())), np.int64)
    known = np.ones(superpixels.n_regions, np.float32)
    if ignored:
        unknown = box_cover(superpixels, shape, [box[1:] for box in ignored])
        known[:] = np.maximum(1 - unknown, cover.max(1, initial=0))
    return WeakLabels(
        tags is not None, numbers, np.array(boxed, np.int64), cover, outlying(superpixels), known
    )


def outlying(superpixels: Partition) -> Floats:
    labels = superpixels.labels
    ys, xs = (4 * np.square((np.arange(n) + 0.5) / n - 0.5) for n in labels.shape)
    distances = np.bincount(labels.ravel(), np.add.outer(ys, xs).ravel()) / np.bincount(
        labels.ravel()
    )
    distances[np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]] += 0.5
    return (distances / 1.5).astype(np.float32)


def constrain(scores: Floats, areas: Floats, limits: Limits) -> Floats:
    """Return the superpixels' probabilities under the limits: as near to `scores` as gives every class its room."""
    odds = np.ascontiguousarray(((scores + np.float32(1e-7)) * limits.prior).T)
    balance(odds, areas, limits.least[None], np.array([0, len(areas)]))
    return odds.T


@kernel
def balance(odds: Floats, areas: Floats, least: Floats, starts: Counts) -> None:
    """Sinkhorn's scaling of odds, (classes, superpixels), in place. Only the classes that fall short are raised.

    Image i has the superpixels from `starts[i]` to `starts[i + 1]`, and the row `least[i]`.
    """
    inverses = np.empty(len(areas), np.float32)
    for image in range(len(least)):
        start, stop, gains = starts[image], starts[image + 1], np.ones(len(odds), np.float32)
        own, shares = inverses[start:stop], areas[start:stop]
        for step in range(_BALANCING_STEPS):
            own[:], moved = 1e-30, False
            for c in range(len(odds)):
                row, gain = odds[c, start:stop], gains[c]
                for i in range(len(own)):
                    own[i] += gain * row[i]
            for i in range(len(own)):
                own[i] = np.float32(1) / own[i]
            for c in range(len(odds) if step + 1 < _BALANCING_STEPS else 0):
                if least[image, c] > 0:
                    row, gain, mass = odds[c, start:stop], gains[c], 1e-12
                    for i in range(len(own)):
                        mass += shares[i] * (gain * row[i] * own[i])
                    gains[c] = max(gain * min(least[image, c] / mass, 10), 1)
                    moved |= gains[c] != gain
            if not moved:
                break
        for c in range(len(odds)):
            row, gain = odds[c, start:stop], gains[c]
            for i in range(len(own)):
                row[i] = gain * row[i] * own[i]
