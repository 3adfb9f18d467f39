"""scikit-image's quickshift: mode seeking in colour and position (Vedaldi and Soatto, 2008)."""

from typing import Annotated

from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.settings import Deviation, Seed, Share, Weight
from segdask.core.types import Partition
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.steps.cleanup import connected_components


class Quickshift(Segmenter, tag="quickshift", frozen=True):
    """The settings have the names and the defaults of `skimage.segmentation.quickshift`."""

    ratio: Share = 1.0
    """A higher value weighs colour more against position."""
    kernel_size: Annotated[float, Meta(ge=1, le=100)] = 5.0
    """The density is estimated with a Gaussian of this width; a wider one gives fewer regions."""
    max_dist: Weight = 10.0
    """A pixel links to a denser one only within this distance; a longer one gives fewer regions."""
    sigma: Deviation = 0.0
    """The image is first smoothed by a Gaussian of this deviation, in pixels."""
    convert2lab: bool = True
    """Colours are compared in L*a*b* if this is true, and otherwise in RGB from 0 to 1."""
    rng: Seed = 42
    """The noise that breaks ties between densities is seeded by the sum of this and `seed`."""

    def __call__(self, picture: Picture) -> Partition:
        from skimage.segmentation import quickshift

        labels = quickshift(
            picture.rgb(),
            ratio=self.ratio,
            kernel_size=self.kernel_size,
            max_dist=self.max_dist,
            sigma=self.sigma,
            convert2lab=self.convert2lab,
            rng=self.rng + self.seed,
        )
        # A link can jump over other pixels, so a cluster may lie in several pieces.
        return connected_components(labels)
