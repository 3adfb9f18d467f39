"""Small pictures of results, as data URLs."""

import base64
import io

import numpy as np
from PIL import Image

from segdask.core.pixels import fit_within
from segdask.core.resampling import stretch
from segdask.core.types import VOID, Bytes
from segdask.formats.masks import PALETTE

THUMBNAIL_PIXELS = 80_000


def data_url(pixels: Bytes) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=82, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def overlay(image: Bytes | None, labels: np.ndarray, coloured: bool = True) -> Bytes:
    """Draw the outlines of the labels on an image, and tint classes with their colours."""
    labels = stretch(labels, fit_within(labels.shape, THUMBNAIL_PIXELS) if image is None else image.shape[:2])
    picture = np.full((*labels.shape, 3), 128.0) if image is None else image.astype(float)
    if coloured:
        grey = picture.mean(2, keepdims=True)  # the image's own colours would falsify the legend's
        picture = np.where((labels == VOID)[..., None], 0.3 * grey, 0.4 * grey + 0.6 * PALETTE[labels])
    picture[:-1][labels[:-1] != labels[1:]] = 255
    picture[:, :-1][labels[:, :-1] != labels[:, 1:]] = 255
    return picture.astype(np.uint8)
