"""What every format is: a way to recognise and list a folder, a way to write one, or both."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from segdask.core.names import number_names
from segdask.formats.dataset import Dataset
from segdask.formats.labels.annotations import BoxRow, ImageLabels
from segdask.formats.layouts.top import Top
from segdask.formats.text import format_lines
from segdask.formats.tools.objects.items import Item

Files = Iterator[tuple[str, bytes]]
"""Each file's path under the output, and its bytes."""


class Exported(NamedTuple):
    """What is remembered of an image that has been written, as JSON values."""

    name: str
    path: str
    split: str | None
    is_labelled: bool
    model_labelled: bool
    lost: list[str]  # the kinds of label that it has, and that the format has no place for
    labels: ImageLabels
    scores: list[BoxRow]  # of the objects that have a score
    own: object  # what the format's method `keep_for_finish` gave


AllExported = Callable[[], Iterable[Exported]]
"""Gives the rows of all images, as often as it is called, for one pass at a time."""


@dataclass(frozen=True)
class Format:
    """A format that is read overrides `read`.

    One that is written overrides `write` or `write_shard`, which run on the workers, a shard at a
    time. Then `finish` runs once, on the client, with a row for each image.
    """

    holds: ClassVar[frozenset[str]] = frozenset()
    """What its own files have a place for, of splits, captions, scores, tags, ignored and void.

    Splits, captions and scores that have no place go in tables beside its files.
    """
    heeds_orientation: ClassVar[bool] = False
    """Whether its readers all turn an image by its EXIF tag. If not, we turn it upright."""
    has_only_masks: ClassVar[bool] = False
    """Whether it has no place for boxes."""
    has_split_folders: ClassVar[bool] = False
    """Whether each image lies in a folder that is named after its split."""

    classes: tuple[str, ...]
    background: int | None
    """The class that is no object."""
    splits: Sequence[str | None] = (None,)
    """The names of the splits, or None alone for a dataset that is not split."""
    category_ids: dict[str, int] = field(default_factory=dict)
    """The ids that a COCO source gave its classes, by their plain names."""

    @cached_property
    def objects(self) -> list[str]:
        """The classes other than the background."""
        return [name for label, name in enumerate(self.classes) if label != self.background]

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each class's place in `objects`, by its plain name."""
        return number_names(self.objects)

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        """List a folder if it is of this format. Its labels are read only if `labelled`."""
        return None

    def write_shard(self, items: Iterable[Item], number: int, split: str | None) -> Files:
        """Yield the files of a shard of images, which are all of one split."""
        for item in items:
            yield from self.write(item)

    def write(self, item: Item) -> Files:
        """Yield the files of one image."""
        raise NotImplementedError

    def keep_for_finish(self, item: Item) -> object:
        """Return what else `finish` needs to know of an image, as JSON values."""
        return None

    def finish(self, exported: AllExported) -> Files:
        """Yield the files that speak of all images."""
        if self.classes:
            yield "classes.txt", format_lines(self.classes)
