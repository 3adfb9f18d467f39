"""Textons: words of a filter bank's responses (thesis, section 5.2)."""

import numpy as np

from segdask.core.filters import blur, derivatives, gains
from segdask.core.picture import Picture
from segdask.features.words import Grid, VocabularySize, Words, interleave

# Two first derivatives and a Laplacian at each of three scales, evened out across the scales.
_GAINS = gains(1, 1, 1.5, 1, 1, 2, 2, 2, 6)
_COLOUR_GAINS = gains(0.03, 0.08, 0.08)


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
