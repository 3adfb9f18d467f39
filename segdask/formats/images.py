"""Encoded images, taken as a viewer shows them."""

import io
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.limits import MAX_PIXELS
from segdask.core.pixels import (
    PAST_THE_LIMIT,
    Shape,
    as_rgb,
    fit_within,
    flatten,
    require_within_limit,
    shrink,
)
from segdask.core.stopwatch import timed
from segdask.core.types import Bytes
from segdask.formats import files

# By content, whatever the suffix. Pillow knows more, but hands some of those to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_READ = "jpg jpeg jpe jfif png bmp gif ppm pgm pbm pnm tif tiff webp avif jp2"
_REPORTED = (
    "heic heif jxl dng cr2 cr3 nef arw raf orf rw2 psd exr tga"  # listed as failed, not passed over
)
SUFFIXES = frozenset(f"{_READ} {_REPORTED}".split())
_EXIF_KEYS = {"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"}

warnings.filterwarnings(
    "ignore", category=Image.DecompressionBombWarning
)  # MAX_PIXELS is our guard


def without_suffix(path: str) -> str:
    """Return a path less its suffix, if that is an image's."""
    stem, dot, suffix = path.rpartition(".")
    return stem if dot and suffix.lower() in SUFFIXES else path


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open an image without decoding it. Whatever goes wrong in the block becomes an `ImageError`."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        require_within_limit((image.height, image.width))
        yield image
    except UnidentifiedImageError:
        page = data[:200].lstrip().lower().startswith((b"<html", b"<!doctype"))
        cause = "it is a web page" if page else f"it is none of {', '.join(_FORMATS)}"
        raise ImageError(f"not an image: {cause}" if data else "the file is empty") from None
    except Image.DecompressionBombError:
        raise ImageError(f"it is {PAST_THE_LIMIT}") from None
    except SegdaskError:
        raise
    except Exception as error:  # decoders raise many types
        raise ImageError(f"damaged or cut short: {error}") from None


def turn_upright(image: Image.Image) -> bool:
    """Decode the image and apply its EXIF orientation, in place; return whether its sides changed places."""
    image.load()
    orientation = (
        image.getexif().get(ExifTags.Base.Orientation, 1) if image.info.keys() & _EXIF_KEYS else 1
    )
    if orientation != 1:
        ImageOps.exif_transpose(image, in_place=True)
    return orientation in (5, 6, 7, 8)


def decode(data: bytes, max_pixels: int = MAX_PIXELS) -> tuple[Bytes, Shape]:
    """Return RGB pixels, shrunk to about `max_pixels` if there are more, and the shape before shrinking."""
    with timed("decode"):
        # Pillow's parsing takes longer than a thumbnail's pixels do, so a JPEG with nothing to turn goes around it.
        if _jpeg_pixels(data) <= max_pixels and not _has_orientation(data):
            with suppress(ValueError):
                pixels = simplejpeg.decode_jpeg(data)
                return pixels, pixels.shape[:2]
        with opened(data) as image:
            shape = (image.height, image.width)
            if shape[0] * shape[1] > max_pixels:
                image.draft(
                    None, fit_within(shape, max_pixels)[::-1]
                )  # a JPEG decodes straight to a smaller size
            if turn_upright(image):
                shape = shape[::-1]
            return shrink(flatten(image), fit_within(shape, max_pixels)), shape


def _jpeg_pixels(data: bytes) -> float:
    """Return the size of an ordinary JPEG file, or infinity for anything else."""
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return math.inf
    return height * width if space in ("YCbCr", "Gray") else math.inf


def _has_orientation(jpeg: bytes) -> bool:
    """Tell whether there is an APP1 segment, where EXIF and XMP are. The scans cannot hold its marker."""
    return b"\xff\xe1" in jpeg


def read_image(image: Any, max_pixels: int) -> tuple[Bytes, Shape]:
    """Return an array, a Pillow image or a file as at most about `max_pixels` RGB pixels, and its own shape."""
    if not isinstance(image, str | os.PathLike):
        pixels = as_rgb(image)
        return shrink(pixels, fit_within(pixels.shape[:2], max_pixels)), pixels.shape[:2]
    try:
        return decode(files.read(files.absolute(image)), max_pixels)
    except ImageError as error:
        raise ImageError(f"{image}: {error}") from None
    except OSError as error:
        raise ImageError(f"{image} cannot be read: {error.strerror}.") from None


def encode_png(pixels: Bytes) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def upright_copy(data: bytes) -> bytes | None:
    """Return an image with its EXIF orientation applied to its pixels, or nothing if it needs no turning."""
    with opened(data) as image:
        if not image.info.keys() & _EXIF_KEYS or image.getexif().get(
            ExifTags.Base.Orientation, 1
        ) in (0, 1):
            return None
        is_jpeg = image.format in ("JPEG", "MPO")
        turn_upright(image)
        file = io.BytesIO()
        options: dict[str, Any] = {"quality": 95, "subsampling": 0} if is_jpeg else {}
        image.save(
            file, "JPEG" if is_jpeg else "PNG", icc_profile=image.info.get("icc_profile"), **options
        )
        return file.getvalue()


def read_shape(data: bytes) -> Shape:
    """Return an image's size as a viewer shows it, from its header."""
    with opened(data) as image:
        turned = image.info.keys() & _EXIF_KEYS and image.getexif().get(
            ExifTags.Base.Orientation, 1
        ) in (5, 6, 7, 8)
        return image.size if turned else (image.height, image.width)


def suffix_of(data: bytes) -> str:
    with opened(data) as image:
        return {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2"}.get(
            str(image.format), str(image.format).lower()
        )


def verify(data: bytes) -> None:
    """Raise an `ImageError` unless the image decodes."""
    with timed("verify"):
        # The decoder forgives anything inside a JPEG's scans, so a sound header and an end after the last scan will do.
        if not (
            _jpeg_pixels(data) <= MAX_PIXELS and data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda")
        ):
            with opened(data) as image:
                image.load()
