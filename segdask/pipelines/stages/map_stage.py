"""The stage that calls a user's function, and the one that makes images or masks of its values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from segdask.core.errors import ImageError, LabelError, SegdaskError
from segdask.core.imaging.pixels import as_rgb
from segdask.core.process.stopwatch import timed
from segdask.core.types import Bytes, Mask
from segdask.dataflow.keys.versions import make_key
from segdask.dataflow.stage import Stage
from segdask.formats.dataset import Parts, Record
from segdask.formats.images import decode, encode_png
from segdask.formats.labels.masks import as_values, decode_mask, decode_regions, encode_mask
from segdask.store.values import VALUE, pack_as_parts, unpack


def map_stage(function: Callable[[Any], object], fingerprint: str) -> Stage[object]:
    return Stage(make_key("map", __name__, fingerprint), partial(_apply, function), pack_as_parts)


def images_stage() -> Stage[Bytes]:
    return Stage(make_key("encode", __name__, "images"), _as_image, _encode_image, is_minor=True)


def masks_stage() -> Stage[Mask]:
    return Stage(make_key("encode", __name__, "masks"), _as_mask, _encode_mask, is_minor=True)


def value_of(parts: Parts) -> Any:
    """Return an image or a result as a user gets it."""
    if "mask" in parts:
        return decode_mask(parts["mask"], "a result")
    if "regions" in parts:
        return decode_regions(parts["regions"])
    if VALUE in parts:
        return unpack(parts[VALUE])
    pixels, _ = decode(parts["image"])
    return pixels if pixels.flags.writeable else pixels.copy()


def _apply(function: Callable[[Any], object], record: Record) -> object:
    value = value_of(record.parts)
    with timed("map"):
        try:
            return function(value)
        except SegdaskError as error:  # from a call of the user's, so it concerns only this image
            raise ImageError(str(error)) from None


def _as_image(record: Record) -> Bytes:
    try:
        return as_rgb(value_of(record.parts))
    except ImageError as error:
        raise ImageError(f"`map` gave no image for it. {str(error).rstrip('.')}") from None


def _as_mask(record: Record) -> Mask:
    values = value_of(record.parts)
    if not isinstance(values, np.ndarray) or values.ndim != 2:
        raise ImageError("`map` gave no mask for it, which is an array of shape (H, W)")
    try:
        return as_values(values, "what `map` gave")
    except LabelError as error:
        raise ImageError(str(error).rstrip(".")) from None


def _encode_image(pixels: Bytes) -> Parts:
    return {"image": encode_png(pixels)}


def _encode_mask(mask: Mask) -> Parts:
    return {"mask": encode_mask(mask)}
