"""Small pictures of results, for the report and for notebooks."""

import base64
import colorsys
import io
from html import escape

import numpy as np
from PIL import Image

from segdask.core.pixels import fit_within
from segdask.core.resampling import stretch
from segdask.core.types import VOID, Bytes, void_of

THUMBNAIL_PIXELS = 80_000

# Hues a golden angle apart, at three depths, so that classes close in number are far in colour. Void is black.
_TONES = ((0.75, 0.95), (0.9, 0.65), (0.45, 1.0))
_COLOURS = [colorsys.hsv_to_rgb((0.6 + i * 0.381966) % 1, *_TONES[i % 3]) for i in range(255)]
PALETTE = (255 * np.array([*_COLOURS, (0, 0, 0)])).astype(np.uint8)


def colour_of(label: int) -> str:
    """Return a class's colour for HTML. Past 255 classes the colours repeat."""
    return f"#{PALETTE[label % VOID].tobytes().hex()}"


def data_url(pixels: Bytes | Image.Image) -> str:
    Image.fromarray(np.asarray(pixels)).save(
        file := io.BytesIO(), "JPEG", quality=82, subsampling=0
    )
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def overlay(image: Bytes | None, labels: np.ndarray, coloured: bool = True) -> Bytes:
    """Draw the outlines of the labels on an image, and tint classes with their colours."""
    labels = stretch(
        labels, fit_within(labels.shape, THUMBNAIL_PIXELS) if image is None else image.shape[:2]
    )
    picture = np.full((*labels.shape, 3), 128.0) if image is None else image.astype(float)
    if coloured:
        grey = picture.mean(2, keepdims=True)  # the image's own colours would falsify the legend's
        is_void = (labels == void_of(labels))[..., None]
        picture = np.where(is_void, 0.3 * grey, 0.4 * grey + 0.6 * PALETTE[labels % VOID])
    picture[:-1][labels[:-1] != labels[1:]] = 255
    picture[:, :-1][labels[:, :-1] != labels[:, 1:]] = 255
    return picture.astype(np.uint8)


def heat(image: Bytes | None, levels: Bytes) -> Bytes:
    """Tint an image from blue to red by a map of levels from 0 to 255."""
    levels = stretch(levels, levels.shape if image is None else image.shape[:2])[..., None] / 255
    grey = 128 if image is None else image.mean(2, keepdims=True)
    return (0.4 * grey + 0.6 * (levels * [255, 40, 0] + (1 - levels) * [0, 60, 200])).astype(
        np.uint8
    )


def chip(name: str, label: int) -> str:
    """Return a class's name and colour as HTML."""
    style = f"border-left:1em solid {colour_of(label)};padding:0 .6em 0 .3em"
    return f'<span style="{style}">{escape(name)}</span>'
