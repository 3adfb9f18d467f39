"""What the settings of every method have in common."""

from typing import Annotated, ClassVar

from msgspec import Meta, field

from segdask.core.settings import Settings
from segdask.recognition.feature_extraction import FeatureExtractor

DetectionStrength = Annotated[float, Meta(ge=0, le=20)]


class MethodSettings(Settings, frozen=True):
    """The settings that one method uses, which are those that its model file keeps.

    A subclass picks its fields from `Config`, by name, and their defaults stand there. They are
    written to the model file in the order in which they are declared.
    """

    method: ClassVar[str]  # its name in configs and in model files

    extractor: FeatureExtractor = field(name="description")
    """How an image is segmented, and how its regions are described."""

    @property
    def uses_scans(self) -> bool:
        """Whether an image's laser scan is read, if it has one."""
        return self.extractor.uses_scans

    def require_extras(self) -> None:
        """Raise an error if training would need a library that is not installed."""
