"""Support vector machines with a Gaussian kernel, calibrated (thesis, section 7.3)."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from segdask.core.settings import Positive, Share
from segdask.core.types import Counts, Doubles, Floats
from segdask.features.region_table import Table
from segdask.recognition.classifiers.classifier import (
    NEVER,
    Classifier,
    Scorer,
    draw_regions,
    softmax,
    with_context,
)
from segdask.recognition.examples import Example

# One image in this many is held out to calibrate on. Chosen by hand.
_CALIBRATION_STRIDE = 4
# The calibration has a Gaussian prior, around this gain and no offsets. Both are chosen by hand.
_PRIOR_GAIN = 3
_PRIOR_PRECISION = 10


class KernelScores(NamedTuple):
    vectors: Floats  # (n, features) the support vectors
    gamma: Floats  # (1,)
    weights: Floats  # (n, classes) the machines' coefficients, with the calibration folded in
    bias: Floats  # (classes,)

    def __call__(self, table: Table) -> Floats:
        similarities = _gaussian_kernel(with_context(table), self.vectors, self.gamma[0])
        return softmax(similarities @ self.weights + self.bias)


class Svm(Classifier, tag="svm", frozen=True):
    """One machine for each class against the rest, on a sample of the regions."""

    scorer_type = KernelScores

    balance: Share = 0.5
    """At 0, classes are weighed by their area; at 1, they all weigh the same."""
    cost: Positive = 10.0
    """The penalty C on a region that violates the margin."""
    gamma: Positive = 1.0
    """The kernel's gamma, in units of one over the rows' mean squared distance."""
    max_regions: Annotated[int, Meta(ge=10, le=30_000)] = 8000
    """How many regions are sampled. Time and memory grow as its square."""

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        rng = np.random.default_rng(seed)
        n_classes = len(class_areas)
        sample = draw_regions(examples, self.class_weights(class_areas), self.max_regions, rng)
        rows = sample.rows
        labels = sample.labels
        mean_squared_distance = 2 * rows.var(0).sum()
        gamma = np.float32(self.gamma / max(mean_squared_distance, 1e-6))
        gram = _gaussian_kernel(rows, rows, gamma)
        is_held_out = sample.owners % _CALIBRATION_STRIDE == 0
        scorers: list[Scorer] = []
        for is_seen in seen[sample.owners].T:
            # The calibration is learned on images that its machines have not seen.
            weights, bias = self._fit_machines(gram, labels, is_seen & ~is_held_out, n_classes)
            margins = gram @ weights + bias
            calibrating = is_seen & is_held_out
            gain, offsets = _calibrate(margins[calibrating], labels[calibrating])

            weights, bias = self._fit_machines(gram, labels, is_seen, n_classes)
            is_support = weights.any(1)
            has_examples = np.isin(np.arange(n_classes), labels[is_seen])
            bias = np.where(has_examples, gain * bias + offsets, NEVER).astype(np.float32)
            weights = gain * weights[is_support]
            scorers.append(KernelScores(rows[is_support], np.array([gamma]), weights, bias))
        return scorers

    def _fit_machines(
        self, gram: Floats, labels: Counts, is_used: NDArray[np.bool_], n_classes: int
    ) -> tuple[Floats, Floats]:
        """Return the coefficients, (regions, classes), and the biases, from the used regions."""
        from sklearn.svm import SVC

        weights = np.zeros((len(gram), n_classes), np.float32)
        bias = np.full(n_classes, -1, np.float32)
        used = np.flatnonzero(is_used)
        present = np.unique(labels[used])
        if len(present) < 2:
            return weights, bias
        used_gram = gram[np.ix_(used, used)].astype(np.float64)
        for label in present:
            machine = SVC(C=self.cost, kernel="precomputed", tol=1e-2)
            machine.fit(used_gram, labels[used] == label)
            weights[used[machine.support_], label] = machine.dual_coef_[0]
            bias[label] = machine.intercept_[0]
        return weights, bias


def _calibrate(margins: Floats, labels: Counts) -> tuple[np.float32, Floats]:
    """Return the one gain, and each class's offset, that make the labels likeliest.

    This is Platt's scaling for many classes. scikit-learn calibrates each class by itself, which
    could not be folded into the weights before a softmax.
    """
    from scipy.optimize import minimize

    n_classes = margins.shape[1]
    truth = np.eye(n_classes)[labels]
    prior_mean = np.r_[_PRIOR_GAIN, np.zeros(n_classes)]

    def loss_and_gradient(gain_and_offsets: Doubles) -> tuple[float, Doubles]:
        probabilities = softmax(gain_and_offsets[0] * margins + gain_and_offsets[1:])
        errors = probabilities - truth
        deviation = gain_and_offsets - prior_mean
        penalty = _PRIOR_PRECISION / 2 * deviation @ deviation
        loss = penalty - (truth * np.log(probabilities)).sum()
        gradient = np.r_[(errors * margins).sum(), errors.sum(0)]
        return float(loss), gradient + _PRIOR_PRECISION * deviation

    best = minimize(loss_and_gradient, np.zeros(1 + n_classes), jac=True, method="L-BFGS-B").x
    return np.float32(best[0]), best[1:].astype(np.float32)


def _gaussian_kernel(rows: Floats, others: Floats, gamma: np.float32) -> Floats:
    """Return exp(−gamma ‖row − other‖²) for all pairs. `predict` runs it without scikit-learn."""
    exponents = rows @ others.T
    exponents -= np.einsum("nd,nd->n", rows, rows)[:, None] / 2
    exponents -= np.einsum("nd,nd->n", others, others) / 2
    exponents *= 2 * gamma
    return np.exp(exponents, out=exponents)
