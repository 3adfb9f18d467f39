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
    """A list of classes, and the class of each value in a dataset's masks."""

    classes: tuple[str, ...]
    # For each value in the masks, this has an index into `classes`.
    meanings: dict[int, int]
    # In masks of white on black, this is the class of the highest value. In others that is void.
    white: int | None = None

    @property
    def keeps_values(self) -> bool:
        """Tell whether each value is its own class index already."""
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
        lookup = np.zeros(max(present) + 1, mask_type(len(self.classes)))
        for value in present:
            # A 16-bit file of few classes may have either type's highest value for void.
            if value == void_of(mask) or (value == VOID and value not in self.meanings):
                lookup[value] = void_of(lookup) if self.white is None else self.white
            elif value in self.meanings:
                lookup[value] = self.meanings[value]
            else:
                highest = max(self.meanings, default=0)
                raise LabelError(
                    f"{origin}: the value {value} has no class. The list of classes gives the "
                    f"values 0 to {highest}, and {void_of(mask)} is void."
                )
        is_unchanged = lookup.dtype == mask.dtype and lookup[present].tolist() == present
        return mask if is_unchanged else lookup[mask]

    def within(self, classes: Sequence[str], rest: int | None = None) -> "Legend":
        """Return the same legend over another list of classes.

        A class that the list lacks becomes the class `rest`. Without that, its values are dropped.
        """
        numbers = number_names(classes)
        renumbered = {}
        for old, name in enumerate(self.classes):
            new = numbers.get(plain_name(name), rest)
            if new is not None:
                renumbered[old] = new
        meanings = {
            value: renumbered[old] for value, old in self.meanings.items() if old in renumbered
        }
        white = None if self.white is None else renumbered[self.white]
        return Legend(tuple(classes), meanings, white)

    def of_values(self, values: Collection[int]) -> "Legend":
        """Return the legend without the classes that none of these values means."""
        present = {self.meanings[value] for value in values if value in self.meanings}
        return self.within([self.classes[label] for label in sorted(present)])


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


Wanted = str | Iterable[str] | None
"""Some classes that a user names: in a list, or joined by commas."""


def choose_classes(known: Sequence[str], wanted: Wanted) -> tuple[str, ...]:
    """Return the wanted classes. Unless they are all, a background for the rest comes first."""
    numbers = number_names(known)
    chosen = []
    for name in _wanted_names(wanted, numbers):
        number = numbers.get(plain_name(name))
        if number is None:
            raise UsageError(f"There is no class {name.strip()!r}. {suggest(name, known)}")
        chosen.append(known[number])
    if not chosen:
        raise UsageError("The list of classes to keep is empty.")

    background = find_background(known)
    if background is not None:
        return unite_names([known[background]], chosen)
    distinct = unite_names(chosen)
    if len(distinct) == len(known):
        return distinct
    return unite_names([BACKGROUND], distinct)


def _wanted_names(wanted: Wanted, plain_names: Collection[str]) -> list[str]:
    texts: Iterable[object] = [wanted]
    if isinstance(wanted, Iterable) and not isinstance(wanted, str):
        texts = wanted
    names = []
    for text in texts:
        if not isinstance(text, str):
            raise UsageError(f"Classes are given by their names, and not as {wanted!r}.")
        if plain_name(text) in plain_names:  # a class's own name may hold a comma
            names.append(str(text))
        else:
            names.extend(name for name in text.split(",") if name.strip())
    return names


def read_mask(record: Record) -> Mask:
    """Return a record's mask, with the values that its file has."""
    return decode_mask(record.parts["mask"], record.origins["mask"])


def require_same_size(
    shape: tuple[int, ...], origin: str, other_shape: tuple[int, ...], other: str
) -> None:
    if shape != other_shape:
        raise LabelError(
            f"{origin} is {shape[1]}×{shape[0]} pixels, "
            f"but {other} is {other_shape[1]}×{other_shape[0]}."
        )
