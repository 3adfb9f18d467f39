"""Recognition from multiple segmentations (thesis, chapters 7 and 8)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta, field

from segdask.core.pixels import Shape
from segdask.core.settings import Count, Seed, Settings
from segdask.core.stopwatch import timed
from segdask.core.types import Counts, Doubles, Floats, mask_type
from segdask.features.region_table import Table
from segdask.inference.smoothing import LearnedField, Smoothing
from segdask.recognition import homogeneity_and_affinity
from segdask.recognition.auto_context import AutoContext, AutoContextModel, learn_auto_context
from segdask.recognition.classifiers.classifier import Scorer
from segdask.recognition.classifiers.forest import Forest
from segdask.recognition.classifiers.logistic import Logistic
from segdask.recognition.classifiers.svm import Svm
from segdask.recognition.classifiers.user_classifier import PluggedClassifier
from segdask.recognition.examples import Example
from segdask.recognition.feature_extraction import FeatureExtractor, Layout, RegionFeatures
from segdask.recognition.prediction import Prediction
from segdask.recognition.recogniser import Arrays, Evidence, Recogniser, named
from segdask.recognition.training_set import TrainingSet

_LEAST_HELD_OUT = 80  # images; more quarters than asked for are held out to reach this
_MOST_TRIAL_CLASSES = 128  # over those quarters, as each is one more classifier to fit


class Sampling(Settings, frozen=True):
    """What is learned from. The bounds keep training's memory flat."""

    vocabulary_images: Count = 128
    descriptors: Count = 32_768
    """For each kind of word, over all those images."""
    training_images: Count = 20_000
    mirror: bool = False
    """Also learn from each image flipped left to right."""


class Multiseg(Settings, frozen=True):
    extractor: FeatureExtractor = field(default=FeatureExtractor(), name="description")
    sampling: Sampling = Sampling()
    classifier: Logistic | Svm | PluggedClassifier = Logistic()
    combination: Literal["mean", "homogeneity"] = "mean"
    """Of the regions' votes: equation 7.1 or 7.2."""
    auto_context: AutoContext = field(default=AutoContext(), name="refinement")
    detection_strength: Annotated[float, Meta(ge=0, le=20)] = 2.0
    smoothing: Smoothing | LearnedField = Smoothing()
    seed: Seed = 0

    def fit(
        self,
        examples: Sequence[Example],
        groups: Counts,
        presence: np.ndarray,
        class_areas: Doubles,
    ) -> Arrays:
        """Return the arrays of all that follows the description.

        `groups` numbers the examples' images from 0, and `presence`, (examples, classes), tells what each holds.
        """
        n_images, n_classes = int(groups.max()) + 1, len(class_areas)
        n_folds = self.auto_context.folds if n_images >= 4 else 0
        wanted = min(-(-4 * _LEAST_HELD_OUT // n_images), _MOST_TRIAL_CLASSES // n_classes)
        n_folds = n_folds and min(4, max(n_folds, wanted))
        held_out = groups[:, None] % 4 == np.arange(n_folds)
        held_out[groups * n_folds >= 4 * self.auto_context.max_images] = False
        seen = np.column_stack([np.ones(len(groups), bool), ~held_out])
        classifier, *trials = self.classifier.fit(examples, class_areas, seen, self.seed)
        parts: dict[str, Any] = {"classifier": classifier}
        if self.combination == "homogeneity":
            parts["homogeneity"] = homogeneity_and_affinity.learn_homogeneity(
                examples, n_classes, self.seed
            )
        if isinstance(self.smoothing, LearnedField):
            parts["affinity"] = homogeneity_and_affinity.learn_affinity(
                examples, n_classes, self.seed
            )
        if trials:
            firsts = np.unique(groups, return_index=True)[1]  # a mirrored copy would add little

            def rehearse() -> Iterator[tuple[Floats, Layout, Floats]]:
                for i, fold in np.argwhere(held_out[firsts]):
                    example, teachable = examples[firsts[i]], presence[seen[:, 1 + fold]].any(0)
                    votes = gather_votes(
                        trials[fold], parts.get("homogeneity"), example.layout, example.table()
                    )
                    yield votes, example.layout, example.superpixel_truth(n_classes) * teachable

            parts["refiner"] = learn_auto_context(
                self.auto_context, rehearse(), held_out[firsts].sum(), presence[firsts], class_areas
            )
        return named(parts)


def gather_votes(
    classifier: Scorer, homogeneity: Forest | None, layout: Layout, table: Table
) -> Floats:
    """Return each superpixel's regions' votes, (partitions, superpixels, classes), weighted so that their mean is its own."""
    votes = classifier(table)[layout.regions]
    if homogeneity is None:
        return votes
    weights = homogeneity_and_affinity.homogeneity(homogeneity, layout, table)[layout.regions, None]
    return votes * (weights / weights.mean(0))


@dataclass(frozen=True, eq=False, repr=False)
class MultisegRecogniser(Recogniser):
    uses: ClassVar[tuple[str, ...]] = Multiseg.__struct_fields__
    classifier: Scorer
    homogeneity: Forest | None = None
    affinity: Forest | None = None
    refiner: AutoContextModel | None = None

    @classmethod
    def fit(cls, settings: Any, training: TrainingSet) -> Arrays:
        areas = training.areas.sum(0) / training.areas.sum()
        return training.on_a_worker(
            settings.fit, training.examples, training.groups, training.presence, areas
        )

    @classmethod
    def parts(cls, settings: Multiseg) -> dict[str, Any]:
        return {
            "classifier": settings.classifier.learns,
            "homogeneity": Forest,
            "affinity": Forest,
            "refiner": AutoContextModel,
        }

    def label(
        self, described: RegionFeatures, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        (superpixels, layout, table), settings = described, self.settings
        with timed("classify"):
            homogeneity = self.homogeneity if settings.combination == "homogeneity" else None
            votes = gather_votes(self.classifier, homogeneity, layout, table)
            scores = self.refiner(votes, layout) if self.refiner else votes.mean(0)
            if evidence:
                scores = evidence.weigh(scores, described, shape)
        with timed("cut"):
            if isinstance(settings.smoothing, LearnedField):
                assert self.affinity is not None
                labels = settings.smoothing(
                    scores,
                    layout.graph,
                    homogeneity_and_affinity.affinities(self.affinity, layout, table),
                )
            else:
                labels = settings.smoothing(scores, layout.places[:, 0], layout.graph)
        return Prediction(
            self.classes, shape, superpixels, labels.astype(mask_type(len(self.classes))), scores
        )

    def may_change(self, settings: Multiseg) -> set[str]:
        free = {
            "detection_strength": True,
            "smoothing": bool(self.affinity) or not isinstance(settings.smoothing, LearnedField),
            "combination": bool(self.homogeneity) and not self.refiner,
        }
        return {name for name, may in free.items() if may}
