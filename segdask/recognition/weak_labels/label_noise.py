"""How far to believe an image's tags, given those of similar images.

Each image's tags are predicted from all the others', by kernel ridge regression. How often tags are
wrong or missing is then estimated along with the predictions' calibration, so that clean tags are
believed as they stand.

scikit-learn's `KernelRidge` would need one fit for each image left out. Here the inverse of the
kernel matrix gives all those predictions at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Doubles, Floats

# All of these are chosen by hand.
_RIDGE = 0.3
# The kernel is exp(concentration · (cosine − 1)).
_CONCENTRATION = 1.5
# With fewer images than this, every tag is believed.
_MIN_IMAGES = 30
_EM_STEPS = 60
_CALIBRATION_RIDGE = 0.02
# Both rates are counted from this many clean cases on, so a small collection is presumed clean.
_CLEAN_ABSENCES = 50
_CLEAN_PRESENCES = 10


class NoiseRates(NamedTuple):
    """A model of the tags: a class is present or absent, and is then tagged or not."""

    gain: float  # with the offset, from a prediction to the log odds that the class is present
    offset: float
    tagged_if_absent: float
    tagged_if_present: float

    def prior(self, predictions: Doubles) -> Doubles:
        """Return the probability that a class is present, from the similar images alone."""
        log_odds = (self.gain * predictions + self.offset).clip(-12, 12)
        return 1 / (1 + np.exp(-log_odds))

    def posterior(self, predictions: Doubles, tags: NDArray[np.bool_]) -> Doubles:
        """Return the probability that a class is present, given the image's own tag too."""
        prior = self.prior(predictions)
        if_absent = np.where(tags, self.tagged_if_absent, 1 - self.tagged_if_absent)
        if_present = np.where(tags, self.tagged_if_present, 1 - self.tagged_if_present)
        return prior * if_present / (prior * if_present + (1 - prior) * if_absent + 1e-12)


_NO_NOISE = NoiseRates(gain=0, offset=0, tagged_if_absent=0, tagged_if_present=1)
# Where expectation–maximisation starts. Chosen by hand.
_FIRST_GUESS = NoiseRates(gain=10, offset=-3.5, tagged_if_absent=0.02, tagged_if_present=0.9)


class LabelNoise(NamedTuple):
    centre: Floats  # the mean of the images' vectors
    directions: Floats  # (images, dimensions) their vectors, centred and of unit length
    coefficients: Doubles  # (images, classes) of the regression
    rates: NoiseRates

    def predict(self, vector: Floats) -> Doubles:
        """Predict the tags of an image that was not among those learned from."""
        direction = _unit(vector[None] - self.centre)
        return (_kernel(direction, self.directions) @ self.coefficients)[0]

    def beliefs(self, predictions: Doubles, tags: NDArray[np.bool_]) -> Floats:
        """Return the probability that each class is present."""
        return self.rates.posterior(predictions, tags).astype(np.float32)


def learn_label_noise(vectors: Floats, tags: NDArray[np.bool_]) -> tuple[LabelNoise, Doubles]:
    """Learn from a vector for each image. Also return each one's predictions, made without it."""
    centre = vectors.mean(0)
    directions = _unit(vectors - centre)
    ridge = _RIDGE * np.eye(len(vectors), dtype=np.float32)
    inverse = np.linalg.inv(_kernel(directions, directions) + ridge)
    coefficients = (inverse @ tags.astype(np.float32)).astype(np.float64)
    left_out = tags - coefficients / inverse.diagonal()[:, None]
    varies = tags.any(0) & ~tags.all(0)
    rates = _NO_NOISE
    if len(vectors) >= _MIN_IMAGES and varies.any():
        rates = _estimate_rates(left_out[:, varies].ravel(), tags[:, varies].ravel())
    return LabelNoise(centre, directions, coefficients, rates), left_out


def _estimate_rates(predictions: Doubles, tags: NDArray[np.bool_]) -> NoiseRates:
    """Run expectation–maximisation, with one Newton step on the calibration in each round."""
    design = np.column_stack([predictions, np.ones(len(tags))])
    rates = _FIRST_GUESS
    for _ in range(_EM_STEPS):
        prior = rates.prior(predictions)
        present = rates.posterior(predictions, tags)
        absent = 1 - present
        calibration = np.array([rates.gain, rates.offset])
        gradient = design.T @ (present - prior) - _CALIBRATION_RIDGE * calibration
        hessian = (design.T * prior * (1 - prior)) @ design + _CALIBRATION_RIDGE * np.eye(2)
        gain, offset = calibration + np.linalg.solve(hessian, gradient)
        tagged_if_absent = absent @ tags / (absent.sum() + _CLEAN_ABSENCES)
        tagged_if_present = (present @ tags + _CLEAN_PRESENCES) / (present.sum() + _CLEAN_PRESENCES)
        rates = NoiseRates(gain, offset, tagged_if_absent, tagged_if_present)
    return rates


def _unit(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-9))


def _kernel(rows: Floats, others: Floats) -> Floats:
    return np.exp(np.float32(_CONCENTRATION) * (rows @ others.T - 1))
