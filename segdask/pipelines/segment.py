"""Segmenting one image. `Collection.segment` does the same for many."""

from collections.abc import Mapping

import numpy as np

from segdask.core.imaging.picture import Picture
from segdask.core.limits import MAX_PIXELS
from segdask.core.process.runtime import computing
from segdask.core.types import Labels
from segdask.formats.images import read_image
from segdask.pipelines.plugin_settings import plug_in
from segdask.segmentation import Segmenter, choose


def segment(image: object, segmenter: object = None, **settings: object) -> Labels:
    """Cut an image into regions.

    Parameters
    ----------
    image : array, Pillow image, path or URL
    segmenter : str or callable, optional
        A segmenter's name, or a function from an RGB array to labels. By default it is our best.
    **settings
        The segmenter's settings, or the function's keywords.

    Returns
    -------
    labels : array of int, (H, W)
        Each pixel's region, numbered from 0.

    Examples
    --------
    >>> image = np.zeros((20, 40, 3), np.uint8)
    >>> image[:, 20:] = 255
    >>> labels = segdask.segment(image, "felzenszwalb", scale=300, sigma=0, min_size=10)
    >>> np.unique(labels).tolist()
    [0, 1]
    """
    chosen = choose_segmenter(segmenter, settings)
    pixels, _ = read_image(image, MAX_PIXELS)
    if isinstance(image, np.ndarray) and image.shape[2:] in ((), (1,)):
        pixels = pixels[..., :1]  # distances in one channel, as scikit-image takes them
    with computing():
        return chosen.segment(Picture(pixels)).labels


def choose_segmenter(segmenter: object, settings: Mapping[str, object]) -> Segmenter:
    """Take a segmenter, the name of one, or a user's function."""
    if isinstance(segmenter, Segmenter):
        return segmenter
    if callable(segmenter):
        return choose(**plug_in({"use": segmenter, "options": dict(settings)}))
    return choose(None if segmenter is None else str(segmenter), **settings)
