"""A learned map of boundaries: a small convolutional network (a U-Net), run as matrix products.

It stands where the thesis has Pb (section 2.4). ../weights/README.md tells of its weights.
"""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from segdask.core.imaging.filters import gains
from segdask.core.imaging.picture import Picture
from segdask.core.types import Floats

# These were chosen by hand, and the weights were trained with them.
# The channels after each 3×3 layer. Each level is at half the size of the one before it, and the
# first is at half the image's.
ENCODER = ((16,), (32, 32), (48, 48), (64, 64), (64, 64))
DECODER = (64, 48, 24, 12)
EMBEDDING = 8
LAB_GAINS = gains(0.02, 0.05, 0.05)

# Chosen by hand, so that the numbers gathered for one product stay in the second-level cache.
_BLOCK_SIZE = 2**16
# Chosen by hand, well short of where the exponential overflows in float32.
_MAX_LOGIT = 30

Weights = dict[str, Floats]
"""A matrix for each layer, whose last column is the bias."""


class Boundaries(NamedTuple):
    """What the network makes of one image."""

    probability: Floats  # (H, W) that people would draw a boundary here
    embedding: Floats  # (8, H / 4, W / 4), rounded up; nearby points of one object lie close in it


@cache
def load_weights(name: str) -> Weights:
    path = Path(__file__).parents[1] / "weights" / f"{name}.npz"
    with np.load(path, allow_pickle=False) as file:
        return {layer: file[layer].astype(np.float32) for layer in file}


def detect(picture: Picture) -> Boundaries:
    """Run the network on a picture."""
    weights = load_weights("boundaries")
    height, width = picture.shape
    total_stride = 2 ** len(ENCODER)
    padding = ((0, 0), (0, -height % total_stride), (0, -width % total_stride))
    lab = np.pad(picture.lab() * LAB_GAINS, padding, "symmetric")

    decoded = _decode(_encode(_pixel_unshuffle(lab), weights), weights)
    logits = _pixel_shuffle(convolve_1x1(decoded[-1], weights["edges"]))
    embedding = convolve_1x1(decoded[-2], weights["embedding"])
    return Boundaries(
        sigmoid(logits[:height, :width]),
        embedding[:, : math.ceil(height / 4), : math.ceil(width / 4)],
    )


def sigmoid(logits: Floats) -> Floats:
    return np.reciprocal(1 + np.exp(-logits.clip(-_MAX_LOGIT, _MAX_LOGIT)))


def convolve_1x1(planes: Floats, matrix: Floats) -> Floats:
    """Apply a linear layer to each point by itself."""
    out = matrix[:, :-1] @ planes.reshape(len(planes), -1) + matrix[:, -1:]
    return out.reshape(-1, *planes.shape[1:])


def convolve_3x3(planes: Floats, matrix: Floats, stride: int) -> Floats:
    """Apply a 3×3 layer, with zeros beyond the edge, and then a ReLU."""
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
    taps = windows.transpose(3, 4, 0, 1, 2)  # (3, 3, channels, rows, columns)
    rows, columns = taps.shape[3:]

    out = np.empty((len(matrix), rows * columns), np.float32)
    rows_per_block = max(1, _BLOCK_SIZE // (matrix.shape[1] * columns))
    for top in range(0, rows, rows_per_block):
        bottom = top + rows_per_block
        gathered = taps[..., top:bottom, :].reshape(matrix.shape[1] - 1, -1)
        np.matmul(matrix[:, :-1], gathered, out=out[:, top * columns : bottom * columns])
    out += matrix[:, -1:]
    return np.maximum(out, 0, out=out).reshape(-1, rows, columns)


def _encode(planes: Floats, weights: Weights) -> list[Floats]:
    """Return the planes of each level, from the finest to the coarsest."""
    encoded = []
    for level, widths in enumerate(ENCODER):
        for layer in range(len(widths)):
            stride = 2 if level > 0 and layer == 0 else 1
            planes = convolve_3x3(planes, weights[f"down{level}.{layer}"], stride)
        encoded.append(planes)
    return encoded


def _decode(encoded: list[Floats], weights: Weights) -> list[Floats]:
    """Return the planes of each level, from the coarsest to the finest."""
    decoded = [encoded[-1]]
    for level, skip_connection in enumerate(reversed(encoded[:-1])):
        coarse = convolve_1x1(decoded[-1], weights[f"narrow{level}"])
        upsampled = coarse.repeat(2, axis=2).repeat(2, axis=1)
        decoded.append(convolve_3x3(skip_connection + upsampled, weights[f"up{level}"], stride=1))
    return decoded


def _pixel_unshuffle(planes: Floats) -> Floats:
    """Turn each block of 2×2 pixels into channels: (C, H, W) becomes (4C, H / 2, W / 2)."""
    n_planes, height, width = planes.shape
    blocks = planes.reshape(n_planes, height // 2, 2, width // 2, 2)
    return blocks.transpose(0, 2, 4, 1, 3).reshape(4 * n_planes, height // 2, width // 2)


def _pixel_shuffle(planes: Floats) -> Floats:
    """Turn four channels into blocks of 2×2 pixels: (4, H, W) becomes (2H, 2W)."""
    _, rows, columns = planes.shape
    return planes.reshape(2, 2, rows, columns).transpose(2, 0, 3, 1).reshape(2 * rows, 2 * columns)
