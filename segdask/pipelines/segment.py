"""Segmenting one image, or each of a collection."""

from functools import partial
from typing import Any

import numpy as np

from segdask.core.digests import digest_of
from segdask.core.limits import MAX_PIXELS
from segdask.core.picture import Picture
from segdask.core.runtime import computing
from segdask.core.settings import as_table
from segdask.core.stopwatch import timed
from segdask.core.types import Labels
from segdask.dataflow.stage import Stage, make_key
from segdask.formats.dataset import Record
from segdask.formats.images import decode, read_image
from segdask.formats.labels.masks import encode_regions
from segdask.pipelines.plugin_settings import plug_in
from segdask.segmentation import Segmenter, choose


def segment(image: Any, segmenter: Any = None, **settings: Any) -> Labels:
    """Cut an array, a Pillow image or a file into regions; return each pixel's region, from 0, as (H, W)."""
    chosen, pixels = _choose(segmenter, settings), read_image(image, MAX_PIXELS)[0]
    if isinstance(image, np.ndarray) and image.shape[2:] in ((), (1,)):
        pixels = pixels[..., :1]  # distances in one channel, as scikit-image takes them
    with computing():
        return chosen.segment(Picture(pixels)).labels


def segmenting(segmenter: Any = None, **settings: Any) -> Stage:
    """Return the stage that segments each image of a collection."""
    chosen = _choose(segmenter, settings)
    return Stage(
        make_key("segment", as_table(chosen)),
        partial(_segment, chosen),
        recipe=digest_of(as_table(chosen)),
    )


def _choose(segmenter: Any, settings: dict[str, Any]) -> Segmenter:
    """Take a segmenter, the name of one, or a user's function."""
    if isinstance(segmenter, Segmenter):
        return segmenter
    return (
        choose(**plug_in({"use": segmenter, "options": settings}))
        if callable(segmenter)
        else choose(segmenter, **settings)
    )


def _segment(segmenter: Segmenter, record: Record) -> dict[str, bytes]:
    picture = Picture(decode(record.parts["image"], MAX_PIXELS)[0])
    with timed("segment"):
        partition = segmenter.segment(picture)
    with timed("encode"):
        return {"regions": encode_regions(partition)}
