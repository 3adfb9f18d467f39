"""What the values in a dataset's masks mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.errors import LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.core.types import VOID, Bytes
from segdask.dataflow.session import Session
from segdask.dataflow.summary import Summary
from segdask.dataflow.task import Job
from segdask.formats.dataset import Dataset, Record
from segdask.formats.masks import count_values, decode_mask

UNKNOWN = -1


class Legend(NamedTuple):
    classes: tuple[str, ...]
    meanings: tuple[int, ...]  # for each of the 256 values: an index into `classes`, VOID or UNKNOWN

    def translate(self, mask: Bytes, origin: str) -> Bytes:
        """Return the mask with class indices for values."""
        meanings, present = np.array(self.meanings), np.flatnonzero(count_values(mask))
        if unknown := [value for value in present if meanings[value] == UNKNOWN]:
            raise LabelError(
                f"{origin}: the value {unknown[0]} has no class. classes.txt gives the values 0 to "
                f"{sum(meaning != UNKNOWN for meaning in self.meanings[:VOID]) - 1}, and {VOID} is void."
            )
        return mask if (meanings[present] == present).all() else meanings.astype(np.uint8)[mask]

    def within(self, classes: Sequence[str]) -> "Legend":
        """Return the same legend over a longer list of classes."""
        numbers = {name.casefold(): i for i, name in enumerate(classes)}
        new = {old: numbers[name.casefold()] for old, name in enumerate(self.classes)}
        return Legend(tuple(classes), tuple(new.get(meaning, meaning) for meaning in self.meanings))


def plain_legend(classes: tuple[str, ...], white_on_black: bool = False) -> Legend:
    meanings = [value if value < len(classes) else UNKNOWN for value in range(VOID)]
    return Legend(classes, (*meanings, 1 if white_on_black else VOID))


def read_legend(dataset: Dataset, session: Session) -> Legend:
    """Return the legend of a dataset's masks, looking at them if its list of classes leaves doubt."""
    if dataset.classes and len(dataset.classes) != 2:
        return plain_legend(dataset.classes)
    values: set[int] = set()
    job = Job("survey", ("mask",), then=_values_in, finish=_all_values)
    for some in session.run(job.over(dataset), job.name, len(dataset), Summary()):
        values |= some
        if dataset.classes and values - {0, VOID}:
            break
    # One mask of 0 and 255 may be a scribble on a background; only if all are is white the object.
    white_on_black = values <= {0, VOID}
    n_classes = max(values - {VOID}, default=0) + 1
    names = ("background", "object") if white_on_black else tuple(map(str, range(n_classes)))
    return plain_legend(dataset.classes or names, white_on_black)


def unite(legends: Sequence[Legend]) -> list[Legend]:
    """Return the legends over one list of classes, matched by name in any letter case."""
    names: dict[str, str] = {}
    for name in (name for legend in legends for name in legend.classes):
        names.setdefault(name.casefold(), name)
    if len(names) > MAX_CLASSES:
        raise LabelError(f"Together these name {len(names)} classes, and masks can hold {MAX_CLASSES}.")
    return [legend.within(list(names.values())) for legend in legends]


def read_mask(record: Record) -> Bytes:
    return decode_mask(record.parts["mask"], record.origins["mask"])


def _values_in(record: Record) -> dict[str, bytes]:
    return {"values": bytes(np.flatnonzero(count_values(read_mask(record))).tolist())}


def _all_values(records: list[Record]) -> set[int]:
    return {value for record in records for value in record.parts.get("values", b"")}


def require_same_size(shape: tuple[int, ...], origin: str, other_shape: tuple[int, ...], other: str) -> None:
    if shape != other_shape:
        raise LabelError(f"{origin} is {shape[1]}×{shape[0]} pixels, but {other} is {other_shape[1]}×{other_shape[0]}.")
