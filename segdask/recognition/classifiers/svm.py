"""Support vector machines with a Gaussian kernel and calibrated probabilities (thesis, section 7.3)."""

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
    joined,
    softmax,
)
from segdask.recognition.examples import Example


class KernelScores(NamedTuple):
    vectors: Floats  # (n, D + G) the support vectors
    gamma: Floats  # (1,)
    weights: Floats  # (n, classes) the machines' coefficients, with the calibration folded in
    bias: Floats

    def __call__(self, table: Table) -> Floats:
        return softmax(
            _kernel(joined(table), self.vectors, self.gamma[0]) @ self.weights + self.bias
        )


class Svm(Classifier, tag="svm", frozen=True):
    """One machine for each class against the rest. Their time is quadratic in the regions, so those are sampled."""

    scorer_type = KernelScores
    balance: Share = 0.5
    cost: Positive = 10.0
    gamma: Positive = 1.0
    """In units of the rows' mean squared distance."""
    max_regions: Annotated[int, Meta(ge=10, le=30_000)] = 8000

    def fit(
        self, examples: Sequence[Example], class_areas: Doubles, seen: NDArray[np.bool_], seed: int
    ) -> list[Scorer]:
        rows, labels, owners = draw_regions(
            examples, self.class_weights(class_areas), self.max_regions, np.random.default_rng(seed)
        )
        gamma = np.float32(self.gamma / max(2 * rows.var(0).sum(), 1e-6))
        gram = _kernel(rows, rows, gamma)
        scorers: list[Scorer] = []
        for known in seen[owners].T:
            # The calibration is learned on images that its machines have not seen.
            trial = known & (owners % 4 > 0)
            weights, bias = self._machines(gram, labels, trial, len(class_areas))
            gain, offset = _calibration(
                (gram @ weights + bias)[known & ~trial], labels[known & ~trial]
            )
            weights, bias = self._machines(gram, labels, known, len(class_areas))
            used = weights.any(1)
            bias = np.where(
                np.isin(np.arange(len(bias)), labels[known]), gain * bias + offset, NEVER
            ).astype(np.float32)
            scorers.append(KernelScores(rows[used], np.array([gamma]), gain * weights[used], bias))
        return scorers

    def _machines(
        self, gram: Floats, labels: Counts, known: NDArray[np.bool_], n_classes: int
    ) -> tuple[Floats, Floats]:
        from sklearn.svm import SVC

        weights, bias = (
            np.zeros((len(gram), n_classes), np.float32),
            np.full(n_classes, -1, np.float32),
        )
        among, present = gram[np.ix_(known, known)].astype(np.float64), np.unique(labels[known])
        for label in present if len(present) > 1 else ():
            machine = SVC(C=self.cost, kernel="precomputed", tol=1e-2).fit(
                among, labels[known] == label
            )
            weights[np.flatnonzero(known)[machine.support_], label], bias[label] = (
                machine.dual_coef_[0],
                machine.intercept_[0],
            )
        return weights, bias


def _calibration(margins: Floats, labels: Counts) -> tuple[np.float32, Floats]:
    """Platt's scaling for many classes: the one gain, and the offsets, that make the labels likeliest."""
    from scipy.optimize import minimize

    truth = np.eye(margins.shape[1])[labels]

    def loss(values: Doubles) -> tuple[float, Doubles]:
        found, pull = (
            softmax(values[0] * margins + values[1:]),
            values - np.r_[3, np.zeros(len(values) - 1)],
        )
        gradient = np.r_[((found - truth) * margins).sum(), (found - truth).sum(0)]
        return float(5 * pull @ pull - (truth * np.log(found)).sum()), gradient + 10 * pull

    best = minimize(loss, np.zeros(1 + margins.shape[1]), jac=True, method="L-BFGS-B").x
    return np.float32(best[0]), best[1:].astype(np.float32)


def _kernel(rows: Floats, others: Floats, gamma: np.float32) -> Floats:
    exponents = rows @ others.T
    exponents -= np.einsum("nd,nd->n", rows, rows)[:, None] / 2
    exponents -= np.einsum("nd,nd->n", others, others) / 2
    exponents *= 2 * gamma
    return np.exp(exponents, out=exponents)
