"""One vector for a whole image, and the space in which such vectors are compared."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
from PIL import Image

from segdask.core.colour import to_lab
from segdask.core.filters import gains, halve
from segdask.core.picture import Picture
from segdask.core.types import Floats, Intersections, Partition, Vocabulary
from segdask.features.hog import describe_cells
from segdask.features.pooling import Membership
from segdask.features.region_table import describe_regions
from segdask.recognition.feature_extraction import FeatureExtractor

Cue = Literal["gist", "tiny", "colours", "words", "backbone"]
WEIGHTS = {"gist": 0.6, "tiny": 0.3, "colours": 0.5, "words": 1.0, "backbone": 3.0}
_LENGTH = 4096  # longer vectors are folded to this
_WORD_PIXELS = 40_000


def describe_image(
    picture: Picture,
    extractor: FeatureExtractor,
    vocabularies: Sequence[Vocabulary],
    cues: Sequence[Cue],
) -> Floats:
    small = np.asarray(Image.fromarray(picture.rgb()).resize((64, 64), Image.Resampling.BOX))
    lab, blocks = to_lab(small), []
    for cue in cues:
        if cue == "backbone" and not extractor.backbone:
            continue
        if cue == "words":
            block = _words(picture.within(_WORD_PIXELS), extractor, vocabularies)
        elif cue == "backbone":
            block = extractor.backbone.tokens(picture).summary  # type: ignore[union-attr]
        else:
            block = {"gist": _gist, "tiny": _tiny, "colours": _colours}[cue](lab)
        blocks.append(block * np.float32(WEIGHTS[cue] / (np.linalg.norm(block) + 1e-6)))
    vector = np.concatenate(blocks)
    return vector if len(vector) <= _LENGTH else _fold(vector)


def _gist(lab: Floats) -> Floats:
    """Oriented energy at three scales, on a grid of 4 × 4 (Oliva and Torralba, 2001)."""
    grey, planes = lab[:1] / np.float32(100), []
    for _ in range(3):
        cells = describe_cells(grey[0])
        planes.append(cells.reshape(len(cells), 4, -1, 4, cells.shape[2] // 4).mean((2, 4)))
        grey = halve(grey)
    return (energies := np.array(planes)).ravel() - energies.mean()


def _tiny(lab: Floats) -> Floats:
    """The image at 8 × 8, less its mean lightness (Torralba, Fergus and Freeman, 2008)."""
    tiny = halve(halve(halve(lab)))
    tiny[0] -= tiny[0].mean()
    return np.r_[tiny.ravel(), np.float32(50)]  # which keeps a flat image's noise small


def _colours(lab: Floats) -> Floats:
    light, a, b = np.minimum(
        (lab * gains(0.06, 1 / 9, 1 / 9) + gains(0, 4.5, 4.5)).clip(0), gains(5, 10, 11)
    ).astype(int)
    return np.bincount(((light * 11 + a) * 12 + b).ravel(), minlength=6 * 11 * 12).astype(
        np.float32
    ) ** np.float32(0.35)


def _words(
    picture: Picture, extractor: FeatureExtractor, vocabularies: Sequence[Vocabulary]
) -> Floats:
    whole = Partition(np.zeros(picture.shape, np.int32), 1)
    members = Membership(
        Intersections(whole, np.zeros((1, 1), np.int32), 1), np.zeros((0, 2), np.int32)
    )
    own, none = (
        [i for i, kind in enumerate(extractor.descriptors) if kind is not extractor.backbone],
        np.zeros((1, 0), np.float32),
    )
    kinds, words = [extractor.descriptors[i] for i in own], [vocabularies[i] for i in own]
    return describe_regions(picture, members, kinds, words, none)[0].rows[0]


def _fold(vector: Floats) -> Floats:
    """A count sketch: inner products are kept, but for a little noise."""
    places, signs = _hashes(len(vector))
    return np.bincount(places, signs * vector, _LENGTH).astype(np.float32)


@lru_cache(4)
def _hashes(length: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.permutation(length) % _LENGTH, rng.choice([-1.0, 1.0], length)
