"""Gaussian mixtures with full covariances, by expectation–maximisation.

A Gaussian's log density is linear in the monomials of a point up to degree two, and so are the sums that estimate it.
Each half of a step is therefore one matrix product.
"""

from typing import NamedTuple

import numpy as np

from segdask.core.types import Doubles, Floats


class Mixture(NamedTuple):
    weights: Doubles  # (k,)
    means: Doubles  # (k, d)
    covariances: Doubles  # (k, d, d)

    def log_joint(self, terms: Floats) -> Floats:
        """Return the log of each component's weight times its density, (k, n), given the points' `monomials`."""
        precisions, d = np.linalg.inv(self.covariances), self.means.shape[1]
        linear = np.einsum("kij,kj->ki", precisions, self.means)
        spread = (
            np.einsum("ki,ki->k", linear, self.means)
            + np.linalg.slogdet(self.covariances)[1]
            + d * np.log(2 * np.pi)
        )
        quadratic = (-precisions * (1 - np.eye(d) / 2))[:, *np.triu_indices(d)]
        return (
            np.column_stack([np.log(self.weights) - spread / 2, linear, quadratic]).astype(
                terms.dtype
            )
            @ terms
        )

    @property
    def n_parameters(self) -> int:
        k, d = self.means.shape
        return k * (d + 1) * (d + 2) // 2 - 1


def monomials(points: Floats) -> Floats:
    """Return 1, each coordinate and each product of two, for points (d, n) that lie around the origin."""
    first, second = np.triu_indices(len(points))
    return np.concatenate([np.ones_like(points[:1]), points, points[first] * points[second]])


def improve(
    mixture: Mixture, terms: Floats, floor: float, max_steps: int, tolerance: float = 1e-3
) -> tuple[Mixture, float]:
    """Return a better mixture, and about its mean log likelihood. `floor` is added to every variance."""
    d, likelihood = mixture.means.shape[1], -np.inf
    for _ in range(max_steps):
        shares = mixture.log_joint(terms)
        top = shares.max(0)
        shares -= top
        totals = np.exp(np.maximum(shares, -30, out=shares), out=shares).sum(0)
        shares /= totals
        sums = (shares @ terms.T).astype(np.float64)
        moments, products = sums[:, 1:] / sums[:, :1], np.empty_like(mixture.covariances)
        products[:, *np.triu_indices(d)] = products[:, *np.triu_indices(d)[::-1]] = moments[:, d:]
        covariances = products - moments[:, :d, None] * moments[:, None, :d] + floor * np.eye(d)
        mixture = Mixture(sums[:, 0] / terms.shape[1], moments[:, :d], covariances)
        previous, likelihood = likelihood, float(np.mean(top + np.log(totals)))
        if likelihood - previous < tolerance:
            break
    return mixture, likelihood


def split(mixture: Mixture, count: int) -> Mixture:
    """Cut the `count` components that cover most in two, across their longest axes."""
    weights, means, covariances = (array.copy() for array in mixture)
    variances, axes = np.linalg.eigh(covariances)
    chosen = np.argsort(-weights * variances[:, -1], kind="stable")[:count]
    offsets = (
        0.8 * np.sqrt(variances[chosen, -1:]) * axes[chosen, :, -1]
    )  # the mean of half a normal
    weights[chosen] /= 2
    covariances[chosen] -= offsets[:, :, None] * offsets[:, None, :]
    means[chosen] -= offsets
    return Mixture(
        np.r_[weights, weights[chosen]],
        np.r_[means, means[chosen] + 2 * offsets],
        np.r_[covariances, covariances[chosen]],
    )
