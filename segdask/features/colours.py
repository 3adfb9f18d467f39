"""Colour words."""

import numpy as np

from segdask.core.filters import blur, gains, halve
from segdask.core.picture import Picture
from segdask.core.types import Floats, Partition
from segdask.features.pooling import Grid, count_pairs
from segdask.features.words import VocabularySize, Words, interleave

_WEIGHTS = gains(0.5, 1, 1)  # lightness changes with the light, so it counts less
_HUES = 36


class Colours(Words, tag="colour", frozen=True):
    def grid(self, picture: Picture) -> Grid:
        return Grid(interleave(picture.lab(1) * _WEIGHTS), 2)


class Hues(Words, tag="hue", frozen=True):
    """A patch's histogram of hue, weighted by saturation, since hue is unstable near grey (van de Weijer, 2006)."""

    size: VocabularySize = 100

    def grid(self, picture: Picture) -> Grid:
        _, a, b = picture.lab(1)
        bins = (np.arctan2(b, a) * (_HUES / (2 * np.pi)) + _HUES).astype(np.intp) % _HUES
        planes = np.zeros((_HUES, *a.shape), np.float32)
        np.put_along_axis(planes, bins[None], np.hypot(a, b)[None], 0)
        histograms = blur(halve(planes), 0.8)
        return Grid(interleave(np.sqrt(histograms / (histograms.sum(0) + 2))), 4)


def count_colours(picture: Picture, superpixels: Partition) -> np.ndarray:
    """Return each superpixel's counts of the coarse colours that occur in this image."""
    light, a, b = (
        (picture.lab(1) * gains(1 / 12.6, 1 / 7, 1 / 7) + gains(0, 6, 6))
        .clip(0, 11)
        .astype(np.int32)
    )
    bins = (144 * light + 12 * a + b).ravel()
    numbers = np.cumsum(np.bincount(bins) > 0, dtype=np.int32) - 1
    counts = count_pairs(
        superpixels.labels[::2, ::2].ravel(),
        numbers[bins],
        superpixels.n_regions,
        int(numbers[-1]) + 1,
    )
    return np.minimum(counts, 2**16 - 1).astype(np.uint16)


def colour_likelihoods(colours: np.ndarray, shares: Floats) -> Floats:
    """Return each superpixel's mean log likelihood under each class's colours, given the superpixels' shares in the classes."""
    counts = colours.astype(np.float32)
    histograms = counts.T @ shares.astype(np.float32) + 1
    return (
        counts
        @ np.log(histograms / histograms.sum(0))
        / np.maximum(counts.sum(1, keepdims=True), 1)
    )
