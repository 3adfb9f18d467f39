"""Labelling by multiple segmentations: regions' votes, a second pass, then a graph cut."""

from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from segdask.core.imaging.pixels import Shape
from segdask.core.process.stopwatch import timed
from segdask.core.types import Floats, mask_type
from segdask.inference.smoothing import LearnedField
from segdask.recognition.classifiers.classifier import Scorer
from segdask.recognition.classifiers.forest import Forest
from segdask.recognition.feature_extraction import RegionFeatures
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.multiseg.auto_context import STORED_NAME, AutoContextModel
from segdask.recognition.multiseg.homogeneity_and_affinity import predict_affinities
from segdask.recognition.multiseg.multiseg_settings import MultisegSettings
from segdask.recognition.multiseg.multiseg_training import fit_multiseg
from segdask.recognition.multiseg.votes import gather_votes
from segdask.recognition.parts import Arrays, Part
from segdask.recognition.prediction import Prediction
from segdask.recognition.recogniser import Evidence, Recogniser
from segdask.recognition.training_set import TrainingSet

OwnSettings = TypeVar("OwnSettings", bound=MultisegSettings)


@dataclass(frozen=True, eq=False, repr=False)
class MultisegRecogniser(Recogniser[OwnSettings]):
    settings_type: ClassVar[type[MethodSettings]] = MultisegSettings
    takes_crops = True
    takes_detections = True
    stored_names: ClassVar[dict[str, str]] = {"auto_context": STORED_NAME}

    classifier: Scorer
    homogeneity: Forest | None = None
    affinity: Forest | None = None
    auto_context: AutoContextModel | None = None

    @classmethod
    def fit(cls, settings: OwnSettings, training: TrainingSet) -> Arrays:
        class_areas = training.areas.sum(0) / training.areas.sum()
        return training.on_a_worker(fit_multiseg, settings, training.for_a_worker(), class_areas)

    @classmethod
    def part_types(cls, settings: OwnSettings) -> dict[str, type[Part]]:
        return {
            "classifier": settings.classifier.scorer_type,
            "homogeneity": Forest,
            "affinity": Forest,
            "auto_context": AutoContextModel,
        }

    def label(
        self, features: RegionFeatures, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        with timed("classify"):
            scores = self._classify(features)
            if evidence:
                scores = evidence.weigh(scores, features, shape)
        with timed("cut"):
            labels = self._smooth(scores, features)
        labels = labels.astype(mask_type(len(self.classes)))
        return Prediction(self.classes, shape, features.superpixels, labels, scores)

    def _classify(self, features: RegionFeatures) -> Floats:
        """Return each superpixel's probability of each class."""
        homogeneity = self.homogeneity if self.settings.combination == "homogeneity" else None
        votes = gather_votes(self.classifier, homogeneity, features.layout, features.table)
        if self.auto_context is None:
            return votes.mean(0)
        return self.auto_context(votes, features.layout)

    def _smooth(self, scores: Floats, features: RegionFeatures) -> np.ndarray:
        """Return each superpixel's class, by a graph cut."""
        smoothing = self.settings.smoothing
        layout = features.layout
        if isinstance(smoothing, LearnedField):
            assert self.affinity is not None
            affinities = predict_affinities(self.affinity, layout, features.table)
            return smoothing(scores, layout.graph, affinities)
        return smoothing(scores, layout.areas, layout.graph)

    def may_change(self, settings: OwnSettings) -> set[str]:
        free = {"detection_strength"}
        if self.affinity is not None or not isinstance(settings.smoothing, LearnedField):
            free.add("smoothing")
        # Auto-context was learned on votes that were combined in one way.
        if self.homogeneity is not None and self.auto_context is None:
            free.add("combination")
        return free
