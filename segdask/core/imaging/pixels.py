"""Arrays and Pillow images of any depth and layout, as the 8-bit RGB that a viewer would show."""

import math

import numpy as np
from PIL import Image, ImageOps

from segdask.core.errors import ImageError
from segdask.core.limits import MAX_PIXELS
from segdask.core.types import Bytes

Shape = tuple[int, int]  # height, width
PAST_THE_LIMIT = (
    f"past the limit of {MAX_PIXELS // 10**6} megapixels; "
    "`predict` takes a larger TIFF file on its own"
)

_WHAT_AN_IMAGE_IS = "An image is numbers of shape (H, W) or (H, W, 1 to 4)"
# Chosen by hand: filtered floats may leave their range by this share of it.
_OVERSHOOT = 0.25


def require_within_limit(shape: Shape) -> None:
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ImageError(f"{shape[1]}×{shape[0]} pixels is {PAST_THE_LIMIT}")


def as_rgb(image: object) -> Bytes:
    """Return a Pillow image, or anything that NumPy takes for an array, as (H, W, 3) bytes.

    Deeper samples are scaled, not clipped, and transparency is laid on white.
    """
    if isinstance(image, Image.Image):
        require_within_limit((image.height, image.width))
        return np.asarray(flatten(ImageOps.exif_transpose(image)))
    samples = _to_bytes(_checked_array(image))
    if samples.shape[2:] == (3,):
        return samples
    return np.asarray(flatten(Image.fromarray(samples)))


def flatten(image: Image.Image) -> Image.Image:
    """Return a Pillow image of any mode as RGB."""
    if image.mode[0] in "IF":  # Pillow's own conversion would clip integers and floats
        samples = np.asarray(image)
        grey = _to_bytes(samples)
        if "transparency" in image.info:
            grey = np.where(samples == image.info["transparency"], np.uint8(255), grey)
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def fit_within(shape: Shape, max_pixels: int) -> Shape:
    """Return `shape`, shrunk in proportion if it has more than `max_pixels`."""
    scale = min(1.0, math.sqrt(max_pixels / (shape[0] * shape[1])))
    height = min(round(shape[0] * scale), max_pixels)
    width = min(round(shape[1] * scale), max_pixels)
    return max(1, height), max(1, width)


def shrink(image: Bytes | Image.Image, shape: Shape) -> Bytes:
    """Return an RGB image at a size no larger than its own."""
    if isinstance(image, np.ndarray):
        if image.shape[:2] == shape:
            return image
        image = Image.fromarray(image)
    if image.size != shape[::-1]:
        image = image.resize(shape[::-1], Image.Resampling.HAMMING, reducing_gap=2.0)
    return np.asarray(image)


def _checked_array(image: object) -> np.ndarray:
    """Return numbers of shape (H, W) or (H, W, 2 to 4)."""
    try:
        array = np.asarray(image)
    except ValueError:
        raise ImageError(f"{_WHAT_AN_IMAGE_IS}, and these rows differ.") from None
    if array.shape[2:] == (1,):
        array = array[..., 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not has_image_shape or not array.size or array.dtype.kind not in "buif":
        raise ImageError(f"{_WHAT_AN_IMAGE_IS}, not {array.dtype} of {array.shape}.")
    require_within_limit(array.shape[:2])
    return array


def _to_bytes(samples: np.ndarray) -> Bytes:
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "u" and samples.itemsize == 2:
        return ((samples.astype(np.uint32) + 128) // 257).astype(np.uint8)  # 65535 is 255 · 257
    values = samples.astype(np.float32)
    black, white = _guess_range(values, samples.dtype)
    span = white - black if white > black else 1
    return np.rint((values - black) * np.float32(255 / span)).clip(0, 255).astype(np.uint8)


def _guess_range(values: np.ndarray, dtype: np.dtype) -> tuple[float, float]:
    """Return black and white for a type that states no range: a usual range, or the values' own."""
    low = float(values.min())
    high = float(values.max())
    if not math.isfinite(high - low):
        raise ImageError("some of its values are not finite")
    usual_whites = (1, 255, 65535) if dtype.kind in "bf" else (255, 65535)
    margin = _OVERSHOOT if dtype.kind == "f" else 0
    for white in usual_whites:
        if -margin * white <= low and high <= (1 + margin) * white:
            return 0, white
    return low, high
