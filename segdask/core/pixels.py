"""Arrays and Pillow images of any depth and layout, as the 8-bit RGB that a viewer would show."""

import math
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from segdask.core.errors import ImageError
from segdask.core.limits import MAX_PIXELS
from segdask.core.types import Bytes

Shape = tuple[int, int]  # height, width
PAST_THE_LIMIT = f"past the limit of {MAX_PIXELS // 10**6} megapixels; `predict` takes a larger TIFF file on its own"


def require_within_limit(shape: Shape) -> None:
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ImageError(f"{shape[1]}×{shape[0]} pixels is {PAST_THE_LIMIT}")


def as_rgb(image: Any) -> Bytes:
    """Return (H, W, 3) bytes. Deeper samples are scaled, never clipped, and transparency is laid on white."""
    if isinstance(image, Image.Image):
        require_within_limit((image.height, image.width))
        return np.asarray(flatten(ImageOps.exif_transpose(image)))
    try:
        array = np.asarray(image)
    except ValueError:
        raise ImageError(
            "An image is numbers of shape (H, W) or (H, W, 1 to 4), and these rows differ."
        ) from None
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if (
        array.ndim not in (2, 3)
        or array.shape[2:] > (4,)
        or not array.size
        or array.dtype.kind not in "buif"
    ):
        raise ImageError(
            f"An image is numbers of shape (H, W) or (H, W, 1 to 4), not {array.dtype} of {array.shape}."
        )
    require_within_limit(array.shape[:2])
    array = _to_bytes(array)
    return array if array.shape[2:] == (3,) else np.asarray(flatten(Image.fromarray(array)))


def flatten(image: Image.Image) -> Image.Image:
    """Return a Pillow image of any mode as RGB."""
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these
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
    return max(1, min(round(shape[0] * scale), max_pixels)), max(
        1, min(round(shape[1] * scale), max_pixels)
    )


def shrink(image: Bytes | Image.Image, shape: Shape) -> Bytes:
    """Return an RGB image at a size no larger than its own."""
    if isinstance(image, np.ndarray):
        if image.shape[:2] == shape:
            return image
        image = Image.fromarray(image)
    if image.size != shape[::-1]:
        image = image.resize(shape[::-1], Image.Resampling.HAMMING, reducing_gap=2.0)
    return np.asarray(image)


def _to_bytes(samples: np.ndarray) -> Bytes:
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "u" and samples.itemsize == 2:
        return ((samples.astype(np.uint32) + 128) // 257).astype(np.uint8)
    # Other types state no range, so the values tell it. Filters overshoot a little, hence the margins.
    values = samples.astype(np.float32)
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        raise ImageError("some of its values are not finite")
    ranges = (1, 255, 65535) if samples.dtype.kind in "bf" else (255, 65535)
    margin = 0.25 * (samples.dtype.kind == "f")
    if top := next(
        (top for top in ranges if -margin * top <= low and high <= (1 + margin) * top), None
    ):
        low, high = 0, top
    return (
        np.rint((values - low) * np.float32(255 / (high - low or 1))).clip(0, 255).astype(np.uint8)
    )
