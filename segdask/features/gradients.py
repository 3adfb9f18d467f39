"""Visual words of gradients: dense descriptors like SIFT, and gradients together with colour."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.imaging.filters import blur, derivatives, gains, halve
from segdask.core.imaging.picture import Picture
from segdask.core.process.jit import kernel
from segdask.core.settings import Weight
from segdask.core.types import Floats
from segdask.features.pooling import Grid
from segdask.features.words import Dimensions, VocabularySize, Words, channels_last, patches

_ANGLES = np.pi / 4 * np.arange(8)  # eight directions, as in SIFT
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
# With less gradient energy than this in each bin, a patch stays short; chosen by hand.
_FLAT_ENERGY = 0.05
# The weights of the mean and of the spread of L*, a* and b* beside the gradients; chosen by hand.
_MEAN_GAINS = gains(0.04, 0.1, 0.1)
_DEVIATION_GAINS = gains(1, 1.5, 1.5)


class Gradients(Words, tag="gradient", frozen=True):
    """A square of histograms of orientation, with square roots taken as in RootSIFT.

    Each histogram is 4 pixels wide at its octave.
    """

    size: VocabularySize = 32
    """The number of visual words."""
    dimensions: Dimensions = 32
    """The number of principal components to keep; 0 takes the local descriptors as they are."""
    moments: bool = True
    """Also sum how local descriptors deviate from their word, as a Fisher vector does."""
    weight: Weight = 1.6
    """The length to which a region's block of features is scaled."""
    octave: Annotated[int, Meta(ge=0, le=4)] = 0
    """The image is halved this many times first."""
    bins: Annotated[int, Meta(ge=1, le=6)] = 4
    """The number of histograms along each side of the square."""
    spacing: Annotated[int, Meta(ge=1, le=4)] = 2
    """The distance between the histograms, in pairs of pixels."""
    channel: Annotated[int, Meta(ge=0, le=2)] = 0
    """The channel whose gradients are taken: 0 for L*, 1 for a* and 2 for b*."""

    def grid(self, picture: Picture) -> Grid:
        step = 1 if self.octave else 2
        roots = np.sqrt(picture.derive(orientation_maps, self.octave, self.channel))
        descriptors = patches(roots, self.bins, self.spacing, step)
        flat = np.float32(_FLAT_ENERGY * self.bins**2)
        energy = np.einsum("yxd,yxd->yx", descriptors, descriptors) + flat
        descriptors *= (1 / np.sqrt(energy))[..., None]
        return Grid(descriptors, step * 2 ** (self.octave + 1))


class Surfaces(Words, tag="surface", frozen=True):
    """A 4 × 4 block's gradient energy in each direction, and its colour's mean and spread.

    The energy is not normalised, so it tells the block's contrast.
    """

    size: VocabularySize = 32
    """The number of visual words."""
    dimensions: Dimensions = 14
    """The number of principal components to keep; 0 takes the local descriptors as they are."""
    moments: bool = True
    """Also sum how local descriptors deviate from their word, as a Fisher vector does."""
    weight: Weight = 1.6
    """The length to which a region's block of features is scaled."""

    def grid(self, picture: Picture) -> Grid:
        energy = halve(picture.derive(orientation_maps, 0, 0))
        mean = picture.lab(2)
        mean_square = halve(halve(np.square(picture.lab())))
        deviation = np.sqrt(np.maximum(mean_square - mean * mean, 0))
        planes = [2 * np.sqrt(energy), mean * _MEAN_GAINS, np.sqrt(deviation) * _DEVIATION_GAINS]
        return Grid(channels_last(np.concatenate(planes)), step=4)


def orientation_maps(picture: Picture, octave: int, channel: int) -> Floats:
    """Return the local gradient energy in eight directions, at half the octave's resolution."""
    smooth = blur(picture.lab(octave)[channel, None], 0.5)[0]
    energies = _split_by_direction(derivatives(smooth), _DIRECTIONS)
    return blur(halve(energies), 0.9)


@kernel
def _split_by_direction(gradient: Floats, directions: Floats) -> Floats:
    """Share each gradient between its two nearest directions, without an arctangent.

    It counts for a direction by how far its projection exceeds that of a gradient one bin away.
    """
    dx = gradient[0].ravel()
    dy = gradient[1].ravel()
    one_bin_away = np.empty_like(dx)
    for i in range(len(dx)):
        one_bin_away[i] = directions[1, 0] * np.sqrt(dx[i] * dx[i] + dy[i] * dy[i])
    maps = np.empty((len(directions), gradient.shape[1], gradient.shape[2]), np.float32)
    for k in range(len(directions)):
        target = maps[k].ravel()
        cosine = directions[k, 0]
        sine = directions[k, 1]
        for i in range(len(dx)):
            target[i] = max(cosine * dx[i] + sine * dy[i] - one_bin_away[i], np.float32(0))
    return maps
