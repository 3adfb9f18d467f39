"""A finder for each class of object, as one recogniser."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.imaging.resampling import stretch
from segdask.core.names import find_background
from segdask.core.process.stopwatch import timed
from segdask.core.settings import Seed, as_table
from segdask.core.types import Mask, mask_type
from segdask.recognition.feature_extraction import FeatureExtractor
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.pairs.dictionary import Dictionary, Words
from segdask.recognition.pairs.finder import Finder, Found, Pairs, Search, Weights
from segdask.recognition.pairs.finder_training import Outlined, learn_finder
from segdask.recognition.pairs.pyramid import Pyramid
from segdask.recognition.pairs.template import Template
from segdask.recognition.pairs.tree import Parts, find_parts
from segdask.recognition.parts import Arrays, common_arrays, flatten_parts, restore_part
from segdask.recognition.prediction import Instance, Prediction
from segdask.recognition.recogniser import Evidence, LearnVocabularies, Recogniser
from segdask.recognition.training_set import Preprocessing, TrainingSet

# The settings that only steer the search, and so may change after training.
_SEARCH_SETTINGS = (
    "hypotheses",
    "iterations",
    "bond",
    "smoothing",
    "smallest",
    "max_angle",
    "threshold",
)
# From the lightness L*, which runs to 100, to grey levels.
_GREY_PER_LIGHTNESS = np.float32(2.55)

log = logging.getLogger("segdask")


class PairSettings(MethodSettings, frozen=True):
    method: ClassVar[str] = "pairs"

    seed: Seed
    """It seeds every random choice in training."""
    pairs: Pairs
    """How each class's finder is learned, and how it searches."""


@dataclass(frozen=True, eq=False, repr=False)
class PairRecogniser(Recogniser[PairSettings]):
    settings_type = PairSettings
    tables = ("detections",)

    background: int
    finders: dict[int, Finder]  # by class

    @classmethod
    def usable_part(cls, extractor: FeatureExtractor) -> FeatureExtractor:
        return extractor.without_small_networks()

    @classmethod
    def preprocessing(
        cls, settings: PairSettings, classes: tuple[str, ...], learn_vocabularies: LearnVocabularies
    ) -> Preprocessing:
        backbone = settings.extractor.transformer
        network = None if backbone is None else as_table(backbone)
        return Preprocessing(
            depends_on=(settings.extractor.max_pixels, network, settings.pairs.levels),
            describe=partial(_describe, settings),
            restore=Outlined.from_lists,
            classes=classes,
        )

    @classmethod
    def fit(cls, settings: PairSettings, training: TrainingSet) -> Arrays:
        presence = training.presence
        background = _choose_background(training)
        present = np.flatnonzero(presence.any(0)).tolist()
        labels = [label for label in present if label != background]
        calls = []
        for label in labels:
            one_class = (presence[:, label], label, training.classes[label])
            calls.append(
                partial(learn_finder, training.examples, *one_class, settings.pairs, settings.seed)
            )
        finders = dict(zip(labels, training.run(calls), strict=True))
        return _flatten_finders(background, finders)

    def predict(
        self, picture: Picture, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        with timed("segment"):
            example = _describe(self.settings, picture, shape)
            parts = example.parts
        with timed("detect"):
            pyramid = Pyramid(example.plane)
            scale = picture.shape[1] / shape[1]
            found = []
            for label, finder in self.finders.items():
                search = Search(finder, self.settings.pairs, parts, pyramid, scale)
                found += [(label, detection) for detection in search()]
        found.sort(key=lambda labelled: -labelled[1].score)
        return self._assemble(parts, shape, found)

    def _assemble(
        self, parts: Parts, shape: Shape, found: Sequence[tuple[int, Found]]
    ) -> Prediction:
        """Paint the detections, the best first. One that is half hidden by others is dropped."""
        superpixels = parts.superpixels
        labels = np.full(superpixels.n_regions, self.background, mask_type(len(self.classes)))
        scores = np.zeros((superpixels.n_regions, len(self.classes)), np.float32)
        instances = []
        for label, detection in found:
            visible = detection.superpixels & (labels == self.background)
            if visible.sum() <= detection.superpixels.sum() / 2:
                continue
            labels[visible] = label
            scores[:, label] = np.maximum(scores[:, label], detection.score * detection.chances)
            voters = [(parts.regions == region).any(0) for region in detection.voters]
            instances.append(Instance(label, detection.score, visible, voters))
        scores[:, self.background] = 1 - scores.max(1)
        scores /= scores.sum(1, keepdims=True)
        return Prediction(self.classes, shape, superpixels, labels, scores, tuple(instances))

    def may_change(self, settings: PairSettings) -> set[str]:
        trained = self.settings.pairs
        search_as_trained = {name: getattr(trained, name) for name in _SEARCH_SETTINGS}
        only_search_differs = replace(settings.pairs, **search_as_trained) == trained
        return {"pairs"} if only_search_differs else set()

    def arrays(self) -> Arrays:
        return _flatten_finders(self.background, self.finders) | common_arrays([], self.frame)

    @classmethod
    def from_arrays(cls, settings: PairSettings, classes: tuple[str, ...], arrays: Arrays) -> Self:
        background, *labels = arrays["labels"].tolist()
        finders = {label: _restore_finder(settings.pairs, label, arrays) for label in labels}
        frame = tuple(arrays["frame"].tolist())
        return cls(settings, classes, frame, [], background, finders)


def _describe(
    settings: PairSettings, picture: Picture, shape: Shape, mask: Mask | None = None
) -> Outlined:
    parts = find_parts(picture, settings.pairs.levels, settings.extractor.transformer)
    grey = np.rint(picture.lab()[0] * _GREY_PER_LIGHTNESS).clip(0, 255).astype(np.uint8)
    if mask is None:
        return Outlined(parts, grey, grey[:0])
    return Outlined(parts, grey, stretch(mask, picture.shape))


def _choose_background(training: TrainingSet) -> int:
    named = find_background(training.classes)
    if named is not None:
        return named
    largest = int(training.areas.sum(0).argmax())
    log.info(f"No class is named background, so the largest is: {training.classes[largest]}.")
    return largest


def _flatten_finders(background: int, finders: dict[int, Finder]) -> Arrays:
    """Return the finders' parts, each named with its class's number, and those numbers."""
    parts = {}
    for label, finder in finders.items():
        for name, part in finder._asdict().items():
            if part is not None:
                parts[f"{name}{label}"] = part
    return flatten_parts(parts) | {"labels": np.array([background, *finders])}


def _restore_finder(settings: Pairs, label: int, arrays: Arrays) -> Finder:
    words = restore_part(Words, f"words{label}", arrays)
    dictionary = restore_part(Dictionary, f"dictionary{label}", arrays)
    weights = restore_part(Weights, f"weights{label}", arrays)
    template = restore_part(Template, f"template{label}", arrays) if settings.texture else None
    return Finder(words, dictionary, weights, template)
