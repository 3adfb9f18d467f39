"""Histograms of textons around each pixel, as a few planes to set beside colour (thesis, 2.1)."""

import numpy as np

from segdask.core.imaging.filters import blur, derivatives
from segdask.core.imaging.picture import Picture
from segdask.core.numerics.centres import lloyd
from segdask.core.numerics.nearest import nearest
from segdask.core.types import Doubles, Floats, Labels

# These are the thesis's (section 2.1).
N_TEXTONS = 30
_WINDOW = 19  # pixels a side
_WINDOW_SIGMA = _WINDOW / 12**0.5  # of the Gaussian that has the same spread

# These were chosen by hand.
_FILTER_SIGMAS = (0.8, 1.6)
_SAMPLES_PER_TEXTON = 100
_LLOYD_STEPS = 8
_N_COMPONENTS = 6  # histograms are smooth, so a few components hold most of their differences
_GAIN = 40  # units of L*u*v* for a unit of distance between histograms


def texture_planes(picture: Picture, seed: int) -> Floats:
    """Return the first principal components of each pixel's histogram of textons, (6, H, W)."""
    textons = _texton_map(picture, seed)
    projection = (_GAIN * _principal_axes(textons).T).astype(np.float32)
    # Projecting commutes with smoothing, so only the projections are smoothed.
    return blur(projection.take(textons, axis=1), _WINDOW_SIGMA)


def _texton_map(picture: Picture, seed: int) -> Labels:
    """Return each pixel's texton. They are the image's own, so no vocabulary need be learned."""
    lightness = picture.lab()[:1]
    by_scale = [derivatives(blur(lightness, sigma)[0]) * sigma for sigma in _FILTER_SIGMAS]
    responses = np.concatenate(by_scale)
    # Normalise the contrast, but only partly, so that flat areas stay flat.
    contrast = np.sqrt(np.square(responses).sum(0))
    points = (responses / np.sqrt(2 + contrast)).reshape(len(responses), -1).T

    sampled = picture.random(seed).integers(len(points), size=_SAMPLES_PER_TEXTON * N_TEXTONS)
    centres = lloyd(np.ascontiguousarray(points[sampled], np.float32), N_TEXTONS, _LLOYD_STEPS)
    return nearest(points.astype(np.float32, copy=False), centres).reshape(picture.shape)


def _principal_axes(textons: Labels) -> Doubles:
    """Return the axes, as columns, along which the histograms of a grid of windows differ most."""
    height, width = textons.shape
    rows = np.arange(height)[:, None]
    columns = np.arange(width)
    windows_per_row = width // _WINDOW + 1
    windows = rows // _WINDOW * windows_per_row + columns // _WINDOW
    bins = (windows * N_TEXTONS + textons).ravel()
    counts = np.bincount(bins, minlength=(windows.max() + 1) * N_TEXTONS)
    histograms = counts.reshape(-1, N_TEXTONS)
    centred = histograms - histograms.mean(0)
    return np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_N_COMPONENTS:]
