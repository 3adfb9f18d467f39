"""A Gaussian mixture over position and L*u*v*, its size chosen by BIC (thesis, section 2.5)."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from segdask.core.imaging.picture import Picture
from segdask.core.numerics.mixture import Mixture, improve, monomials, split
from segdask.core.settings import Positive, Size
from segdask.core.types import Floats, Partition
from segdask.segmentation.segmenter import Segmenter
from segdask.segmentation.steps.cleanup import connect, merge_similar_and_small

_N_DIMENSIONS = 5  # y, x, L*, u* and v*

# These were all chosen by hand.
# Neighbouring pixels are far from independent: judged on all of them, BIC never stops adding.
_BIC_SAMPLE = 2000
_FIT_SAMPLE = 50_000
_SPREAD_SAMPLE = 9973
_BLOCK_SIZE = 2**14  # pixels that are labelled at once
_VARIANCE_FLOOR = 1e-4  # for points of unit spread; it also covers the rounding of float32


class _Fit(NamedTuple):
    mixture: Mixture
    log_likelihood: float  # the mean over the points


class ExpectationMaximisation(Segmenter, tag="em", frozen=True):
    """A region is a connected set of pixels that are most likely under the same component."""

    n_components: Annotated[int, Meta(ge=0, le=256)] = 0
    """The mixture has this many Gaussians; 0 lets BIC choose."""
    max_components: Annotated[int, Meta(ge=1, le=256)] = 24
    """BIC chooses no more Gaussians than this."""
    spatial_bandwidth: Positive = 7.0
    """Positions are divided by this, which decides where components first split."""
    range_bandwidth: Positive = 7.0
    """Colours are divided by this, which decides where components first split."""
    min_size: Size = 20
    """A region with fewer pixels than this joins its most similar neighbour."""

    def __call__(self, picture: Picture) -> Partition:
        points = self.points(picture)
        mixture = self.fit(points, picture.random(self.seed))
        components = np.empty(points.shape[1], np.float32)
        for start in range(0, len(components), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            components[block] = mixture.log_joint(monomials(points[:, block])).argmax(0)
        regions = connect(components.reshape(1, *picture.shape), tolerance=0.5)
        return merge_similar_and_small(regions, picture.luv(), self.min_size)

    def points(self, picture: Picture) -> Floats:
        """Return each pixel's five coordinates, (5, n), centred and of unit spread overall."""
        positions = np.indices(picture.shape, np.float32) / np.float32(self.spatial_bandwidth)
        colours = picture.luv() / np.float32(self.range_bandwidth)
        points = np.concatenate([positions, colours]).reshape(_N_DIMENSIONS, -1)
        points -= points.mean(1, keepdims=True)
        stride = 1 + points.shape[1] // _SPREAD_SAMPLE
        spread = float(points[:, ::stride].std())
        points /= max(spread, 1e-3)
        return points

    def fit(self, points: Floats, rng: np.random.Generator) -> Mixture:
        """Return a mixture of the size that is asked for, or else of that with the least BIC."""
        n_points = points.shape[1]
        sampled = rng.choice(n_points, min(_FIT_SAMPLE, n_points), replace=False)
        terms = monomials(points[:, sampled])

        few_terms = terms[:, :_BIC_SAMPLE].copy()
        if self.n_components:
            start = _grow(few_terms, self.n_components)[-1]
        else:
            fits = _grow(few_terms, self.max_components)
            start = min(fits, key=lambda fit: _bic(fit, few_terms.shape[1]))
        mixture, _ = improve(start.mixture, terms, _VARIANCE_FLOOR, max_steps=100, tolerance=1e-4)
        return mixture


def _grow(terms: Floats, max_components: int) -> list[_Fit]:
    """Return roughly fitted mixtures of growing size. Each splits a quarter of the one before."""
    mixture = Mixture(np.ones(1), np.zeros((1, _N_DIMENSIONS)), np.eye(_N_DIMENSIONS)[None])
    mixture, likelihood = improve(mixture, terms, _VARIANCE_FLOOR, max_steps=2)
    fits = [_Fit(mixture, likelihood)]
    while len(mixture.weights) < max_components:
        size = len(mixture.weights)
        mixture = split(mixture, min(1 + size // 4, max_components - size))
        mixture, likelihood = improve(mixture, terms, _VARIANCE_FLOOR, max_steps=15, tolerance=2e-3)
        fits.append(_Fit(mixture, likelihood))
    return fits


def _bic(fit: _Fit, n_points: int) -> float:
    """Return the Bayesian information criterion. Lower is better."""
    return fit.mixture.n_parameters * np.log(n_points) - 2 * n_points * fit.log_likelihood
