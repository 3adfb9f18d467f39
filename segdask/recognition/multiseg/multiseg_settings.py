"""The settings of the method `multiseg`."""

from typing import ClassVar, Literal

from msgspec import field

from segdask.core.settings import Seed
from segdask.inference.smoothing import LearnedField, Smoothing
from segdask.recognition.classifiers.forest import require_lightgbm
from segdask.recognition.classifiers.logistic import Logistic
from segdask.recognition.classifiers.perceptron import Perceptron
from segdask.recognition.classifiers.svm import Svm
from segdask.recognition.classifiers.user_classifier import PluggedClassifier
from segdask.recognition.method_settings import DetectionStrength, MethodSettings
from segdask.recognition.multiseg.auto_context import AutoContext
from segdask.recognition.training_set import Sampling

AnyClassifier = Perceptron | Logistic | Svm | PluggedClassifier
AnySmoothing = Smoothing | LearnedField
Combination = Literal["mean", "homogeneity"]


class MultisegSettings(MethodSettings, frozen=True):
    method: ClassVar[str] = "multiseg"

    sampling: Sampling
    """How many images and descriptors are learned from."""
    classifier: AnyClassifier
    """What gives each region its probability of each class."""
    combination: Combination
    """How the votes of a superpixel's regions are combined."""
    auto_context: AutoContext = field(name="refinement")
    """How the second pass is learned."""
    detection_strength: DetectionStrength
    """How much a detector's boxes count."""
    smoothing: AnySmoothing
    """Which random field turns the probabilities into labels."""
    seed: Seed
    """It seeds every random choice in training."""

    def require_extras(self) -> None:
        self.classifier.require_extras()
        if self.combination == "homogeneity" or isinstance(self.smoothing, LearnedField):
            require_lightgbm()
