"""What tags and boxes say of an image: where each class may be, and how much it must cover."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.imaging.pixels import Shape
from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Floats, Partition
from segdask.recognition.detection_priors import box_cover

# All of these are chosen by hand.
# An object covers at least this share of its box.
_BOX_FILL = 0.35
# A boxed class's prior is its cover to this power, so a superpixel that sticks out is unlikely.
_COVER_POWER = 4
# In sharing out an image among its tags, the background counts as this many of them.
_BACKGROUND_TAGS = 1.5
# Touching the edge of the frame adds this to a superpixel's squared distance from the centre.
_EDGE_PENALTY = 0.5
_SINKHORN_STEPS = 8
# One step raises a class's odds by at most this factor.
_MAX_GAIN_PER_STEP = 10

Box = list[float]  # class, x0, y0, x1, y1


class TagsAndBoxes(NamedTuple):
    """One image's weak labels, by class number."""

    tags: list[int] | None
    boxes: list[Box]
    ignored: list[Box]  # of crowds and difficult objects, of any class; nothing is learned there

    def mirrored(self, width: int) -> "TagsAndBoxes":
        def flipped(boxes: list[Box]) -> list[Box]:
            return [[label, width - x1, y0, width - x0, y1] for label, x0, y0, x1, y1 in boxes]

        return TagsAndBoxes(self.tags, flipped(self.boxes), flipped(self.ignored))


class Constraints(NamedTuple):
    """Constraints on the labels of an image's superpixels."""

    prior: Floats  # (superpixels, classes), from 0 to 1
    least: Floats  # (classes,) the share of the frame that each must cover


class WeakLabels(NamedTuple):
    """An image's tags and boxes, laid on its superpixels."""

    tagged: bool  # it has a list of tags, though perhaps an empty one
    tags: Counts
    boxed: Counts  # (b,) the classes that have a box
    cover: Floats  # (superpixels, b) the share of each superpixel that lies in a box of that class
    distance_from_centre: Floats  # (superpixels,) 0 in the middle of the frame, about 1 at its rim
    known: Floats  # (superpixels,) the share of each superpixel that may be learned from

    def limits(
        self,
        areas: Floats,
        unmarked: NDArray[np.bool_],
        share: float,
        centring: float,
        beliefs: Floats | None = None,
    ) -> Constraints:
        """Return the constraints on superpixels whose `areas` sum to 1.

        `unmarked`, (2, classes), tells which classes need no box, and which need no tag. `beliefs`,
        the probability that each class is present, take the place of the tags.
        """
        is_free = unmarked[int(self.tagged)]
        if beliefs is None:
            beliefs = np.isin(np.arange(len(is_free)), self.tags).astype(np.float32)
        prior, least = tag_constraints(
            beliefs * ~is_free, is_free, self.distance_from_centre, share, centring
        )
        prior[:, self.boxed] = self.cover**_COVER_POWER
        least[self.boxed] = _BOX_FILL * (areas @ self.cover)
        return Constraints(prior, least)


def tag_constraints(
    beliefs: Floats,
    free: NDArray[np.bool_],
    distance_from_centre: Floats,
    share: float,
    centring: float,
) -> Constraints:
    """Return the constraints from tags. The `free` classes, such as background, need no tag."""
    n_tags = beliefs.sum()
    has_background = free.any()
    # Tags cannot tell an object from what is always around it, as a road is around cars. But
    # photographers put the object in the middle.
    falloff = np.float32(centring * has_background / max(1, n_tags))
    centrality = np.exp(-falloff * distance_from_centre)
    prior = np.outer(centrality, beliefs + np.float32(1e-12)) + free
    least = share * np.square(beliefs) / max(1, n_tags + _BACKGROUND_TAGS * has_background)
    return Constraints(prior, least.astype(np.float32))


def lay_weak_labels(superpixels: Partition, shape: Shape, labels: TagsAndBoxes) -> WeakLabels:
    """Lay tags and boxes on the superpixels. The boxes are measured in an image of `shape`."""
    boxed = sorted({int(box[0]) for box in labels.boxes})
    covers = np.zeros((len(boxed), superpixels.n_regions), np.float32)
    for row, label in enumerate(boxed):
        corners = [box[1:] for box in labels.boxes if box[0] == label]
        covers[row] = box_cover(superpixels, shape, corners)
    known = np.ones(superpixels.n_regions, np.float32)
    if labels.ignored:
        ignored = box_cover(superpixels, shape, [box[1:] for box in labels.ignored])
        known[:] = np.maximum(1 - ignored, covers.max(0, initial=0))
    return WeakLabels(
        tagged=labels.tags is not None,
        tags=np.array(sorted(set(labels.tags or ())), np.int64),
        boxed=np.array(boxed, np.int64),
        cover=covers.T,
        distance_from_centre=distance_from_centre(superpixels),
        known=known,
    )


def distance_from_centre(superpixels: Partition) -> Floats:
    """Return how far out each superpixel lies: 0 in the middle of the frame, about 1 at its rim."""
    labels = superpixels.labels
    # Squared distances from the centre along each axis, which are 1 at the frame's edge.
    down, along = (4 * np.square((np.arange(n) + 0.5) / n - 0.5) for n in labels.shape)
    sums = np.bincount(labels.ravel(), np.add.outer(down, along).ravel())
    distances = sums / np.bincount(labels.ravel())
    on_edge = np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]]
    distances[on_edge] += _EDGE_PENALTY
    return (distances / (1 + _EDGE_PENALTY)).astype(np.float32)


def constrain(scores: Floats, areas: Floats, limits: Constraints) -> Floats:
    """Return the probabilities nearest to `scores` under which each class covers what it must."""
    odds = np.ascontiguousarray(((scores + np.float32(1e-7)) * limits.prior).T)
    sinkhorn_scale(odds, areas, limits.least[None], np.array([0, len(areas)]))
    return odds.T


@kernel
def sinkhorn_scale(odds: Floats, areas: Floats, least: Floats, starts: Counts) -> None:
    """Turn odds, (classes, superpixels), into probabilities in place, by Sinkhorn's scaling.

    Only the classes that cover too little are raised. Image i has the superpixels from `starts[i]`
    up to `starts[i + 1]`, and its classes must cover the shares `least[i]`.
    """
    n_classes = len(odds)
    all_normalisers = np.empty(len(areas), np.float32)
    for image in range(len(least)):
        start = starts[image]
        stop = starts[image + 1]
        shares = areas[start:stop]
        normalisers = all_normalisers[start:stop]
        gains = np.ones(n_classes, np.float32)
        for step in range(_SINKHORN_STEPS):
            # Make each superpixel's probabilities sum to 1.
            normalisers[:] = 1e-30
            for label in range(n_classes):
                row = odds[label, start:stop]
                gain = gains[label]
                for i in range(len(normalisers)):
                    normalisers[i] += gain * row[i]
            for i in range(len(normalisers)):
                normalisers[i] = np.float32(1) / normalisers[i]
            if step == _SINKHORN_STEPS - 1:
                break

            # Raise each class that falls short.
            has_moved = False
            for label in range(n_classes):
                if least[image, label] > 0:
                    row = odds[label, start:stop]
                    gain = gains[label]
                    covered = 1e-12
                    for i in range(len(normalisers)):
                        covered += shares[i] * (gain * row[i] * normalisers[i])
                    shortfall = min(least[image, label] / covered, _MAX_GAIN_PER_STEP)
                    gains[label] = max(gain * shortfall, 1)
                    has_moved |= gains[label] != gain
            if not has_moved:
                break

        for label in range(n_classes):
            row = odds[label, start:stop]
            gain = gains[label]
            for i in range(len(normalisers)):
                row[i] = gain * row[i] * normalisers[i]
