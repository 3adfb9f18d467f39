"""Segmenting one image."""

from typing import Any

import numpy as np

from segdask.core.limits import MAX_PIXELS
from segdask.core.picture import Picture
from segdask.core.runtime import computing
from segdask.core.types import Labels
from segdask.formats.images import read_image
from segdask.segmentation import choose


def segment(image: Any, segmenter: str | None = None, **settings: Any) -> Labels:
    """Cut an array, a Pillow image or a file into regions; return each pixel's region, from 0, as (H, W)."""
    chosen, pixels = choose(segmenter, **settings), read_image(image, MAX_PIXELS)[0]
    if isinstance(image, np.ndarray) and image.shape[2:] in ((), (1,)):
        pixels = pixels[..., :1]  # distances in one channel, as scikit-image takes them
    with computing():
        return chosen(Picture(pixels)).labels
