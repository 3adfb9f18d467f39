"""Gradient words: dense descriptors of the SIFT kind, and gradients together with colour."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.filters import blur, derivatives, gains, halve
from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.settings import Weight
from segdask.core.types import Floats
from segdask.features.pooling import Grid
from segdask.features.words import Dimensions, VocabularySize, Words, interleave, patches

_ANGLES = np.pi / 4 * np.arange(8)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_FLAT = 0.05  # gradient energy for each bin, below which a patch is not scaled up to unit length
_MEAN_GAINS = gains(0.04, 0.1, 0.1)
_DEVIATION_GAINS = gains(1, 1.5, 1.5)


class Gradients(Words, tag="gradient", frozen=True):
    """A square of histograms of orientation, each 4 pixels wide at its octave, rooted as in RootSIFT."""

    size: VocabularySize = 32
    dimensions: Dimensions = 32
    moments: bool = True
    weight: Weight = 1.6
    octave: Annotated[int, Meta(ge=0, le=4)] = 0
    bins: Annotated[int, Meta(ge=1, le=6)] = 4
    """Along each side."""
    spacing: Annotated[int, Meta(ge=1, le=4)] = 2
    """Between bins, in pairs of pixels."""
    channel: Annotated[int, Meta(ge=0, le=2)] = 0
    """Of L*, a* and b*."""

    def grid(self, picture: Picture) -> Grid:
        step = 1 if self.octave else 2
        roots = np.sqrt(picture.derive(orientation_maps, self.octave, self.channel))
        descriptors = patches(roots, self.bins, self.spacing, step)
        energy = np.einsum("yxd,yxd->yx", descriptors, descriptors) + np.float32(
            _FLAT * self.bins**2
        )
        descriptors *= (1 / np.sqrt(energy))[..., None]
        return Grid(descriptors, step * 2 ** (self.octave + 1))


class Surfaces(Words, tag="surface", frozen=True):
    """A 4×4 block's gradient energy in each direction, at its true contrast, with its colour's mean and spread."""

    size: VocabularySize = 32
    dimensions: Dimensions = 14
    moments: bool = True
    weight: Weight = 1.6

    def grid(self, picture: Picture) -> Grid:
        energy, mean = halve(picture.derive(orientation_maps, 0, 0)), picture.lab(2)
        variance = np.maximum(halve(halve(np.square(picture.lab()))) - mean * mean, 0)
        planes = [
            2 * np.sqrt(energy),
            mean * _MEAN_GAINS,
            np.sqrt(np.sqrt(variance)) * _DEVIATION_GAINS,
        ]
        return Grid(interleave(np.concatenate(planes)), 4)


def orientation_maps(picture: Picture, octave: int, channel: int) -> Floats:
    """Return the local gradient energy in each of eight directions, at half the octave's resolution."""
    gradient = derivatives(blur(picture.lab(octave)[channel, None], 0.5)[0])
    return blur(halve(_orient(gradient, _DIRECTIONS)), 0.9)


@kernel
def _orient(gradient: Floats, directions: Floats) -> Floats:
    # A gradient counts for a direction by how far its cosine exceeds that of the next direction, which
    # shares it between the two nearest without an arctangent.
    along, down = gradient[0].ravel(), gradient[1].ravel()
    floor = np.empty_like(along)
    for i in range(len(along)):
        floor[i] = directions[1, 0] * np.sqrt(along[i] * along[i] + down[i] * down[i])
    maps = np.empty((len(directions), gradient.shape[1], gradient.shape[2]), np.float32)
    for k in range(len(directions)):
        target, cosine, sine = maps[k].ravel(), directions[k, 0], directions[k, 1]
        for i in range(len(along)):
            target[i] = max(cosine * along[i] + sine * down[i] - floor[i], np.float32(0))
    return maps
