"""Masks of class values, and maps of regions, as PNG files."""

import io
import struct
import zlib
from collections.abc import Iterable

import numpy as np
from PIL import Image

from segdask.core.drawing import PALETTE
from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_CLASSES, MAX_REGIONS
from segdask.core.types import VOID, Bytes, Mask, Partition, void_of
from segdask.formats.images import opened, turn_upright
from segdask.formats.labels.bsds import is_bsds

# In other masks white may be the object. Ours say that it is not, with a checksum, since an editor may keep the note.
_VOID_NOTE = b"Comment\0segdask: the highest value is void "


def decode_mask(data: bytes, origin: str) -> Mask:
    """Return a mask's values: an indexed one's indices, a grey one's levels."""
    if is_bsds(data):
        raise LabelError(
            f"{origin} holds regions, not classes. It serves to evaluate `segdask segment`."
        )
    try:
        with opened(data) as image:
            lossy = image.format == "JPEG"
            turn_upright(image)
            values = np.asarray(image)
    except ImageError as error:
        raise ImageError(f"its mask {origin}: {error}") from None
    if lossy:
        raise LabelError(
            f"{origin}: JPEG blurs a mask's class values. Export the masks again, as PNG."
        )
    if values.ndim == 3:
        if image.mode != "LA" and (values[..., 1:3] != values[..., :1]).any():
            raise LabelError(
                f"{origin}: this mask holds colours, and no colour table says which class each is. Give the colours "
                "in labelmap.txt, a line such as road:128,64,128 for each, or save indexed or grey values."
            )
        if (
            image.mode in ("LA", "RGBA")
            and not values[..., 0].any()
            and values[..., -1].min() < 255
        ):
            raise LabelError(
                f"{origin}: this mask is drawn in transparency alone. Save grey levels 0, 1, 2, …"
            )
        values = values[..., 0]
    return as_values(values, origin)


def as_values(values: np.ndarray, origin: str) -> Mask:
    if values.dtype in (np.uint8, np.uint16):
        return values
    if values.dtype.kind not in "buif":
        raise LabelError(f"{origin}: a mask holds whole numbers, not {values.dtype}.")
    wrong = values[(values < 0) | (values > MAX_CLASSES) | (values % 1 != 0)]
    if wrong.size:
        raise LabelError(
            f"{origin}: the value {wrong[0]} has no class: a mask's values go from 0 to {MAX_CLASSES:,}."
        )
    return values.astype(np.uint8 if values.max(initial=0) <= VOID else np.uint16)


def count_values(mask: Mask) -> dict[int, int]:
    """Return how many pixels have each value that occurs, void included."""
    if mask.dtype == np.uint8:
        counts = np.array(
            Image.fromarray(mask).histogram()
        )  # np.bincount would first widen every pixel to 8 bytes
        return {value: int(counts[value]) for value in np.flatnonzero(counts).tolist()}
    values, counts = np.unique(mask, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def count_classes(mask: Mask) -> dict[int, int]:
    """Return how many pixels have each class that occurs."""
    counts = count_values(mask)
    counts.pop(void_of(mask), None)
    return counts


def encode_mask(labels: Mask, palette: Bytes = PALETTE, model_labelled: bool = True) -> bytes:
    """Return an indexed PNG file, or for more than 255 classes a grey one of 16 bits."""
    image = Image.fromarray(labels)
    if labels.dtype == np.uint8:
        image.putpalette(palette.tobytes())
    body = _body(image)
    if model_labelled:
        return _stamped(body)
    return body + _void_note(body) + _chunk(b"IEND", b"")


def declares_void(data: bytes) -> bool:
    """Tell whether a mask is as we wrote it, so that its highest value is void for certain."""
    body = data[: -len(_void_note(b"") + _chunk(b"IEND", b""))]
    return is_ours(data) or data[len(body) :].startswith(_void_note(body))


def _void_note(body: bytes) -> bytes:
    return _chunk(b"tEXt", _VOID_NOTE + b"%08x" % zlib.crc32(body))


def encode_levels(levels: np.ndarray, model_labelled: bool = True) -> bytes:
    body = _body(Image.fromarray(levels))
    return _stamped(body) if model_labelled else body + _chunk(b"IEND", b"")


def encode_regions(partition: Partition) -> bytes:
    if partition.n_regions > MAX_REGIONS:
        raise ImageError(
            f"its {partition.n_regions:,} regions do not fit a 16-bit PNG; choose coarser settings"
        )
    return encode_levels(partition.labels.astype(np.uint16))


def decode_regions(data: bytes) -> np.ndarray:
    with opened(data) as image:
        return np.asarray(image)


def decode_instances(data: bytes) -> np.ndarray:
    """Return a number for each object, and 0 for none. In a colour image, each colour but black is an object."""
    with opened(data) as image:
        turn_upright(image)
        values = np.asarray(image)
        if values.ndim == 2:
            return values
        return np.asarray(image.convert("RGB")) @ np.array(
            [1, 2**8, 2**16], np.int32
        )  # as COCO panoptic has it


def encode_mask_in_strips(strips: Iterable[Mask], shape: tuple[int, int], n_classes: int) -> bytes:
    """Encode a mask that is too large to hold, which Pillow cannot do."""
    if n_classes <= VOID:
        sample, header = (
            "u1",
            _chunk(b"IHDR", struct.pack(">IIBBBBB", shape[1], shape[0], 8, 3, 0, 0, 0)),
        )
        header += _chunk(b"PLTE", PALETTE.tobytes())
    else:
        sample, header = (
            ">u2",
            _chunk(b"IHDR", struct.pack(">IIBBBBB", shape[1], shape[0], 16, 0, 0, 0, 0)),
        )
    deflate = zlib.compressobj(2)
    rows = (
        b"\0" + row.astype(sample).tobytes() for strip in strips for row in strip
    )  # 0: the row has no filter
    pixels = b"".join(map(deflate.compress, rows)) + deflate.flush()
    return _stamped(b"\x89PNG\r\n\x1a\n" + header + _chunk(b"IDAT", pixels))


def is_ours(data: bytes) -> bool:
    """Tell whether segdask wrote this file, and nobody has edited it since."""
    return data == _stamped(data[: -len(_stamped(b""))])


def _body(image: Image.Image) -> bytes:
    """Return a PNG file less its last chunk."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=2)
    return file.getvalue().removesuffix(_chunk(b"IEND", b""))


def _stamped(body: bytes) -> bytes:
    """End a PNG file with a text chunk that holds a checksum of all before it."""
    return (
        body
        + _chunk(b"tEXt", b"Software\0segdask, model-labelled %08x" % zlib.crc32(body))
        + _chunk(b"IEND", b"")
    )


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
