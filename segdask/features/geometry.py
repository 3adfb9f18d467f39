"""Where regions lie in the frame, and what shape they have."""

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Floats, Labels

ZONES = 6  # along each side of the frame; chosen by hand
N_MOMENTS = 5  # the area, and the sums of y, x, y² and x²


@kernel
def sum_positions(labels: Labels, n_regions: int) -> Floats:
    """Return each region's area and its sums of y, x, y² and x², then its area in each zone.

    The frame is 1 × 1.
    """
    height, width = labels.shape
    sums = np.zeros((n_regions, N_MOMENTS + ZONES * ZONES))
    zone_of = np.arange(width) * ZONES // width
    for y in range(height):
        middle = (y + 0.5) / height
        first_zone = y * ZONES // height * ZONES
        start = 0
        for x in range(1, width + 1):
            if x < width and labels[y, x] == labels[y, start] and zone_of[x] == zone_of[start]:
                continue
            # A whole run of pixels is added at once: the integrals over it have a closed form.
            region = labels[y, start]
            left = start / width
            right = x / width
            area = (right - left) / height
            sums[region, 0] += area
            sums[region, 1] += area * middle
            sums[region, 2] += area * (left + right) / 2
            sums[region, 3] += area * (middle * middle + 1 / (12 * height * height))
            sums[region, 4] += area * (left * left + left * right + right * right) / 3
            sums[region, N_MOMENTS + first_zone + zone_of[start]] += area
            start = x
    return sums.astype(np.float32)


def centroids(sums: Floats) -> Floats:
    """Turn rows of `sum_positions` into each region's mean y and x."""
    return sums[:, 1:3] / sums[:, :1]


def describe_geometry(sums: Floats) -> Floats:
    """Turn rows of `sum_positions` into features, each scaled by hand to about unit range."""
    area = sums[:, 0]
    y, x, yy, xx = sums[:, 1:N_MOMENTS].T / area
    spread_y = np.sqrt(np.maximum(yy - y * y, 1e-6))
    spread_x = np.sqrt(np.maximum(xx - x * x, 1e-6))
    off_centre = 2 * abs(x - 0.5)
    log_aspect = np.log(spread_y / spread_x)
    # This is 1 for an upright rectangle.
    rectangularity = np.minimum(area / (12 * spread_y * spread_x), 1)
    zone_shares = sums[:, N_MOMENTS:] / area[:, None]
    return np.column_stack(
        [
            y,
            off_centre,
            3 * spread_y,
            3 * spread_x,
            log_aspect / 3,
            np.sqrt(area),
            np.log(area) / 6,
            rectangularity,
            np.sqrt(zone_shares),
        ]
    )
