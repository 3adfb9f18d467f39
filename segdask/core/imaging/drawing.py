"""Small pictures of results, for the report and for notebooks.

Sizes, colours and blends were chosen by hand.
"""

import base64
import colorsys
import io
from html import escape

import numpy as np
from PIL import Image

from segdask.core.imaging.pixels import fit_within
from segdask.core.imaging.resampling import stretch
from segdask.core.types import VOID, Bytes, void_of

THUMBNAIL_PIXELS = 80_000

_GOLDEN_ANGLE = 0.381966  # in turns
_FIRST_HUE = 0.6
_SATURATIONS_AND_VALUES = ((0.75, 0.95), (0.9, 0.65), (0.45, 1.0))
_BLANK_GREY = 128.0  # stands in for a missing image
_HOT = (255, 40, 0)
_COLD = (0, 60, 200)


def _palette() -> Bytes:
    """Return 256 colours, in which classes close in number are far apart. Void is black."""
    colours = np.zeros((VOID + 1, 3))
    for label in range(VOID):
        hue = (_FIRST_HUE + label * _GOLDEN_ANGLE) % 1
        saturation, value = _SATURATIONS_AND_VALUES[label % len(_SATURATIONS_AND_VALUES)]
        colours[label] = colorsys.hsv_to_rgb(hue, saturation, value)
    return (255 * colours).astype(np.uint8)


PALETTE = _palette()


def colour_of(label: int) -> str:
    """Return a class's colour for HTML. Past 255 classes the colours repeat."""
    return f"#{PALETTE[label % VOID].tobytes().hex()}"


def data_url(pixels: Bytes | Image.Image) -> str:
    """Return an image as a JPEG that stands inside a web page."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels)).save(file, "JPEG", quality=82, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def overlay(image: Bytes | None, labels: np.ndarray, coloured: bool = True) -> Bytes:
    """Draw the outlines of the labels on an image, and tint classes with their colours."""
    if image is None:
        picture = np.full((*fit_within(labels.shape, THUMBNAIL_PIXELS), 3), _BLANK_GREY)
    else:
        picture = image.astype(float)
    labels = stretch(labels, picture.shape[:2])
    if coloured:
        grey = picture.mean(2, keepdims=True)  # the image's own colours would falsify the legend's
        is_void = (labels == void_of(labels))[..., None]
        picture = np.where(is_void, 0.3 * grey, _tint(grey, PALETTE[labels % VOID]))
    picture[:-1][labels[:-1] != labels[1:]] = 255
    picture[:, :-1][labels[:, :-1] != labels[:, 1:]] = 255
    return picture.astype(np.uint8)


def heat(image: Bytes | None, levels: Bytes) -> Bytes:
    """Tint an image from blue to red by a map of levels from 0 to 255."""
    if image is None:
        grey = np.full((*levels.shape, 1), _BLANK_GREY)
    else:
        grey = image.mean(2, keepdims=True)
    height, width, _ = grey.shape
    warmth = stretch(levels, (height, width))[..., None] / 255
    return _tint(grey, warmth * _HOT + (1 - warmth) * _COLD).astype(np.uint8)


def chip(name: str, label: int) -> str:
    """Return a class's name and colour as HTML."""
    style = f"border-left:1em solid {colour_of(label)};padding:0 .6em 0 .3em"
    return f'<span style="{style}">{escape(name)}</span>'


def _tint(grey: np.ndarray, colours: np.ndarray) -> np.ndarray:
    return 0.4 * grey + 0.6 * colours
