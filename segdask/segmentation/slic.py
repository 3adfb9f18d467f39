"""scikit-image's SLIC superpixels: K-means in colour and position (Achanta and others, 2012)."""

from typing import Annotated

from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.settings import Count, Deviation
from segdask.core.types import Partition
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.steps.cleanup import connected_components


class Slic(Segmenter, tag="slic", frozen=True):
    """The settings have the names and the defaults of `skimage.segmentation.slic` on RGB."""

    n_segments: Count = 100
    """The image is cut into about this many superpixels."""
    compactness: Annotated[float, Meta(ge=0.0001, le=10**6)] = 10.0
    """A higher value weighs position more against colour, and gives squarer superpixels."""
    max_num_iter: Annotated[int, Meta(ge=1, le=10_000)] = 10
    """K-means takes at most this many iterations."""
    sigma: Deviation = 0.0
    """The image is first smoothed by a Gaussian of this deviation, in pixels."""
    convert2lab: bool = True
    """Colours are compared in L*a*b* if this is true, and otherwise in RGB from 0 to 1."""
    enforce_connectivity: bool = True
    """If this is true, small pieces of a cluster join a neighbour. Otherwise each is a region."""
    min_size_factor: Annotated[float, Meta(ge=0, le=100)] = 0.5
    """A piece is small below this share of a superpixel's expected area."""
    max_size_factor: Annotated[float, Meta(ge=1, le=100)] = 3.0
    """A piece is split above this multiple of a superpixel's expected area."""
    slic_zero: bool = False
    """If this is true, each superpixel adapts its own compactness (SLICO)."""

    def __call__(self, picture: Picture) -> Partition:
        from skimage.segmentation import slic

        labels = slic(
            picture.rgb(),
            n_segments=self.n_segments,
            compactness=self.compactness,
            max_num_iter=self.max_num_iter,
            sigma=self.sigma,
            convert2lab=self.convert2lab,
            enforce_connectivity=self.enforce_connectivity,
            min_size_factor=self.min_size_factor,
            max_size_factor=self.max_size_factor,
            slic_zero=self.slic_zero,
        )
        return connected_components(labels)
