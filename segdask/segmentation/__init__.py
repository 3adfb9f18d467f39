"""Segmenters, one a module. A new one is added to `AnySegmenter`."""

from typing import Any

from segdask.core.settings import Settings, override
from segdask.segmentation.contours import Contours
from segdask.segmentation.em import ExpectationMaximisation
from segdask.segmentation.felzenszwalb import Felzenszwalb
from segdask.segmentation.hierarchy import Hierarchy
from segdask.segmentation.hybrid import Hybrid
from segdask.segmentation.mean_shift import MeanShift
from segdask.segmentation.normalized_cuts import NormalizedCuts
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.user_segmenter import PluggedSegmenter

AnySegmenter = (
    PluggedSegmenter
    | Contours
    | Hierarchy
    | Felzenszwalb
    | MeanShift
    | Hybrid
    | NormalizedCuts
    | ExpectationMaximisation
)


class _Choice(Settings, frozen=True):
    segmenter: AnySegmenter = Contours()


def choose(name: str | None = None, /, **settings: Any) -> Segmenter:
    """Return the segmenter of that name, or the default one, with checked settings."""
    return override(_Choice(), {"segmenter": settings | ({"name": name} if name else {})}).segmenter
