"""Where regions lie in the frame, and what shape they have."""

import numpy as np

from segdask.core.jit import kernel
from segdask.core.types import Floats, Labels

ZONES = 6  # along each side of the frame
N_MOMENTS = 5


@kernel
def sum_positions(labels: Labels, n_regions: int) -> Floats:
    """Return each region's area and sums of y, x, y² and x², then its area in each zone. The frame is 1 × 1."""
    height, width = labels.shape
    sums = np.zeros((n_regions, N_MOMENTS + ZONES * ZONES))
    zone_of = np.arange(width) * ZONES // width
    for y in range(height):
        v, band, start = (y + 0.5) / height, y * ZONES // height * ZONES, 0
        for x in range(1, width + 1):
            if x < width and labels[y, x] == labels[y, start] and zone_of[x] == zone_of[start]:
                continue
            # A whole run of pixels at once: the integrals over it have a closed form.
            region, left, right = labels[y, start], start / width, x / width
            area = (right - left) / height
            sums[region, 0] += area
            sums[region, 1] += area * v
            sums[region, 2] += area * (left + right) / 2
            sums[region, 3] += area * (v * v + 1 / (12 * height * height))
            sums[region, 4] += area * (left * left + left * right + right * right) / 3
            sums[region, N_MOMENTS + band + zone_of[start]] += area
            start = x
    return sums.astype(np.float32)


def centroids(sums: Floats) -> Floats:
    return sums[:, 1:3] / sums[:, :1]


def describe_geometry(sums: Floats) -> Floats:
    """Turn rows of `sum_positions` into features, each of about unit range."""
    area = sums[:, 0]
    y, x, yy, xx = sums[:, 1:N_MOMENTS].T / area
    tall, wide = np.sqrt(np.maximum([yy - y * y, xx - x * x], 1e-6))
    filled = np.minimum(area / (12 * tall * wide), 1)  # 1 for an upright rectangle
    shape = [
        y,
        2 * abs(x - 0.5),
        3 * tall,
        3 * wide,
        np.log(tall / wide) / 3,
        np.sqrt(area),
        np.log(area) / 6,
        filled,
    ]
    return np.column_stack([*shape, np.sqrt(sums[:, N_MOMENTS:] / area[:, None])])
