"""Tables of which colour or value in a mask is which class: `labelmap.txt` and `classes.csv`."""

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

# Cast to a mask's unsigned type, −1 wraps round to the highest value, which is void.
_NO_CLASS = -1

# A line of CVAT's labelmap.txt is `label:color_rgb:parts:actions`.
_COLOUR_LINE = re.compile(r"([^:]+):\s*(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\s*(:.*)?")

# Red, green and blue, times these, give the one number 0xRRGGBB.
_CHANNEL_WEIGHTS = np.array([2**16, 2**8, 1], np.int32)

_GREY_MODES = ("1", "L", "I;16")  # as Pillow names them
_MAX_DIGITS = len(str(MAX_CLASSES))


def voc_colours(count: int) -> Bytes:
    """Return the first colours of PASCAL VOC's palette, (count, 3).

    A value's bits, from its lowest, are dealt to red, green and blue in turn. They fill each
    channel from its highest bit down.
    """
    values = np.arange(count)[:, None]
    channels = np.arange(3)
    colours = np.zeros((count, 3), np.int64)
    for depth in range(8):
        bits = (values >> (3 * depth + channels)) & 1
        colours |= bits << (7 - depth)
    return colours.astype(np.uint8)


VOC_COLOURS = voc_colours(256)


class ClassTable(NamedTuple):
    """The class of each code in a dataset's masks. A code is a value, or a colour as 0xRRGGBB."""

    url: str
    classes: tuple[str, ...]
    meanings: dict[int, int]  # for each code, an index into `classes`, or _NO_CLASS
    of_colours: bool

    def read(
        self, reader: Reader, entries: Sequence[Entry], parts: Sequence[str]
    ) -> Iterator[Record]:
        """Read records, with each pixel of their masks turned into an index into `classes`."""
        for record in reader(entries, parts):
            if "mask" not in record.parts:
                yield record
                continue
            try:
                mask = self._translate(record)
            except ImageError as error:
                yield record.failed(f"its mask {record.origins['mask']}: {error}")
            else:
                yield record._replace(parts=record.parts | {"mask": mask})

    def _translate(self, record: Record) -> bytes:
        data = record.parts["mask"]
        codes = _read_colours(data) if self.of_colours else read_mask(record)
        if codes is None:
            return data
        known = np.array(sorted(self.meanings))
        positions = np.searchsorted(known, codes).clip(max=len(known) - 1)
        unknown = codes[known[positions] != codes]
        if unknown.size:
            code = self._describe(int(unknown[0]))
            raise LabelError(f"{record.origins['mask']}: {code} is not in {self.url}.")
        labels = np.array([self.meanings[code] for code in known.tolist()])
        lookup = labels.astype(mask_type(len(self.classes)))
        return encode_mask(lookup[positions], model_labelled=is_ours(data))

    def _describe(self, code: int) -> str:
        if not self.of_colours:
            return f"the value {code}"
        red, green, blue = code.to_bytes(3)
        return f"the colour {red},{green},{blue}"


def _read_colours(data: bytes) -> np.ndarray | None:
    """Return each pixel's colour as 0xRRGGBB, or None if the file is to be left as it is."""
    with opened(data) as image:
        # A grey mask holds values already. A JPEG file is refused later, when it is decoded.
        if image.mode in _GREY_MODES or image.format == "JPEG":
            return None
        turn_upright(image)
        return np.asarray(image.convert("RGB")) @ _CHANNEL_WEIGHTS


class _Row(NamedTuple):
    line: int
    code: int
    name: str


def read_colour_table(url: str) -> ClassTable:
    """Read lines such as `road:128,64,128`."""
    text = read_text(url, MAX_CLASSES_BYTES).replace("\x1a", "")  # DOS ends a file with Ctrl-Z
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        is_comment = line.lstrip(' "').startswith("#")
        if is_comment or not re.search(r"\w", line):
            continue
        match = _COLOUR_LINE.fullmatch(line.replace('"', "").strip())
        colour = [int(level) for level in match.group(2, 3, 4)] if match else []
        if not match or max(colour) > 255:
            raise LabelError(
                f"{url}: line {number} is not a name and a colour, as in `road:128,64,128::`."
            )
        rows.append(_Row(number, int(colour @ _CHANNEL_WEIGHTS), match[1]))
    usual_void = int(VOC_COLOURS[VOID] @ _CHANNEL_WEIGHTS)
    return _make_table(url, rows, usual_void, of_colours=True)


def read_value_table(url: str, column: str = "value") -> ClassTable:
    """Read a table with the columns `column` and `class`. Classes are ordered by their values."""
    rows = []
    for line, row in read_table(url, (column, "class")):
        digits = row[column].removesuffix(".0")
        is_value = digits.isascii() and digits.isdecimal() and len(digits) <= _MAX_DIGITS
        if not (is_value and row["class"]):
            raise LabelError(f"{url}: line {line} needs a whole number from 0, and a class.")
        rows.append(_Row(line, int(digits), row["class"]))
    rows.sort(key=lambda row: row.code)
    return _make_table(url, rows, VOID, of_colours=False)


def _make_table(url: str, rows: list[_Row], usual_void: int, of_colours: bool) -> ClassTable:
    """The code `usual_void` is void, unless a row gives it a class."""
    names = [row.name for row in rows if plain_name(row.name) not in _VOID_NAMES]
    classes = unite_names(" ".join(name.split()) for name in names)
    if not 0 < len(classes) <= MAX_CLASSES:
        raise LabelError(
            f"{url}: it lists {len(classes) or 'no'} classes, and needs from 1 to {MAX_CLASSES:,}."
        )
    numbers = number_names(classes)
    meanings: dict[int, int] = {}
    for row in rows:
        label = numbers.get(plain_name(row.name), _NO_CLASS)
        earlier = meanings.setdefault(row.code, label)
        if earlier != label:
            what = "colour" if of_colours else "value"
            raise LabelError(f"{url}: line {row.line} repeats a {what}.")
    return ClassTable(url, classes, {usual_void: _NO_CLASS} | meanings, of_colours)
