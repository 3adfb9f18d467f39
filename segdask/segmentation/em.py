"""A Gaussian mixture over position and L*u*v*, with its size chosen by BIC (thesis, section 2.5)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from segdask.core.mixture import Mixture, improve, monomials, split
from segdask.core.picture import Picture
from segdask.core.settings import Positive, Size
from segdask.core.types import Floats, Partition
from segdask.segmentation.cleanup import connect, tidy
from segdask.segmentation.segmenter import Segmenter

# BIC is judged on a sample: neighbouring pixels are far from independent, and on all of them it never stops adding.
_BIC_SAMPLE, _FIT_SAMPLE, _BLOCK = 2000, 50_000, 2**14
_VARIANCE_FLOOR = 1e-4  # for points of unit spread; it also covers the rounding of float32


class ExpectationMaximisation(Segmenter, tag="em", frozen=True):
    n_components: Annotated[int, Meta(ge=0, le=256)] = 0
    """0 lets BIC choose."""
    max_components: Annotated[int, Meta(ge=1, le=256)] = 24
    spatial_bandwidth: Positive = 7.0
    """These two scale the axes, which decides where components first split."""
    range_bandwidth: Positive = 7.0
    min_size: Size = 20

    def __call__(self, picture: Picture) -> Partition:
        points = self.points(picture)
        mixture = self.fit(points, picture.random(self.seed))
        blocks = (points[:, start : start + _BLOCK] for start in range(0, points.shape[1], _BLOCK))
        components = np.concatenate(
            [mixture.log_joint(monomials(block)).argmax(0) for block in blocks]
        )
        return tidy(
            connect(components.reshape(1, *picture.shape).astype(np.float32), 0.5),
            picture.luv(),
            self.min_size,
        )

    def points(self, picture: Picture) -> Floats:
        """Return each pixel's five coordinates, (5, n), centred and of unit spread overall."""
        place = np.indices(picture.shape, np.float32) / np.float32(self.spatial_bandwidth)
        points = np.concatenate([place, picture.luv() / np.float32(self.range_bandwidth)]).reshape(
            5, -1
        )
        points -= points.mean(1, keepdims=True)
        points /= max(float(points[:, :: 1 + points.shape[1] // 9973].std()), 1e-3)
        return points

    def fit(self, points: Floats, rng: np.random.Generator) -> Mixture:
        """Grow a mixture by splitting, and return the one of the size asked for, or with the least BIC."""
        terms = monomials(
            points[:, rng.choice(points.shape[1], min(_FIT_SAMPLE, points.shape[1]), replace=False)]
        )
        few, most = terms[:, :_BIC_SAMPLE].copy(), self.n_components or self.max_components
        grown = [
            improve(Mixture(np.ones(1), np.zeros((1, 5)), np.eye(5)[None]), few, _VARIANCE_FLOOR, 2)
        ]
        while (size := len(grown[-1][0].weights)) < most:
            grown.append(
                improve(
                    split(grown[-1][0], min(1 + size // 4, most - size)),
                    few,
                    _VARIANCE_FLOOR,
                    15,
                    2e-3,
                )
            )
        criteria = [
            mixture.n_parameters * np.log(few.shape[1]) - 2 * few.shape[1] * fit
            for mixture, fit in grown
        ]
        return improve(
            grown[-1 if self.n_components else int(np.argmin(criteria))][0],
            terms,
            _VARIANCE_FLOOR,
            100,
            1e-4,
        )[0]
