"""The space in which images are compared: the principal axes of their vectors, half whitened."""

from typing import NamedTuple

import numpy as np

from segdask.core.numerics.pca import principal_components
from segdask.core.types import Floats

# An image is unfamiliar if it is well below nearly all of the collection's own held-out images.
# These constants are all chosen by hand.
_LEAST_IMAGES = 40  # fewer say too little of what is usual
_HOLD_OUT_EVERY = 8
_LOW_QUANTILE = 0.03
_TOLERANCE = 0.8


class Space(NamedTuple):
    mean: Floats
    axes: Floats  # (length, dimensions), orthonormal
    gains: Floats  # (dimensions,)
    familiar: Floats  # (1,) the least `familiarity` of an image that is like some in the collection

    def embed(self, vectors: Floats) -> Floats:
        """Return unit points, whose products are their similarities."""
        points = (vectors - self.mean) @ self.axes * self.gains
        return points / (np.linalg.norm(points, axis=-1, keepdims=True) + np.float32(1e-9))

    def familiarity(self, vectors: Floats, similarity: Floats) -> Floats:
        """Return an image's `similarity` to its nearest, times the share that the axes capture."""
        centred = vectors - self.mean
        captured = np.linalg.norm(centred @ self.axes, axis=-1)
        return similarity * captured / (np.linalg.norm(centred, axis=-1) + 1e-9)


def learn_space(vectors: Floats, dimensions: int) -> Space:
    """Return the space of a collection's vectors. In a small one, every image is familiar."""
    space = _principal_space(vectors, dimensions)
    if len(vectors) < _LEAST_IMAGES:
        return space
    is_held_out = np.arange(len(vectors)) % _HOLD_OUT_EVERY == 0
    seen = vectors[~is_held_out]
    held_out = vectors[is_held_out]
    trial = _principal_space(seen, dimensions)
    to_nearest = (trial.embed(held_out) @ trial.embed(seen).T).max(1)
    least = _TOLERANCE * np.quantile(trial.familiarity(held_out, to_nearest), _LOW_QUANTILE)
    return space._replace(familiar=np.array([least], np.float32))


def _principal_space(vectors: Floats, dimensions: int) -> Space:
    if len(vectors) <= 2:
        # Two images alone would lie at opposite ends of one axis, however alike they are.
        vectors = np.r_[vectors, -vectors]
    mean, components, variances = principal_components(vectors, dimensions)
    # Axes with no variance to speak of are left at zero.
    kept = np.flatnonzero(variances > 1e-5 * variances[0] + 1e-12)
    axes = np.zeros((len(mean), dimensions), np.float32)
    axes[:, kept] = components[:, kept]
    gains = np.zeros(dimensions, np.float32)
    gains[kept] = variances[kept] ** -0.25
    return Space(mean, axes, gains, familiar=np.zeros(1, np.float32))
