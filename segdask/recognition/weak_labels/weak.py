"""Learning from tags and boxes: a teacher labels the images, and the supervised recogniser learns from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.pixels import Shape
from segdask.core.settings import Settings
from segdask.core.types import Counts, Floats, Mask, void_of
from segdask.recognition.examples import Example
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.multiseg import Multiseg, MultisegRecogniser
from segdask.recognition.recogniser import Arrays, Recogniser, named
from segdask.recognition.training_set import TrainingSet
from segdask.recognition.weak_labels.constraints import Marks, constrain, lay_weak_labels
from segdask.recognition.weak_labels.likelihood_ratios import RatioRecogniser, Ratios
from segdask.recognition.weak_labels.pseudo_labels import PseudoLabelled
from segdask.recognition.weak_labels.self_training import SelfTraining

if TYPE_CHECKING:
    from segdask.recognition.methods import Learning


class Weak(Settings, frozen=True):
    learner: SelfTraining | Ratios = SelfTraining()
    background: str = "auto"
    """The class of all that no tag or box names: its name, or "yes", "no" or "auto"."""
    labels: tuple[Literal["masks", "boxes", "tags"], ...] = ("masks", "boxes", "tags")
    """The kinds to learn from."""


class Conventions(NamedTuple):
    unmarked: NDArray[
        np.bool_
    ]  # (2, classes) those that may be there without a box, and without a tag


def _fit(
    settings: "Learning",
    examples: Sequence[Example],
    groups: Counts,
    presence: np.ndarray,
    unmarked: np.ndarray,
) -> Arrays:
    assert isinstance(settings.weak.learner, SelfTraining)
    taught = PseudoLabelled(examples, presence, unmarked, settings.weak.learner, settings.seed)
    areas = np.where(presence.any(0), np.maximum(taught.class_areas, 1e-4), 0)
    return settings.fit(taught, groups, presence, areas / areas.sum()) | named(
        {"conventions": Conventions(unmarked)}
    )


@dataclass(frozen=True, eq=False, repr=False)
class WeakRecogniser(MultisegRecogniser):
    uses = (*MultisegRecogniser.uses, "weak")
    takes_weak_labels = True
    conventions: Conventions | None = None

    @classmethod
    def variant(cls, settings: "Learning") -> type[Recogniser]:
        return RatioRecogniser if isinstance(settings.weak.learner, Ratios) else cls

    @classmethod
    def fit(cls, settings: "Learning", training: TrainingSet) -> Arrays:
        # A class needs no box, or no tag, if no image has one for it.
        tagged, boxed, present = training.tagged.any(0), training.boxed.any(0), training.presence
        unmarked = present.any(0) & ~np.array([boxed, boxed | tagged])
        unmarked[1] |= present.all(0) & ~boxed
        if training.background is not None:
            unmarked[:, training.background] = present[:, training.background] = True
        return training.on_a_worker(
            _fit, settings, training.examples, training.groups, present, unmarked
        )

    @classmethod
    def parts(cls, settings: Multiseg) -> dict[str, Any]:
        return super().parts(settings) | {"conventions": Conventions}


class OwnLabels(NamedTuple):
    """An image's own tags and boxes, as evidence."""

    unmarked: NDArray[np.bool_]
    marks: Marks

    def weigh(self, scores: Floats, described: RegionFeatures, shape: Shape) -> Floats:
        weak_labels, areas = (
            lay_weak_labels(described.superpixels, shape, self.marks),
            described.layout.shares,
        )
        return constrain(
            scores, areas, weak_labels.limits(areas, self.unmarked, share=0.1, centring=0)
        )

    def without_ignored(self, labels: Mask) -> Mask:
        """Return a mask in which the boxes of crowds and difficult objects are void, but for the boxed objects."""
        boxed = np.isin(labels, [int(box[0]) for box in self.marks.boxes])
        labels = labels.copy()
        for _, *corners in self.marks.ignored:
            x0, y0, x1, y1 = np.rint(corners).clip(0, 2**30).astype(int)
            labels[y0:y1, x0:x1][~boxed[y0:y1, x0:x1]] = void_of(labels)
        return labels
