"""One vector for a whole image, by which similar images are retrieved."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from PIL import Image

from segdask.core.imaging.colour import to_lab
from segdask.core.imaging.filters import gains, halve
from segdask.core.imaging.picture import Picture
from segdask.core.types import Counts, Doubles, Floats, Intersections, Partition, Vocabulary
from segdask.features.hog import describe_cells
from segdask.features.pooling import Membership
from segdask.features.region_table import describe_regions
from segdask.recognition.feature_extraction import FeatureExtractor

Cue = Literal["gist", "tiny", "colours", "words", "backbone"]

# These constants are all chosen by hand.
_CUE_LENGTHS = {"gist": 0.6, "tiny": 0.3, "colours": 0.5, "words": 1.0, "backbone": 3.0}
_MOST_DIMENSIONS = 4096  # a longer vector is hashed to this
_SMALL_SIDE = 64  # of the square that gist, the tiny image and the colours are made from
_MOST_PIXELS_FOR_WORDS = 40_000


def describe_image(
    picture: Picture,
    extractor: FeatureExtractor,
    vocabularies: Sequence[Vocabulary],
    cues: Sequence[Cue],
) -> Floats:
    """Return the cues side by side. `backbone` is left out if the extractor has no network."""
    small = Image.fromarray(picture.rgb()).resize((_SMALL_SIDE, _SMALL_SIDE), Image.Resampling.BOX)
    lab = to_lab(np.asarray(small))
    blocks = []
    for cue in cues:
        if cue == "gist":
            block = _gist(lab)
        elif cue == "tiny":
            block = _tiny_image(lab)
        elif cue == "colours":
            block = _colour_histogram(lab)
        elif cue == "words":
            block = _bag_of_words(picture.within(_MOST_PIXELS_FOR_WORDS), extractor, vocabularies)
        elif extractor.backbones:
            block = extractor.backbones[0].features(picture).summary
        else:
            continue
        blocks.append(block * np.float32(_CUE_LENGTHS[cue] / (np.linalg.norm(block) + 1e-6)))
    vector = np.concatenate(blocks)
    return vector if len(vector) <= _MOST_DIMENSIONS else _count_sketch(vector)


def _gist(lab: Floats) -> Floats:
    """Oriented energy at three scales, on a grid of 4 × 4 (Oliva and Torralba, 2001)."""
    grey = lab[:1] / np.float32(100)
    scales = []
    for _ in range(3):
        cells = describe_cells(grey[0])
        n_channels, n_rows, n_columns = cells.shape
        scales.append(cells.reshape(n_channels, 4, n_rows // 4, 4, n_columns // 4).mean((2, 4)))
        grey = halve(grey)
    energies = np.array(scales)
    return energies.ravel() - energies.mean()


def _tiny_image(lab: Floats) -> Floats:
    """The image at 8 × 8, less its mean lightness (Torralba, Fergus and Freeman, 2008)."""
    tiny = halve(halve(halve(lab)))
    tiny[0] -= tiny[0].mean()
    # The constant entry keeps a flat image's noise small when the block is normalised.
    return np.r_[tiny.ravel(), np.float32(50)]


def _colour_histogram(lab: Floats) -> Floats:
    """Counts in 6 × 11 × 12 bins of L*a*b*, under a root that tames the commonest."""
    scaled = lab * gains(0.06, 1 / 9, 1 / 9) + gains(0, 4.5, 4.5)
    light, a, b = np.minimum(scaled.clip(0), gains(5, 10, 11)).astype(int)
    bins = (light * 11 + a) * 12 + b
    counts = np.bincount(bins.ravel(), minlength=6 * 11 * 12).astype(np.float32)
    return counts ** np.float32(0.35)


def _bag_of_words(
    picture: Picture, extractor: FeatureExtractor, vocabularies: Sequence[Vocabulary]
) -> Floats:
    """The row of a region that is the whole image, by every descriptor but the networks."""
    whole = Partition(np.zeros(picture.shape, np.int32), 1)
    one_region = Intersections(whole, np.zeros((1, 1), np.int32), 1)
    members = Membership(one_region, pairs=np.zeros((0, 2), np.int32))
    kept = [i for i, kind in enumerate(extractor.descriptors) if kind not in extractor.backbones]
    table, _ = describe_regions(
        picture,
        members,
        [extractor.descriptors[i] for i in kept],
        [vocabularies[i] for i in kept],
        geometry=np.zeros((1, 0), np.float32),
    )
    return table.rows[0]


def _count_sketch(vector: Floats) -> Floats:
    """Shorten a vector by feature hashing, which keeps inner products but for a little noise."""
    buckets, signs = _hashes(len(vector))
    return np.bincount(buckets, signs * vector, _MOST_DIMENSIONS).astype(np.float32)


@lru_cache(4)
def _hashes(length: int) -> tuple[Counts, Doubles]:
    rng = np.random.default_rng(0)
    buckets = rng.permutation(length) % _MOST_DIMENSIONS
    signs = rng.choice([-1.0, 1.0], length)
    return buckets, signs
