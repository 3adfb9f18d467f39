"""Segmenters, one a module. A new one is added to `AnySegmenter`.

`learned/` has those that rest on the learned boundary map, and `steps/` what several of them share.
"""

from segdask.core.settings import Settings, override
from segdask.segmentation.em import ExpectationMaximisation
from segdask.segmentation.felzenszwalb import Felzenszwalb
from segdask.segmentation.hierarchy import Hierarchy
from segdask.segmentation.hybrid import Hybrid
from segdask.segmentation.learned.contours import Contours
from segdask.segmentation.learned.normalized_cuts import NormalizedCuts
from segdask.segmentation.mean_shift import MeanShift
from segdask.segmentation.quickshift import Quickshift
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.slic import Slic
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
    | Slic
    | Quickshift
)


class _Choice(Settings, frozen=True):
    segmenter: AnySegmenter = Contours()
    """This is the segmenter that is chosen."""


def choose(name: str | None = None, /, **settings: object) -> Segmenter:
    """Return the segmenter of that name, or the default one, with checked settings."""
    if name:
        settings["name"] = name
    return override(_Choice(), {"segmenter": settings}).segmenter
