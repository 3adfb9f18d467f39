"""The thesis's weak learner (chapter 6) as a recogniser."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from segdask.core.imaging.pixels import Shape
from segdask.core.process.stopwatch import timed
from segdask.core.types import mask_type
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.parts import Arrays, Part, flatten_parts
from segdask.recognition.prediction import Prediction
from segdask.recognition.recogniser import Evidence, Recogniser
from segdask.recognition.training_set import TrainingSet
from segdask.recognition.weak_labels.likelihood_ratios import (
    Ratios,
    RatioScores,
    Tallies,
    learn_centres,
    score,
    tally_all,
)
from segdask.recognition.weak_labels.weak_settings import RatioSettings

# Images whose regions one task counts. Chosen by hand.
_IMAGES_PER_TASK = 64


@dataclass(frozen=True, eq=False, repr=False)
class RatioRecogniser(Recogniser[RatioSettings]):
    settings_type = RatioSettings
    takes_weak_labels = True
    takes_detections = True

    scorer: RatioScores

    @classmethod
    def fit(cls, settings: RatioSettings, training: TrainingSet) -> Arrays:
        learner = _learner(settings)
        examples = training.examples
        presence = training.presence
        centres = training.on_a_worker(learn_centres, examples, learner, settings.seed)
        calls = []
        for start in range(0, len(examples), _IMAGES_PER_TASK):
            some = slice(start, start + _IMAGES_PER_TASK)
            calls.append(partial(tally_all, examples[some], presence[some], centres, learner))
        tallies = reduce(Tallies.plus, training.run(calls))
        is_background = np.arange(len(training.classes)) == training.background
        return flatten_parts({"scorer": score(tallies, centres, is_background)})

    @classmethod
    def part_types(cls, settings: RatioSettings) -> dict[str, type[Part]]:
        return {"scorer": RatioScores}

    def label(
        self, features: RegionFeatures, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        learner = _learner(self.settings)
        with timed("classify"):
            scores = self.scorer(learner, features.table.rows, features.layout)
            scores[:, self.scorer.background] = learner.threshold
            scores /= scores.sum(1, keepdims=True)
            if evidence:
                scores = evidence.weigh(scores, features, shape)
        labels = scores.argmax(1).astype(mask_type(len(self.classes)))
        return Prediction(self.classes, shape, features.superpixels, labels, scores)

    def may_change(self, settings: RatioSettings) -> set[str]:
        free = {"detection_strength"}
        learner = settings.weak.learner
        if isinstance(learner, Ratios) and learner.learns_as(_learner(self.settings)):
            free.add("weak")
        return free


def _learner(settings: RatioSettings) -> Ratios:
    assert isinstance(settings.weak.learner, Ratios)
    return settings.weak.learner
