"""Masks of class values, and maps of regions, as PNG files."""

import io
import struct
import zlib
from collections.abc import Iterable

import numpy as np
from PIL import Image

from segdask.core.drawing import PALETTE
from segdask.core.errors import ImageError, LabelError
from segdask.core.limits import MAX_REGIONS
from segdask.core.types import Bytes, Partition
from segdask.formats.bsds import is_bsds
from segdask.formats.images import opened, turn_upright


def decode_mask(data: bytes, origin: str) -> Bytes:
    """Return a mask's values: an indexed one's indices, a grey one's levels."""
    if is_bsds(data):
        raise LabelError(f"{origin} holds regions, not classes. It serves to evaluate `segdask segment`.")
    try:
        with opened(data) as image:
            lossy = image.format == "JPEG"
            turn_upright(image)
            values = np.asarray(image)
    except ImageError as error:
        raise ImageError(f"its mask {origin}: {error}") from None
    if lossy:
        raise LabelError(f"{origin}: JPEG blurs a mask's class values. Export the masks again, as PNG.")
    if values.ndim == 3:
        if image.mode != "LA" and (values[..., 1:3] != values[..., :1]).any():
            raise LabelError(
                f"{origin}: this mask holds colours, and no colour table says which class each is. Give the colours "
                "in labelmap.txt, a line such as road:128,64,128 for each, or save indexed or grey values."
            )
        if image.mode in ("LA", "RGBA") and not values[..., 0].any() and values[..., -1].min() < 255:
            raise LabelError(f"{origin}: this mask is drawn in transparency alone. Save grey levels 0, 1, 2, …")
        values = values[..., 0]
    return as_values(values, origin)


def as_values(values: np.ndarray, origin: str) -> Bytes:
    if values.dtype != np.uint8 and (wrong := values[(values < 0) | (values > 255) | (values % 1 != 0)]).size:
        raise LabelError(f"{origin}: the value {wrong[0]} has no class: a mask's values go from 0 to 255.")
    return values.astype(np.uint8, copy=False)


def count_values(mask: Bytes) -> np.ndarray:
    """Return how many pixels have each of the 256 values."""
    return np.array(Image.fromarray(mask).histogram())  # np.bincount would first widen every pixel to 8 bytes


def encode_mask(labels: Bytes, palette: Bytes = PALETTE) -> bytes:
    image = Image.fromarray(labels)
    image.putpalette(palette.tobytes())
    return _encode(image)


def unstamped(data: bytes) -> bytes:
    """Return one of our PNG files without the stamp, which says that a model made it and lets a later run delete it."""
    return data[: -len(_stamped(b""))] + _chunk(b"IEND", b"")


def encode_levels(levels: np.ndarray) -> bytes:
    return _encode(Image.fromarray(levels))


def encode_regions(partition: Partition) -> bytes:
    if partition.n_regions > MAX_REGIONS:
        raise ImageError(f"its {partition.n_regions:,} regions do not fit a 16-bit PNG; choose coarser settings")
    return _encode(Image.fromarray(partition.labels.astype(np.uint16)))


def decode_regions(data: bytes) -> np.ndarray:
    with opened(data) as image:
        return np.asarray(image)


def encode_mask_in_strips(strips: Iterable[Bytes], shape: tuple[int, int]) -> bytes:
    """Encode a mask that is too large to hold, which Pillow cannot do."""
    header = struct.pack(">IIBBBBB", shape[1], shape[0], 8, 3, 0, 0, 0)  # 8 bits, indexed
    deflate = zlib.compressobj(2)
    rows = (b"\0" + row.tobytes() for strip in strips for row in strip)  # each starts with its filter: none
    pixels = b"".join(map(deflate.compress, rows)) + deflate.flush()
    return _stamped(
        b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"PLTE", PALETTE.tobytes()) + _chunk(b"IDAT", pixels)
    )


def is_ours(data: bytes) -> bool:
    """Tell whether segdask wrote this file, and nobody has edited it since."""
    return data == _stamped(data[: -len(_stamped(b""))])


def _encode(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=2)
    return _stamped(file.getvalue().removesuffix(_chunk(b"IEND", b"")))


def _stamped(body: bytes) -> bytes:
    """End a PNG file with a text chunk that holds a checksum of all before it."""
    return body + _chunk(b"tEXt", b"Software\0segdask, model-labelled %08x" % zlib.crc32(body)) + _chunk(b"IEND", b"")


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
