"""Segmenters, one a module. A new one is added to `AnySegmenter`."""

from typing import Any

from segdask.core.settings import Settings, override
from segdask.segmentation.felzenszwalb import Felzenszwalb
from segdask.segmentation.hierarchy import Hierarchy
from segdask.segmentation.segmenter import Segmenter

AnySegmenter = Hierarchy | Felzenszwalb


class _Choice(Settings, frozen=True):
    segmenter: AnySegmenter = Hierarchy()


def choose(name: str | None = None, /, **settings: Any) -> Segmenter:
    """Return the segmenter of that name, or the default one, with checked settings."""
    return override(_Choice(), {"segmenter": settings | ({"name": name} if name else {})}).segmenter
