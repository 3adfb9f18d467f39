"""What every method is: a way to learn arrays from labelled images, and to label with them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import msgspec
import numpy as np

from segdask.core.digests import digest_of_pieces
from segdask.core.errors import UsageError
from segdask.core.imaging.picture import Picture
from segdask.core.imaging.pixels import Shape
from segdask.core.settings import as_table
from segdask.core.types import Floats, Mask, Vocabulary
from segdask.features import Palette
from segdask.features.region_table import LazyTable
from segdask.recognition.compact_examples import CompactExample, compact, expand
from segdask.recognition.examples import Example, make_example
from segdask.recognition.feature_extraction import FeatureExtractor, RegionFeatures
from segdask.recognition.method_settings import MethodSettings
from segdask.recognition.parts import Arrays, Part, common_arrays, flatten_parts, restore_part
from segdask.recognition.prediction import Prediction
from segdask.recognition.training_set import Preprocessing, TrainingSet
from segdask.recognition.weak_labels.constraints import TagsAndBoxes, WeakLabels, lay_weak_labels

OwnSettings = TypeVar("OwnSettings", bound=MethodSettings)
LearnVocabularies = Callable[[], list[Vocabulary]]


class Evidence(Protocol):
    """Something that is known of one image besides its pixels."""

    def weigh(self, scores: Floats, features: RegionFeatures, shape: Shape, /) -> Floats:
        """Return the superpixels' probabilities, given the evidence too."""


@dataclass(frozen=True, eq=False, repr=False)
class Recogniser(Generic[OwnSettings]):
    """The class is a method, and an instance is what that method learned.

    Training calls `preprocessing`, `fit` and `from_arrays`, in that order. A subclass adds a field
    for each part that it learns, which defaults to None if the part may be absent.
    """

    settings_type: ClassVar[type[MethodSettings]]
    # The tables that `segdask predict` writes beside the masks.
    tables: ClassVar[tuple[str, ...]] = ()
    # Whether it learns from tags and boxes too.
    takes_weak_labels: ClassVar[bool] = False
    # Whether it learns from crops of the images too.
    takes_crops: ClassVar[bool] = False
    # Whether it takes a detector's boxes as evidence. If so, it has a `detection_strength`.
    takes_detections: ClassVar[bool] = False
    # The name of a part in model files, where that is not the name of its field.
    stored_names: ClassVar[dict[str, str]] = {}

    settings: OwnSettings
    classes: tuple[str, ...]
    frame: Shape  # the median size of the training images
    vocabularies: list[Vocabulary]

    @classmethod
    def usable_part(cls, extractor: FeatureExtractor) -> FeatureExtractor:
        """Return an extractor less any network that the method would fetch and never run."""
        return extractor

    @classmethod
    def preprocessing(
        cls, settings: OwnSettings, classes: tuple[str, ...], learn_vocabularies: LearnVocabularies
    ) -> Preprocessing:
        """Say what to keep of each training image: by default, an `Example`."""
        vocabularies = learn_vocabularies()
        extractor = settings.extractor
        pairs = zip(extractor.descriptors, vocabularies, strict=True)
        # A palette's words are counted when an example is restored.
        counted_at_once = [words for kind, words in pairs if not isinstance(kind, Palette)]
        contents = [array.tobytes() for words in counted_at_once for array in words]
        return Preprocessing(
            depends_on=[as_table(extractor), digest_of_pieces(contents)],
            describe=partial(_describe, extractor, vocabularies),
            restore=partial(_restore, extractor, vocabularies),
            classes=classes,
            vocabularies=vocabularies,
            compresses_well=bool(extractor.backbones),
        )

    @classmethod
    def fit(cls, settings: OwnSettings, training: TrainingSet) -> Arrays:
        """Learn its parts, and return their arrays."""
        raise NotImplementedError

    @classmethod
    def part_types(cls, settings: OwnSettings) -> dict[str, type[Part]]:
        """Return the type of each part, by the name of its field."""
        raise NotImplementedError

    def predict(
        self, picture: Picture, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        """Label a picture that was shrunk to the working size from an image of `shape`."""
        features = self.settings.extractor(picture, self.vocabularies)
        return self.label(features, shape, evidence).of(picture)

    def label(
        self, features: RegionFeatures, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        """Label a picture whose features have been extracted."""
        raise NotImplementedError

    def may_change(self, settings: OwnSettings) -> set[str]:
        """Return the names of the settings that may take these values without training again."""
        return set()

    def adjusted(self, settings: OwnSettings) -> Self:
        """Return it under other settings, or raise an error if they would need training again."""
        trained = self.settings
        extractor = self.usable_part(settings.extractor).pinned(trained.extractor)
        settings = msgspec.structs.replace(settings, extractor=extractor)
        if settings == trained:
            return self
        free = self.may_change(settings)
        if extractor.without_incidentals() == trained.extractor.without_incidentals():
            free.add("extractor")
        for setting in msgspec.structs.fields(trained):
            differs = getattr(settings, setting.name) != getattr(trained, setting.name)
            if differs and setting.name not in free:
                raise UsageError(
                    f"The model was trained with other settings of {setting.encode_name}. "
                    "Train again to change them."
                )
        return replace(self, settings=settings)

    def arrays(self) -> Arrays:
        """Return all that was learned, by name."""
        parts = {}
        for name in self.part_types(self.settings):
            part = getattr(self, name)
            if part is not None:
                parts[self.stored_names.get(name, name)] = part
        return flatten_parts(parts) | common_arrays(self.vocabularies, self.frame)

    @classmethod
    def from_arrays(cls, settings: OwnSettings, classes: tuple[str, ...], arrays: Arrays) -> Self:
        """Rebuild a recogniser from what `arrays` gave. A missing array raises a KeyError."""
        stored = {key.partition(".")[0] for key in arrays}
        vocabularies = []
        if "vocabulary0" in stored:
            for i in range(len(settings.extractor.descriptors)):
                vocabularies.append(restore_part(Vocabulary, f"vocabulary{i}", arrays))
        optional = {one.name for one in fields(cls) if one.default is None}
        parts = {}
        for name, kind in cls.part_types(settings).items():
            stored_name = cls.stored_names.get(name, name)
            if stored_name in stored or name not in optional:
                parts[name] = restore_part(kind, stored_name, arrays)
        frame = tuple(arrays["frame"].tolist())
        return cls(settings, classes, frame, vocabularies, **parts)


def _describe(
    extractor: FeatureExtractor,
    vocabularies: list[Vocabulary],
    picture: Picture,
    shape: Shape,
    labels: Mask | TagsAndBoxes,
) -> Example | CompactExample:
    features = extractor(picture, vocabularies)
    laid: Mask | WeakLabels
    if isinstance(labels, TagsAndBoxes):
        laid = lay_weak_labels(features.superpixels, shape, labels)
    else:
        laid = labels
    if isinstance(features.table, LazyTable):
        no_rows = np.zeros((0, 1), np.float32)
        return compact(make_example(features, no_rows, laid), features)
    return make_example(features, features.table.rows, laid)


def _restore(
    extractor: FeatureExtractor, vocabularies: list[Vocabulary], stored: list[Any]
) -> Example:
    if len(stored) == len(CompactExample._fields):
        return expand(extractor.descriptors, vocabularies, stored)
    return Example.from_lists(stored)
