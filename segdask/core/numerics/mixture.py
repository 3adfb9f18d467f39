"""Gaussian mixtures with full covariances, by expectation–maximisation (EM).

A Gaussian's log density is linear in the monomials of a point up to degree two, and so are the sums
that estimate it. Each half of a step is therefore one matrix product.

This is not scikit-learn's `GaussianMixture`, because the `em` segmenter fits a mixture to every
image, where speed counts.
"""

from typing import NamedTuple

import numpy as np

from segdask.core.types import Doubles, Floats

# Chosen by hand. It keeps every component's responsibility for a point above zero.
_MIN_LOG_RATIO = -30
# The mean of a standard half-normal distribution, sqrt(2 / π), rounded.
_HALF_NORMAL_MEAN = 0.8


class Mixture(NamedTuple):
    """A weighted sum of k Gaussians in d dimensions."""

    weights: Doubles  # (k,)
    means: Doubles  # (k, d)
    covariances: Doubles  # (k, d, d)

    def log_joint(self, terms: Floats) -> Floats:
        """Return the log of each component's weight times its density, (k, n).

        `terms` are the `monomials` of the n points.
        """
        d = self.means.shape[1]
        precisions = np.linalg.inv(self.covariances)
        linear = np.einsum("kij,kj->ki", precisions, self.means)

        mahalanobis_of_origin = np.einsum("ki,ki->k", linear, self.means)
        log_determinants = np.linalg.slogdet(self.covariances).logabsdet
        normaliser = mahalanobis_of_origin + log_determinants + d * np.log(2 * np.pi)
        constant = np.log(self.weights) - normaliser / 2

        # A product off the diagonal occurs twice in the quadratic form, and once in the monomials.
        first, second = np.triu_indices(d)
        quadratic = (-precisions * (1 - np.eye(d) / 2))[:, first, second]
        return np.column_stack([constant, linear, quadratic]).astype(terms.dtype) @ terms

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        return k * (d + 1) * (d + 2) // 2 - 1


def monomials(points: Floats) -> Floats:
    """Return 1, each coordinate and each product of two, for points (d, n) around the origin."""
    first, second = np.triu_indices(len(points))
    return np.concatenate([np.ones_like(points[:1]), points, points[first] * points[second]])


def improve(
    mixture: Mixture, terms: Floats, floor: float, max_steps: int, tolerance: float = 1e-3
) -> tuple[Mixture, float]:
    """Run EM; return the new mixture, and the mean log likelihood before its last step.

    `terms` are the points' `monomials`, and `floor` is added to every variance.
    """
    likelihood = -np.inf
    for _ in range(max_steps):
        previous = likelihood
        responsibilities, likelihood = _expectation(mixture, terms)
        mixture = _maximisation(responsibilities, terms, mixture.means.shape[1], floor)
        if likelihood - previous < tolerance:
            break
    return mixture, likelihood


def split(mixture: Mixture, count: int) -> Mixture:
    """Cut the `count` components that cover most in two, across their longest axes."""
    weights, means, covariances = (array.copy() for array in mixture)
    variances, axes = np.linalg.eigh(covariances)
    chosen = np.argsort(-weights * variances[:, -1], kind="stable")[:count]
    offsets = _HALF_NORMAL_MEAN * np.sqrt(variances[chosen, -1:]) * axes[chosen, :, -1]
    weights[chosen] /= 2
    covariances[chosen] -= offsets[:, :, None] * offsets[:, None, :]
    means[chosen] -= offsets
    return Mixture(
        np.concatenate([weights, weights[chosen]]),
        np.concatenate([means, means[chosen] + 2 * offsets]),
        np.concatenate([covariances, covariances[chosen]]),
    )


def _expectation(mixture: Mixture, terms: Floats) -> tuple[Floats, float]:
    """Return each component's responsibility for each point, and the mean log likelihood."""
    # This is a softmax over the components, computed in place.
    values = mixture.log_joint(terms)
    largest = values.max(0)
    values -= largest
    np.maximum(values, _MIN_LOG_RATIO, out=values)
    np.exp(values, out=values)
    totals = values.sum(0)
    values /= totals
    return values, float(np.mean(largest + np.log(totals)))


def _maximisation(responsibilities: Floats, terms: Floats, d: int, floor: float) -> Mixture:
    sums = (responsibilities @ terms.T).astype(np.float64)
    weights = sums[:, 0] / terms.shape[1]
    moments = sums[:, 1:] / sums[:, :1]
    means = moments[:, :d]

    first, second = np.triu_indices(d)
    second_moments = np.empty((len(sums), d, d))
    second_moments[:, first, second] = moments[:, d:]
    second_moments[:, second, first] = moments[:, d:]
    covariances = second_moments - means[:, :, None] * means[:, None, :] + floor * np.eye(d)
    return Mixture(weights, means, covariances)
