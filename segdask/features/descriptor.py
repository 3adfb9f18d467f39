"""The base of all descriptors of regions, and the pooling of a map of features into regions."""

from collections.abc import Callable
from typing import Self

import numpy as np

from segdask.core.imaging.picture import Picture
from segdask.core.imaging.resampling import stretch
from segdask.core.numerics.graphs import sum_rows
from segdask.core.process.jit import kernel
from segdask.core.settings import Settings, Weight
from segdask.core.types import Floats, Labels, Vocabulary
from segdask.features.pooling import Membership, Pooled

# A map of more points is so fine that each pixel can take its nearest; chosen by hand.
_MOST_INTERPOLATED = 6400


class Descriptor(Settings, tag_field="name", frozen=True):
    """Settings that pool something of a picture into its regions."""

    weight: Weight = 1.0
    """The length to which a region's block of features is scaled."""
    context: Weight = 0.65
    """The length of the whole image's block, as a multiple of `weight`."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        """Describe the regions. Only `Words` learn a vocabulary; others are given an empty one."""
        raise NotImplementedError

    def pinned(self, like: "Descriptor | None" = None) -> Self:
        """Return the settings with the identity of any outside file filled in.

        It is taken from `like`, the same descriptor of a trained model, or else from the file.
        """
        return self

    def for_thickness(self, thickness: Callable[[], float]) -> Self:
        """Return the settings for objects of that thickness, as a share of an image's long side."""
        return self

    def without_incidentals(self) -> Self:
        """Return the settings less those that cannot change the features."""
        return self


def pool_map(features: Floats, members: Membership) -> Floats:
    """Return each region's mean of a map, (rows, columns, d), stretched bilinearly to the image."""
    n_rows, n_columns, depth = features.shape
    if n_rows * n_columns > _MOST_INTERPOLATED:
        return _pool_nearest(features, members)
    labels, n_superpixels = members.intersections.superpixels
    ys = _positions_in_map(labels.shape[0], n_rows)
    xs = _positions_in_map(labels.shape[1], n_columns)
    shares = members.inside(_sum_bilinear_weights(labels, n_superpixels, ys, xs, n_rows, n_columns))
    return _sparse_product(shares / shares.sum(1, keepdims=True), features.reshape(-1, depth))


def _pool_nearest(features: Floats, members: Membership) -> Floats:
    n_rows, n_columns, depth = features.shape
    labels, n_superpixels = members.intersections.superpixels
    numbers = np.arange(n_rows * n_columns, dtype=np.int32).reshape(n_rows, n_columns)
    nearest = stretch(numbers, labels.shape)
    sums = sum_rows(features.reshape(-1, depth), nearest.ravel(), labels.ravel(), n_superpixels)
    areas = np.bincount(labels.ravel()).astype(np.float32)
    return members.inside(sums) / members.inside(areas[:, None])


def _positions_in_map(n_pixels: int, n_points: int) -> Floats:
    """Return where each pixel's centre lies among the map's points, along one axis."""
    positions = (np.arange(n_pixels) + 0.5) * n_points / n_pixels - 0.5
    return positions.clip(0, n_points - 1).astype(np.float32)


@kernel
def _sum_bilinear_weights(
    labels: Labels, n_superpixels: int, ys: Floats, xs: Floats, n_rows: int, n_columns: int
) -> Floats:
    """Return the weight of each of the map's points in each superpixel."""
    shares = np.zeros((n_superpixels, n_rows * n_columns), np.float32)
    lefts = xs.astype(np.int32)
    one = np.float32(1)
    for y in range(len(ys)):
        upper = int(ys[y])
        lower = min(upper + 1, n_rows - 1)
        down = ys[y] - np.float32(upper)
        # A run of pixels in one superpixel, between the same two columns, is added at once.
        run_length = np.float32(0)
        right_share = np.float32(0)
        for x in range(len(xs)):
            superpixel = labels[y, x]
            left = lefts[x]
            run_length += one
            right_share += xs[x] - np.float32(left)
            if x + 1 < len(xs) and labels[y, x + 1] == superpixel and lefts[x + 1] == left:
                continue
            right = min(left + 1, n_columns - 1)
            left_share = run_length - right_share
            for column, share in ((np.int64(left), left_share), (right, right_share)):
                shares[superpixel, upper * n_columns + column] += (one - down) * share
                shares[superpixel, lower * n_columns + column] += down * share
            run_length = np.float32(0)
            right_share = np.float32(0)
    return shares


@kernel
def _sparse_product(shares: Floats, points: Floats) -> Floats:
    """Return `shares @ points`, skipping zeros: most regions touch only a few points."""
    product = np.zeros((len(shares), points.shape[1]), np.float32)
    for region in range(len(shares)):
        target = product[region]
        for point in range(len(points)):
            source = points[point]
            share = shares[region, point]
            if share:
                for column in range(len(target)):
                    target[column] += share * source[column]
    return product
