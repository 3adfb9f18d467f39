"""Textons: words of a filter bank's responses (thesis, section 5.2)."""

import numpy as np

from segdask.core.filters import blur, derivatives, gains
from segdask.core.graphs import sum_planes
from segdask.core.picture import Picture
from segdask.core.types import Floats, Partition, Vocabulary
from segdask.features.pooling import Grid, owners_of, quantise
from segdask.features.words import VocabularySize, Words, interleave

# Two first derivatives and a Laplacian at each of three scales, evened out across the scales.
_GAINS = gains(1, 1, 1.5, 1, 1, 2, 2, 2, 6)
_COLOUR_GAINS = gains(0.03, 0.08, 0.08)
_WINDOW = 19  # pixels; a Gaussian of the same spread stands for it


class Textons(Words, tag="texton", frozen=True):
    size: VocabularySize = 128

    def grid(self, picture: Picture) -> Grid:
        colour = blur(picture.lab(1), 0.9)
        fine = derivatives(blur(picture.lab()[:1], 0.8)[0])[:, ::2, ::2]
        coarse = derivatives(blur(picture.lab(1)[:1], 1.9)[0])
        planes = np.concatenate([fine, derivatives(colour[0]), coarse, colour * _COLOUR_GAINS])
        responses = planes[: len(_GAINS)]
        responses *= _GAINS
        # Compress contrast, so that a few strong edges do not take all the words.
        responses /= np.sqrt(2 + 1.5 * np.sqrt(np.einsum("cyx,cyx->yx", responses, responses)))
        return Grid(interleave(planes), 2)


class TextonModes(Textons, tag="texton_mode", frozen=True):
    """The histograms of textons in a window around each point, averaged over a region (section 5.2.1).

    The mean stands for the mode, as the thesis suggests for regions that do not come from mean shift.
    """

    size: VocabularySize = 30

    def count(self, picture: Picture, vocabulary: Vocabulary, superpixels: Partition) -> Floats:
        grid = self.grid(picture)
        words = quantise(grid, vocabulary)[1].reshape(grid.descriptors.shape[:2])
        windows = blur(
            (np.arange(self.size)[:, None, None] == words).astype(np.float32),
            _WINDOW / 12**0.5 / grid.step,
        )
        return sum_planes(windows, owners_of(grid, superpixels), superpixels.n_regions)[
            :, 1:
        ].copy()
