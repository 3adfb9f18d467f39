"""Tables that say which colour or value in a mask is which class: CVAT's `labelmap.txt`, and `classes.csv`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_CLASSES, MAX_CLASSES_BYTES
from segdask.core.names import number_names, plain_name, unite_names
from segdask.core.types import VOID, Bytes, mask_type
from segdask.formats.dataset import Entry, Reader, Record
from segdask.formats.images import opened, turn_upright
from segdask.formats.labels.legend import read_mask
from segdask.formats.labels.masks import encode_mask, is_ours
from segdask.formats.text import read_table, read_text

VOID_NAME = "ignored"
_VOID_NAMES = (VOID_NAME, "void")
_NO_CLASS = -1
_LINE = re.compile(r"([^:]+):\s*(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\s*(:.*)?")
_PLACES = np.array([2**16, 2**8, 1])


def voc_colours(count: int) -> Bytes:
    """Return PASCAL VOC's palette, which deals a value's bits out to the three channels, from their highest down."""
    bits = np.arange(count)[:, None, None] >> (3 * np.arange(8)[:, None] + np.arange(3)) & 1
    return (bits << (7 - np.arange(8))[:, None]).sum(1).astype(np.uint8)


VOC_COLOURS = voc_colours(256)


class ClassTable(NamedTuple):
    url: str
    classes: tuple[str, ...]
    meanings: dict[int, int]  # the class of each value, or of each colour as 0xRRGGBB
    of_colours: bool

    def read(
        self, reader: Reader, entries: Sequence[Entry], parts: Sequence[str]
    ) -> Iterator[Record]:
        """Read records, with each pixel of their masks turned into its class's place in `classes`."""
        for record in reader(entries, parts):
            try:
                mask = {"mask": self._translate(record)} if "mask" in record.parts else {}
                yield record._replace(parts=record.parts | mask)
            except ImageError as error:
                yield record._replace(parts={}, error=f"its mask {record.origins['mask']}: {error}")

    def _translate(self, record: Record) -> bytes:
        data = record.parts["mask"]
        codes = _read_colours(data) if self.of_colours else read_mask(record)
        if codes is None:
            return data
        known = np.array(sorted(self.meanings))
        places = np.searchsorted(known, codes).clip(max=len(known) - 1)
        strange = codes[known[places] != codes]
        if strange.size:
            colour = ",".join(map(str, int(strange[0]).to_bytes(3)))
            what = f"the colour {colour}" if self.of_colours else f"the value {strange[0]}"
            raise LabelError(f"{record.origins['mask']}: {what} is not in {self.url}.")
        labels = np.array([self.meanings[code] for code in known.tolist()])
        values = labels.astype(
            mask_type(len(self.classes))
        )  # no class wraps round to the highest value, which is void
        return encode_mask(values[places], model_labelled=is_ours(data))


def _read_colours(data: bytes) -> np.ndarray | None:
    with opened(data) as image:
        if (
            image.mode in ("1", "L", "I;16") or image.format == "JPEG"
        ):  # values already, or an error that says so
            return None
        turn_upright(image)
        return np.asarray(image.convert("RGB")) @ _PLACES.astype(np.int32)


def read_colour_table(url: str) -> ClassTable:
    """Read lines such as `road:128,64,128`."""
    rows = []
    for number, line in enumerate(
        read_text(url, MAX_CLASSES_BYTES).replace("\x1a", "").splitlines(), 1
    ):
        if not re.search(r"\w", line) or line.lstrip(' "').startswith("#"):
            continue
        found = _LINE.fullmatch(line.replace('"', "").strip())
        if not found or max(colour := [int(level) for level in found.groups()[1:4]]) > 255:
            raise LabelError(
                f"{url}: line {number} is not a name and a colour, as in `road:128,64,128::`."
            )
        rows.append((number, int(colour @ _PLACES), found[1]))
    return _make_table(url, rows, int(VOC_COLOURS[VOID] @ _PLACES), of_colours=True)


def read_value_table(url: str, column: str = "value") -> ClassTable:
    """Read a table with the columns `column` and `class`. Its classes are in the order of their values."""
    rows = []
    for line, row in read_table(url, (column, "class")):
        digits = row[column].removesuffix(".0")
        if not (digits.isascii() and digits.isdecimal() and len(digits) <= 5 and row["class"]):
            raise LabelError(f"{url}: line {line} needs a whole number from 0, and a class.")
        rows.append((line, int(digits), row["class"]))
    return _make_table(url, sorted(rows, key=lambda row: row[1]), VOID, of_colours=False)


def _make_table(
    url: str, rows: list[tuple[int, int, str]], usual_void: int, of_colours: bool
) -> ClassTable:
    """Each row is a line's number, a value or colour, and a name."""
    classes = unite_names(
        " ".join(name.split()) for _, _, name in rows if plain_name(name) not in _VOID_NAMES
    )
    if not 0 < len(classes) <= MAX_CLASSES:
        raise LabelError(
            f"{url}: it lists {len(classes) or 'no'} classes, and needs from 1 to {MAX_CLASSES:,}."
        )
    numbers = number_names(classes)
    meanings: dict[int, int] = {}
    for line, code, name in rows:
        label = numbers.get(plain_name(name), _NO_CLASS)
        if meanings.setdefault(code, label) != label:
            raise LabelError(f"{url}: line {line} repeats a {'colour' if of_colours else 'value'}.")
    return ClassTable(url, classes, {usual_void: _NO_CLASS} | meanings, of_colours)
