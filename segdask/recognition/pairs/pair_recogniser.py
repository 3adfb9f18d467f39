"""A finder for each class of object, as one recogniser."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from segdask.core.names import find_background
from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.resampling import stretch
from segdask.core.settings import Seed, as_table
from segdask.core.stopwatch import timed
from segdask.core.types import Mask, mask_type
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

_PARTS = {"words": Words, "dictionary": Dictionary, "weights": Weights, "template": Template}
_SEARCHING = (
    "hypotheses",
    "turns",
    "bond",
    "smoothing",
    "smallest",
    "max_angle",
    "threshold",
)  # may change later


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
    finders: dict[int, Finder]

    @classmethod
    def preprocessing(
        cls, settings: PairSettings, classes: tuple[str, ...], learn_vocabularies: LearnVocabularies
    ) -> Preprocessing:
        backbone = settings.extractor.backbone
        shaping = (
            settings.extractor.max_pixels,
            backbone and as_table(backbone),
            settings.pairs.levels,
        )
        return Preprocessing(shaping, partial(_describe, settings), Outlined.from_lists, classes)

    @classmethod
    def fit(cls, settings: PairSettings, training: TrainingSet) -> Arrays:
        has = training.presence
        classes = training.classes
        background = find_background(classes)
        if background is None:
            background = int(training.areas.sum(0).argmax())
            logging.getLogger("segdask").info(
                f"No class is named background, so the largest is: {classes[background]}."
            )
        labels = [label for label in np.flatnonzero(has.any(0)).tolist() if label != background]
        learn = partial(learn_finder, training.examples)
        finders = training.run(
            partial(learn, has[:, i], i, classes[i], settings.pairs, settings.seed) for i in labels
        )
        return _arrays(background, dict(zip(labels, finders, strict=True)))

    def predict(
        self, picture: Picture, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        with timed("segment"):
            parts, _, _ = example = _describe(self.settings, picture, shape)
        with timed("detect"):
            job = self.settings.pairs, parts, Pyramid(example.plane), picture.shape[1] / shape[1]
            found = [
                (label, one)
                for label, finder in self.finders.items()
                for one in Search(finder, *job)()
            ]
        return self._assemble(parts, shape, sorted(found, key=lambda pair: -pair[1].score))

    def _assemble(
        self, parts: Parts, shape: Shape, found: Sequence[tuple[int, Found]]
    ) -> Prediction:
        labels, instances = (
            np.full(parts.cells.n_regions, self.background, mask_type(len(self.classes))),
            [],
        )
        scores = np.zeros((len(labels), len(self.classes)), np.float32)
        for label, one in found:
            if (cells := one.cells & (labels == self.background)).sum() > one.cells.sum() / 2:
                labels[cells], scores[:, label] = (
                    label,
                    np.maximum(scores[:, label], one.score * one.chances),
                )
                voters = [(parts.regions == region).any(0) for region in one.voters]
                instances.append(Instance(label, one.score, cells, voters))
        scores[:, self.background] = 1 - scores.max(1)
        scores /= scores.sum(1, keepdims=True)
        return Prediction(self.classes, shape, parts.cells, labels, scores, tuple(instances))

    def may_change(self, settings: PairSettings) -> set[str]:
        own = self.settings.pairs
        return (
            {"pairs"}
            if replace(settings.pairs, **{name: getattr(own, name) for name in _SEARCHING}) == own
            else set()
        )

    def arrays(self) -> Arrays:
        return _arrays(self.background, self.finders) | common_arrays([], self.frame)

    @classmethod
    def from_arrays(cls, settings: PairSettings, classes: tuple[str, ...], arrays: Arrays) -> Self:
        def finder(label: int) -> Finder:
            absent = () if settings.pairs.texture else (Template,)
            parts: list[Any] = [
                None if k in absent else restore_part(k, f"{n}{label}", arrays)
                for n, k in _PARTS.items()
            ]
            return Finder(*parts)

        background, *labels = arrays["labels"].tolist()
        return cls(
            settings,
            classes,
            tuple(arrays["frame"].tolist()),
            [],
            background,
            {i: finder(i) for i in labels},
        )


def _describe(
    settings: PairSettings, picture: Picture, shape: Shape, mask: Mask | None = None
) -> Outlined:
    parts = find_parts(picture, settings.pairs.levels, settings.extractor.backbone)
    grey = np.rint(picture.lab()[0] * np.float32(2.55)).clip(0, 255).astype(np.uint8)
    return Outlined(parts, grey, grey[:0] if mask is None else stretch(mask, picture.shape))


def _arrays(background: int, finders: dict[int, Finder]) -> Arrays:
    parts = {
        f"{name}{i}": part
        for i, finder in finders.items()
        for name, part in finder._asdict().items()
        if part
    }
    return flatten_parts(parts) | {"labels": np.array([background, *finders])}
