"""What every method is: a way to learn arrays from labelled images and, with those, a way to label one picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import msgspec
import numpy as np

from segdask.core.errors import UsageError
from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.settings import as_table
from segdask.core.types import Floats, Mask, Vocabulary
from segdask.recognition.examples import Example, make_example
from segdask.recognition.feature_extraction import FeatureExtractor, RegionFeatures
from segdask.recognition.prediction import Prediction
from segdask.recognition.training_set import Study, TrainingSet
from segdask.recognition.weak_labels.constraints import Marks, lay_weak_labels

if TYPE_CHECKING:
    from segdask.recognition.methods import Learning

Arrays = dict[str, np.ndarray]


class Evidence(Protocol):
    """Something that is known of one image besides its pixels."""

    def weigh(self, scores: Floats, described: RegionFeatures, shape: Shape) -> Floats:
        """Return the superpixels' probabilities in its light."""


@dataclass(frozen=True, eq=False, repr=False)
class Recogniser:
    """A subclass adds a field for each part that it learns. Each part is a named tuple of arrays, or is absent."""

    uses: ClassVar[tuple[str, ...]]  # the settings that its model file keeps
    tables: ClassVar[tuple[str, ...]] = ()  # that `predict` writes beside the masks
    takes_weak_labels: ClassVar[bool] = False  # it learns from tags and boxes too
    takes_scans: ClassVar[bool] = False  # whatever its description

    settings: "Learning"
    classes: tuple[str, ...]
    frame: Shape  # the median size of the training images
    vocabularies: list[Vocabulary]

    @classmethod
    def variant(cls, settings: "Learning") -> type["Recogniser"]:
        """Return the class that carries out this method under these settings."""
        return cls

    @classmethod
    def study(
        cls, settings: "Learning", classes: tuple[str, ...], learn: Callable[[], list[Vocabulary]]
    ) -> Study:
        """Say what to keep of each training image: by default, an `Example`. `learn` gives the vocabularies."""
        describe = partial(_example, settings.extractor, vocabularies := learn())
        return Study(
            as_table(settings.extractor), describe, Example.from_lists, classes, vocabularies
        )

    @classmethod
    def fit(cls, settings: "Learning", training: TrainingSet) -> Arrays:
        """Return the arrays of its parts."""
        raise NotImplementedError

    @classmethod
    def parts(cls, settings: "Learning") -> dict[str, Any]:
        """Return the type of each part."""
        raise NotImplementedError

    def predict(
        self, picture: Picture, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        """Label a picture that was shrunk to the working size from an image of `shape`."""
        return self.label(self.settings.extractor(picture, self.vocabularies), shape, evidence)

    def label(
        self, described: RegionFeatures, shape: Shape, evidence: Evidence | None = None
    ) -> Prediction:
        raise NotImplementedError

    def may_change(self, settings: "Learning") -> set[str]:
        """Return the names of the settings that did not shape what was learned, so that they may become these."""
        return set()

    def adjusted(self, settings: "Learning") -> Self:
        own = self.settings
        extractor = settings.extractor.pinned(own.extractor)
        new = msgspec.structs.replace(
            own,
            **{name: getattr(settings, name) for name in self.uses} | {"extractor": extractor},
        )
        free = self.may_change(new) | (
            {"extractor"} if extractor.essence() == own.extractor.essence() else set()
        )
        if changed := [
            name
            for name in self.uses
            if getattr(new, name) != getattr(own, name) and name not in free
        ]:
            key = own.__struct_encode_fields__[own.__struct_fields__.index(changed[0])]
            raise UsageError(
                f"The model was trained with other settings of {key}. Train again to change them."
            )
        return self if new == own else replace(self, settings=new)

    def arrays(self) -> Arrays:
        """Return all that was learned, by name."""
        parts = {name: part for name in self.parts(self.settings) if (part := getattr(self, name))}
        return named(parts) | describing_arrays(self.vocabularies, self.frame)

    @classmethod
    def from_arrays(cls, settings: "Learning", classes: tuple[str, ...], arrays: Arrays) -> Self:
        names = {key.partition(".")[0] for key in arrays} | {
            f.name for f in fields(cls) if f.default is not None
        }
        numbers = range(len(settings.extractor.descriptors) if "vocabulary0" in names else 0)
        vocabularies = [unnamed(Vocabulary, f"vocabulary{i}", arrays) for i in numbers]
        parts = {
            name: unnamed(kind, name, arrays)
            for name, kind in cls.parts(settings).items()
            if name in names
        }
        return cls(settings, classes, tuple(arrays["frame"].tolist()), vocabularies, **parts)


def _example(
    extractor: FeatureExtractor,
    vocabularies: list[Vocabulary],
    picture: Picture,
    shape: Shape,
    labels: Mask | Marks,
) -> Example:
    described = extractor(picture, vocabularies)
    return make_example(
        described,
        lay_weak_labels(described.superpixels, shape, labels)
        if isinstance(labels, Marks)
        else labels,
    )


def describing_arrays(vocabularies: Sequence[Vocabulary], frame: Sequence[int]) -> Arrays:
    return named({f"vocabulary{i}": v for i, v in enumerate(vocabularies)}) | {
        "frame": np.array(frame)
    }


def unnamed(kind: Any, name: str, arrays: Arrays) -> Any:
    return kind(*(arrays[f"{name}.{field}"] for field in kind._fields))


def named(parts: dict[str, Any]) -> Arrays:
    return {
        f"{name}.{field}": array
        for name, part in parts.items()
        for field, array in part._asdict().items()
    }
