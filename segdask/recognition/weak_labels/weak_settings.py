"""The settings of the method `weak`. Each of its two learners uses a different set of them."""

from typing import ClassVar, Literal

from segdask.core.settings import Seed, Settings
from segdask.recognition.method_settings import DetectionStrength, MethodSettings
from segdask.recognition.multiseg.multiseg_settings import MultisegSettings
from segdask.recognition.training_set import Sampling
from segdask.recognition.weak_labels.likelihood_ratios import Ratios
from segdask.recognition.weak_labels.self_training import SelfTraining


class Weak(Settings, frozen=True):
    learner: SelfTraining | Ratios = SelfTraining()
    """How tags and boxes are learned from: "alternation" is self-training, or else "ratios"."""
    background: str = "auto"
    """The class of all that no tag or box names: its name, or "yes", "no" or "auto"."""
    labels: tuple[Literal["masks", "boxes", "tags"], ...] = ("masks", "boxes", "tags")
    """The kinds of label to learn from."""


class WeakSettings(MultisegSettings, frozen=True):
    """Self-training gives pseudo-labels to `multiseg`, so it uses all of that method's settings."""

    method: ClassVar[str] = "weak"

    weak: Weak
    """Its learner is `SelfTraining`."""


class RatioSettings(MethodSettings, frozen=True):
    """Likelihood ratios need no classifier, second pass or smoothing."""

    method: ClassVar[str] = "weak"

    sampling: Sampling
    """How many images and descriptors are learned from."""
    detection_strength: DetectionStrength
    """How much a detector's boxes count."""
    seed: Seed
    """It seeds every random choice in training."""
    weak: Weak
    """Its learner is `Ratios`."""
