"""How far to believe an image's tags, given those of the images like it.

Each image's tags are predicted from all the others', by kernel ridge regression. How often tags are wrong or missing is
then estimated along with the predictions' calibration, so that clean tags are believed as they stand.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segdask.core.types import Doubles, Floats

_RIDGE, _FOCUS = 0.3, 1.5  # the kernel is exp(focus · (cosine − 1))
_LEAST_IMAGES = 30


class LabelNoise(NamedTuple):
    centre: Floats
    known: Floats  # (images, d) unit descriptions
    coefficients: Doubles  # (images, classes)
    rates: Doubles  # the calibration's gain and offset; the chance of a tag on an absent class, and on a present one

    def predict(self, extractor: Floats) -> Doubles:
        return (_kernel(_unit(extractor[None] - self.centre), self.known) @ self.coefficients)[0]

    def beliefs(self, predictions: Doubles, tags: NDArray[np.bool_]) -> Floats:
        """Return the probability that each class is present."""
        return _posterior(self.rates, predictions, tags).astype(np.float32)


def learn_label_noise(descriptions: Floats, tags: NDArray[np.bool_]) -> tuple[LabelNoise, Doubles]:
    """Also return each image's predictions, made without it."""
    known = _unit(descriptions - (centre := descriptions.mean(0)))
    inverse = np.linalg.inv(_kernel(known, known) + _RIDGE * np.eye(len(known), dtype=np.float32))
    coefficients = (inverse @ tags.astype(np.float32)).astype(np.float64)
    predictions, varied = (
        tags - coefficients / inverse.diagonal()[:, None],
        tags.any(0) & ~tags.all(0),
    )
    rates = np.array([0.0, 0.0, 0.0, 1.0])
    if len(known) >= _LEAST_IMAGES and varied.any():
        rates = _estimate(predictions[:, varied].ravel(), tags[:, varied].ravel())
    return LabelNoise(centre, known, coefficients, rates), predictions


def _estimate(predictions: Doubles, tags: NDArray[np.bool_]) -> Doubles:
    """By expectation–maximisation, with one Newton step on the calibration each time."""
    rates, design = (
        np.array([10, -3.5, 0.02, 0.9]),
        np.column_stack([predictions, np.ones(len(tags))]),
    )
    for _ in range(60):
        present, prior = _posterior(rates, predictions, tags), _prior(rates, predictions)
        hessian = (design.T * prior * (1 - prior)) @ design + 0.02 * np.eye(2)
        rates[:2] += np.linalg.solve(hessian, design.T @ (present - prior) - 0.02 * rates[:2])
        # Both counts start from some clean tags, so that a small collection is given the benefit of the doubt.
        rates[2:] = (
            (1 - present) @ tags / ((1 - present).sum() + 50),
            (present @ tags + 10) / (present.sum() + 10),
        )
    return rates


def _prior(rates: Doubles, predictions: Doubles) -> Doubles:
    return 1 / (1 + np.exp(-(rates[0] * predictions + rates[1]).clip(-12, 12)))


def _posterior(rates: Doubles, predictions: Doubles, tags: NDArray[np.bool_]) -> Doubles:
    prior = _prior(rates, predictions)
    absent, present = (np.where(tags, chance, 1 - chance) for chance in rates[2:])
    return prior * present / (prior * present + (1 - prior) * absent + 1e-12)


def _unit(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-9))


def _kernel(rows: Floats, others: Floats) -> Floats:
    return np.exp(np.float32(_FOCUS) * (rows @ others.T - 1))
