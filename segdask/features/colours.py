"""Visual words of colour, and colour models of one image."""

import numpy as np

from segdask.core.imaging.filters import blur, gains, halve
from segdask.core.imaging.picture import Picture
from segdask.core.types import Floats, Partition
from segdask.features.pooling import Grid, count_pairs
from segdask.features.words import VocabularySize, Words, channels_last

# These constants are all chosen by hand.
_LAB_GAINS = gains(0.5, 1, 1)  # lightness changes with the light, so it counts less
_N_HUES = 36
_GREY_CHROMA = 2  # a patch with less chroma than this keeps a short histogram of hue
# The coarse colours: L*, a* and b*, scaled and shifted into at most this many bins each.
_N_BINS = 12
_BIN_GAINS = gains(1 / 12.6, 1 / 7, 1 / 7)
_BIN_OFFSETS = gains(0, 6, 6)


class Colours(Words, tag="colour", frozen=True):
    """The L*a*b* colour of every second pixel."""

    def grid(self, picture: Picture) -> Grid:
        return Grid(channels_last(picture.lab(1) * _LAB_GAINS), step=2)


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


def count_colours(picture: Picture, superpixels: Partition) -> np.ndarray:
    """Return each superpixel's counts of the coarse colours that occur in this image."""
    scaled = picture.lab(1) * _BIN_GAINS + _BIN_OFFSETS
    light, a, b = scaled.clip(0, _N_BINS - 1).astype(np.int32)
    bins = (_N_BINS**2 * light + _N_BINS * a + b).ravel()
    # Only the bins that occur get a column.
    column_of = np.cumsum(np.bincount(bins) > 0, dtype=np.int32) - 1
    n_columns = int(column_of[-1]) + 1
    owners = superpixels.labels[::2, ::2].ravel()
    counts = count_pairs(owners, column_of[bins], superpixels.n_regions, n_columns)
    return np.minimum(counts, 2**16 - 1).astype(np.uint16)


def colour_likelihoods(colours: np.ndarray, shares: Floats) -> Floats:
    """Return each superpixel's mean log likelihood under each class's histogram of colours.

    `colours` come from `count_colours`. The histograms are made of them, by each superpixel's
    `shares` in the classes.
    """
    counts = colours.astype(np.float32)
    histograms = counts.T @ shares.astype(np.float32) + 1
    log_probabilities = np.log(histograms / histograms.sum(0))
    return counts @ log_probabilities / np.maximum(counts.sum(1, keepdims=True), 1)
