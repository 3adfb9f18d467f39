"""The peaks of the votes' Parzen density, over place, size and angle (the paper's section 4.2).

A vote's pose, and a peak, is a row: x, y, log size and angle.
"""

from typing import NamedTuple

import numpy as np

from segdask.core.process.jit import kernel
from segdask.core.types import Counts, Doubles

# The window's deviations, and the number of steps, are chosen by hand.
_PLACE_BANDWIDTH = 0.25  # in the object's sizes
_SIZE_BANDWIDTH = 0.3  # in log size
_ANGLE_BANDWIDTH = 0.35  # in radians
_MEAN_SHIFT_STEPS = 4


class Votes(NamedTuple):
    poses: Doubles  # (votes, 4)
    weights: Doubles
    voters: Counts  # (votes, 2) regions; the same twice for a region's own vote


def peaks(votes: Votes, sizes: tuple[float, float], count: int) -> Doubles:
    """Return at most `count` peaks, the best first, of the votes for a log size within `sizes`."""
    least, most = sizes
    is_kept = (votes.poses[:, 2] >= least) & (votes.poses[:, 2] <= most)
    poses = votes.poses[is_kept]
    weights = votes.weights[is_kept]

    # Mean shift starts from the centres of mass of the fullest bins.
    bins = _bins(poses)
    masses = np.bincount(bins, weights)
    fullest = np.argsort(-masses, kind="stable")[:count]
    sums = np.array([np.bincount(bins, weights * column) for column in poses.T])
    seeds = (sums[:, fullest] / masses[fullest]).T

    found = np.array([climb(poses, weights, seed) for seed in seeds]).reshape(-1, 4)
    heights = np.array([support(poses, weights, peak).sum() for peak in found])
    return found[np.argsort(-heights, kind="stable")]


def _bins(poses: Doubles) -> Counts:
    """Number the occupied bins of a grid whose spacing is twice the bandwidths."""
    size_bins = np.rint(poses[:, 2] / (2 * _SIZE_BANDWIDTH))
    angle_bins = np.rint(poses[:, 3] / (2 * _ANGLE_BANDWIDTH))
    spacings = 2 * _PLACE_BANDWIDTH * np.exp(2 * _SIZE_BANDWIDTH * size_bins)
    # The clip keeps each coordinate within its ten bits of the code.
    place_bins = np.floor(poses[:, :2] / spacings[:, None]).clip(-500, 500)
    codes = place_bins @ [2**20, 2**10] + 16 * size_bins + angle_bins
    return np.unique(codes, return_inverse=True)[1]


def climb(poses: Doubles, weights: Doubles, start: Doubles) -> Doubles:
    """Return the peak that mean shift reaches. With no vote near, it stays at the start."""
    peak = start
    for _ in range(_MEAN_SHIFT_STEPS):
        shares = support(poses, weights, peak)
        peak = (shares @ poses + 1e-9 * peak) / (shares.sum() + 1e-9)
    return peak


@kernel
def support(poses: Doubles, weights: Doubles, peak: Doubles) -> Doubles:
    """Return what each vote gives to a peak. The window is the triweight, which has no tails."""
    shares = np.empty(len(poses))
    place_precision = 1 / (_PLACE_BANDWIDTH * np.exp(peak[2])) ** 2
    for i in range(len(poses)):
        place = ((poses[i, 0] - peak[0]) ** 2 + (poses[i, 1] - peak[1]) ** 2) * place_precision
        size = ((poses[i, 2] - peak[2]) / _SIZE_BANDWIDTH) ** 2
        angle = ((poses[i, 3] - peak[3]) / _ANGLE_BANDWIDTH) ** 2
        squared_distance = place + (size + angle)
        shares[i] = weights[i] * max(1 - squared_distance / 9, 0) ** 3
    return shares
