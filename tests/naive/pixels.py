"""Colour spaces, filters and resampling, by scikit-image and SciPy or pixel by pixel."""

import numpy as np
from scipy import ndimage
from skimage import color


def to_lab(image):
    return color.rgb2lab(image).transpose(2, 0, 1)


def to_luv(image):
    return color.rgb2luv(image).transpose(2, 0, 1)


def blur(planes, sigma, truncate):
    sigmas = (0, sigma, sigma)
    return ndimage.gaussian_filter(planes.astype(float), sigmas, truncate=truncate, mode="reflect")


def halve(planes):
    even = np.pad(planes, ((0, 0), (0, planes.shape[1] % 2), (0, planes.shape[2] % 2)), "edge")
    return (even[:, ::2, ::2] + even[:, ::2, 1::2] + even[:, 1::2, ::2] + even[:, 1::2, 1::2]) / 4


def derivatives(plane):
    dx = ndimage.correlate1d(plane, [-0.5, 0, 0.5], axis=1, mode="nearest")
    dy = ndimage.correlate1d(plane, [-0.5, 0, 0.5], axis=0, mode="nearest")
    return np.stack([dx, dy, ndimage.laplace(plane, mode="nearest")])


def bilinear_votes(labels, shape):
    """Return each label's share of the vote at each pixel of the enlarged map."""
    factors = np.divide(shape, labels.shape)
    votes = []
    for label in range(labels.max() + 1):
        indicator = (labels == label).astype(float)
        votes.append(ndimage.zoom(indicator, factors, order=1, grid_mode=True, mode="nearest"))
    return np.stack(votes)


def overlaps(labels, mask):
    counts = np.zeros((labels.max() + 1, 256))
    for (y, x), value in np.ndenumerate(mask):
        row = int((y + 0.5) * labels.shape[0] / mask.shape[0])
        column = int((x + 0.5) * labels.shape[1] / mask.shape[1])
        counts[labels[row, column], value] += labels.size / mask.size
    return counts
