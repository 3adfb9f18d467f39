"""Encoded images, taken as a viewer shows them.

`MAX_PIXELS` is our guard against huge images, whatever Pillow's own limit has been set to. That
limit, and the warning that Pillow gives short of it, belong to the host process and are left alone.
"""

import io
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from segdask.core.errors import ImageError, SegdaskError
from segdask.core.imaging.pixels import (
    PAST_THE_LIMIT,
    Shape,
    as_rgb,
    fit_within,
    flatten,
    require_within_limit,
    shrink,
)
from segdask.core.limits import MAX_PIXELS
from segdask.core.process.stopwatch import timed
from segdask.core.types import Bytes
from segdask.formats import files

# These are told by content, whatever the suffix. Pillow knows more, but hands some of those to
# other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_READABLE = "jpg jpeg jpe jfif png bmp gif ppm pgm pbm pnm tif tiff webp avif jp2"
# These are images too, so they are listed as failed and not passed over.
_UNREADABLE = "heic heif jxl dng cr2 cr3 nef arw raf orf rw2 psd exr tga"
SUFFIXES = frozenset(f"{_READABLE} {_UNREADABLE}".split())
_SUFFIX_OF_FORMAT = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2"}

# The keys of Pillow's `info` under which an orientation may be found.
_EXIF_KEYS = {"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"}
# Values of EXIF's orientation tag.
_UPRIGHT = 1
_SIDEWAYS = (5, 6, 7, 8)

# JPEG's markers (ITU-T T.81, table B.1). The compressed data cannot hold any of them.
_APP1 = b"\xff\xe1"  # the segment of EXIF and XMP
_START_OF_SCAN = b"\xff\xda"
_END_OF_IMAGE = b"\xff\xd9"

_COPY_QUALITY = 95  # of a JPEG that has to be encoded again; chosen by hand


def without_suffix(path: str) -> str:
    """Return a path less its suffix, if that is an image's."""
    stem, dot, suffix = path.rpartition(".")
    return stem if dot and suffix.lower() in SUFFIXES else path


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """Open an image without decoding it. Whatever goes wrong in the block is an `ImageError`."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        require_within_limit((image.height, image.width))
        yield image
    except UnidentifiedImageError:
        raise ImageError(_why_unidentified(data)) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(_why_too_large(error)) from None
    except SegdaskError:
        raise
    except Exception as error:  # decoders raise many types
        raise ImageError(f"damaged or cut short: {error}") from None


def _why_unidentified(data: bytes) -> str:
    if not data:
        return "the file is empty"
    if data[:200].lstrip().lower().startswith((b"<html", b"<!doctype")):
        return "not an image: it is a web page"
    return f"not an image: it is none of {', '.join(_FORMATS)}"


def _why_too_large(error: Exception) -> str:
    """Name the limit that stopped an image: ours, unless the host process has a stricter one."""
    pillows_limit = Image.MAX_IMAGE_PIXELS or 0
    # Pillow warns at its limit, which a filter may turn into an error, and refuses at twice that.
    if isinstance(error, Image.DecompressionBombError):
        pillows_limit *= 2
    if pillows_limit >= MAX_PIXELS:
        return f"it is {PAST_THE_LIMIT}"
    return (
        f"it has more than the {pillows_limit:,} pixels that Pillow takes in this process; "
        "raise PIL.Image.MAX_IMAGE_PIXELS"
    )


def _orientation(image: Image.Image) -> int:
    if not image.info.keys() & _EXIF_KEYS:
        return _UPRIGHT
    return image.getexif().get(ExifTags.Base.Orientation, _UPRIGHT)


def turn_upright(image: Image.Image) -> bool:
    """Decode an image and apply its EXIF orientation, in place. Tell whether its sides swapped."""
    image.load()
    orientation = _orientation(image)
    if orientation != _UPRIGHT:
        ImageOps.exif_transpose(image, in_place=True)
    return orientation in _SIDEWAYS


def decode(data: bytes, max_pixels: int = MAX_PIXELS) -> tuple[Bytes, Shape]:
    """Return RGB pixels, shrunk to about `max_pixels` if need be, and the shape before that."""
    with timed("decode"):
        # Pillow's parsing takes longer than a thumbnail's pixels do, so a JPEG that needs no
        # turning and no shrinking goes around it.
        if _jpeg_pixels(data) <= max_pixels and _APP1 not in data:
            with suppress(ValueError):
                pixels = simplejpeg.decode_jpeg(data)
                return pixels, pixels.shape[:2]
        with opened(data) as image:
            shape = (image.height, image.width)
            if image.height * image.width > max_pixels:
                # A JPEG decodes straight to a smaller size.
                height, width = fit_within(shape, max_pixels)
                image.draft(None, (width, height))
            if turn_upright(image):
                shape = shape[::-1]
            return shrink(flatten(image), fit_within(shape, max_pixels)), shape


def _jpeg_pixels(data: bytes) -> float:
    """Return the number of pixels of an ordinary JPEG file, or infinity for anything else."""
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return math.inf
    return height * width if colour_space in ("YCbCr", "Gray") else math.inf


def read_image(image: object, max_pixels: int) -> tuple[Bytes, Shape]:
    """Do as `decode` does, for an array, a Pillow image or a path."""
    if not isinstance(image, str | os.PathLike):
        pixels = as_rgb(image)
        shape = pixels.shape[:2]
        return shrink(pixels, fit_within(shape, max_pixels)), shape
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
    """Return an image with its EXIF orientation applied, or nothing if it needs no turning."""
    with opened(data) as image:
        if _orientation(image) in (0, _UPRIGHT):  # 0 is not a valid value, and turns nothing
            return None
        is_jpeg = image.format in ("JPEG", "MPO")
        turn_upright(image)
        profile = image.info.get("icc_profile")
        file = io.BytesIO()
        if is_jpeg:
            image.save(file, "JPEG", icc_profile=profile, quality=_COPY_QUALITY, subsampling=0)
        else:
            image.save(file, "PNG", icc_profile=profile)
        return file.getvalue()


def read_shape(data: bytes) -> Shape:
    """Return an image's height and width as a viewer shows it, from its header."""
    with opened(data) as image:
        if _orientation(image) in _SIDEWAYS:
            return image.width, image.height
        return image.height, image.width


def suffix_of(data: bytes) -> str:
    """Return the usual suffix of an image's format."""
    with opened(data) as image:
        name = str(image.format)
    return _SUFFIX_OF_FORMAT.get(name, name.lower())


def verify(data: bytes) -> None:
    """Raise an `ImageError` unless the image decodes."""
    with timed("verify"):
        if not _is_whole_jpeg(data):
            with opened(data) as image:
                image.load()


def _is_whole_jpeg(data: bytes) -> bool:
    """The decoder forgives anything inside a scan, so a sound header and an end marker will do."""
    if _jpeg_pixels(data) > MAX_PIXELS:
        return False
    return data.rfind(_END_OF_IMAGE) > data.rfind(_START_OF_SCAN)
