"""Textons: visual words of a filter bank's responses (thesis, section 5.2)."""

import numpy as np

from segdask.core.imaging.filters import blur, derivatives, gains
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.graphs import sum_planes
from segdask.core.types import Floats, Partition, Vocabulary
from segdask.features.pooling import Grid, owners_of, quantise
from segdask.features.words import VocabularySize, Words, channels_last

# The filters are two first derivatives and a Laplacian at each of three scales. Their gains even
# out the scales and, like those of the colours, are chosen by hand.
_FILTER_GAINS = gains(1, 1, 1.5, 1, 1, 2, 2, 2, 6)
_COLOUR_GAINS = gains(0.03, 0.08, 0.08)
_WINDOW = 19  # pixels along each side, as in the thesis


class Textons(Words, tag="texton", frozen=True):
    """Nine filters' responses to the lightness, and the smoothed colour."""

    size: VocabularySize = 128
    """The number of textons."""

    def grid(self, picture: Picture) -> Grid:
        colour = blur(picture.lab(1), 0.9)
        fine = derivatives(blur(picture.lab()[:1], 0.8)[0])[:, ::2, ::2]
        medium = derivatives(colour[0])
        coarse = derivatives(blur(picture.lab(1)[:1], 1.9)[0])
        planes = np.concatenate([fine, medium, coarse, colour * _COLOUR_GAINS])
        responses = planes[: len(_FILTER_GAINS)]
        responses *= _FILTER_GAINS
        # Compress contrast, so that a few strong edges do not take all the words.
        contrast = np.sqrt(np.einsum("cyx,cyx->yx", responses, responses))
        responses /= np.sqrt(2 + 1.5 * contrast)
        return Grid(channels_last(planes), step=2)


class TextonModes(Textons, tag="texton_mode", frozen=True):
    """The histograms of textons in a window around each point, averaged over a region.

    The mean stands for the mode, as the thesis (section 5.2.1) suggests for regions that do not
    come from mean shift.
    """

    size: VocabularySize = 30
    """The number of textons."""

    def count(self, picture: Picture, vocabulary: Vocabulary, superpixels: Partition) -> Floats:
        grid = self.grid(picture)
        _, words = quantise(grid, vocabulary)
        word_map = words.reshape(grid.descriptors.shape[:2])
        one_hot = (np.arange(self.size)[:, None, None] == word_map).astype(np.float32)
        # A Gaussian of the same spread stands for the square window.
        histograms = blur(one_hot, _WINDOW / 12**0.5 / grid.step)
        sums = sum_planes(histograms, owners_of(grid, superpixels), superpixels.n_regions)
        # The first column is the area.
        return sums[:, 1:].copy()
