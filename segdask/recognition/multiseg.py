"""Recognition from multiple segmentations (thesis, chapters 7 and 8)."""

from typing import Any, NamedTuple

import numpy as np

from segdask.core.picture import Picture
from segdask.core.pixels import Shape
from segdask.core.settings import Count, Seed, Settings
from segdask.core.stopwatch import timed
from segdask.core.types import Vocabulary
from segdask.inference.smoothing import Smoothing
from segdask.recognition.description import Description
from segdask.recognition.logistic import LinearScores, Logistic
from segdask.recognition.prediction import Prediction


class Sampling(Settings, frozen=True):
    """The bounds that keep training's memory flat."""

    vocabulary_images: Count = 128
    descriptors: Count = 32_768  # for each kind of word, over all those images
    training_images: Count = 20_000


class Multiseg(Settings, frozen=True):
    description: Description = Description()
    sampling: Sampling = Sampling()
    classifier: Logistic = Logistic()
    smoothing: Smoothing = Smoothing()
    seed: Seed = 0


class Recogniser(NamedTuple):
    settings: Multiseg
    classes: tuple[str, ...]
    vocabularies: list[Vocabulary]
    classifier: LinearScores
    frame: Shape  # the median size of the training images

    def predict(self, picture: Picture, shape: Shape) -> Prediction:
        """Label a picture that was shrunk to the working size from an image of `shape`."""
        (cells, regions, _), graph, table = self.settings.description(picture, self.vocabularies)
        with timed("classify"):
            scores = self.classifier(table)[regions].mean(0)  # equation 7.1
        with timed("cut"):
            labels = self.settings.smoothing(scores, np.bincount(cells.labels.ravel()).astype(np.float32), graph)
        return Prediction(self.classes, shape, cells, labels.astype(np.uint8), scores)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return all that was learned, by name."""
        parts: dict[str, Any] = {f"vocabulary{i}": vocabulary for i, vocabulary in enumerate(self.vocabularies)}
        parts["classifier"] = self.classifier
        arrays = {f"{name}.{field}": array for name, part in parts.items() for field, array in part._asdict().items()}
        return arrays | {"frame": np.array(self.frame)}

    @classmethod
    def from_arrays(cls, settings: Multiseg, classes: tuple[str, ...], arrays: dict[str, np.ndarray]) -> "Recogniser":
        def part(kind: Any, name: str) -> Any:
            return kind(*(arrays[f"{name}.{field}"] for field in kind._fields))

        vocabularies = [part(Vocabulary, f"vocabulary{i}") for i in range(len(settings.description.words))]
        return cls(settings, classes, vocabularies, part(LinearScores, "classifier"), tuple(arrays["frame"].tolist()))
