"""Masks of class values, and maps of regions or of instances, as PNG files.

Our masks end with a text chunk that holds a checksum of all before it. An editor may keep the
text, but then the checksum no longer fits, so an edited mask is told from one as we wrote it.
"""

import io
import struct
import zlib
from collections.abc import Iterable

import numpy as np
from PIL import Image

from segdask.core.errors import ImageError, LabelError
from segdask.core.imaging.drawing import PALETTE
from segdask.core.limits import MAX_CLASSES, MAX_REGIONS
from segdask.core.types import VOID, Bytes, Mask, Partition, void_of
from segdask.formats.images import opened, turn_upright
from segdask.formats.labels.bsds import is_bsds

# These are from the PNG specification.
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_GREY = 0  # a colour type
_INDEXED = 3  # a colour type
_NO_FILTER = b"\0"  # a row of pixels starts with its filter's type

_COMPRESSION_LEVEL = 2  # of zlib, from 1 (fastest) to 9 (smallest); chosen by hand

# COCO panoptic numbers an object R + 256 G + 256² B.
_PANOPTIC_WEIGHTS = np.array([1, 2**8, 2**16], np.int32)

# A stamp is a text chunk's keyword and text. Files in users' hands have these, so they are fixed.
_MODEL_STAMP = b"Software\0segdask, model-labelled "
# In other people's masks white may be the object. This stamp says that it is not.
_VOID_STAMP = b"Comment\0segdask: the highest value is void "


def decode_mask(data: bytes, origin: str) -> Mask:
    """Return a mask's values: an indexed one's indices, a grey one's levels."""
    if is_bsds(data):
        raise LabelError(
            f"{origin} holds regions, not classes. It serves to evaluate `segdask segment`."
        )
    try:
        with opened(data) as image:
            is_lossy = image.format == "JPEG"
            turn_upright(image)
            values = np.asarray(image)
    except ImageError as error:
        raise ImageError(f"its mask {origin}: {error}") from None
    if is_lossy:
        raise LabelError(
            f"{origin}: JPEG blurs a mask's class values. Export the masks again, as PNG."
        )
    if values.ndim == 3:
        values = _grey_levels(values, image.mode, origin)
    return as_values(values, origin)


def _grey_levels(pixels: np.ndarray, mode: str, origin: str) -> np.ndarray:
    """Return the levels of a grey mask that was saved with several channels."""
    is_coloured = mode != "LA" and (pixels[..., 1:3] != pixels[..., :1]).any()
    if is_coloured:
        raise LabelError(
            f"{origin}: this mask holds colours, and no colour table says which class each is. "
            "Give the colours in labelmap.txt, a line such as road:128,64,128 for each, or save "
            "indexed or grey values."
        )
    levels = pixels[..., 0]
    has_alpha = mode in ("LA", "RGBA")
    if has_alpha and not levels.any() and pixels[..., -1].min() < 255:
        raise LabelError(
            f"{origin}: this mask is drawn in transparency alone. Save grey levels 0, 1, 2, …"
        )
    return levels


def as_values(values: np.ndarray, origin: str) -> Mask:
    """Return an array of any numeric type as a mask of one or two bytes a pixel."""
    if values.dtype in (np.uint8, np.uint16):
        return values
    if values.dtype.kind not in "buif":  # boolean, unsigned, integer or floating
        raise LabelError(f"{origin}: a mask holds whole numbers, not {values.dtype}.")
    wrong = values[(values < 0) | (values > MAX_CLASSES) | (values % 1 != 0)]
    if wrong.size:
        raise LabelError(
            f"{origin}: the value {wrong[0]} has no class: "
            f"a mask's values go from 0 to {MAX_CLASSES:,}."
        )
    return values.astype(np.uint8 if values.max(initial=0) <= VOID else np.uint16)


def decode_regions(data: bytes) -> np.ndarray:
    with opened(data) as image:
        return np.asarray(image)


def decode_instances(data: bytes) -> np.ndarray:
    """Return a number for each object, and 0 for none. Each colour but black is an object."""
    with opened(data) as image:
        turn_upright(image)
        values = np.asarray(image)
        if values.ndim == 2:
            return values
        return np.asarray(image.convert("RGB")) @ _PANOPTIC_WEIGHTS


def count_values(mask: Mask) -> dict[int, int]:
    """Return how many pixels have each value that occurs, void included."""
    if mask.dtype == np.uint8:
        # Pillow counts bytes as they are. np.bincount would first widen each to eight.
        counts = np.array(Image.fromarray(mask).histogram())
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
    stamp = _MODEL_STAMP if model_labelled else _VOID_STAMP
    return _stamped(_body(image), stamp)


def encode_levels(levels: np.ndarray, model_labelled: bool = True) -> bytes:
    """Return a PNG file of grey levels or of colours, with no palette."""
    body = _body(Image.fromarray(levels))
    if model_labelled:
        return _stamped(body, _MODEL_STAMP)
    return body + _end_chunk()


def encode_regions(partition: Partition) -> bytes:
    if partition.n_regions > MAX_REGIONS:
        raise ImageError(
            f"its {partition.n_regions:,} regions do not fit a 16-bit PNG; choose coarser settings"
        )
    return encode_levels(partition.labels.astype(np.uint16))


def encode_mask_in_strips(strips: Iterable[Mask], shape: tuple[int, int], n_classes: int) -> bytes:
    """Encode a mask that is too large to hold, which Pillow cannot do."""
    if n_classes <= VOID:
        sample_type = "u1"
        header = _header_chunk(shape, 8, _INDEXED) + _chunk(b"PLTE", PALETTE.tobytes())
    else:
        sample_type = ">u2"
        header = _header_chunk(shape, 16, _GREY)
    deflate = zlib.compressobj(_COMPRESSION_LEVEL)
    rows = (_NO_FILTER + row.astype(sample_type).tobytes() for strip in strips for row in strip)
    pixels = b"".join(map(deflate.compress, rows)) + deflate.flush()
    return _stamped(_SIGNATURE + header + _chunk(b"IDAT", pixels), _MODEL_STAMP)


def is_ours(data: bytes) -> bool:
    """Tell whether segdask wrote this file as a model's result, and nobody has edited it since."""
    return _has_stamp(data, _MODEL_STAMP)


def declares_void(data: bytes) -> bool:
    """Tell whether a mask is as we wrote it, so that its highest value is void for certain."""
    return is_ours(data) or _has_stamp(data, _VOID_STAMP)


def _body(image: Image.Image) -> bytes:
    """Return a PNG file less its last chunk."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=_COMPRESSION_LEVEL)
    return file.getvalue().removesuffix(_end_chunk())


def _stamped(body: bytes, stamp: bytes) -> bytes:
    """End a PNG file with a text chunk that holds the stamp and a checksum of all before it."""
    checksum = b"%08x" % zlib.crc32(body)
    return body + _chunk(b"tEXt", stamp + checksum) + _end_chunk()


def _has_stamp(data: bytes, stamp: bytes) -> bool:
    ending_length = len(_stamped(b"", stamp))
    return data == _stamped(data[:-ending_length], stamp)


def _header_chunk(shape: tuple[int, int], bit_depth: int, colour_type: int) -> bytes:
    height, width = shape
    # The three zeros choose deflate, the usual filters, and no interlacing.
    return _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bit_depth, colour_type, 0, 0, 0))


def _end_chunk() -> bytes:
    return _chunk(b"IEND", b"")


def _chunk(kind: bytes, data: bytes) -> bytes:
    length = struct.pack(">I", len(data))
    checksum = struct.pack(">I", zlib.crc32(kind + data))
    return length + kind + data + checksum
