import numpy as np
from scipy import ndimage
from skimage import color


def to_lab(image):
    return color.rgb2lab(image).transpose(2, 0, 1)


def to_luv(image):
    return color.rgb2luv(image).transpose(2, 0, 1)


def blur(planes, sigma, truncate):
    return ndimage.gaussian_filter(
        planes.astype(float), (0, sigma, sigma), truncate=truncate, mode="reflect"
    )


def halve(planes):
    even = np.pad(planes, ((0, 0), (0, planes.shape[1] % 2), (0, planes.shape[2] % 2)), "edge")
    return (even[:, ::2, ::2] + even[:, ::2, 1::2] + even[:, 1::2, ::2] + even[:, 1::2, 1::2]) / 4


def derivatives(plane):
    along, down = (
        ndimage.correlate1d(plane, [-0.5, 0, 0.5], axis, mode="nearest") for axis in (1, 0)
    )
    return np.stack([along, down, ndimage.laplace(plane, mode="nearest")])


def bilinear_votes(labels, shape):
    """Return each label's share of the vote at each pixel of the enlarged map."""
    maps = [(labels == label).astype(float) for label in range(labels.max() + 1)]
    factors = np.divide(shape, labels.shape)
    return np.stack(
        [ndimage.zoom(one, factors, order=1, grid_mode=True, mode="nearest") for one in maps]
    )


def overlaps(labels, mask):
    counts = np.zeros((labels.max() + 1, 256))
    for (y, x), value in np.ndenumerate(mask):
        region = labels[
            int((y + 0.5) * labels.shape[0] / mask.shape[0]),
            int((x + 0.5) * labels.shape[1] / mask.shape[1]),
        ]
        counts[region, value] += labels.size / mask.size
    return counts
