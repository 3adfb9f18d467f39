"""The space in which images are compared: principal axes of their vectors, half whitened."""

from typing import NamedTuple

import numpy as np

from segdask.core.components import principal_components
from segdask.core.types import Floats

_LEAST_TO_JUDGE = 40  # images; fewer say too little of what is usual


class Space(NamedTuple):
    mean: Floats
    axes: Floats  # (length, dimensions), orthonormal
    gains: Floats
    familiar: Floats  # (1,) the least `familiarity` of an image that is like some in the collection

    def embed(self, vectors: Floats) -> Floats:
        """Return unit points, whose products are their likeness."""
        points = (vectors - self.mean) @ self.axes * self.gains
        return points / (np.linalg.norm(points, axis=-1, keepdims=True) + np.float32(1e-9))

    def familiarity(self, vectors: Floats, likeness: Floats) -> Floats:
        """An image's likeness to its nearest, less for all of it that the axes do not see."""
        centred = vectors - self.mean
        return (
            likeness
            * np.linalg.norm(centred @ self.axes, axis=-1)
            / (np.linalg.norm(centred, axis=-1) + 1e-9)
        )


def learn_space(vectors: Floats, dimensions: int) -> Space:
    space = _principal(vectors, dimensions)
    if len(vectors) < _LEAST_TO_JUDGE:
        return space
    held_out = np.arange(len(vectors)) % 8 == 0
    trial, seen, unseen = (
        _principal(vectors[~held_out], dimensions),
        vectors[~held_out],
        vectors[held_out],
    )
    usual = trial.familiarity(unseen, (trial.embed(unseen) @ trial.embed(seen).T).max(1))
    return space._replace(familiar=np.array([0.8 * np.quantile(usual, 0.03)], np.float32))


def _principal(vectors: Floats, dimensions: int) -> Space:
    # Two images alone would lie at opposite ends of one axis, however alike they are.
    mean, found, variances = principal_components(
        vectors if len(vectors) > 2 else np.r_[vectors, -vectors], dimensions
    )
    kept = np.flatnonzero(variances > 1e-5 * variances[0] + 1e-12)
    axes, gains = np.zeros((len(mean), dimensions), np.float32), np.zeros(dimensions, np.float32)
    axes[:, kept], gains[kept] = found[:, kept], variances[kept] ** -0.25
    return Space(mean, axes, gains, np.zeros(1, np.float32))
