"""Learning from tags and boxes: self-training gives pseudo-labels, and `multiseg` learns them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.recognition.multiseg.multiseg_recogniser import MultisegRecogniser
from segdask.recognition.multiseg.multiseg_training import fit_multiseg
from segdask.recognition.parts import Arrays, Part, flatten_parts
from segdask.recognition.training_set import TrainingSet
from segdask.recognition.weak_labels.pseudo_labels import PseudoLabelled
from segdask.recognition.weak_labels.self_training import SelfTraining
from segdask.recognition.weak_labels.weak_settings import WeakSettings

# A class that some label names counts as covering this share of the pixels, or more.
# Chosen by hand.
_MIN_CLASS_AREA = 1e-4


class Conventions(NamedTuple):
    """How the training set was annotated: which classes may be in an image without a label."""

    # (2, classes): the first row is for images that have only boxes, the second for tagged ones.
    unmarked: NDArray[np.bool_]


@dataclass(frozen=True, eq=False, repr=False)
class WeakRecogniser(MultisegRecogniser[WeakSettings]):
    settings_type = WeakSettings
    takes_weak_labels = True

    conventions: Conventions | None = None

    @classmethod
    def fit(cls, settings: WeakSettings, training: TrainingSet) -> Arrays:
        return training.on_a_worker(_fit, settings, training.for_a_worker())

    @classmethod
    def part_types(cls, settings: WeakSettings) -> dict[str, type[Part]]:
        return super().part_types(settings) | {"conventions": Conventions}


def _fit(settings: WeakSettings, training: TrainingSet) -> Arrays:
    learner = settings.weak.learner
    assert isinstance(learner, SelfTraining)
    conventions = _find_conventions(training)
    training = _with_background_everywhere(training)
    presence = training.presence
    examples = PseudoLabelled(
        training.examples, presence, conventions.unmarked, learner, settings.seed
    )
    areas = np.where(presence.any(0), np.maximum(examples.class_areas, _MIN_CLASS_AREA), 0)
    arrays = fit_multiseg(settings, training._replace(examples=examples), areas / areas.sum())
    return arrays | flatten_parts({"conventions": conventions})


def _find_conventions(training: TrainingSet) -> Conventions:
    presence = training.presence
    never_boxed = presence.any(0) & ~training.boxed.any(0)
    never_tagged = ~training.tagged.any(0)
    # A tag that every image has says nothing.
    needs_no_tag = never_boxed & (never_tagged | presence.all(0))
    unmarked = np.array([never_boxed, needs_no_tag])
    if training.background is not None:
        unmarked[:, training.background] = True
    return Conventions(unmarked)


def _with_background_everywhere(training: TrainingSet) -> TrainingSet:
    if training.background is None:
        return training
    tagged = training.tagged.copy()
    tagged[:, training.background] = True
    return training._replace(tagged=tagged)
