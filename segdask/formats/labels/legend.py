"""What the values in a dataset's masks mean."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.errors import LabelError, UsageError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import BACKGROUND, find_background, number_names, plain_name, unite_names
from segdask.core.settings import suggest
from segdask.core.types import VOID, Mask, mask_type, void_of
from segdask.formats.dataset import Record
from segdask.formats.labels.masks import (
    count_values,
    declares_void,
    decode_mask,
    encode_mask,
    is_ours,
)


class Legend(NamedTuple):
    classes: tuple[str, ...]
    meanings: dict[int, int]  # for each value in the masks, an index into `classes`
    white: int | None = (
        None  # the class of the highest value, in masks of white on black; else that is void
    )

    @property
    def keeps_values(self) -> bool:
        return self.white is None and all(value == label for value, label in self.meanings.items())

    def read(self, record: Record) -> Mask:
        """Return a record's mask with class indices for values."""
        legend = self._replace(white=None) if declares_void(record.parts["mask"]) else self
        return legend.translate(read_mask(record), record.origins["mask"])

    def rewrite(self, record: Record) -> bytes:
        """Return the same as a PNG file, which is marked as model-labelled if the record's was."""
        return encode_mask(self.read(record), model_labelled=is_ours(record.parts["mask"]))

    def translate(self, mask: Mask, origin: str) -> Mask:
        """Return the mask with class indices for values."""
        present = list(count_values(mask))
        table = np.zeros(max(present) + 1, mask_type(len(self.classes)))
        for value in present:
            # A 16-bit file of few classes may have either type's highest value for void.
            if value == void_of(mask) or (value == VOID and value not in self.meanings):
                table[value] = void_of(table) if self.white is None else self.white
            elif value in self.meanings:
                table[value] = self.meanings[value]
            else:
                raise LabelError(
                    f"{origin}: the value {value} has no class. The list of classes gives the values 0 to "
                    f"{max(self.meanings, default=0)}, and {void_of(mask)} is void."
                )
        unchanged = table.dtype == mask.dtype and table[present].tolist() == present
        return mask if unchanged else table[mask]

    def within(self, classes: Sequence[str], rest: int | None = None) -> "Legend":
        """Return the same legend over another list of classes. Those that the list lacks become the class `rest`."""
        numbers = number_names(classes)
        found = (
            (old, numbers.get(plain_name(name), rest)) for old, name in enumerate(self.classes)
        )
        new = {old: number for old, number in found if number is not None}
        meanings = {value: new[old] for value, old in self.meanings.items() if old in new}
        return Legend(tuple(classes), meanings, None if self.white is None else new[self.white])

    def of_values(self, values: Collection[int]) -> "Legend":
        """Return the legend without the classes that none of these values means."""
        present = sorted({self.meanings[value] for value in values if value in self.meanings})
        return self.within([self.classes[label] for label in present])


Wanted = str | Iterable[str] | None
"""Some classes that a user names: in a list, or joined by commas."""


def choose_classes(known: Sequence[str], wanted: Wanted) -> tuple[str, ...]:
    """Return the classes that are wanted. Unless that is all of them, a background for the rest comes first."""
    texts = (
        [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else list(wanted)
    )
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"Classes are given by their names, and not as {wanted!r}.")
    numbers = number_names(known)
    chosen = []
    for text in map(str, texts):
        for name in [text] if plain_name(text) in numbers else filter(str.strip, text.split(",")):
            if plain_name(name) not in numbers:
                raise UsageError(f"There is no class {name.strip()!r}. {suggest(name, known)}")
            chosen.append(known[numbers[plain_name(name)]])
    if not chosen:
        raise UsageError("The list of classes to keep is empty.")
    background = find_background(known)
    if background is None and len(unite_names(chosen)) == len(known):
        return unite_names(chosen)
    return unite_names([BACKGROUND if background is None else known[background]], chosen)


def plain_legend(classes: Sequence[str]) -> Legend:
    """Return the legend in which a value is its class's place in the list."""
    return Legend(tuple(classes), {value: value for value in range(len(classes))})


def unite(legends: Sequence[Legend]) -> list[Legend]:
    """Return the legends over one list of classes, matched by name."""
    names = unite_names(*(legend.classes for legend in legends))
    if len(names) > MAX_CLASSES:
        raise LabelError(
            f"Together these name {len(names):,} classes, and masks can hold {MAX_CLASSES:,}."
        )
    return [legend.within(names) for legend in legends]


def read_mask(record: Record) -> Mask:
    return decode_mask(record.parts["mask"], record.origins["mask"])


def require_same_size(
    shape: tuple[int, ...], origin: str, other_shape: tuple[int, ...], other: str
) -> None:
    if shape != other_shape:
        raise LabelError(
            f"{origin} is {shape[1]}×{shape[0]} pixels, but {other} is {other_shape[1]}×{other_shape[0]}."
        )
