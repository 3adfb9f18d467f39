"""What every descriptor of regions is: settings that pool something of a picture into its regions."""

from collections.abc import Callable
from typing import Self

import numpy as np

from segdask.core.graphs import sum_rows
from segdask.core.jit import kernel
from segdask.core.picture import Picture
from segdask.core.resampling import stretch
from segdask.core.settings import Settings, Weight
from segdask.core.types import Floats, Labels, Partition, Vocabulary
from segdask.features.pooling import Membership, Pooled

_MOST_POINTS = 6400


class Descriptor(Settings, tag_field="name", frozen=True):
    weight: Weight = 1.0
    """The length of a region's own block."""
    context: Weight = 0.65
    """That of the whole image's block, as a multiple of `weight`."""

    def pool(self, picture: Picture, vocabulary: Vocabulary, members: Membership) -> Pooled:
        """Only `Words` learn a vocabulary; other descriptors are given an empty one."""
        raise NotImplementedError

    def pinned(self, like: "Descriptor | None" = None) -> Self:
        """Return the settings with all that identifies an outside file filled in, from the file or from `like`."""
        return self

    def suited(self, thickness: Callable[[], float]) -> Self:
        """Return the settings for objects of that `thickness`, as a share of an image's long side."""
        return self

    def essence(self) -> Self:
        """Return the settings less those that cannot change a description."""
        return self


def pool_map(features: Floats, members: Membership) -> Floats:
    """Return each region's mean of a map of any size, (rows, columns, d), interpolated bilinearly at every pixel."""
    if (
        features.shape[0] * features.shape[1] > _MOST_POINTS
    ):  # so fine that each pixel can take its nearest
        superpixels, n_superpixels = members.intersections.superpixels
        points = stretch(
            np.arange(features[..., 0].size, dtype=np.int32).reshape(features.shape[:2]),
            superpixels.shape,
        )
        sums = sum_rows(
            features.reshape(-1, features.shape[2]),
            points.ravel(),
            superpixels.ravel(),
            n_superpixels,
        )
        return members.inside(sums) / members.inside(
            np.bincount(superpixels.ravel()).astype(np.float32)[:, None]
        )
    shares = members.inside(
        _superpixel_shares(members.intersections.superpixels, features.shape[:2])
    )
    return _mix(shares / shares.sum(1, keepdims=True), features.reshape(-1, features.shape[2]))


def _superpixel_shares(superpixels: Partition, shape: tuple[int, ...]) -> Floats:
    sizes = zip(superpixels.labels.shape, shape, strict=True)
    ys, xs = (
        ((np.arange(n) + 0.5) * m / n - 0.5).clip(0, m - 1).astype(np.float32) for n, m in sizes
    )
    return _shares(superpixels.labels, superpixels.n_regions, ys, xs, shape[0], shape[1])


@kernel
def _shares(
    labels: Labels, n_superpixels: int, ys: Floats, xs: Floats, n_rows: int, n_columns: int
) -> Floats:
    shares = np.zeros((n_superpixels, n_rows * n_columns), np.float32)
    lefts, one = xs.astype(np.int32), np.float32(1)
    for y in range(len(ys)):
        upper = int(ys[y])
        lower, down = min(upper + 1, n_rows - 1), ys[y] - np.float32(upper)
        count = along = np.float32(0)
        for x in range(len(xs)):
            superpixel, left = labels[y, x], lefts[x]
            count, along = count + one, along + (xs[x] - np.float32(left))
            if x + 1 < len(xs) and labels[y, x + 1] == superpixel and lefts[x + 1] == left:
                continue
            for column, share in (
                (np.int64(left), count - along),
                (min(left + 1, n_columns - 1), along),
            ):
                shares[superpixel, upper * n_columns + column] += (one - down) * share
                shares[superpixel, lower * n_columns + column] += down * share
            count = along = np.float32(0)
    return shares


@kernel
def _mix(shares: Floats, points: Floats) -> Floats:
    """The product of the two. Most regions touch only a few points."""
    mixed = np.zeros((len(shares), points.shape[1]), np.float32)
    for region in range(len(shares)):
        target = mixed[region]
        for point in range(len(points)):
            source, share = points[point], shares[region, point]
            if share:
                for column in range(len(target)):
                    target[column] += share * source[column]
    return mixed
