"""Visual words of colour, and colour models of one image."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from segdask.core.imaging.filters import blur, gains, halve
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.nearest import nearest, project
from segdask.core.types import Floats, Labels, Partition, Vocabulary
from segdask.features.pooling import Grid, Membership, Pooled, count_pairs
from segdask.features.words import VocabularySize, Words, channels_last

# These constants are all chosen by hand.
_LAB_GAINS = gains(0.5, 1, 1)  # lightness changes with the light, so it counts less
_N_HUES = 36
_GREY_CHROMA = 2  # a patch with less chroma than this keeps a short histogram of hue
# The coarse colours: L*, a* and b*, scaled and shifted into at most this many bins each.
_N_BINS = 12
_BIN_GAINS = gains(1 / 12.6, 1 / 7, 1 / 7)
_BIN_OFFSETS = gains(0, 6, 6)


class ColourCounts(NamedTuple):
    """How often each superpixel has each of the coarse colours that occur in its image."""

    counts: np.ndarray  # (superpixels, colours)
    bins: Labels  # (colours,) the number of each among all the coarse colours


class Colours(Words, tag="colour", frozen=True):
    """The L*a*b* colour of every second pixel."""

    def grid(self, picture: Picture) -> Grid:
        return Grid(channels_last(picture.lab(1) * _LAB_GAINS), step=2)


class Palette(Colours, tag="palette", frozen=True):
    """Words of colour, counted from each superpixel's coarse colours and not from its pixels.

    A training image is stored with those colours, so a new vocabulary does not describe it again.
    """

    size: VocabularySize = 32
    """The number of visual words."""
    moments: Literal[False] = False
    """It has no moments."""
    context: Annotated[float, Meta(ge=0, le=0)] = 0.0
    """It has no block for the whole image."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        colours = count_colours(picture, members.intersections.superpixels)
        return self.pool_colours(colours, vocabulary, members)

    def pool_colours(
        self, colours: ColourCounts, vocabulary: Vocabulary, members: Membership
    ) -> Pooled:
        """Return the counts of the words in each region, and then those around it."""
        corners = np.array(np.unravel_index(colours.bins, [_N_BINS] * 3), np.float32)[..., None]
        centres = (corners + np.float32(0.5) - _BIN_OFFSETS) / _BIN_GAINS * _LAB_GAINS
        points = project(
            centres[..., 0].T.astype(np.float32), vocabulary.mean, vocabulary.projection
        )
        is_word = np.eye(self.size, dtype=np.float32)[nearest(points, vocabulary.centres)]
        counts = colours.counts.astype(np.float32) @ is_word
        blocks = [members.inside(counts), members.around(counts)]
        return Pooled(blocks, [], [self.weight, self.surround])


class Hues(Words, tag="hue", frozen=True):
    """A patch's histogram of hue (van de Weijer, 2006).

    It is weighted by saturation, since hue is unstable near grey.
    """

    size: VocabularySize = 100
    """The number of visual words."""

    def grid(self, picture: Picture) -> Grid:
        _, a, b = picture.lab(1)
        hues = np.arctan2(b, a) * (_N_HUES / (2 * np.pi))
        bins = (hues + _N_HUES).astype(np.intp) % _N_HUES
        chroma = np.hypot(a, b)
        planes = np.zeros((_N_HUES, *a.shape), np.float32)
        np.put_along_axis(planes, bins[None], chroma[None], 0)
        histograms = blur(halve(planes), 0.8)
        roots = np.sqrt(histograms / (histograms.sum(0) + _GREY_CHROMA))
        return Grid(channels_last(roots), step=4)


def count_colours(picture: Picture, superpixels: Partition) -> ColourCounts:
    columns, bins = picture.derive(_coarse_colours)
    owners = superpixels.labels[::2, ::2].ravel()
    counts = count_pairs(owners, columns, superpixels.n_regions, len(bins))
    return ColourCounts(np.minimum(counts, 2**16 - 1).astype(np.uint16), bins)


def _coarse_colours(picture: Picture) -> tuple[Labels, Labels]:
    """Return each second pixel's place among the coarse colours that occur, and those colours."""
    scaled = picture.lab(1) * _BIN_GAINS + _BIN_OFFSETS
    light, a, b = scaled.clip(0, _N_BINS - 1).astype(np.int32)
    bins = (_N_BINS**2 * light + _N_BINS * a + b).ravel()
    occurs = np.bincount(bins) > 0
    column_of = np.cumsum(occurs, dtype=np.int32) - 1
    return column_of[bins], np.flatnonzero(occurs).astype(np.int32)


def colour_likelihoods(colours: np.ndarray, shares: Floats) -> Floats:
    """Return each superpixel's mean log likelihood under each class's histogram of colours.

    `colours` are the counts of `count_colours`. The histograms are made of them, by each
    superpixel's `shares` in the classes.
    """
    counts = colours.astype(np.float32)
    histograms = counts.T @ shares.astype(np.float32) + 1
    log_probabilities = np.log(histograms / histograms.sum(0))
    return counts @ log_probabilities / np.maximum(counts.sum(1, keepdims=True), 1)
