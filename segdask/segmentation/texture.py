"""Histograms of textons around each pixel, as a few planes that a segmenter can set beside colour (section 2.1)."""

import numpy as np

from segdask.core.centres import lloyd
from segdask.core.filters import blur, derivatives
from segdask.core.nearest import nearest
from segdask.core.picture import Picture
from segdask.core.types import Floats

N_TEXTONS = 30
_WINDOW_SIGMA = 19 / 12**0.5  # the spread of the thesis's window of 19 × 19
_N_AXES = (
    6  # histograms are smooth, so these few principal components hold most of their differences
)
_GAIN = 40  # units of L*u*v* for a unit of distance between histograms


def texture_planes(picture: Picture, seed: int) -> Floats:
    """The textons are the image's own, so no vocabulary need be learned."""
    responses = np.concatenate(
        [derivatives(blur(picture.lab()[:1], sigma)[0]) * sigma for sigma in (0.8, 1.6)]
    )
    points = (
        (responses / np.sqrt(2 + np.sqrt(np.square(responses).sum(0))))
        .reshape(len(responses), -1)
        .T
    )
    sample = np.ascontiguousarray(
        points[picture.random(seed).integers(len(points), size=100 * N_TEXTONS)], np.float32
    )
    centres = lloyd(sample, N_TEXTONS, steps=8)
    textons = nearest(points.astype(np.float32, copy=False), centres).reshape(picture.shape)

    # Projecting commutes with smoothing, so only the projections are smoothed. Blocks give the axes.
    rows, columns = np.indices(picture.shape, sparse=True)
    blocks = rows // 19 * (picture.shape[1] // 19 + 1) + columns // 19
    histograms = np.bincount(
        (blocks * N_TEXTONS + textons).ravel(), minlength=(blocks.max() + 1) * N_TEXTONS
    )
    centred = histograms.reshape(-1, N_TEXTONS) - histograms.reshape(-1, N_TEXTONS).mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -_N_AXES:]
    return blur((_GAIN * axes.T).astype(np.float32).take(textons, axis=1), _WINDOW_SIGMA)
