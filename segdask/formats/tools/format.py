"""What every format is: a way to recognise and list a folder, and a way to write one, a shard at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from segdask.core.names import number_names
from segdask.formats.dataset import Dataset
from segdask.formats.layouts.top import Top
from segdask.formats.text import format_lines
from segdask.formats.tools.objects.items import Item

Files = Iterator[tuple[str, bytes]]
"""Each file's path under the output, and its bytes."""


class Note(NamedTuple):
    """What is remembered of an image that has been written, as JSON values."""

    name: str
    path: str
    split: str | None
    is_labelled: bool
    model_labelled: bool
    lost: list[str]  # what it has that the format has no place for
    labels: dict[str, Any]
    scores: list[list[Any]]  # of each object that has one: its label, its four corners, and that
    own: Any  # what the format's `note` gave


Notes = Callable[[], Iterable[Note]]
"""Gives the notes of all images, as often as it is called, for one pass at a time."""


@dataclass(frozen=True)
class Format:
    # What its own files have a place for. Splits, captions and scores that have none go in tables beside them.
    holds: ClassVar[frozenset[str]] = frozenset()
    heeds_orientation: ClassVar[bool] = (
        False  # its readers all turn an image by its EXIF tag; else we do that
    )
    has_only_masks: ClassVar[bool] = False
    has_split_folders: ClassVar[bool] = (
        False  # each image lies in a folder that is named after its split
    )

    classes: tuple[str, ...]
    background: int | None  # the class that is no object
    splits: Sequence[str | None] = (None,)  # or several names
    category_ids: dict[str, int] = field(default_factory=dict)  # that the source gave its classes

    @cached_property
    def objects(self) -> list[str]:
        return [name for label, name in enumerate(self.classes) if label != self.background]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return number_names(self.objects)

    @classmethod
    def read(cls, top: Top, labelled: bool) -> Dataset | None:
        """List a folder if it is of this format. Its labels are read only if `labelled`."""
        return None

    def write_shard(self, items: Iterable[Item], number: int, split: str | None) -> Files:
        for item in items:
            yield from self.write(item)

    def write(self, item: Item) -> Files:
        raise NotImplementedError

    def note(self, item: Item) -> Any:
        """Return what else `finish` needs to know of an image, as JSON values."""
        return None

    def finish(self, notes: Notes) -> Files:
        """Yield the files that speak of all images."""
        if self.classes:
            yield "classes.txt", format_lines(self.classes)
