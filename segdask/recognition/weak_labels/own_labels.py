"""Labelling an image under its own tags and boxes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.imaging.pixels import Shape
from segdask.core.types import Floats, Mask, void_of
from segdask.recognition.detection_priors import box_slices
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.weak_labels.constraints import TagsAndBoxes, constrain, lay_weak_labels

# A tag covers at least this much of an equal share of its image. It is far less than in training,
# as the model already knows what each class looks like. Chosen by hand.
_TAG_SHARE = 0.1


class OwnLabels(NamedTuple):
    """An image's own tags and boxes, as `Evidence`."""

    unmarked: NDArray[np.bool_]  # as in `Conventions`
    marks: TagsAndBoxes

    def weigh(self, scores: Floats, features: RegionFeatures, shape: Shape) -> Floats:
        weak_labels = lay_weak_labels(features.superpixels, shape, self.marks)
        areas = features.layout.shares
        limits = weak_labels.limits(areas, self.unmarked, share=_TAG_SHARE, centring=0)
        return constrain(scores, areas, limits)

    def without_ignored(self, labels: Mask) -> Mask:
        """Return a mask that is void in the ignored boxes, except on the classes that are boxed."""
        is_boxed = np.isin(labels, [int(box[0]) for box in self.marks.boxes])
        labels = labels.copy()
        for _, *corners in self.marks.ignored:
            box = box_slices(corners)
            labels[box][~is_boxed[box]] = void_of(labels)
        return labels
