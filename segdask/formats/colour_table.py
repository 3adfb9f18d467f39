"""`labelmap.txt`, as CVAT writes it: which colour in a mask is which class."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_CLASSES
from segdask.core.names import plain_name
from segdask.core.types import VOID
from segdask.formats.dataset import Entry, Reader, Record
from segdask.formats.images import opened, turn_upright
from segdask.formats.masks import encode_mask, unstamped
from segdask.formats.text import read_text

# PASCAL VOC deals a value's bits out to the three channels, from their highest bit down.
_BITS = np.arange(256)[:, None, None] >> (3 * np.arange(3)[:, None] + np.arange(3)) & 1
VOC_COLOURS = (_BITS << (7 - np.arange(3))[:, None]).sum(1).astype(np.uint8)
_LINE = re.compile(r"([^:]+):\s*(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\s*(:.*)?")
_PLACES = np.array([2**16, 2**8, 1])


def read_colour_table(url: str) -> tuple[tuple[str, ...], dict[int, int]]:
    """Return the classes, and the value of each colour, as 0xRRGGBB."""
    classes, values = dict[str, str](), dict[int, int]()
    for number, line in enumerate(read_text(url).replace("\x1a", "").splitlines(), 1):
        if not re.search(r"\w", line) or line.lstrip(' "').startswith("#"):
            continue
        found = _LINE.fullmatch(line.replace('"', "").strip())
        if not found or max(colour := [int(level) for level in found.groups()[1:4]]) > 255:
            raise LabelError(f"{url}: line {number} is not a name and a colour, as in `road:128,64,128::`.")
        if (key := plain_name(found[1])) not in ("ignored", "void"):
            classes.setdefault(key, " ".join(found[1].split()))
        value = list(classes).index(key) if key in classes else VOID
        if values.setdefault(int(colour @ _PLACES), value) != value or len(classes) > MAX_CLASSES:
            raise LabelError(f"{url}: line {number} repeats a colour, or is past the limit of {MAX_CLASSES} classes.")
    if not classes:
        raise LabelError(f"{url}: it lists no class.")
    return tuple(classes.values()), {int(VOC_COLOURS[VOID] @ _PLACES): VOID} | values


def read_in_colours(
    reader: Reader, values: dict[int, int], table: str, entries: Sequence[Entry], parts: Sequence[str]
) -> Iterator[Record]:
    """Read records, with their masks turned from colours into values."""
    for record in reader(entries, parts):
        try:
            mask = {"mask": _to_values(record, values, table)} if "mask" in record.parts else {}
            yield record._replace(parts=record.parts | mask)
        except ImageError as error:
            yield record._replace(parts={}, error=f"its mask {record.origins['mask']}: {error}")


def _to_values(record: Record, values: dict[int, int], table: str) -> bytes:
    with opened(record.parts["mask"]) as image:
        if image.mode in ("1", "L", "I;16") or image.format == "JPEG":  # values already, or an error that says so
            return record.parts["mask"]
        turn_upright(image)
        colours = np.asarray(image.convert("RGB")) @ _PLACES.astype(np.int32)
    known = np.array(sorted(values))
    places = np.searchsorted(known, colours).clip(max=len(known) - 1)
    if (strange := colours[known[places] != colours]).size:
        colour = ",".join(map(str, int(strange[0]).to_bytes(3)))
        raise LabelError(f"{record.origins['mask']}: the colour {colour} is not in {table}.")
    return unstamped(encode_mask(np.array([values[colour] for colour in known.tolist()], np.uint8)[places]))
