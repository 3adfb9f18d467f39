"""A learned map of boundaries: a small convolutional network of the U-Net kind, run as matrix products.

It stands where the thesis has Pb (section 2.4). weights/README.md says where its weights come from.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segdask.core.filters import gains
from segdask.core.picture import Picture
from segdask.core.types import Floats

# The channels after each 3×3 layer. The first level is at half the image's size, and each next at half again.
ENCODER = ((16,), (32, 32), (48, 48), (64, 64), (64, 64))
DECODER = (64, 48, 24, 12)
EMBEDDING = 8
LAB_GAINS = gains(0.02, 0.05, 0.05)

_BLOCK = 2**16  # numbers gathered for one product, which then stay in the second-level cache


class Boundaries(NamedTuple):
    probability: Floats  # (H, W) that people would draw a boundary here
    embedding: Floats  # (8, H / 4, W / 4), rounded up; nearby points of one object lie close in it


@cache
def load_weights(name: str) -> dict[str, Floats]:
    """Return a matrix for each layer, whose last column is the bias."""
    with np.load(Path(__file__).parent / "weights" / f"{name}.npz", allow_pickle=False) as file:
        return {layer: file[layer].astype(np.float32) for layer in file}


def detect(picture: Picture) -> Boundaries:
    weights, (height, width) = load_weights("boundaries"), picture.shape
    unit = 2 ** len(ENCODER)
    lab = np.pad(
        picture.lab() * LAB_GAINS, ((0, 0), (0, -height % unit), (0, -width % unit)), "symmetric"
    )
    rows, columns = lab.shape[1] // 2, lab.shape[2] // 2
    planes = lab.reshape(3, rows, 2, columns, 2).transpose(0, 2, 4, 1, 3).reshape(12, rows, columns)
    encoded = []
    for level, widths in enumerate(ENCODER):
        for i in range(len(widths)):
            planes = convolve(planes, weights[f"down{level}.{i}"], 2 if level and not i else 1)
        encoded.append(planes)
    decoded = [encoded.pop()]
    for i in range(len(DECODER)):
        coarse = mix(decoded[-1], weights[f"narrow{i}"])
        decoded.append(
            convolve(encoded.pop() + coarse.repeat(2, 2).repeat(2, 1), weights[f"up{i}"], 1)
        )
    logits = (
        mix(decoded[-1], weights["edges"])
        .reshape(2, 2, rows, columns)
        .transpose(2, 0, 3, 1)
        .reshape(lab.shape[1:])
    )
    probability = np.reciprocal(1 + np.exp(-logits[:height, :width].clip(-30, 30)))
    return Boundaries(
        probability, mix(decoded[-2], weights["embedding"])[:, : -(-height // 4), : -(-width // 4)]
    )


def mix(planes: Floats, matrix: Floats) -> Floats:
    """Apply a layer to each point by itself."""
    return (matrix[:, :-1] @ planes.reshape(len(planes), -1) + matrix[:, -1:]).reshape(
        -1, *planes.shape[1:]
    )


def convolve(planes: Floats, matrix: Floats, stride: int) -> Floats:
    """Apply a 3×3 layer, with zeros beyond the edge, and rectify."""
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(planes, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2)
    )
    taps = windows[:, ::stride, ::stride].transpose(3, 4, 0, 1, 2)
    rows, columns = taps.shape[3:]
    out, step = (
        np.empty((len(matrix), rows * columns), np.float32),
        max(1, _BLOCK // (matrix.shape[1] * columns)),
    )
    for top in range(0, rows, step):
        gathered = taps[..., top : top + step, :].reshape(matrix.shape[1] - 1, -1)
        np.matmul(matrix[:, :-1], gathered, out=out[:, top * columns : (top + step) * columns])
    out += matrix[:, -1:]
    return np.maximum(out, 0, out=out).reshape(-1, rows, columns)
