"""What every segmenter is: its settings, callable on a picture."""

from segdask.core.picture import Picture
from segdask.core.settings import Settings
from segdask.core.types import Partition


class Segmenter(Settings, tag_field="name", frozen=True):
    def __call__(self, picture: Picture) -> Partition:
        """Cut the picture into regions."""
        raise NotImplementedError

    def partitions(self, picture: Picture) -> list[Partition]:
        """Return every partition that one run offers to a recogniser."""
        return [self(picture)]
